"""Whether a case can tell a layer's gradient from a wrong one."""

import numpy as np

from backcheck.oracles.network.envelope import NetworkEnvelope, Part
from backcheck.oracles.rounding.envelope import Answer
from backcheck.properties.engine.compare import QUARTER, excess, inside, most

_EXACT = 1e-120  # a tolerance below this comes from no rounding


@np.errstate(all="ignore")
def distinguishes_from_zero(
    envelope: NetworkEnvelope, k: int, field: str = "weights", share: float = 1
) -> bool:
    """Whether an answer that left out that share of layer k's gradient of the data would fail."""
    part, case = Part(field, k), envelope.case
    for block in envelope.blocks(part):
        penalised = case.l2 and field == "weights"
        penalty = case.l2 * case.layers[k - 1].weights[block].astype(float) if penalised else 0
        screen = envelope.screen(part, block)
        signal = share * most(excess(penalty, screen))
        # The true band is wider than the screen, but not by this much unless numbers underflow.
        # No signal is so strong in 16 bits, where the true band is always asked.
        tiny = envelope.precision.narrowest.tiny
        if signal > 1000 and most(abs(screen.expected - penalty)) > tiny**0.5:
            return True
        if signal > 1 and share * excess(penalty, envelope.band(part, block)).max() > 1:
            return True
    return False


@np.errstate(all="ignore")
def could_hide_a_quarter(envelope: NetworkEnvelope, answer: Answer, k: int) -> bool:
    """Whether an answer that passed could be a quarter too large or too small in layer k."""
    parts = [part for part in (Part("weights", k), Part("biases", k)) if part in answer]
    loose = [
        part for part in parts if not distinguishes_from_zero(envelope, k, part.field, QUARTER / 2)
    ]
    if not loose:
        return False
    bands = {part: envelope.whole(part) for part in parts}
    size = max(most(abs(band.expected)) for band in bands.values())
    for part in loose:
        got, band = envelope.as_judged(part, ..., answer[part]).astype(float), bands[part]
        # A gradient that is exactly zero, or cancels to far below the rest, has nothing to hide.
        if most(band.tolerance) > max(size / 20, _EXACT) and (
            inside(got / (1 + QUARTER), band) or inside(got / (1 - QUARTER), band)
        ):
            return True
    return False
