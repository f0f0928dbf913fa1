"""The ways in which sound code may read a case, other than as it was meant.

Each is one change to the adapter or the declaration, and knows how to say so.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from backcheck.impl.dtypes import Array
from backcheck.impl.network.case import REDUCTIONS, Case
from backcheck.impl.table import ACTIVATIONS
from backcheck.impl.words import listed
from backcheck.properties.networks.cases.targets import refitted
from backcheck.properties.networks.declaration import Choice, Declaration

_FEW = 6  # activations. Code that declares more is sure to look at their names.
_USUAL_OUTPUTS = ("identity", "sigmoid", "softmax")
_OTHER_HALF = {"half_squared_error": "squared_error", "squared_error": "half_squared_error"}
_DIVISORS = {
    "sum": "sums over the samples",
    "mean": "averages over the samples",
    "mean_outputs": "averages over the outputs",
    "mean_all": "averages over the samples and the outputs",
}


def _unchanged(case: Case) -> Case:
    return case


class Reading(NamedTuple):
    does: str  # completes "It ..."
    fix: str = ""  # in the adapter
    keys: Mapping[str, Any] = {}  # of the declaration
    taken: Callable[[Case], Case] = _unchanged  # the case that the code really works out
    handed: Callable[[Case], Case] = _unchanged  # the case that a mended adapter would hand it
    risk: str = ""  # a real bug that would pass after the change
    scales: bool = False  # whether only the loss can tell it from a bug

    @property
    def advice(self) -> str:
        keys = [f"{key}={_as_python(value)}" for key, value in self.keys.items()]
        fix = f"In the adapter, {self.fix}." if self.fix else f"Declare {listed(keys)}."
        return f"It {self.does}. {fix} {self.risk}".rstrip()


def _as_python(value: Any) -> str:
    return repr(value).replace("'", '"')


Readings = tuple[Reading, ...]


def layout(inward: frozenset[str], outward: frozenset[str]) -> Iterator[Reading]:
    """From the fields that must be laid out anew on their way to the code, and back."""
    weights = [
        ("weights" in inward, "pass layer.weights.T"),
        ("weights" in outward, "return weights=[dW.T for dW in ...]"),
    ]
    if fixes := [fix for needed, fix in weights if needed]:
        yield Reading(
            "keeps weights as inputs × units, where a case has units × inputs",
            listed(fixes),
            risk=""
            if "weights" in inward
            else "If its own weights are units × inputs, that is a bug, which would then pass.",
        )
    data = [
        ("x" in inward, "pass case.x.T and case.y.T"),
        ("outputs" in outward, "transpose the outputs that you return"),
        ("input_gradient" in outward, "transpose the input's gradient"),
    ]
    if fixes := [fix for needed, fix in data if needed]:
        yield Reading("has one column a sample, where a case has one row", listed(fixes))
    if "biases" in inward:
        yield Reading("keeps biases as columns", "pass layer.biases[:, None]")
    if "labels" in inward:
        yield Reading("takes one whole number a sample as its class", "pass case.y.argmax(axis=1)")


def of_depth(low: int, high: int | None) -> Reading:
    return Reading(
        f"runs only with {low} layers of weights" if high else "runs only with a hidden layer",
        keys={"depth": [low, high]},
        risk="If it is meant for other depths, that is a bug, which would then go unseen.",
    )


def of_activations(declaration: Declaration) -> Iterator[Readings]:
    """Code that does not look at each layer's `activation`. The fewest changes come first."""
    yield ()
    if len(declaration.activations) > _FEW:
        return
    declared = list(dict.fromkeys([*declaration.hidden, *(f for f, _ in declaration.endings)]))
    usual = [Choice(ACTIVATIONS[name]) for name in _USUAL_OUTPUTS]
    outputs = declared + [f for f in usual if f.name not in declaration.activations]
    hidden = declared if declaration.hidden else []
    for f, g in [*product(hidden, [None]), *product([None, *hidden], outputs)]:
        yield (_fixed(declaration, f, g),)
    for which, layers in (("hidden", "every hidden layer"), ("all", "every layer")):
        yield (
            Reading(
                f"applies the first layer's activation in {layers}",
                keys={"same_activation": which},
                taken=partial(_like_the_first, which == "all"),
                risk="If each layer should have its own, that is a bug, which would then pass.",
            ),
        )


def _fixed(declaration: Declaration, hidden: Choice | None, output: Choice | None) -> Reading:
    def taken(case: Case) -> Case:
        choices = [*[hidden] * (len(case.layers) - 1), output]
        layers = [
            replace(layer, activation=f.name, param=f.param)
            if f and f.name != layer.activation
            else layer
            for layer, f in zip(case.layers, choices)
        ]
        return replace(case, layers=layers)

    losses: dict[str, list[str]] = {}
    for f, L in declaration.endings:
        losses.setdefault(_spelt(L), []).append(_spelt(output or f))
    inside = [hidden] if hidden else declaration.hidden
    places = [(hidden, "in every hidden layer"), (output, "at the output")]
    return Reading(
        f"applies {listed([f'{f.name} {place}' for f, place in places if f])}, whatever the case"
        " names",
        keys={
            "activations": list(map(_spelt, inside)),
            "losses": {L: list(dict.fromkeys(outputs)) for L, outputs in losses.items()},
        },
        taken=taken,
        risk="If it should follow layer.activation, that is a bug, which would then pass.",
    )


def _spelt(f: Choice) -> str:
    return f.name if f.param is None else f"{f.name}({f.param!r})"


def _like_the_first(output_too: bool, case: Case) -> Case:
    first, n = case.layers[0], len(case.layers) - (not output_too)
    alike = [replace(each, activation=first.activation, param=first.param) for each in case.layers]
    return replace(case, layers=alike[:n] + case.layers[n:])


def of_scale(declaration: Declaration) -> Iterator[Readings]:
    """Another reduction, or a squared error with or without its half."""
    reductions: list[Readings] = [()]
    for name in REDUCTIONS:
        if name != declaration.reduction:
            taken = partial(replace, reduction=name)
            reductions.append(
                (Reading(_DIVISORS[name], "", {"reduction": name}, taken, scales=True),)
            )
    yield from reductions
    for name, other in _OTHER_HALF.items():
        if name in declaration.losses and other not in declaration.losses:
            halved = _other_loss(name, other)
            yield from ((halved, *each) for each in reductions)


def _other_loss(name: str, other: str) -> Reading:
    return Reading(
        f"computes {other}, where {name} is declared",
        taken=lambda case: replace(case, loss=other) if case.loss == name else case,
        keys={"losses": {name: other}},
        scales=True,
    )


def redeclared(given: Mapping[str, Any], readings: Readings) -> tuple[dict[str, Any], Readings]:
    """The new declaration. Two readings may change `losses`, and both then give the outcome."""
    keys = dict(given)
    for reading in readings:
        changes = dict(reading.keys)
        if reading.scales and (renamed := changes.get("losses")):
            old = keys["losses"]
            names = [renamed.get(name, name) for name in old]
            changes["losses"] = dict(zip(names, old.values())) if isinstance(old, dict) else names
        keys |= changes
    return keys, tuple(
        each._replace(keys={key: keys[key] for key in each.keys}) for each in readings
    )


def of_labels() -> Iterator[Reading]:
    """Code that takes a class from each row of targets, or from each target."""
    ways: list[Callable[[Array], Array]] = [
        lambda y: refitted(y if y.shape[1] > 1 else y - 0.5, "unit", labels=True),
        lambda y: 1.0 * (y == 1),
        lambda y: 1.0 * (y > 0.5),
    ]
    for way in ways:
        yield Reading(
            "is right for class labels, and not for other targets",
            keys={"targets": "one_hot"},
            taken=partial(_relabelled, way),
            risk="If it is meant for soft targets too, that is a bug, which would then pass.",
        )


def _relabelled(way: Callable[[Array], Array], case: Case) -> Case:
    return replace(case, y=way(case.y))


def of_penalty() -> Iterator[Reading]:
    """Each with the factor by which it exceeds (l2 / 2) · Σ w², on m samples."""
    forms: list[tuple[str, str, Callable[[int], float]]] = [
        ("reg · Σ w²", "reg = case.l2 / 2", lambda m: 2),
        ("λ / 2m · Σ w² on m samples", "λ = case.l2 * len(case.x)", lambda m: 1 / m),
        ("λ / m · Σ w² on m samples", "λ = case.l2 * len(case.x) / 2", lambda m: 2 / m),
    ]
    for form, fix, factor in forms:
        yield Reading(
            f"has the penalty {form}, where a case means l2 / 2 · Σ w²",
            f"pass {fix}",
            taken=partial(_penalised, factor, 1),
            handed=partial(_penalised, factor, -1),
            scales=True,
        )
    yield Reading(
        "has no penalty",
        keys={"l2": False},
        taken=partial(replace, l2=0),
        risk="If it should have one, that is a bug, which would then pass.",
    )


def _penalised(factor: Callable[[int], float], power: int, case: Case) -> Case:
    return replace(case, l2=case.l2 * factor(len(case.x)) ** power)
