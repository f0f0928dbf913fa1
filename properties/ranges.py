"""Where default cases stay: the values at which every textbook formula is finite in the dtype."""

import math

import numpy as np

from backcheck.impl.dtypes import FORMATS
from backcheck.impl.table import LOSSES
from backcheck.oracles.envelope import Envelope
from backcheck.oracles.noise import Precision

_WITHOUT_EXP = {"identity", "relu", "leaky_relu", "relu6", "hard_tanh", "hard_sigmoid", "softsign"}
_BINARY = {"binary_cross_entropy", "binary_cross_entropy_with_logits"}
_LOGARITHMIC = {*_BINARY, "cross_entropy", "cross_entropy_with_logits", "poisson"}


def exp_limit(dtype: str) -> float:
    """The largest |z| given to an exponential. Textbook forms compute e^2z, and may square it."""
    return 5.0 if dtype == "float16" else 19.0


def q_limits(
    activation: str, loss: str | None, units: int, precision: Precision, extreme: bool = False
) -> tuple[float, float]:
    """The least and the greatest pre-activation of a layer. Only the last layer has a `loss`."""
    half, limit = precision.dtype == "float16", exp_limit(precision.dtype)
    if extreme:  # past the overflow of e^z. Of exp itself only the underflow has a finite answer.
        limit = 30.0 if half else 1000.0 if precision.dtype == "float64" else 150.0
        return -limit, 3.0 if activation == "exp" else limit
    # An unfused cross-entropy divides by a or 1 − a, so neither may be lost to rounding.
    coarse = FORMATS[precision.dtype].u + precision.activation_error
    unfused = max(0.5, min(limit, -math.log(16 * coarse)))
    if "softmax" in activation or loss == "cross_entropy_with_logits":
        gap = 9 - math.log(units) if half else 20
        if loss in _LOGARITHMIC and precision.activation_error:
            gap = min(gap, unfused - math.log(units))
        limit = max(0.25, (min(gap, unfused) if loss in _BINARY else gap) / 2)
    elif loss in _LOGARITHMIC:
        limit = unfused
    elif activation in _WITHOUT_EXP and (loss is None or loss in LOSSES):  # a formula may have one
        limit = 12.0 if half else 60.0
    return -limit, min(limit, 2.0 if half else 3.0) if activation == "exp" else limit


@np.errstate(all="ignore")
def in_range(envelope: Envelope, extreme: bool = False) -> bool:
    """Whether a candidate must give finite answers here. Every comparison fails on a NaN."""
    case, steps = envelope.case, envelope.quick
    room = min(FORMATS[case.dtype].huge / 4, 1e100) / case.divisor
    for k, layer in enumerate(case.layers, 1):
        loss = case.loss if k == steps.T else None
        low, high = q_limits(layer.activation, loss, len(layer.biases), envelope.precision, extreme)
        give = 2 if steps.f[k].function.kinks else 1.05  # units are moved clear of kinks
        q, delta, r = steps.q[k].value, abs(steps.delta[k].value), abs(steps.r[k - 1].value)
        largest = delta.sum(axis=0).max() * max(1, r.max(), abs(layer.weights).max())
        if not (low * give <= q.min() and q.max() <= high * give and largest < room):
            return False
    summable = abs(steps.terms.value).sum() < room * case.divisor
    return bool(summable) and _loss_in_range(envelope, extreme)


def _loss_in_range(envelope: Envelope, extreme: bool) -> bool:
    case, a = envelope.case, envelope.quick.r[len(envelope.case.layers)].value
    if case.loss == "log_cosh" and not extreme:
        return bool(abs(a - case.y).max() <= 1.05 * exp_limit(case.dtype))
    if case.loss == "cosine":  # its textbook derivative divides by ‖a‖³
        size, largest = np.sqrt((a * a).sum(axis=1)), FORMATS[case.dtype].huge ** (1 / 3) * 0.7
        return bool(size.min() > 0.1 and size.max() < largest)
    return True
