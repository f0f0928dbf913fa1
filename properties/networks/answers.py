"""Reading a network's result into plain arrays of the right shapes."""

from collections.abc import Container
from typing import Any

from backcheck.impl.dtypes import Array
from backcheck.impl.network.case import Case
from backcheck.impl.reading.misuse import brief
from backcheck.impl.result import Result
from backcheck.oracles.network.envelope import Part, shapes
from backcheck.oracles.rounding.envelope import Answer
from backcheck.properties.engine.answers import Broken, checked_result, numbers, wrong_shape


def read(case: Case, result: Any, bias: bool = True) -> Answer:
    return read_shaped(shapes(case), result, bias)


def read_shaped(expected: dict[Part, tuple[int, ...]], result: Any, bias: bool) -> Answer:
    """Nothing is broadcast, and no part may be missing but the optional ones."""
    given, depth = dict(vars(checked_result(result))), (len(expected) - 3) // 2
    if result.gradients is not None:
        raise Broken(
            "shape", "The result has gradients, as an operation's does. A network's has weights."
        )
    given["weights"] = _per_layer(result.weights, "weights", depth)
    given["biases"] = _per_layer(result.biases, "biases", depth) if bias else None
    answer = {}
    for part, shape in expected.items():
        if (value := given[part.field]) is not None:
            array = numbers(value[part.layer - 1] if part.layer else value, part)
            answer[part] = array if array.shape == shape else _squeezed(array, shape)
    for part, array in answer.items():
        if array.shape != expected[part]:
            broken = wrong_shape(part, array.shape, expected[part])
            broken.arrays = answer
            raise broken
    return answer


def turned(arrays: Answer, fields: Container[str], case: Case) -> Answer:
    """With those fields transposed. Empty unless every part then has its shape."""
    answer = {part: a.T if part.field in fields else a for part, a in arrays.items()}
    expected = shapes(case)
    return answer if all(a.shape == expected[part] for part, a in answer.items()) else {}


def as_result(answer: dict[Part, Any]) -> Result:
    layers = sorted(part for part in answer if part.layer)
    return Result(
        weights=[answer[part] for part in layers if part.field == "weights"],
        biases=[answer[part] for part in layers if part.field == "biases"] or None,
        **{part.field: value for part, value in answer.items() if not part.layer},
    )


def _per_layer(value: Any, field: str, depth: int) -> Any:
    if value is None:
        advice = " Code without them declares bias=False." if field == "biases" else ""
        raise Broken("shape", f"The result has no {field}.{advice}")
    if not (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0):
        raise Broken("shape", f"The {field} must be a list, one entry a layer; got {brief(value)}.")
    if len(value) != depth:
        raise Broken("shape", f"The {field} have {len(value)} entries, for {depth} layer(s).")
    return value


def _squeezed(array: Array, shape: tuple[int, ...]) -> Array:
    """A bias gradient may be a row or a column, and a loss an array of one number."""
    if len(shape) == 1 and array.shape in ((1, *shape), (*shape, 1)):
        return array.reshape(shape)
    return array.reshape(()) if not shape and array.size == 1 else array
