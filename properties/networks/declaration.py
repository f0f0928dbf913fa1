"""What a candidate supports, and so which cases it may be asked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.network.case import MAX_LAYERS, Case, check_limits
from backcheck.impl.reading.misuse import Misuse, brief, check_limit, whole
from backcheck.impl.table import Function
from backcheck.oracles.network.envelope import NetworkEnvelope
from backcheck.oracles.rounding.precision import Precision
from backcheck.properties.engine.family import Level
from backcheck.properties.networks.cases.ranges import Scope, magnitude


class Choice(NamedTuple):
    """A declared function. Its parameter, if it has one, is drawn unless it is pinned here."""

    function: Function
    param: float | None = None

    @property
    def name(self) -> str:
        return self.function.name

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
    largest: float
    rates: tuple[float, float] | None  # the learning rates, if the result is a training step
    define: dict[str, str]
    given: dict[str, Any]  # the keys as they were written

    @property
    def activations(self) -> list[str]:
        return names_of([*self.hidden, *(output for output, _ in self.endings)])

    @property
    def losses(self) -> list[str]:
        return names_of(loss for _, loss in self.endings)

    @property
    def functions(self) -> list[str]:
        return [*self.activations, *self.losses]

    @property
    def table(self) -> dict[str, Function]:
        choices = [*self.hidden, *(f for ending in self.endings for f in ending)]
        return {f.name: f.function for f in choices}

    @property
    def bounded(self) -> bool:
        """Whether `largest` is the user's own, and so holds for targets and stored cases too."""
        return self.given.get("largest") is not None

    def scope(self, level: Level = Level.ORDINARY) -> Scope:
        return Scope(self.precision, self.largest, level)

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
            if f.function.least_units <= widest and (self.same_activation != "all" or f == output)
        ]

    def least_outputs(self, output: Choice, loss: Choice) -> int:
        classes = self.one_hot or loss.function.targets == "distribution"
        usual = 2 if classes and self.span(-1, -1).high != 1 else 1
        return max(output.function.least_units, loss.function.least_units, usual)

    def objection(self, case: Case) -> str | None:
        """Why the case lies outside the declaration, if it does."""
        pairs = [(layer.activation, layer.param) for layer in case.layers]
        shared = {None: [], "hidden": pairs[:-1], "all": pairs}[self.same_activation]
        rate = case.learning_rate
        checks = {
            "dtype": case.dtype == self.precision.dtype,
            "reduction": case.reduction == self.reduction,
            "activations": all(any(f.admits(*pair) for f in self.hidden) for pair in pairs[:-1]),
            "losses": any(L.admits(case.loss, case.loss_param) for _, L in self.endings),
            "output activations": any(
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
            "targets": not self.one_hot or case.loss not in self.table or self._holds_labels(case),
        }
        if all(checks.values()) and self.bounded:
            checks["largest"] = magnitude(NetworkEnvelope(case, self.precision)) <= self.largest
        return next((key for key, met in checks.items() if not met), None)

    def _holds_labels(self, case: Case) -> bool:
        """A single output holds the class itself, but only where no more are allowed."""
        hot, cold = case.y == 1, case.y == (-1 if self.table[case.loss].targets == "signs" else 0)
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
            if max(f.function.least_units, L.function.least_units) <= most
            and all(self.hidden_for(f, level) for level in range(1, T))
        )
        if not endings:
            raise Misuse(f"no case satisfies the declaration: {self.obstacle()}")
        usable = {f for output, _ in endings for f in self.hidden_for(output)}
        hidden = tuple(f for f in self.hidden if f in usable and self.depth.high != 1)
        return replace(self, hidden=hidden, endings=endings)

    def obstacle(self) -> str:
        """What keeps declared functions out of every case."""
        narrow = 1 in (*(self.sizes or ())[1:], self.width.high, self.outputs.high)
        shared = self.same_activation == "all"
        reasons = {
            "softmax, log_softmax and cosine need 2 or more units": narrow,
            "same_activation makes every layer use an output activation": shared,
            "there is no hidden layer": self.depth.high == 1,
            "activations has none for the hidden layers": not self.hidden,
        }
        return ", and ".join(reason for reason, holds in reasons.items() if holds)


def names_of(choices: Iterable[Choice]) -> list[str]:
    return list(dict.fromkeys(choice.name for choice in choices))


def _sizes(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple | np.ndarray) or len(value) < 2:
        raise Misuse(f"sizes: expected the inputs, then each layer's units, got {brief(value)}")
    return tuple(whole(n, "sizes") for n in value)
