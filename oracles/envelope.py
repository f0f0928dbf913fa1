"""The expected value and the tolerance of every number in a result."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.case import Case
from backcheck.impl.dtypes import Array
from backcheck.oracles.matrix import Backprop
from backcheck.oracles.noise import Precision, Probes, Variances
from backcheck.oracles.uncertain import BLOCK, Uncertain

Steps = Callable[[Case, Variances], Backprop]

FIELDS = ("outputs", "loss", "weights", "biases", "input_gradient")


class Part(NamedTuple):
    """One array of a result: a field of `Result`, and for the parameters the layer, from 1."""

    field: str
    layer: int | None = None


class Band(NamedTuple):
    expected: Array
    tolerance: Array


def shapes(case: Case) -> dict[Part, tuple[int, ...]]:
    """Every part of the case's result, in the order that they are computed."""
    found: dict[Part, tuple[int, ...]] = {Part("outputs"): case.y.shape, Part("loss"): ()}
    for k in range(len(case.layers), 0, -1):
        found[Part("weights", k)] = case.layers[k - 1].weights.shape
        found[Part("biases", k)] = case.layers[k - 1].biases.shape
    return found | {Part("input_gradient"): case.x.shape}


def parameters(case: Case, part: Part) -> Array | None:
    return getattr(case.layers[part.layer - 1], part.field) if part.layer else None


class Envelope:
    """Weight gradients come in blocks of rows, so that a large one is never held whole.

    For a training step, the bands are of the gradient that the step implies.
    """

    @np.errstate(all="ignore")
    def __init__(self, case: Case, precision: Precision, steps: Steps = Backprop) -> None:
        self.case, self.precision, self.steps = case, precision, steps
        self.quick, self.shapes = steps(case, Variances(precision)), shapes(case)
        self._screens: dict[Part, Band] = {}

    @cached_property
    def _probes(self) -> Probes:
        # Fewer probes do for a large network, whose many errors average out.
        values = len(self.case.x) * sum(self.case.sizes) + self.case.parameters // 4
        return Probes(self.precision, int(np.clip(2**20 // values, 8, 32)))

    @cached_property
    def probed(self) -> Backprop:
        return self.steps(self.case, self._probes)

    def blocks(self, part: Part) -> Iterator[Any]:
        """Indices that together cover the part."""
        if part.field != "weights" or part.layer is None:
            return iter([...])
        rows, columns = self.case.layers[part.layer - 1].weights.shape
        step = max(1, BLOCK // 4 // columns)
        return (slice(start, start + step) for start in range(0, rows, step))

    def screen(self, part: Part, block: Any) -> Band:
        """A band inside the true one, at a small part of its cost. Nearly all answers lie in it."""
        if part in self._screens:
            return self._screens[part]
        band = self._band(self.quick, part, block)
        if band.expected.size <= BLOCK // 16 and band.expected.shape == self.shapes[part]:
            self._screens[part] = band
        return band

    @np.errstate(all="ignore")
    def band(self, part: Part, block: Any) -> Band:
        probed = self.probed
        self._probes.restart(1, FIELDS.index(part.field), part.layer or 0)
        inner, outer = self.screen(part, block), self._band(probed, part, block)
        moved = abs(inner.expected - outer.expected)  # not zero only next to a kink
        return Band(outer.expected, np.maximum(outer.tolerance, inner.tolerance + moved))

    def whole(self, part: Part) -> Band:
        bands = [self.band(part, block) for block in self.blocks(part)]
        return bands[0] if len(bands) == 1 else Band(*map(np.concatenate, zip(*bands)))

    def as_returned(self, part: Part) -> Band:
        """The band of the numbers that a candidate returns: for a step, the new parameters."""
        band, rate, before = self.whole(part), self.case.learning_rate, parameters(self.case, part)
        if rate is None or before is None:
            return band
        return Band(before - rate * band.expected, rate * band.tolerance)

    def as_judged(self, part: Part, block: Any, returned: Array) -> Array:
        """A block of a candidate's numbers: for a step, the gradient that it implies."""
        rate, before = self.case.learning_rate, parameters(self.case, part)
        if rate is None or before is None:
            return returned[block]
        return (np.asarray(before[block], float) - returned[block]) / rate

    def uncertain(self, steps: Backprop, part: Part, block: Any) -> Uncertain:
        field, k = part
        if k is None:
            return (
                steps.r[steps.T]
                if field == "outputs"
                else steps.loss
                if field == "loss"
                else steps.sent_back(0)
            )
        found = steps.weight_gradient(k, block) if field == "weights" else steps.bias_gradient(k)
        if self.case.learning_rate is None:
            return found
        return self._stepped(found, getattr(self.case.layers[k - 1], field)[block])

    def _band(self, steps: Backprop, part: Part, block: Any) -> Band:
        found, shape = self.uncertain(steps, part, block), self.shapes[part]
        if len(shape) == 2:
            return Band(found.value, found.tolerance())
        return Band(found.value.reshape(shape), found.tolerance().reshape(shape))

    def _stepped(self, gradient: Uncertain, before: Array) -> Uncertain:
        """Add the rounding of the step, which may be taken one sample's share at a time."""
        noise, g = gradient.noise, gradient.value
        size = abs(np.asarray(before, float)) / self.case.learning_rate + abs(g)
        shares = noise.sum_u2 / noise.u2 * (len(self.case.x) - 1)
        return gradient.roughened(size * (1 + shares) ** 0.5 + abs(g))
