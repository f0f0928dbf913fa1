"""Whether a second way to the truth agrees with the tape."""

from dataclasses import replace

import numpy as np

from backcheck.impl.dtypes import FORMATS
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.operations.parts import GRADIENT, Part
from backcheck.properties.engine.answers import Broken
from backcheck.properties.engine.trials import is_right
from backcheck.properties.operations.answers import read_outputs
from backcheck.properties.operations.declaration import Declaration


def confirmed(envelope: OperationEnvelope, declaration: Declaration) -> bool:
    """There are two tries, since in float64 a plain version may differ, as its random draws do."""
    if envelope.tape is None:
        return True
    verdicts = (_agrees(envelope, declaration, wide) for wide in (True, False))
    first = next(verdicts)
    if first:
        return True
    second = next(verdicts)
    return second or (first is None and second is None)


def _agrees(envelope: OperationEnvelope, declaration: Declaration, wide: bool) -> bool | None:
    case = replace(envelope.case, added_to=None, directions=None)
    assert envelope.tape
    try:
        if (result := declaration.definition.second_opinion(case, envelope.wanted, wide)) is None:
            return None
        answer = read_outputs(case, result.outputs)
    except Broken:
        return False
    gradients = (result.gradients or {}).items()
    answer |= {Part(GRADIENT, name): array for name, array in gradients if name in envelope.wanted}
    precision, coarsest = envelope.precision, envelope.tape.coarsest
    if FORMATS[coarsest].u > precision.u and not (wide and coarsest == case.dtype):
        precision = precision.computing_in(coarsest)
    if not wide and FORMATS[case.dtype].bits < 16:
        precision = replace(precision, accumulate=case.dtype)
    bands = envelope
    if precision != envelope.precision or envelope.case.added_to:
        bands = OperationEnvelope(case, envelope.tape, precision, envelope.wanted)
    # The framework may overflow, or multiply a zero by a NaN, where the tape does not.
    answer = {p: np.where(np.isfinite(a), a, bands.screen(p).expected) for p, a in answer.items()}
    return is_right(bands, answer)
