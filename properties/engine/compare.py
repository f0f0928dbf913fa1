"""The one comparison."""

from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.rounding.envelope import Answer, Band, Envelope

QUARTER = 0.25  # a gradient that could be so wrong, and pass, has not been judged


class OutOfRange(Exception):
    """The true result is not finite in the case's dtype, so no answer can be judged."""


class Resolution(NamedTuple):
    """Relative errors in a gradient that the tolerance would not hide."""

    best: float  # of the sharpest entry, which is what catches an error in all of them
    typical: float  # of the median entry


UNRESOLVED = Resolution(np.inf, np.inf)


def excess(got: Array | float, band: Band) -> Array:
    """Each entry's error over its tolerance. NaN is never at most 1, so ask `<= 1`."""
    ratio: Array = abs(got - band.expected)
    ratio /= band.tolerance
    return ratio


def inside(got: Array, band: Band) -> bool:
    return bool(most(excess(got, band)) <= 1 and most(band.tolerance) < np.inf)


def most(array: Array) -> float:
    """The maximum, without the cost of `max` on a small array."""
    found: float = np.maximum.reduce(array, None)
    return found


@np.errstate(all="ignore")
def wrong_parts(envelope: Envelope, answer: Answer) -> list[Any]:
    together = envelope.screen_together(answer)
    if together and inside(np.concatenate(list(answer.values()), None), together):
        return []
    return [part for part, returned in answer.items() if not _right(envelope, part, returned)]


def _right(envelope: Envelope, part: Any, returned: Array) -> bool:
    for block in envelope.blocks(part):
        got = envelope.as_judged(part, block, returned)
        if inside(got, envelope.screen(part, block)):
            continue
        band = envelope.band(part, block)
        if not inside(got, band):
            if not most(abs(band.expected) + band.tolerance) < envelope.precision.narrowest.huge:
                raise OutOfRange
            return False
    return True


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
def resolution(envelope: Envelope, part: Any, quick: bool = False) -> Resolution:
    """Read from the part's first block: the rest can only make a run sharper."""
    block = next(envelope.blocks(part))
    band = (envelope.screen if quick else envelope.band)(part, block)
    relative = band.tolerance / abs(band.expected)
    relative = np.sort(relative[relative < 1e100])
    if not relative.size:
        return UNRESOLVED
    return Resolution(float(relative[0]), float(relative[relative.size // 2]))
