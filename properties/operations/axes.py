"""The sizes that an operation's axes may have."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from backcheck.impl.operations.case import MAX_ENTRIES
from backcheck.impl.operations.description import LEADING, MAX_AXES, Sizes
from backcheck.impl.reading.misuse import Misuse, brief, one_of, record, whole

ANY = range(1, MAX_ENTRIES + 1)
Allowed = Sequence[int]  # in rising order


@dataclass(frozen=True)
class Axes:
    free: dict[str, Allowed]
    ties: dict[str, str]  # each axis that equals a free one
    ranks: Allowed  # how many axes "..." stands for; empty if no input has it

    @classmethod
    def of(cls, given: Any, names: Collection[str]) -> "Axes":
        given = record(given, "axes", [], names)
        ties = {
            name: _root(name, given, names) for name, to in given.items() if isinstance(to, str)
        }
        named = [name for name in names if name != LEADING and name not in ties]
        free = {name: _allowed(given.get(name), f"axes.{name}", ANY) for name in named}
        ranks: Allowed = ()
        if LEADING in names:
            ranks = _allowed(
                given.get(LEADING, [0, 2]), f"axes.{LEADING}", range(MAX_AXES // 2 + 1)
            )
        return cls(free, ties, ranks)

    def completed(self, sizes: Sizes) -> Sizes:
        return sizes | {name: sizes[to] for name, to in self.ties.items()}

    def holds(self, sizes: Sizes) -> bool:
        """An axis that no shape shows, as an index's bound may be, is left out."""
        if self.ranks and len(sizes[LEADING]) not in self.ranks:
            return False
        if any(
            sizes.get(name, sizes.get(to)) != sizes.get(to, sizes.get(name))
            for name, to in self.ties.items()
        ):
            return False
        return all(sizes[name] in allowed for name, allowed in self.free.items() if name in sizes)


def nearest(allowed: Allowed, n: int) -> int:
    at = bisect_left(allowed, n)
    return min(allowed[max(0, at - 1) : at + 1], key=lambda size: abs(size - n))


def nth(allowed: Allowed, n: int) -> int:
    """Counted from 1, and round again if there are fewer."""
    return allowed[(n - 1) % len(allowed)]


def meeting(allowed: Allowed, n: int, least: int, multiple: int) -> int | None:
    """The allowed size nearest above n, or else below it, that is large enough and a multiple."""
    at = bisect_left(allowed, n if n >= least else least + n - 1)
    near = chain(allowed[at : at + multiple], reversed(allowed[max(0, at - multiple) : at]))
    return next((size for size in near if size >= least and size % multiple == 0), None)


def _root(name: str, given: Mapping[str, Any], names: Collection[str]) -> str:
    seen = [name]
    while isinstance(to := given.get(seen[-1]), str):
        if one_of(to, names, f"axes.{name}", "axis") in seen or LEADING in (to, name):
            raise Misuse(f"axes.{name}: cannot be tied to {to!r}")
        seen.append(to)
    return seen[-1]


def _allowed(value: Any, place: str, within: range) -> Allowed:
    def size(n: Any, least: int = within[0]) -> int:
        if whole(n, place, least) > within[-1]:
            raise Misuse(f"{place}: {brief(n)} is past the limit of {within[-1]:,}")
        return int(n)

    match value:
        case None:
            return within
        case {"one_of": [_, *_] as sizes} if len(value) == 1:
            return sorted(set(map(size, sizes)))
        case [low, high] | [low, high, _]:
            step = whole(value[2], f"{place} step") if len(value) > 2 else 1
            return range(
                size(low), 1 + (within[-1] if high is None else size(high, size(low))), step
            )
        case int() | float():
            return [size(value)]
    forms = 'a size, [min, max], [min, max, step], {"one_of": [...]} or another axis'
    raise Misuse(f"{place}: expected {forms}, got {brief(value)}")
