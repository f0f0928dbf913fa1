"""A plain version that lives in the candidate's process, as seen from both ends."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from backcheck.impl.dtypes import Array
from backcheck.impl.operations.case import OperationCase
from backcheck.impl.result import Result
from backcheck.oracles.operations.definitions import Definition
from backcheck.oracles.tape.opaque import Opaque
from backcheck.oracles.tape.step import Step, Tape
from backcheck.properties.engine.answers import Broken


def _opaque_steps(tape: Tape) -> list[Step]:
    return [step for step in tape.steps() if step.op == "opaque"]


class Remote(Definition):
    def __init__(self, request: Callable[..., Any], foreign: bool) -> None:
        self.request, self.foreign = request, foreign
        self._has_opinions = True

    def record(self, case: OperationCase, wanted: Sequence[str]) -> Tape:
        tape: Tape = self.request("record", case, wanted)
        for n, step in enumerate(_opaque_steps(tape)):
            # Such a step is named by its number, and by the arguments that it was pulled back to.
            run = partial(self.request, "run_opaque", case, wanted)
            step.param = Opaque(step.param, (n,), run, lambda path, i: (*path, i))
        return tape

    def second_opinion(
        self, case: OperationCase, wanted: Sequence[str], wide: bool
    ) -> Result | None:
        if not self._has_opinions:
            return None
        try:
            found: Result | None = self.request("second_opinion", case, wanted, wide)
        except Broken:  # its own backward pass hung or died, which says nothing against the tape
            self._has_opinions = False
            return None
        return found


class Served:
    """What the worker does for each of `Remote`'s requests."""

    def __init__(self, definition: Definition) -> None:
        self.definition, self.second_opinion = definition, definition.second_opinion
        self.last: Any = None  # the case, as data, whose opaque steps are kept
        self.kept: dict[tuple[int, ...], Opaque] = {}

    def record(self, case: OperationCase, wanted: Sequence[str]) -> Tape:
        tape = self.definition.record(case, wanted)
        if steps := _opaque_steps(tape):
            self.last, self.kept = _key(case), {(n,): step.param for n, step in enumerate(steps)}
        for step in steps:
            step.param = step.param.name
        return tape

    def run_opaque(
        self, case: OperationCase, wanted: Sequence[str], path: tuple[int, ...], *arrays: Array
    ) -> Array:
        if self.last != _key(case):
            self.record(case, wanted)
        for n in range(2, len(path) + 1):
            if path[:n] not in self.kept:
                self.kept[path[:n]] = self.kept[path[: n - 1]].pullback(path[n - 1])
        return self.kept[path](*arrays)


def _key(case: OperationCase) -> Any:
    return replace(case, upstream=None, directions=None).to_dict(lambda array: array.tobytes())
