"""The seeded plan of a check: recipes that cover the declaration on purpose."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from backcheck.properties.engine.dealing import ROUND, Dealer
from backcheck.properties.networks.cases.ranges import has_exponential_residual, is_softmax
from backcheck.properties.networks.cases.recipe import Recipe, Style
from backcheck.properties.networks.cases.shapes import CORNERS, ROOMY, dimensions, shapes_of
from backcheck.properties.networks.declaration import Choice, Declaration

# Each with whether its targets are soft. Every loss goes through all of them.
STYLES = (
    *[(Style.PLAIN, False), (Style.PLAIN, True), (Style.SATURATED, False), (Style.SATURATED, True)],
    *[(Style.FAR, False), (Style.ZEROS, True), (Style.KINKS, False), (Style.WIDE, True)],
)
_SPECIAL = 5  # every so many cases, one tests the range or the labels


class Special(NamedTuple):
    """A style that must meet certain functions. Those that are None are dealt."""

    style: Style
    output: Choice | None = None
    loss: Choice | None = None
    hidden: Choice | None = None
    copy: int = 0


def plan(declaration: Declaration, seed: int, extreme: bool = False) -> Iterator[Recipe]:
    """An endless run of recipes, of which the first 200 cover everything."""
    dealer, shapes = Dealer(seed), shapes_of(declaration)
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
        if shape and shape.kind in CORNERS:  # in other styles, its few units might be dead
            style, soft = Style.PLAIN, False
        else:
            style, soft = _style(dealer, L, extreme)
        # A cross-entropy has two outputs, and each of them must be met in saturation.
        apart = style.saturates and len(outputs[L]) == 2
        output = dealer.deal(("outputs", L, style if apart else None), outputs[L], rarest=True)
        if shape:  # else the same shape again, with other numbers
            sizes, samples = dimensions(dealer.random, shape, style, declaration)
        hidden = _hidden(dealer, declaration, output, style, len(sizes) - 1)
        layout = (*sizes[: len(hidden) + 1], sizes[-1])
        recipe = Recipe(layout, samples, (*hidden, output), L, (seed, index), style, soft)
        yield (before := _with_params(dealer, recipe, declaration))


def _style(dealer: Dealer, L: Choice, extreme: bool) -> tuple[Style, bool]:
    cards = list(STYLES)
    if extreme and L.function.logarithmic:
        cards += [(Style.EXTREME, False), (Style.EXTREME, True)] * 2
    style, soft = dealer.deal(("styles", L), cards)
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


def _specials(declaration: Declaration) -> list[Special]:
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
    # A softmax's rows are easiest to move apart in the first layer.
    depth = {Style.LARGE: 3, Style.SCALED: rng.randint(2, 3)}.get(style, 2 if special.hidden else 1)
    hidden = _hidden(dealer, declaration, output, style, declaration.depth.fit(depth))
    if special.hidden and hidden and special.hidden in declaration.hidden_for(output, 1):
        hidden[0] = special.hidden
        if declaration.same_activation:
            hidden = [special.hidden] * len(hidden)
    sizes = [rng.randint(*ROOMY.get(style, (5, 7))) for _ in range(len(hidden) + 2)]
    if style is Style.LABELS:  # a label of one byte ends at 255
        sizes[-1] = 260
    soft = style is not Style.LABELS and dealer.deal(("soft", style), [False, False, True])
    return Recipe(tuple(sizes), rng.randint(2, 4), (*hidden, output), L, (), style, soft)


def _hidden(
    dealer: Dealer, declaration: Declaration, output: Choice, style: Style, depth: int
) -> list[Choice]:
    hidden: list[Choice] = []
    for level in range(1, depth):
        allowed = declaration.hidden_for(output, level)
        if not allowed:
            break
        if style is Style.KINKS:  # few cases are of this style, so spend them where there are kinks
            allowed += [f for f in allowed if f.function.kinks]
        if hidden and declaration.same_activation:
            hidden.append(hidden[0])
        else:
            hidden.append(
                dealer.deal((style, *allowed), allowed, rarest=dealer.dealt.total() < ROUND)
            )
    return hidden
