"""A network's case: its layers, a loss and data."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Any

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.impl.formula import definitions, tables
from backcheck.impl.maths import FLOATS, Maths
from backcheck.impl.operations.case import OperationCase
from backcheck.impl.reading.arrays import read_array
from backcheck.impl.reading.documents import MAX_DOCUMENT, PathName, opened, parsed
from backcheck.impl.reading.misuse import Misuse, brief, check_limit, one_of, real, record, version
from backcheck.impl.table import Bound, Function
from backcheck.impl.words import count

REDUCTIONS = ("sum", "mean", "mean_outputs", "mean_all")

MAX_LAYERS = 1000
MAX_PARAMETERS = 50_000_000
MAX_VALUES = 50_000_000  # samples × units


@dataclass(eq=False)
class Layer:
    """`weights[i][j]` leads from unit j of the layer before to unit i of this one."""

    weights: Array
    biases: Array
    activation: str
    param: float | None = None


@dataclass(eq=False)
class Case:
    """Making one checks it, fills in the defaults, and copies its arrays, rounded to `dtype`."""

    layers: list[Layer]
    loss: str
    x: Array
    y: Array
    loss_param: float | None = None
    dtype: str = "float64"
    reduction: str = "sum"
    l2: float = 0.0
    learning_rate: float | None = None
    define: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        one_of(self.dtype, FORMATS, "dtype")
        one_of(self.reduction, REDUCTIONS, "reduction")
        self.l2 = real(self.l2, "l2", 0)
        if self.learning_rate is not None:
            self.learning_rate = real(self.learning_rate, "learning_rate", 1e-30)
        activations, losses = tables(definitions(self.define))
        self.x = read_array(self.x, 2, self.dtype, "x")
        self.y = read_array(self.y, 2, self.dtype, "y")
        if not self.layers:
            raise Misuse("layers: a case needs at least one")
        self.layers = [
            _layer(layer, f"layer {k}", activations, self.dtype)
            for k, layer in enumerate(self.layers, 1)
        ]
        L = losses[one_of(self.loss, losses, "loss")]
        self.loss_param = checked_param(self.loss_param, L, "loss_param")
        self.define = {name: text for name, text in self.define.items() if name in self.names}
        _check_shapes(self)
        _check_loss(self, L)

    @classmethod
    def from_dict(cls, document: Any) -> Any:
        """A document that names an operation gives an `OperationCase`."""
        if isinstance(document, Mapping) and document.keys() & {"operation", "upstream"}:
            return OperationCase.from_dict(document)
        optional = ["format", *(each.name for each in fields(cls)[4:])]
        given = record(document, "case", ["layers", "loss", "x", "y"], optional)
        version(given.pop("format", 1))
        if not isinstance(given["layers"], list | tuple):
            raise Misuse(f"layers: expected a list, got {brief(given['layers'])}")
        given["layers"] = [
            Layer(**record(layer, f"layer {k}", ["weights", "biases", "activation"], ["param"]))
            for k, layer in enumerate(given["layers"], 1)
        ]
        return cls(**{k: v for k, v in given.items() if v is not None or k not in optional})

    @classmethod
    def load(cls, path: PathName) -> Any:
        with opened(path, MAX_DOCUMENT) as text:
            return cls.from_dict(parsed(text.read()))

    def to_dict(self, array: Any = np.ndarray.tolist) -> dict[str, Any]:
        """The JSON form. `array` converts each array."""
        layers = [
            vars(layer) | {"weights": array(layer.weights), "biases": array(layer.biases)}
            for layer in self.layers
        ]
        return {
            "format": 1,
            "dtype": self.dtype,
            "layers": layers,
            "loss": self.loss,
            "loss_param": self.loss_param,
            "reduction": self.reduction,
            "l2": self.l2,
            "learning_rate": self.learning_rate,
            **({"define": dict(self.define)} if self.define else {}),
            "x": array(self.x),
            "y": array(self.y),
        }

    def copy(self) -> "Case":
        """A copy that shares nothing, for code that may write to it."""
        twin = copy.copy(self)
        twin.x, twin.y, twin.define = self.x.copy(), self.y.copy(), dict(self.define)
        twin.layers = [
            Layer(layer.weights.copy(), layer.biases.copy(), layer.activation, layer.param)
            for layer in self.layers
        ]
        return twin

    @property
    def sizes(self) -> list[int]:
        """n_0 to n_T."""
        return [self.x.shape[1], *(len(layer.weights) for layer in self.layers)]

    @property
    def parameters(self) -> int:
        return count_parameters(self.sizes)

    @property
    def entries(self) -> int:
        """How many numbers it holds."""
        return self.parameters + self.x.size + self.y.size

    @property
    def work(self) -> int:
        """About how many products one pass takes."""
        return self.parameters * len(self.x)

    @property
    def names(self) -> list[str]:
        """Each layer's activation, then the loss."""
        return [*(layer.activation for layer in self.layers), self.loss]

    @property
    def shapes(self) -> set[tuple[int, ...]]:
        """Those by which a candidate might key a cache."""
        return {layer.weights.shape for layer in self.layers}

    @property
    def summary(self) -> str:
        sizes, activations = self.sizes, self.names[:-1]
        shape = "-".join(map(str, sizes if len(sizes) < 14 else [*sizes[:4], "...", *sizes[-2:]]))
        if len(self.layers) >= 5 or len(set(self.names)) <= 2:
            activations = list(dict.fromkeys(activations))
        return f"{shape}, {'/'.join(activations)}, {self.loss}, {count(len(self.x), 'sample')}"

    @property
    def divisor(self) -> int:
        """What the reduction divides the summed loss by."""
        samples, outputs = self.y.shape
        by = {"sum": 1, "mean": samples, "mean_outputs": outputs, "mean_all": samples * outputs}
        return int(by[self.reduction])

    def functions(self, m: Maths = FLOATS) -> tuple[list[Bound], Bound]:
        """Each layer's activation, and the loss, on the numbers of `m`."""
        activations, losses = tables(self.define)
        f = [Bound(activations[layer.activation], m, layer.param) for layer in self.layers]
        return f, Bound(losses[self.loss], m, self.loss_param)


def checked_case(value: object) -> Case:
    if not isinstance(value, Case):
        raise Misuse(f"case: expected a backcheck.Case (see Case.from_dict), got {brief(value)}")
    return value


def count_parameters(sizes: Sequence[int]) -> int:
    return sum((before + 1) * after for before, after in pairwise(sizes))


def check_limits(sizes: Sequence[int], samples: int) -> None:
    check_limit(len(sizes) - 1, MAX_LAYERS, "layers")
    check_limit(count_parameters(sizes), MAX_PARAMETERS, "parameters")
    check_limit(samples * sum(sizes), MAX_VALUES, "values (samples times units)")


def checked_param(value: object, function: Function, place: str) -> float | None:
    if value is None:
        return function.default
    if function.default is None:
        raise Misuse(f"{place}: {function.name} takes no parameter")
    return real(value, place, function.least_param)


def _layer(layer: Layer, place: str, activations: dict[str, Function], dtype: str) -> Layer:
    f = activations[one_of(layer.activation, activations, f"{place} activation")]
    weights = read_array(layer.weights, 2, dtype, f"{place} weights")
    biases = read_array(layer.biases, 1, dtype, f"{place} biases")
    if len(biases) != len(weights):
        raise Misuse(f"{place} biases: {len(biases)} for {len(weights)} rows of weights")
    if len(weights) < f.least_units:
        raise Misuse(f"{place} activation: {f.name} needs at least {f.least_units} units")
    return Layer(weights, biases, f.name, checked_param(layer.param, f, f"{place} param"))


def _check_shapes(case: Case) -> None:
    sizes = case.sizes
    for k, layer in enumerate(case.layers, 1):
        if layer.weights.shape[1] != sizes[k - 1]:
            source = f"layer {k - 1} has {sizes[k - 1]} units" if k > 1 else f"x has {sizes[0]}"
            raise Misuse(f"layer {k} weights: rows of {layer.weights.shape[1]}, but {source}")
    if case.y.shape != (len(case.x), sizes[-1]):
        raise Misuse(f"y: has shape {case.y.shape}, expected {(len(case.x), sizes[-1])}")
    check_limits(sizes, len(case.x))


def _check_loss(case: Case, L: Function) -> None:
    output = case.layers[-1].activation
    if L.outputs and output not in L.outputs:
        raise Misuse(f"loss: {L.name} follows {' or '.join(L.outputs)}, not {output}")
    if case.y.shape[1] < L.least_units:
        raise Misuse(f"loss: {L.name} needs at least {L.least_units} outputs")
    if L.targets == "any":
        return
    y = case.y.astype(float)
    sums_to_one = abs(y.sum(axis=1, keepdims=True) - 1) <= max(1e-5, 4 * FORMATS[case.dtype].u)
    valid, rule = {
        "signs": (abs(y) == 1, "are 1 or -1"),
        "non_zero": (y.any(axis=1, keepdims=True), "are not all zero"),
        "unit": ((y >= 0) & (y <= 1), "lie between 0 and 1"),
        "distribution": ((y >= 0) & sums_to_one, "are not negative and sum to 1"),
        "counts": (y >= 0, "are not negative"),
    }[L.targets]
    if not valid.all():
        raise Misuse(f"y row {np.argwhere(~valid)[0, 0] + 1}: the targets of {L.name} {rule}")
