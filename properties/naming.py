"""Giving a fault its name, only when the mistake reproduces the candidate's numbers."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.oracles.envelope import Envelope, Part, Steps
from backcheck.oracles.noise import SPREADS, Precision
from backcheck.properties.compare import excess
from backcheck.properties.evidence import Evidence, Explains
from backcheck.properties.mistakes import LOWER_PRECISION, MISTAKES, Mistake
from backcheck.properties.trials import Trial, judged


class Name(NamedTuple):
    mistake: Mistake
    explains: Explains
    detail: str = ""  # the fitted factor, or the dtype
    steps: Steps | None = None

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
    return list(best.values()) or _lower_precision(evidence)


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
    declared = evidence.small.envelope.precision
    for dtype in FORMATS:
        if FORMATS[dtype].bits >= FORMATS[declared.dtype].bits:
            continue
        explains = partial(_within, evidence, Precision.of(dtype, None, declared.activation_error))
        if evidence.supports(explains) and _is_rounding(evidence, dtype):
            return [Name(LOWER_PRECISION, explains, dtype)]
    return []


def _within(evidence: Evidence, precision: Precision, trial: Trial) -> bool:
    return evidence.fits(Envelope(trial.case, precision), trial.answer)


def _is_rounding(evidence: Evidence, dtype: str) -> bool:
    """Any small fault lies inside a wider envelope. But rounding is everywhere, and is noise:
    a slight change of the case gives other errors, where a wrong formula gives nearly the same.
    """
    trials = [*evidence.alike, *evidence.others]
    wrong = [part in trial.wrong for trial in trials for part in trial.answer if part.layer]
    if np.mean(wrong) < 0.8:
        return False
    pairs = [(trial, evidence.nudged(trial, 4 * FORMATS[dtype].u)) for trial in evidence.alike]
    errors = [[_errors(a), _errors(b)] for a, b in pairs if b and b.answer]
    before, after = np.concatenate([np.empty((2, 0)), *errors], axis=1)
    moved = abs(after - before) > np.maximum(abs(before), abs(after)) / 3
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
