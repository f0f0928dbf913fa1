"""Two ways to carry rounding errors through a computation.

An error's size is a spread: one rounding of v has the spread u·|v|, and independent spreads add
as a root sum of squares. `Variances` does just that, and is quick. `Probes` sends made-up errors
through the same steps, and so also sees errors that share a cause and add up in step.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.oracles.rounding.precision import Precision

# A tolerance is this many spreads. A rounding's standard deviation is under 0.58 of its spread.
SPREADS = 5.0

# Squares of smaller spreads would underflow in float64.
LEAST_SPREAD = 1e-140
SIDES = np.array([-1.0, 0.0, 1.0]).reshape(3, 1, 1)

Times = Callable[[Array, Array], Array]


class Variances:
    """An error is a squared spread, and all errors are taken to be independent.

    It counts only the roundings that matter in most cases, and leaves the rest to the probes.
    """

    tiny = 0.0  # numbers below this may be flushed to zero

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        # The expected values are themselves rounded, in float64.
        own = FORMATS["float64"].u ** 2
        self.u2 = precision.u**2 + own
        self.input_u2 = self.u2 * precision.rounds_inputs
        self.sum_u2 = FORMATS[precision.accumulate].u ** 2 + own
        self.u: float = self.u2**0.5

    def gain(self, slope: Any) -> Any:
        return slope * slope

    def spread(self, error: Array) -> Array:
        spread: Array = np.sqrt(error)
        return spread

    def rounding(self, value: Array, units: Any) -> Array:
        """The error of a new rounding of `value`, whose spread is `units` times u."""
        error: Array = units * units * self.u2
        return error

    def draw(self, value: Array, variance: Array) -> Array:
        """The same, from its squared spread."""
        return variance

    def dot_variance(self, a: Array, b: Array, total: Array) -> Array:
        """Of the rounding in `total`, which is a @ b."""
        return self._summed(a.shape[-1], np.square(a) @ np.square(b), total, self.per_term(1))

    def sum_variance(self, a: Array, axes: tuple[int, ...], total: Array) -> Array:
        n = a.size // max(1, total.size)
        return self._summed(n, np.square(a).sum(axes, keepdims=True), total, 0)

    def scatter_variance(self, counts: Array, squares: Array, total: Array) -> Array:
        """Of sums that each have their own number of terms."""
        return np.where(counts > 1, self._summed(counts, squares, total, 0), 0)

    def _summed(self, n: Any, squares: Array, total: Array, each: float) -> Array:
        """`each` is for making a term. The last rounding is to the dtype."""
        running = self.sum_u2 * (n - 1) / 2
        variance: Array = np.square(total)
        variance *= running + self.u2
        variance += (running + each) * squares
        return variance

    def points(self, z: Array, reach: Array) -> Array:
        """Where to look at a function: below z, at it, above it, and perhaps elsewhere."""
        points: Array = z + reach * SIDES
        return points

    def bend(self, slopes: Array) -> tuple[Array, Array]:
        """From a function's slopes at the points: their change, and the steepest."""
        return slopes[2] - slopes[1], slopes[1]

    def with_staircase(self, error: Array, value: Array, units: Any, z: Array) -> Array:
        """The error of a function of z, with what is added where it has only a few digits left."""
        return error

    def crossed(self, error: Array, a_error: Any, b_error: Any, times: Times) -> Array:
        """The error of a product, with that of the factors' errors multiplied together."""
        return error

    def per_term(self, n: int) -> float:
        """A sum S of n products t rounds with this times Σ t² + S², as a squared spread."""
        return self.u2 + 2 * self.input_u2 + self.sum_u2 * (n - 1) / 2

    def dot(self, a: Array, a_error: Any, b: Array, b_error: Any, total: Array) -> Array:
        """The error of `total`, which is a @ b. An exact factor's error is None."""
        a2 = a * a
        left = self.per_term(len(b)) * a2
        if a_error is not None:
            left += a_error
        error: Array = left.dot(b * b)
        if b_error is not None:
            error += a2.dot(b_error)
        return error

    def biased(self, value: Array, error: Array, biases: Array, a: Array, b: Array) -> Array:
        """The error of `value`: the biases added to a @ b, which had `error`."""
        error += self.rounding(value, value)
        return error

    def column_sums(self, a: Array, a_error: Any, total: Array) -> Array:
        error: Array = np.add.reduce(self.per_term(len(a)) * a * a + a_error, keepdims=True)
        return error


class Thorough(Variances):
    """Variances that also count underflow, running sums and terms that round alike."""

    def __init__(self, precision: Precision) -> None:
        super().__init__(precision)
        self.tiny = max(precision.tiny, LEAST_SPREAD)

    def draw(self, value: Array, variance: Array) -> Array:
        return self.with_underflow(value, variance)

    def with_underflow(self, value: Array, variance: Array) -> Array:
        size = abs(value)
        if not (small := size < 2 * self.tiny).any():
            return variance if np.shape(variance) == size.shape else variance + np.zeros_like(size)
        flushed = np.zeros(size.shape)
        flushed[small] = self._underflow(size[small]) ** 2
        total: Array = variance + flushed
        return total

    def _underflow(self, size: Array) -> Array:
        """A subnormal number may be flushed to zero, or rounded up to a multiple of itself."""
        spread: Array = np.maximum(size / 2, np.minimum(2 * size, self.u * self.tiny))
        return spread

    def dot_variance(self, a: Array, b: Array, total: Array, ones: bool = False) -> Array:
        """If b is all `ones`, only the entries of a can repeat."""
        n, squares, peak = a.shape[-1], (a * a) @ (b * b), _peak(a, b)
        variance: Array = self.per_term(n) * (squares + peak * peak)
        variance += n * self._underflow(np.minimum(np.sqrt(squares / n), self.tiny)) ** 2
        if n > 4:
            # Equal terms round the same way at each addition, as do terms too small to register.
            grain = min(1, n * self.sum_u2**0.5)  # of the running sum, as a share of one term
            alike = np.maximum(_repeats(a, grain)[..., None], grain)
            if not ones:
                alike = np.maximum(alike, _repeats(b.swapaxes(-1, -2), grain)[..., None, :])
            variance += self.sum_u2 * (alike * n * peak / 6) ** 2
        return variance

    def sum_variance(self, a: Array, axes: tuple[int, ...], total: Array) -> Array:
        rows = np.moveaxis(a, axes, range(-len(axes), 0)).reshape(total.size, -1)
        return self.dot_variance(rows, np.ones((rows.shape[1], 1)), total, True).reshape(
            total.shape
        )

    def scatter_variance(self, counts: Array, squares: Array, total: Array) -> Array:
        alike = np.where(counts > 4, self.sum_u2 * np.square(counts * total / 6), 0)
        return np.asarray(super().scatter_variance(counts, squares, total) + alike)


class Probes(Thorough):
    """An error is a stack of made-up errors, whose root mean square is its spread."""

    def __init__(self, precision: Precision, count: int) -> None:
        super().__init__(precision)
        self.count = count
        self._paces = np.random.default_rng(count).uniform(2**10, 2**11, (count, 1, 1))
        self.restart(0)

    def restart(self, *key: int) -> None:
        """Make what follows independent of what was asked before."""
        self.random = np.random.default_rng(key)

    def gain(self, slope: Any) -> Any:
        return slope

    def spread(self, error: Array) -> Array:
        spread: Array = np.sqrt(np.einsum("p...,p...->...", error, error) / self.count)
        return spread

    def rounding(self, value: Array, units: Any) -> Array:
        return self.draw(value, super().rounding(value, units))

    def points(self, z: Array, reach: Array) -> Array:
        # Slopes peak at 0, which a long reach could step over.
        nearest_zero = np.clip(0, z - reach, z + reach)
        points: Array = np.concatenate([super().points(z, reach), [nearest_zero]])
        return points

    def bend(self, slopes: Array) -> tuple[Array, Array]:
        below, slope, above, at_zero = slopes
        change = above - slope
        for other in (slope - below, at_zero - slope):
            change = np.where(abs(other) > abs(change), other, change)
        return change, np.copysign(abs(slope) + abs(change), slope)

    def with_staircase(self, error: Array, value: Array, units: Any, z: Array) -> Array:
        # Such a function is a staircase, so its error follows z, and with it the inputs.
        spread = abs(units) * self.u * (value != 0)
        coarse = abs(value) < 16 * spread
        if not coarse.any():
            return error
        pace, phase = self.random.uniform(0, 2 * np.pi, (2, self.count, 1, 1))
        steps: Array = np.where(coarse, np.minimum(spread, abs(value)), 0) * np.sin(
            pace * z + phase
        )
        steps += error
        return steps

    def crossed(self, error: Array, a_error: Any, b_error: Any, times: Times) -> Array:
        if a_error is not None and b_error is not None:
            error = error + times(a_error, b_error)
        return error

    def biased(self, value: Array, error: Array, biases: Array, a: Array, b: Array) -> Array:
        # The sum is rounded before the bias is added, or else carries it through every addition.
        n = len(b)
        additions = n - 1 + ((_repeats(b.T, 0) * n / 6) ** 2 if n > 4 else 0)  # as in `dot`
        carried = (self.sum_u2 * additions + self.input_u2) * np.square(biases, dtype=float)
        error = error + self.draw(value, self.u2 * value * value + carried)
        if n > 4:
            # Terms too small to register beside the bias are lost: all, or the smallest of them.
            total, step = value - biases, self.sum_u2**0.5 * abs(np.asarray(biases, float))
            swallowed = abs(total) * np.fmin(1, n * step / (abs(a) @ abs(b))) ** 2
            error += self.drift(total, np.maximum(self._equal_terms(a, b) * n * step, swallowed))
        if len(value) > 8:
            # Samples that differ by less than a rounding all round to one number. The error is
            # then their deviation itself, which follows the inputs and does not average out.
            deviation, spread = value - value.mean(axis=0), self.u * abs(value)
            lost = np.clip(deviation, -spread, spread) * (deviation.std(axis=0) < spread)
            error += lost * np.copysign(0.5, self.random.random((self.count, 1, 1)) - 0.5)
        return error

    def column_sums(self, a: Array, a_error: Any, total: Array) -> Array:
        return self.dot(np.ones((1, len(a))), None, a, a_error, total)

    def draw(self, value: Array, variance: Array) -> Array:
        # Half of the variance is each entry's own. The rest is shared by all entries, with and
        # without their sign, because equal numbers round alike and approximations are biased.
        # The four pairs of signs are dealt evenly, or they might cancel in nearly every probe.
        pair = self.random.permutation(self.count).reshape(-1, 1, 1)
        shared = pair % 2 - 0.5, pair // 2 % 2 - 0.5
        own = (self.random.random((self.count, *value.shape), np.float32) - 0.5) * 6**0.5
        error: Array = shared[1] * np.sign(value)
        error += shared[0]
        error += own
        # Among many entries, some would by chance get small errors from all of the few probes.
        error *= np.sqrt(self.with_underflow(value, variance) + LEAST_SPREAD**2) / self.spread(
            error
        )
        return error

    def drift(self, total: Array, most: Array) -> Array:
        """The error of sums whose additions all round one way, by up to `most` together.

        The term decides which way. So equal sums drift as one, with no error of their own to
        average out in the next layer, and a bias that they carry drifts in step with them.
        """
        drift: Array = np.copysign(most / 4, np.sin(self._paces * np.frexp(total)[0]))
        return drift

    def _equal_terms(self, a: Array, b: Array) -> Array:
        """The share of the terms of each sum in a @ b that have many of their own size."""
        grain = min(1 / 64, len(b) * self.sum_u2**0.5)
        return np.outer(_crowded(np.sort(abs(a)), grain), _crowded(np.sort(abs(b.T)), grain))

    def dot(self, a: Array, a_error: Any, b: Array, b_error: Any, total: Array) -> Array:
        errors = [self.draw(total, self.dot_variance(a, b, total))]
        if len(b) > 4 and (equal := self._equal_terms(a, b)).any():
            # Each addition may be off by a rounding of the running sum, on average half the total.
            errors.append(self.drift(total, equal * len(b) * self.sum_u2**0.5 * abs(total) / 2))
        carried = [] if a_error is None else [a_error @ b]
        if b_error is not None:
            carried.append(a @ b_error)
        if carried:
            errors.append(self.crossed(reduce(np.add, carried), a_error, b_error, np.matmul))
        return self._independent(errors)

    def _independent(self, errors: list[Array]) -> Array:
        """The sum of errors with different causes. A few probes of them may cancel by chance."""
        if len(errors) == 1:
            return errors[0]
        total: Array = reduce(np.add, errors)
        total *= reduce(np.hypot, map(self.spread, errors)) / self.spread(total)
        return total


class GridProbes(Probes):
    """Each probe rounds to a grid of its own, so that equal numbers round alike and others do not.

    It suits long sums, in which an error that all entries share would soon swamp the rest.
    """

    def draw(self, value: Array, variance: Array) -> Array:
        shape = (self.count, *[1] * value.ndim)
        fineness, phase, bias = self.random.random((3, *shape))
        fraction = finite_or_zero(np.frexp(value)[0])
        error: Array = fraction * (min(1 / self.u, 2.0**30) * (0.5 + fineness)) + phase
        error -= np.rint(error)
        error *= 3  # a quarter of the variance is left for a bias, as approximations have
        error += np.copysign(0.5, bias - 0.5) * np.sign(fraction)
        error *= np.sqrt(self.with_underflow(value, variance))
        return error


def _peak(a: Array, b: Array) -> Array:
    """About the largest running sum in a @ b: far above the total if the terms are sorted."""
    n = a.shape[-1]
    step = max(8, -(-n // 8))
    total = a[..., :step] @ b[..., :step, :]
    peak: Array = abs(total)
    for k in range(step, n, step):
        total += a[..., k : k + step] @ b[..., k : k + step, :]
        np.maximum(peak, abs(total), out=peak)
    return peak


def finite_or_zero(array: Array) -> Array:
    finite = np.isfinite(array)
    return array if finite.all() else np.where(finite, array, 0)


def _repeats(rows: Array, grain: float) -> Array:
    """The share of each row's entries that equal another in size, or are within `grain` of many."""
    ordered = np.sort(abs(rows))
    most: Array = np.maximum(_close(ordered, 1, 0), _crowded(ordered, grain))
    return most


def _crowded(ordered: Array, grain: float) -> Array:
    """The share of each sorted row's entries that are within `grain` of an eighth of the row."""
    return _close(ordered, max(1, ordered.shape[-1] // 8), grain)


def _close(ordered: Array, apart: int, within: float) -> Array:
    low, high = ordered[..., :-apart], ordered[..., apart:]
    share: Array = ((high - low <= within * low) & (low > 0)).mean(axis=-1)
    return share
