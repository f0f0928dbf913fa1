"""Whether a case's numbers lie where sound code can be right."""

import math
from dataclasses import replace

import numpy as np

from backcheck.impl.dtypes import FORMATS
from backcheck.impl.operations.case import OperationCase
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.rounding.precision import COMPUTE
from backcheck.properties.engine.family import TINY, Extent, Level
from backcheck.properties.operations.cases.values import conformed
from backcheck.properties.operations.declaration import Declaration

_HEADROOM = 16  # another order of steps may pass through numbers that are so much larger
_TINY = 1e-5  # a variance near eps comes from larger inputs than this, and is ordinary


def overshoot(envelope: OperationEnvelope, largest: float, level: Level) -> float:
    """By what factor its numbers are too large. At most 1 is within range."""
    sizes, precision = envelope.sizes, envelope.precision
    if not envelope.finite:
        return math.inf
    huge = COMPUTE[precision.compute].huge if precision.rounds_results else precision.narrowest.huge
    # In a wide format, any step may be squared.
    ceiling = huge / _HEADROOM if huge < 1e10 else min(huge**0.5, 1e100)
    ratios = [sizes.largest / largest, (sizes.peak / ceiling) ** 0.5]
    if precision.rounds_results and precision.half:
        stored = max(float(abs(step.value).max(initial=0)) for step in envelope.results.values())
        ratios.append(stored * _HEADROOM / FORMATS[precision.dtype].huge)
    if sizes.peak > ceiling > 1e10:  # so large a number comes from an exponential
        ratios[1] = math.log(sizes.peak) / math.log(ceiling)
    if level is Level.ORDINARY:
        ratios += [sizes.largest / precision.ordinary, sizes.exponent / precision.ordinary_exponent]
    return max(ratios)


def is_fair(envelope: OperationEnvelope, level: Level) -> bool:
    return envelope.settled and (level is Level.EXTREME or not envelope.doubts.cancels)


def extent(envelope: OperationEnvelope) -> Extent:
    sizes = [abs(array) for array in envelope.case.reals.values()]
    smallest = min(float(np.min(each, where=each > 0, initial=1)) for each in sizes)
    smallest = smallest if smallest < _TINY else max(smallest, TINY)
    if envelope.tape is None:
        return Extent(smallest, max(float(each.max()) for each in sizes), False)
    precision, found = envelope.precision, envelope.sizes
    large = found.largest > precision.ordinary or found.exponent > precision.ordinary_exponent
    return Extent(smallest, found.largest, large or envelope.doubts.needs_care)


def scaled(
    case: OperationCase,
    declaration: Declaration,
    largest: float,
    floor: float = 0,
    factor: float = 1,
) -> OperationCase:
    """Its tiny inputs are raised to `floor`."""
    inputs = dict(case.inputs)
    for name, x in case.reals.items():
        description = declaration.inputs[name]
        if name not in declaration.context.held and not description.targets:
            x = np.clip(x.astype(float), -largest, largest) * (
                1 if math.isfinite(np.ptp(description.bounds)) else factor
            )
            x = np.where((x != 0) & (abs(x) < min(floor, 10 * _TINY)), np.copysign(floor, x), x)
            inputs[name] = conformed(x, description, case.dtype_of(name))
    return replace(case, inputs=inputs)
