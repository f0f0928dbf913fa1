"""What a suite and a baseline share as a run's source of cases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

from backcheck.families import as_declared
from backcheck.files.stored import Kind, read_rows
from backcheck.impl.reading.documents import PathName
from backcheck.impl.reading.misuse import Misuse, within
from backcheck.impl.words import outside
from backcheck.oracles.rounding.envelope import Envelope
from backcheck.properties.engine.family import Family
from backcheck.properties.engine.trials import Trial
from backcheck.report import Finding


class Replay(ABC):
    kind: ClassVar[Kind]

    def __init__(self, path: PathName) -> None:
        self.path, self.rows = path, read_rows(path, self.kind)

    def makers(self, family: Family[Any, Any]) -> Iterator[Callable[[], Envelope]]:
        self.rows = [(as_declared(family, case), answers) for case, answers in self.rows]
        for n, (case, _) in enumerate(self.rows, 1):
            if key := family.objection(case):
                again = (
                    ". Write the file again, with export or record" if key == "operation" else ""
                )
                raise Misuse(f"{self.path}: case {n} is {outside(key, case)}{again}")
        return (partial(self._envelope, family, index) for index in range(len(self.rows)))

    def _envelope(self, family: Family[Any, Envelope], index: int) -> Envelope:
        with within(f"{self.path}: case {index + 1}"):
            return family.envelope(self.rows[index][0])

    @abstractmethod
    def compare(self, index: int, trial: Trial[Any]) -> None:
        """Set the candidate's answer beside what is stored for the case."""

    @abstractmethod
    def findings(self, diagnosed: bool) -> list[Finding]:
        """`diagnosed` says whether the run has failures of its own."""
