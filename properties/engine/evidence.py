"""Fresh, general cases, on which an explanation of a small case must hold as well."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, Generic

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array, rounded
from backcheck.oracles.rounding.envelope import Answer
from backcheck.oracles.rounding.precision import COMPUTE, Precision
from backcheck.properties.engine.compare import excess, most
from backcheck.properties.engine.digits import accepts, printed_digits
from backcheck.properties.engine.family import D, E
from backcheck.properties.engine.faults import LOWER_PRECISION, Explains, Name
from backcheck.properties.engine.trials import Examiner, Trial, is_right


class Evidence(ABC, Generic[D, E]):
    def __init__(self, small: Trial[E], examiner: Examiner[D, E]) -> None:
        self.small, self.examiner = small, examiner

    @abstractmethod
    def trials(self, alike: bool) -> Iterator[Trial[E]]: ...

    @abstractmethod
    def nudged(self, case: Any, by: float) -> Any:
        """The case with each input changed by about that share of itself."""

    def matters(self, answer: Answer) -> Answer:
        """The parts that an explanation must reproduce."""
        return answer

    @cached_property
    def alike(self) -> list[Trial[E]]:
        """With the small case's own functions, so that no other fault gets in the way."""
        return list(self.trials(alike=True))

    @cached_property
    def others(self) -> list[Trial[E]]:
        """With other functions, which tell apart mistakes that agree on plain ones."""
        return list(self.trials(alike=False))

    def supports(self, explains: Explains) -> bool:
        if not (explains(self.small) and all(map(explains, self.alike))):
            return False
        if not any(trial.failed for trial in self.alike):
            return False
        return 2 * sum(trial.passed or explains(trial) for trial in self.others) >= len(self.others)

    def fits(self, envelope: E, answer: Answer) -> bool:
        return is_right(envelope, self.matters(answer))

    def is_definite(self, explains: Explains) -> bool:
        """A mistake whose envelope is so loose that it holds the truth too proves nothing."""

        def truth(trial: Trial[E]) -> Trial[E]:
            answer = {part: trial.envelope.as_returned(part).expected for part in trial.answer}
            return Trial(trial.family, trial.envelope, answer)

        return not all(explains(truth(trial)) for trial in [self.small, *self.alike])


@np.errstate(all="ignore")
def lower_precision(evidence: Evidence[Any, Any]) -> list[Name]:
    """The narrower format whose rounding the errors are, if there is one."""
    declared, trials = evidence.small.envelope.precision, [evidence.small, *evidence.alike]
    printed = printed_digits(trials)
    if printed < 16 and all(accepts(trial, printed - 1) for trial in trials):
        return []  # short printing explains it, and no format
    for compute in ("float32", "float16", "tf32", "bfloat16"):
        if COMPUTE[compute].u <= declared.u:
            continue
        if all(accepts(trial, math.log10(1500 / COMPUTE[compute].u)) for trial in trials):
            return []  # 300 times too good for this format
        # TF32 is as coarse as float16, but its results keep all of a float32's bits.
        stored = compute in FORMATS and _fit_in(compute, trials)
        if compute == "float16" and not stored:
            continue
        precision = declared.computing_in(compute)
        if compute == "tf32" and _needs_much_of(precision, trials):
            continue  # bfloat16 is only four times as coarse
        explains = partial(_within, evidence, precision)
        if evidence.supports(explains) and _is_rounding(evidence, compute):
            return [
                Name(LOWER_PRECISION, explains, compute, as_dtype=stored or compute == "float32")
            ]
    return []


def _needs_much_of(precision: Precision, trials: list[Trial[Any]]) -> bool:
    envelopes = [trial.family.envelope(trial.case, precision) for trial in trials]
    return any(
        most(excess(got, envelope.as_returned(part))) > 0.4
        for trial, envelope in zip(trials, envelopes)
        for part, got in trial.answer.items()
    )


def _fit_in(dtype: str, trials: list[Trial[Any]]) -> bool:
    gradients = [a for trial in trials for part, a in trial.answer.items() if part.is_gradient]
    return all((rounded(array, dtype) == array).all() for array in gradients)


def _within(evidence: Evidence[Any, Any], precision: Precision, trial: Trial[Any]) -> bool:
    return evidence.fits(trial.family.envelope(trial.case, precision), trial.answer)


def _is_rounding(evidence: Evidence[Any, Any], compute: str) -> bool:
    """Any small fault lies inside a wider envelope. But rounding is widespread, and is noise:
    a slight change of the case gives other errors, where a wrong formula gives nearly the same.
    """
    trials, examiner = [*evidence.alike, *evidence.others], evidence.examiner
    wrong = [part in t.wrong for t in trials for part in t.answer if part.is_gradient]
    if np.mean(wrong) < 0.4:
        return False
    errors = [np.empty((2, 0))]
    for trial in evidence.alike:
        case = evidence.nudged(trial.case, 4 * COMPUTE[compute].u)
        if (again := examiner.trial(examiner.family.envelope(case))) and again.answer:
            errors.append(np.array([_errors(trial), _errors(again)]))
    before, after = np.concatenate(errors, axis=1)
    share = 1 / 10 if compute == "tf32" else 1 / 3  # cutting off is biased, so less of it is noise
    moved = abs(after - before) > np.maximum(abs(before), abs(after)) * share
    return bool(moved.sum() > np.count_nonzero(before) / 2)


def _errors(trial: Trial[Any]) -> Array:
    """Of the gradients, with 0 for each entry that is right."""
    bands = {part: trial.envelope.as_returned(part) for part in trial.answer if part.is_gradient}
    errors = [
        np.where(excess(trial.answer[part], band) > 1, trial.answer[part] - band.expected, 0)
        for part, band in bands.items()
    ]
    return np.concatenate(errors, None)
