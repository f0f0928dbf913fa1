"""A network's envelope, from its matrix form."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.network.case import Case
from backcheck.impl.words import subscript
from backcheck.oracles.network.matrix import Backprop
from backcheck.oracles.rounding.envelope import Answer, Band, Envelope
from backcheck.oracles.rounding.noise import SPREADS, Probes, Variances
from backcheck.oracles.rounding.precision import Precision
from backcheck.oracles.rounding.uncertain import BLOCK, Uncertain

Steps = Callable[[Case, Variances], Backprop]

ROWS_BLOCK = BLOCK // 8  # entries of a weight gradient that are judged at once
FIELDS = ("outputs", "loss", "weights", "biases", "input_gradient")
_SYMBOLS = {"weights": "dW", "biases": "db", "outputs": "output", "input_gradient": "dx"}


class Part(NamedTuple):
    """One array of a result: a field of `Result`, and for the parameters the layer, from 1."""

    field: str
    layer: int | None = None

    @property
    def is_gradient(self) -> bool:
        """Whether it is one that every candidate must give."""
        return self.layer is not None

    @property
    def label(self) -> str:
        return f"{self.field} of layer {self.layer}" if self.layer else self.field

    def entry(self, index: Sequence[int] = (), case: Case | None = None) -> str:
        """Counted from 1. Given the case, a training step's entries are named as parameters."""
        name = _SYMBOLS.get(self.field, self.field)
        if self.layer:
            stepped = case is not None and case.learning_rate is not None
            name = f"{name.removeprefix('d') if stepped else name}[{self.layer}]"
        return name + subscript(index)


def shapes(case: Case) -> dict[Part, tuple[int, ...]]:
    """Every part of the case's result, in the order that they are computed."""
    sizes: list[tuple[int, ...]] = [case.y.shape, ()]
    for layer in reversed(case.layers):
        sizes += [layer.weights.shape, layer.biases.shape]
    return dict(zip(_parts(len(case.layers)), [*sizes, case.x.shape]))


@cache
def _parts(depth: int) -> list[Part]:
    layers = [Part(field, k) for k in range(depth, 0, -1) for field in ("weights", "biases")]
    return [Part("outputs"), Part("loss"), *layers, Part("input_gradient")]


def parameters(case: Case, part: Part) -> Array | None:
    return getattr(case.layers[part.layer - 1], part.field) if part.layer else None


class NetworkEnvelope(Envelope):
    """Weight gradients come in blocks of rows, so that a large one is never held whole.

    For a training step, the bands are of the gradient that the step implies.
    """

    case: Case
    shapes: dict[Part, tuple[int, ...]]

    @np.errstate(all="ignore")
    def __init__(self, case: Case, precision: Precision, steps: Steps = Backprop) -> None:
        self.case, self.precision, self.steps = case, precision, steps
        self._quick, self.shapes = steps(case, Variances(precision)), shapes(case)
        self._first: dict[Part, Uncertain] = {}
        self._first_bands: dict[Part, Band] = {}
        self.f, self.L = self._quick.f, self._quick.L  # each layer's activation, from 1; the loss

    def q(self, k: int) -> Array:
        return self._quick.q[k].value

    def r(self, k: int) -> Array:
        return self._quick.r[k].value

    def delta(self, k: int) -> Array:
        return self._quick.delta[k].value

    def tolerance(self, name: Literal["q", "r", "delta"], k: int) -> Array:
        """Of a number on the way, by the screen."""
        found: Uncertain = getattr(self._quick, name)[k]
        return found.tolerance()

    @property
    def outputs(self) -> Array:
        return self.r(len(self.f))

    @property
    def loss_terms(self) -> Array:
        return self._quick.terms.value

    @property
    def on_kink(self) -> bool:
        return self._quick.delta[1].slack is not None

    @cached_property
    def _probes(self) -> Probes:
        # Fewer probes do for a large network, whose many errors average out.
        values = len(self.case.x) * sum(self.case.sizes) + self.case.parameters // 4
        return Probes(self.precision, int(np.clip(2**20 // values, 8, 32)))

    @cached_property
    def _probed(self) -> Backprop:
        return self.steps(self.case, self._probes)

    def blocks(self, part: Part) -> Iterator[Any]:
        if part.field != "weights" or part.layer is None:
            return iter([...])
        rows, columns = self.case.layers[part.layer - 1].weights.shape
        # Each block goes over the layer's whole input again, so it must not have too few rows.
        step = max(1, ROWS_BLOCK // columns, min(32, 2 * BLOCK // columns))
        return (slice(start, start + step) for start in range(0, rows, step))

    def screen(self, part: Part, block: Any) -> Band:
        if block is not ... and block.start:
            return self._band(self._uncertain(self._quick, part, block), part)
        if (band := self._first_bands.get(part)) is None:
            band = self._first_bands[part] = self._band(self._screened(part, block), part)
        return band

    def screen_together(self, answer: Answer) -> Band | None:
        entries = sum(array.size for array in answer.values())
        if self.case.learning_rate is not None or self.on_kink or not 0 < entries <= ROWS_BLOCK:
            return None
        found = [self._screened(part, slice(0, None)) for part in answer]
        value, error = [each.value for each in found], [each.error for each in found]
        joined = Uncertain(
            self._quick.noise, np.concatenate(value, None), np.concatenate(error, None)
        )
        return Band(joined.value, joined.tolerance())

    def _screened(self, part: Part, block: Any) -> Uncertain:
        """A part's first block. It is asked for again, so it is kept."""
        if (found := self._first.get(part)) is None:
            found = self._first[part] = self._uncertain(self._quick, part, block)
        return found

    @np.errstate(all="ignore")
    def band(self, part: Part, block: Any) -> Band:
        probed = self._probed
        self._probes.restart(1, FIELDS.index(part.field), part.layer or 0)
        inner = self.screen(part, block)
        outer = self._band(self._uncertain(probed, part, block), part)
        moved = abs(inner.expected - outer.expected)  # not zero only next to a kink
        # A few probes may by chance all come out small, but the last rounding is certain.
        least = np.maximum(inner.tolerance + moved, SPREADS * self._probes.u * abs(outer.expected))
        return Band(outer.expected, np.maximum(outer.tolerance, least))

    def as_returned(self, part: Part) -> Band:
        """For a step, of the new parameters."""
        band, rate, before = self.whole(part), self.case.learning_rate, parameters(self.case, part)
        if rate is None or before is None:
            return band
        return Band(before - rate * band.expected, rate * band.tolerance)

    def as_judged(self, part: Part, block: Any, returned: Array) -> Array:
        """For a step, the gradient that it implies."""
        rate, before = self.case.learning_rate, parameters(self.case, part)
        got: Array = returned[block]
        if rate is not None and before is not None:
            got = (np.asarray(before[block], float) - got) / rate
        return got

    def _uncertain(self, steps: Backprop, part: Part, block: Any) -> Uncertain:
        field, k = part
        if field == "outputs":
            return steps.r[steps.T].stored()
        if k is None:
            return (steps.loss if field == "loss" else steps.sent_back(0)).stored()
        found = steps.weight_gradient(k, block) if field == "weights" else steps.bias_gradient(k)
        if (rate := self.case.learning_rate) is None:
            return found.stored()
        return self._stepped(found, getattr(self.case.layers[k - 1], field)[block], rate)

    def _band(self, found: Uncertain, part: Part) -> Band:
        shape = self.shapes[part]
        if len(shape) == 2:
            return Band(found.value, found.tolerance())
        return Band(found.value.reshape(shape), found.tolerance().reshape(shape))

    def _stepped(self, gradient: Uncertain, before: Array, rate: float) -> Uncertain:
        """Add the rounding of the step, which may be taken one sample's share at a time."""
        noise, g = gradient.noise, gradient.value
        size = abs(np.asarray(before, float)) / rate + abs(g)
        shares = noise.sum_u2 / noise.u2 * (len(self.case.x) - 1)
        flushed = noise.tiny / rate / noise.u * len(self.case.x) ** 0.5 * (g != 0)  # rate · g
        return gradient.with_rounding(size * (1 + shares) ** 0.5 + abs(g) + flushed).stored(
            size, rate
        )
