"""Asking a candidate one case, and what came of it."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic

import numpy as np

from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.rounding.envelope import Answer
from backcheck.oracles.rounding.precision import Precision
from backcheck.properties.engine.answers import Ask, Broken, Unsupported
from backcheck.properties.engine.compare import OutOfRange, wrong_parts
from backcheck.properties.engine.family import D, E, Extent, Family, Traits

MAX_TIMEOUTS = 4
MAX_RESTARTS = 100


@dataclass(eq=False)
class Trial(Generic[E]):
    family: Family[Any, E]
    envelope: E
    answer: Answer = field(default_factory=dict)  # empty if there is none to judge
    wrong: list[Any] = field(default_factory=list)
    broken: Broken | None = None
    declined: str | None = None

    @property
    def case(self) -> Any:
        return self.envelope.case

    @property
    def failed(self) -> bool:
        return bool(self.wrong or self.broken)

    @property
    def passed(self) -> bool:
        return bool(self.answer) and not self.wrong

    @property
    def hung(self) -> bool:
        return self.broken is not None and self.broken.equation == "timeout"

    @property
    def non_finite(self) -> list[Any]:
        return [part for part in self.wrong if not np.isfinite(self.answer[part]).all()]

    @cached_property
    def traits(self) -> Traits:
        return self.family.traits(self.case)

    @cached_property
    def extent(self) -> Extent:
        return self.family.extent(self.envelope)

    def passes_under(self, precision: Precision) -> bool:
        return bool(self.answer) and is_right(
            self.family.envelope(self.case, precision), self.answer
        )


def judged(family: Family[Any, E], envelope: E, answer: Answer) -> Trial[E]:
    answer = envelope.completed(answer)
    try:
        return Trial(family, envelope, answer, wrong_parts(envelope, answer))
    except OutOfRange:
        return Trial(family, envelope)


def is_right(envelope: E, answer: Answer) -> bool:
    try:
        return bool(answer) and not wrong_parts(envelope, answer)
    except OutOfRange:
        return False


class Examiner(Generic[D, E]):
    """Puts cases to a candidate, and keeps count of what that costs."""

    def __init__(self, ask: Ask, family: Family[D, E]) -> None:
        self.ask, self.family, self.declaration = ask, family, family.declaration
        self.calls = self.timeouts = self.restarts = 0
        self.last: Any = None  # the case
        self.shapes: Counter[tuple[int, ...]] = Counter()  # of the arrays asked about

    @property
    def exhausted(self) -> bool:
        return self.timeouts >= MAX_TIMEOUTS or self.restarts >= MAX_RESTARTS

    def declared(self, make: Callable[[], Any]) -> E | None:
        """The envelope of a changed case, if that is valid and lies within the declaration."""
        try:
            case = make()
            return None if self.family.objection(case) else self.family.envelope(case)
        except Misuse:  # such as a softmax of one unit
            return None

    def trial(self, envelope: E | None) -> Trial[E] | None:
        """None if there is no case, or if the candidate has hung or died too often to go on."""
        if envelope is None or self.exhausted:
            return None
        self.calls, self.last = self.calls + 1, envelope.case
        self.shapes.update(envelope.case.shapes)
        try:
            answer = self.ask(envelope.case)
        except Unsupported as reason:
            return Trial(self.family, envelope, declined=str(reason))
        except Broken as broken:
            self.timeouts += broken.equation == "timeout"
            self.restarts += broken.fatal
            return Trial(self.family, envelope, broken=broken.with_traceback(None))
        trial = judged(self.family, envelope, answer)
        excused = trial.wrong and self.family.is_noise(trial, self.ask)
        return Trial(self.family, envelope) if excused else trial


class Budget:
    """Calls bound the work, so that one seed gives one run. The clock is for slow candidates."""

    def __init__(self, examiner: Examiner[Any, Any], calls: int, seconds: float) -> None:
        self.examiner, self.last_call = examiner, examiner.calls + calls
        self.deadline = time.monotonic() + seconds

    @property
    def spent(self) -> bool:
        late = time.monotonic() > self.deadline
        return late or self.examiner.exhausted or self.examiner.calls >= self.last_call
