"""Whether an answer depends on earlier calls, or on chance."""

import random
from typing import Any

import numpy as np

from backcheck.oracles.rounding.envelope import Band
from backcheck.properties.engine.compare import inside
from backcheck.properties.engine.family import COSTLY, E
from backcheck.properties.engine.trials import Examiner, Trial

_UNSEEN_SHAPES = 6
_REORDERED = 32  # rounding units by which wrong numbers may differ, if summed in another order


@np.errstate(all="ignore")
def differ(a: Trial[E], b: Trial[E]) -> bool:
    """By more than rounding: sound code may add in another order at each call."""
    if not a.answer or not b.answer or (a.passed and b.passed):
        return False
    if a.passed or b.passed or a.answer.keys() != b.answer.keys():
        return True
    for part in a.wrong:
        first, second = a.answer[part], b.answer[part]
        if not np.array_equal(first, second, equal_nan=True):
            reordered = _REORDERED * a.envelope.precision.spread * abs(first)
            if not inside(
                second, Band(first, 2 * a.envelope.as_returned(part).tolerance + reordered)
            ):
                return True
    return False


def twin(envelope: E, examiner: Examiner[Any, E], seed: int = 0) -> E | None:
    """The same shapes and functions, with other numbers."""
    return examiner.family.like(envelope.case, (seed, 1))


def depends_on_history(trial: Trial[E], examiner: Examiner[Any, E]) -> bool:
    """For a trial whose numbers were wrong."""
    envelope, case, like = trial.envelope, trial.case, examiner.family.like
    asked_before = any(examiner.shapes[shape] > 1 for shape in case.shapes)

    def repeats() -> bool:
        again = examiner.trial(envelope)
        return not (again and differ(trial, again))

    if not repeats():
        return True
    if case.work > COSTLY:
        return False
    larger, longer = like(case, (0,), size=lambda n: n + 1), like(case, (0,), batch=lambda n: n + 1)
    for between in (larger, longer, twin(envelope, examiner)):
        examiner.trial(between)
        if not repeats():
            return True
    return asked_before and _remembers_shapes(trial, examiner)


def _remembers_shapes(trial: Trial[E], examiner: Examiner[Any, E]) -> bool:
    """A cache keyed by shape repeats itself, but is right only the first time it meets a shape."""
    rng = random.Random(examiner.calls)
    for seed in range(_UNSEEN_SHAPES):
        unseen = examiner.family.like(trial.case, (seed,), size=lambda n: rng.randint(10, 40))
        first = examiner.trial(unseen)
        second = first and first.passed and examiner.trial(twin(first.envelope, examiner, seed))
        if not (second and second.wrong):
            return False
    return True


def after_others(envelope: E, examiner: Examiner[Any, E]) -> Trial[E] | None:
    """A wrong trial of the case, asked after another of its shape and then after itself."""
    examiner.trial(twin(envelope, examiner))
    trials = (examiner.trial(envelope) for _ in range(3))
    return next((trial for trial in trials if trial and trial.wrong), None)
