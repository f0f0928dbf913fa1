"""Each loss beside its derivative. A loss is given as terms, whose sum is its value."""

import math

import numpy as np

from .activations import log_softmax, row_sum, sigmoid, softmax, softplus


def huber(a, y, threshold):
    size = abs(a - y)
    return np.where(size <= threshold, size * size / 2, threshold * (size - threshold / 2))


def log_cosh(d):
    # The first form overflows far from zero, and the second cancels near it.
    near = np.log1p(2 * np.sinh(d / 2) ** 2)
    far = abs(d) + softplus(-2 * abs(d)) - math.log(2)
    return np.where(abs(d) < 1, near, far)


def norm(rows):
    return np.hypot.reduce(abs(rows), axis=-1, keepdims=True)


def cosine(a, y):
    return row_sum(a / norm(a) * (y / norm(y)))


def cosine_loss_slope(a, y):
    return (cosine(a, y) * (a / norm(a)) - y / norm(y)) / norm(a)


def binary_from_logits(z, y):
    return y * softplus(-z) + (1 - y) * softplus(z)


def rivals(z):
    """Entry [sample, m, j] is z[sample, j], with unit m itself struck out."""
    return np.where(np.eye(z.shape[1], dtype=bool), -np.inf, z[:, None, :])


def binary_from_softmax(z, y):
    # 1 - a rounds to 0 for a confident unit, so its log comes from the other units' shares.
    log_a = log_softmax(z)
    return -y * log_a - (1 - y) * np.logaddexp.reduce(rivals(log_a), axis=-1)


def binary_from_softmax_delta(z, a, y):
    excess = (1 - y) * a
    shared_out = (excess[:, :, None] * softmax(rivals(z))).sum(1)
    return a * row_sum(y) - y + excess - shared_out


# Below this, softplus(z) and sigmoid(z) both equal exp(z) to rounding, and may underflow.
FAR_TAIL = -40


def poisson_from_softplus(z, y):
    return softplus(z) - y * np.where(z < FAR_TAIL, z, np.log(softplus(z)))


def poisson_from_softplus_delta(z, a, y):
    return sigmoid(z) - y * np.where(z < FAR_TAIL, 1, sigmoid(z) / a)


# loss: (terms, dl/da), both of a, y and the parameter.
PLAIN = {
    "half_squared_error": (lambda a, y, _: (a - y) ** 2 / 2, lambda a, y, _: a - y),
    "squared_error": (lambda a, y, _: (a - y) ** 2, lambda a, y, _: 2 * (a - y)),
    "absolute_error": (lambda a, y, _: abs(a - y), lambda a, y, _: np.sign(a - y)),
    "huber": (huber, lambda a, y, threshold: np.clip(a - y, -threshold, threshold)),
    "log_cosh": (lambda a, y, _: log_cosh(a - y), lambda a, y, _: np.tanh(a - y)),
    "hinge": (lambda a, y, _: np.maximum(0, 1 - y * a), lambda a, y, _: -y * (y * a < 1)),
    "cosine": (lambda a, y, _: 1 - cosine(a, y), lambda a, y, _: cosine_loss_slope(a, y)),
    "negative_log_likelihood": (lambda a, y, _: -y * a, lambda a, y, _: -y),
    "binary_cross_entropy_with_logits": (
        lambda a, y, _: binary_from_logits(a, y),
        lambda a, y, _: sigmoid(a) - y,
    ),
    "cross_entropy_with_logits": (
        lambda a, y, _: -y * log_softmax(a),
        lambda a, y, _: softmax(a) - y,
    ),
}

# (loss, output activation): (terms of z and y, dl/dz of z, a and y).
# These take the log of an output, so the chain rule as written would give 0 times infinity.
FUSED = {
    ("binary_cross_entropy", "sigmoid"): (binary_from_logits, lambda z, a, y: a - y),
    ("binary_cross_entropy", "softmax"): (binary_from_softmax, binary_from_softmax_delta),
    ("cross_entropy", "sigmoid"): (lambda z, y: y * softplus(-z), lambda z, a, y: -y * sigmoid(-z)),
    ("cross_entropy", "softmax"): (lambda z, y: -y * log_softmax(z), lambda z, a, y: a - y),
    ("poisson", "exp"): (lambda z, y: np.exp(z) - y * z, lambda z, a, y: a - y),
    ("poisson", "softplus"): (poisson_from_softplus, poisson_from_softplus_delta),
}

LOSSES = (*PLAIN, *dict.fromkeys(loss for loss, _ in FUSED))
