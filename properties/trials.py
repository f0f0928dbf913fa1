"""Asking a candidate one case, and what came of it."""

import time
from collections import Counter
from dataclasses import dataclass, field

from backcheck.impl.case import Case
from backcheck.oracles.envelope import Envelope, Part
from backcheck.properties.answers import Answer, Ask, Broken, Unsupported
from backcheck.properties.compare import OutOfRange, wrong_parts
from backcheck.properties.declaration import Declaration

MAX_TIMEOUTS = 4
MAX_RESTARTS = 100


@dataclass(eq=False)
class Trial:
    envelope: Envelope
    answer: Answer = field(default_factory=dict)  # empty if there is none to judge
    wrong: list[Part] = field(default_factory=list)
    broken: Broken | None = None
    declined: str | None = None

    @property
    def case(self) -> Case:
        return self.envelope.case

    @property
    def failed(self) -> bool:
        return bool(self.wrong or self.broken)

    @property
    def passed(self) -> bool:
        return bool(self.answer) and not self.wrong


def judged(envelope: Envelope, answer: Answer) -> Trial:
    try:
        return Trial(envelope, answer, wrong_parts(envelope, answer))
    except OutOfRange:
        return Trial(envelope)


class Examiner:
    """Puts cases to a candidate, and keeps count of what that costs."""

    def __init__(self, ask: Ask, declaration: Declaration) -> None:
        self.ask, self.declaration = ask, declaration
        self.calls = self.timeouts = self.restarts = 0
        self.last: Case | None = None
        self.shapes: Counter[tuple[int, ...]] = Counter()  # of each weight matrix asked about

    @property
    def exhausted(self) -> bool:
        return self.timeouts >= MAX_TIMEOUTS or self.restarts >= MAX_RESTARTS

    def envelope(self, case: Case) -> Envelope:
        return Envelope(case, self.declaration.precision)

    def trial(self, envelope: Envelope | None) -> Trial | None:
        """None if there is no case, or if the candidate has hung or died too often to go on."""
        if envelope is None or self.exhausted:
            return None
        self.calls, self.last = self.calls + 1, envelope.case
        self.shapes.update({layer.weights.shape for layer in envelope.case.layers})
        try:
            answer = self.ask(envelope.case)
        except Unsupported as reason:
            return Trial(envelope, declined=str(reason))
        except Broken as broken:
            self.timeouts += broken.equation == "timeout"
            self.restarts += broken.fatal
            return Trial(envelope, broken=broken.with_traceback(None))
        return judged(envelope, answer)


class Budget:
    """Calls bound the work, so that one seed gives one run. The clock is for slow candidates."""

    def __init__(self, examiner: Examiner, calls: int, seconds: float) -> None:
        self.examiner, self.last_call = examiner, examiner.calls + calls
        self.deadline = time.monotonic() + seconds

    @property
    def spent(self) -> bool:
        late = time.monotonic() > self.deadline
        return late or self.examiner.exhausted or self.examiner.calls >= self.last_call
