"""Calling a Python candidate in this process."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from backcheck.candidates import Candidate
from backcheck.impl.operations.case import OperationCase
from backcheck.oracles.operations.definitions import Definition
from backcheck.oracles.recorders.common import owner
from backcheck.oracles.rounding.envelope import Answer
from backcheck.oracles.tape.step import Tape
from backcheck.properties.engine.answers import Broken, Unsupported
from backcheck.properties.engine.family import COSTLY
from backcheck.runners.alarm import Late, alarm
from backcheck.runners.patience import Patience

_FRAMES = 4  # of the candidate's traceback


def call(candidate: Candidate, case: Any) -> Answer:
    try:
        result = candidate(candidate.family.handed(case))
    except (Unsupported, Broken):
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, MemoryError) and case.work > COSTLY:  # the machine's limit, not a bug
            raise
        what = "".join(traceback.format_exception_only(error)).strip()
        raise Broken("crash", f"It raised {what}", _where(error)) from None
    # The copy is for code that returns the same buffers at every call.
    return {part: array.copy() for part, array in candidate.family.read(case, result).items()}


def ask(candidate: Candidate, patience: Patience, case: Any) -> Answer:
    with _patiently(patience):
        return call(candidate, case)


class Timed(Definition):
    """A plain version may hang too, above all if it is the kernel's own forward pass."""

    def __init__(self, definition: Definition, patience: Patience) -> None:
        self.definition, self.patience, self.foreign = definition, patience, definition.foreign
        self.second_opinion = definition.second_opinion  # type: ignore[method-assign]

    def record(self, case: OperationCase, wanted: Sequence[str]) -> Tape:
        with _patiently(self.patience):
            return self.definition.record(case, wanted)


@contextmanager
def _patiently(patience: Patience) -> Iterator[None]:
    timeout = patience.for_next_call()
    try:
        with alarm(timeout):
            yield
    except Late as late:
        patience.hung = True
        what = f"It gave no answer within {timeout:g} s (timeout)."
        raise Broken("timeout", what, _where(late)) from None


def _where(error: BaseException) -> str:
    """The last frames, and of those the user's own if there are any."""
    frames = [
        (owner(frame.f_code), frame, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    theirs = [each for each in frames if each[0] == "user"] or [
        each for each in frames if each[0] not in ("us", "python")
    ]
    summary = traceback.StackSummary.extract((frame, line) for _, frame, line in theirs[-_FRAMES:])
    return "".join(summary.format())
