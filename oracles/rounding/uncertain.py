"""Matrices that know how far a sound implementation's copy of them may be off."""

from collections.abc import Callable
from typing import Any

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.oracles.rounding.noise import LEAST_SPREAD, SPREADS, Times, Variances

# Entries of a weight matrix handled at once. This bounds memory, and keeps the work in cache.
BLOCK = 2**17


class Uncertain:
    """A float64 matrix, its rounding error, and its slack.

    Slack is the freedom that kinks leave: any slope between the two sides is right, so it is a
    worst-case half-width and not a spread. An error or slack of None is zero.
    """

    __slots__ = ("error", "noise", "slack", "value")
    __array_ufunc__ = None  # so that `array * uncertain` comes here

    def __init__(self, noise: Variances, value: Array, error: Any = None, slack: Any = None):
        self.noise, self.value, self.error, self.slack = noise, value, error, slack

    def reach(self) -> Array:
        """How far rounding alone may move each entry."""
        if self.error is None:
            return np.zeros_like(self.value)
        reach = self.noise.spread(self.error)
        reach *= SPREADS
        return reach

    def tolerance(self) -> Array:
        tolerance = self.reach()
        tolerance += LEAST_SPREAD if self.slack is None else LEAST_SPREAD + self.slack
        return tolerance

    def moved(self, move: Callable[[Array], Array]) -> "Uncertain":
        """The same numbers, rearranged along the last two axes."""
        error, slack = (None if part is None else move(part) for part in (self.error, self.slack))
        return Uncertain(self.noise, move(self.value), error, slack)

    def transposed(self, rows: slice = slice(None)) -> "Uncertain":
        """Some rows of the transpose."""
        error, slack = self.error, self.slack
        error = None if error is None else error.swapaxes(-1, -2)[..., rows, :]
        return Uncertain(
            self.noise, self.value.T[rows], error, None if slack is None else slack.T[rows]
        )

    @property
    def T(self) -> "Uncertain":
        return self.transposed()

    def row_sums(self) -> "Uncertain":
        return self @ np.ones((self.value.shape[1], 1))

    def column_sums(self) -> "Uncertain":
        if self.slack is not None:
            return Uncertain(self.noise, np.ones((1, len(self.value)))) @ self
        total = np.add.reduce(self.value, keepdims=True)
        return Uncertain(self.noise, total, self.noise.column_sums(self.value, self.error, total))

    def derived(self, value: Array, units: Any, *slopes: tuple[Any, Any]) -> "Uncertain":
        """`value`, rounded by `units`, which depends on each (argument, slope) in `slopes`."""
        noise, slack = self.noise, None
        error = noise.rounding(value, units)
        for argument, slope in slopes:
            if type(argument) is not Uncertain:
                continue
            if (carried := argument.error) is not None:
                error = error + (carried if slope is None else noise.gain(slope) * carried)
            if argument.slack is not None:
                more = argument.slack * (1 + SPREADS * noise.u) * abs(1 if slope is None else slope)
                slack = np.broadcast_to(more, value.shape) + (0 if slack is None else slack)
        return Uncertain(noise, value, error, slack)

    def with_rounding(self, units: Any) -> "Uncertain":
        return self.derived(self.value, units + 0 * self.value, (self, None))

    def stored(self, size: Array | None = None, scale: float = 1) -> "Uncertain":
        """As a result, which is `scale` times this number, or else of the given `size`.

        A coarser dtype may put it one place off, and declared digits may be decimal places.
        """
        precision = self.noise.precision
        if not (precision.rounds_results or precision.digits):
            return self
        size = abs(self.value) if size is None else size
        slack = np.full(size.shape, precision.epsilon / scale) + (
            0 if self.slack is None else self.slack
        )
        if precision.rounds_results:
            dtype = FORMATS[precision.dtype]
            slack += 2 * dtype.u * size + np.where(size < dtype.tiny, size, 0)
        return Uncertain(self.noise, self.value, self.error, slack)

    def underflowing(self, size: Any, where: Array) -> "Uncertain":
        """It may be a sum of terms of up to `size`, of which any too small one is flushed."""
        if not self.noise.tiny:
            return self
        return self.with_rounding(
            np.minimum(abs(size), self.noise.tiny) * (where != 0) / 2 / self.noise.u
        )

    def __add__(self, other: Any) -> "Uncertain":
        value = self.value + plain(other)
        return self.derived(value, value, (self, None), (other, None))

    def __sub__(self, other: Any) -> "Uncertain":
        value = self.value - plain(other)
        return self.derived(value, value, (self, None), (other, -1))

    def __rsub__(self, other: Array | float) -> "Uncertain":
        return -self + other

    def __mul__(self, other: Any) -> "Uncertain":
        b = other.value if type(other) is Uncertain else other
        value = self.value * b
        product = self.derived(value, value, (self, b), (other, self.value))
        if b is not other:
            product.error = self.noise.crossed(product.error, self.error, other.error, np.multiply)
            if product.slack is not None:
                product.slack += _doubt(self, other, np.multiply)
        return product

    def __truediv__(self, other: Any) -> "Uncertain":
        b = plain(other)
        value = self.value / b
        return self.derived(value, value, (self, 1 / b), (other, -value / b))

    def __rtruediv__(self, other: Any) -> "Uncertain":
        value = other / self.value
        return self.derived(value, value, (self, -value / self.value))

    def __pow__(self, power: float) -> "Uncertain":
        value = self.value**power
        slope = power * self.value ** (power - 1) if power else 0
        return self.derived(value, value * max(1, abs(power) / 2), (self, slope))

    def __neg__(self) -> "Uncertain":
        error = None if self.error is None else self.noise.gain(-1) * self.error
        return Uncertain(self.noise, -self.value, error, self.slack)

    def __abs__(self) -> "Uncertain":
        return self.derived(abs(self.value), 0 * self.value, (self, np.copysign(1, self.value)))

    def __matmul__(self, other: Any) -> "Uncertain":
        noise, a = self.noise, self.value
        if type(other) is not Uncertain:
            columns = max(128, BLOCK // len(other))
            if other.shape[1] > columns:
                starts = range(0, other.shape[1], columns)
                return _side_by_side([self @ other[:, j : j + columns] for j in starts])
            other = Uncertain(noise, np.asarray(other, float))
        b = other.value
        value = a.dot(b)
        product = Uncertain(noise, value, noise.dot(a, self.error, b, other.error, value))
        if self.slack is not None or other.slack is not None:
            slack = _doubt(self, other, np.matmul)
            slack += 0 if self.slack is None else self.slack @ abs(b)
            slack += 0 if other.slack is None else abs(a) @ other.slack
            product.slack = slack * (1 + SPREADS * noise.per_term(len(b)) ** 0.5)
        return product

    __radd__ = __add__
    __rmul__ = __mul__


def plain(number: Any) -> Any:
    return number.value if isinstance(number, Uncertain) else number


def _doubt(a: Uncertain, b: Uncertain, times: Times) -> Any:
    """One factor's slack also multiplies what is unsure about the other."""
    from_a = 0 if a.slack is None else times(a.slack, b.tolerance())
    return from_a + (0 if b.slack is None else times(a.reach(), b.slack))


def _side_by_side(blocks: list[Uncertain]) -> Uncertain:
    value, error, slack = (
        None if parts[0] is None else np.concatenate(parts, axis=-1)
        for parts in zip(*((block.value, block.error, block.slack) for block in blocks))
    )
    assert value is not None
    return Uncertain(blocks[0].noise, value, error, slack)
