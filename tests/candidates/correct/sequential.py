"""One sample at a time, as a small C library would do it.

Every sum runs from left to right in the dtype itself. At a kink it takes the slope on the right.

Fractions are rounded with `like` first, since a Python float promotes bfloat16 to float32.
"""

import math

import numpy as np
from scipy import special

from ._common import GELU_CUBIC, GELU_SCALE, SELU_ALPHA, SELU_SCALE, TYPES, divisors, result, widen


def like(array, value):
    return array.dtype.type(value)


def total(terms):
    """Sum over the first axis. Unlike np.sum, this neither pairs the terms nor widens them."""
    return np.add.accumulate(terms, axis=0)[-1]


def logistic(z):
    e = np.exp(-abs(z))
    return np.where(z >= 0, like(z, 1), e) / (1 + e)


def log1p_exp(z):
    return np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))


def probabilities(z):
    e = np.exp(z - z.max())
    return e * np.reciprocal(total(e))


def log_probabilities(z):
    return z - (z.max() + np.log(total(np.exp(z - z.max()))))


def sech_squared(z):
    return np.square(1 / np.cosh(z))


def silu(z, p):
    s = logistic(z)
    a = z * s
    return a, a + s * (1 - a)


def mish(z, p):
    s = log1p_exp(z)
    return z * np.tanh(s), np.tanh(s) + z * logistic(z) * sech_squared(s)


def gelu(z, p):
    half = like(z, 0.5)
    cdf = half + half * special.erf(widen(z * like(z, math.sqrt(0.5)))).astype(z.dtype)
    return z * cdf, cdf + like(z, 1 / math.sqrt(2 * math.pi)) * z * np.exp(-half * z * z)


def gelu_tanh(z, p):
    half = like(z, 0.5)
    linear, cubic = like(z, GELU_SCALE) * z, like(z, GELU_SCALE * GELU_CUBIC) * z * z * z
    gate = half + half * np.tanh(linear + cubic)
    return z * gate, gate + half * (linear + 3 * cubic) * sech_squared(linear + cubic)


def leaky_relu(z, p):
    slope = np.where(z < 0, like(z, p), like(z, 1))
    return slope * z, slope


def exponential_linear(z, below, above):
    below, above = like(z, below), like(z, above)
    a = np.where(z < 0, below * np.expm1(z), above * z)
    return a, np.where(z < 0, below * np.exp(z), above)


def clamp(z, low, high):
    low, high = like(z, low), like(z, high)
    return np.minimum(np.maximum(z, low), high), ((z >= low) & (z < high)).astype(z.dtype)


def hard_sigmoid(z, p):
    clamped, slope = clamp(z, -3, 3)
    return (clamped + 3) * like(z, 1 / 6), slope * like(z, 1 / 6)


# Each gives f(z) and f′(z).
ELEMENTWISE = {
    "identity": lambda z, p: (z, np.ones_like(z)),
    "sigmoid": lambda z, p: (logistic(z), logistic(z) * logistic(-z)),
    "tanh": lambda z, p: (np.tanh(z), sech_squared(z)),
    "sin": lambda z, p: (np.sin(z), np.cos(z)),
    "exp": lambda z, p: (np.exp(z), np.exp(z)),
    "softplus": lambda z, p: (log1p_exp(z), logistic(z)),
    "softsign": lambda z, p: (z / (1 + abs(z)), 1 / (1 + abs(z)) / (1 + abs(z))),
    "silu": silu,
    "mish": mish,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "relu": lambda z, p: clamp(z, 0, math.inf),
    "leaky_relu": leaky_relu,
    "elu": lambda z, p: exponential_linear(z, p, 1),
    "selu": lambda z, p: exponential_linear(z, SELU_SCALE * SELU_ALPHA, SELU_SCALE),
    "relu6": lambda z, p: clamp(z, 0, 6),
    "hard_tanh": lambda z, p: clamp(z, -1, 1),
    "hard_sigmoid": hard_sigmoid,
}


def activate(layer, z):
    """The layer's output, and the function from ∂l/∂a to ∂l/∂z."""
    if layer.activation == "softmax":
        a = probabilities(z)
        return a, lambda g: a * (g - total(g * a))
    if layer.activation == "log_softmax":
        return log_probabilities(z), lambda g: g - probabilities(z) * total(g)
    a, slope = ELEMENTWISE[layer.activation](z, layer.param)
    return a, lambda g: g * slope


def huber(a, y, p):
    d = a - y
    quadratic = np.minimum(abs(d), like(d, p))
    linear = abs(d) - quadratic
    return total(quadratic * quadratic / 2 + like(d, p) * linear), np.copysign(quadratic, d)


def log_cosh(a, y, p):
    d = a - y
    return total(abs(d) + np.log((1 + np.exp(-2 * abs(d))) / 2)), np.tanh(d)


def hinge(a, y, p):
    active = (y * a < 1) | ((y * a == 1) & (y < 0))
    return total(np.maximum(1 - y * a, 0)), np.where(active, -y, like(y, 0))


def cosine(a, y, p):
    norm = np.sqrt(total(a * a))
    u, v = a / norm, y / np.sqrt(total(y * y))
    cos = total(u * v)
    return like(a, 1) - cos, (cos * u - v) / norm


def binary_cross_entropy(a, y, p):
    return -total(y * np.log(a) + (1 - y) * np.log1p(-a)), (1 - y) / (1 - a) - y / a


def binary_cross_entropy_with_logits(a, y, p):
    return total(log1p_exp(a) - y * a), logistic(a) - y


def cross_entropy_with_logits(a, y, p):
    return -total(y * log_probabilities(a)), probabilities(a) * total(y) - y


# Each gives one sample's loss and ∂L/∂a.
LOSSES = {
    "half_squared_error": lambda a, y, p: (total(np.square(a - y)) / like(a, 2), a - y),
    "squared_error": lambda a, y, p: (total(np.square(a - y)), 2 * (a - y)),
    "absolute_error": lambda a, y, p: (total(abs(a - y)), np.where(a < y, like(a, -1), like(a, 1))),
    "huber": huber,
    "log_cosh": log_cosh,
    "hinge": hinge,
    "cosine": cosine,
    "binary_cross_entropy": binary_cross_entropy,
    "cross_entropy": lambda a, y, p: (-total(y * np.log(a)), -y / a),
    "negative_log_likelihood": lambda a, y, p: (-total(y * a), -y),
    "binary_cross_entropy_with_logits": binary_cross_entropy_with_logits,
    "cross_entropy_with_logits": cross_entropy_with_logits,
    "poisson": lambda a, y, p: (total(a - y * np.log(a)), (a - y) / a),
}


def forward(layers, weights, biases, a):
    tape = []
    for layer, w, b in zip(layers, weights, biases):
        # The running sum starts from the bias.
        terms = np.concatenate([b[None], w.T * a[:, None]])
        output, chain = activate(layer, total(terms))
        tape.append((a, chain))
        a = output
    return a, tape


def add_gradients(tape, weights, gradient, dw, db):
    """Add one sample's share to dw and db, and return the gradient of its input."""
    for k, (a, chain) in reversed(list(enumerate(tape))):
        delta = chain(gradient)
        dw[k] += delta[:, None] * a
        db[k] += delta
        gradient = total(delta[:, None] * weights[k])
    return gradient


@np.errstate(all="ignore")
def backward(case):
    dtype = TYPES[case.dtype]
    weights = [layer.weights.astype(dtype) for layer in case.layers]
    biases = [layer.biases.astype(dtype) for layer in case.layers]
    dw, db = [np.zeros_like(w) for w in weights], [np.zeros_like(b) for b in biases]
    per_sample, per_output = (dtype(1 / n) for n in divisors(case))

    loss, outputs, dx = dtype(0), [], []
    for x, y in zip(case.x.astype(dtype), case.y.astype(dtype)):
        a, tape = forward(case.layers, weights, biases, x)
        value, gradient = LOSSES[case.loss](a, y, case.loss_param)
        loss += value * per_output * per_sample
        outputs.append(a)
        dx.append(add_gradients(tape, weights, gradient * per_output * per_sample, dw, db))

    if case.l2:
        for w, gradient in zip(weights, dw):
            gradient += dtype(case.l2) * w
            loss += dtype(case.l2 / 2) * total(total(w.T * w.T))
    return result(case, dw, db, loss, np.stack(outputs), np.stack(dx))
