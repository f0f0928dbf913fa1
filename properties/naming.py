"""Giving a fault its name, only when the mistake reproduces the candidate's numbers."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array, rounded
from backcheck.oracles.envelope import Envelope, Part, Steps
from backcheck.oracles.noise import SPREADS
from backcheck.oracles.precision import COMPUTE, Precision
from backcheck.properties.compare import excess
from backcheck.properties.evidence import Evidence, Explains
from backcheck.properties.mistakes import LOWER_PRECISION, MISTAKES, SPECIFIC, Mistake
from backcheck.properties.rounding import accepts, printed_digits
from backcheck.properties.trials import Trial, judged


class Name(NamedTuple):
    mistake: Mistake
    explains: Explains
    detail: str = ""  # the fitted factor, or the dtype
    steps: Steps | None = None
    stored: bool = False  # whether the narrower dtype could be declared as such

    def overflows(self, trial: Trial) -> bool:
        """Whether the mistake itself leads out of the dtype's range on this case."""
        if self.steps is None:
            return False
        mistaken = Envelope(trial.case, trial.envelope.precision, self.steps)
        return not judged(mistaken, trial.answer).answer


@np.errstate(all="ignore")
def names(evidence: Evidence) -> list[Name]:
    """The mistakes that fit best. There are several only if they give the same numbers."""
    fitting = [
        name
        for name in _hypotheses(evidence)
        if evidence.supports(name.explains) and _is_definite(evidence, name)
    ]
    scores = [sum(map(name.explains, evidence.others)) for name in fitting]
    best: dict[str, Name] = {}
    for name, score in zip(fitting, scores):
        if score == max(scores):
            best.setdefault(name.mistake.id, name)
    specific_first = sorted(best.values(), key=lambda name: name.mistake.id not in SPECIFIC)
    return specific_first or _lower_precision(evidence)


def _hypotheses(evidence: Evidence) -> Iterator[Name]:
    for mistake in MISTAKES.values():
        for steps in mistake.variants():
            yield Name(mistake, partial(_reproduces, evidence, steps), "", steps)
    for factor, doubt in _factors(evidence.small):
        scaled = MISTAKES["constant_factor"]
        for steps in scaled.variants(factor=((factor, doubt),)):
            yield Name(scaled, partial(_reproduces, evidence, steps), f"c = {factor:.6g}", steps)


def _reproduces(evidence: Evidence, steps: Steps, trial: Trial) -> bool:
    return evidence.fits(Envelope(trial.case, trial.envelope.precision, steps), trial.answer)


def _is_definite(evidence: Evidence, name: Name) -> bool:
    """A mistake whose envelope is loose enough to hold the true gradients too proves nothing."""

    def truth(trial: Trial) -> Trial:
        answer = {part: trial.envelope.as_returned(part).expected for part in trial.answer}
        return Trial(trial.envelope, answer)

    return not all(name.explains(truth(trial)) for trial in [evidence.small, *evidence.alike])


def _factors(trial: Trial) -> Iterator[tuple[float, float]]:
    """The factor on the sharpest entry, as a simple fraction and as measured, with its doubt."""
    part = Part("weights", len(trial.case.layers))
    band = trial.envelope.whole(part)
    sharpness = np.nan_to_num(excess(0 * band.expected, band))
    index = np.unravel_index(sharpness.argmax(), sharpness.shape)
    factor = float(
        trial.envelope.as_judged(part, ..., trial.answer[part])[index] / band.expected[index]
    )
    doubt = float(1 / sharpness[index])
    # Near 1 the factor would fit any small error, and 0 any code that returns nothing.
    if (
        doubt < 0.25
        and 0 < abs(factor) < np.inf
        and abs(factor - 1) > 8 * doubt
        and abs(factor + 1) > doubt
    ):
        simple = float(Fraction(factor).limit_denominator(100))
        yield from [(simple, 0.0)] * (simple != 0) + [(factor, doubt / SPREADS)]


def _lower_precision(evidence: Evidence) -> list[Name]:
    declared, trials = evidence.small.envelope.precision, [evidence.small, *evidence.alike]
    printed = printed_digits(trials)
    if printed < 16 and all(accepts(trial, printed - 1) for trial in trials):
        return []  # short printing explains it, and no format
    for compute in ("float32", "float16", "tf32", "bfloat16"):
        if COMPUTE[compute].u <= declared.u:
            continue
        if all(accepts(trial, math.log10(1500 / COMPUTE[compute].u)) for trial in trials):
            return []  # far too good for this format
        # TF32 is as coarse as float16, but its results keep all of a float32's bits.
        stored = compute in FORMATS and _fit_in(compute, trials)
        if compute == "float16" and not stored:
            continue
        precision = Precision.of(declared.dtype, None, declared.activation_error, compute)
        explains = partial(_within, evidence, precision)
        if compute == "tf32" and _needs_much_of(precision, trials):
            continue  # bfloat16 is only four times as coarse
        if evidence.supports(explains) and _is_rounding(evidence, compute):
            return [Name(LOWER_PRECISION, explains, compute, stored=stored or compute == "float32")]
    return []


def _needs_much_of(precision: Precision, trials: list[Trial]) -> bool:
    envelopes = [Envelope(trial.case, precision) for trial in trials]
    return any(
        excess(got, envelope.as_returned(part)).max() > 0.4
        for trial, envelope in zip(trials, envelopes)
        for part, got in trial.answer.items()
    )


def _fit_in(dtype: str, trials: list[Trial]) -> bool:
    gradients = [a for trial in trials for part, a in trial.answer.items() if part.layer]
    return all((rounded(array, dtype) == array).all() for array in gradients)


def _within(evidence: Evidence, precision: Precision, trial: Trial) -> bool:
    return evidence.fits(Envelope(trial.case, precision), trial.answer)


def _is_rounding(evidence: Evidence, dtype: str) -> bool:
    """Any small fault lies inside a wider envelope. But rounding is everywhere, and is noise:
    a slight change of the case gives other errors, where a wrong formula gives nearly the same.
    """
    trials = [*evidence.alike, *evidence.others]
    wrong = [part in trial.wrong for trial in trials for part in trial.answer if part.layer]
    if np.mean(wrong) < 0.4:
        return False
    pairs = [(trial, evidence.nudged(trial, 4 * COMPUTE[dtype].u)) for trial in evidence.alike]
    errors = [[_errors(a), _errors(b)] for a, b in pairs if b and b.answer]
    before, after = np.concatenate([np.empty((2, 0)), *errors], axis=1)
    share = 1 / 10 if dtype == "tf32" else 1 / 3  # cutting off is biased, so less of it is noise
    moved = abs(after - before) > np.maximum(abs(before), abs(after)) * share
    return bool(moved.sum() > np.count_nonzero(before) / 2)


def _errors(trial: Trial) -> Array:
    """Of the gradients, with 0 for each entry that is right."""
    bands = {part: trial.envelope.as_returned(part) for part in trial.answer if part.layer}
    errors = [
        np.where(excess(trial.answer[part], band) > 1, trial.answer[part] - band.expected, 0)
        for part, band in bands.items()
    ]
    return np.concatenate(errors, None)


def transposed(trial: Trial) -> list[Name]:
    """For a wrong shape: whether the gradients are right, but the other way round."""

    def explains(trial: Trial) -> bool:
        turned = trial.broken and trial.broken.turned
        return bool(turned and judged(trial.envelope, turned).passed)

    return [Name(MISTAKES["weight_gradient_transposed"], explains)] * explains(trial)
