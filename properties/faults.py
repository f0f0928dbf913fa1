"""What a diagnosis finds."""

from dataclasses import dataclass, field
from typing import NamedTuple

from backcheck.impl.case import Case
from backcheck.properties.conventions import Convention
from backcheck.properties.locate import EQUATIONS, GRADIENTS, Symptom
from backcheck.properties.naming import Name
from backcheck.properties.trials import Trial


class Needs(NamedTuple):
    """The conditions without which a fault did not show."""

    functions: frozenset[str] = frozenset()
    depth: int = 1
    units: int = 1  # at the widest level
    samples: int = 1
    l2: bool = False

    def met_by(self, case: Case) -> bool:
        return (
            self.functions <= set(case.names)
            and self.depth <= len(case.layers)
            and self.units <= max(case.sizes)
            and self.samples <= len(case.x)
            and self.l2 <= bool(case.l2)
        )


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

    @property
    def mistake(self) -> str | None:
        return self.names[0].mistake.id if self.names else None

    @property
    def order(self) -> tuple[int, int, int]:
        case = self.trial.case
        return EQUATIONS.index(self.equation), case.parameters, len(case.x)

    def accounts_for(self, trial: Trial, symptom: Symptom) -> bool:
        if self.family == symptom.family and self.needs.met_by(trial.case):
            return True
        if not self.names:
            return False
        if symptom.family == "non_finite":
            return self.names[0].overflows(trial)
        return symptom.family in {self.family, *GRADIENTS} and self.names[0].explains(trial)

    def covers(self, other: "Fault") -> bool:
        """Whether `other` is this fault again, met where it could not be named or shrunk."""
        return not other.names and self.accounts_for(other.trial, Symptom(other.family))
