"""All that is needed to make an operation's case."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from backcheck.impl.operations.case import OperationCase
from backcheck.impl.operations.description import LEADING, Sizes
from backcheck.impl.words import plain
from backcheck.properties.engine.family import Level, Traits


class Values(Enum):
    PLAIN = auto()
    PEAKED = auto()  # plain, with a maximum or a minimum at the end of the longest axis
    UNEVEN = auto()  # each input has a scale of its own, far from 1
    OFFSET = auto()
    TIED = auto()  # a few whole numbers, so that there are zeros, ties and kinks
    # If the weights were whole too, two kinks could cancel, and differences would see neither.
    FIRST_TIED = auto()
    FLAT = auto()  # a variance near eps
    TINY = auto()
    LARGE = auto()
    NEGATIVE = auto()  # the first input is, and the rest are positive: so are their products
    APART = auto()  # rows lie far from each other
    DISTANT = auto()  # rows lie so far from zero that a one-pass variance has no digits left
    # These stand in where random rows would, by chance, be nearly constant or nearly tied.
    STRATIFIED = auto()
    ALTERNATING = auto()
    EXAMPLE = auto()


SCALED_UP = (Values.LARGE, Values.NEGATIVE, Values.APART)


class Upstream(Enum):
    PLAIN = auto()
    NEGATIVE = auto()
    LARGE = auto()
    HUGE = auto()  # as under a loss scale, and beyond a float16
    TINY = auto()  # as under a mean of very many terms
    SPARSE = auto()
    CONSTANT = auto()


class Picks(Enum):
    """Of indices and masks."""

    RANDOM = auto()
    REPEATED = auto()  # or, of a mask, whole rows
    ENDS = auto()  # the first and the last index; or a prefix of each row
    SOME_IGNORED = auto()
    MOST_IGNORED = auto()
    ALL = auto()
    NONE = auto()


@dataclass(frozen=True, eq=False)
class Recipe:
    seed: tuple[int, ...]
    sizes: Sizes
    settings: dict[str, Any]
    work: int = 0
    values: Values = Values.PLAIN
    upstream: Upstream = Upstream.PLAIN
    picks: Picks = Picks.RANDOM
    layouts: dict[str, str] = field(default_factory=dict)
    frozen: tuple[str, ...] = ()
    stretched: tuple[str, ...] = ()  # the axes that are long, and may be cut to save time
    asked: bool = False  # whether the declaration names those lengths, which are then worth more
    threshold: int | None = None  # its turn among the cases that go beside a threshold
    filled: bool | None = None  # whether buffers that are added to hold more than zeros

    def handled_as(self, case: OperationCase) -> "Recipe":
        return replace(self, layouts=case.layouts, frozen=case.frozen, filled=case.filled)

    @property
    def level(self) -> Level:
        if self.values is Values.DISTANT:
            return Level.EXTREME
        return Level.LARGE if self.values in (*SCALED_UP, Values.TINY) else Level.ORDINARY

    @property
    def traits(self) -> Traits:
        return traits_of(self.sizes, self.settings, self.layouts, self.frozen)


def traits_of(
    sizes: Sizes, settings: Mapping[str, Any], layouts: Mapping[str, str], frozen: tuple[str, ...]
) -> Traits:
    names = [setting_text(key, value) for key, value in settings.items()]
    names += [f"{name} not contiguous" for name in layouts]
    names += [f"{name} frozen" for name in frozen]
    leading = sizes.get(LEADING, ())
    return Traits(frozenset(names), sizes | {LEADING: math.prod(leading)})


def setting_text(key: str, value: Any) -> str:
    return f'{key}="{plain(value)}"' if isinstance(value, str) else f"{key}={value!r}"
