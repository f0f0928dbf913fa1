"""Giving a fault its name, only when the mistake reproduces the candidate's numbers."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial

import numpy as np

from backcheck.oracles.network.envelope import NetworkEnvelope, Part, Steps
from backcheck.oracles.rounding.envelope import Band
from backcheck.oracles.rounding.noise import SPREADS
from backcheck.properties.engine.compare import excess, inside
from backcheck.properties.engine.evidence import lower_precision
from backcheck.properties.engine.faults import Name
from backcheck.properties.engine.state import twin
from backcheck.properties.engine.trials import is_right, judged
from backcheck.properties.networks.aliases import NetworkExaminer, NetworkTrial
from backcheck.properties.networks.answers import turned
from backcheck.properties.networks.diagnosis.evidence import NetworkEvidence
from backcheck.properties.networks.diagnosis.mistakes import MISTAKES, NOT_CLEARED, SPECIFIC


@np.errstate(all="ignore")
def names(evidence: NetworkEvidence) -> list[Name]:
    """The mistakes that fit best. There are several only if they give the same numbers."""
    fitting = [
        name
        for name in _hypotheses(evidence)
        if evidence.supports(name.explains) and evidence.is_definite(name.explains)
    ]
    scores = [sum(map(name.explains, evidence.others)) for name in fitting]
    best: dict[str, Name] = {}
    for name, score in zip(fitting, scores):
        if score == max(scores):
            best.setdefault(name.id, name)
    specific_first = sorted(best.values(), key=lambda name: name.id not in SPECIFIC)
    return specific_first or lower_precision(evidence)


def _hypotheses(evidence: NetworkEvidence) -> Iterator[Name]:
    def name(id: str, steps: Steps, detail: str = "") -> Name:
        return Name(id, partial(_reproduces, evidence, steps), detail, partial(_overflows, steps))

    for mistake in MISTAKES.values():
        yield from (name(mistake.id, steps) for steps in mistake.variants())
    for factor, doubt in _factors(evidence.small):
        for steps in MISTAKES["constant_factor"].variants(factor=((factor, doubt),)):
            yield name("constant_factor", steps, f"c = {factor:.6g}")


def _overflows(steps: Steps, trial: NetworkTrial) -> bool:
    mistaken = NetworkEnvelope(trial.case, trial.envelope.precision, steps)
    return not judged(trial.family, mistaken, trial.answer).answer


def _reproduces(evidence: NetworkEvidence, steps: Steps, trial: NetworkTrial) -> bool:
    return evidence.fits(NetworkEnvelope(trial.case, trial.envelope.precision, steps), trial.answer)


def _factors(trial: NetworkTrial) -> Iterator[tuple[float, float]]:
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
    if not (doubt < 0.25 and 0 < abs(factor) < np.inf):
        return
    if abs(factor - 1) > 8 * doubt and abs(factor + 1) > doubt:
        if simple := float(Fraction(factor).limit_denominator(100)):
            yield simple, 0.0
        yield factor, doubt / SPREADS


def transposed(trial: NetworkTrial) -> list[Name]:
    """For a wrong shape: whether the gradients are right, but the other way round."""

    def explains(trial: NetworkTrial) -> bool:
        arrays = trial.broken and trial.broken.arrays
        return bool(arrays and is_right(trial.envelope, turned(arrays, ["weights"], trial.case)))

    return [Name("weight_gradient_transposed", explains)] if explains(trial) else []


@np.errstate(all="ignore")
def not_cleared(small: NetworkTrial, examiner: NetworkExaminer) -> list[Name]:
    """For a fault of state: whether each call adds its gradients onto the last call's."""
    like = partial(examiner.family.like, small.case, size=lambda n: 3, batch=lambda n: 2)
    envelopes = filter(None, [small.envelope, *(like((seed,)) for seed in range(3))])
    adds_on = all(_adds_on(envelope, examiner) for envelope in envelopes)
    return [Name(NOT_CLEARED.id, lambda trial: True)] if adds_on else []


def _adds_on(envelope: NetworkEnvelope, examiner: NetworkExaminer) -> bool:
    before, after = examiner.trial(twin(envelope, examiner)), examiner.trial(envelope)
    if not (before and after and before.answer and after.wrong):
        return False
    for part in (part for part in after.answer if part.is_gradient):
        old, new = (t.envelope.as_judged(part, ..., t.answer[part]) for t in (before, after))
        band, earlier = envelope.whole(part), before.envelope.whole(part)
        rounding = (
            SPREADS * envelope.precision.spread * len(envelope.case.x) * (abs(old) + abs(new))
        )
        added = Band(band.expected, band.tolerance + earlier.tolerance + rounding)
        if not (inside(new - old, added) or inside(new - earlier.expected, added)):
            return False
    return True
