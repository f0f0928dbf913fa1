"""Reading and checking the keys of a declaration."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.impl.formula import definitions, tables
from backcheck.impl.network.case import (
    REDUCTIONS,
    checked_param,
)
from backcheck.impl.reading.misuse import Misuse, brief, flag, one_of, real, record, whole
from backcheck.impl.table import ACTIVATIONS, LOSSES, Function
from backcheck.properties.engine.keys import PRECISION, as_json, precision_of
from backcheck.properties.networks.declaration import Choice, Declaration, Span, names_of

DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(["same_activation", "depth", "width", "inputs", "outputs", "batch", "sizes"]),
    **PRECISION,
    "learning_rate": None,
    "bias": True,
    "reduction": "sum",
    "targets": "dense",
    "l2": False,
    "returns": "gradients",
    "define": {},
}


def declare(given: Any) -> Declaration:
    """Check a declaration's keys, and that each declared function can be reached by a case."""
    given = as_json(record(given, "declaration", ["activations", "losses"], DEFAULTS))
    keys = DEFAULTS | {key: value for key, value in given.items() if value is not None}
    define = definitions(keys["define"])
    activations, losses = tables(define)
    hidden = _choices(given["activations"], activations, "activations")
    if (same := keys["same_activation"]) is not None:
        one_of(same, ["hidden", "all"], "same_activation")
    precision, largest = precision_of(keys)
    declared = Declaration(
        hidden=hidden,
        endings=_endings(given["losses"], hidden, activations, losses),
        same_activation=same,
        depth=_span(keys["depth"], "depth"),
        width=_span(keys["width"], "width"),
        inputs=_span(keys["inputs"], "inputs"),
        outputs=_span(keys["outputs"], "outputs"),
        batch=_span(keys["batch"], "batch"),
        sizes=None,
        bias=flag(keys["bias"], "bias"),
        reduction=one_of(keys["reduction"], REDUCTIONS, "reduction"),
        one_hot=one_of(keys["targets"], ["dense", "one_hot"], "targets") == "one_hot",
        l2=flag(keys["l2"], "l2"),
        precision=precision,
        largest=largest,
        rates=_rates(keys["returns"], keys["learning_rate"]),
        define=define,
        given=given,
    )
    reachable = declared.narrowed(keys["sizes"])
    _check_all_used(declared, reachable)
    return reachable


def _check_all_used(declared: Declaration, reachable: Declaration) -> None:
    # Beside a mapping of losses, `activations` is for hidden layers, and there may be none.
    idle = reachable.depth.high == 1 and isinstance(declared.given["losses"], Mapping)
    wanted = replace(declared, hidden=()) if idle else declared
    for name in wanted.functions:
        if name not in reachable.functions:
            obstacle = replace(reachable, hidden=declared.hidden).obstacle()
            raise Misuse(f"no case can use the declared {name}: {obstacle}")


def everything(keys: dict[str, Any]) -> Declaration:
    """A declaration whose activations and losses, unless given, are all that suit each other."""
    activations = as_json(keys.get("activations", list(ACTIVATIONS)))
    losses = [
        name
        for name, L in LOSSES.items()
        if not L.outputs or any(f in activations for f in L.outputs)
    ]
    return declare({"activations": activations, "losses": losses, **keys})


def _choices(names: Any, table: dict[str, Function], field: str) -> tuple[Choice, ...]:
    if not isinstance(names, list):
        raise Misuse(f"{field}: expected a list of names, got {brief(names)}")
    return tuple(dict.fromkeys(choice(name, table, field) for name in names))


def choice(text: Any, table: dict[str, Function], field: str) -> Choice:
    pinned = re.fullmatch(r"(\w+)\((.*)\)", text) if isinstance(text, str) else None
    function = table[one_of(pinned[1] if pinned else text, table, field)]
    if not pinned:
        return Choice(function)
    try:
        param = float(pinned[2])
    except ValueError:
        raise Misuse(f"{field}: {brief(text)} needs a number in its brackets") from None
    return Choice(function, checked_param(param, function, field))


def _endings(
    given: Any,
    hidden: tuple[Choice, ...],
    activations: dict[str, Function],
    losses: dict[str, Function],
) -> tuple[tuple[Choice, Choice], ...]:
    explicit = isinstance(given, Mapping)
    if explicit:
        lists = [
            (choice(name, losses, "losses"), _choices(outputs, activations, f"losses.{name}"))
            for name, outputs in given.items()
        ]
    else:
        lists = [(L, hidden) for L in _choices(given, losses, "losses")]
    if not lists:
        raise Misuse("losses: declare at least one")
    endings = []
    for L, outputs in lists:
        needed = L.function.outputs
        suited = [f for f in outputs if needed is None or f.name in needed]
        if needed and (not suited or (explicit and len(suited) < len(outputs))):
            given_names = ", ".join(names_of(outputs)) or "none"
            raise Misuse(f"losses: {L.name} follows {' or '.join(needed)}; declared: {given_names}")
        if not suited:
            raise Misuse(f"activations: declare at least one that {L.name} can follow")
        endings += [(f, L) for f in suited]
    return tuple(endings)


def _pair(value: Any, field: str) -> tuple[Any, Any]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise Misuse(f"{field}: expected [min, max], got {brief(value)}")
    return value[0], value[1]


def _span(value: Any, field: str) -> Span:
    if value is None:
        return Span()
    low, high = _pair(value, field)
    low = whole(low, f"{field} min")
    return Span(low, None if high is None else whole(high, f"{field} max", low))


def _rates(returns: Any, value: Any) -> tuple[float, float] | None:
    if one_of(returns, ["gradients", "weights"], "returns") == "gradients":
        if value is not None:
            raise Misuse('learning_rate: only a training step has one; declare returns="weights"')
        return None
    low, high = _pair([0, None] if value is None else value, "learning_rate")
    low = real(low, "learning_rate min", 0)
    return low, np.inf if high is None else real(high, "learning_rate max", max(low, 1e-20))
