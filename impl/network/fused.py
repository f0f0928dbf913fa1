"""Losses that take a logarithm of their output activation, as functions of q_T itself.

In saturation ∂l/∂r · f′ is ∞ · 0 in floating point, though the true δ is finite. The derivative
of each function here is that δ.
"""

from backcheck.impl.maths import Maths, Number
from backcheck.impl.table import LOSSES, Function, log_softmax, sigmoid, softmax, softplus


def _winner(m: Maths, a: Number) -> tuple[Number, Number]:
    """A test that is positive for the one unit, if any, whose 1 − a cancels; and a without it."""
    wins = 4 * a - 3
    return wins, m.if_positive(wins, 0, a)


def _without(m: Maths, wins: Number, q: Number) -> Number:
    """Logits, with the winner's too low to count."""
    least = -m.largest(-q)
    return m.if_positive(wins, least - abs(least) - 1000, q)


def _softmax_binary(m: Maths, q: Number, y: Number, p: None) -> Number:
    wins, s = _winner(m, softmax(m, q))
    log_a = log_softmax(m, q)
    log_others = _without(m, wins, log_a)
    shift = m.largest(log_others)
    log_rest = m.if_positive(wins, shift + m.log(m.sum(m.exp(log_others - shift))), m.log1p(-s))
    return -y * log_a - (1 - y) * log_rest


def _softmax_binary_prime(m: Maths, q: Number, y: Number, p: None) -> Number:
    a = softmax(m, q)
    wins, s = _winner(m, a)
    v = (1 - y) * s / (1 - s) - y  # a · ∂l/∂a, less the winner's part that divides by 1 − a
    w = m.if_positive(wins, (1 - y) * a, 0)
    return v - a * m.sum(v) + w - softmax(m, _without(m, wins, q)) * m.sum(w)


def _floored(m: Maths, q: Number) -> Number:
    """Below −80, softplus(q) and σ(q) both equal e^q to 35 digits, and at last underflow."""
    return m.max(q, m.number(-80))


def _softplus_poisson(m: Maths, q: Number, y: Number, p: None) -> Number:
    z = _floored(m, q)
    return softplus(m, q) - y * (m.log(softplus(m, z)) + (q - z))


def _softplus_poisson_prime(m: Maths, q: Number, y: Number, p: None) -> Number:
    z = _floored(m, q)
    return sigmoid(m, q) - y * sigmoid(m, z) / softplus(m, z)


FUSED = {
    ("sigmoid", "binary_cross_entropy"): LOSSES["binary_cross_entropy_with_logits"],
    ("softmax", "cross_entropy"): LOSSES["cross_entropy_with_logits"],
    ("softmax", "binary_cross_entropy"): Function(
        "softmax+binary_cross_entropy", _softmax_binary, _softmax_binary_prime, coupled=True
    ),
    ("sigmoid", "cross_entropy"): Function(
        "sigmoid+cross_entropy",
        lambda m, q, y, p: y * softplus(m, -q),
        lambda m, q, y, p: -y * sigmoid(m, -q),
    ),
    ("exp", "poisson"): Function(
        "exp+poisson", lambda m, q, y, p: m.exp(q) - y * q, lambda m, q, y, p: m.exp(q) - y
    ),
    ("softplus", "poisson"): Function(
        "softplus+poisson", _softplus_poisson, _softplus_poisson_prime
    ),
}
