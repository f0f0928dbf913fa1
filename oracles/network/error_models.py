"""How much sound code rounds in a network's losses and in users' formulas.

Each model gives the spreads of a value and of its slope, in u. A loss's model covers both its fused
form and the textbook's chain through the output activation. The tests hold each from both sides.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.maths import FLOATS
from backcheck.impl.table import Bound, Function, sigmoid, softmax, softplus
from backcheck.oracles.rounding.activations import MODELLED, Spreads, activation_spreads
from backcheck.oracles.rounding.counting import UncertainMaths
from backcheck.oracles.rounding.noise import LEAST_SPREAD, Variances
from backcheck.oracles.rounding.precision import COMPUTE
from backcheck.oracles.rounding.uncertain import Uncertain, plain


def _sigmoid(a: Array) -> Any:
    """The spread of a sigmoid's output: (1 + tanh(z / 2)) / 2 has an absolute error."""
    return 0.6 + a


def _cosh(a: Array, y: Array, v: Array, s: Array, p: None) -> Spreads:
    # Differentiating d + softplus(−2d) automatically passes through exp(x − softplus x).
    return 1.5 + 2 * abs(a - y), 2.5 + np.minimum(abs(a - y), 20)


# Each takes the output a, the target y, the value v, the slope s and the parameter p.
_LOSSES: dict[str, Callable[..., Spreads]] = {
    # The difference is rounded and squared, and the square is rounded: √(2² + 1 + 1) at most.
    "half_squared_error": lambda a, y, v, s, p: (2.5 * v, s),
    "squared_error": lambda a, y, v, s, p: (2.5 * v, s),
    "absolute_error": lambda a, y, v, s, p: (v, 0 * s),
    # Its slope may be written as a difference, d − max(|d| − p, 0) · sign(d).
    "huber": lambda a, y, v, s, p: (3 * v, abs(s) + p),
    "log_cosh": _cosh,
    "hinge": lambda a, y, v, s, p: (v + abs(a), 0 * s),  # y · a, then 1 − that
    "negative_log_likelihood": lambda a, y, v, s, p: (v, 0 * s),
}


def elementwise(f: Bound, noise: Variances, v: Array, s: Array, z: Array, *y: Array) -> Spreads:
    """For an activation at z, or for a loss at z and y."""
    name, approximate = f.function.name, noise.precision.absolute / noise.u
    if y and name in _FUSED:
        return _FUSED[name](z, y[0], v, s, COMPUTE[noise.precision.compute].u, approximate)
    if y:
        return _LOSSES[name](z, *y, v, s, f.p) if name in _LOSSES else _formula(f, noise, z, *y)
    if name in MODELLED:
        value, slope = activation_spreads(name, z, v, s, f.p)
    else:
        value, slope = _formula(f, noise, z)
    if approximate:
        return abs(value) + approximate, abs(slope) + 1.5 * approximate
    return value, slope


class _Modelled(UncertainMaths):
    """Where a formula names one of the table's activations, that has its own model."""

    def activation(self, f: Function, z: Any) -> Any:
        return self._applied(f, z, 0)

    def slope(self, f: Function, z: Any) -> Any:
        return self._applied(f, z, 1)

    def _applied(self, function: Function, z: Any, order: int) -> Any:
        f, at = Bound(function, FLOATS), plain(z)
        bend = (f.prime(at + 1e-4) - f.prime(at - 1e-4)) / 2e-4
        derivatives = f(at), f.prime(at), bend
        if not isinstance(z, Uncertain):
            return derivatives[order]
        units = activation_spreads(function.name, at, *derivatives[:2])[order]
        return z.derived(derivatives[order], units + 0 * at, (z, derivatives[order + 1]))


_MODELLED = _Modelled()


def _formula(f: Bound, noise: Variances, z: Array, *y: Array) -> Spreads:
    """A user's function has no measured model, so count the roundings of its formula."""
    counter = Variances(noise.precision)
    g, arguments = Bound(f.function, _MODELLED), [Uncertain(counter, each) for each in (z, *y)]
    value, slope = (
        counter.spread(each.error) / noise.u + abs(plain(each))
        for each in (g(*arguments), g.prime(*arguments))
    )
    if y:
        return value, slope
    # The user may write the slope in terms of the output, as in steepness · r · (1 − r).
    steepness = 4 * np.nan_to_num(abs(f.prime(np.linspace(-1, 1, 33))), posinf=0).max()
    return value, slope + value * max(1, steepness)


def _over(top: Any, bottom: Array, u: float) -> Array:
    """What dividing by a cancelled number may cost.

    Once that number rounds to zero the unfused form is plain wrong, and gets no allowance.
    """
    return np.where(bottom > u / 2, top / bottom, 0)


def _log1p(x: Array, u: float) -> Any:
    """In float64, JAX's is off by up to 128 u where it changes its method, at 1 − √2."""
    return np.where(abs(x + 0.39) < 0.025, 64, 0) if u < 1e-10 else 0


def _binary(z: Array, y: Array, v: Array, s: Array, u: float, approximate: float) -> Spreads:
    a, rest = sigmoid(FLOATS, z), sigmoid(FLOATS, -z)
    off = _sigmoid(a) + approximate
    # A logarithm turns the output's error into a relative one. The fused form has terms of |z|.
    value = off * (_over(y, a, u) + _over(1 - y, rest, u)) + 1 + abs(z) + 2 * v + _log1p(-a, u)
    unfused = abs(s) * (_over(a * off, rest, u) + _over(approximate, a, u))
    # The last term is for exp(z − softplus z), as JAX differentiates a softplus.
    return value, off + y + abs(s) + unfused + 0.5 * np.minimum(abs(z), 40)


def _sigmoid_entropy(
    z: Array, y: Array, v: Array, s: Array, u: float, approximate: float
) -> Spreads:
    a = sigmoid(FLOATS, z)
    off = _sigmoid(a) + approximate
    slope = off + 2 + _over(approximate, a, u) + 0.5 * np.minimum(abs(z), 40)
    return _over(y * off, a, u) + 2 * v, y * slope


def _exp_poisson(z: Array, y: Array, v: Array, s: Array, u: float, approximate: float) -> Spreads:
    """An exponential and a sum give 2.5, and y · log(e^z) or y / a · a gives 2."""
    a = np.exp(z)
    table = approximate + _over(approximate * y, a, u)
    return 2.5 * a + y * (2 + 2 * abs(z)) + table, 2.5 * a + 2 * y + table


def _softplus_poisson(
    z: Array, y: Array, v: Array, s: Array, u: float, approximate: float
) -> Spreads:
    a, gate = softplus(FLOATS, z), sigmoid(FLOATS, z)
    off, slope_off = (each + approximate for each in activation_spreads("softplus", z, a, gate))
    ratio = _over(y, a, u)
    value = off * (1 + ratio) + 2 * (a + abs(v))
    slope = (slope_off + 2 * gate) * (1 + ratio) + ratio * _over(gate * off, a, u) + 2 * abs(s)
    return value, slope


# Losses of q_T, which the candidate may compute fused or through the output activation.
_FUSED: dict[str, Callable[..., Spreads]] = {
    "binary_cross_entropy_with_logits": _binary,
    "sigmoid+cross_entropy": _sigmoid_entropy,
    "exp+poisson": _exp_poisson,
    "softplus+poisson": _softplus_poisson,
}


def shifted(z: Array) -> Array:
    """The spread of z − logsumexp(z), beyond that of the table's own form of a log-softmax."""
    spread: Array = 1 + abs(FLOATS.largest(z))
    return spread


def whole_jacobian(noise: Variances, n: int) -> float:
    """Code that writes out softmax's Jacobian adds n small, often equal terms to the diagonal's."""
    return float(noise.sum_u2**0.5 / noise.u * ((n - 1) ** 0.5 + n / 8))


def coupled_loss(L: Bound, noise: Variances, z: Array, y: Array) -> Spreads:
    """What other sound forms add to the roundings of the table's own."""
    if L.function.normalises:
        # 1 − cos cancels, where the table's form does not.
        size = np.sqrt(FLOATS.sum(z * z))
        return 4 / z.shape[1] ** 0.5 + noise.per_term(z.shape[1]) ** 0.5 / noise.u, abs(z) / size**2
    a, u = softmax(FLOATS, z), noise.u
    approximate = noise.precision.absolute / u
    value = y * shifted(z) + _over(approximate * y, a, LEAST_SPREAD)
    slope = a * shifted(z) + 2 * y + approximate
    summed = whole_jacobian(noise, z.shape[1])
    if noise.tiny:  # the Jacobian's a_i · a_j may be subnormal, and is then multiplied by y_j / a_j
        slope = slope + FLOATS.sum(y * np.where(a > noise.tiny, noise.tiny / a, 0))
    if L.function.squash:
        slope = slope + summed * y * (y < 1)
        # Code may write a − y for a row of targets that sums to 1 but for rounding.
        return value, slope + a * abs(FLOATS.sum(y) - 1) / u
    off = a * (shifted(z) + 2 + noise.per_term(z.shape[1]) ** 0.5 / u) + approximate
    lost = _over((1 - y) * off, 1 - a, u)  # the error of log(1 − a)
    from_others = a * FLOATS.sum(_over(lost * a, 1 - a, u))
    slope = slope + lost + summed * (y + _over(a, 1 - a, u)) + from_others
    return value + 1 + lost + _log1p(-a, u), slope
