"""Random programs of the built-in operations, with residual branches and shared weights.

Every layer takes and gives arrays of one shape, whose last two axes are equal, so that any weight
can serve any layer.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.operations.case import OperationCase
from backcheck.oracles.operations.independent import Table

N, D = 2, 4
SHAPE = (N, D, D)
_WEIGHTS = {"vector": (D,), "matrix": (D, D), "gates": (4 * D, D), "filter": (1, 1, 3, 3)}
_SAME_SIZE = {"size": (3, 3), "stride": (1, 1), "padding": (1, 1)}


class Layer(NamedTuple):
    operation: str
    settings: dict[str, Any]
    sources: tuple[int, int, int]  # earlier results, of which 0 is the input
    residual: int | None  # the earlier result that is added to its own
    copy: int  # which of the two weights of each kind it takes


class _Reach(NamedTuple):
    """What one layer has to work with."""

    x: Any
    y: Any
    z: Any
    inputs: Mapping[str, Any]
    copy: int

    def weight(self, kind: str, other: bool = False) -> Any:
        return self.inputs[f"{kind}{self.copy ^ other}"]

    @property
    def affine(self) -> dict[str, Any]:
        return {"weight": self.weight("vector"), "bias": self.weight("vector", other=True)}

    @property
    def image(self) -> Any:
        return self.x.reshape(N, 1, D, D)


# For each operation, its inputs and any settings that would otherwise change the shape.
_ARGUMENTS: dict[str, Callable[[_Reach], dict[str, Any]]] = {
    "linear": lambda r: {"x": r.x, "weight": r.weight("matrix"), "bias": r.weight("vector")},
    "matmul": lambda r: {"a": r.x / D, "b": r.y},
    "layer_norm": lambda r: {"x": r.x, **r.affine},
    "rms_norm": lambda r: {"x": r.x, "weight": r.weight("vector")},
    "batch_norm": lambda r: {"x": r.x, **r.affine},
    "group_norm": lambda r: {"x": r.x, **r.affine, "groups": 2},
    "attention": lambda r: {
        k: each.reshape(N, 2, D, -1) for k, each in zip("qkv", (r.x, r.y, r.z))
    },
    "rotary": lambda r: {"x": r.image, "cos": r.inputs["cos"], "sin": r.inputs["sin"]},
    "glu": lambda r: {"gate": r.x, "up": r.y},
    "embedding": lambda r: {
        "indices": r.inputs["indices"],
        "weight": r.x.reshape(N * D, D),
        "padding_index": None,
    },
    "softmax_cross_entropy": lambda r: {
        "logits": r.x.reshape(N * D, D),
        "labels": r.inputs["indices"].reshape(N * D),
        "reduction": "none",
    },
    "conv2d": lambda r: {
        **{"x": r.image, "weight": r.weight("filter"), "groups": 1},
        **{"stride": (1, 1), "padding": (2, 1), "dilation": (2, 1)},
    },
    "max_pool2d": lambda r: {"x": r.image, **_SAME_SIZE},
    "avg_pool2d": lambda r: {"x": r.image, **_SAME_SIZE},
    "rnn": lambda r: {
        **{"x": r.x, "h0": r.y[0], "bias": r.weight("vector")},
        **{"weight_ih": r.weight("matrix"), "weight_hh": r.weight("matrix", other=True)},
    },
    "lstm": lambda r: {
        **{"x": r.x, "h0": r.y[0], "c0": r.z[1]},
        **{"weight_ih": r.weight("gates"), "weight_hh": r.weight("gates", other=True)},
    },
}


def run(layers: list[Layer], table: Table, inputs: Mapping[str, Any]) -> Any:
    results = [inputs["x"]]
    for layer in layers:
        x, y, z = (results[n] for n in layer.sources)
        arguments = _ARGUMENTS[layer.operation](_Reach(x, y, z, inputs, layer.copy))
        found = table[layer.operation](**layer.settings | arguments)
        if layer.operation == "lstm":
            found = found[0] + found[1]
        found = found.reshape(N, D, -1)
        if layer.operation == "softmax_cross_entropy":  # one number a row
            found = x * found / D
        results.append(found if layer.residual is None else found + results[layer.residual])
    return results[-1]


def case_of(seed: tuple[int, ...]) -> tuple[OperationCase, list[str]]:
    """With the inputs that have gradients."""
    rng = np.random.default_rng(seed)
    varied = {"x": rng.standard_normal(SHAPE)}
    for kind, shape in _WEIGHTS.items():
        varied |= {f"{kind}{copy}": rng.standard_normal(shape) / 2 for copy in (0, 1)}
    angles = rng.uniform(0, 7, (N, D, D // 2))
    fixed = {"cos": np.cos(angles), "sin": np.sin(angles), "indices": rng.integers(D, size=(N, D))}
    return OperationCase(
        "architecture()", "float64", varied | fixed, {}, rng.standard_normal(SHAPE)
    ), list(varied)
