"""Small changes to a case. Where they can, they leave the remaining units' numbers as they were."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.formula import tables
from backcheck.impl.network.case import Case, Layer
from backcheck.impl.reading.misuse import Misuse
from backcheck.impl.table import PLAINEST
from backcheck.oracles.network.envelope import NetworkEnvelope
from backcheck.properties.engine.family import TINY
from backcheck.properties.networks.cases.build import build
from backcheck.properties.networks.cases.ranges import (
    Scope,
    has_exponential_residual,
    is_faint,
    is_softmax,
    q_limits,
)
from backcheck.properties.networks.cases.recipe import Recipe, Style
from backcheck.properties.networks.cases.targets import refitted
from backcheck.properties.networks.declaration import Choice, Declaration

SAMPLES = -1  # as a level, beside 0 (the inputs) to T (the outputs)
FAULTY = 100  # the cost of a faulty function, beyond that of any sound ones together


def plainness(name: str) -> int:
    return PLAINEST.index(name) if name in PLAINEST else len(PLAINEST)


def plainest(choices: Iterable[Choice]) -> list[Choice]:
    return sorted(dict.fromkeys(choices), key=lambda f: (plainness(f.name), f.function.least_units))


def distraction(name: str, faulty: Collection[str], choices: Iterable[Choice]) -> int:
    """How ill the other functions suit a test of `name`: plain ones best, and faulty ones worst."""
    others = [f.name for f in choices if f.name != name]
    return sum(plainness(other) + (FAULTY if other in faulty else 0) for other in others)


def extent(case: Case, level: int) -> int:
    return len(case.x) if level == SAMPLES else case.sizes[level]


def refilled(make: Callable[[], Case], declaration: Declaration) -> Iterator[NetworkEnvelope]:
    """The case's architecture and functions, with several kinds of numbers in turn."""
    try:
        recipe = Recipe.of(make(), (0,))
    except Misuse:
        return
    for n, style in enumerate(
        [
            Style.PLAIN,
            Style.FAR,
            Style.FAR,
            Style.KINKS,
            Style.SATURATED,
            Style.CLOSE,
            Style.INITIAL,
        ]
    ):
        least = (
            4 if style in (Style.KINKS, Style.SATURATED) else 1
        )  # these leave some units as they are
        sizes = (recipe.sizes[0], *(max(least, size) for size in recipe.sizes[1:]))
        fresh = replace(recipe, sizes=sizes, style=style, seed=(n,)).fitted(declaration)
        envelope = build(fresh, declaration)
        if envelope and declaration.objection(envelope.case) is None:
            yield envelope


def changed(case: Case, declaration: Declaration, **changes: Any) -> Case:
    """The case with some fields replaced, and with targets that still suit its loss and outputs."""
    outputs = len(changes.get("layers", case.layers)[-1].biases)
    y = changes.pop("y", case.y)
    y = y[:, np.arange(outputs) % y.shape[1]]
    loss = tables(declaration.define)[1][changes.get("loss", case.loss)]
    y = refitted(y, loss.targets, declaration.one_hot)
    return replace(case, y=y, define=declaration.define, **changes)


def keeping(envelope: NetworkEnvelope, declaration: Declaration, kept: Mapping[int, Array]) -> Case:
    """Only some samples and units. The next biases take over what dropped units gave a sample."""
    case, everything = envelope.case, slice(None)
    samples, layers = kept.get(SAMPLES, np.arange(len(case.x))), []
    for k, layer in enumerate(case.layers, 1):
        rows, columns = kept.get(k, everything), kept.get(k - 1, everything)
        weights, biases = layer.weights[rows], layer.biases[rows]
        if declaration.bias and k - 1 in kept:
            dropped = envelope.r(k - 1)[samples[0]].copy()
            dropped[columns] = 0
            biases = biases + weights @ dropped
        layers.append(replace(layer, weights=weights[:, columns], biases=biases))
    x = case.x[samples][:, kept.get(0, everything)]
    y = case.y[samples][:, kept.get(len(layers), everything)]
    return changed(case, declaration, layers=layers, x=x, y=y)


def from_layer(envelope: NetworkEnvelope, declaration: Declaration, k: int) -> Case:
    """Without the layers before k, whose output becomes the input."""
    case = envelope.case
    return changed(case, declaration, layers=case.layers[k - 1 :], x=envelope.r(k - 1))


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


def raised(case: Case, floor: float) -> Case:
    """With each tiny input and weight at least `floor` in size."""

    def lift(array: Array) -> Array:
        return np.where(abs(array) < min(floor, TINY), np.sign(array) * floor, array)

    layers = [replace(layer, weights=lift(layer.weights)) for layer in case.layers]
    if is_faint(case):
        layers[-1].biases = lift(layers[-1].biases)
    return replace(case, x=lift(case.x), layers=layers)


@np.errstate(all="ignore")
def within(case: Case, scope: Scope) -> Case:
    """With its numbers clipped, and each unit scaled down, as far as the scope asks."""
    if scope.limit == np.inf:
        return case
    r = x = np.clip(case.x.astype(float), -scope.limit, scope.limit)
    layers, (activations, L) = [], case.functions()
    for k, (layer, f) in enumerate(zip(case.layers, activations), 1):
        loss = L.function if k == len(case.layers) else None
        w, b = (np.clip(a, -scope.limit, scope.limit) for a in (layer.weights, layer.biases))
        low, high = q_limits(f.function, loss, len(b), scope)
        q = r @ w.T + b
        fit = 1 / np.maximum(1, np.maximum(q.max(axis=0) / high, q.min(axis=0) / low))
        if is_softmax(f.function, loss):  # its units keep their order
            fit[:] = fit.min()
        layers.append(replace(layer, weights=w * fit[:, None], biases=b * fit))
        r = f(q * fit)
    y = case.y
    if has_exponential_residual(L.function):
        y = np.clip(y, r - scope.exp_limit, r + scope.exp_limit)
    return replace(case, x=x, layers=layers, y=y)
