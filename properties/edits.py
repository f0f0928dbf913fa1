"""Small changes to a case. Where they can, they leave the remaining units' numbers as they were."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.impl.case import Case, Layer
from backcheck.impl.dtypes import Array
from backcheck.impl.formula import tables
from backcheck.impl.misuse import Misuse
from backcheck.oracles.envelope import Envelope
from backcheck.properties.build import Recipe, build, fitted
from backcheck.properties.declaration import Choice, Declaration
from backcheck.properties.targets import refitted

SAMPLES = -1  # as a level, beside 0 (the inputs) to T (the outputs)
FAULTY = 100  # the cost of a faulty function, beyond that of any sound ones together

_PLAINEST = (
    "identity",
    "relu",
    "sigmoid",
    "tanh",
    "leaky_relu",
    "half_squared_error",
    "squared_error",
)


def plainness(name: str) -> int:
    return _PLAINEST.index(name) if name in _PLAINEST else len(_PLAINEST)


def plainest(choices: Iterable[Choice]) -> list[Choice]:
    return sorted(dict.fromkeys(choices), key=lambda f: (plainness(f.name), f.least_units))


def company_cost(name: str, faulty: Collection[str], choices: Iterable[Choice]) -> int:
    """How ill the other functions suit a test of `name`: plain ones best, and faulty ones worst."""
    return sum(plainness(f.name) + FAULTY * (f.name in faulty) for f in choices if f.name != name)


def extent(case: Case, level: int) -> int:
    return len(case.x) if level == SAMPLES else case.sizes[level]


def recipe_of(case: Case, seed: tuple[int, ...]) -> Recipe:
    """The case's architecture and functions, to be filled with other numbers."""
    f, L = case.functions()
    activations = tuple(Choice(each.function, layer.param) for each, layer in zip(f, case.layers))
    return Recipe(
        tuple(case.sizes), len(case.x), activations, Choice(L.function, case.loss_param), seed
    )


def refilled(make: Callable[[], Case], declaration: Declaration) -> Iterator[Envelope]:
    """The case's architecture and functions, with several kinds of numbers in turn."""
    try:
        recipe = recipe_of(make(), (0,))
    except Misuse:
        return
    for n, style in enumerate(["plain", "far", "far", "kinks", "saturated", "close", "initial"]):
        least = 4 if style in ("kinks", "saturated") else 1  # these leave some units as they are
        sizes = (recipe.sizes[0], *(max(least, size) for size in recipe.sizes[1:]))
        fresh = fitted(replace(recipe, sizes=sizes, style=style, seed=(n,)), declaration)
        envelope = build(fresh, declaration)
        if envelope and declaration.objection(envelope.case) is None:
            yield envelope


def is_declared(make: Callable[[], Case], declaration: Declaration) -> bool:
    try:
        return declaration.objection(make()) is None
    except Misuse:
        return False


def changed(case: Case, declaration: Declaration, **changes: Any) -> Case:
    """The case with some fields replaced, and with targets that still suit its loss and outputs."""
    outputs = len(changes.get("layers", case.layers)[-1].biases)
    y = changes.pop("y", case.y)
    y = y[:, np.arange(outputs) % y.shape[1]]
    loss = tables(declaration.define)[1][changes.get("loss", case.loss)]
    y = refitted(y, loss.targets, declaration.one_hot)
    return replace(case, y=y, define=declaration.define, **changes)


def keeping(envelope: Envelope, declaration: Declaration, kept: Mapping[int, Array]) -> Case:
    """Only some samples and units. The next biases take over what dropped units gave a sample."""
    case, everything = envelope.case, slice(None)
    samples, layers = kept.get(SAMPLES, np.arange(len(case.x))), []
    for k, layer in enumerate(case.layers, 1):
        rows, columns = kept.get(k, everything), kept.get(k - 1, everything)
        weights, biases = layer.weights[rows], layer.biases[rows]
        if declaration.bias and k - 1 in kept:
            dropped = envelope.quick.r[k - 1].value[samples[0]].copy()
            dropped[columns] = 0
            biases = biases + weights @ dropped
        layers.append(replace(layer, weights=weights[:, columns], biases=biases))
    x, y = (
        case.x[samples][:, kept.get(0, everything)],
        case.y[samples][:, kept.get(len(layers), everything)],
    )
    return changed(case, declaration, layers=layers, x=x, y=y)


def from_layer(envelope: Envelope, declaration: Declaration, k: int) -> Case:
    """Without the layers before k, whose output becomes the input."""
    case = envelope.case
    return changed(case, declaration, layers=case.layers[k - 1 :], x=envelope.quick.r[k - 1].value)


def with_functions(
    case: Case,
    declaration: Declaration,
    activations: Mapping[int, Choice],
    loss: Choice | None = None,
    layers: Sequence[Layer] | None = None,
) -> Case:
    swapped = [
        replace(layer, activation=activations[k].name, param=activations[k].param)
        if k in activations
        else layer
        for k, layer in enumerate(layers or case.layers, 1)
    ]
    other = {"loss": loss.name, "loss_param": loss.param} if loss else {}
    return changed(case, declaration, layers=swapped, **other)


def arrays(case: Case) -> list[tuple[str, Array]]:
    """Each of the case's arrays, with its kind."""
    kinds = [
        (kind, getattr(layer, kind)) for layer in case.layers for kind in ("weights", "biases")
    ]
    return [*kinds, ("x", case.x), ("y", case.y)]


def with_arrays(case: Case, declaration: Declaration, new: Mapping[int, Array]) -> Case:
    """`new` is keyed by position in `arrays(case)`."""
    *parameters, x, y = (new.get(n, array) for n, (_, array) in enumerate(arrays(case)))
    layers = [
        replace(layer, weights=weights, biases=biases)
        for layer, weights, biases in zip(case.layers, parameters[::2], parameters[1::2])
    ]
    return changed(case, declaration, layers=layers, x=x, y=y)
