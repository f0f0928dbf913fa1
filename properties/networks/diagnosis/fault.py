"""A network's fault."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from backcheck.properties.engine.faults import Fault
from backcheck.properties.engine.trials import Trial

GRADIENTS = {"delta", "weight_gradient", "bias_gradient", "input_gradient"}


class Slip(NamedTuple):
    """How the adapter or its declaration differs from the code, in words."""

    changes: list[str]  # each says what the code does, what to change, and what bug would then pass
    needs_loss: bool  # to tell one of them from a bug
    passed: int  # cases of a trial run with the changes made
    failed: int
    gross: bool  # whether one failed by more than its last digits, on ordinary values


@dataclass(eq=False)
class NetworkFault(Fault):
    equations = (
        *("crash", "timeout", "shape", "non_finite", "state", "forward", "loss", "output_delta"),
        *("hidden_delta", "weight_gradient", "bias_gradient", "input_gradient", "batch", "penalty"),
        *("range", "baseline"),
    )
    gradients: ClassVar[set[str]] = GRADIENTS

    suspects: frozenset[str] = frozenset()  # functions that nothing else could stand in for
    needs_size: bool = False  # more than the least widths or batch, or a penalty
    needs_depth: bool = False
    slip: Slip | None = None

    def covers(self, other: Fault) -> bool:
        return not self.slip and super().covers(other)

    def spills(self, trial: Trial[Any]) -> set[str]:
        if self.kind == "forward":
            return {"forward", "loss", *GRADIENTS}
        if self.kind == "delta":
            return GRADIENTS if len(trial.case.x) > 1 else {"delta", "input_gradient"}
        return {self.kind}
