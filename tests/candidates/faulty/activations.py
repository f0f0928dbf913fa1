"""Each activation beside its derivative, in the dtype of its argument."""

import math
from typing import NamedTuple

import numpy as np

SELU_SCALE = 1.0507009873554805
SELU_ALPHA = 1.6732632423543772
GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715

_erfc = np.frompyfunc(math.erfc, 1, 1)


def softplus(z):
    return np.logaddexp(0, z)


def sigmoid(z):
    small = np.exp(-abs(z))
    return np.where(z > 0, 1, small) / (1 + small)


def sigmoid_slope(z):
    return sigmoid(z) * sigmoid(-z)


def tanh_slope(z):
    return 4 * sigmoid_slope(2 * z)


def mish_slope(z):
    return np.tanh(softplus(z)) + z * tanh_slope(softplus(z)) * sigmoid(z)


def normal_cdf(z):
    return _erfc(-z / math.sqrt(2)).astype(z.dtype) / 2


def gelu_slope(z):
    return normal_cdf(z) + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def gelu_logit(z):
    """(1 + tanh u) / 2 is sigmoid(2u), which does not cancel for a negative u. This is 2u."""
    return 2 * GELU_SCALE * (z + GELU_CUBIC * z**3)


def gelu_tanh_slope(z):
    logit = gelu_logit(z)
    logit_slope = 2 * GELU_SCALE * (1 + 3 * GELU_CUBIC * z * z)
    return sigmoid(logit) + z * sigmoid_slope(logit) * logit_slope


def elu(z, alpha):
    return np.where(z > 0, z, alpha * np.expm1(z))


def elu_slope(z, alpha):
    return np.where(z > 0, 1, alpha * np.exp(z))


def between(z, low, high):
    return ((low < z) & (z < high)).astype(z.dtype)


def softmax(z, axis=-1):
    powers = np.exp(z - z.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def log_softmax(z):
    shifted = z - z.max(-1, keepdims=True)
    return shifted - np.log(row_sum(np.exp(shifted)))


def row_sum(values):
    return values.sum(-1, keepdims=True)


# name: (f, f'), both of z and the parameter. The last two have a Jacobian instead of an f'.
ACTIVATIONS = {
    "identity": (lambda z, _: z, lambda z, _: np.ones_like(z)),
    "sigmoid": (lambda z, _: sigmoid(z), lambda z, _: sigmoid_slope(z)),
    "tanh": (lambda z, _: np.tanh(z), lambda z, _: tanh_slope(z)),
    "sin": (lambda z, _: np.sin(z), lambda z, _: np.cos(z)),
    "exp": (lambda z, _: np.exp(z), lambda z, _: np.exp(z)),
    "softplus": (lambda z, _: softplus(z), lambda z, _: sigmoid(z)),
    "softsign": (lambda z, _: z / (1 + abs(z)), lambda z, _: (1 + abs(z)) ** -2),
    "silu": (lambda z, _: z * sigmoid(z), lambda z, _: sigmoid(z) + z * sigmoid_slope(z)),
    "mish": (lambda z, _: z * np.tanh(softplus(z)), lambda z, _: mish_slope(z)),
    "gelu": (lambda z, _: z * normal_cdf(z), lambda z, _: gelu_slope(z)),
    "gelu_tanh": (lambda z, _: z * sigmoid(gelu_logit(z)), lambda z, _: gelu_tanh_slope(z)),
    "relu": (lambda z, _: np.maximum(z, 0), lambda z, _: (z > 0).astype(z.dtype)),
    "leaky_relu": (
        lambda z, leak: np.where(z > 0, z, leak * z),
        lambda z, leak: np.where(z > 0, np.ones_like(z), leak),
    ),
    "elu": (elu, elu_slope),
    "selu": (
        lambda z, _: SELU_SCALE * elu(z, SELU_ALPHA),
        lambda z, _: SELU_SCALE * elu_slope(z, SELU_ALPHA),
    ),
    "relu6": (lambda z, _: np.clip(z, 0, 6), lambda z, _: between(z, 0, 6)),
    "hard_tanh": (lambda z, _: np.clip(z, -1, 1), lambda z, _: between(z, -1, 1)),
    "hard_sigmoid": (lambda z, _: np.clip(z / 6 + 0.5, 0, 1), lambda z, _: between(z, -3, 3) / 6),
    "softmax": (lambda z, _: softmax(z), None),
    "log_softmax": (lambda z, _: log_softmax(z), None),
}


class Activation(NamedTuple):
    name: str
    param: float | None = None

    def __call__(self, z):
        return ACTIVATIONS[self.name][0](z, self.param)

    def pull_back(self, z, a, gradient):
        """Turn a gradient by a = f(z) into one by z."""
        if self.name == "softmax":
            return a * (gradient - row_sum(gradient * a))
        if self.name == "log_softmax":
            return gradient - np.exp(a) * row_sum(gradient)
        return gradient * ACTIVATIONS[self.name][1](z, self.param)
