"""How a small change of its arguments moves a step: for probes, variances and slack alike."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.tape.step import EVALUATE, FUNCTIONS, MOVES, Step

Values = Mapping[Step, Array]
Gain = Callable[[Any], Any]  # what a slope multiplies a change by: itself, its square or its size

ELEMENTWISE = ("add", "scale", "multiply", "power", "function", "select")

# Each takes the argument z and the value y.
_SLOPES: dict[str, Callable[[Array, Array], Array]] = {
    "exp": lambda z, y: y,
    "expm1": lambda z, y: y + 1,
    "log": lambda z, y: 1 / z,
    "log1p": lambda z, y: 1 / (1 + z),
    "sin": lambda z, y: np.cos(z),
    "cos": lambda z, y: -np.sin(z),
    "atan": lambda z, y: 1 / (1 + z * z),
    "sinh": lambda z, y: np.cosh(z),
    "cosh": lambda z, y: np.sinh(z),
    "erf": lambda z, y: np.exp(-z * z) * (2 / math.sqrt(math.pi)),
    "sigmoid": lambda z, y: y * (1 - y),
    "tanh": lambda z, y: 1 - y * y,
    "softplus": lambda z, y: -np.expm1(-y),
    "sigmoid′": lambda z, y: -y * np.tanh(z / 2),
    "tanh′": lambda z, y: -2 * y * np.tanh(z),
    "softplus′": lambda z, y: y * (1 - y),
}


def slope(step: Step, i: int, values: Values) -> Any:
    """Of an elementwise step, in its argument i."""
    args = step.args
    match step.op:
        case "add":
            return step.param[i]
        case "scale":
            return step.param
        case "multiply":
            return values[args[1 - i]]
        case "select":
            mask = values[args[0]]
            return values[args[1]] - values[args[2]] if i == 0 else mask if i == 1 else 1 - mask
    return slope_at(step, values[args[0]], values[step])


def slope_at(step: Step, z: Array, y: Array | None = None) -> Array:
    """Of a power or a function, at any argument."""
    if step.op == "power":
        found: Array = step.param * (z if step.param == 2 else EVALUATE["power"](step.param - 1, z))
        return found
    return _SLOPES[step.param](z, FUNCTIONS[step.param](z) if y is None else y)


def carried(step: Step, values: Values, changes: Sequence[Any], gain: Gain) -> Any:
    """The change of a step, from one for each argument. None is no change.

    A change may have one more axis in front, which runs over probes.
    """
    given = [(i, change) for i, change in enumerate(changes) if change is not None]
    if not given or step.op in ("positive", "shares"):
        return None
    i, change = given[0]
    lead = change.shape[: change.ndim - step.args[i].ndim]
    if step.op in MOVES:
        return _moved(step, changes, lead)
    if step.op in ELEMENTWISE:
        return _elementwise(step, values, given, gain, (*lead, *step.shape))
    a = values[step.args[0]]
    if step.op == "matmul":
        terms = [c @ gain(values[step.args[1]]) if i == 0 else gain(a) @ c for i, c in given]
        return sum(terms[1:], terms[0])
    if step.op == "scatter":
        rows = change.reshape(-1, *a.shape)
        return np.reshape([EVALUATE["scatter"](step.param, row) for row in rows], lead + step.shape)
    if step.op == "max":
        change = change * EVALUATE["shares"](step.param, a)
    return change.sum(tuple(axis + len(lead) for axis in step.param), keepdims=True)


def _elementwise(
    step: Step, values: Values, given: list[tuple[int, Array]], gain: Gain, shape: tuple[int, ...]
) -> Array:
    total: Any = None
    for i, change in given:
        factor = gain(slope(step, i, values))
        term = change if isinstance(factor, int) and factor == 1 else factor * change
        total = term if total is None else total + term
    found: Array = total if total.shape == shape else np.broadcast_to(total, shape)
    return found


def _moved(step: Step, changes: Sequence[Any], lead: tuple[int, ...]) -> Array:
    change: Array = changes[0]
    match step.op:
        case "reshape":
            return change.reshape(lead + step.shape)
        case "permute":
            return change.transpose(*range(len(lead)), *(axis + len(lead) for axis in step.param))
        case "expand":
            return np.broadcast_to(change, lead + step.shape)
        case "take":
            return np.asarray(change.reshape(*lead, -1).take(step.param, axis=-1))
        case "join":
            parts = (
                np.zeros(lead + a.shape) if c is None else c for a, c in zip(step.args, changes)
            )
            return np.concatenate(list(parts), step.param + len(lead))
    return change
