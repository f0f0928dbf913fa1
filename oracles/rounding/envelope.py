"""An envelope: the expected value and the tolerance of every number in a result."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.rounding.precision import Precision

# A part is one array of a result. Each family has its own kind, with a `field`, a `label`,
# `is_gradient`, and `entry(index)` to name one of its numbers.
Answer = dict[Any, Array]


class Band(NamedTuple):
    expected: Array
    tolerance: Array


class Envelope(ABC):
    case: Any
    precision: Precision
    shapes: dict[Any, tuple[int, ...]]  # of every part, in the order that they are computed

    @abstractmethod
    def screen(self, part: Any, block: Any) -> Band:
        """A band inside the true one, at a small part of its cost. Nearly all answers lie in it."""

    @abstractmethod
    def band(self, part: Any, block: Any) -> Band: ...

    @property
    @abstractmethod
    def on_kink(self) -> bool:
        """Whether a gradient depends on a slope that the candidate is free to choose."""

    def blocks(self, part: Any) -> Iterator[Any]:
        """Indices that together cover the part."""
        return iter([...])

    def sums(self) -> list[Any]:
        """The parts that are sums over some entries of the only gradient."""
        return []

    def completed(self, answer: Answer) -> Answer:
        """With any further parts that are worked out from the candidate's own."""
        return answer

    def screen_together(self, answer: Answer) -> Band | None:
        """The screens of a small answer's parts, end to end, if one comparison can do for all."""
        return None

    def whole(self, part: Any) -> Band:
        bands = [self.band(part, block) for block in self.blocks(part)]
        return bands[0] if len(bands) == 1 else Band(*map(np.concatenate, zip(*bands)))

    def as_returned(self, part: Any) -> Band:
        """The band of the numbers that a candidate returns, which may not be those judged."""
        return self.whole(part)

    def as_judged(self, part: Any, block: Any, returned: Array) -> Array:
        """A block of the numbers that are judged, from those that a candidate returned."""
        got: Array = returned[block]
        return got
