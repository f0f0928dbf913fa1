"""Faults that are slight everywhere: to how many digits the results are right."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from backcheck.oracles.precision import COMPUTE
from backcheck.properties.build import Recipe, build
from backcheck.properties.compare import relative_error
from backcheck.properties.declare import declare
from backcheck.properties.faults import Fault, Needs
from backcheck.properties.plan import plan
from backcheck.properties.rounding import FEWEST, MARGIN, accepts, is_slight
from backcheck.properties.trials import Budget, Examiner, Trial


def right_digits(trial: Trial, most: int = 15) -> int | None:
    """The most digits that accept the answer with room to spare."""
    if not is_slight(trial):
        return None
    return next(n for n in range(most, FEWEST - 1, -1) if accepts(trial, n + MARGIN))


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
        if not (trial and trial.answer) or accepts(trial, digits + MARGIN):
            continue
        if fewer := right_digits(trial, digits):
            digits = fewer
        elif not recipe.level:  # on large values, it is a fault of range
            return None
    return digits


def confirmed_format(
    named: str, others: Sequence[Fault], examiner: Examiner, seed: int
) -> str | None:
    """The format under which a run passes: the named one, or one easily taken for it."""
    declared = examiner.declaration
    for compute in dict.fromkeys(
        [named, *(["tf32", "float16", "bfloat16"] * (named != "float32"))]
    ):
        if COMPUTE[compute].u <= declared.precision.u:
            continue
        declaration = declare(declared.given | {"compute": compute})
        budget = Budget(examiner, 200, 5)
        for recipe in islice(plan(declaration, seed), 200):
            envelope = None if budget.spent else build(recipe, declaration)
            if envelope is None or any(f.needs.met_by(Needs.of(envelope.case)) for f in others):
                continue
            if (
                (trial := examiner.trial(envelope))
                and trial.wrong
                and not _is_other_trouble(trial, recipe, compute)
            ):
                break
        else:
            return compute
    return None


def _is_other_trouble(trial: Trial, recipe: Recipe, compute: str) -> bool:
    """On large values any code may overflow. On tiny ones, float16 shows that it is no TF32."""
    return bool(recipe.level) and not (recipe.style == "scaled" and compute != "float16")
