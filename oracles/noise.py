"""Two ways to carry rounding errors through a computation.

An error's size is a spread: one rounding of v has the spread u·|v|, and independent spreads add
as a root sum of squares. `Variances` does just that, and is quick. `Probes` sends made-up errors
through the same steps, and so also sees errors that share a cause and add up in step.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.impl.misuse import Misuse, one_of, real

# A tolerance is this many spreads. A rounding's standard deviation is under 0.58 of its spread.
SPREADS = 5.0

# Squares of smaller spreads would underflow in float64.
LEAST_SPREAD = 1e-140


@dataclass(frozen=True)
class Precision:
    dtype: str = "float64"
    accumulate: str = "float64"
    activation_error: float = 0.0

    @classmethod
    def of(cls, dtype: Any, accumulate: Any = None, activation_error: Any = 0) -> "Precision":
        default = "float64" if one_of(dtype, FORMATS, "dtype") == "float64" else "float32"
        accumulate = one_of(default if accumulate is None else accumulate, FORMATS, "accumulate")
        if FORMATS[accumulate].bits < FORMATS[dtype].bits:
            raise Misuse(f"accumulate: {accumulate} is narrower than the dtype, {dtype}")
        return cls(dtype, accumulate, real(activation_error, "activation_error", 0))


class Variances:
    """An error is a squared spread, and all errors are taken to be independent.

    It counts only the roundings that matter in most cases, and leaves the rest to the probes.
    """

    tiny = 0.0  # numbers below this may be flushed to zero

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        # The expected values are themselves rounded, in float64.
        own = FORMATS["float64"].u ** 2
        self.u2 = FORMATS[precision.dtype].u ** 2 + own
        self.sum_u2 = FORMATS[precision.accumulate].u ** 2 + own
        self.u: float = self.u2**0.5

    def gain(self, slope: Any) -> Any:
        return slope * slope

    def spread(self, error: Array) -> Array:
        spread: Array = np.sqrt(error)
        return spread

    def fresh(self, value: Array, units: Any) -> Array:
        """The error of a new rounding of `value`, whose spread is `units` times u."""
        error: Array = units * units * self.u2
        return error

    def bend(self, below: Array, slope: Array, above: Array) -> tuple[Array, Array]:
        """From a function's slopes across an error's reach: their change, and the steepest."""
        return above - slope, slope

    def per_term(self, n: int) -> float:
        """A sum S of n products t rounds with this times Σ t² + S², as a squared spread."""
        return self.u2 + self.sum_u2 * (n - 1) / 2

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

    def biased(self, value: Array, error: Array, biases: Array, n: int) -> Array:
        """The error of `value`: the biases added to a sum of n terms, which had `error`."""
        error += self.fresh(value, value)
        return error

    def column_sums(self, a: Array, a_error: Any, total: Array) -> Array:
        error: Array = np.add.reduce(self.per_term(len(a)) * a * a + a_error, keepdims=True)
        return error


class Probes(Variances):
    """An error is a stack of made-up errors, whose root mean square is its spread."""

    def __init__(self, precision: Precision, count: int) -> None:
        super().__init__(precision)
        self.count, self.tiny = count, max(FORMATS[precision.dtype].tiny, LEAST_SPREAD)
        self.restart(0)

    def restart(self, *key: int) -> None:
        """Make what follows independent of what was asked before."""
        self.random = np.random.default_rng(key)

    def gain(self, slope: Any) -> Any:
        return slope

    def spread(self, error: Array) -> Array:
        spread: Array = np.sqrt(np.einsum("p...,p...->...", error, error) / self.count)
        return spread

    def fresh(self, value: Array, units: Any) -> Array:
        return self._draw(value, super().fresh(value, units))

    def bend(self, below: Array, slope: Array, above: Array) -> tuple[Array, Array]:
        up, down = above - slope, slope - below
        change = np.where(abs(up) > abs(down), up, down)
        return change, np.copysign(abs(slope) + abs(change), slope)

    def biased(self, value: Array, error: Array, biases: Array, n: int) -> Array:
        # The sum is rounded before the bias is added, or else carries it through every addition.
        carried = self.sum_u2 * (n - 1) * np.square(biases, dtype=float)
        return error + self._draw(value, self.u2 * value * value + carried)

    def column_sums(self, a: Array, a_error: Any, total: Array) -> Array:
        return self.dot(np.ones((1, len(a))), None, a, a_error, total)

    def _draw(self, value: Array, variance: Array) -> Array:
        # Half of the variance is each entry's own. The rest is shared by all entries, with and
        # without their sign, because equal numbers round alike and approximations are biased.
        flushed = np.where(abs(value) < 2 * self.tiny, value / 2, 0)
        shared = np.copysign(0.5, self.random.random((2, self.count, 1, 1)) - 0.5)
        own = (self.random.random((self.count, *value.shape), np.float32) - 0.5) * 6**0.5
        error: Array = shared[1] * np.sign(value)
        error += shared[0]
        error += own
        error *= np.sqrt(variance + flushed * flushed + LEAST_SPREAD**2)
        return error

    def dot(self, a: Array, a_error: Any, b: Array, b_error: Any, total: Array) -> Array:
        n, squares, peak = len(b), (a * a) @ (b * b), _peak(a, b)
        variance = self.per_term(n) * (squares + peak * peak)
        variance += np.minimum(squares, n * self.tiny**2) / 4  # products flushed to zero
        if n > 4:
            # Equal terms round the same way at each addition, as do terms too small to register.
            alike = np.maximum(_repeats(a)[:, None], _repeats(b.T))
            alike = np.maximum(alike, min(1, n * self.sum_u2**0.5))
            variance += self.sum_u2 * (alike * n * peak / 6) ** 2
        error = self._draw(total, variance)
        if a_error is not None:
            error += a_error @ b
        if b_error is not None:
            error += a @ b_error
        return error


def _peak(a: Array, b: Array) -> Array:
    """About the largest running sum in a @ b: far above the total if the terms are sorted."""
    step = max(8, -(-len(b) // 8))
    parts = [
        a[:, start : start + step] @ b[start : start + step] for start in range(0, len(b), step)
    ]
    peak: Array = abs(np.cumsum(parts, axis=0)).max(axis=0)
    return peak


def _repeats(rows: Array) -> Array:
    """The share of each row's entries that equal another in size, zeros aside."""
    ordered = np.sort(abs(rows), axis=1)
    share: Array = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] > 0)).mean(axis=1)
    return share
