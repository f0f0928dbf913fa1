"""Changes to a case that keep it a case."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array, rounded
from backcheck.impl.operations.case import OperationCase
from backcheck.impl.operations.description import Shape, Sizes
from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.operations.definitions import Undefined
from backcheck.oracles.recorders.differences import TooLarge
from backcheck.properties.engine.answers import Broken
from backcheck.properties.operations.cases.attempts import recorded
from backcheck.properties.operations.cases.drawing import cut
from backcheck.properties.operations.cases.values import conformed
from backcheck.properties.operations.declaration import Declaration


def resized(
    case: OperationCase,
    declaration: Declaration,
    sizes: Sizes,
    settings: Mapping[str, Any],
    from_end: bool = False,
) -> OperationCase:
    if (fitted := declaration.fitted(sizes, settings)) is None:
        raise Misuse("the sizes do not suit the settings")
    shapes, inputs = _shapes(case, declaration, fitted, settings), {}
    for name, description in declaration.inputs.items():
        array = cut(case.inputs[name], shapes[name], from_end)
        if description.kind == "real":
            array = conformed(array, description, case.dtype_of(name))
        elif description.kind == "index" and not declaration.by_example:
            ignored = settings.get("ignore_index") if declaration.builtin else description.ignore
            array = np.where(array == ignored, array, array % description.bound(fitted))
        inputs[name] = array

    def like_inputs(arrays: dict[str, Array] | None) -> dict[str, Array] | None:
        return arrays and {
            name: cut(array, shapes[name], from_end) for name, array in arrays.items()
        }

    small = replace(case, inputs=inputs, settings=dict(settings), upstream=None)
    small.added_to, small.directions = like_inputs(case.added_to), like_inputs(case.directions)
    try:
        tape = recorded(small, declaration)
    except (Undefined, TooLarge, Broken):
        raise Misuse("the plain version does not take these sizes") from None
    if tape and len(tape.outputs) == len(case.upstreams):
        upstream = [cut(g, y.shape, from_end) for g, y in zip(case.upstreams, tape.outputs)]
        small.upstream = upstream if case.several else upstream[0]
    return small


def _shapes(
    case: OperationCase, declaration: Declaration, sizes: Sizes, settings: Mapping[str, Any]
) -> dict[str, Shape]:
    """An axis that was broadcast stays so."""
    shapes = declaration.shapes(sizes, settings)
    if declaration.builtin and declaration.builtin.broadcasts:
        for name, shape in shapes.items():
            shapes[name] = tuple(map(min, shape[::-1], case.inputs[name].shape[::-1]))[::-1]
    return shapes


def editable(
    case: OperationCase, declaration: Declaration
) -> Iterator[tuple[Array, Callable[[Array], OperationCase]]]:
    """Each array of real numbers, with a function that puts another in its place."""
    for n, g in enumerate(case.upstreams):

        def with_upstream(array: Array, n: int = n) -> OperationCase:
            upstream = [
                rounded(array, case.dtype) if k == n else g for k, g in enumerate(case.upstreams)
            ]
            return replace(case, upstream=upstream if case.several else upstream[0])

        yield g, with_upstream
    for name, x in reversed(case.reals.items()):

        def with_input(array: Array, name: str = name) -> OperationCase:
            array = conformed(array, declaration.inputs[name], case.dtype_of(name))
            return replace(case, inputs=case.inputs | {name: array})

        if name not in declaration.context.held:
            yield x, with_input
