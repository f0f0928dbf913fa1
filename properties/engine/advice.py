"""The `largest` or `compute` that accepts a fault. Each is first tried on the plan."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from backcheck.oracles.rounding.precision import COMPUTE, Precision
from backcheck.properties.engine.compare import relative_error
from backcheck.properties.engine.dealing import ROUND
from backcheck.properties.engine.digits import (
    FEWEST,
    MARGIN,
    accepts,
    as_bad,
    is_slight,
    right_digits,
)
from backcheck.properties.engine.family import TINY, Recipe
from backcheck.properties.engine.faults import LOWER_PRECISION, Fault
from backcheck.properties.engine.grouping import in_order, merged
from backcheck.properties.engine.ranges import onset, tamed
from backcheck.properties.engine.trials import Budget, Examiner, Trial

_ROOM = 0.9  # other seeds come a little closer to `largest` than this one did
_ALIKE = ("tf32", "float16", "bfloat16")  # formats that are easily taken for each other


class Adviser:
    def __init__(self, examiner: Examiner[Any, Any], seed: int, extreme: bool) -> None:
        self.examiner, self.seed, self.extreme = examiner, seed, extreme
        self.declared: Precision = examiner.declaration.precision

    def advised(self, faults: list[Fault]) -> list[Fault]:
        """The faults with their advice. Those that one `compute` accepts become one."""
        for named in [f for f in faults if f.mistake == LOWER_PRECISION and not f.narrow_sums]:
            faults = self._with_format(named, faults)
        faults = self._with_digits(faults)
        if large := [fault for fault in faults if fault.onset and fault.onset.large]:
            largest = self._largest(faults)
            for fault in large:
                fault.largest = largest
        return faults

    def _recipes(self, rounds: int, seconds: float, extreme: bool = False) -> Iterator[Recipe]:
        budget = Budget(self.examiner, (2 * rounds - 1) * ROUND, seconds)
        for recipe in islice(self.examiner.family.plan(self.seed, extreme), rounds * ROUND):
            if budget.spent:
                return
            yield recipe

    def _trial(self, recipe: Recipe, others: Sequence[Fault], **keys: Any) -> Trial[Any] | None:
        """Under a changed declaration, unless another fault would show there."""
        family = self.examiner.family
        envelope = type(family)(replace(family.declaration, **keys)).build(recipe)
        if envelope is None or any(f.needs.met_by(family.traits(envelope.case)) for f in others):
            return None
        return self.examiner.trial(envelope)

    def _with_format(self, named: Fault, faults: list[Fault]) -> list[Fault]:
        [name] = named.names
        others = [fault for fault in faults if fault.names and fault is not named]
        formats = dict.fromkeys([name.detail, *_ALIKE]) if name.detail in _ALIKE else [name.detail]
        coarser = (compute for compute in formats if COMPUTE[compute].u > self.declared.u)
        compute = next((each for each in coarser if self._format_holds(each, others)), None)
        if compute is None:
            named.names = []
            return faults
        as_dtype = name.as_dtype and compute == name.detail
        named.names = [name._replace(detail=compute, as_dtype=as_dtype)]
        return [fault for fault in faults if fault.names or fault.trial.broken]

    def _format_holds(self, compute: str, others: Sequence[Fault]) -> bool:
        precision = self.declared.computing_in(compute)
        largest = min(precision.largest, self.examiner.declaration.largest)
        for recipe in self._recipes(1, 5):
            trial = self._trial(recipe, others, precision=precision, largest=largest)
            if trial is None or not trial.wrong:
                continue
            # On large values any code may overflow. On tiny ones, float16 shows that it is no TF32.
            if not recipe.level or (compute != "float16" and trial.extent.smallest < TINY**2):
                return False
        return True

    def _with_digits(self, faults: list[Fault]) -> list[Fault]:
        slight = [f for f in faults if f.slight and not (f.convention or f.onset)]
        others = [fault for fault in faults if fault not in slight]
        if not slight:
            return faults
        digits = min(_shown_digits(fault.trial) for fault in slight)
        gross = [fault for fault in others if not fault.onset]
        for recipe in self._recipes(1, 10):
            trial = self._trial(recipe, gross, precision=replace(self.declared, digits=digits))
            if not (trial and trial.answer) or accepts(trial, digits + MARGIN):
                continue
            if fewer := right_digits(trial, digits):
                digits = fewer
            elif not recipe.level:  # on large values, it is a fault of range
                return faults
        return in_order([*others, replace(merged(slight), digits=digits)])

    def _largest(self, faults: Sequence[Fault]) -> float | None:
        largest = _short(_ROOM * min(f.onset.at for f in faults if f.onset and f.onset.large))
        others = [fault for fault in faults if not (fault.onset or fault.slight)]
        slight = any(fault.slight and not fault.onset for fault in faults)
        for recipe in self._recipes(2, 10, self.extreme):
            if largest < 1:
                break
            if not recipe.level and largest > 2 * self.declared.ordinary:
                continue
            trial = self._trial(recipe, others, largest=largest)
            if not (trial and trial.failed) or (slight and is_slight(trial)):
                continue
            calm = tamed(trial, self.examiner)
            if calm and not as_bad(calm, trial) and (found := onset(trial, self.examiner)).large:
                largest = _short(_ROOM * min(largest, found.at))
        return largest if largest >= 1 else None


def _shown_digits(trial: Trial[Any]) -> int:
    """No more than the error itself shows, unless an epsilon has met an output near 0."""
    envelope, digits = trial.envelope, right_digits(trial) or FEWEST
    sizes = [relative_error(trial.answer[part], envelope.as_returned(part)) for part in trial.wrong]
    shown = math.ceil(-math.log10(max(filter(None, sizes), default=1)))
    return shown if max(FEWEST, digits - 2) <= shown < digits else digits


def _short(value: float) -> float:
    """Rounded down to two digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{value // unit * unit:.2g}")
