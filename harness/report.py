"""The outcome of a check."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from backcheck.impl.case import Case
from backcheck.properties.compare import Resolution
from backcheck.properties.trials import Trial
from backcheck.views.text import fitted

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


@dataclass
class Finding:
    """One distinct fault."""

    equation: str
    layer: int | None
    mistake: str | None
    message: str
    case: Case = field(repr=False)
    saved: str | None = None  # its file in the corpus
    size: float | None = None  # the relative error, if there are finite numbers
    trial: Trial | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        keys = ("equation", "layer", "mistake", "size", "message", "saved")
        return {key: getattr(self, key) for key in keys} | {"case": self.case.to_dict()}


@dataclass(repr=False)
class Report:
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
    measure: Callable[[], Resolution] | None = None

    @property
    def verdict(self) -> str:
        return "fail" if self.failures else "inconclusive" if self.doubts else "pass"

    @cached_property
    def _resolution(self) -> list[float | None]:
        found = self.measure() if self.measure else (math.inf, math.inf)
        return [figure if figure < math.inf else None for figure in found]

    @property
    def resolution(self) -> float | None:
        """The smallest relative error in the first layer's weight gradient that would be caught."""
        return self._resolution[0]

    @property
    def entry_resolution(self) -> float | None:
        """The same for an error in one typical entry alone."""
        return self._resolution[1]

    def to_dict(self) -> dict[str, Any]:
        keys = ["verdict", "candidate", "dtype", "seed", "cases", "declined", "unjudged"]
        keys += ["replayed", "resolution", "entry_resolution", "features", "covered", "not_covered"]
        keys += ["doubts", "notes", "repeat", *["oracles"] * (self.oracles is not None)]
        failures = [finding.to_dict() for finding in self.failures]
        return {"format": 1, **{key: getattr(self, key) for key in keys}, "failures": failures}

    def __getstate__(self) -> dict[str, Any]:
        """Without the live parts, so that a report or a failure can leave a worker process."""
        failures = [replace(finding, trial=None) for finding in self.failures]
        return vars(self) | {"_resolution": self._resolution, "measure": None, "failures": failures}

    def __str__(self) -> str:
        from backcheck.views.terminal import lines_of

        return fitted(lines_of(self))

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {self.cases} cases, {len(self.failures)} failures>"

    def _repr_html_(self) -> str:
        from backcheck.views.page import fragment

        return fragment(self)


class Failure(AssertionError):
    """The verdict was not a pass. The message is the whole diagnosis."""

    __module__ = "backcheck"

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        first = self.report.failures[:1]
        cause = "".join(f": {each.mistake or each.equation}" for each in first)
        return f"{self.report.verdict}{cause}\n\n{self.report}"
