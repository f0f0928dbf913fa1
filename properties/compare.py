"""The one comparison, and how much it could have seen."""

from typing import NamedTuple

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.envelope import ROWS_BLOCK, Band, Envelope, Part
from backcheck.properties.answers import Answer

QUARTER = 0.25  # a layer whose gradient could be so wrong, and pass, has not been judged
EXACT = 1e-120  # a tolerance below this comes from no rounding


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
            if not (abs(band.expected) + band.tolerance).max() < envelope.precision.narrowest.huge:
                raise OutOfRange
            return False
    return True


@np.errstate(all="ignore")
def tells(envelope: Envelope, k: int, field: str = "weights", share: float = 1) -> bool:
    """Whether an answer that left out that share of layer k's gradient of the data would fail."""
    part, case = Part(field, k), envelope.case
    for block in envelope.blocks(part):
        penalised = case.l2 and field == "weights"
        penalty = case.l2 * case.layers[k - 1].weights[block].astype(float) if penalised else 0
        screen = envelope.screen(part, block)
        signal = share * _most(excess(penalty, screen))
        # The true band is wider than the screen, but not by this much unless numbers underflow.
        # No signal is so strong in 16 bits, where the true band is always asked.
        tiny = envelope.precision.narrowest.tiny
        if signal > 1000 and _most(abs(screen.expected - penalty)) > tiny**0.5:
            return True
        if signal > 1 and share * excess(penalty, envelope.band(part, block)).max() > 1:
            return True
    return False


@np.errstate(all="ignore")
def could_hide_a_quarter(envelope: Envelope, answer: Answer, k: int) -> bool:
    """Whether an answer that passed could be a quarter too large or too small in layer k."""
    parts = [part for part in (Part("weights", k), Part("biases", k)) if part in answer]
    loose = [part for part in parts if not tells(envelope, k, part.field, QUARTER / 2)]
    if not loose:
        return False
    bands = {part: envelope.whole(part) for part in parts}
    size = max(_most(abs(band.expected)) for band in bands.values())
    for part in loose:
        got, band = envelope.as_judged(part, ..., answer[part]).astype(float), bands[part]
        # A gradient that is exactly zero, or cancels to far below the rest, has nothing to hide.
        if _most(band.tolerance) > max(size / 20, EXACT) and (
            inside(got / (1 + QUARTER), band) or inside(got / (1 - QUARTER), band)
        ):
            return True
    return False


@np.errstate(all="ignore")
def relative_error(got: Array, band: Band) -> float | None:
    """Of the wrong entries together: their largest error over their largest true value."""
    wrong = ~(excess(got, band) <= 1)
    error = float(np.max(abs(got - band.expected), where=wrong, initial=0))
    size = float(np.max(abs(band.expected), where=wrong, initial=0))
    if not error < np.inf:
        return None
    return error / size if size > np.max(band.tolerance, where=wrong, initial=0) else 1.0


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
