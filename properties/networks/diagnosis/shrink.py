"""Shrinking a failing case: fewer layers, units and samples, plainer functions, rounder numbers."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array, rounded
from backcheck.impl.network.case import Case
from backcheck.oracles.network.envelope import NetworkEnvelope
from backcheck.properties.engine.shrink import Shrinker, try_each
from backcheck.properties.networks.aliases import NetworkExaminer, NetworkTrial
from backcheck.properties.networks.cases import edits
from backcheck.properties.networks.cases.build import build
from backcheck.properties.networks.cases.edits import SAMPLES, extent, plainest, plainness
from backcheck.properties.networks.cases.ranges import in_range, scope_of
from backcheck.properties.networks.cases.recipe import Recipe
from backcheck.properties.networks.declaration import Choice, Declaration

_ONE_BY_ONE = 40  # numbers in a case, up to which each is simplified alone

# Plainest first. An input of 0 would hide the weight gradient, which is a witness of δ.
_HAND = {
    "weights": (1, 0, -1, 2, 0.5, -2),
    "biases": (0, 1, -1, 2, 0.5, -2),
    "x": (1, -1, 2, 0.5, -2),
    "y": (0, 1, -1, 2, 0.5, -2),
}


def _is_starved(envelope: NetworkEnvelope) -> bool:
    """A layer fed only zeros has no weight gradient, which is a witness of δ."""
    return not all(envelope.r(k - 1).any() for k in envelope.f)


class NetworkShrinker(Shrinker[Declaration, NetworkEnvelope]):
    def __init__(self, trial: NetworkTrial, shows: Any, examiner: NetworkExaminer) -> None:
        super().__init__(trial, shows, examiner)
        self.scope = scope_of(trial.envelope, self.declaration.largest)

    @property
    def case(self) -> Case:
        return self.best.envelope.case

    def is_fair(self, envelope: NetworkEnvelope) -> bool:
        starves = _is_starved(envelope) and not _is_starved(self.best.envelope)
        return in_range(envelope, self.scope) and not starves

    def afresh(self, recipe: Recipe) -> bool:
        recipe = recipe.fitted(self.declaration)
        new = (len(recipe.sizes), sum(recipe.sizes) + recipe.samples)
        old = (len(self.case.sizes), sum(self.case.sizes) + len(self.case.x))
        if self.budget.spent or new >= old:
            return False
        envelope = build(recipe, self.declaration)
        return bool(
            envelope and self.declaration.objection(envelope.case) is None and self.offer(envelope)
        )

    def rebuild(self) -> None:
        recipe = Recipe.of(self.case, (0,))
        least, T = self.declaration.depth.low, len(recipe.activations)
        for depth, n in dict.fromkeys([(least, 1), (min(T, max(least, 2)), 2), (T, 3)]):
            sizes, f = (n,) * (depth + 1), recipe.activations[-depth:]
            if self.afresh(
                replace(recipe, sizes=sizes, samples=min(n, recipe.samples), activations=f)
            ):
                return

    def structure(self) -> None:
        if self.case.l2:
            self.attempt(lambda: replace(self.case, l2=0))
        self.units([SAMPLES])
        while self.drop_layers():
            pass
        self.plainer_functions()
        levels = [SAMPLES, *range(len(self.case.sizes))]
        for level in levels:
            self.units([level])
        # A fault of square layers, or of a batch equal to a width, needs them to shrink together.
        for n in sorted({extent(self.case, level) for level in levels} - {1}):
            equal = [level for level in levels if extent(self.case, level) == n]
            if len(equal) > 1 and self.units(equal):
                for level in levels:
                    self.units([level])

    def units(self, levels: list[int]) -> bool:
        """Keep fewer units at each of the levels, which are equally large."""
        start = n = extent(self.case, levels[0])

        def keep(indices: Array) -> bool:
            kept = dict.fromkeys(levels, indices)
            return self.attempt(lambda: edits.keeping(self.best.envelope, self.declaration, kept))

        few = [np.array([i]) for i in range(min(n, 6))]
        few += [np.arange(m) for m in (2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129)]
        try_each(keep, (indices for indices in few if len(indices) < n))
        step = extent(self.case, levels[0]) // 2
        while step:
            n = extent(self.case, levels[0])
            starts = range(n - 1, -1, -1) if step == 1 and n <= 8 else (n - step, 0)
            if not (
                n > step and any(keep(np.delete(np.arange(n), slice(i, i + step))) for i in starts)
            ):
                step //= 2
        return extent(self.case, levels[0]) < start

    def drop_layers(self) -> bool:
        case, envelope, T = self.case, self.best.envelope, len(self.case.layers)
        if self.declaration.depth.low >= T:
            return False
        if any(
            self.attempt(partial(edits.from_layer, envelope, self.declaration, k))
            for k in range(T, 1, -1)
        ):
            return True
        recipe = Recipe.of(case, (T,))
        for depth in range(1, T):
            top = recipe.activations[depth - 1]
            losses = plainest(
                L for f, L in self.declaration.endings if f.admits(top.name, top.param)
            )
            endings: list[tuple[dict[int, Choice], Choice | None]] = [({}, None)]
            endings += [({}, L) for L in losses[:1]] + [({depth: recipe.activations[-1]}, None)]
            cut = partial(edits.with_functions, case, self.declaration, layers=case.layers[:depth])
            if any(self.attempt(partial(cut, *ending)) for ending in endings):
                return True
        return any(self.afresh(_without_layer(recipe, k)) for k in range(1, T))

    def plainer_functions(self) -> None:
        declaration, T = self.declaration, len(self.case.layers)
        outputs = [f for f, _ in declaration.endings]

        def swap(layers: range, f: Choice | None, L: Choice | None = None) -> bool:
            new = dict.fromkeys(layers, f) if f else {}
            names = [
                f.name if f and k in new else name for k, name in enumerate(self.case.names[:T], 1)
            ]
            names.append(L.name if L else self.case.loss)
            if sum(map(plainness, names)) >= sum(map(plainness, self.case.names)):
                return False
            make = partial(edits.with_functions, self.case, declaration, new, L)
            return self.attempt(make) or (len(layers) == T and self.refilled(make))

        losses = plainest(L for _, L in declaration.endings)[:2]
        try_each(partial(swap, range(0), None), losses)
        try_each(lambda f: swap(range(T, T + 1), f, losses[0]), plainest(outputs)[:2])
        groups = [range(1, T + 1), range(1, T), *(range(k, k + 1) for k in range(1, T + 1))]
        for layers in dict.fromkeys(groups):
            pool = outputs if T in layers else declaration.hidden
            try_each(partial(swap, layers), plainest(pool)[:4])

    def refilled(self, make: Callable[[], Case]) -> bool:
        """With other functions, the old numbers may hide a fault that others show."""
        others = edits.refilled(make, self.declaration)
        return any(not self.budget.spent and self.offer(envelope) for envelope in others)

    def numbers(self) -> None:
        def everything(simplify: Callable[[str, Array], Array]) -> bool:
            return self.values(
                {n: simplify(*each) for n, each in enumerate(edits.arrays(self.case))}
            )

        everything(lambda kind, array: np.full(array.shape, _HAND[kind][0]))
        for grain in (1, 2):
            everything(partial(_on_grid, grain))
        self.constants()
        one_by_one = sum(array.size for _, array in edits.arrays(self.case)) <= _ONE_BY_ONE
        for n, (kind, _) in enumerate(edits.arrays(self.case)):
            array = edits.arrays(self.case)[n][1].astype(float)
            try_each(self.values, ({n: simpler} for simpler in _simpler(kind, array)))
            for index in np.ndindex(array.shape) if one_by_one and array.size > 1 else ():
                array = edits.arrays(self.case)[n][1].astype(float)
                for simpler in _simpler(kind, array[index]):
                    array[index] = simpler
                    if self.values({n: array}):
                        break

    def values(self, new: dict[int, Array]) -> bool:
        old = edits.arrays(self.case)

        def ugliness(arrays: dict[int, Array]) -> float:
            return sum(_ugliness(old[n][0], array, self.case.dtype) for n, array in arrays.items())

        before = ugliness({n: old[n][1] for n in new})
        return ugliness(new) < before and self.attempt(
            lambda: edits.with_arrays(self.case, self.declaration, new)
        )

    def constants(self) -> None:
        for field in ("l2", "loss_param", "learning_rate"):
            if getattr(self.case, field) not in (None, 0, 0.5):
                self.attempt(partial(edits.changed, self.case, self.declaration, **{field: 0.5}))
        halved = [replace(layer, param=layer.param and 0.5) for layer in self.case.layers]
        if any(layer.param not in (None, 0, 0.5) for layer in self.case.layers):
            self.attempt(lambda: replace(self.case, layers=halved))


def _without_layer(recipe: Recipe, k: int) -> Recipe:
    sizes, f = recipe.sizes, recipe.activations
    return replace(recipe, sizes=sizes[:k] + sizes[k + 1 :], activations=f[: k - 1] + f[k:])


def _on_grid(grain: int, kind: str, array: Array) -> Array:
    near = np.round(array.astype(float) * grain) / grain + 0.0
    return np.where((near == 0) & (kind == "x"), np.sign(array) / grain, near)


def _simpler(kind: str, array: Array) -> Iterator[Array]:
    yield from (np.full(array.shape, float(number)) for number in _HAND[kind])
    yield from (_on_grid(grain, kind, array) for grain in (1, 2, 10, 100))
    yield _one_digit(array)


def _one_digit(array: Array) -> Array:
    """For a tiny number that a fault needs. Too slow for many."""
    if array.size > _ONE_BY_ONE:
        return array
    return np.array([float(f"{value:.0e}") for value in array.flat]).reshape(array.shape)


def _ugliness(kind: str, array: Array, dtype: str) -> float:
    if array.size > _ONE_BY_ONE:
        return _ranks(kind, array, dtype)
    return sum(_rank(kind, value, dtype) for value in array.ravel().tolist())


@lru_cache(4096)
def _rank(kind: str, value: float, dtype: str) -> float:
    """The same few numbers are met thousands of times."""
    return _ranks(kind, np.array([value]), dtype)


def _ranks(kind: str, array: Array, dtype: str) -> float:
    array = rounded(array, dtype)
    ranks = [array == number for number in _HAND[kind]]
    ranks += [array == rounded(_on_grid(grain, kind, array), dtype) for grain in (1, 2, 10, 100)]
    ranks.append(array == rounded(_one_digit(array), dtype))
    return float(np.select(ranks, range(len(ranks)), len(ranks)).sum())
