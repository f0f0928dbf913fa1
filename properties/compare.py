"""The one comparison, and how much it could have seen."""

from typing import NamedTuple

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.oracles.envelope import ROWS_BLOCK, Band, Envelope, Part
from backcheck.properties.answers import Answer


class OutOfRange(Exception):
    """The true result is not finite in the case's dtype, so no answer can be judged."""


class Resolution(NamedTuple):
    """Relative errors in the first layer's weight gradient that the tolerance would not hide."""

    best: float  # of the sharpest entry, which is what catches an error in all of them
    typical: float  # of the median entry


def excess(got: Array | float, band: Band) -> Array:
    """Each entry's error over its tolerance. NaN is never at most 1, so ask `<= 1`."""
    ratio: Array = abs(got - band.expected)
    ratio /= band.tolerance
    return ratio


def inside(got: Array, band: Band) -> bool:
    return bool(_most(excess(got, band)) <= 1 and _most(band.tolerance) < np.inf)


def _most(array: Array) -> float:
    most: float = np.maximum.reduce(array, None)
    return most


@np.errstate(all="ignore")
def wrong_parts(envelope: Envelope, answer: Answer) -> list[Part]:
    plain = envelope.case.learning_rate is None and envelope.quick.delta[1].slack is None
    if plain and 0 < sum(each.size for each in answer.values()) <= ROWS_BLOCK:
        together = np.concatenate(list(answer.values()), None)
        if inside(together, envelope.screen_together(answer)):
            return []
    return [part for part, returned in answer.items() if not _right(envelope, part, returned)]


def _right(envelope: Envelope, part: Part, returned: Array) -> bool:
    for block in envelope.blocks(part):
        got = envelope.as_judged(part, block, returned)
        if inside(got, envelope.screen(part, block)):
            continue
        band = envelope.band(part, block)
        if not inside(got, band):
            if not (abs(band.expected) + band.tolerance).max() < FORMATS[envelope.case.dtype].huge:
                raise OutOfRange
            return False
    return True


@np.errstate(all="ignore")
def tells(envelope: Envelope, k: int, field: str = "weights") -> bool:
    """Whether an answer that left out layer k's gradient of the data would be caught."""
    part, case = Part(field, k), envelope.case
    for block in envelope.blocks(part):
        penalised = case.l2 and field == "weights"
        without = case.l2 * case.layers[k - 1].weights[block].astype(float) if penalised else 0
        screen = envelope.screen(part, block)
        signal = _most(excess(without, screen))
        # The true band is wider than the screen, but not by this much unless numbers underflow.
        # No signal is so strong in 16 bits, where the true band is always asked.
        if (
            signal > 1000
            and _most(abs(screen.expected - without)) > FORMATS[case.dtype].tiny ** 0.5
        ):
            return True
        if signal > 1 and excess(without, envelope.band(part, block)).max() > 1:
            return True
    return False


@np.errstate(all="ignore")
def tells_slopes(envelope: Envelope) -> bool:
    """Whether a slope outside a kink's two sides would be caught, even if zero lies between."""
    part = Part("weights", 1)
    gradient = envelope.uncertain(envelope.quick, part, next(envelope.blocks(part)))
    return gradient.slack is not None and bool((gradient.slack > 4 * gradient.reach()).any())


@np.errstate(all="ignore")
def resolution(envelope: Envelope, quick: bool = False) -> Resolution:
    """Read from the first block of rows: the rest can only make a run sharper."""
    part = Part("weights", 1)
    block = next(envelope.blocks(part))
    band = (envelope.screen if quick else envelope.band)(part, block)
    relative = band.tolerance / abs(band.expected)
    relative = np.sort(relative[relative < 1e100])
    if not relative.size:
        return Resolution(np.inf, np.inf)
    return Resolution(float(relative[0]), float(relative[relative.size // 2]))
