"""Vectorised NumPy with the formulas as textbooks print them.

Nothing guards against overflow or saturation, so it is right for moderate values only.
At a kink it takes the slope on the left.

Fractions are rounded with `like` first, since a Python float promotes bfloat16 to float32.
"""

import math

import numpy as np
from scipy import special

from ._common import GELU_CUBIC, GELU_SCALE, SELU_ALPHA, SELU_SCALE, TYPES, divisors, result, widen


def like(array, value):
    return array.dtype.type(value)


def matmul(left, right):
    return (widen(left) @ widen(right)).astype(left.dtype)


def row_sums(terms):
    return widen(terms).sum(axis=1, keepdims=True).astype(terms.dtype)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def tanh(z):
    return (np.exp(2 * z) - 1) / (np.exp(2 * z) + 1)


def softplus(z):
    return np.log(1 + np.exp(z))


def softmax(z):
    return np.exp(z) / row_sums(np.exp(z))


def elu(z, alpha):
    return np.where(z > 0, z, like(z, alpha) * (np.exp(z) - 1))


def elu_prime(z, alpha):
    return np.where(z > 0, like(z, 1), like(z, alpha) * np.exp(z))


def normal_cdf(z):
    return (1 + special.erf(widen(z / like(z, math.sqrt(2)))).astype(z.dtype)) / 2


def normal_pdf(z):
    return np.exp(-z * z / 2) / like(z, math.sqrt(2 * math.pi))


def gelu_gate(z):
    # The argument is cubic, so the exponential form of tanh would overflow at ordinary z.
    return np.tanh(like(z, GELU_SCALE) * (z + like(z, GELU_CUBIC) * z * z * z))


def gelu_tanh_prime(z):
    t = gelu_gate(z)
    inner_prime = like(z, GELU_SCALE) * (1 + 3 * like(z, GELU_CUBIC) * z * z)
    return (1 + t) / 2 + z * (1 - t * t) * inner_prime / 2


def mish_prime(z):
    t = tanh(softplus(z))
    return t + z * (1 - t * t) * sigmoid(z)


def clip(z, low, high):
    return np.minimum(np.maximum(z, like(z, low)), like(z, high))


def between(z, low, high):
    return ((z > low) & (z <= high)).astype(z.dtype)


ACTIVATIONS = {
    "identity": lambda z, p: z,
    "sigmoid": lambda z, p: sigmoid(z),
    "tanh": lambda z, p: tanh(z),
    "sin": lambda z, p: np.sin(z),
    "exp": lambda z, p: np.exp(z),
    "softplus": lambda z, p: softplus(z),
    "softsign": lambda z, p: z / (1 + abs(z)),
    "silu": lambda z, p: z * sigmoid(z),
    "mish": lambda z, p: z * tanh(softplus(z)),
    "gelu": lambda z, p: z * normal_cdf(z),
    "gelu_tanh": lambda z, p: z * (1 + gelu_gate(z)) / 2,
    "relu": lambda z, p: np.maximum(z, 0),
    "leaky_relu": lambda z, p: np.where(z > 0, z, like(z, p) * z),
    "elu": elu,
    "selu": lambda z, p: like(z, SELU_SCALE) * elu(z, SELU_ALPHA),
    "relu6": lambda z, p: clip(z, 0, 6),
    "hard_tanh": lambda z, p: clip(z, -1, 1),
    "hard_sigmoid": lambda z, p: clip(z / 6 + like(z, 0.5), 0, 1),
    "softmax": lambda z, p: softmax(z),
    "log_softmax": lambda z, p: z - np.log(row_sums(np.exp(z))),
}

DERIVATIVES = {
    "identity": lambda z, a, p: np.ones_like(z),
    "sigmoid": lambda z, a, p: a * (1 - a),
    "tanh": lambda z, a, p: 1 - a * a,
    "sin": lambda z, a, p: np.cos(z),
    "exp": lambda z, a, p: a,
    "softplus": lambda z, a, p: sigmoid(z),
    "softsign": lambda z, a, p: 1 / np.square(1 + abs(z)),
    "silu": lambda z, a, p: sigmoid(z) + z * sigmoid(z) * (1 - sigmoid(z)),
    "mish": lambda z, a, p: mish_prime(z),
    "gelu": lambda z, a, p: normal_cdf(z) + z * normal_pdf(z),
    "gelu_tanh": lambda z, a, p: gelu_tanh_prime(z),
    "relu": lambda z, a, p: (z > 0).astype(z.dtype),
    "leaky_relu": lambda z, a, p: np.where(z > 0, like(z, 1), like(z, p)),
    "elu": lambda z, a, p: elu_prime(z, p),
    "selu": lambda z, a, p: like(z, SELU_SCALE) * elu_prime(z, SELU_ALPHA),
    "relu6": lambda z, a, p: between(z, 0, 6),
    "hard_tanh": lambda z, a, p: between(z, -1, 1),
    "hard_sigmoid": lambda z, a, p: between(z, -3, 3) / 6,
}

# Of one sample's outputs: entry [m, j] is ∂a_m/∂z_j.
JACOBIANS = {
    "softmax": lambda a: np.diag(a) - np.outer(a, a),
    "log_softmax": lambda a: np.eye(len(a), dtype=a.dtype) - np.exp(a),
}


def chain(name, param, z, a, gradient):
    """From ∂l/∂a to ∂l/∂z."""
    if name in JACOBIANS:
        return np.stack([matmul(g, JACOBIANS[name](row)) for g, row in zip(gradient, a)])
    return gradient * DERIVATIVES[name](z, a, param)


def huber(a, y, p):
    d, p = a - y, like(a, p)
    near = abs(d) <= p
    return np.where(near, d * d / 2, p * (abs(d) - p / 2)), np.where(near, d, p * np.sign(d))


def cosine(a, y, p):
    norm_a, norm_y = np.sqrt(row_sums(a * a)), np.sqrt(row_sums(y * y))
    cos = row_sums(a * y) / (norm_a * norm_y)
    return 1 - cos, cos * a / (norm_a * norm_a) - y / (norm_a * norm_y)


def binary_cross_entropy(a, y, p):
    return -(y * np.log(a) + (1 - y) * np.log(1 - a)), (a - y) / (a * (1 - a))


def cross_entropy(a, y, p):
    return -y * np.log(a), -y / a


def with_logits(loss, name):
    def composed(z, y, p):
        a = ACTIVATIONS[name](z, None)
        terms, gradient = loss(a, y, p)
        return terms, chain(name, None, z, a, gradient)

    return composed


# Each gives the terms of the loss and ∂L/∂a.
LOSSES = {
    "half_squared_error": lambda a, y, p: (np.square(y - a) / 2, -(y - a)),
    "squared_error": lambda a, y, p: (np.square(a - y), 2 * (a - y)),
    "absolute_error": lambda a, y, p: (abs(a - y), np.where(a > y, like(a, 1), like(a, -1))),
    "huber": huber,
    "log_cosh": lambda a, y, p: (np.log(np.cosh(a - y)), tanh(a - y)),
    "hinge": lambda a, y, p: (np.maximum(1 - y * a, 0), np.where(y * a <= 1, -y, like(a, 0))),
    "cosine": cosine,
    "binary_cross_entropy": binary_cross_entropy,
    "cross_entropy": cross_entropy,
    "negative_log_likelihood": lambda a, y, p: (-y * a, -y),
    "binary_cross_entropy_with_logits": with_logits(binary_cross_entropy, "sigmoid"),
    "cross_entropy_with_logits": with_logits(cross_entropy, "softmax"),
    "poisson": lambda a, y, p: (a - y * np.log(a), 1 - y / a),
}


@np.errstate(all="ignore")
def backward(case):
    dtype = TYPES[case.dtype]
    weights = [layer.weights.astype(dtype) for layer in case.layers]
    zs, activations = [], [case.x.astype(dtype)]
    for layer, w in zip(case.layers, weights):
        zs.append(matmul(activations[-1], w.T) + layer.biases.astype(dtype))
        activations.append(ACTIVATIONS[layer.activation](zs[-1], layer.param))

    terms, gradient = LOSSES[case.loss](activations[-1], case.y.astype(dtype), case.loss_param)
    samples, outputs = divisors(case)
    gradient = gradient / dtype(outputs) / dtype(samples)
    loss = dtype(widen(terms).sum() / (samples * outputs))
    if case.l2:
        loss = loss + dtype(case.l2 / 2 * sum(widen(w * w).sum() for w in weights))

    dw, db = [], []
    for k, layer in reversed(list(enumerate(case.layers))):
        delta = chain(layer.activation, layer.param, zs[k], activations[k + 1], gradient)
        dw.insert(0, matmul(delta.T, activations[k]) + dtype(case.l2) * weights[k])
        db.insert(0, row_sums(delta.T)[:, 0])
        gradient = matmul(delta, weights[k])
    return result(case, dw, db, loss, activations[-1], gradient)
