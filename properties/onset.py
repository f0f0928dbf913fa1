"""For a fault of range: whether ordinary values are right, and where the trouble begins."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from backcheck.impl.case import Case
from backcheck.impl.misuse import Misuse
from backcheck.oracles.envelope import Envelope
from backcheck.properties import edits
from backcheck.properties.build import build
from backcheck.properties.compare import excess
from backcheck.properties.faults import Fault, Needs, Onset
from backcheck.properties.plan import plan
from backcheck.properties.ranges import (
    EXTREME,
    TINY,
    Scope,
    has_exponential_residual,
    has_tiny,
    in_range,
    is_softmax,
    magnitude,
    q_limits,
)
from backcheck.properties.rounding import as_bad, is_slight
from backcheck.properties.trials import Budget, Examiner, Trial

_CALM = 3.0  # no sound formula overflows here
_MARGIN = 0.9  # other seeds come a little closer to `largest` than this one did


def may_be_range(trial: Trial) -> bool:
    """Whether its values are beyond the ordinary, or large enough to have overflowed."""
    if trial.broken and trial.broken.equation == "timeout":
        return False
    if not in_range(trial.envelope, Scope(trial.envelope.precision, math.inf)) or _overflowed(
        trial
    ):
        return True
    # Any change of a case may end a failure that is only just one.
    return has_tiny(trial.case) and (
        not trial.wrong
        or not all(
            excess(trial.answer[p], trial.envelope.as_returned(p)).max() < 4 for p in trial.wrong
        )
    )


def _overflowed(trial: Trial) -> bool:
    finite = all(np.isfinite(array).all() for array in trial.answer.values())
    steps = trial.envelope.quick
    return not finite and steps.delta[1].slack is None and magnitude(steps) > 2 * _CALM


def _calm_scope(trial: Trial, examiner: Examiner) -> Scope:
    scope = examiner.declaration.scope()
    ordinary = in_range(trial.envelope, scope)
    return scope._replace(largest=_CALM) if ordinary and _overflowed(trial) else scope


def tamed(trial: Trial, examiner: Examiner) -> Trial | None:
    """The trial of the nearest case with ordinary values, or else of another of its shape."""
    case, scope = trial.case, _calm_scope(trial, examiner)
    if near := _tried(lambda: _within(_raised(case, 0.05), scope), examiner, scope):
        return near
    return examiner.trial(next(edits.refilled(lambda: case, examiner.declaration), None))


def onset(trial: Trial, examiner: Examiner) -> Onset:
    """For a trial that fails, though it passes once tamed."""
    case, scope = trial.case, _calm_scope(trial, examiner)
    calmer = _tried(lambda: _within(case, scope), examiner, scope)
    if not in_range(trial.envelope, scope) and not as_bad(calmer, trial):
        return Onset(True, _least_failing(trial, examiner))

    def fails(exponent: float) -> bool:
        found = _tried(lambda: _raised(case, 10**-exponent), examiner)
        return as_bad(found, trial)

    arrays = [case.x, *(layer.weights for layer in case.layers)]
    least = min(float(abs(array[array != 0]).min(initial=TINY)) for array in arrays)
    return Onset(False, 10 ** -_bisected(fails, -math.log10(TINY), -math.log10(least)))


def accepted_largest(
    faults: Sequence[Fault], examiner: Examiner, seed: int, extreme: bool
) -> float | None:
    """A `largest` under which a run passes, as far as the faults of large values go."""
    largest = _short(_MARGIN * min(f.onset.at for f in faults if f.onset and f.onset.large))
    others = [fault.needs for fault in faults if not (fault.onset or fault.slight)]
    slight = any(fault.slight and not fault.onset for fault in faults)
    budget = Budget(examiner, 600, 10)
    for recipe in islice(plan(examiner.declaration, seed, extreme), 400):
        if budget.spent or largest < 1:
            break
        declaration = replace(examiner.declaration, largest=largest)
        if not recipe.level and largest > 2 * declaration.scope().limit:
            continue
        trial = examiner.trial(build(recipe, declaration))
        if not (trial and trial.failed) or any(n.met_by(Needs.of(trial.case)) for n in others):
            continue
        if slight and is_slight(trial):
            continue
        calm = tamed(trial, examiner)
        if calm and not as_bad(calm, trial) and (found := onset(trial, examiner)).large:
            largest = _short(_MARGIN * min(largest, found.at))
    return largest if largest >= 1 else None


def _least_failing(trial: Trial, examiner: Examiner) -> float:
    def fails(exponent: float) -> bool:
        scope = Scope(trial.envelope.precision, math.exp(exponent), EXTREME)
        found = _tried(lambda: _within(trial.case, scope), examiner)
        return as_bad(found, trial)

    return math.exp(_bisected(fails, 0, math.log(max(1, magnitude(trial.envelope.quick)))))


def _bisected(fails: Callable[[float], bool], passing: float, failing: float) -> float:
    for _ in range(12):
        middle = (passing + failing) / 2
        passing, failing = (passing, middle) if fails(middle) else (middle, failing)
    return failing


def _short(value: float) -> float:
    """Rounded down to two digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{value // unit * unit:.2g}")


def _tried(
    make: Callable[[], Case], examiner: Examiner, scope: Scope | None = None
) -> Trial | None:
    try:
        envelope: Envelope = examiner.envelope(make())
    except Misuse:
        return None
    roomy = scope and scope._replace(largest=scope.largest * 1.05)  # for rounding to the dtype
    return examiner.trial(envelope) if roomy is None or in_range(envelope, roomy) else None


def _raised(case: Case, floor: float) -> Case:
    """With each tiny input and weight at least `floor` in size."""

    def lift(array: np.ndarray) -> np.ndarray:
        return np.where(abs(array) < min(floor, TINY), np.sign(array) * floor, array)

    layers = [replace(layer, weights=lift(layer.weights)) for layer in case.layers]
    return replace(case, x=lift(case.x), layers=layers)


@np.errstate(all="ignore")
def _within(case: Case, scope: Scope) -> Case:
    """With its numbers clipped, and each unit scaled down, as far as the scope asks."""
    r = x = np.clip(case.x.astype(float), -scope.limit, scope.limit)
    layers = []
    for k, (layer, f) in enumerate(zip(case.layers, case.functions()[0]), 1):
        loss = case.loss if k == len(case.layers) else None
        w, b = (np.clip(a, -scope.limit, scope.limit) for a in (layer.weights, layer.biases))
        low, high = q_limits(layer.activation, loss, len(b), scope)
        q = r @ w.T + b
        fit = 1 / np.maximum(1, np.maximum(q.max(axis=0) / high, q.min(axis=0) / low))
        if is_softmax(layer.activation, loss):  # its units keep their order
            fit[:] = fit.min()
        layers.append(replace(layer, weights=w * fit[:, None], biases=b * fit))
        r = f(q * fit)
    y = case.y
    if has_exponential_residual(case.loss):
        y = np.clip(y, r - scope.exp_limit, r + scope.exp_limit)
    return replace(case, x=x, layers=layers, y=y)
