"""PyTorch's autograd on its own operations, in the dtype, on the CPU, with its slopes at kinks."""

import math

import torch
from torch.nn import functional as F

import backcheck

from ._common import divisors


def softplus(z):
    # Above the threshold it is the identity, and the default of 20 is too early for float64.
    return F.softplus(z, threshold=40)


def hard_sigmoid(z):
    # The backward pass of F.hardsigmoid holds 1/6 in float32.
    return F.relu6(z + 3) / 6 if z.dtype == torch.float64 else F.hardsigmoid(z)


ACTIVATIONS = {
    "identity": lambda z: z,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "sin": torch.sin,
    "exp": torch.exp,
    "softplus": softplus,
    "softsign": F.softsign,
    "silu": F.silu,
    "mish": F.mish,
    "gelu": F.gelu,
    "gelu_tanh": lambda z: F.gelu(z, approximate="tanh"),
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "selu": F.selu,
    "relu6": F.relu6,
    "hard_tanh": F.hardtanh,
    "hard_sigmoid": hard_sigmoid,
    "softmax": lambda z: F.softmax(z, dim=1),
    "log_softmax": lambda z: F.log_softmax(z, dim=1),
}


def binary_with_logits(z, y):
    return F.binary_cross_entropy_with_logits(z, y, reduction="none")


# Of (a, y, param): the terms of the loss.
LOSSES = {
    "half_squared_error": lambda a, y, p: F.mse_loss(a, y, reduction="none") / 2,
    "squared_error": lambda a, y, p: F.mse_loss(a, y, reduction="none"),
    "absolute_error": lambda a, y, p: F.l1_loss(a, y, reduction="none"),
    "huber": lambda a, y, p: F.huber_loss(a, y, reduction="none", delta=p),
    # PyTorch has none, so this is the form that Keras uses.
    "log_cosh": lambda a, y, p: a - y + softplus(-2 * (a - y)) - math.log(2),
    "hinge": lambda a, y, p: (1 - y * a).clamp(min=0),
    "cosine": lambda a, y, p: 1 - F.cosine_similarity(a, y, eps=0),
    "negative_log_likelihood": lambda a, y, p: -y * a,
    "binary_cross_entropy_with_logits": lambda a, y, p: binary_with_logits(a, y),
    "cross_entropy_with_logits": lambda a, y, p: F.cross_entropy(a, y, reduction="none"),
}

# Of (z, a, y). F.binary_cross_entropy is avoided because it clamps small probabilities.
FROM_LOGITS = {
    ("binary_cross_entropy", "sigmoid"): lambda z, a, y: binary_with_logits(z, y),
    ("binary_cross_entropy", "softmax"): lambda z, a, y: (
        -y * F.log_softmax(z, dim=1) - (1 - y) * torch.log1p(-a)
    ),
    ("cross_entropy", "sigmoid"): lambda z, a, y: -y * F.logsigmoid(z),
    ("cross_entropy", "softmax"): lambda z, a, y: F.cross_entropy(z, y, reduction="none"),
    ("poisson", "exp"): lambda z, a, y: F.poisson_nll_loss(z, y, reduction="none"),
    ("poisson", "softplus"): lambda z, a, y: F.poisson_nll_loss(
        a, y, log_input=False, eps=0, reduction="none"
    ),
}


def total(terms):
    return terms.sum(dtype=torch.promote_types(terms.dtype, torch.float32))


def objective(case, weights, biases, a, y):
    for layer, w, b in zip(case.layers, weights, biases):
        z = F.linear(a, w, b)
        f = ACTIVATIONS[layer.activation]
        a = f(z) if layer.param is None else f(z, layer.param)
    if case.loss in LOSSES:
        terms = LOSSES[case.loss](a, y, case.loss_param)
    else:
        terms = FROM_LOGITS[case.loss, case.layers[-1].activation](z, a, y)
    loss = total(terms) / math.prod(divisors(case))
    if case.l2:
        loss = loss + case.l2 / 2 * sum(total(w.square()) for w in weights)
    return loss.to(a.dtype), a


def export(tensor):
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()


@torch.inference_mode(False)
@torch.enable_grad()
def backward(case):
    def tensor(array, requires_grad=True):
        dtype = getattr(torch, case.dtype)
        return torch.tensor(array, dtype=dtype, device="cpu", requires_grad=requires_grad)

    weights = [tensor(layer.weights) for layer in case.layers]
    biases = [tensor(layer.biases) for layer in case.layers]
    x = tensor(case.x)
    loss, outputs = objective(case, weights, biases, x, tensor(case.y, requires_grad=False))
    loss.backward()
    return backcheck.Result(
        weights=[export(w.grad) for w in weights],
        biases=[export(b.grad) for b in biases],
        loss=loss.item(),
        outputs=export(outputs),
        input_gradient=export(x.grad),
    )
