"""Faults that are slight everywhere: to how many digits the results are right."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from backcheck.properties.build import build
from backcheck.properties.compare import relative_error
from backcheck.properties.faults import Fault, Needs
from backcheck.properties.plan import plan
from backcheck.properties.rounding import accepts
from backcheck.properties.trials import Budget, Examiner, Trial

FEWEST = 5  # digits. An error in the fourth is no longer slight.
_MARGIN = 0.5  # of a digit, so that the declaration holds for other seeds too


def right_digits(trial: Trial, most: int = 15) -> int | None:
    """The most digits that accept the answer with room to spare."""
    if not accepts(trial, FEWEST + _MARGIN):
        return None
    return next(n for n in range(most, FEWEST - 1, -1) if accepts(trial, n + _MARGIN))


def _shown_digits(trial: Trial) -> int:
    """No more than the error itself shows, unless an epsilon has met an output near 0."""
    envelope, digits = trial.envelope, right_digits(trial) or FEWEST
    sizes = [relative_error(trial.answer[part], envelope.as_returned(part)) for part in trial.wrong]
    shown = math.ceil(-math.log10(max(filter(None, sizes), default=1)))
    return shown if digits - 2 <= shown < digits and shown >= FEWEST else digits


def confirmed_digits(
    slight: Sequence[Fault], others: Sequence[Fault], examiner: Examiner, seed: int
) -> int | None:
    """The `compute` under which a run passes, as far as the slight faults go."""
    digits = min(_shown_digits(fault.trial) for fault in slight)
    budget = Budget(examiner, 200, 10)
    for recipe in islice(plan(examiner.declaration, seed), 200):
        if budget.spent:
            break
        precision = replace(examiner.declaration.precision, digits=digits)
        envelope = build(recipe, replace(examiner.declaration, precision=precision))
        if envelope is None or any(f.needs.met_by(Needs.of(envelope.case)) for f in others):
            continue
        trial = examiner.trial(envelope)
        if not (trial and trial.answer) or accepts(trial, digits + _MARGIN):
            continue
        if fewer := right_digits(trial, digits):
            digits = fewer
        elif not recipe.level:  # on large values, it is a fault of range
            return None
    return digits
