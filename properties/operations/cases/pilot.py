"""What a first case or two teach about a function that has never been seen."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.operations.description import LEADING, Sizes
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.tape.step import EVALUATE, MOVES, Step, Tape
from backcheck.properties.operations.axes import nearest
from backcheck.properties.operations.cases.recipe import Recipe
from backcheck.properties.operations.declaration import Declaration

AFFORDABLE = 8_000_000  # entries over all the steps of a tape
DIFFERENCED = 300  # entries of the inputs, where each costs four calls
_STEP = 600  # the entries that take as long as making one step does


class Pilot(NamedTuple):
    fan_in: Mapping[str, tuple[int, ...]] = {}  # the axes that each weight is summed over
    estimated: bool = False
    cost: int = 0


def cost(envelope: OperationEnvelope) -> int:
    return sum(step.size + _STEP for step in envelope.steps)


def weights(tape: Tape) -> dict[str, tuple[int, ...]]:
    """The inputs that are the second factor of a matrix product."""
    found = {}
    for step in tape.steps():
        if step.op == "matmul" and (source := _source(step.args[1])):
            entry, positions = source
            column = positions[(0,) * (positions.ndim - 2)][:, 0]
            places = np.unravel_index(column, entry.shape) if entry.ndim else ()
            found[entry.param] = tuple(
                axis - entry.ndim for axis, at in enumerate(places) if np.ptp(at)
            )
    return found


def _source(step: Step) -> tuple[Step, Any] | None:
    """The input that the step only rearranges, with the position that each entry had there."""
    if step.op == "input":
        return step, step.positions()
    source = _source(step.args[0]) if step.op in MOVES and len(step.args) == 1 else None
    return source and (source[0], EVALUATE[step.op](step.param, source[1]))


def affordable(
    recipe: Recipe,
    declaration: Declaration,
    pilot: Pilot,
    attempt: Callable[[Recipe], OperationEnvelope | None],
) -> Recipe:
    """With its long axes halved as often as it takes. Two shorter cases show how the cost grows."""
    if pilot.estimated:
        halved = (_shortened(recipe, declaration, 2**k, every=k > 5) for k in range(9))
        small = (r for r in halved if declaration.entries(r.sizes, r.settings) <= DIFFERENCED)
        return next(small, _shortened(recipe, declaration, 2**20, every=True))
    lengths = [max(np.atleast_1d(recipe.sizes[name])) for name in recipe.stretched]
    if math.prod(lengths) ** 2 * pilot.cost < AFFORDABLE or max(lengths, default=0) < 60:
        return recipe
    costs = [attempt(_shortened(recipe, declaration, by)) for by in (16, 8)]
    if not (costs[0] and costs[1] and costs[0].tape and costs[1].tape):
        return recipe
    entries = [sum(step.size for step in each.steps) for each in costs if each]
    growth = max(1, entries[1] / entries[0])
    by = next((by for by in (1, 2, 4) if entries[1] * growth ** math.log2(8 / by) < AFFORDABLE), 8)
    return _shortened(recipe, declaration, by)


def _shortened(recipe: Recipe, declaration: Declaration, by: int, every: bool = False) -> Recipe:
    """A size just past a power of two stays so."""
    if by == 1:
        return recipe

    def cut(n: int) -> int:
        return -(-n // by)

    sizes: Sizes = dict(recipe.sizes)
    for name in [*declaration.axes.free, LEADING] if every else recipe.stretched:
        if name == LEADING:
            sizes[name] = tuple(cut(n) if n > 6 or every else n for n in sizes.get(name, ()))
        else:
            sizes[name] = nearest(declaration.axes.free[name], cut(sizes[name]))
    if declaration.by_example:
        return recipe
    return replace(recipe, sizes=declaration.fitted(sizes, recipe.settings) or recipe.sizes)
