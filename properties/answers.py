"""What comes back from a candidate, and reading it into plain arrays of the right shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from backcheck.impl.case import Case, Result
from backcheck.impl.dtypes import Array, on_host
from backcheck.impl.misuse import brief
from backcheck.oracles.envelope import Part, shapes

Answer = dict[Part, Array]
Ask = Callable[[Case], Answer]  # may raise Unsupported or Broken


class Unsupported(Exception):
    """Raised by a candidate to decline a case. Declined cases are counted and reported."""


class Broken(Exception):
    """No numbers to judge: the `equation` is crash, timeout or shape."""

    def __init__(self, equation: str, what: str, log: str = "", layer: int | None = None) -> None:
        super().__init__(equation, what, log, layer)
        self.equation, self.what, self.log, self.layer = equation, what, log, layer
        self.fatal = False  # the candidate's process must be started again
        self.turned: Answer | None = None  # the answer, if only its weights' layout was wrong


def label(part: Part) -> str:
    return f"{part.field} of layer {part.layer}" if part.layer else part.field


def read(case: Case, result: Any, bias: bool = True) -> Answer:
    return read_shaped(shapes(case), result, bias)


def read_shaped(expected: dict[Part, tuple[int, ...]], result: Any, bias: bool) -> Answer:
    """Nothing is broadcast, and no part may be missing but the optional ones."""
    if not isinstance(result, Result):
        raise Broken("shape", f"It returned {brief(result)}, which is no backcheck.Result.")
    given, depth = dict(vars(result)), (len(expected) - 3) // 2
    given["weights"] = _per_layer(result.weights, "weights", depth)
    given["biases"] = _per_layer(result.biases, "biases", depth) if bias else None
    answer = {}
    for part, shape in expected.items():
        if (value := given[part.field]) is not None:
            array = _numbers(value[part.layer - 1] if part.layer else value, part)
            answer[part] = array if array.shape == shape else _squeezed(array, shape)
    for part, array in answer.items():
        if array.shape != expected[part]:
            what = f"The {label(part)}: shape {array.shape}, where {expected[part]} is expected."
            broken = Broken("shape", what, layer=part.layer)
            turned = {each: a.T if each.field == "weights" else a for each, a in answer.items()}
            if all(a.shape == expected[each] for each, a in turned.items()):
                broken.turned = turned
            raise broken
    return answer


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


def _numbers(value: Any, part: Part) -> Array:
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value
    try:
        array = np.asarray(on_host(value))
        if array.dtype == bool or not np.can_cast(array.dtype, float, "same_kind"):
            raise TypeError(f"they are of type {array.dtype}")
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        what = f"The {label(part)}: {brief(value)} is no array of real numbers ({error})."
        raise Broken("shape", what, layer=part.layer) from None
    return array if array.dtype in (np.float32, np.float64) else array.astype(float)
