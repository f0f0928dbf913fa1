"""The network built from PyTorch's own operations, and differentiated by autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from backcheck.impl.formula import tables
from backcheck.impl.maths import Maths, Number
from backcheck.impl.network.case import Case
from backcheck.impl.result import Result

Operation = Callable[..., Tensor]

# Where PyTorch's own function is not exact in float64, it is built from others.
ACTIVATIONS: dict[str, Operation] = {
    "identity": lambda z: z,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "sin": torch.sin,
    "exp": torch.exp,
    "softplus": lambda z: -F.logsigmoid(-z),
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
    "hard_sigmoid": lambda z: F.relu6(z + 3) / 6,
    "softmax": lambda z: F.softmax(z, -1),
    "log_softmax": lambda z: F.log_softmax(z, -1),
}

_LOSSES: dict[str, Operation] = {
    "half_squared_error": lambda a, y: F.mse_loss(a, y, reduction="none") / 2,
    "squared_error": lambda a, y: F.mse_loss(a, y, reduction="none"),
    "absolute_error": lambda a, y: F.l1_loss(a, y, reduction="none"),
    "huber": lambda a, y, p: F.huber_loss(a, y, reduction="none", delta=p),
    "log_cosh": lambda a, y: torch.logaddexp(a - y, y - a) - a.new_tensor(2).log(),
    "hinge": lambda a, y: F.relu(1 - y * a),
    "cosine": lambda a, y: 1 - F.cosine_similarity(a, y, eps=0),
    "binary_cross_entropy": lambda a, y: -y * a.log() - (1 - y) * (-a).log1p(),
    "cross_entropy": lambda a, y: -y * a.log(),
    "negative_log_likelihood": lambda a, y: -y * a,
    "binary_cross_entropy_with_logits": lambda a, y: F.binary_cross_entropy_with_logits(
        a, y, reduction="none"
    ),
    "cross_entropy_with_logits": lambda a, y: F.cross_entropy(a, y, reduction="none"),
    "poisson": lambda a, y: a - y * a.log(),
}


def _softmax_binary(q: Tensor, y: Tensor) -> Tensor:
    itself = torch.eye(q.shape[1], dtype=torch.bool, device=q.device)
    log_rest = q[:, None].masked_fill(itself, -torch.inf).logsumexp(-1) - q.logsumexp(-1, True)
    return -y * F.log_softmax(q, -1) - (1 - y) * log_rest


# Cross-entropies of q_T, as a PyTorch user would write them to survive saturation.
_FROM_LOGITS: dict[tuple[str, str], Operation] = {
    ("sigmoid", "binary_cross_entropy"): _LOSSES["binary_cross_entropy_with_logits"],
    ("softmax", "cross_entropy"): _LOSSES["cross_entropy_with_logits"],
    ("softmax", "binary_cross_entropy"): _softmax_binary,
    ("sigmoid", "cross_entropy"): lambda q, y: -y * F.logsigmoid(q),
}


class _Tensors(Maths):
    """PyTorch's operations, for users' formulas."""

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.like = like

    def elementary(self, name: str) -> Operation:
        operation: Operation = getattr(torch, name)
        return operation

    def number(self, value: float) -> Number:
        return self.like.new_tensor(value)

    def constant(self, z: Number) -> Number:
        return z.detach()

    def if_positive(self, test: Number, yes: Number, no: Number) -> Number:
        return torch.where(test > 0, yes, no)


def objective(case: Case, x: Tensor, weights: Any, biases: Any, y: Tensor) -> tuple[Tensor, Tensor]:
    """The loss and the outputs."""

    def call(name: str, param: float | None, *arguments: Tensor) -> Tensor:
        if name in case.define:
            activations, losses = tables(case.define)
            defined: Tensor = (activations | losses)[name].value(_Tensors(x), *arguments, None)
            return defined
        return (ACTIVATIONS.get(name) or _LOSSES[name])(
            *arguments, *([] if param is None else [param])
        )

    r = q = x
    for layer, w, b in zip(case.layers, weights, biases):
        q = F.linear(r, w, b)
        r = call(layer.activation, layer.param, q)
    pair = (case.layers[-1].activation, case.loss)
    terms = (
        _FROM_LOGITS[pair](q, y) if pair in _FROM_LOGITS else call(case.loss, case.loss_param, r, y)
    )
    loss = terms.sum() / case.divisor
    if case.l2:
        loss = loss + case.l2 / 2 * torch.stack([w.square().sum() for w in weights]).sum()
    return loss, r


def torch_autograd(case: Case, dtype: str = "float64") -> Result:
    T = len(case.layers)
    arrays = [*(each.weights for each in case.layers), *(each.biases for each in case.layers)]
    # enable_grad alone does not undo a caller's inference mode.
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        *leaves, y = (
            torch.tensor(each, dtype=getattr(torch, dtype)) for each in (*arrays, case.x, case.y)
        )
        for leaf in leaves:
            leaf.requires_grad_()
        loss, outputs = objective(case, leaves[-1], leaves[:T], leaves[T:-1], y)
        found = torch.autograd.grad(loss, leaves, materialize_grads=True)
    return Result(found[:T], found[T:-1], loss.detach(), outputs.detach(), found[-1])
