"""Reading an operation's result into plain arrays of the right shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.operations.case import OperationCase, pack, shape_of
from backcheck.impl.reading.misuse import Misuse, brief, record
from backcheck.impl.result import Result
from backcheck.impl.words import count
from backcheck.oracles.operations.parts import GRADIENT, OUTPUT, Part, numbered
from backcheck.oracles.rounding.envelope import Answer
from backcheck.properties.engine.answers import (
    Broken,
    checked_result,
    doubles,
    numbers,
    wrong_shape,
)


@dataclass
class KernelResult(Result):
    more: dict[Part, Any] = field(default_factory=dict)  # the parts that only a kernel has


def read(case: OperationCase, result: Any, gradients: Sequence[str]) -> Answer:
    """Nothing is broadcast, and no gradient may be missing."""
    for key in ("weights", "biases", "loss", "input_gradient"):
        if getattr(checked_result(result), key) is not None:
            raise Broken(
                "shape",
                f"The result has {key}, as a network's does."
                " An operation's has outputs and gradients.",
            )
    answer = read_outputs(case, result.outputs)
    given = _by_name(case, result.gradients, gradients)
    for name in gradients:
        if name in case.frozen:
            continue
        if given.get(name) is None:
            others = [each for each in gradients if given.get(each) is not None]
            advice = f" If the code gives none, declare gradients={others}." if others else ""
            raise Broken("shape", f"The result has no gradient of {name}.{advice}")
        answer[Part(GRADIENT, name)] = _shaped(
            given[name], Part(GRADIENT, name), case.inputs[name].shape
        )
    return answer | {
        part: numbers(value, part) for part, value in getattr(result, "more", {}).items()
    }


def read_outputs(case: OperationCase, outputs: Any) -> Answer:
    if outputs is None or not case.upstreams:
        return {}
    n = len(case.upstreams)
    outputs = outputs if case.several else [outputs]
    if not isinstance(outputs, list | tuple) or len(outputs) != n:
        raise Broken(
            "shape", f"The outputs must be a list of {count(n, 'array')}; got {_kind(outputs)}."
        )
    each = zip(numbered(OUTPUT, n), outputs, case.upstreams)
    return {part: _shaped(value, part, g.shape) for part, value, g in each if value is not None}


def _by_name(case: OperationCase, given: Any, gradients: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        example = ", ".join(f'"{name}": ...' for name in gradients[:3])
        raise Broken(
            "shape",
            f"The gradients must be given by name, as in {{{example}}}; got {_kind(given)}.",
        )
    for name in given:
        if name not in case.inputs:
            raise Broken(
                "shape",
                f"The result has a gradient of {brief(name)},"
                f" but the inputs are {', '.join(case.inputs)}.",
            )
    return given


def _shaped(value: Any, part: Part, shape: tuple[int, ...]) -> Array:
    """A vector may be a row or a column, and a scalar an array of one number."""
    array = numbers(value, part)
    if array.shape == shape:
        return array
    if len(shape) < 2 and np.squeeze(array).shape == tuple(n for n in shape if n > 1):
        return array.reshape(shape)
    raise wrong_shape(part, array.shape, shape)


def parse(
    case: OperationCase, document: Mapping[str, Any], place: str, gradients: Sequence[str]
) -> Answer:
    given = record(document, place, [GRADIENT], [OUTPUT])
    outputs, found = given.get(OUTPUT), given[GRADIENT]
    if isinstance(found, Mapping):
        found = {
            name: _unpacked(value, Part(GRADIENT, name), place) for name, value in found.items()
        }
    if case.several and isinstance(outputs, list):
        outputs = [
            _unpacked(value, part, place)
            for value, part in zip(outputs, numbered(OUTPUT, len(outputs)))
        ]
    else:
        outputs = _unpacked(outputs, Part(OUTPUT), place)
    return read(case, Result(outputs=outputs, gradients=found), gradients)


def _unpacked(value: Any, part: Part, place: str) -> Any:
    """No number may stand alone: JSON would make a NaN null, which says that it is not given."""
    if value is None:
        return None
    place = f"{place}: the {part.label}"
    if not isinstance(value, Mapping):
        raise Misuse(f'{place}: expected {{"shape": [...], "data": [...]}}, got {_kind(value)}')
    given = record(value, place, ["shape", "data"])
    shape = shape_of(given, f"{place}: its ")
    data = numbers(given["data"], part)
    if data.ndim > 1:
        raise Misuse(f"{place}: its data must be flat, row after row")
    return data.reshape(shape)


def _kind(value: Any) -> str:
    """A list of arrays is too long to show."""
    if isinstance(value, list | tuple):
        return f"a list of {len(value):,}"
    return "one array" if hasattr(value, "shape") else brief(value)


def write(answer: Answer) -> dict[str, Any]:
    outputs = [pack(array, doubles) for part, array in answer.items() if part.field == OUTPUT]
    gradients = {
        part.name: pack(array, doubles) for part, array in answer.items() if part.is_gradient
    }
    if not outputs:
        return {GRADIENT: gradients}
    return {OUTPUT: outputs[0] if Part(OUTPUT) in answer else outputs, GRADIENT: gradients}
