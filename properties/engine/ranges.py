"""For a fault of range: whether ordinary values are right, and where the trouble begins."""

import math
from collections.abc import Callable
from typing import Any

from backcheck.properties.engine.compare import excess, most
from backcheck.properties.engine.digits import as_bad
from backcheck.properties.engine.family import TINY, E
from backcheck.properties.engine.faults import Onset
from backcheck.properties.engine.trials import Examiner, Trial

_CALM = 3.0  # no sound formula overflows here
_RAISED = 0.05  # what a tiny input becomes
_CLEARLY = 4  # tolerances. Any change of a case may end a failure that is only just one.


def may_be_range(trial: Trial[Any]) -> bool:
    """Whether its values are beyond the ordinary, or large enough to have overflowed."""
    if trial.hung:
        return False
    if trial.extent.large or _overflowed(trial):
        return True
    if not trial.extent.tiny:
        return False
    errors = (most(excess(trial.answer[p], trial.envelope.as_returned(p))) for p in trial.wrong)
    return bool(trial.broken) or not all(error < _CLEARLY for error in errors)


def _overflowed(trial: Trial[Any]) -> bool:
    return (
        bool(trial.non_finite) and not trial.envelope.on_kink and trial.extent.largest > 2 * _CALM
    )


def _calm_limit(trial: Trial[Any]) -> float:
    if _overflowed(trial) and not trial.extent.large:
        return _CALM
    largest: float = trial.family.declaration.largest
    return largest


def tamed(trial: Trial[E], examiner: Examiner[Any, E]) -> Trial[E] | None:
    """The trial of the nearest case with ordinary values, or else of another of its shape."""
    near = examiner.family.clipped(trial.case, _calm_limit(trial), _RAISED, ordinary=True)
    return examiner.trial(near or examiner.family.like(trial.case, (0,)))


def onset(trial: Trial[E], examiner: Examiner[Any, E]) -> Onset:
    """For a trial that fails, though it passes once tamed."""

    def fails(largest: float, floor: float = 0, ordinary: bool = False) -> bool:
        envelope = examiner.family.clipped(trial.case, largest, floor, ordinary)
        return as_bad(examiner.trial(envelope), trial)

    extent = trial.extent
    if not fails(_calm_limit(trial), ordinary=True) and (extent.large or _overflowed(trial)):
        return Onset(True, _bisected(fails, 1, max(1, extent.largest)))
    least = min(extent.smallest, TINY)
    return Onset(False, _bisected(lambda floor: fails(math.inf, floor), TINY, least))


def _bisected(fails: Callable[[float], bool], passing: float, failing: float) -> float:
    for _ in range(12):
        middle = math.sqrt(passing) * math.sqrt(failing)
        passing, failing = (passing, middle) if fails(middle) else (middle, failing)
    return failing
