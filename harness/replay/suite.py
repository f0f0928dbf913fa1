"""Suites: cases with an expected value and a tolerance for each entry."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.files.stored import SUITE, Row
from backcheck.impl.reading.documents import PathName
from backcheck.impl.words import plain
from backcheck.oracles.rounding.envelope import Band
from backcheck.properties.engine.compare import inside, relative_error
from backcheck.properties.engine.family import Family, Recipe
from backcheck.properties.engine.trials import Trial
from backcheck.replay.base import Replay
from backcheck.report import Finding


def rows(family: Family[Any, Any], recipes: Iterable[Recipe], sums: bool = False) -> Iterator[Row]:
    """Only cases on which a gradient of zero would fail. A header also holds `sums` at ties."""
    for envelope in filter(None, map(family.build, recipes)):
        if parts := family.exported(envelope):
            parts += envelope.sums() if sums else []
            bands = {part: envelope.as_returned(part) for part in parts}
            expected = {part: band.expected for part, band in bands.items()}
            yield envelope.case, [expected, {part: band.tolerance for part, band in bands.items()}]


class Suite(Replay):
    kind = SUITE

    def __init__(self, path: PathName) -> None:
        super().__init__(path)
        self.outside: list[Finding] = []

    def compare(self, index: int, trial: Trial[Any]) -> None:
        case, (expected, tolerance) = self.rows[index]
        shared = [part for part in trial.answer if part in expected]
        wrong = [
            p
            for p in shared
            if not inside(trial.answer[p], Band(expected[p], tolerance[p] + 1e-300))
        ]
        if wrong and not self.outside:
            first = wrong[0]
            size = relative_error(trial.answer[first], Band(expected[first], tolerance[first]))
            message = (
                f"In case {index + 1} of {plain(self.path)}, the answer is outside the stored"
                f" tolerance of the {wrong[0].label}, though right for this candidate's"
                " declaration. The suite was edited, or exported for a stricter precision."
                f" The relative error is {size or np.inf:.2g}."
            )
            equation, layer = trial.family.symptoms(replace(trial, wrong=wrong))[0]
            self.outside.append(Finding(equation, layer, None, message, case, size=size))

    def findings(self, diagnosed: bool) -> list[Finding]:
        return [] if diagnosed else self.outside
