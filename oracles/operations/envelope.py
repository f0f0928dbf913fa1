"""An operation's envelope, from its tape."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.impl.operations.case import OperationCase
from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.operations.parts import (
    AGAIN,
    GRADIENT,
    KEPT,
    OUTPUT,
    SECOND,
    TANGENT,
    TIED,
    Part,
    numbered,
    upstream_names,
)
from backcheck.oracles.operations.survey import Doubts, Sizes
from backcheck.oracles.rounding.envelope import Answer, Band, Envelope
from backcheck.oracles.rounding.noise import LEAST_SPREAD, SPREADS, GridProbes, Thorough, Variances
from backcheck.oracles.rounding.precision import Precision
from backcheck.oracles.rounding.uncertain import Uncertain
from backcheck.oracles.tape import kinks
from backcheck.oracles.tape.backward import Edge, Rule, gradients
from backcheck.oracles.tape.errors import Roundings, propagate
from backcheck.oracles.tape.step import Step, Tape, ordered, replayed, variable

_PROBES = 16
_PROBED_AT_ONCE = 2**22  # entries of one step, over all the probes that run together


class OperationEnvelope(Envelope):
    case: OperationCase
    shapes: dict[Part, tuple[int, ...]]

    @np.errstate(all="ignore")
    def __init__(
        self,
        case: OperationCase,
        tape: Tape | None,
        precision: Precision,
        wanted: Sequence[str],
        replaced: Mapping[Edge, Rule] = {},
    ) -> None:
        """`wanted` are the inputs that have gradients. With no tape, no answer can be judged."""
        self.case, self.tape, self.precision = case, tape, precision
        self.wanted = [name for name in wanted if name not in case.frozen]
        self.results = results(case, tape, self.wanted, replaced) if tape else {}
        self.shapes = {part: step.shape for part, step in self.results.items()}
        self.steps = ordered([*self.results.values(), *(tape.steps() if tape else [])])
        self._last_forward = max(step.serial for step in tape.outputs) if tape else 0
        self._bands: dict[Part, Band] = {}

    @cached_property
    @np.errstate(all="ignore")
    def sizes(self) -> Sizes:
        return Sizes(self.steps, self._last_forward)

    @property
    def finite(self) -> bool:
        return not self.sizes.rough or all(
            np.isfinite(s.value).all() for s in self.results.values()
        )

    @property
    def doubts(self) -> Doubts:
        return self._survey[0]

    @cached_property
    def settled(self) -> bool:
        """Whether rounding leaves the function on its course, and so has an envelope at all."""
        if self.tape is None or not self.finite or not all(y.size for y in self.tape.outputs):
            return False
        return not self.doubts.unsure and self.doubts.open.keys().isdisjoint(
            ordered(self.tape.decisions)
        )

    @property
    def on_kink(self) -> bool:
        return self.tape is not None and bool(self.doubts.open)

    @cached_property
    @np.errstate(all="ignore")
    def _survey(self) -> tuple[Doubts, Roundings, dict[Step, Any]]:
        """The screen's variances, with the open tests at their middle."""
        values = {step: step.value for step in self.steps}
        doubts, roundings, errors = self._screened(values, self._last_forward)
        # Where a one-pass variance has no digits left, only code as careful as the tape is right.
        last = 0 if doubts.cancels and doubts.unsure else self._last_forward
        if not last:
            doubts, roundings, errors = self._screened(values, last)
            doubts.cancels = doubts.needs_care = True
        if doubts.open:
            values = replayed(self.steps, kinks.chosen(doubts.open, None))
            _, roundings, errors = self._screened(values, last)
        return doubts, roundings, errors

    def _screened(self, values: dict[Step, Array], last: int) -> tuple[Doubts, Roundings, Any]:
        noise, roundings = Variances(self.precision), Roundings(values, last)
        doubts = Doubts(roundings, noise)
        return doubts, roundings, self._errors(roundings, noise, doubts)

    def _errors(self, roundings: Roundings, noise: Variances, watch: Any = None) -> dict[Step, Any]:
        wanted = set(self.results.values())
        errors = propagate(self.steps, roundings, noise, wanted, watch, self.sizes.rough)
        return {step: 0.0 if errors[step] is None else errors[step] for step in wanted}

    @cached_property
    @np.errstate(all="ignore")
    def _variances(self) -> dict[Step, Any]:
        """The most of two estimates: as if all errors were independent, and by probes."""
        roundings = self._survey[1]
        thorough = self._errors(roundings, Thorough(self.precision))
        together = int(np.clip(_PROBED_AT_ONCE // max(s.size for s in self.steps), 1, _PROBES))
        rounds = max(1, (_PROBES if together > 1 else _PROBES // 4) // together)
        probes = GridProbes(self.precision, together)
        squares: dict[Step, Any] = dict.fromkeys(thorough, 0.0)
        for _ in range(rounds):
            for step, error in self._errors(roundings, probes).items():
                squares[step] += np.square(probes.spread(error)) / rounds if np.ndim(error) else 0
        screened = self._survey[2]
        return {s: np.fmax(np.fmax(thorough[s], screened[s]), squares[s]) for s in thorough}

    @cached_property
    @np.errstate(all="ignore")
    def _slack(self) -> dict[Step, kinks.Slack]:
        return kinks.slack(self.steps, self._survey[1].values, self.doubts.open)

    def screen(self, part: Part, block: Any = ...) -> Band:
        if part not in self._bands:
            self._bands[part] = self._band(part, lambda: self._survey[2])
        return self._bands[part]

    def band(self, part: Part, block: Any = ...) -> Band:
        return self._band(part, lambda: self._variances)

    @np.errstate(all="ignore")
    def _band(self, part: Part, variances: Any, free: bool = True) -> Band:
        if part.field == KEPT:
            given = (self.case.inputs | self._upstream)[part.name].astype(float)
            return Band(given, np.full(given.shape, LEAST_SPREAD))
        if not self.settled:
            return Band(np.array(np.nan), np.array(np.inf))
        if part.field == TIED:
            return self._tied(variances)
        step = self.results[part._replace(field=GRADIENT) if part.field == AGAIN else part]
        value, noise = self._survey[1].values[step], Variances(self.precision)
        # Another order of sums may leave any entry with an error of a typical entry's size.
        variance = noise.rounding(value, value) + (noise.u * np.mean(abs(value))) ** 2
        # A gradient that fades through many steps may stick at the least subnormal numbers.
        stuck = 4 * self.precision.narrowest.u * self.precision.tiny
        variance = np.asarray(variance + variances()[step] + (value != 0) * stuck**2)
        slack = self._slack[step].total() if free and self.on_kink and step in self._slack else None
        slack = None if slack is None else slack * (1 + 2 * SPREADS * noise.u)
        size = None
        if (before := self._buffer(part)) is not None:  # each term may be added straight onto it
            size = abs(before) + abs(value)
            terms = sum(each.size for each in self.case.upstreams)
            variance = variance + (noise.u2 + noise.sum_u2 * terms) * size * size
        tolerance = Uncertain(noise, value, variance, slack).stored(size).tolerance()
        if part.name in self.case.dtypes:  # its gradient comes in that dtype
            own = FORMATS[self.case.dtypes[part.name]]
            tolerance = tolerance + own.u * abs(value if size is None else size) + own.tiny
        return Band(value, np.asarray(tolerance))

    @property
    def _upstream(self) -> dict[str, Array]:
        upstreams = self.case.upstreams
        return dict(zip(upstream_names(len(upstreams)), upstreams))

    def _buffer(self, part: Part) -> Array | None:
        added_to = self.case.added_to
        return added_to[part.name].astype(float) if added_to and part.is_gradient else None

    def as_returned(self, part: Part) -> Band:
        band, before = self.band(part), self._buffer(part)
        if part.field == TIED and self.case.added_to:
            before = self.by_value([self.case.added_to[name] for name in self.wanted])
        return band if before is None else Band(band.expected + before, band.tolerance)

    def as_judged(self, part: Part, block: Any, returned: Array) -> Array:
        before = self._buffer(part)
        return returned if before is None else np.asarray(returned - before)

    # A band lets each of the entries in a tie have anything from none to all of the gradient. That
    # their shares make up the whole shows in the sums over the inputs' entries of equal value.

    def completed(self, answer: Answer) -> Answer:
        parts = [Part(GRADIENT, name) for name in self.wanted]
        if not (self.has_ties and all(p in answer for p in parts)):
            return answer
        return answer | {
            Part(TIED): self.by_value([self.as_judged(p, ..., answer[p]) for p in parts])
        }

    def sums(self) -> list[Part]:
        return [Part(TIED)] if len(self.wanted) == 1 and self.has_ties else []

    def tied_inputs(self, answer: Answer) -> list[str]:
        """Those with entries in a tie whose shares do not make up the whole."""
        band = self.band(Part(TIED))
        wrong = (abs(answer[Part(TIED)] - band.expected) > band.tolerance)[self._groups]
        ends = np.cumsum([self.case.inputs[name].size for name in self.wanted])
        free = [self.results[Part(GRADIENT, name)] in self._slack for name in self.wanted]
        return [
            k
            for k, each, able in zip(self.wanted, np.split(wrong, ends), free)
            if (able or self._together) and each.any()
        ]

    @cached_property
    def _groups(self) -> Array:
        return groups_by_value(self.case, self.wanted)

    @property
    def has_ties(self) -> bool:
        return self.settled and bool(
            self._together or (self.on_kink and self._groups.max() + 1 < len(self._groups))
        )

    @cached_property
    def _together(self) -> "OperationEnvelope | None":
        """A frozen input's entries were moved with the rest, and their shares are not given."""
        if self.tape is None or self.tape.together is None or self.case.frozen:
            return None
        envelope = OperationEnvelope(self.case, self.tape.together, self.precision, self.wanted)
        return envelope if envelope.settled else None

    def by_value(self, arrays: list[Array]) -> Array:
        """Of an array for each wanted input, the sums over the entries of equal value."""
        return np.bincount(self._groups, np.concatenate(arrays, None, dtype=float))

    def _tied(self, variances: Any) -> Band:
        parts, rng = [Part(GRADIENT, name) for name in self.wanted], np.random.default_rng(0)
        if self._together:
            bands = zip(*map(self._together.band, parts))
            return Band(*(self.by_value(list(arrays)) for arrays in bands))
        outcomes = [replayed(self.steps, kinks.chosen(self.doubts.open, rng)) for _ in range(3)]
        sums = np.array(
            [self.by_value([each[self.results[p]] for p in parts]) for each in outcomes]
        )
        # Errors at a tie were found for half of the gradient, and may all have one sign.
        rounding = 2 * self.by_value(
            [self._band(p, variances, free=False).tolerance for p in parts]
        )
        free = self.by_value([self._band(p, variances).tolerance for p in parts])
        sizes = self.by_value([abs(self._band(p, variances).expected) for p in parts]) + free
        summing = SPREADS * FORMATS["float64"].u * np.sqrt(np.bincount(self._groups)) * sizes
        fixed = np.ptp(sums, axis=0) <= 16 * summing
        rounding += summing + 4 * SPREADS * self.precision.u * free
        return Band(sums[0], np.where(fixed, rounding, 2 * free))


def groups_by_value(case: OperationCase, names: Sequence[str]) -> Array:
    """A number for each entry of these inputs, which equal entries share."""
    numbers = np.concatenate([case.inputs[name] for name in names], None, dtype=float)
    return np.unique_inverse(numbers).inverse_indices


def check_upstream(case: OperationCase, tape: Tape) -> None:
    if (shapes := [y.shape for y in tape.outputs]) != [g.shape for g in case.upstreams]:
        raise Misuse(f"upstream: expected the shape {' and '.join(map(str, shapes))}")


def results(
    case: OperationCase, tape: Tape, wanted: Sequence[str], replaced: Mapping[Edge, Rule] = {}
) -> dict[Part, Step]:
    """The step that gives each part."""
    n, inputs = len(tape.outputs), [tape.inputs[name] for name in wanted]
    names = upstream_names(n)
    upstream = [variable(name, array) for name, array in zip(names, case.upstreams)]
    first = gradients(tape.outputs, upstream, inputs, replaced)
    found = dict(zip(numbered(OUTPUT, n), tape.outputs))
    found |= {Part(GRADIENT, name): step for name, step in zip(wanted, first)}
    if case.directions:
        # Σ direction · gradient is linear in the upstream gradient, with the tangent as its slope.
        directions = [variable(None, case.directions[name], varies=False) for name in wanted]
        second = gradients(first, directions, [*inputs, *upstream])
        found |= zip(numbered(TANGENT, n), second[len(inputs) :])
        found |= {Part(SECOND, name): step for name, step in zip([*wanted, *names], second)}
    return found
