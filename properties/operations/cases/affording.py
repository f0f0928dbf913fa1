"""Cutting a recipe's long axes down to what a run can afford."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np

from backcheck.impl.operations.description import LEADING, Sizes
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.properties.operations.axes import nearest
from backcheck.properties.operations.cases.pilot import Pilot, entries
from backcheck.properties.operations.cases.recipe import Recipe
from backcheck.properties.operations.declaration import Declaration

AFFORDABLE = 8_000_000  # entries over all the steps of a tape
_ASKED = 8  # times as many, for a length that the declaration names
DIFFERENCED = 300  # entries of the inputs, where each costs four calls
_PILOT_LENGTH = 4  # about that of a free axis in the first case


def affordable(
    recipe: Recipe,
    declaration: Declaration,
    pilot: Pilot,
    attempt: Callable[[Recipe], OperationEnvelope | None],
) -> Recipe:
    """With its long axes halved as often as it takes."""
    if pilot.estimated:
        halved = (_shortened(recipe, declaration, 2**k, every=k > 5) for k in range(9))
        small = (r for r in halved if declaration.entries(r.sizes, r.settings) <= DIFFERENCED)
        return next(small, _shortened(recipe, declaration, 2**20, every=True))
    by = _divisor(recipe, declaration, pilot, attempt, AFFORDABLE)
    if by > 1 and recipe.asked:
        recipe = _slim(recipe, declaration)
        by = _divisor(recipe, declaration, pilot, attempt, _ASKED * AFFORDABLE)
    return _shortened(recipe, declaration, by)


def _divisor(
    recipe: Recipe,
    declaration: Declaration,
    pilot: Pilot,
    attempt: Callable[[Recipe], OperationEnvelope | None],
    most: int,
) -> int:
    """Two shorter cases show how the cost grows."""
    lengths = [int(max(np.atleast_1d(recipe.sizes[name]))) for name in recipe.stretched]
    longest = max(lengths, default=0)

    def is_safe(by: int) -> bool:
        """The fixed axes may be so long that even a short trial would fill the memory."""
        growth = math.prod(max(1, n / by / _PILOT_LENGTH) for n in lengths)
        return growth == 1 or growth * pilot.entries < 4 * most

    if math.prod(lengths) ** 2 * pilot.cost < most or (longest < 60 and is_safe(1)):
        return 1
    short: int = next(2**k for k in count(3) if 2**k >= longest // 128 and is_safe(2**k))
    shorter, longer = (attempt(_shortened(recipe, declaration, by)) for by in (2 * short, short))
    if not (shorter and longer and shorter.tape and longer.tape):
        return 1
    size = entries(longer)
    growth = max(1, size / entries(shorter))
    divisors = (2**k for k in range(short.bit_length()))
    return next((by for by in divisors if size * growth ** math.log2(short / by) < most), short)


def _slim(recipe: Recipe, declaration: Declaration) -> Recipe:
    """With every axis but the long ones as short as may be."""
    least = {name: allowed[0] for name, allowed in declaration.axes.free.items()}
    sizes = least | {LEADING: (1,) * len(recipe.sizes.get(LEADING, ()))}
    sizes |= {name: recipe.sizes[name] for name in recipe.stretched}
    return replace(recipe, sizes=declaration.fitted(sizes, recipe.settings) or recipe.sizes)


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
