"""Suites: cases with an expected value and a tolerance for each entry."""

from collections.abc import Iterator

import numpy as np

from backcheck.files.stored import Stored
from backcheck.impl.case import Case
from backcheck.impl.documents import PathName
from backcheck.oracles.envelope import Band, Envelope
from backcheck.properties.answers import Answer, label
from backcheck.properties.compare import inside, relative_error, tells
from backcheck.properties.locate import symptoms
from backcheck.properties.trials import Trial
from backcheck.report import Finding
from backcheck.views.text import plain

Row = tuple[Case, Answer, Answer]  # with the expected values and their tolerances


def rows(envelopes: Iterator[Envelope | None], bias: bool) -> Iterator[Row]:
    """Only cases on which a gradient of zero would fail."""
    for envelope in envelopes:
        if envelope and any(tells(envelope, k) for k in envelope.quick.f):
            bands = {
                p: envelope.as_returned(p) for p in envelope.shapes if bias or p.field != "biases"
            }
            yield (
                envelope.case,
                {part: band.expected for part, band in bands.items()},
                {part: band.tolerance for part, band in bands.items()},
            )


class Suite(Stored):
    kind, columns = "suite", ("expected", "tolerance")

    def __init__(self, path: PathName) -> None:
        super().__init__(path)
        self.outside: list[Finding] = []

    def compare(self, index: int, trial: Trial) -> None:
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
                f" tolerance of the {label(wrong[0])}, though right for this candidate's"
                " declaration. The suite was edited, or exported for a stricter precision."
                f" The relative error is {size or np.inf:.2g}."
            )
            equation, layer = symptoms(Trial(trial.envelope, trial.answer, wrong))[0]
            self.outside.append(Finding(equation, layer, None, message, case, size=size))

    def findings(self, diagnosed: bool) -> list[Finding]:
        return [] if diagnosed else self.outside
