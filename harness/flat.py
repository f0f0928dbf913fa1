"""For code that keeps all of its parameters in one vector."""

from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.network.case import Case, checked_case
from backcheck.impl.reading.arrays import on_host
from backcheck.impl.reading.misuse import Misuse, one_of


def flatten(case: Case, bias: str | None = "last", per: str = "unit") -> Array:
    """The parameters, layer by layer, with each layer's weights row by row.

    The biases come "first" or "last" in each "unit" or each "layer", or with None not at all.
    """
    places = _places(case, bias, per)
    vector = np.empty(sum(w.size + b.size for w, b in places), case.x.dtype)
    for layer, (w, b) in zip(case.layers, places):
        vector[w], vector[b] = layer.weights, layer.biases[: len(b)]
    return vector


def unflatten(
    vector: Any, case: Case, bias: str | None = "last", per: str = "unit"
) -> tuple[list[Array], list[Array] | None]:
    """The weights and biases in a vector laid out as by `flatten`, ready for `Result`."""
    places, vector = _places(case, bias, per), np.asarray(on_host(vector))
    size = sum(w.size + b.size for w, b in places)
    if vector.shape != (size,):
        raise Misuse(f"vector: has shape {vector.shape}, but the case has {size} parameters")
    return [vector[w] for w, _ in places], [vector[b] for _, b in places] if bias else None


def _places(case: Case, bias: str | None, per: str) -> list[tuple[Array, Array]]:
    """Where each layer's weights and biases stand in the vector."""
    first = bias is not None and one_of(bias, ["first", "last"], "bias") == "first"
    by_unit = one_of(per, ["unit", "layer"], "per") == "unit"
    places, start = [], 0
    for layer in checked_case(case).layers:
        units, inputs = layer.weights.shape
        block = np.arange(start, start := start + units * (inputs + (bias is not None)))
        if bias and by_unit:
            b = block.reshape(units, -1)[:, 0 if first else -1]
        else:
            b = block[:0] if not bias else block[:units] if first else block[-units:]
        places.append((np.delete(block, b - block[0]).reshape(units, inputs), b))
    return places
