"""How far a case's numbers go.

Ordinary values are those at which every textbook formula is finite in the dtype. Large ones go on
to `largest`, wherever the declared functions, each written stably, are right. Extreme ones also
take the logarithm of outputs that round to 0 or 1.
"""

import math
from typing import NamedTuple

import numpy as np

from backcheck.impl.case import Case
from backcheck.impl.table import LOSSES
from backcheck.oracles.envelope import Envelope
from backcheck.oracles.matrix import Backprop
from backcheck.oracles.precision import Precision

ORDINARY, LARGE_VALUES, EXTREME = range(3)
TINY = 1e-3  # an input or a weight below this is not ordinary

WITHOUT_EXP = {"identity", "relu", "leaky_relu", "relu6", "hard_tanh", "hard_sigmoid", "softsign"}
_BINARY = {"binary_cross_entropy", "binary_cross_entropy_with_logits"}
UNFUSED = {"binary_cross_entropy", "cross_entropy", "poisson"}  # take the logarithm of an output
_LOGARITHMIC = {*_BINARY, *UNFUSED, "cross_entropy_with_logits"}


class Scope(NamedTuple):
    precision: Precision
    largest: float
    level: int = ORDINARY

    @property
    def limit(self) -> float:
        """Of an input, a weight, or the argument of a function that has no exponential."""
        return min(self.largest, math.inf if self.level else 12 if self.precision.half else 60)

    @property
    def exp_limit(self) -> float:
        """Of an exponential's argument. Textbook forms compute e^2z, and may square it."""
        return min(self.largest, math.inf if self.level else 5 if self.precision.half else 19)


def is_softmax(activation: str, loss: str | None) -> bool:
    return "softmax" in activation or loss == "cross_entropy_with_logits"


def has_exponential_residual(loss: str) -> bool:
    """Whether the loss may take the exponential of a − y, as any formula may."""
    return loss == "log_cosh" or loss not in LOSSES


def q_limits(activation: str, loss: str | None, units: int, scope: Scope) -> tuple[float, float]:
    """The least and the greatest pre-activation of a layer. Only the last layer has a `loss`.

    Beyond ordinary values, a softmax's row may be shifted as a whole to anywhere within `largest`.
    """
    precision, largest = scope.precision, scope.largest
    if scope.level == ORDINARY or (scope.level == LARGE_VALUES and loss in UNFUSED):
        low, high = _ordinary_limits(activation, loss, units, scope._replace(level=ORDINARY))
        return low, scope.limit if activation == "softplus" and scope.level else high
    if activation == "sin":  # further out, rounding leaves nothing of the phase
        largest = min(largest, 0.1 / precision.u)
    if activation == "exp":  # its value is squared, or is the argument of a loss
        room = min(math.log(precision.narrowest.huge) / 4, 40)
        return -largest, min(largest, max(1, math.log(largest)) if loss else room)
    return -largest, largest


def _ordinary_limits(
    activation: str, loss: str | None, units: int, scope: Scope
) -> tuple[float, float]:
    precision, limit = scope.precision, scope.exp_limit
    # An unfused cross-entropy divides by a or 1 − a, so neither may be lost to rounding.
    unfused = max(0.5, min(limit, -math.log(16 * (precision.u + precision.activation_error))))
    if is_softmax(activation, loss):
        gap = 9 - math.log(units) if precision.half else 20
        if loss in _LOGARITHMIC and precision.absolute:
            gap = min(gap, unfused - math.log(units))
        limit = min(scope.largest, max(0.25, (min(gap, unfused) if loss in _BINARY else gap) / 2))
    elif loss in _LOGARITHMIC:
        limit = unfused
    elif activation in WITHOUT_EXP and (loss is None or loss in LOSSES):  # a formula may have one
        limit = scope.limit
    return -limit, min(limit, 2.0 if precision.half else 3.0) if activation == "exp" else limit


def magnitude(steps: Backprop) -> float:
    """The least `largest` that holds the case."""
    case = steps.case
    arrays = [case.x, *(q.value for q in steps.q.values())]
    arrays += [array for layer in case.layers for array in (layer.weights, layer.biases)]
    if has_exponential_residual(case.loss):
        arrays.append(steps.r[steps.T].value - steps.y)
    return float(np.max([max(array.max(), -array.min()) for array in arrays]))


def has_tiny(case: Case) -> bool:
    arrays = [case.x, *(layer.weights for layer in case.layers)]
    return any(((array != 0) & (abs(array) < TINY)).any() for array in arrays)


def is_ordinary(envelope: Envelope) -> bool:
    return in_range(envelope, Scope(envelope.precision, math.inf)) and not has_tiny(envelope.case)


@np.errstate(all="ignore")
def in_range(envelope: Envelope, scope: Scope) -> bool:
    """Whether a candidate must give finite answers here. Every comparison fails on a NaN."""
    case, steps = envelope.case, envelope.quick
    room = min(scope.precision.narrowest.huge / 4, 1e100) / case.divisor
    # Units are moved clear of kinks, which may take them past an ordinary limit.
    if not magnitude(envelope.quick) <= min(scope.largest, 2 * scope.limit):
        return False
    for k, layer in enumerate(case.layers, 1):
        loss = case.loss if k == steps.T else None
        low, high = q_limits(layer.activation, loss, len(layer.biases), scope)
        give = 2 if steps.f[k].function.kinks else 1.05
        q, delta, r = steps.q[k].value, abs(steps.delta[k].value), abs(steps.r[k - 1].value)
        if scope.level and is_softmax(layer.activation, loss):
            q = q - (q.max(axis=1, keepdims=True) + q.min(axis=1, keepdims=True)) / 2
        largest = delta.sum(axis=0).max() * max(1, r.max(), abs(layer.weights).max())
        if not (low * give <= q.min() and q.max() <= high * give and largest < room):
            return False
    summable = abs(steps.terms.value).sum() < room * case.divisor
    return bool(summable) and _loss_in_range(envelope, scope)


def _loss_in_range(envelope: Envelope, scope: Scope) -> bool:
    case, a = envelope.case, envelope.quick.r[len(envelope.case.layers)].value
    if has_exponential_residual(case.loss):
        return bool(abs(a - case.y).max() <= 1.05 * scope.exp_limit)
    if case.loss == "cosine":  # its textbook derivative divides by ‖a‖³
        size, largest = np.sqrt((a * a).sum(axis=1)), scope.precision.narrowest.huge ** (1 / 3)
        return bool(size.min() > 0.1 and size.max() < 0.7 * largest)
    return True


def scope_of(envelope: Envelope, largest: float) -> Scope:
    """The narrowest that holds the case, which may be a stored one from beyond `largest`."""
    scope = Scope(envelope.precision, max(largest, magnitude(envelope.quick)))
    wider = (scope._replace(level=level) for level in (ORDINARY, LARGE_VALUES))
    return next((each for each in wider if in_range(envelope, each)), scope._replace(level=EXTREME))
