"""What a candidate supports, and so which cases it may be asked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.case import (
    MAX_LAYERS,
    REDUCTIONS,
    Case,
    check_limit,
    check_limits,
    checked_param,
)
from backcheck.impl.formula import definitions, tables
from backcheck.impl.misuse import Misuse, brief, flag, one_of, real, record, whole
from backcheck.impl.table import ACTIVATIONS, LOSSES, Function
from backcheck.oracles.noise import Precision

DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(["same_activation", "depth", "width", "inputs", "outputs", "batch", "sizes"]),
    **dict.fromkeys(["accumulate", "learning_rate"]),
    "bias": True,
    "reduction": "sum",
    "targets": "dense",
    "l2": False,
    "dtype": "float64",
    "activation_error": 0,
    "returns": "gradients",
    "define": {},
}


class Choice(NamedTuple):
    """A declared function. Its parameter, if it has one, is drawn unless it is pinned here."""

    function: Function
    param: float | None = None

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def least_units(self) -> int:
        return 2 if self.function.coupled and self.name != "cross_entropy_with_logits" else 1

    def admits(self, name: str, param: float | None) -> bool:
        return name == self.name and self.param in (None, param)


class Span(NamedTuple):
    low: int = 1
    high: int | None = None

    def holds(self, n: int) -> bool:
        return self.low <= n <= (self.high or n)

    def fit(self, n: int) -> int:
        """The nearest allowed number. Those below the span keep their variety."""
        n = n if n >= self.low else self.low + n - 1
        return min(n, self.high or n)


@dataclass(frozen=True)
class Declaration:
    hidden: tuple[Choice, ...]
    endings: tuple[tuple[Choice, Choice], ...]  # each output activation with a loss that it suits
    same_activation: str | None
    depth: Span
    width: Span
    inputs: Span
    outputs: Span
    batch: Span
    sizes: tuple[int, ...] | None
    bias: bool
    reduction: str
    one_hot: bool
    l2: bool
    precision: Precision
    rates: tuple[float, float] | None  # the learning rates, if the result is a training step
    define: dict[str, str]
    given: dict[str, Any]  # the keys as they were written

    @property
    def activations(self) -> list[str]:
        return _names([*self.hidden, *(output for output, _ in self.endings)])

    @property
    def losses(self) -> list[str]:
        return _names(loss for _, loss in self.endings)

    @property
    def functions(self) -> list[str]:
        return [*self.activations, *self.losses]

    def span(self, level: int, depth: int) -> Span:
        """Of the number of units at a level: 0 is the input, and `depth` the output."""
        if self.sizes:
            return Span(self.sizes[level], self.sizes[level])
        return self.inputs if level == 0 else self.outputs if level == depth else self.width

    def hidden_for(self, output: Choice, level: int | None = None) -> list[Choice]:
        """The activations that may stand before `output`: at a level, or at some level."""
        widths = self.sizes[1:-1] if self.sizes else [self.width.high or 2]
        widest = min(widths, default=0) if self.same_activation else max(widths, default=0)
        if self.sizes and level and not self.same_activation:
            widest = self.sizes[level]
        return [
            f
            for f in self.hidden
            if f.least_units <= widest and (self.same_activation != "all" or f == output)
        ]

    def least_outputs(self, output: Choice, loss: Choice) -> int:
        classes = self.one_hot or loss.function.targets == "distribution"
        usual = 2 if classes and self.span(-1, -1).high != 1 else 1
        return max(output.least_units, loss.least_units, usual)

    def objection(self, case: Case) -> str | None:
        """Why the case lies outside the declaration, if it does."""
        pairs = [(layer.activation, layer.param) for layer in case.layers]
        shared = {None: [], "hidden": pairs[:-1], "all": pairs}[self.same_activation]
        rate = case.learning_rate
        checks = {
            "dtype": case.dtype == self.precision.dtype,
            "reduction": case.reduction == self.reduction,
            "activations": all(any(f.admits(*pair) for f in self.hidden) for pair in pairs[:-1]),
            "losses": any(
                f.admits(*pairs[-1]) and L.admits(case.loss, case.loss_param)
                for f, L in self.endings
            ),
            "define": case.define.items() <= self.define.items(),
            "same_activation": len(set(shared)) < 2,
            "sizes": self._size_objection(case.sizes) is None,
            "batch": self.batch.holds(len(case.x)),
            "bias": self.bias or not any(layer.biases.any() for layer in case.layers),
            "l2": self.l2 or not case.l2,
            "returns": (rate is None) == (self.rates is None),
            "learning_rate": not (rate and self.rates) or self.rates[0] <= rate <= self.rates[1],
            "targets": not self.one_hot or self._holds_labels(case),
        }
        return next((key for key, met in checks.items() if not met), None)

    def _holds_labels(self, case: Case) -> bool:
        """A single output holds the class itself, but only where no more are allowed."""
        hot, cold = case.y == 1, case.y == (-1 if case.loss == "hinge" else 0)
        single = self.span(-1, -1).high == 1
        return bool(
            (hot | cold).all() and (single or (cold.any() and (hot.sum(axis=1) == 1).all()))
        )

    def _size_objection(self, sizes: Sequence[int]) -> str | None:
        T = len(sizes) - 1
        checks = {
            "sizes": self.sizes in (None, tuple(sizes)),
            "depth": self.depth.holds(T),
            "inputs": self.inputs.holds(sizes[0]),
            "width": all(map(self.width.holds, sizes[1:-1])),
            "outputs": self.outputs.holds(sizes[T]),
        }
        return next((key for key, met in checks.items() if not met), None)

    def narrowed(self, sizes: Any = None, batch: Any = None) -> "Declaration":
        """Held to the user's real dimensions, without the functions that do not fit them."""
        narrow = self
        if sizes is not None:
            sizes = _sizes(sizes)
            if key := self._size_objection(sizes):
                raise Misuse(f"sizes: {brief(list(sizes))} is outside the declared {key}")
            narrow = replace(narrow, sizes=sizes, depth=Span(len(sizes) - 1, len(sizes) - 1))
        if batch is not None:
            if not self.batch.holds(batch := whole(batch, "batch")):
                raise Misuse(f"batch: {batch} is outside the declared {list(self.batch)}")
            narrow = replace(narrow, batch=Span(batch, batch))
        return narrow._reachable()

    def _reachable(self) -> "Declaration":
        T, most = self.depth.low, self.span(-1, -1).high or 2
        check_limit(T, MAX_LAYERS, "layers")
        check_limits([self.span(k, T).low for k in range(T + 1)], self.batch.low)
        endings = tuple(
            (f, L)
            for f, L in self.endings
            if max(f.least_units, L.least_units) <= most
            and all(self.hidden_for(f, level) for level in range(1, T))
        )
        if not endings:
            raise Misuse(f"no case satisfies the declaration: {self._obstacle()}")
        usable = {f for output, _ in endings for f in self.hidden_for(output)}
        hidden = tuple(f for f in self.hidden if f in usable and self.depth.high != 1)
        return replace(self, hidden=hidden, endings=endings)

    def _obstacle(self) -> str:
        narrow = 1 in (*(self.sizes or ())[1:], self.width.high, self.outputs.high)
        shared = self.same_activation == "all"
        reasons = {
            "softmax, log_softmax and cosine need 2 or more units": narrow,
            "same_activation makes every layer use an output activation": shared,
            "there is no hidden layer": self.depth.high == 1,
            "activations has none for the hidden layers": not self.hidden,
        }
        return ", and ".join(reason for reason, holds in reasons.items() if holds)


def declare(given: Any) -> Declaration:
    """Check a declaration's keys, and that each declared function can be reached by a case."""
    given = _plain(record(given, "declaration", ["activations", "losses"], DEFAULTS))
    keys = DEFAULTS | {key: value for key, value in given.items() if value is not None}
    define = definitions(keys["define"])
    activations, losses = tables(define)
    hidden = _choices(given["activations"], activations, "activations")
    if (same := keys["same_activation"]) is not None:
        one_of(same, ["hidden", "all"], "same_activation")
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
        precision=Precision.of(keys["dtype"], keys["accumulate"], keys["activation_error"]),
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
            obstacle = replace(reachable, hidden=declared.hidden)._obstacle()
            raise Misuse(f"no case can use the declared {name}: {obstacle}")


def everything(keys: dict[str, Any]) -> Declaration:
    """A declaration whose activations and losses, unless given, are all that suit each other."""
    activations = _plain(keys.get("activations", list(ACTIVATIONS)))
    losses = [
        name
        for name, L in LOSSES.items()
        if not L.outputs or any(f in activations for f in L.outputs)
    ]
    return declare({"activations": activations, "losses": losses, **keys})


def _plain(value: Any, room: int = 4) -> Any:
    """As it would be in JSON, so that it can be stored and sent."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable) or not room:
        return value
    if isinstance(value, Mapping):
        return {key: _plain(each, room - 1) for key, each in value.items()}
    # A set has another order in each process, and the same seed must give the same run.
    ordered = sorted(value, key=str) if isinstance(value, set | frozenset) else value
    return [_plain(each, room - 1) for each in ordered]


def _names(choices: Iterable[Choice]) -> list[str]:
    return list(dict.fromkeys(choice.name for choice in choices))


def _choices(names: Any, table: dict[str, Function], field: str) -> tuple[Choice, ...]:
    if not isinstance(names, list):
        raise Misuse(f"{field}: expected a list of names, got {brief(names)}")
    return tuple(dict.fromkeys(_choice(name, table, field) for name in names))


def _choice(text: Any, table: dict[str, Function], field: str) -> Choice:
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
            (_choice(name, losses, "losses"), _choices(outputs, activations, f"losses.{name}"))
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
            given_names = ", ".join(_names(outputs)) or "none"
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


def _sizes(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple | np.ndarray) or len(value) < 2:
        raise Misuse(f"sizes: expected the inputs, then each layer's units, got {brief(value)}")
    return tuple(whole(n, "sizes") for n in value)


def _rates(returns: Any, value: Any) -> tuple[float, float] | None:
    if one_of(returns, ["gradients", "weights"], "returns") == "gradients":
        if value is not None:
            raise Misuse('learning_rate: only a training step has one; declare returns="weights"')
        return None
    low, high = _pair([0, None] if value is None else value, "learning_rate")
    low = real(low, "learning_rate min", 0)
    return low, np.inf if high is None else real(high, "learning_rate max", max(low, 1e-20))
