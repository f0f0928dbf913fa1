"""How far a network's numbers go, at each level."""

import math
from typing import NamedTuple

import numpy as np

from backcheck.impl.maths import FLOATS
from backcheck.impl.network.case import Case
from backcheck.impl.table import Bound, Function
from backcheck.oracles.network.envelope import NetworkEnvelope
from backcheck.oracles.rounding.precision import Precision
from backcheck.properties.engine.family import TINY, Extent, Level


class Scope(NamedTuple):
    precision: Precision
    largest: float
    level: Level = Level.ORDINARY

    @property
    def limit(self) -> float:
        """Of an input, a weight, or the argument of a function that has no exponential."""
        return self.largest if self.level else min(self.largest, self.precision.ordinary)

    @property
    def exp_limit(self) -> float:
        return self.largest if self.level else min(self.largest, self.precision.ordinary_exponent)


def is_softmax(f: Function, L: Function | None) -> bool:
    """Whether a softmax takes the layer's pre-activations. Only the last layer has a loss."""
    return f.coupled or (L is not None and L.squash == "softmax")


def has_exponential_residual(L: Function) -> bool:
    """Whether the loss may take the exponential of a − y, as any formula may."""
    return L.targets == "any" and not L.algebraic


def faintest(f: Function, L: Function, precision: Precision) -> float:
    """How far the last layer may be scaled down under a loss that divides by the outputs' norm.

    Libraries guard that norm with a floor of 1e-8, or add 1e-12, which only float64 can tell.
    """
    if not L.normalises or precision.half or precision.absolute:
        return 1
    if f.kinks or f.coupled or Bound(f, FLOATS, f.default)(np.float64(0)) != 0:
        return 1
    added = 1e-12 / precision.u if precision.u > 1e-12 else 0
    least = max(1e-7, added, 0 if f.algebraic else 1000 * precision.u)
    return least if least < TINY / 10 else 1


def is_faint(case: Case) -> bool:
    """Whether a loss divides by the norm of outputs whose weights and biases are all tiny."""
    last = case.layers[-1]
    if abs(last.biases).max() >= TINY or abs(last.weights).max() >= TINY:
        return False
    return case.functions()[1].function.normalises


def q_limits(f: Function, L: Function | None, units: int, scope: Scope) -> tuple[float, float]:
    """The least and the greatest pre-activation of a layer.

    Beyond ordinary values, a softmax's row may be shifted as a whole to anywhere within `largest`.
    """
    precision, largest = scope.precision, scope.largest
    if scope.level == Level.ORDINARY:
        return _ordinary_limits(f, L, units, scope)
    if scope.level == Level.LARGE and L and L.logarithmic:
        low, high = _ordinary_limits(f, L, units, scope._replace(level=Level.ORDINARY))
        return low, largest if L.targets == "counts" and not f.explodes else high
    if f.periodic:  # further out, rounding leaves nothing of the phase
        largest = min(largest, 0.1 / precision.u)
    if f.explodes:  # its value is squared, or is the argument of a loss
        room = min(math.log(precision.narrowest.huge) / 4, 40)
        return -largest, min(largest, max(1, math.log(largest)) if L else room)
    return -largest, largest


def _ordinary_limits(
    f: Function, L: Function | None, units: int, scope: Scope
) -> tuple[float, float]:
    precision, limit = scope.precision, scope.exp_limit
    # An unfused cross-entropy divides by a or 1 − a, so neither may be lost to rounding.
    unfused = max(0.5, min(limit, -math.log(16 * (precision.u + precision.activation_error))))
    divides = L is not None and (L.logarithmic or L.squash is not None)
    if is_softmax(f, L):
        gap = 9 - math.log(units) if precision.half else 20
        if divides and precision.absolute:
            gap = min(gap, unfused - math.log(units))
        if L and L.targets == "unit":
            gap = min(gap, unfused)
        limit = min(scope.largest, max(0.25, gap / 2))
    elif divides:
        limit = unfused
    elif f.algebraic and not (L and L.formula):
        limit = scope.limit
    if f.explodes:
        return -limit, min(limit, 2.0 if precision.half else 3.0)
    return -limit, limit


def magnitude(envelope: NetworkEnvelope) -> float:
    """The least `largest` that holds the case."""
    case = envelope.case
    arrays = [case.x, *map(envelope.q, envelope.f)]
    arrays += [array for layer in case.layers for array in (layer.weights, layer.biases)]
    if has_exponential_residual(envelope.L.function):
        arrays.append(envelope.outputs - case.y)
    return float(np.max([max(array.max(), -array.min()) for array in arrays]))


def extent(envelope: NetworkEnvelope) -> Extent:
    arrays = [envelope.case.x, *(layer.weights for layer in envelope.case.layers)]
    if is_faint(envelope.case):
        arrays.append(envelope.case.layers[-1].biases)
    smallest = min(float(abs(array).min(where=array != 0, initial=1)) for array in arrays)
    ordinary = in_range(envelope, Scope(envelope.precision, math.inf))
    return Extent(smallest, magnitude(envelope), not ordinary)


@np.errstate(all="ignore")
def in_range(envelope: NetworkEnvelope, scope: Scope) -> bool:
    """Whether a candidate must give finite answers here. Every comparison fails on a NaN."""
    case = envelope.case
    room = min(scope.precision.narrowest.huge / 4, 1e100) / case.divisor
    # Units are moved clear of kinks, which may take them past an ordinary limit.
    if not magnitude(envelope) <= min(scope.largest, 2 * scope.limit):
        return False
    for k, layer in enumerate(case.layers, 1):
        f, L = envelope.f[k].function, envelope.L.function if k == len(case.layers) else None
        low, high = q_limits(f, L, len(layer.biases), scope)
        give = 2 if f.kinks else 1.05
        q, delta, r = envelope.q(k), abs(envelope.delta(k)), abs(envelope.r(k - 1))
        if scope.level and is_softmax(f, L):
            q = q - (q.max(axis=1, keepdims=True) + q.min(axis=1, keepdims=True)) / 2
        largest = delta.sum(axis=0).max() * max(1, r.max(), abs(layer.weights).max())
        if not (low * give <= q.min() and q.max() <= high * give and largest < room):
            return False
    summable = abs(envelope.loss_terms).sum() < room * case.divisor
    return bool(summable) and _loss_in_range(envelope, scope)


def _loss_in_range(envelope: NetworkEnvelope, scope: Scope) -> bool:
    L, a = envelope.L.function, envelope.outputs
    if has_exponential_residual(L):
        return bool(abs(a - envelope.case.y).max() <= 1.05 * scope.exp_limit)
    if L.normalises:  # its textbook derivative divides by ‖a‖³
        size, largest = np.sqrt((a * a).sum(axis=1)), scope.precision.narrowest.huge ** (1 / 3)
        f = envelope.f[len(envelope.f)].function
        least = 0.1 * (faintest(f, L, scope.precision) if is_faint(envelope.case) else 1)
        return bool(size.min() > least and size.max() < 0.7 * largest)
    return True


def scope_of(envelope: NetworkEnvelope, largest: float) -> Scope:
    """The narrowest that holds the case, which may be a stored one from beyond `largest`."""
    scopes = [Scope(envelope.precision, max(largest, magnitude(envelope)), each) for each in Level]
    return next((scope for scope in scopes if in_range(envelope, scope)), scopes[-1])
