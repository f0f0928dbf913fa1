"""Shrinking a failing case. A family gives the moves, and this keeps each that still fails."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from backcheck.properties.engine.family import D, E
from backcheck.properties.engine.trials import Budget, Examiner, Trial

Option = TypeVar("Option")

MAX_CALLS, MAX_SECONDS = 600, 10.0


class Shrinker(ABC, Generic[D, E]):
    def __init__(
        self, trial: Trial[E], shows: Callable[[E], Trial[E] | None], examiner: Examiner[D, E]
    ) -> None:
        """`shows` gives a case's trial, if that shows the fault."""
        self.best, self.shows, self.examiner = trial, shows, examiner
        self.declaration = examiner.declaration
        self.budget = Budget(examiner, MAX_CALLS, MAX_SECONDS)

    @abstractmethod
    def rebuild(self) -> None:
        """Most faults show on any tiny case, which spares all the work on a large one."""

    @abstractmethod
    def structure(self) -> None: ...

    @abstractmethod
    def numbers(self) -> None: ...

    @abstractmethod
    def is_fair(self, envelope: E) -> bool:
        """Whether the candidate could not fail there for a new reason, such as an overflow."""

    def run(self) -> Trial[E]:
        self.rebuild()
        for _ in range(4):
            before = self.best
            self.structure()
            self.numbers()
            if self.best is before:
                break
        return self.best

    def attempt(self, make: Callable[[], Any]) -> bool:
        return not self.budget.spent and self.offer(self.examiner.declared(make))

    def offer(self, envelope: E | None) -> bool:
        if envelope is None or not self.is_fair(envelope):
            return False
        if envelope.on_kink and not self.best.envelope.on_kink:
            return False
        trial = self.shows(envelope)
        self.best = trial or self.best
        return trial is not None


def try_each(move: Callable[[Option], bool], options: Iterable[Option]) -> bool:
    """Make the move with each option in turn, until one succeeds."""
    return any(move(option) for option in options)
