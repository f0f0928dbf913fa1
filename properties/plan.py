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
from backcheck.properties.ranges import UNFUSED, has_exponential_residual, is_softmax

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
_ROOMY = {"saturated": (11, 14), "large": (9, 12), "kinks": (7, 10)}
# Tiles of 128 leave a corner where two dimensions both pass that size.
_CORNERS = ("last layer", "first layer", "inner layer", "batch and units", "batch and inputs")
_SPECIAL = 5  # every so many cases, one tests the range or the labels
_DEALT = 146  # of the first 200 cases, those that are neither special nor take another's shape


class Shape(NamedTuple):
    kind: str
    size: int = 0


class Special(NamedTuple):
    """A style that must meet certain functions. Those that are None are dealt."""

    style: str
    output: Choice | None = None
    loss: Choice | None = None
    hidden: Choice | None = None
    copy: int = 0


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
    specials = _specials(declaration)
    sizes, samples = [1, 1], 1
    before = None
    for index in count():
        if before and index % 50 == 3:  # as in training: the same inputs, and other weights
            yield replace(before, seed=(seed, index), data=before.seed)
            continue
        if index % _SPECIAL == _SPECIAL - 1:
            recipe = _special(dealer, dealer.deal("specials", specials), declaration)
            yield _with_params(dealer, replace(recipe, seed=(seed, index)), declaration)
            continue
        L = dealer.deal("losses", losses, rarest=True)
        shape = None if index % 20 == 1 else dealer.deal("shapes", shapes)
        style, soft = "plain", False  # elsewhere, the few units in a corner might be dead
        if shape is None or shape.kind not in _CORNERS:
            beyond = (("extreme", False), ("extreme", True)) * 2 * (extreme and L.name in UNFUSED)
            style, soft = dealer.deal(("styles", L), STYLES + beyond)
            if style == "plain":
                style = dealer.deal(("plain", L, soft), ["plain", "close" if soft else "initial"])
        # A cross-entropy has two outputs, and each of them must be met in saturation.
        deck = (
            "outputs",
            L,
            style if style in ("saturated", "extreme") and len(outputs[L]) == 2 else "",
        )
        output = dealer.deal(deck, outputs[L], rarest=True)
        if shape:  # else the same shape again, with other numbers
            sizes, samples = _dimensions(dealer.random, shape, style, declaration)
        hidden = _hidden(dealer, declaration, output, style, len(sizes) - 1)
        layout = (*sizes[: len(hidden) + 1], sizes[-1])
        recipe = Recipe(layout, samples, (*hidden, output), L, (seed, index), style, soft)
        yield (before := _with_params(dealer, recipe, declaration))


def _with_params(dealer: _Dealer, recipe: Recipe, declaration: Declaration) -> Recipe:
    """Now and then a parameter is its default, or 0, where the output no longer tells the side."""

    def dealt(f: Choice) -> Choice:
        if f.param is not None or f.function.default is None:
            return f
        zero = None if f.name == "huber" else 0.0
        return f._replace(param=dealer.deal(("param", f), [zero, f.function.default, *[None] * 5]))

    chosen = {f: dealt(f) for f in dict.fromkeys([*recipe.activations, recipe.loss])}
    activations = tuple(chosen[f] for f in recipe.activations)
    return fitted(replace(recipe, activations=activations, loss=chosen[recipe.loss]), declaration)


def _specials(declaration: Declaration) -> list[Special]:
    endings = declaration.endings
    outputs, losses = (dict.fromkeys(each) for each in zip(*endings))
    specials = [Special("large", output=f) for f in outputs]
    specials += [
        Special("large", loss=L)
        for L in losses
        if (L.function.outputs and L.name not in UNFUSED) or has_exponential_residual(L.name)
    ]
    specials += [
        Special("apart", f, L)
        for f, L in endings
        if L.function.outputs and is_softmax(f.name, L.name)
    ]
    specials += [Special("apart", output=f) for f in outputs if f.function.coupled]
    specials += [Special("apart", hidden=f) for f in declaration.hidden if f.function.coupled]
    specials += [
        Special("labels", f, L) for f, L in endings if L.function.targets == "distribution"
    ]
    specials += [Special("labels")] * declaration.one_hot
    # Each of these has two or more hidden layers, so that every activation is met in one.
    more = (len(declaration.hidden) + 1) // 2 - len(outputs)
    specials += [Special("large", copy=n) for n in range(more)]
    return specials + [Special("scaled", copy=n) for n in range(3)]


def _special(dealer: _Dealer, special: Special, declaration: Declaration) -> Recipe:
    style, rng = special.style, dealer.random
    endings = [
        (f, L)
        for f, L in declaration.endings
        if special.output in (None, f)
        and special.loss in (None, L)
        and special.hidden in (None, *declaration.hidden_for(f))
    ]
    # Where there is a choice, no loss that holds the output back.
    free = [(f, L) for f, L in endings if L.name not in {*UNFUSED, "cosine"}]
    output, L = dealer.deal(("endings", special), free or endings)
    # A softmax's rows are easiest to move apart in the first layer.
    depth = {"large": 3, "scaled": rng.randint(2, 3)}.get(style, 2 if special.hidden else 1)
    hidden = _hidden(dealer, declaration, output, style, declaration.depth.fit(depth))
    if special.hidden and hidden and special.hidden in declaration.hidden_for(output, 1):
        hidden = [
            special.hidden,
            *([special.hidden] * (len(hidden) - 1) if declaration.same_activation else hidden[1:]),
        ]
    sizes = [rng.randint(*_ROOMY.get(style, (5, 7))) for _ in range(len(hidden) + 2)]
    if style == "labels":  # a label of one byte ends at 255
        sizes[-1] = 260
    soft = style != "labels" and dealer.deal(("soft", style), [False, False, True])
    return Recipe(tuple(sizes), rng.randint(2, 4), (*hidden, output), L, (), style, soft)


def _shapes(declaration: Declaration) -> list[Shape]:
    shapes = [Shape(kind, n) for kind in ("inputs", "width", "outputs", "batch") for n in EDGES]
    shapes += [Shape("depth", n) for n in DEPTHS]
    shapes += [Shape("square", n) for n in (2, 2, 3, 3, 4, 5, 8, 16, 17, 33)]
    shapes += [Shape("broad", n) for n in (9, 17, 33, 33, 65)]
    shapes += [Shape(kind, 133) for kind in _CORNERS]
    shapes += [Shape("tiled", n) for n in (9, 17, 33, 65)]
    shapes += [Shape("different")] * 8 + [Shape("narrow")] * 8 + [Shape("tiny")] * 20
    for kind in ("depth", "width", "batch", "inputs", "outputs"):
        if 0 < (high := getattr(declaration, kind).high or 0) <= (64 if kind == "depth" else 4096):
            shapes.append(Shape(kind, high))
    return shapes + [Shape("small")] * (_DEALT - len(shapes))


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
    elif kind in _CORNERS:
        a, b, few = n + rng.randint(0, 3), n + rng.randint(0, 3), rng.randint(2, 3)
        samples, *layout = {
            "last layer": (2, a, b),
            "first layer": (2, a, b, few),
            "inner layer": (2, few, a, b, few),
            "batch and units": (a, few, b, few),
            "batch and inputs": (a, b, few),
        }[kind]
        depth = min(
            max(len(layout) - 1, declaration.depth.low),
            declaration.depth.high or 3 + declaration.depth.low,
        )
        sizes = [*layout, *[few] * depth][: depth + 1]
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
