"""Points at which a framework's own derivative is only one of several that are right."""

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.operations.parts import GRADIENT, KEPT, OUTPUT, Part
from backcheck.oracles.rounding.envelope import Band
from backcheck.oracles.rounding.noise import LEAST_SPREAD
from backcheck.oracles.tape.step import Step, replayed
from backcheck.properties.engine.compare import inside, most
from backcheck.properties.engine.family import COSTLY
from backcheck.properties.engine.trials import Trial
from backcheck.properties.operations.opinions import confirmed

_APART = 1e-10  # how far equal numbers are moved
_JUMP = 1e-5  # a change of more than this share then comes from a kink
_PAIRS = 3  # of opposite moves


def is_convention(trial: Trial[OperationEnvelope]) -> bool:
    envelope = trial.envelope
    if trial.non_finite or any(part.field in (KEPT, OUTPUT) for part in trial.wrong):
        return False
    # On a pole, PyTorch gives a clamped logarithm a slope that the clamp does not have.
    if envelope.doubts.on_pole and not confirmed(envelope, trial.family.declaration):
        return True
    return trial.case.work <= COSTLY and _shares_a_tie(trial)


@np.errstate(all="ignore")
def _shares_a_tie(trial: Trial[OperationEnvelope]) -> bool:
    """Whether a framework's own step is on a kink, and the answer's shares make up the whole."""
    envelope = trial.envelope
    opaque = [step for step in envelope.steps if step.op == "opaque"]
    parts = [Part(GRADIENT, name) for name in envelope.wanted]
    if not (opaque and trial.answer.keys() >= set(parts)):
        return False
    untied = _untied(envelope)
    if not any(
        most(abs(values[step] - step.value)) > _JUMP * most(abs(values[step]) + abs(step.value))
        for values in untied
        for step in opaque
    ):
        return False
    by_value = envelope.by_value
    wholes = np.array([by_value([each[envelope.results[p]] for p in parts]) for each in untied])
    got = by_value([envelope.as_judged(p, ..., trial.answer[p]) for p in parts])
    sizes = by_value([abs(untied[0][envelope.results[p]]) for p in parts])
    room = max(_JUMP, 32 * envelope.precision.u) * (sizes + sizes.mean())
    is_fixed = np.ptp(wholes, axis=0) <= room
    return inside(np.where(is_fixed, got, wholes[0]), Band(wholes[0], 2 * room + LEAST_SPREAD))


def _untied(envelope: OperationEnvelope) -> list[dict[Step, Array]]:
    """The tape's values at a few points nearby, where no two inputs are equal and none is zero."""
    assert envelope.tape
    rng, found = np.random.default_rng(0), []
    inputs = [envelope.tape.inputs[name] for name in envelope.wanted]
    for _ in range(_PAIRS):
        moves = {x: _APART * (abs(x.value) + 1e-3) * rng.normal(size=x.shape) for x in inputs}
        for sign in (1, -1):
            found.append(replayed(envelope.steps, {x: x.value + sign * moves[x] for x in inputs}))
    return found
