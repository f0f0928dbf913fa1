"""What a diagnosis finds."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from backcheck.properties.engine.digits import is_slight
from backcheck.properties.engine.family import Symptom, Traits
from backcheck.properties.engine.trials import Trial

Explains = Callable[[Trial[Any]], bool]

LOWER_PRECISION = "lower_precision"


class Name(NamedTuple):
    """A mistake that reproduces the candidate's numbers."""

    id: str
    explains: Explains
    detail: str = ""  # such as a fitted factor, or a dtype
    overflows: Explains = lambda trial: False  # whether the mistake leads out of range there
    as_dtype: bool = False  # whether a lower precision could be declared as the dtype


class Convention(NamedTuple):
    change: str  # to the declaration
    gradients: bool = True  # whether they fit it
    loss: bool | None = None  # whether the loss value does; None if the candidate gives none

    @property
    def contradicts(self) -> bool:
        return self.loss is not None and self.loss != self.gradients


class Onset(NamedTuple):
    """Where a fault of range begins."""

    large: bool  # or else tiny
    at: float


class Order(NamedTuple):
    equation: int
    size: int
    work: int


@dataclass(eq=False)
class Fault:
    equations: ClassVar[tuple[str, ...]]  # the family's, in the order that they are reported
    gradients: ClassVar[set[str]]  # the kinds of symptom that are a wrong gradient

    equation: str
    layer: int | None
    trial: Trial[Any]  # on the smallest case found
    kind: str = ""  # of the symptom by which it was found; empty if it was not traced
    needs: Traits = field(default_factory=Traits)
    conditions: list[str] = field(default_factory=list)  # the needs, in words
    names: list[Name] = field(default_factory=list)
    convention: Convention | None = None
    remarks: list[str] = field(default_factory=list)
    onset: Onset | None = None
    largest: float | None = None  # the declaration that accepts a fault of large values
    digits: int | None = None  # and the one that accepts a slight fault
    narrow_sums: bool = False  # whether sums in the dtype would explain it
    unshrunk: Trial[Any] | None = None

    @cached_property
    def slight(self) -> bool:
        return not self.names and is_slight(self.trial)

    @property
    def mistake(self) -> str | None:
        return self.names[0].id if self.names else None

    @property
    def of_history(self) -> bool:
        """A state that shows within one call is shrunk like any fault, and spoils no other."""
        return self.equation == "state" and self.unshrunk is None

    @property
    def order(self) -> Order:
        case = self.trial.case
        return Order(self.equations.index(self.equation), case.parameters, case.work)

    @property
    def site(self) -> Hashable:
        """Tells apart faults of one name, or of one equation."""
        return None

    def spills(self, trial: Trial[Any]) -> set[str]:
        """The kinds of symptom that it may give. A small error may show only further on."""
        return {self.kind}

    def accounts_for(self, trial: Trial[Any], symptom: Symptom) -> bool:
        if self.needs.met_by(trial.traits):
            if self.onset and self.onset.large:
                return trial.extent.large or symptom.kind == "non_finite"
            if self.onset:
                return trial.extent.tiny
            if trial.extent.large:  # any mistake may overflow, but a slight one hides nothing gross
                return not self.slight or is_slight(trial)
            if symptom.kind in self.spills(trial):
                return True
        if not self.names:
            return False
        if symptom.kind == "non_finite":
            return self.names[0].overflows(trial)
        return symptom.kind in {self.kind, *self.gradients} and self.names[0].explains(trial)

    def covers(self, other: "Fault") -> bool:
        """Whether `other` is this fault again, met where it could not be named or shrunk."""
        if other.onset and not self.onset:
            return self.needs.met_by(other.needs) and (other.slight or not self.slight)
        return not other.names and self.accounts_for(other.trial, Symptom(other.kind))
