"""A run's recipes. Each choice is dealt so as to meet the other choices that it has not yet met."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import Any

from backcheck.impl.operations.case import LAYOUTS
from backcheck.impl.operations.catalogue import go_together
from backcheck.impl.operations.description import Sizes
from backcheck.properties.engine.dealing import ROUND, Dealer
from backcheck.properties.operations.cases.recipe import SCALED_UP, Picks, Recipe, Upstream, Values
from backcheck.properties.operations.cases.shapes import Card, cards, sizes_for
from backcheck.properties.operations.declaration import Declaration

_VALUES = (
    *[Values.PLAIN] * 8,
    *[Values.UNEVEN, Values.TIED, Values.FLAT] * 2,
    *(Values.OFFSET, Values.TINY, *SCALED_UP),
)
_UPSTREAM = (*[Upstream.PLAIN] * 4, Upstream.SPARSE, *Upstream)
_PICKS = (Picks.RANDOM, *list(Picks)[:-1])
_THRESHOLDS = 16  # of the small cases in a round go beside a threshold, if the function has any
_OPENING = 3  # cases with nothing special, on which a plain fault shows as what it is
# For code that compiles each shape: so many come from the cards, and so many small ones recur.
_COMPILED, _REUSED = 40, 14


def plan(declaration: Declaration, seed: int, extreme: bool) -> Iterator[Recipe]:
    planner = _Planner(declaration, seed, extreme)
    for n in count():
        for index, card in enumerate(planner.round(n == 0), n * ROUND):
            yield planner.recipe(card, (seed, index), opening=index < _OPENING)


class _Planner:
    def __init__(self, declaration: Declaration, seed: int, extreme: bool) -> None:
        self.declaration, self.dealer = declaration, Dealer(seed)
        self.rng, self.compiles = self.dealer.random, declaration.context.framework == "jax"
        self.values = (*_VALUES, *[Values.DISTANT] * (2 if extreme else 0))
        self.handlings = _handlings(declaration)
        self.met: set[tuple[Hashable, Hashable]] = set()
        self.turns = count()
        self.chosen: list[Hashable] = []  # for the recipe in hand
        self.compiled: dict[Hashable, tuple[Sizes, dict[str, Any]]] = {}

    def round(self, first: bool) -> list[Card]:
        self.compiled.clear()
        builtin = self.declaration.builtin
        most = _COMPILED + len(builtin.common if builtin else ()) if self.compiles else ROUND - 60
        dealt = list(islice(cards(self.declaration, self.rng, first), most))
        dealt += [Card("threshold")] * _THRESHOLDS
        rest = dealt[1:] + [
            Card("different" if n % 6 == 0 else "small") for n in range(ROUND - len(dealt) - 2)
        ]
        return [dealt[0], Card("different"), Card("small"), *self.rng.sample(rest, len(rest))]

    def choose(self, factor: Hashable, options: Sequence[Any]) -> Any:
        """By its place among the options, since True would be taken for 1."""
        if len(options) == 1:
            return options[0]
        first = [next(i for i, each in enumerate(options) if each is option) for option in options]

        def gain(i: int) -> int:
            return sum((other, (factor, i)) not in self.met for other in self.chosen)

        i = self.dealer.deal(factor, first, gain=gain)
        self.met.update((other, (factor, i)) for other in self.chosen)
        self.chosen.append((factor, i))
        return options[i]

    def recipe(self, card: Card, seed: tuple[int, int], opening: bool) -> Recipe:
        self.chosen = [card.kind, *(name for name, _ in card.set)]
        sizes, settings = self._shaped(card)
        long = tuple(name for name, n in card.set if n > 6)
        recipe = Recipe(
            seed, sizes, settings, 10 * self.declaration.entries(sizes, settings), stretched=long
        )
        if card.kind == "sum":
            return replace(recipe, upstream=Upstream.CONSTANT, picks=Picks.REPEATED)
        if card.kind in ("long", "asked", "common"):  # each comes once, so nothing may blunt it
            return replace(recipe, values=Values.PEAKED, asked=card.kind == "asked")
        if opening:
            is_example = seed[1] == 0 and self.declaration.by_example
            return replace(recipe, values=Values.EXAMPLE if is_example else Values.PLAIN)
        layouts, frozen = self.choose("handling", self.handlings)
        return replace(
            recipe,
            values=Values.PLAIN
            if self.declaration.by_example
            else self.choose("values", self.values),
            upstream=self.choose("upstream", _UPSTREAM),
            picks=self.choose("picks", _PICKS),
            layouts=layouts,
            frozen=frozen,
            threshold=next(self.turns) if card.kind == "threshold" else None,
        )

    def _shaped(self, card: Card) -> tuple[Sizes, dict[str, Any]]:
        if not self.compiles:
            return self._fresh(card)
        is_filler = not card.set and card.rank is None and card.kind not in ("equal", "common")
        key = self.dealer.deal("reused", range(_REUSED)) if is_filler else card[1:]
        if key not in self.compiled:
            self.compiled[key] = self._fresh(card)
        return self.compiled[key]

    def _fresh(self, card: Card) -> tuple[Sizes, dict[str, Any]]:
        declaration, before = self.declaration, list(self.chosen)
        for attempt in count():
            self.chosen = list(before)
            pinned = dict(card.settings if attempt < 8 else ())
            settings = {
                key: pinned[key] if key in pinned else self.choose(("setting", key), values)
                for key, values in declaration.settings.items()
            }
            if declaration.builtin and not go_together(settings):
                continue
            if declaration.by_example:
                return declaration.sizes_of(declaration.context.example, settings), settings
            drawn = sizes_for(card if attempt < 8 else Card("small"), declaration, self.rng)
            if sizes := declaration.fitted(drawn, settings):
                return sizes, settings
        raise AssertionError


def _handlings(declaration: Declaration) -> list[tuple[dict[str, str], tuple[str, ...]]]:
    """How PyTorch's tensors may be handed over: in which layouts, and which of them frozen."""
    names, gradients = declaration.laid_out, declaration.gradients
    found: list[tuple[dict[str, str], tuple[str, ...]]] = []
    for layout in LAYOUTS:
        # No code could write to entries that share their memory.
        able = [
            name
            for name in names
            if layout not in ("expanded", "shared") or name not in declaration.overwrites
        ]
        found += [({name: layout}, ()) for name in able if layout != "shared"]
        found += [(dict.fromkeys(able, layout), ())] if len(able) > 1 else []
    if declaration.context.framework == "torch" and len(gradients) > 1:
        found += [({}, (name,)) for name in gradients]
        found += [
            ({}, tuple(k for k in gradients if k != name))
            for name in gradients[:6]
            if len(gradients) > 2
        ]
    return [*found, *[({}, ())] * max(1, len(found))]
