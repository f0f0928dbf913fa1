"""Baselines: a correct candidate's own answers, to the bit."""

from typing import Any, NamedTuple

import numpy as np

from backcheck.files.stored import BASELINE
from backcheck.impl.dtypes import FORMATS, Array
from backcheck.impl.reading.documents import PathName
from backcheck.impl.words import count, plain
from backcheck.oracles.high_precision import high_precision
from backcheck.oracles.network.envelope import Part
from backcheck.properties.engine.trials import Trial
from backcheck.properties.networks.answers import read
from backcheck.replay.base import Replay
from backcheck.report import Finding
from backcheck.views.text import table


class _Change(NamedTuple):
    units: float  # in the last place
    number: int  # of the case
    trial: Trial[Any]
    part: Part
    place: tuple[int, ...]
    recorded: float


def changed_bits(old: Array, new: Array) -> Array:
    """As bits, 0 and −0 differ, and a NaN is a change."""
    changed: Array = np.asarray(old, float).view(np.int64) != np.asarray(new, float).view(np.int64)
    return changed


class Baseline(Replay):
    kind = BASELINE

    def __init__(self, path: PathName) -> None:
        super().__init__(path)
        self.largest: _Change | None = None
        self.lost: Finding | None = None
        self.entries = self.cases = self.wrong = 0

    def compare(self, index: int, trial: Trial[Any]) -> None:
        case, (recorded,) = self.rows[index]
        before = self.entries
        for part, old in trial.family.selected(recorded).items():
            if part in trial.answer:
                self._compare_part(index + 1, trial, part, old)
            elif not self.lost:
                message = (
                    f"Case {index + 1} of {plain(self.path)} has the {part.label},"
                    " which the candidate no longer gives."
                )
                self.lost = Finding("baseline", part.layer, None, message, case)
        if self.entries > before:
            self.cases += 1
            self.wrong += int(trial.failed)

    def _compare_part(self, number: int, trial: Trial[Any], part: Part, old: Array) -> None:
        new = trial.answer[part]
        if not (changed := changed_bits(old, new)).any():
            return
        self.entries += int(changed.sum())
        units = np.where(changed, _units_apart(old, new, trial.case.dtype), -1)
        if self.largest is None or units.max() > self.largest.units:
            worst = tuple(map(int, np.unravel_index(units.argmax(), units.shape)))
            self.largest = _Change(float(units.max()), number, trial, part, worst, old[worst])

    def findings(self, diagnosed: bool) -> list[Finding]:
        if self.largest is None:
            return [self.lost] if self.lost else []
        units, number, trial, part, place, old = self.largest
        new, truth = trial.answer[part][place], _truth(trial, part, place)
        was, now = abs(old - truth), abs(float(new) - truth)
        moved = "nearer to" if now < was else "as near to" if now == was else "farther from"
        correct = f"wrong in {count(self.wrong, 'case')}" if self.wrong else "still correct"
        amount = f"is {units:.3g} rounding {'unit' if units == 1 else 'units'} in the last place"
        if units > 2 ** FORMATS[trial.case.dtype].bits:
            amount = "leaves no digit as it was"
        opening = (
            f"{count(self.entries, 'number')} in {count(self.cases, 'case')} of {plain(self.path)}"
            f" changed. The new answers are {correct}. The largest change, in case {number},"
            f" {amount}, and is {moved} the truth."
        )
        size = abs(float(new) - old) / abs(old) if old else 1.0
        figures = {"recorded": old, "now": new, "true": truth}
        rows = [["entry", part.entry(place, trial.case)]]
        rows += [[name, repr(float(figure))] for name, figure in figures.items()]
        lines = [
            opening,
            "",
            *table(rows),
            f"  The relative change is {size:.2g}.",
            "",
            "If the change is meant, record the baseline again.",
        ]
        found = Finding("baseline", part.layer, None, "\n".join(lines), trial.case)
        found.size = float(size) if np.isfinite(size) else None
        return [found]


@np.errstate(all="ignore")
def _units_apart(old: Array, new: Array, dtype: str) -> Array:
    smaller = np.maximum(np.minimum(abs(old), abs(new)), FORMATS[dtype].tiny)
    last_place = np.ldexp(1.0, np.frexp(smaller)[1] - FORMATS[dtype].bits)
    units: Array = np.nan_to_num(abs(new - old) / last_place, nan=np.inf)
    return units


def _truth(trial: Trial[Any], part: Part, index: tuple[int, ...]) -> float:
    """In float64 only the loops, in high precision, are nearer the truth than the candidate."""
    case = trial.case
    if trial.family.format > 1 or case.work > 50_000 or trial.envelope.on_kink:
        return float(trial.envelope.as_returned(part).expected[index])
    return float(read(case, high_precision(case))[part][index])
