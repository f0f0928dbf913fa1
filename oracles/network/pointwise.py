"""A function of the table applied to uncertain numbers: its value and its slope."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.table import IDENTITY, Bound, softmax
from backcheck.oracles.network import error_models
from backcheck.oracles.rounding.counting import UNCERTAIN
from backcheck.oracles.rounding.noise import SIDES
from backcheck.oracles.rounding.uncertain import Uncertain


class Applied(NamedTuple):
    value: Uncertain
    slope: Uncertain | None  # None is exactly 1
    shares: Uncertain | None = None  # softmax(q), for a coupled activation's Jacobian


def activate(f: Bound, q: Uncertain) -> Applied:
    if f.function is IDENTITY:
        return Applied(q, None)
    if not f.function.coupled:
        return _elementwise(f, q)
    units, table = error_models.shifted(q.value), q.noise.precision.absolute / q.noise.u
    shares = softmax(UNCERTAIN, q)
    shares = shares.with_rounding(shares.value * units + table)
    if f.function.name == "softmax":
        return Applied(shares, shares, shares)
    return Applied(Bound(f.function, UNCERTAIN)(q).with_rounding(units + table), None, shares)


def apply_loss(L: Bound, a: Uncertain, y: Array) -> tuple[Uncertain, Uncertain]:
    """A loss's terms, and its slope."""
    if not L.function.coupled:
        value, slope, _ = _elementwise(L, a, y)
        assert slope is not None
        return value, slope
    counted, target = Bound(L.function, UNCERTAIN), Uncertain(a.noise, y)
    value_units, slope_units = error_models.coupled_loss(L, a.noise, a.value, y)
    terms = counted(a, target).with_rounding(value_units)
    return terms, counted.prime(a, target).with_rounding(slope_units)


def near_kink(f: Bound, z: Array, reach: Array, *y: Array) -> Array:
    """Where a kink of `f` lies within `reach` of z."""
    return _straddles(f, z + reach * SIDES, *y)


def _straddles(f: Bound, points: Array, *y: Array) -> Array:
    # Three points are on one side of a kink only if the signs of its test add up to ±3.
    sides = [abs(np.add.reduce(np.sign(test))) < 3 for test in f.kinks(points, *y)]
    straddled: Array = reduce(np.logical_or, sides)
    return straddled


def _elementwise(f: Bound, z: Uncertain, *y: Array) -> Applied:
    # The slope at both ends of z's reach says how an error in z moves it, with no second
    # derivative, and holds for the large errors of 16 bits too.
    noise, reach = z.noise, z.tolerance()
    if f.function.kinks:
        reach += abs(z.value) * 2.0**-51  # even an exact z must reach its neighbours
    if f.function.periodic:  # a whole period away, the slope would seem not to have changed
        reach = np.minimum(reach, 1)
    points = noise.points(z.value, reach)
    value, slopes = f(z.value, *y), f.prime(points, *y)
    if slopes.ndim == 2:  # the slope does not depend on z
        slopes = np.broadcast_to(slopes, points.shape)
    slope = slopes[1]
    value_units, slope_units = error_models.elementwise(f, noise, value, slope, z.value, *y)
    change, steepest = noise.bend(slopes)

    slack = None
    if f.function.kinks and np.count_nonzero(near := _straddles(f, points[:3], *y)):
        # A side's slope may go on growing up to the kink, as it does further out.
        further = f.prime(z.value + 3 * reach * SIDES, *y)
        limits = np.concatenate(
            [slopes, np.where(np.isfinite(further), 2 * slopes[:3] - further, slope)]
        )
        low, high = limits.min(axis=0), limits.max(axis=0)
        slope, slack = np.where(near, (low + high) / 2, slope), np.where(near, (high - low) / 2, 0)
        change, steepest = np.where(near, 0, change), np.where(near, abs(slope) + slack, steepest)
    prime = z.derived(slope, slope_units, (z, change / reach))
    prime.slack, prime.error = slack, noise.with_staircase(prime.error, slope, slope_units, z.value)
    result = z.derived(value, value_units, (z, steepest))
    result.error = noise.with_staircase(result.error, value, value_units, z.value)
    return Applied(result, prime)
