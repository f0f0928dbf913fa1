"""Telling rounding from a mistake, where a sum cancels and another algorithm may lose more to it.

Rounding changes when the inputs move a little, and a mistake does not.
"""

import math
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array, rounded
from backcheck.impl.operations.case import OperationCase
from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.operations.parts import KEPT, TIED, Part
from backcheck.oracles.rounding.noise import SPREADS
from backcheck.properties.engine.answers import Ask, Broken, Unsupported
from backcheck.properties.engine.compare import QUARTER, most
from backcheck.properties.engine.family import COSTLY
from backcheck.properties.engine.trials import Examiner, Trial
from backcheck.properties.operations.cases.values import conformed
from backcheck.properties.operations.declaration import Declaration

NUDGES, _FEW = 12, 4
_MOST = 32  # tolerances. A larger error comes from a narrower format, or from a mistake.
_MARGINAL = 1.5  # tolerances, which equal factors reach when each of their powers rounds alike
_SCATTERED = 0.01  # of a costly case's entries. If more are wrong, it is not worth asking again.
_CANCELS = 12  # times the tolerance of a single rounding


@np.errstate(all="ignore")
def is_noise(trial: Trial[OperationEnvelope], ask: Ask) -> bool:
    if (wrong := _excusable(trial)) is None:
        return False
    if trial.case.work > COSTLY and max(each.mean() for each in wrong.values()) > _SCATTERED:
        return False
    tolerances = {part: trial.envelope.band(part).tolerance for part in wrong}
    ratios: list[Array] = []
    for n in range(NUDGES):
        try:
            envelope = trial.family.envelope(nudged(trial.case, trial.family.declaration, n))
            answer = ask(envelope.case)
        except (Misuse, Broken, Unsupported):
            return False
        if not (envelope.settled and answer.keys() >= wrong.keys()):
            return False
        errors = (_errors(envelope, p, answer[p], tolerances[p])[wrong[p]] for p in wrong)
        ratios.append(np.concatenate(list(errors)))
        if n == _FEW - 1 and _lasting(ratios, 6) > 1:  # a plain mistake needs no more
            return False
    # Among many entries, some mean is several standard errors from zero by chance.
    errors_by_chance = 2 + math.sqrt(2 * math.log(len(ratios[0])))
    lasting = _lasting(ratios, errors_by_chance / NUDGES**0.5)
    return lasting < 0.8 and most(abs(np.array(ratios))) < 4 * _MOST


@np.errstate(all="ignore")
def error_persists(trial: Trial[OperationEnvelope], examiner: Examiner[Any, Any]) -> bool:
    """Whether the worst error stays much the same when the numbers move, as no sum's drift does."""
    if (part := next((p for p in trial.wrong if p.field not in (KEPT, TIED)), None)) is None:
        return False
    tolerance = trial.envelope.band(part).tolerance
    before = _errors(trial.envelope, part, trial.answer[part], tolerance).ravel()
    worst = np.argmax(abs(before))
    for n in range(_FEW):
        case = nudged(trial.case, examiner.declaration, n, 0.03)
        upstream = [rounded(g * (1.15 + n / 5), case.dtype) for g in case.upstreams]
        case = replace(case, upstream=upstream if case.several else upstream[0])
        again = examiner.trial(examiner.declared(partial(copy, case)))
        if not (again and part in again.answer):
            return False
        after = _errors(again.envelope, part, again.answer[part], tolerance).ravel()[worst]
        if not 2 / 3 < after / before[worst] / (1.15 + n / 5 if part.is_gradient else 1) < 3 / 2:
            return False
    return True


def _lasting(ratios: list[Array], deviations: float) -> float:
    """The largest mean error of an entry, less so many times its scatter."""
    return float(most(abs(np.mean(ratios, axis=0)) - deviations * np.std(ratios, axis=0)))


def _errors(envelope: OperationEnvelope, part: Part, returned: Array, tolerance: Array) -> Array:
    """Each over its tolerance."""
    error = envelope.as_judged(part, ..., returned) - envelope.screen(part).expected
    return np.atleast_1d(error / tolerance)


def _excusable(trial: Trial[OperationEnvelope]) -> dict[Part, Array] | None:
    """The wrong entries, if none is far wrong, and they cancel or are only just wrong."""
    envelope, wrong, cancels, worst = trial.envelope, {}, [], 0.0
    largest = max(most(abs(each.value)) for each in envelope.results.values())
    for part in trial.wrong:
        if part.field in (KEPT, TIED):
            return None
        size, tolerance = np.atleast_1d(*map(abs, envelope.band(part)))
        ratios = abs(_errors(envelope, part, trial.answer[part], tolerance))
        wrong[part], worst = ratios > 1, max(worst, most(ratios))
        if not (
            most(ratios) < _MOST and (ratios * tolerance < QUARTER * largest)[wrong[part]].all()
        ):
            return None
        cancels.append((tolerance > _CANCELS * SPREADS * envelope.precision.u * size)[wrong[part]])
    return wrong if worst < _MARGINAL or np.concatenate(cancels).mean() >= 0.5 else None


def nudged(
    case: OperationCase, declaration: Declaration, seed: int, share: float = 6e-5
) -> OperationCase:
    """Zeros, ties and the halves and whole numbers at which kinks lie stay as they are."""
    rng, share = np.random.default_rng(seed), max(share, 4 * FORMATS[case.dtype].u)
    pace, phase = rng.uniform(1e4, 2e4), rng.uniform(0, 7)

    def moved(array: Array) -> Array:
        x = array.astype(float)
        return np.where(
            2 * x % 1 == 0, x, x * (1 + share * np.sin(pace * np.frexp(abs(x))[0] + phase))
        )

    inputs = dict(case.inputs)
    for name in declaration.gradients:
        inputs[name] = conformed(moved(inputs[name]), declaration.inputs[name], case.dtype_of(name))
    upstream = [rounded(moved(g), case.dtype) for g in case.upstreams]
    return replace(case, inputs=inputs, upstream=upstream if case.several else upstream[0])
