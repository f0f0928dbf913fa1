"""The seeded plan of a check: recipes that cover the declaration on purpose."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import cycle
from typing import NamedTuple

from backcheck.properties.engine.dealing import ROUND, Dealer
from backcheck.properties.networks.cases.ranges import (
    faintest,
    has_exponential_residual,
    is_softmax,
)
from backcheck.properties.networks.cases.recipe import Recipe, Style
from backcheck.properties.networks.cases.shapes import ROOMY, dimensions, shapes_of
from backcheck.properties.networks.declaration import Choice, Declaration

# Each with whether its targets are soft. Every loss goes through all of them.
STYLES = (
    *[(Style.PLAIN, False), (Style.PLAIN, True), (Style.SATURATED, False), (Style.SATURATED, True)],
    *[(Style.FAR, False), (Style.ZEROS, True), (Style.KINKS, False), (Style.WIDE, True)],
)


class Special(NamedTuple):
    """A style that must meet certain functions. Those that are None are dealt."""

    style: Style
    output: Choice | None = None
    loss: Choice | None = None
    hidden: Choice | None = None
    copy: int = 0


class Turn(Enum):
    NEW = auto()  # a shape from the deck
    SAME_SHAPE = auto()  # with other numbers
    SAME_INPUTS = auto()  # with other weights, as in training
    SPECIAL = auto()


def plan(declaration: Declaration, seed: int, extreme: bool = False) -> Iterator[Recipe]:
    """An endless run of recipes, of which the first 200 cover everything."""
    dealer, specials = Dealer(seed), _specials(declaration, extreme)
    turns = [_turn(index, len(specials)) for index in range(ROUND)]
    shapes = shapes_of(declaration, turns.count(Turn.NEW))
    outputs: dict[Choice, list[Choice]] = defaultdict(list)
    for f, L in declaration.endings:
        outputs[L].append(f)
    losses = [L for L in outputs for _ in range(max(len(STYLES), len(outputs[L])))]
    sizes, samples = [1, 1], 1
    before = None
    for index, turn in enumerate(cycle(turns)):
        if before and turn is Turn.SAME_INPUTS:
            yield replace(before, seed=(seed, index), data=before.seed)
            continue
        if turn is Turn.SPECIAL:
            recipe = _special(dealer, dealer.deal("specials", specials), declaration)
            yield _with_params(dealer, replace(recipe, seed=(seed, index)), declaration)
            continue
        if turn is Turn.NEW:
            shape = dealer.deal("shapes", shapes)
        if shape.is_plain:
            L, style, soft = dealer.deal("plain", list(outputs)), Style.PLAIN, False
        else:
            L = dealer.deal("losses", losses, rarest=True)
            style, soft = _style(dealer, L)
        # A cross-entropy has two outputs, and each of them must be met in saturation.
        apart = style.saturates and len(outputs[L]) == 2
        output = dealer.deal(("outputs", L, style if apart else None), outputs[L], rarest=True)
        if turn is Turn.NEW:
            sizes, samples = dimensions(dealer.random, shape, style, declaration)
        hidden = _hidden(dealer, declaration, output, style, sizes[1:-1])
        layout = (*sizes[: len(hidden) + 1], sizes[-1])
        recipe = Recipe(layout, samples, (*hidden, output), L, (seed, index), style, soft)
        yield (before := _with_params(dealer, recipe, declaration))


def _turn(index: int, specials: int) -> Turn:
    """One case in five is special, or as many as it takes to deal each in a round."""
    n = min(max(specials, ROUND // 5), ROUND // 3)
    if (index + 1) * n // ROUND > index * n // ROUND:
        return Turn.SPECIAL
    if index % 50 == 3:
        return Turn.SAME_INPUTS
    return Turn.SAME_SHAPE if index % 20 == 1 else Turn.NEW


def _style(dealer: Dealer, L: Choice) -> tuple[Style, bool]:
    style, soft = dealer.deal(("styles", L), STYLES)
    if style is Style.PLAIN:
        style = dealer.deal((style, L, soft), [style, Style.CLOSE if soft else Style.INITIAL])
    return style, soft


def _with_params(dealer: Dealer, recipe: Recipe, declaration: Declaration) -> Recipe:
    """Now and then a parameter is its default, or 0, where the output no longer tells the side."""

    def dealt(f: Choice) -> Choice:
        if f.param is not None or f.function.default is None:
            return f
        zero = 0.0 if f.function.least_param < 0 else None
        return f._replace(param=dealer.deal(("param", f), [zero, f.function.default, *[None] * 5]))

    chosen = {f: dealt(f) for f in dict.fromkeys([*recipe.activations, recipe.loss])}
    activations = tuple(chosen[f] for f in recipe.activations)
    return replace(recipe, activations=activations, loss=chosen[recipe.loss]).fitted(declaration)


def _specials(declaration: Declaration, extreme: bool) -> list[Special]:
    endings = declaration.endings
    outputs, losses = (dict.fromkeys(each) for each in zip(*endings))
    specials = [Special(Style.LARGE, output=f) for f in outputs]
    specials += [
        Special(Style.LARGE, loss=L)
        for L in losses
        if (L.function.outputs and not L.function.logarithmic)
        or has_exponential_residual(L.function)
    ]
    specials += [
        Special(Style.APART, f, L)
        for f, L in endings
        if L.function.outputs and is_softmax(f.function, L.function)
    ]
    specials += [Special(Style.APART, output=f) for f in outputs if f.function.coupled]
    specials += [Special(Style.APART, hidden=f) for f in declaration.hidden if f.function.coupled]
    specials += [
        Special(Style.LABELS, f, L) for f, L in endings if L.function.targets == "distribution"
    ]
    if extreme:
        specials += [Special(Style.EXTREME, f, L) for f, L in endings if L.function.logarithmic]
    scales = {(f, L): faintest(f.function, L.function, declaration.precision) for f, L in endings}
    if min(scales.values()) < 1:
        specials.append(Special(Style.FAINT, *min(scales, key=scales.__getitem__)))
    if declaration.one_hot:
        specials.append(Special(Style.LABELS))
    # Each of these has two or more hidden layers, so that every activation is met in one.
    more = (len(declaration.hidden) + 1) // 2 - len(outputs)
    specials += [Special(Style.LARGE, copy=n) for n in range(more)]
    return specials + [Special(Style.SCALED, copy=n) for n in range(3)]


def _special(dealer: Dealer, special: Special, declaration: Declaration) -> Recipe:
    style, rng = special.style, dealer.random
    endings = [
        (f, L)
        for f, L in declaration.endings
        if special.output in (None, f)
        and special.loss in (None, L)
        and special.hidden in (None, *declaration.hidden_for(f))
    ]
    # Where there is a choice, no loss that holds the output back.
    free = [(f, L) for f, L in endings if not (L.function.logarithmic or L.function.normalises)]
    output, L = dealer.deal(("endings", special), free or endings)
    depths = {Style.LARGE: 3, Style.SCALED: rng.randint(2, 3), Style.EXTREME: rng.randint(1, 2)}
    # A softmax's rows are easiest to move apart in the first layer.
    depth = depths.get(style, 2 if special.hidden else 1)
    sizes = [
        rng.randint(*ROOMY.get(style, (5, 7))) for _ in range(declaration.depth.fit(depth) + 1)
    ]
    hidden = _hidden(dealer, declaration, output, style, sizes[1:-1])
    if special.hidden and hidden and special.hidden in declaration.hidden_for(output, 1):
        hidden[0] = special.hidden
        if declaration.same_activation:
            hidden = [special.hidden] * len(hidden)
    sizes = sizes[: len(hidden) + 2]
    if style is Style.LABELS:  # a label of one byte ends at 255
        sizes[-1] = 260
    soft = style is not Style.LABELS and dealer.deal(("soft", style), [False, False, True])
    return Recipe(tuple(sizes), rng.randint(2, 4), (*hidden, output), L, (), style, soft)


def _hidden(
    dealer: Dealer, declaration: Declaration, output: Choice, style: Style, widths: Sequence[int]
) -> list[Choice]:
    hidden: list[Choice] = []
    for level, width in enumerate(widths, 1):
        allowed = declaration.hidden_for(output, level)
        if not allowed:
            break
        if hidden and declaration.same_activation:
            hidden.append(hidden[0])
        else:
            hidden.append(_activation(dealer, allowed, style, width))
    return hidden


def _activation(dealer: Dealer, allowed: list[Choice], style: Style, width: int) -> Choice:
    """Each must get a layer with room for its whole range, or for both sides of its kinks."""
    roomy = style in ROOMY and width >= ROOMY[style][0]
    deck = (style, roomy, *allowed)
    if style is Style.KINKS:
        return dealer.deal(deck, allowed, gain=lambda f: bool(f.function.kinks) == roomy)
    return dealer.deal(deck, allowed, rarest=dealer.dealt.total() < ROUND)
