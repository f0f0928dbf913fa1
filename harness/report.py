"""The outcome of a check."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from backcheck.properties.engine.compare import Resolution
from backcheck.properties.engine.trials import Trial

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


@dataclass
class Finding:
    """One distinct fault."""

    equation: str
    layer: int | None
    mistake: str | None
    message: str
    case: Any = field(repr=False)
    saved: str | None = None  # its file in the corpus
    size: float | None = None  # the relative error, if there are finite numbers
    trial: Trial[Any] | None = field(default=None, repr=False)
    unshrunk: Trial[Any] | None = field(default=None, repr=False)
    # These are for operations.
    inputs: list[str] = field(default_factory=list)  # whose gradients are wrong
    cause: dict[str, Any] | None = None

    def to_dict(self, format: int = 1) -> dict[str, Any]:
        keys = ["equation", "layer", "mistake", "size", "message", "saved"]
        keys += ["inputs", "cause"] if format > 1 else []
        return {key: getattr(self, key) for key in keys} | {"case": self.case.to_dict()}


@dataclass(repr=False)
class Outcome:
    candidate: str
    dtype: str
    seed: int | None = None
    cases: int = 0  # really judged
    declined: int = 0
    unjudged: int = 0
    replayed: int = 0  # from the corpus
    failures: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why a run without failures is no pass
    features: dict[str, str] = field(default_factory=dict)
    covered: list[str] = field(default_factory=list)
    not_covered: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    repeat: str | None = None
    format: int = 1
    misuse: str | None = None  # why there was no run
    oracles: dict[str, int] | None = None  # of a selftest
    operations: dict[str, int] | None = None  # the same, for operations and architectures
    # Measuring the resolution costs more than the verdict on one case, so it waits to be read.
    measure: Callable[[], dict[str, Resolution]] | None = None

    @property
    def verdict(self) -> str:
        if self.misuse:
            return "misuse"
        return "fail" if self.failures else "inconclusive" if self.doubts else "pass"

    @cached_property
    def measured(self) -> dict[str, Resolution]:
        return self.measure() if self.measure else {}

    @property
    def resolution(self) -> float | None:
        """The smallest relative error in a whole gradient that would be caught."""
        return _worst(each.best for each in self.measured.values())

    @property
    def resolutions(self) -> dict[str, float | None]:
        """The same for each input of an operation."""
        return {name: _worst([each.best]) for name, each in self.measured.items()}

    @property
    def entry_resolution(self) -> float | None:
        """The same for an error in one typical entry alone."""
        return _worst(each.typical for each in self.measured.values())

    def to_dict(self) -> dict[str, Any]:
        keys = ["verdict", "candidate", "dtype", "seed", "cases", "declined", "unjudged"]
        keys += ["replayed", "resolution", "entry_resolution", "features", "covered", "not_covered"]
        keys += ["doubts", "notes", "repeat"]
        keys += [
            key for key in ("oracles", "operations", "misuse") if getattr(self, key) is not None
        ]
        if self.format > 1:
            keys.append("resolutions")
        failures = [finding.to_dict(self.format) for finding in self.failures]
        return {
            "format": self.format,
            **{key: getattr(self, key) for key in keys},
            "failures": failures,
        }

    def __getstate__(self) -> dict[str, Any]:
        """Without the live parts, so that a report or a failure can leave a worker process."""
        failures = [replace(finding, trial=None, unshrunk=None) for finding in self.failures]
        return vars(self) | {"measured": self.measured, "measure": None, "failures": failures}


def _worst(figures: Iterable[float]) -> float | None:
    worst = max(figures, default=math.inf)
    return worst if worst < math.inf else None
