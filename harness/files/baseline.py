"""Baselines: a correct candidate's own answers, to the bit."""

from typing import NamedTuple

import numpy as np

from backcheck.files.stored import Stored
from backcheck.impl.documents import PathName
from backcheck.impl.dtypes import FORMATS, Array
from backcheck.oracles.envelope import Part
from backcheck.oracles.high_precision import high_precision
from backcheck.properties.answers import label, read
from backcheck.properties.trials import Trial
from backcheck.report import Finding
from backcheck.views.text import count, entry, plain, table


class _Change(NamedTuple):
    units: float  # in the last place
    number: int  # of the case
    trial: Trial
    part: Part
    index: tuple[int, ...]


def changed_bits(old: Array, new: Array) -> Array:
    """As bits, 0 and −0 differ, and a NaN is a change."""
    changed: Array = np.asarray(old, float).view(np.int64) != np.asarray(new, float).view(np.int64)
    return changed


class Baseline(Stored):
    kind, columns = "baseline", ("answer",)

    def __init__(self, path: PathName) -> None:
        super().__init__(path)
        self.largest: _Change | None = None
        self.lost: Finding | None = None
        self.entries = self.cases = self.wrong = 0

    @np.errstate(all="ignore")
    def compare(self, index: int, trial: Trial) -> None:
        case, (recorded,) = self.rows[index]
        for part in [part for part in recorded if part not in trial.answer][:1]:
            message = f"Case {index + 1} of {plain(self.path)} has the {label(part)}, which the candidate no longer gives."
            self.lost = self.lost or Finding("baseline", part.layer, None, message, case)
        before, number = self.entries, FORMATS[case.dtype]
        for part in (part for part in recorded if part in trial.answer):
            old, new = recorded[part], trial.answer[part]
            if not (changed := changed_bits(old, new)).any():
                continue
            place = np.ldexp(
                1.0,
                np.frexp(np.maximum(np.minimum(abs(old), abs(new)), number.tiny))[1] - number.bits,
            )
            units = np.where(changed, np.nan_to_num(abs(new - old) / place, nan=np.inf), -1)
            if self.largest is None or units.max() > self.largest.units:
                worst = tuple(map(int, np.unravel_index(units.argmax(), units.shape)))
                self.largest = _Change(float(units.max()), index + 1, trial, part, worst)
            self.entries += int(changed.sum())
        self.cases += self.entries > before
        self.wrong += self.entries > before and trial.failed

    def findings(self, diagnosed: bool) -> list[Finding]:
        if self.largest is None:
            return [self.lost] if self.lost else []
        units, number, trial, part, index = self.largest
        old, new = float(self.rows[number - 1][1][0][part][index]), float(trial.answer[part][index])
        truth = _truth(trial, part, index)
        was, now = abs(old - truth), abs(new - truth)
        moved = "nearer to" if now < was else "as near to" if now == was else "farther from"
        correct = f"wrong in {count(self.wrong, 'case')}" if self.wrong else "still correct"
        lines = [
            f"{count(self.entries, 'number')} in {count(self.cases, 'case')} of {plain(self.path)} changed."
            f" The new answers are {correct}. The largest change, in case {number}, is"
            f" {units:.3g} rounding unit{'s' * (units != 1)} in the last place, and {moved} the truth.",
            "",
            *table(
                [
                    ["entry", entry(part, index, trial.case)],
                    ["recorded", repr(old)],
                    ["now", repr(new)],
                    ["true", repr(truth)],
                ]
            ),
            "",
            "If the change is meant, record the baseline again.",
        ]
        return [Finding("baseline", part.layer, None, "\n".join(lines), trial.case)]


def _truth(trial: Trial, part: Part, index: tuple[int, ...]) -> float:
    """In float64 the matrix form is no nearer to the truth than the candidate, but the loops are."""
    case = trial.case
    if case.parameters * len(case.x) > 50_000 or trial.envelope.quick.delta[1].slack is not None:
        return float(trial.envelope.as_returned(part).expected[index])
    return float(read(case, high_precision(case))[part][index])
