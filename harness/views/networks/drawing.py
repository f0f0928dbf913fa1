"""Where a page draws each unit and edge of a small network."""

from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.network.envelope import Part
from backcheck.properties.networks.aliases import NetworkTrial

_UNITS, _LAYERS = 10, 10  # the most that are drawn
_ACROSS, _DOWN, _MARGIN = 150, 52, 48


def drawing(trial: NetworkTrial, ratios: dict[Part, Array]) -> dict[str, Any]:
    case, sizes = trial.case, trial.case.sizes[: _LAYERS + 1]

    def wrong(field: str, k: int) -> Array:
        return ratios.get(Part(field, k), np.zeros(trial.envelope.shapes[Part(field, k)])) > 1

    def drawn(k: int) -> Array:
        """Units with a wrong edge come first, if not all fit."""
        touched = wrong("weights", k).any(axis=1) if k else wrong("weights", 1).any(axis=0)
        return np.sort(np.argsort(~touched, kind="stable")[:_UNITS])

    shown = [drawn(k) for k in range(len(sizes))]
    tallest = max(map(len, shown))
    at = [
        {
            int(i): (_MARGIN + k * _ACROSS, 24 + _DOWN * (n + (tallest - len(units)) / 2))
            for n, i in enumerate(units)
        }
        for k, units in enumerate(shown)
    ]
    edges, nodes = [], [{"at": point, "text": j + 1, "wrong": False} for j, point in at[0].items()]
    for k in range(1, len(sizes)):
        weights, biases = wrong("weights", k), wrong("biases", k)
        nodes += [{"at": point, "text": i + 1, "wrong": biases[i]} for i, point in at[k].items()]
        edges += [
            {
                "start": start,
                "end": end,
                "wrong": weights[i, j],
                "name": Part("weights", k).entry((i, j)),
            }
            for i, end in at[k].items()
            for j, start in at[k - 1].items()
        ]
    names = ["input", *case.names]
    captions = [
        (
            _MARGIN + k * _ACROSS,
            f"layer {k}" if k else "",
            f"{names[k]} ({len(shown[k])} of {n})" if n > _UNITS else names[k],
        )
        for k, n in enumerate(sizes)
    ]
    size = (2 * _MARGIN + _ACROSS * (len(sizes) - 1) + 24, _DOWN * tallest + 44)
    return {
        "size": size,
        "nodes": nodes,
        "edges": sorted(edges, key=lambda e: bool(e["wrong"])),
        "captions": captions,
    }
