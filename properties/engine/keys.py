"""The keys that every declaration has."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from backcheck.impl.reading.misuse import Misuse, real
from backcheck.oracles.rounding.precision import Precision

PRECISION: dict[str, Any] = {
    "dtype": "float64",
    "activation_error": 0,
    **dict.fromkeys(["accumulate", "compute", "largest"]),
}


def precision_of(keys: Mapping[str, Any]) -> tuple[Precision, float]:
    """With `largest`."""
    precision = Precision.of(
        keys["dtype"], keys["accumulate"], keys["activation_error"], keys["compute"]
    )
    largest = precision.largest if keys["largest"] is None else real(keys["largest"], "largest", 1)
    if largest > precision.narrowest.huge:
        raise Misuse(f"largest: {largest:g} is not finite in the declared precision")
    return precision, largest


def as_json(value: Any, room: int = 5) -> Any:
    """As it would be in JSON, so that it can be stored and sent."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable) or not room:
        return value
    if isinstance(value, Mapping):
        return {key: as_json(each, room - 1) for key, each in value.items()}
    # A set has another order in each process, and the same seed must give the same run.
    ordered = sorted(value, key=str) if isinstance(value, set | frozenset) else value
    return [as_json(each, room - 1) for each in ordered]
