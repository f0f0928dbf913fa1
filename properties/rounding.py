"""What an answer's own numbers say about its digits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backcheck.oracles.envelope import Envelope
from backcheck.properties.trials import Trial, judged

FEWEST = 5  # digits. An error in the fourth is no longer slight.
MARGIN = 0.5  # of a digit, so that a declaration holds for other seeds too


def accepts(trial: Trial, digits: float) -> bool:
    precision = replace(trial.envelope.precision, digits=digits)
    return bool(trial.answer) and judged(Envelope(trial.case, precision), trial.answer).passed


def is_slight(trial: Trial) -> bool:
    return accepts(trial, FEWEST + MARGIN)


def as_bad(trial: Trial | None, other: Trial) -> bool:
    """Whether the trial fails, and grossly if the other does."""
    return bool(trial and trial.failed and (not is_slight(trial) or is_slight(other)))


def printed_digits(trials: Sequence[Trial]) -> int:
    """The most significant digits that any of the answers' numbers has."""
    numbers = np.concatenate(
        [a.ravel()[:50] for t in trials for a in t.answer.values()], dtype=float
    )
    mantissas = (np.format_float_scientific(abs(n), trim="-").partition("e")[0] for n in numbers)
    return max(len(mantissa.replace(".", "")) for mantissa in mantissas)
