"""An operation's fault, and the symptoms by which it is found."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.operations.parts import AGAIN, GRADIENT, KEPT, OUTPUT, SECOND, TANGENT, TIED
from backcheck.oracles.tape.step import Origin
from backcheck.properties.engine.family import Symptom
from backcheck.properties.engine.faults import Fault
from backcheck.properties.engine.trials import Examiner, Trial
from backcheck.properties.operations.declaration import Declaration

OperationTrial = Trial[OperationEnvelope]
OperationExaminer = Examiner[Declaration, OperationEnvelope]

# Each follows from those before it.
_IN_TURN = ({OUTPUT: "forward"}, {GRADIENT: "gradient", TIED: "gradient"})
_AFTERWARDS = {AGAIN: "state", TANGENT: "tangent", SECOND: "second_order"}


class Cause(NamedTuple):
    origins: tuple[Origin, ...]  # of steps that each explain the error alike
    factor: float  # on the share of the gradient that passes through such a step
    meaning: str = ""  # of the factor, such as "the root of d"
    others: tuple[str, ...] = ()  # less likely places in a long chain

    @property
    def where(self) -> list[str]:
        return list(dict.fromkeys(origin.where for origin in self.origins))


def symptoms(trial: OperationTrial) -> list[Symptom]:
    if trial.broken:
        return [Symptom(trial.broken.equation)]
    fields = {part.field for part in trial.wrong}
    found = ["mutation"] if KEPT in fields else []
    for equations in (*_IN_TURN, _AFTERWARDS):
        if wrong := [equation for key, equation in equations.items() if key in fields]:
            not_finite = equations is not _AFTERWARDS and any(
                p.field in equations for p in trial.non_finite
            )
            return list(
                map(Symptom, found + (["non_finite"] if not_finite else list(dict.fromkeys(wrong))))
            )
    return list(map(Symptom, found))


def wrong_inputs(trial: OperationTrial) -> set[str]:
    """Those whose gradients are wrong."""
    case = trial.case
    if trial.broken:
        return (
            {trial.broken.part.name}
            if trial.broken.part and trial.broken.part.is_gradient
            else set()
        )
    for kind in (GRADIENT, AGAIN, SECOND):
        if found := {
            part.name for part in trial.wrong if part.field == kind and part.name in case.inputs
        }:
            return found
    return (
        set(trial.envelope.tied_inputs(trial.answer))
        if any(p.field == TIED for p in trial.wrong)
        else set()
    )


@dataclass(eq=False)
class OperationFault(Fault):
    equations = (
        *("crash", "timeout", "shape", "non_finite", "state", "mutation", "forward", "gradient"),
        *("layout", "accumulation", "range", "tangent", "second_order", "baseline"),
    )
    gradients: ClassVar[set[str]] = {"gradient"}

    inputs: list[str] = field(default_factory=list)  # whose gradients are wrong
    overwritten: list[str] = field(default_factory=list)
    cause: Cause | None = None
    reading: str = ""  # another definition that the results fit, such as "an unbiased variance"
    advice: list[str] = field(default_factory=list)

    @property
    def site(self) -> Hashable:
        if self.cause:
            return tuple(self.cause.where)
        return (
            frozenset(self.inputs)
            if self.kind == "gradient" and not self.names
            else tuple(self.overwritten)
        )

    def spills(self, trial: Trial[Any]) -> set[str]:
        if self.kind == "mutation":  # one write to an expanded tensor is many, or is refused
            if any(
                part.field == KEPT and part.name not in self.overwritten for part in trial.wrong
            ):
                return set()
            return (
                {"mutation", "crash", "forward", "gradient"} if trial.case.layouts else {"mutation"}
            )
        if self.kind == "forward" or self.equation == "layout":
            return {"forward", "gradient", "non_finite"}
        if self.kind == "gradient" and not wrong_inputs(trial) <= set(self.inputs):
            return set()
        return {self.kind}
