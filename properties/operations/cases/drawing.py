"""One attempt at a recipe's case."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from backcheck.impl.dtypes import Array, rounded
from backcheck.impl.operations.case import UPSTREAM, OperationCase
from backcheck.impl.operations.description import LEADING, Shape
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.tape.step import Tape
from backcheck.properties.operations.cases import values
from backcheck.properties.operations.cases.recipe import Recipe, Upstream, Values
from backcheck.properties.operations.declaration import Declaration


def inputs_of(
    recipe: Recipe,
    declaration: Declaration,
    fan_in: Mapping[str, tuple[int, ...]] = {},
    attempt: int = 0,
    scale: float = 1,
) -> OperationCase:
    """The case without its upstream gradient. Another `scale` leaves all else as it was."""
    rng = np.random.default_rng([*recipe.seed, attempt])
    case = OperationCase(
        declaration.operation, declaration.precision.dtype, {}, dict(recipe.settings)
    )
    case.dtypes = declaration.dtypes
    case.frozen = recipe.frozen
    case.seed = int(rng.integers(2**31))
    for name, shape in _shapes(recipe, declaration, rng).items():
        description = declaration.inputs[name]
        if name in declaration.context.example:
            array = cut(_like_example(rng, name, recipe, declaration, attempt, scale), shape)
        elif description.kind == "index":
            bound = description.bound(recipe.sizes)
            array = values.indices(
                rng, recipe.picks, shape, bound, _ignored(declaration, recipe, name, bound)
            )
        elif description.kind == "mask":
            array = values.mask(rng, recipe.picks, shape)
        else:
            summed = math.prod(shape[axis] for axis in fan_in.get(name, ()) if -axis <= len(shape))
            z = values.reals(rng, recipe.values, shape, name == declaration.reals[0]) * (
                scale / summed**0.5
            )
            array = values.bounded(rng, np.asarray(z), description, recipe.values)
        if description.kind == "real":
            array = values.conformed(array, description, case.dtype_of(name))
        case.inputs[name] = array
    _lay_out(case, recipe, declaration, rng)
    return case


def cut(array: Array, shape: Shape, from_end: bool = False) -> Array:
    """As much of it as the shape holds."""
    if np.ndim(array) != len(shape) or any(n > had for n, had in zip(shape, np.shape(array))):
        return np.resize(array, shape)
    return np.array(array[tuple(slice(-n, None) if from_end else slice(n) for n in shape)])


def _shapes(recipe: Recipe, declaration: Declaration, rng: Generator) -> dict[str, Shape]:
    shapes, builtin = declaration.shapes(recipe.sizes, recipe.settings), declaration.builtin
    if (example := declaration.context.example) and builtin:
        return shapes | {name: array.shape for name, array in example.items()}
    if builtin and builtin.broadcasts and not recipe.stretched and rng.random() < 0.6:
        for axis in range(len(recipe.sizes[LEADING])):
            if rng.random() < 0.7:
                name = str(rng.choice(list(shapes)))
                shapes[name] = (*shapes[name][:axis], 1, *shapes[name][axis + 1 :])
        name = str(rng.choice(list(shapes)))
        while shapes[name][:-2][:1] == (1,) and len(shapes[name]) - 3 in declaration.axes.ranks:
            shapes[name] = shapes[name][1:]
    return shapes


def _ignored(declaration: Declaration, recipe: Recipe, name: str, bound: int) -> int | None:
    if not declaration.builtin:
        return declaration.inputs[name].ignore
    padding = recipe.settings.get("padding_index")
    return recipe.settings.get("ignore_index", None if padding is None else padding % bound)


def _like_example(
    rng: Generator, name: str, recipe: Recipe, declaration: Declaration, attempt: int, scale: float
) -> Array:
    example = declaration.context.example[name]
    if recipe.values is Values.EXAMPLE or name in declaration.context.held or example.dtype == bool:
        return example.copy()
    if name in declaration.context.parameters:
        if example.ndim < 2:
            return np.asarray(rng.normal(example.mean(), 0.5, example.shape) * scale)
        return rng.standard_normal(example.shape) * (scale / math.sqrt(example[0].size))
    if example.dtype.kind == "i":
        return values.like_indices(rng, example, recipe.picks) if attempt < 4 else example.copy()
    # The function may need what is special about the example, such as a symmetry.
    return values.like(rng, example, {4: 0.1, 5: 0.01, 6: 0}.get(attempt, 1)) * scale


def _lay_out(case: OperationCase, recipe: Recipe, declaration: Declaration, rng: Generator) -> None:
    """An expanded or a shared tensor can hold only some numbers."""
    first_of: dict[tuple[object, ...], str] = {}
    for name, layout in recipe.layouts.items():
        if name == UPSTREAM or layout not in ("expanded", "shared"):
            case.layouts[name] = layout
        elif name in declaration.context.held or (
            declaration.by_example and name not in case.reals
        ):
            continue
        elif layout == "expanded" and not declaration.inputs[name].targets:
            case.inputs[name], case.layouts[name] = _expanded(case.inputs[name], rng, 0.15), layout
        elif layout == "shared":
            kind = (case.inputs[name].shape, replace(declaration.inputs[name], axes=""))
            if (first := first_of.setdefault(kind, name)) != name:
                case.inputs[name] = case.inputs[first].copy()
                case.layouts |= dict.fromkeys([first, name], layout)
    if case.layouts.get(UPSTREAM) == "shared":
        del case.layouts[UPSTREAM]


def _expanded(array: Array, rng: Generator, wholly: float) -> Array:
    long = [axis for axis, n in enumerate(array.shape) if n > 1]
    axes = long if rng.random() < wholly else long[:1]
    kept = tuple(slice(-1, None) if axis in axes else slice(None) for axis in range(array.ndim))
    return np.broadcast_to(array[kept], array.shape).copy()


def _has_range(case: OperationCase, tape: Tape, declaration: Declaration) -> bool:
    """Whether no float16 is meant to hold a gradient. Declared digits may stand for one."""
    precision = declaration.precision
    dtypes = (tape.coarsest, precision.accumulate, *case.dtypes.values())
    return not (precision.half or precision.digits or "float16" in dtypes)


def completed(
    case: OperationCase, tape: Tape, recipe: Recipe, declaration: Declaration, attempt: int = 0
) -> OperationEnvelope:
    """With what depends on the shapes of the outputs."""
    rng, precision = np.random.default_rng([*recipe.seed, attempt, 1]), declaration.precision
    style = recipe.upstream
    if style in (Upstream.HUGE, Upstream.TINY) and not _has_range(case, tape, declaration):
        style = Upstream.PLAIN
    drawn = values.upstream(rng, style, [y.shape for y in tape.outputs], precision.half)
    if case.layouts.get(UPSTREAM) == "expanded":
        drawn = [_expanded(g, rng, 0.5) for g in drawn]
    upstream = [rounded(g, case.dtype) for g in drawn]
    case.upstream = upstream if len(upstream) > 1 else upstream[0]

    def like_inputs(scale: float) -> dict[str, Array]:
        shapes = {name: case.inputs[name].shape for name in declaration.gradients}
        return {
            k: rounded(scale * rng.standard_normal(shape) + 0.0, case.dtype_of(k))
            for k, shape in shapes.items()
        }

    if declaration.adds:  # zeros leave the gradient all of its digits
        drawn_scale = rng.choice([0, 1, 1])
        case.added_to = like_inputs(drawn_scale if recipe.filled is None else recipe.filled)
    if (declaration.order > 1 or declaration.forward_mode) and not case.frozen:
        case.directions = like_inputs(1)
    if tape.random:  # draws follow the order of memory
        case.layouts = {}
    elif not tape.estimated:
        case.seed = None
    return OperationEnvelope(case, tape, precision, declaration.gradients)
