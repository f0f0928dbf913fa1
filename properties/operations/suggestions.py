"""The `axes` under which code that raises on some shapes does not."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations, product
from typing import Any

from backcheck.impl.operations.description import LEADING, Sizes
from backcheck.properties.operations.axes import nearest
from backcheck.properties.operations.cases.recipe import Recipe
from backcheck.properties.operations.declaration import Declaration

_TRIED = (
    1,
    2,
    3,
    4,
    5,
    6,
    7,
    8,
    9,
    12,
    16,
    17,
    24,
    32,
    33,
    48,
    64,
    65,
    96,
    128,
    129,
    192,
    256,
    257,
)
_MOST = 2**21  # entries of a case that is tried


def suggested_axes(
    declaration: Declaration, failing: Recipe, runs: Callable[[Recipe], bool]
) -> dict[str, Any] | None:
    """From one shape that runs, each axis is let go as far as it will."""
    if declaration.by_example:
        return None
    found = _Search(declaration, failing, runs).axes()
    declared = declaration.given.get("axes") or {}
    return declared | found if found else None


class _Search:
    def __init__(
        self, declaration: Declaration, failing: Recipe, runs: Callable[[Recipe], bool]
    ) -> None:
        self.declaration, self.runs = declaration, runs
        self.recipe = Recipe(failing.seed, {}, failing.settings)
        self.free = {
            name: allowed for name, allowed in declaration.axes.free.items() if len(allowed) > 1
        }
        self.base: Sizes = {}

    def outcome(self, changes: Sizes) -> bool | None:
        """None if no such case could be asked for."""
        declaration, sizes = self.declaration, self.declaration.axes.completed(self.base | changes)
        if (
            not declaration.axes.holds(sizes)
            or declaration.fitted(sizes, self.recipe.settings) != sizes
        ):
            return None
        if declaration.entries(sizes, self.recipe.settings) > _MOST:
            return None
        return self.runs(replace(self.recipe, sizes=sizes))

    def axes(self) -> dict[str, Any]:
        if not self._find_base():
            return {}
        found: dict[str, Any] = {}
        ranks, n = self.declaration.axes.ranks, max(self.base[LEADING], default=2)
        running = [
            rank
            for rank in ranks
            if self.outcome({LEADING: (n,) * rank}) is not False
            and self.outcome({LEADING: tuple(range(n, n * rank + 1, n))}) is not False
        ]
        if len(running) < len(ranks):
            found[LEADING] = running[0] if len(running) == 1 else {"one_of": running}
        for first, *tied in self._groups():
            found |= dict.fromkeys(tied, first)
            if (allowed := self._allowed([first, *tied])) is not None:
                found[first] = allowed
        return found

    def _find_base(self) -> bool:
        axes = self.declaration.axes
        fixed = [
            term.factor
            for each in self.declaration.inputs.values()
            for term in each.terms
            if term and not term.names
        ]
        ranks = sorted(axes.ranks, key=lambda rank: rank != 1) or [0]
        for n, rank in product(dict.fromkeys([8, 16, 32, 64, 4, 2, 3, 1, 128, *fixed[:8]]), ranks):
            self.base = {name: nearest(allowed, n) for name, allowed in axes.free.items()}
            self.base[LEADING] = (min(n, 8),) * rank
            if self.outcome({}):
                return True
        return False

    def _moves(self, names: tuple[str, ...]) -> bool:
        """Whether these axes can change together, while the rest stay."""
        n = self.base[names[0]]
        return any(
            self.outcome(dict.fromkeys(names, other))
            for other in (2 * n, max(1, n // 2))
            if other != n
        )

    def _groups(self) -> list[tuple[str, ...]]:
        stuck = [name for name in self.free if not self._moves((name,))]
        groups: list[tuple[str, ...]] = [(name,) for name in self.free if name not in stuck]
        for size in (2, 3, 4):
            for group in combinations(list(stuck), size):
                if set(group) <= set(stuck) and self._moves(group):
                    groups.append(group)
                    stuck = [name for name in stuck if name not in group]
        return groups + [(name,) for name in stuck]

    def _allowed(self, names: list[str]) -> Any:
        """None if every size runs."""
        sizes = sorted({*_TRIED, self.base[names[0]]})
        outcomes = {n: self.outcome(dict.fromkeys(names, n)) for n in sizes}
        good, bad = ([n for n in sizes if outcomes[n] is each] for each in (True, False))
        self.base |= dict.fromkeys(names, next((n for n in good if n > 1), good[0]))
        if not bad:
            return None
        if len(good) == 1:
            return good[0]
        step = math.gcd(*(n - good[0] for n in good))
        high = good[-1] if any(n > good[-1] and (n - good[0]) % step == 0 for n in bad) else None
        if any(n in range(good[0], good[-1] + 1, step) for n in bad):
            return {"one_of": good}
        return [good[0], high] if step == 1 else [good[0], high, step]
