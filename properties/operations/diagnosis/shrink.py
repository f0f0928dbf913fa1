"""The moves that make an operation's failing case smaller."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.operations.case import OperationCase
from backcheck.impl.operations.description import LEADING, Sizes
from backcheck.impl.operations.settings import same
from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.properties.engine.family import COSTLY, Level
from backcheck.properties.engine.shrink import Shrinker, try_each
from backcheck.properties.operations.axes import ANY, Allowed, nearest
from backcheck.properties.operations.cases import ranges
from backcheck.properties.operations.cases.build import Builder
from backcheck.properties.operations.cases.recipe import Picks, Recipe
from backcheck.properties.operations.declaration import Declaration
from backcheck.properties.operations.diagnosis import edits

_ONE_BY_ONE = 40  # numbers in a case, up to which each is made plainer by itself
_PICKS = (Picks.RANDOM, Picks.REPEATED, Picks.SOME_IGNORED)


class OperationShrinker(Shrinker[Declaration, OperationEnvelope]):
    beyond = False  # whether it has left the declared sizes, which were too large to show

    @property
    def case(self) -> OperationCase:
        return self.best.envelope.case

    @property
    def sizes(self) -> Sizes:
        return self.declaration.sizes_of(self.case.inputs, self.case.settings)

    def is_fair(self, envelope: OperationEnvelope) -> bool:
        if envelope.tape is None:
            return True
        extent = self.best.extent
        level = Level.LARGE if extent.large else Level.ORDINARY
        if self.best.envelope.tape and self.best.envelope.doubts.cancels:
            level = Level.EXTREME
        largest = max(extent.largest, self.declaration.largest)
        return ranges.is_fair(envelope, level) and ranges.overshoot(envelope, largest, level) <= 1

    def attempt(self, make: Callable[[], Any]) -> bool:
        if not self.beyond:
            return super().attempt(make)
        try:
            return not self.budget.spent and self.offer(self.examiner.family.envelope(make()))
        except Misuse:
            return False

    def rebuild(self) -> None:
        self._plainer_handling()  # first, since what is left of it names the equation
        if not self.declaration.by_example:
            try_each(self._at_most, (2, 3, 9, 33, 130))
        if self.case.work > COSTLY and not self.declaration.context.parameters:
            self._go_beyond()

    def _at_most(self, n: int) -> bool:
        free, sizes = self.declaration.axes.free, self.sizes
        small = {name: min(sizes[name], nearest(allowed, n)) for name, allowed in free.items()}
        small[LEADING] = tuple(min(n, size) for size in sizes.get(LEADING, ()))
        return self._resize(small)

    def _go_beyond(self) -> None:
        """Only while the same parts are wrong, since the code may not be meant for such sizes."""
        self.beyond, wrong, shows = True, set(self.best.wrong), self.shows

        def alike(envelope: OperationEnvelope) -> Any:
            trial = self.examiner.trial(envelope)
            return shows(envelope) if trial and trial.wrong and set(trial.wrong) <= wrong else None

        self.shows, sizes = alike, self.sizes
        for n in (4, 16, 64, 256):
            small = {
                k: tuple(min(n, m) for m in v) if k == LEADING else min(n, v)
                for k, v in sizes.items()
            }
            if self._resize(small):
                return
        self.beyond, self.shows = False, shows

    def _resize(self, changes: Sizes, settings: dict[str, Any] | None = None) -> bool:
        """With the first or the last of its own numbers, or else with fresh ones."""
        case, declaration, before = self.case, self.declaration, self.sizes
        sizes = declaration.fitted(before | changes, settings or case.settings)
        if sizes is None or (not settings and self._measure(sizes) >= self._measure(before)):
            return False
        settings = settings or case.settings
        if try_each(
            lambda end: self.attempt(
                partial(edits.resized, case, declaration, sizes, settings, end)
            ),
            (False, True),
        ):
            return True
        if self.beyond or declaration.entries(sizes, settings) > 5000 or self.best.extent.large:
            return False
        recipe = Recipe((0,), sizes, settings).handled_as(case)
        fresh = (replace(recipe, seed=(n,), picks=picks) for n, picks in enumerate(_PICKS))
        return try_each(
            lambda r: (
                not self.budget.spent and self.offer(Builder(declaration).build(r, planned=False))
            ),
            fresh,
        )

    def _measure(self, sizes: Sizes) -> tuple[int, int]:
        leading = sizes.get(LEADING, ())
        return sum(n for name, n in sizes.items() if name != LEADING) + sum(leading), len(leading)

    def structure(self) -> None:
        self._plainer_handling()
        for key, values in self.declaration.settings.items():
            default = (
                self.declaration.builtin.settings[key].default
                if self.declaration.builtin
                else values[0]
            )
            plainest = next((value for value in values if same(value, default)), values[0])
            if not same(self.case.settings[key], plainest):
                self._resize({}, self.case.settings | {key: plainest})
        if self.beyond or self.declaration.by_example:
            return
        self._fewer_axes()
        for axis in range(len(self.sizes.get(LEADING, ()))):
            self._shorten(ANY, self.sizes[LEADING][axis], partial(self._with_leading, axis))
        for name, allowed in self.declaration.axes.free.items():
            self._shorten(allowed, self.sizes[name], lambda n, name=name: {name: n})  # type: ignore[misc]

    def _plainer_handling(self) -> None:
        if self.case.layouts and not self.attempt(lambda: replace(self.case, layouts={})):
            for name in list(self.case.layouts)[: 8 if len(self.case.layouts) > 1 else 0]:
                self.attempt(
                    partial(
                        replace,
                        self.case,
                        layouts={k: v for k, v in self.case.layouts.items() if k != name},
                    )
                )
        if self.case.frozen and not self.attempt(lambda: replace(self.case, frozen=())):
            for name in self.case.frozen[: 8 if len(self.case.frozen) > 1 else 0]:
                self.attempt(
                    partial(
                        replace, self.case, frozen=tuple(k for k in self.case.frozen if k != name)
                    )
                )
        if self.case.directions:
            self.attempt(lambda: replace(self.case, directions=None))
        buffers = self.case.added_to or {}
        for value in (0, 1):
            filled = {name: np.full_like(array, value) for name, array in buffers.items()}
            if all((array == value).all() for array in buffers.values()) or self.attempt(
                partial(replace, self.case, added_to=filled)
            ):
                return

    def _fewer_axes(self) -> None:
        leading = self.sizes.get(LEADING, ())
        for rank in (rank for rank in self.declaration.axes.ranks if rank < len(leading)):
            if self._resize({LEADING: tuple(sorted(leading)[len(leading) - rank :])}):
                return

    def _with_leading(self, axis: int, n: int) -> Sizes:
        leading = self.sizes[LEADING]
        return {LEADING: (*leading[:axis], n, *leading[axis + 1 :])}

    def _shorten(self, allowed: Allowed, now: int, changes: Callable[[int], Sizes]) -> None:
        """The least sizes, then those where vector code changes its path, then by bisection."""
        passing = -1
        tried = [
            *allowed[:3],
            *(nearest(allowed, 2**k + more) for k in range(2, 13) for more in (0, 1)),
        ]
        for n in sorted({n for n in tried if n < now}):
            if self._resize(changes(n)):
                now = n
                break
            passing = allowed.index(n)
        failing = allowed.index(now) if now in allowed else passing
        while failing - passing > 1:
            middle = (failing + passing) // 2
            passing, failing = (
                (passing, middle) if self._resize(changes(allowed[middle])) else (middle, failing)
            )

    def numbers(self) -> None:
        if self.case.work > COSTLY / 10:
            return
        for n in range(len(list(edits.editable(self.case, self.declaration)))):
            self._plainer(n, _whole_arrays)
            size = self._editable(n)[0].size
            for flat in range(size if self.case.entries <= _ONE_BY_ONE and size > 1 else 0):
                self._plainer(n, partial(_one_entry, flat))

    def _editable(self, n: int) -> tuple[Array, Callable[[Array], OperationCase]]:
        return list(edits.editable(self.case, self.declaration))[n]

    def _plainer(self, n: int, versions: Callable[[Array], Iterator[Array]]) -> None:
        """The versions come plainest first, so one that it already is ends the search."""
        array, put = self._editable(n)
        for version in versions(array.astype(float)):
            if np.allclose(version, array, 2 * self.declaration.precision.u, 0) or self.attempt(
                partial(put, version)
            ):
                return


def _digits(x: Array, n: int) -> Array:
    unit = 10.0 ** (np.floor(np.log10(np.where(x == 0, 1, abs(x)))) - n + 1)
    return np.asarray(np.round(np.round(x / unit) * unit, 30))


def _whole_arrays(x: Array) -> Iterator[Array]:
    yield from (np.ones_like(x), np.round(x) + 0.0, _digits(x, 1), _digits(x, 2))


def _one_entry(flat: int, x: Array) -> Iterator[Array]:
    for value in (0, 1, np.round(x.flat[flat]), _digits(x.flat[flat], 1)):
        version = x.copy()
        version.flat[flat] = value
        yield version
