"""An operation's gradient without the tape: from a framework, or from its values alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.operations.case import OperationCase
from backcheck.impl.result import Result
from backcheck.oracles.finite_differences import Abstain
from backcheck.oracles.recorders.differences import slopes

Table = Mapping[str, Callable[..., Any]]  # each built-in operation, on one kind of array
Program = Callable[[Table, Mapping[str, Any]], Any]  # of such a table, and the inputs

_DIRECTIONS = 3


def by_framework(
    framework: str, case: OperationCase, wanted: Sequence[str], program: Program | None = None
) -> Result:
    """Of a built-in's case, or of a program made of built-ins."""
    table = import_module(f"backcheck.oracles.operations.{framework}_operations").OPERATIONS

    def call(inputs: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
        return program(table, inputs) if program else table[case.operation](**inputs, **settings)

    recorder = import_module(f"backcheck.oracles.recorders.{framework}_recorder")
    result: Result = recorder.differentiate(call, case, wanted, "cpu", "float64")
    return replace(result, outputs=result.outputs if case.several else result.outputs[0])


@np.errstate(all="ignore")
def by_differences(
    outputs_of: Callable[[OperationCase], list[Array]], case: OperationCase, wanted: Sequence[str]
) -> tuple[list[dict[str, Array]], Array, Array]:
    """A few random directions, the slope of Σ upstream · outputs along each, and its error."""
    rng = np.random.default_rng(0)
    sizes = {name: abs(case.inputs[name]) + np.mean(abs(case.inputs[name])) for name in wanted}
    directions = [
        {k: rng.standard_normal(n.shape) * n for k, n in sizes.items()} for _ in range(_DIRECTIONS)
    ]

    def total(t: Array) -> Array:
        moved = {
            k: case.inputs[k] + sum((a - 1) * v[k] for a, v in zip(t, directions)) for k in wanted
        }
        outputs = outputs_of(replace(case, inputs=case.inputs | moved))
        terms = np.concatenate([g * y for g, y in zip(case.upstreams, outputs)], None)
        return np.array([terms.sum(), abs(terms).sum()])

    start = np.ones(_DIRECTIONS)
    found, error, *_ = slopes(total, start, centre := total(start), np.diag(start) * 2.0**-15)
    error = error[:, 0] + 1e-9 * centre[1]
    if not error.max() <= 1e-4 * max(1, centre[1]):
        raise Abstain("a step crosses a kink, or the steps do not agree")
    return directions, found[:, 0], error
