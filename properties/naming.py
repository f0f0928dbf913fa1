"""Giving a fault its name, only when the mistake reproduces the candidate's numbers."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from backcheck.impl.dtypes import FORMATS, rounded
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
        return not judged(
            Envelope(trial.case, trial.envelope.precision, self.steps), trial.answer
        ).answer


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
    """Any small fault lies inside a wider envelope. Rounding is everywhere, and has no sign."""
    trials = [*evidence.alike, *evidence.others]
    gradients = [(trial, part) for trial in trials for part in trial.answer if part.layer]
    if all((rounded(t.answer[part], dtype) == t.answer[part]).all() for t, part in gradients):
        return True
    if sum(part in trial.wrong for trial, part in gradients) < 0.8 * len(gradients):
        return False
    expected = np.concatenate(
        [t.envelope.as_returned(part).expected.ravel() for t, part in gradients]
    )
    error = np.concatenate([t.answer[part].ravel() for t, part in gradients]) - expected
    error, expected = error[expected != 0], expected[expected != 0]
    typical = np.median(abs(error / expected)) / FORMATS[dtype].u
    signs = (np.mean(error > 0) - np.mean(error < 0), np.mean(np.sign(error * expected)))
    return bool(0.02 < typical < 20 and max(map(abs, signs)) < 0.6)


def transposed(trial: Trial) -> list[Name]:
    """For a wrong shape: whether the gradients are right, but the other way round."""

    def explains(trial: Trial) -> bool:
        turned = trial.broken and trial.broken.turned
        return bool(turned and judged(trial.envelope, turned).passed)

    return [Name(MISTAKES["weight_gradient_transposed"], explains)] * explains(trial)
