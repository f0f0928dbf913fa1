"""The constants that a function compares with, as a clamp does, and cases just beside each."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.impl.operations.case import OperationCase
from backcheck.oracles.tape.step import Origin, Role, Step, Tape, ordered, replayed
from backcheck.properties.operations.cases.values import conformed
from backcheck.properties.operations.declaration import Declaration

_GUARD = 1e-7  # a smaller constant only guards a division, and sound codes differ in it
_SCALES = ([2.0**k for k in range(3, 13, 3)], [2.0**-k for k in range(4, 25, 4)])
_HALVINGS = 16


class Threshold(NamedTuple):
    origin: Origin | None
    level: float


def tests_of(tape: Tape) -> Iterator[tuple[Threshold, Step]]:
    for step in tape.steps():
        if step.op == "positive" and (step.args[0].op, step.args[0].param) == ("add", (1, -1)):
            level, compared = sorted(step.args[0].args, key=lambda arg: arg.role)
            is_number = level.role is Role.FIXED and level.size == 1
            if is_number and compared.role is Role.VARIES and math.isfinite(level.value.item()):
                yield Threshold(step.origin, level.value.item()), step


def sought(tape: Tape) -> list[Step]:
    """One test for each threshold that a run goes to."""
    return [test for each, test in dict(tests_of(tape)).items() if abs(each.level) >= _GUARD]


def beside(
    case: OperationCase, tape: Tape, declaration: Declaration, turn: int
) -> Iterator[OperationCase]:
    """The case, scaled in several ways so that an entry lies just to one side of a threshold."""
    if not (tests := sought(tape)):
        return
    steps = ordered([tests[turn // 2 % len(tests)]])
    names = [
        step.param
        for step in steps
        if step.op == "input"
        and step.param not in declaration.context.held
        and not declaration.inputs[step.param].targets
    ]
    choices = dict.fromkeys([tuple(names), *((name,) for name in names[:3])])
    margin = max(2.0**-10, 8 * declaration.precision.u, 4 * FORMATS[case.dtype].u)

    def scaled(chosen: tuple[str, ...], scale: float) -> dict[str, Array]:
        return {
            k: np.clip(tape.inputs[k].value * scale, *declaration.inputs[k].bounds) for k in chosen
        }

    def outcomes(chosen: tuple[str, ...], scale: float) -> bytes:
        given = {tape.inputs[k]: x for k, x in scaled(chosen, scale).items()}
        return replayed(steps, given)[steps[-1]].tobytes()

    for chosen in random.Random(turn).sample(list(choices), len(choices)):
        for scale in _crossings(partial(outcomes, chosen)):
            moved = scaled(chosen, scale * (1 + margin if turn % 2 else 1 - margin))
            inputs = {
                k: conformed(x, declaration.inputs[k], case.dtype_of(k)) for k, x in moved.items()
            }
            yield replace(case, inputs=case.inputs | inputs)


def _crossings(outcomes: Callable[[float], bytes]) -> Iterator[float]:
    """The nearest scales above and below 1 at which an outcome changes."""
    first = outcomes(1)
    for scales in _SCALES:
        for near, far in zip([1, *scales], scales):
            if outcomes(far) != first:
                for _ in range(_HALVINGS):
                    middle = math.sqrt(near * far)
                    near, far = (middle, far) if outcomes(middle) == first else (near, middle)
                yield far
                break
