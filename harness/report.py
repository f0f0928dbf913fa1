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

    def to_dict(self) -> dict[str, Any]:
        keys = ("equation", "layer", "mistake", "size", "message", "saved")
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
    oracles: dict[str, int] | None = None  # of a selftest
    # Measuring the resolution costs more than the verdict on one case, so it waits to be read.
    measure: Callable[[], dict[str, Resolution]] | None = None

    @property
    def verdict(self) -> str:
        return "fail" if self.failures else "inconclusive" if self.doubts else "pass"

    @cached_property
    def measured(self) -> dict[str, Resolution]:
        return self.measure() if self.measure else {}

    @property
    def resolution(self) -> float | None:
        """The smallest relative error in a whole gradient that would be caught."""
        return _worst(each.best for each in self.measured.values())

    @property
    def entry_resolution(self) -> float | None:
        """The same for an error in one typical entry alone."""
        return _worst(each.typical for each in self.measured.values())

    def to_dict(self) -> dict[str, Any]:
        keys = ["verdict", "candidate", "dtype", "seed", "cases", "declined", "unjudged"]
        keys += ["replayed", "resolution", "entry_resolution", "features", "covered", "not_covered"]
        keys += ["doubts", "notes", "repeat"]
        if self.oracles is not None:
            keys.append("oracles")
        failures = [finding.to_dict() for finding in self.failures]
        return {"format": 1, **{key: getattr(self, key) for key in keys}, "failures": failures}

    def __getstate__(self) -> dict[str, Any]:
        """Without the live parts, so that a report or a failure can leave a worker process."""
        failures = [replace(finding, trial=None) for finding in self.failures]
        return vars(self) | {"measured": self.measured, "measure": None, "failures": failures}


def _worst(figures: Iterable[float]) -> float | None:
    worst = max(figures, default=math.inf)
    return worst if worst < math.inf else None
