"""What a diagnosis finds."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from backcheck.impl.case import Case
from backcheck.properties.conventions import Convention
from backcheck.properties.locate import EQUATIONS, GRADIENTS, Symptom
from backcheck.properties.naming import Name
from backcheck.properties.ranges import Scope, has_tiny, in_range
from backcheck.properties.rounding import is_slight
from backcheck.properties.trials import Trial


class Needs(NamedTuple):
    """The conditions without which a fault did not show."""

    functions: frozenset[str] = frozenset()
    depth: int = 1
    units: int = 1  # at the widest level
    samples: int = 1
    l2: bool = False

    @classmethod
    def of(cls, case: Case) -> "Needs":
        """All that the case has."""
        return cls(
            frozenset(case.names), len(case.layers), max(case.sizes), len(case.x), bool(case.l2)
        )

    def met_by(self, has: "Needs") -> bool:
        return all(needed <= given for needed, given in zip(self, has))  # type: ignore[operator]


class Onset(NamedTuple):
    """Where a fault of range begins."""

    large: bool  # or else tiny
    at: float


@dataclass(eq=False)
class Fault:
    equation: str
    layer: int | None
    trial: Trial  # on the smallest case found
    names: list[Name] = field(default_factory=list)
    convention: Convention | None = None
    needs: Needs = field(default_factory=Needs)
    conditions: list[str] = field(default_factory=list)  # the needs, in words
    remarks: list[str] = field(default_factory=list)
    family: str = ""  # of the symptom by which it was found
    suspects: frozenset[str] = frozenset()  # functions that nothing else could stand in for
    needs_size: bool = False  # more than the least widths or batch, or a penalty
    needs_depth: bool = False
    onset: Onset | None = None
    largest: float | None = None  # the declaration that accepts a fault of large values
    digits: int | None = None  # and the one that accepts a slight fault

    @cached_property
    def slight(self) -> bool:
        return not self.names and is_slight(self.trial)

    @property
    def mistake(self) -> str | None:
        return self.names[0].mistake.id if self.names else None

    @property
    def order(self) -> tuple[int, int, int]:
        case = self.trial.case
        return EQUATIONS.index(self.equation), case.parameters, len(case.x)

    def accounts_for(self, trial: Trial, symptom: Symptom) -> bool:
        if self.needs.met_by(Needs.of(trial.case)):
            large = not in_range(trial.envelope, Scope(trial.envelope.precision, math.inf))
            if self.onset and self.onset.large:
                return large or symptom.family == "non_finite"
            if self.onset:
                return has_tiny(trial.case)
            if large:  # any mistake may overflow, but a slight one hides nothing gross
                return not self.slight or is_slight(trial)
            if symptom.family in self._spills(trial):
                return True
        if not self.names:
            return False
        if symptom.family == "non_finite":
            return self.names[0].overflows(trial)
        return symptom.family in {self.family, *GRADIENTS} and self.names[0].explains(trial)

    def _spills(self, trial: Trial) -> set[str]:
        """An error near the tolerance may show only in what is computed from it."""
        if self.family == "forward":
            return {"forward", "loss", *GRADIENTS}
        if self.family == "delta":
            return GRADIENTS if len(trial.case.x) > 1 else {"delta", "input_gradient"}
        return {self.family}

    def covers(self, other: "Fault") -> bool:
        """Whether `other` is this fault again, met where it could not be named or shrunk."""
        if other.onset and not self.onset:
            return self.needs.met_by(other.needs) and (other.slight or not self.slight)
        return not other.names and self.accounts_for(other.trial, Symptom(other.family))
