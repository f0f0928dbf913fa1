"""The sizes that a round of cases goes through."""

import random
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from backcheck.impl.operations.description import LEADING, Sizes
from backcheck.properties.operations.axes import ANY, nearest, nth
from backcheck.properties.operations.declaration import Declaration

# Vector code changes its path at these sizes. The first six meet each power of two.
_EDGES = (257, 128, 65, 33, 16, 9, 64, 129, 32, 17, 8, 256, 63, 31, 127, 15, 7, 255)
_TOP = 2**16  # the largest declared maximum that a run goes to
_SINGLES, _PAIRS, _MIDDLING = 56, 28, 10  # cases of each kind in a round, at most


class Card(NamedTuple):
    # One of: different, equal, small, edge, long (past every edge), sum (long, of equal terms),
    # asked (as long as the declaration says), common (as in well-known models) and threshold.
    kind: str
    set: tuple[tuple[str, int], ...] = ()  # the sizes that are not left to chance
    rank: int | None = None
    settings: tuple[tuple[str, Any], ...] = ()  # and such settings


def varied(declaration: Declaration) -> list[str]:
    axes = declaration.axes
    if declaration.by_example:
        return []
    leading = [LEADING] if max(axes.ranks, default=0) else []
    return [*leading, *(name for name, allowed in axes.free.items() if len(allowed) > 1)]


def lengths(declaration: Declaration) -> dict[str, int]:
    """The greatest value of each setting that may be a length, as of a window or a chunk."""
    whole = {
        key: [n for n in values if type(n) is int and 8 <= n <= _TOP]
        for key, values in declaration.settings.items()
    }
    return {key: max(values) for key, values in whole.items() if values}


def cards(declaration: Declaration, rng: random.Random, first_round: bool) -> Iterator[Card]:
    """The most telling first."""
    names, ranks = varied(declaration), declaration.axes.ranks
    for rank in sorted(ranks, key=lambda rank: rank != 1) or [None]:  # type: ignore[list-item]
        yield Card("different", rank=rank)
    yield from [Card("equal"), Card("equal"), Card("small", tuple((name, 1) for name in names))]
    yield from (Card("different", ((name, 1),)) for name in names)
    for name in names:
        yield from [Card("long", ((name, 257),)), Card("sum", ((name, 257),))]
    for key, n in lengths(declaration).items():
        past = n + min(n, 64) + 1
        yield from (Card("asked", ((name, past),), settings=((key, n),)) for name in names)
    for name, allowed in declaration.axes.free.items():
        ends = allowed if isinstance(allowed, list) else [allowed[-1]]
        for n in ends[-8:] if name in names else []:
            if n <= _TOP:
                yield Card("asked" if n == ends[-1] else "edge", ((name, n),))
    for common in declaration.builtin.common if declaration.builtin else []:
        sizes = tuple((name, n) for name, n in common.items() if name in names)
        settings = tuple(
            (key, value)
            for key, value in common.items()
            if value in declaration.settings.get(key, ())
        )
        yield Card("common", sizes, settings=settings)
    pairs = list(combinations(names, 2))
    for a, b in rng.sample(pairs, min(len(pairs), _PAIRS)):
        yield Card("long", ((a, 260), (b, 257)))
    edges = _EDGES[1:] if first_round else rng.sample(_EDGES, len(_EDGES))
    for n in edges[: max(5, _SINGLES // max(1, len(names)))]:
        yield from (Card("edge", ((name, n),)) for name in names)
    for _ in range(_MIDDLING if pairs else 0):
        yield Card(
            "edge",
            tuple((name, rng.choice([8, 9, 16, 17, 32, 33, 64])) for name in rng.choice(pairs)),
        )


def sizes_for(card: Card, declaration: Declaration, rng: random.Random) -> Sizes:
    axes, wanted = declaration.axes, dict(card.set)
    ranks = [rank for rank in axes.ranks if rank or LEADING not in wanted]
    rank = card.rank if card.rank is not None else rng.choice(ranks or [0])
    small = _small(card, len(axes.free) + rank, rng)
    usual = declaration.builtin.usual if declaration.builtin else {}
    sizes: dict[str, Any] = {}
    for name, allowed in axes.free.items():
        n = small.pop()
        if name in wanted:
            sizes[name] = nearest(allowed, min(wanted[name], usual.get(name, ANY[-1])))
        elif card.kind == "equal":
            sizes[name] = nearest(
                allowed, max([n, *(each[0] for each in axes.free.values() if each[0] < 20)])
            )
        else:  # steps of many units soon make a case large
            sizes[name] = nth(
                allowed if allowed[-1] - allowed[0] < len(allowed) else allowed[:3], n
            )
    if LEADING in wanted:
        small[rng.randrange(rank)] = wanted[LEADING]
    return sizes | {LEADING: tuple(small)}


def _small(card: Card, count: int, rng: random.Random) -> list[int]:
    if card.kind in ("different", "common"):
        return rng.sample(range(2, count + 3), count)
    if card.kind == "equal":
        return [rng.randint(2, 5)] * count
    choices: Sequence[int] = (
        (1, 2, 2, 3, 3, 4, 5, 6) if card.kind in ("small", "threshold") else (2, 2, 3)
    )
    if len(card.set) > 1:
        choices = (1, 2, 2) if count > 4 else (2, 3)
    return [rng.choice(choices) for _ in range(count)]
