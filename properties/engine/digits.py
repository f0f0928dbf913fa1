"""To how many digits an answer is right."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.properties.engine.trials import Trial

FEWEST = 5  # digits. An error in the fourth is no longer slight.
MARGIN = 0.5  # of a digit, so that a declaration holds for other seeds too


def accepts(trial: Trial[Any], digits: float) -> bool:
    return trial.passes_under(replace(trial.envelope.precision, digits=digits))


def is_slight(trial: Trial[Any]) -> bool:
    return accepts(trial, FEWEST + MARGIN)


def right_digits(trial: Trial[Any], most: int = 15) -> int | None:
    """The most digits that accept the answer with room to spare."""
    if not is_slight(trial):
        return None
    return next(n for n in range(most, FEWEST - 1, -1) if accepts(trial, n + MARGIN))


def as_bad(trial: Trial[Any] | None, other: Trial[Any]) -> bool:
    """Whether the trial fails, and grossly if the other does."""
    return bool(trial and trial.failed and (not is_slight(trial) or is_slight(other)))


def printed_digits(trials: Sequence[Trial[Any]]) -> int:
    """The most significant digits that any of the answers' numbers has."""
    some = [array.ravel()[:50] for trial in trials for array in trial.answer.values()]
    printed = (np.format_float_scientific(abs(n)) for n in np.concatenate(some, dtype=float))
    return max(len(text.partition("e")[0].replace(".", "")) for text in printed)
