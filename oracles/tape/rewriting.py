"""A tape with some of its steps replaced."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from backcheck.oracles.tape.step import Step, Tape, apply, written_at

# Of a step and its new arguments. None keeps the step.
Change = Callable[[Step, list[Step]], Step | None]


@np.errstate(all="ignore")
def rewritten(tape: Tape, change: Change) -> Tape | None:
    """None if nothing changed."""
    new: dict[Step, Step] = {}
    for step in tape.steps():
        args = [new[arg] for arg in step.args]
        with written_at(step.origin, step.dtype):
            if (changed := change(step, args)) is None and tuple(args) != step.args:
                changed = apply(step.op, *args, param=step.param)
        new[step] = changed or step
    if all(new[output] is output for output in tape.outputs):
        return None
    return replace(
        tape, outputs=[new[y] for y in tape.outputs], decisions=[new[d] for d in tape.decisions]
    )
