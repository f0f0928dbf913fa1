"""The sound ways to write each activation and its slope, as people and libraries write them.

A function's error model is derived from these: it is the most that any of them rounds. Several
subtract near 1, as a(1 − a) does, and so have an absolute error in saturation.

`m` is the arithmetic. A slope may use `a`, the activation's output in any of its own forms.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from backcheck.impl.maths import Number
from backcheck.impl.table import SELU_ALPHA, SELU_SCALE
from backcheck.oracles.rounding.counting import Counting

Form = Callable[..., Number]


class Forms(NamedTuple):
    values: list[Form]  # of (m, z)
    slopes: list[Form]  # of (m, z, a)


_SIGMOID: list[Form] = [
    lambda m, z: 1 / (1 + m.exp(-z)),
    lambda m, z: (1 + m.tanh(z / 2)) / 2,
]
_TANH: list[Form] = [
    lambda m, z: _rational_tanh(m, z),
    lambda m, z: 1 - 2 / (m.exp(2 * z) + 1),
    lambda m, z: 2 / (1 + m.exp(-2 * z)) - 1,
]
_SOFTPLUS: list[Form] = [
    lambda m, z: m.log(1 + m.exp(z)),
    lambda m, z: m.max(z, 0) + m.log1p(m.exp(-abs(z))),
]


def _rational_tanh(m: Counting, z: Number) -> Number:
    """As XLA has it. In float64 it stays 7u below 1, from about 18 until it jumps at 20."""
    return m.approximated(m.tanh(z), np.where(abs(abs(z.value) - 19) < 2, 3.5, 1.5))


def _clipped(m: Counting, z: Number, limit: float) -> Number:
    return m.min(m.max(z, -limit), limit)


def _sigmoid(m: Counting, z: Number) -> Number:
    return m.worst([form(m, z) for form in _SIGMOID])


def _tanh(m: Counting, z: Number) -> Number:
    return m.worst([form(m, z) for form in _TANH])


def _softplus(m: Counting, z: Number) -> Number:
    return m.worst([form(m, z) for form in _SOFTPLUS])


def _softplus_slope_by_jax(m: Counting, z: Number) -> Number:
    z = _clipped(m, z, 40)  # further out, softplus(z) is z itself in every dtype
    return m.exp(z - _softplus(m, z))


def _silu_slope(m: Counting, z: Number, a: Number) -> Number:
    s = _sigmoid(m, z)
    return s + z * s * (1 - s)


def _mish_slope(m: Counting, z: Number, a: Number) -> Number:
    t = _tanh(m, _softplus(m, z))
    return t + z * (1 - t**2) * m.worst([_sigmoid(m, z), _softplus_slope_by_jax(m, z)])


def _cdf(m: Counting, z: Number) -> Number:
    erf = m.approximated(1 - m.erfc(z * math.sqrt(0.5)), 2.5)  # as PyTorch and XLA have it
    return (1 + erf) / 2


def _gate(m: Counting, z: Number) -> Number:
    return _rational_tanh(m, math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))


def _gelu_tanh_slope(m: Counting, z: Number, a: Number) -> Number:
    z = _clipped(m, z, 20)  # further out, every tanh is exactly ±1
    t = _gate(m, z)
    return (1 + t) / 2 + z * (1 - t**2) * math.sqrt(2 / math.pi) * (1 + 0.134145 * z**2) / 2


def _elu(m: Counting, z: Number, alpha: float, scale: float) -> Number:
    a = m.if_positive(z, z, alpha * (m.exp(m.min(z, 0)) - 1))
    return a if scale == 1 else scale * a


FORMS = {
    "sigmoid": Forms(_SIGMOID, [lambda m, z, a: a * (1 - a)]),
    "tanh": Forms(_TANH, [lambda m, z, a: 1 - a**2, lambda m, z, a: (1 - a) * (1 + a)]),
    "softplus": Forms(
        _SOFTPLUS,
        [
            lambda m, z, a: _sigmoid(m, z),
            lambda m, z, a: 1 - m.exp(-a),
            lambda m, z, a: _softplus_slope_by_jax(m, z),
        ],
    ),
    "softsign": Forms(
        [lambda m, z: z * (1 / (1 + abs(z)))],
        [
            lambda m, z, a: (1 - abs(a)) ** 2,
            lambda m, z, a: 1 / (1 + abs(z)) - abs(z) / (1 + abs(z)) ** 2,
        ],
    ),
    "silu": Forms(
        [lambda m, z: z * _sigmoid(m, z)],
        [_silu_slope, lambda m, z, a: a + _sigmoid(m, z) * (1 - a)],
    ),
    "mish": Forms([lambda m, z: z * _tanh(m, _softplus(m, z))], [_mish_slope]),
    "gelu": Forms(
        [lambda m, z: z * _cdf(m, z)],
        [lambda m, z, a: _cdf(m, z) + z * m.exp(-(z**2) / 2) * (2 * math.pi) ** -0.5],
    ),
    "gelu_tanh": Forms([lambda m, z: z * (1 + _gate(m, z)) / 2], [_gelu_tanh_slope]),
    "elu": Forms(  # for an α of 1
        [lambda m, z: _elu(m, z, 1, 1)], [lambda m, z, a: m.if_positive(z, 1, a + 1)]
    ),
    "selu": Forms(
        [lambda m, z: _elu(m, z, SELU_ALPHA, SELU_SCALE)],
        [lambda m, z, a: m.if_positive(z, 0 * z + SELU_SCALE, a + SELU_SCALE * SELU_ALPHA)],
    ),
}
