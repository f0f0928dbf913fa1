"""A tape as data, so that a saved case can be worked through without any code."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.impl.dtypes import FORMATS
from backcheck.impl.operations.case import OperationCase, shape_of
from backcheck.impl.reading.misuse import Misuse, brief, check_limit, one_of, record, whole
from backcheck.oracles.operations.definitions import Definition, Form
from backcheck.oracles.operations.envelope import OperationEnvelope, check_upstream
from backcheck.oracles.rounding.precision import Precision
from backcheck.oracles.tape.backward import gradients
from backcheck.oracles.tape.rewriting import rewritten
from backcheck.oracles.tape.step import (
    EVALUATE,
    FUNCTIONS,
    Origin,
    Role,
    Step,
    Tape,
    apply,
    constant,
    join,
    ordered,
    variable,
    written_at,
)

MAX_SAVED = 2_000_000  # entries over all the steps
MAX_STEPS = 20_000
_LINEARISED = 256  # entries of a framework's own step, whose Jacobian is saved in its place
_ARITY = {"matmul": 2, "multiply": 2, "select": 3, "input": 0, "constant": 0}


def as_data(tape: Tape) -> dict[str, Any] | None:
    """None if it is too large."""
    opaque = [step for step in tape.steps() if step.op == "opaque"]
    if (
        sum(step.size for step in tape.steps()) > MAX_SAVED / 10
        or sum(s.size for s in opaque) > _LINEARISED
    ):
        return None
    tape = rewritten(tape, _linearised) or tape
    number = {step: n for n, step in enumerate(ordered([*tape.inputs.values(), *tape.outputs]))}
    if len(number) > MAX_STEPS:
        return None
    origins = {
        origin: n for n, origin in enumerate(dict.fromkeys(s.origin for s in number if s.origin))
    }
    rows = [
        [
            step.op,
            [number[arg] for arg in step.args],
            _param(step),
            step.origin and origins[step.origin],
            step.dtype,
        ]
        for step in number
    ]
    return {
        "lines": [[each.where, each.source, each.module] for each in origins],
        "steps": rows,
        "outputs": [number[y] for y in tape.outputs],
    }


def _linearised(step: Step, args: list[Step]) -> Step | None:
    if step.op != "opaque":
        return None
    inputs = [variable(None, arg.value) for arg in args]
    y = apply("opaque", *inputs, param=step.param)
    rows = [gradients([y], [constant(g.reshape(y.shape))], inputs) for g in np.eye(y.size)]
    jacobian = np.array([np.concatenate([each.value for each in row], None) for row in rows]).T
    x = join([arg.reshape(-1) for arg in args])
    change = (x - x.stopped()) @ constant(jacobian, (3 * (abs(jacobian) + abs(jacobian).mean()), 0))
    return constant(y.value, (3 * (abs(y.value) + abs(y.value).mean()), 0)) + change.reshape(
        *y.shape
    )


def _param(step: Step) -> Any:
    if step.op == "input":
        return [step.param, step.role is Role.VARIES]
    return _listed((step.value, step.param) if step.op == "constant" else step.param)


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return {"shape": list(value.shape), "data": _listed(value.ravel().tolist())}
    if isinstance(value, list | tuple):
        return list(map(_listed, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@np.errstate(all="ignore")
def envelope_alone(case: OperationCase, precision: Precision) -> OperationEnvelope:
    if case.builtin:
        wanted = [name for name in case.reals if name not in case.builtin.constants]
        tape = Form().record(case, wanted)
    elif case.steps is None and case.upstream is None:  # the kernel failed before it gave any
        return OperationEnvelope(case, None, precision, [])
    else:
        tape = Saved().record(case, [])
        wanted = [name for name, step in tape.inputs.items() if step.role is Role.VARIES]
    check_upstream(case, tape)
    return OperationEnvelope(
        replace(case, directions=None),
        tape,
        precision,
        [k for k in wanted if k in (case.added_to or wanted)],
    )


class Saved(Definition):
    def record(self, case: OperationCase, wanted: Sequence[str]) -> Tape:
        if case.steps is None:
            raise Misuse(
                f"the case does not hold the steps of {case.operation}: give its target too"
            )
        try:
            return _read(case)
        except Misuse as error:
            raise Misuse(f"steps: {error}") from None
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
            raise Misuse(f"steps: they do not fit together ({brief(str(error))})") from None


@np.errstate(all="ignore")
def _read(case: OperationCase) -> Tape:
    given, tape = record(case.steps, "tape", ["lines", "steps", "outputs"]), Tape({}, [])
    origins = [
        Origin(str(where), str(source), module=str(module))
        for where, source, module in given["lines"]
    ]
    check_limit(len(given["steps"]), MAX_STEPS, "steps")
    steps, room = list[Step](), MAX_SAVED
    for op, numbers, param, origin, dtype in given["steps"]:
        args = [steps[whole(n, "step", 0)] for n in numbers]
        one_of(op, {*EVALUATE, "input", "constant"} - {"opaque"}, "step")
        if len(args) != _ARITY.get(op, max(1, len(args)) if op in ("add", "join") else 1):
            raise Misuse(f"{op} cannot take {len(args)} arguments")
        if op == "input":
            if param[0] in tape.inputs:
                raise Misuse(f"the input {param[0]} is taken twice")
            step = tape.inputs[param[0]] = variable(param[0], case.reals[param[0]], bool(param[1]))
        else:
            param = _checked(op, param, args)
            if (room := room - _size(op, param, args)) < 0:
                raise Misuse(f"they are past the limit of {MAX_SAVED:,} entries")
            with written_at(
                None if origin is None else origins[whole(origin, "line", 0)],
                dtype and one_of(dtype, FORMATS, "dtype"),
            ):
                step = constant(*param) if op == "constant" else apply(op, *args, param=param)
        steps.append(step)
    tape.outputs = [steps[whole(n, "output", 0)] for n in given["outputs"]]
    check_limit(len(tape.outputs), MAX_STEPS, "outputs")
    if not tape.outputs or tape.inputs.keys() != case.reals.keys():
        raise Misuse("they must take every input, and give an output")
    return tape


def _array(value: Any, kind: type) -> Any:
    if not isinstance(value, dict):
        return kind(value)
    shape = shape_of(value, "")
    return np.array([kind(each) for each in value["data"]], kind).reshape(shape)


def _checked(op: str, param: Any, args: list[Step]) -> Any:
    """In the form that the step's rules count on."""
    ranks = {arg.ndim for arg in args}
    if len(ranks) > 1 or (op == "matmul" and min(ranks) < 2):
        raise Misuse(f"the arguments of {op} have the wrong number of axes")
    match op:
        case "constant":
            value = np.asarray(_array(param[0], float))
            if param[1] is None:
                return value, None
            return value, tuple(
                np.broadcast_to(_array(param[1][k], float), value.shape) for k in (0, 1)
            )
        case "take":
            return _positions(param, args[0].size)
        case "scatter":
            shape = tuple(whole(n, op) for n in param[1])
            return _positions(param[0], math.prod(shape)).reshape(args[0].shape), shape
        case "scale" | "power":
            return float(param)
        case "function":
            return one_of(param, FUNCTIONS, op)
        case "join":
            return whole(param, op, 0)
        case "add":
            return (1, *(1 if param[i] > 0 else -1 for i in range(1, len(args))))
        case "positive":
            return bool(param[0]), bool(param[1])
        case "expand" if len(param) != args[0].ndim:
            raise Misuse("expand cannot add axes")
        case "reshape" | "permute" | "expand" | "sum" | "max" | "shares":
            return tuple(whole(n, op, 0) for n in param)
    return None


def _positions(value: Any, size: int) -> Any:
    positions = np.asarray(_array(value, int))
    if not ((positions >= 0) & (positions < size)).all():
        raise Misuse("a position lies outside its array")
    return positions


def _size(op: str, param: Any, args: list[Step]) -> int:
    """At least that of the result, found without making it."""
    if op in ("expand", "scatter"):
        return math.prod(filter(None, param if op == "expand" else param[1]))
    if op in ("take", "constant"):
        return int(np.size(param if op == "take" else param[0]))
    if op == "join":
        return sum(arg.size for arg in args)
    return math.prod(map(max, zip(*(arg.shape for arg in args))))
