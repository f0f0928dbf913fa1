"""A network's fault."""

from dataclasses import dataclass
from typing import Any, ClassVar

from backcheck.properties.engine.faults import Fault
from backcheck.properties.engine.trials import Trial

GRADIENTS = {"delta", "weight_gradient", "bias_gradient", "input_gradient"}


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

    def spills(self, trial: Trial[Any]) -> set[str]:
        if self.kind == "forward":
            return {"forward", "loss", *GRADIENTS}
        if self.kind == "delta":
            return GRADIENTS if len(trial.case.x) > 1 else {"delta", "input_gradient"}
        return {self.kind}
