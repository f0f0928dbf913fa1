"""The seeded plan of a check: recipes that cover the declaration on purpose.

Everything is dealt from shuffled decks, so each card comes up before any comes up twice.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple, TypeVar

from backcheck.properties.build import Recipe, fitted
from backcheck.properties.declaration import Choice, Declaration

Card = TypeVar("Card", bound=Hashable)

# Vector code changes its path at these sizes.
EDGES = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257, 260)
DEPTHS = (5, 6, 7, 8, 8, 9, 10, 12, 16)

# Each with whether its targets are soft. Every loss goes through all of them.
STYLES = (
    *[("plain", False), ("plain", True), ("saturated", False), ("saturated", True)],
    *[("far", False), ("zeros", True), ("kinks", False), ("wide", True)],
)
# Widths with room for units all along the range, and on each side of each kink.
_ROOMY = {"saturated": (11, 14), "kinks": (7, 10)}


class Shape(NamedTuple):
    kind: str
    size: int = 0


class _Dealer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.decks: dict[Hashable, list[Any]] = defaultdict(list)
        self.dealt: Counter[Hashable] = Counter()

    def deal(self, name: Hashable, cards: Sequence[Card], rarest: bool = False) -> Card:
        """The next card of a deck. `rarest` prefers the card that all decks have dealt least."""
        deck = self.decks[name]
        if not deck:
            deck += self.random.sample(cards, len(cards))
        card: Card = min(deck, key=self.dealt.__getitem__) if rarest else deck[0]
        deck.remove(card)
        self.dealt[card] += 1
        return card


def plan(declaration: Declaration, seed: int, extreme: bool = False) -> Iterator[Recipe]:
    """An endless run of recipes, of which the first 200 cover everything."""
    dealer, shapes = _Dealer(seed), _shapes(declaration)
    outputs: dict[Choice, list[Choice]] = defaultdict(list)
    for f, L in declaration.endings:
        outputs[L].append(f)
    losses = [L for L in outputs for _ in range(max(len(STYLES), len(outputs[L])))]
    styles = STYLES + (("extreme", False), ("extreme", True)) * 2 * extreme
    sizes, samples = [1, 1], 1
    before = None
    for index in count():
        if before and index % 50 == 3:  # as in training: the same inputs, and other weights
            yield replace(before, seed=(seed, index), data=before.seed)
            continue
        L = dealer.deal("losses", losses, rarest=True)
        style, soft = dealer.deal(("styles", L), styles)
        # A cross-entropy has two outputs, and each of them must be met in saturation.
        deck = ("outputs", L, style == "saturated" and len(outputs[L]) == 2)
        output = dealer.deal(deck, outputs[L], rarest=True)
        if style == "plain":
            style = dealer.deal(("plain", L, soft), ["plain", "close" if soft else "initial"])
        if index % 20 != 1:  # else the same shape again, with other numbers
            shape = dealer.deal("shapes", shapes)
            sizes, samples = _dimensions(dealer.random, shape, style, declaration)
        hidden = _hidden(dealer, declaration, output, style, len(sizes) - 1)
        layout = (*sizes[: len(hidden) + 1], sizes[-1])
        recipe = Recipe(layout, samples, (*hidden, output), L, (seed, index), style, soft)
        yield (before := fitted(recipe, declaration))


def _shapes(declaration: Declaration) -> list[Shape]:
    shapes = [Shape(kind, n) for kind in ("inputs", "width", "outputs", "batch") for n in EDGES]
    shapes += [Shape("depth", n) for n in DEPTHS]
    shapes += [Shape("square", n) for n in (2, 2, 3, 3, 4, 5, 8, 16, 17, 33)]
    shapes += [Shape("broad", n) for n in (9, 17, 33, 33, 65, 129)]
    shapes += [Shape("tiled", n) for n in (9, 17, 33, 65)]
    shapes += [Shape("different")] * 8 + [Shape("narrow")] * 8 + [Shape("tiny")] * 20
    for kind in ("depth", "width", "batch", "inputs", "outputs"):
        if 0 < (high := getattr(declaration, kind).high or 0) <= (64 if kind == "depth" else 4096):
            shapes.append(Shape(kind, high))
    return shapes + [Shape("small")] * (190 - len(shapes))


def _dimensions(
    rng: random.Random, shape: Shape, style: str, declaration: Declaration
) -> tuple[list[int], int]:
    """Few dimensions are large at a time, so that a candidate of plain loops stays quick."""
    kind, n = shape
    depth = rng.choice([1, 2, 2, 3, 3, 4] if kind == "small" else [2, 2, 3])
    depth = declaration.depth.fit(n if kind == "depth" else 1 if kind == "tiny" else depth)
    # A unit that is saturated or on a kink needs ordinary neighbours to carry the gradient.
    least = 3 if style in ("saturated", "kinks", "extreme") or depth > 4 else 1
    sizes = [rng.randint(least, 6) for _ in range(depth + 1)]
    if style in _ROOMY and depth < 5:
        sizes[1:-1] = [rng.randint(*_ROOMY[style]) for _ in sizes[1:-1]]
    samples = rng.choice([1, 1, 2, 3, 4, 5])
    if kind in ("inputs", "width", "outputs"):
        level = rng.randint(1, max(1, depth - 1)) if kind == "width" else depth
        sizes[0 if kind == "inputs" else level] = n
        samples = min(samples, 2) if n > 60 else samples
    elif kind == "batch":
        samples, sizes[-1] = n, min(sizes[-1], 2 if n > 200 else 3)
    elif kind == "square":
        sizes, samples = [n] * (depth + 1), n if n < 9 else rng.randint(1, 3)
    elif kind == "broad":
        sizes[:2] = n + rng.randint(0, 2), n + rng.randint(0, 2)
        samples = max(1, int(600 / n**1.3))
    elif kind == "tiled":  # the only kind that is large in the batch and in a layer at once
        sizes[:2], samples = [n if n < 60 else 2, n], n
    elif kind == "different":
        samples, *sizes = rng.sample(range(2, depth + 8), depth + 2)
    elif kind == "narrow":
        sizes[rng.randint(1, max(1, depth - 1))] = 1
    elif kind == "tiny":
        sizes = [*(rng.randint(1, 2) for _ in range(depth)), max(least, rng.randint(1, 4))]
        samples = 1
    return sizes, samples


def _hidden(
    dealer: _Dealer, declaration: Declaration, output: Choice, style: str, depth: int
) -> list[Choice]:
    hidden: list[Choice] = []
    for level in range(1, depth):
        allowed = declaration.hidden_for(output, level)
        if not allowed:
            break
        if style == "kinks":  # few cases are of this style, so spend them where there are kinks
            allowed += [f for f in allowed if f.function.kinks]
        if hidden and declaration.same_activation:
            hidden.append(hidden[0])
        else:
            hidden.append(
                dealer.deal((style, *allowed), allowed, rarest=dealer.dealt.total() < 200)
            )
    return hidden
