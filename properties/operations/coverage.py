"""What the judged cases of an operation really held."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from backcheck.impl.operations.case import UPSTREAM
from backcheck.impl.operations.description import LEADING, Sizes
from backcheck.impl.operations.settings import same
from backcheck.impl.words import listed, plain
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.operations.parts import AGAIN, GRADIENT, SECOND, TANGENT, Part
from backcheck.properties.engine.compare import QUARTER, Resolution, most, resolution
from backcheck.properties.engine.coverage import Coverage, Sharpness
from backcheck.properties.engine.family import COSTLY
from backcheck.properties.engine.trials import Examiner, Trial
from backcheck.properties.operations.axes import ANY
from backcheck.properties.operations.cases.recipe import setting_text
from backcheck.properties.operations.cases.shapes import lengths, varied
from backcheck.properties.operations.cases.thresholds import Threshold, tests_of
from backcheck.properties.operations.declaration import Declaration
from backcheck.properties.operations.opinions import confirmed

Condition = Callable[[OperationEnvelope], bool]

_POWERS = (8, 16, 32, 64, 128, 256)
_CROSS_CHECKED = 3  # cases at the start of a run, besides every one that fails
# The second stage is slow on a large case. It widens a sum of n equal terms by about √n / 4.
_WIDENING = 64
_RECURS = 10  # cases that hold a threshold, which is then no accident of one shape
_SECOND_PASS = "a second backward pass"


def _conditions(declaration: Declaration) -> dict[str, Condition]:
    largest, kinds = declaration.largest, {each.kind for each in declaration.inputs.values()}
    conditions: dict[str, Condition] = {
        "zeros": lambda e: not all(x.all() for x in e.case.reals.values()),
        f"values near {largest:g}": lambda e: e.sizes.largest > 0.8 * largest,
        "a negative upstream gradient": lambda e: all((g < 0).all() for g in e.case.upstreams),
        "a large upstream gradient": lambda e: any(abs(g).max() > 6 for g in e.case.upstreams),
    }
    for key, values in declaration.settings.items():
        for value in values if len(values) > 1 else []:
            conditions[setting_text(key, value)] = partial(_has_setting, key, value)
    if "index" in kinds:
        conditions["repeated indices"] = lambda e: any(
            x.dtype.kind == "i" and np.unique(x).size < x.size for x in e.case.inputs.values()
        )
    if "mask" in kinds:
        conditions["masks that hide nearly all"] = lambda e: any(
            x.dtype == bool and x.mean() < 0.35 for x in e.case.inputs.values()
        )
    if declaration.context.framework == "torch":
        conditions["inputs that are not contiguous"] = lambda e: bool(
            e.case.layouts.keys() - {UPSTREAM}
        )
        conditions["an upstream gradient that is not contiguous"] = lambda e: (
            UPSTREAM in e.case.layouts
        )
        if len(declaration.gradients) > 1:
            conditions["frozen inputs"] = lambda e: bool(e.case.frozen)
    return conditions


def _has_setting(key: str, value: Any, envelope: OperationEnvelope) -> bool:
    return same(envelope.case.settings[key], value)


def _is_constant(envelope: OperationEnvelope) -> bool:
    """Whether every gradient is zero, as of a softmax of one score, and is held to that."""
    size = max(most(abs(g)) for g in envelope.case.upstreams)
    bands = [envelope.screen(Part(GRADIENT, name)) for name in envelope.wanted]
    return all(
        most(abs(band.expected)) <= 1e-9 * size and most(band.tolerance) < QUARTER * size
        for band in bands
    )


class OperationCoverage(Coverage[Declaration, OperationEnvelope]):
    def __init__(self, declaration: Declaration) -> None:
        super().__init__(declaration, _conditions(declaration))
        self.sharpness = {
            name: Sharpness(Part(GRADIENT, name), few=2) for name in declaration.functions
        }
        self.sharp: set[str] = set()  # gradients that could not have been a quarter wrong
        self.vanishing: dict[str, bool] = {}  # whether each cancels to zero in every case so far
        self.lengths: dict[str, set[int]] = {name: set() for name in varied(declaration)}
        self.sides: dict[Threshold, Counter[float]] = defaultdict(Counter)  # cases, by outcome
        self.fields: set[str] = set()
        self.wrong: set[str] = set()
        self.cross_checked, self.disputed, self.faulty = 0, False, False

    def add(self, trial: Trial[OperationEnvelope], again: Callable[[], OperationEnvelope]) -> bool:
        envelope = trial.envelope
        if not (trial.answer and envelope.settled):
            return False
        self.wrong.update(part.name for part in trial.wrong if part.is_gradient)
        bests = {
            name: self.sharpness[name].add(envelope, again).best
            for name in envelope.wanted
            if name in self.sharpness
        }
        for name in bests.keys() - self.sharp:
            part = Part(GRADIENT, name)
            evident = envelope.case.work > COSTLY and bests[name] < QUARTER / _WIDENING
            if evident or (bests[name] < QUARTER and resolution(envelope, part).best < QUARTER):
                self.sharp.add(name)
            elif self.vanishing.get(name, True):
                self._meet_zero(envelope, part)
        if min(bests.values(), default=1) > 1 / 2:
            if trial.passed and _is_constant(envelope):
                self._meet_settings(envelope)
            return False
        self.meet(envelope)
        self._meet_sizes(self.declaration.sizes_of(trial.case.inputs, trial.case.settings))
        for threshold, test in tests_of(envelope.tape) if envelope.tape else ():
            self.sides[threshold].update({test.value.min(initial=1), test.value.max(initial=0)})
        self.fields.update(part.field for part in trial.answer)
        if (
            trial.passed
            and self.declaration.definition.foreign
            and self.cross_checked < _CROSS_CHECKED
        ):
            self.cross_checked += (
                1 if self.declaration.context.framework != "jax" else _CROSS_CHECKED
            )
            self.disputed |= not confirmed(envelope, self.declaration)
        return True

    def _meet_zero(self, envelope: OperationEnvelope, part: Part) -> None:
        """A key's bias has a gradient of zero, and that can be judged. An unused input's cannot."""
        step, band = envelope.results[part], envelope.screen(part)
        size = max(most(abs(envelope.screen(Part(GRADIENT, k)).expected)) for k in envelope.wanted)
        if step.op == "constant" or most(abs(band.expected)) > 1e-9 * max(1, size):
            self.vanishing[part.name] = False
        elif (
            part.name not in self.vanishing and most(envelope.band(part).tolerance) < QUARTER * size
        ):
            self.vanishing[part.name] = True

    def _meet_settings(self, envelope: OperationEnvelope) -> None:
        for key, value in envelope.case.settings.items():
            self.unmet.pop(setting_text(key, value), None)

    def _meet_sizes(self, sizes: Sizes) -> None:
        for name, seen in self.lengths.items():
            seen.update((sizes[name] or [1]) if name == LEADING else [sizes[name]])

    def resolutions(self) -> dict[str, Resolution]:
        # The inputs often share their sharpest case. Only one is kept, since it may be large.
        made = lru_cache(1)(lambda again: again())
        return {
            name: each.resolution(made)
            for name, each in self.sharpness.items()
            if name in self.sharp
        }

    def conditions(self, extreme: bool) -> tuple[list[str], list[str]]:
        met, unmet = super().conditions(extreme)
        declaration = self.declaration
        for name, seen in self.lengths.items():
            axis, top = "the leading axes" if name == LEADING else name, max(seen, default=0)
            met += [f"{axis} from {min(seen)} to {top}"] if seen else []
            unmet += [f"{axis} above {top}"] if top < self._expected_length(name) else []
        if declaration.context.framework == "torch":
            (met if AGAIN in self.fields else unmet).append(_SECOND_PASS)
        met += [
            text
            for key, text in ((TANGENT, "forward mode"), (SECOND, "second order"))
            if key in self.fields
        ]
        return met, [*self._one_sided(), *self._left_out(), *unmet]

    def _one_sided(self) -> Iterator[str]:
        for (origin, level), sides in self.sides.items():
            if origin and len(sides) == 1 and sides.total() >= _RECURS:
                yield f"one side of {level:g} at {plain(origin.where)}"

    def _expected_length(self, axis: str) -> int:
        most = self.declaration.axes.free.get(axis, ANY)[-1]
        past = [n + 1 for n in lengths(self.declaration).values()]
        return max([_POWERS[-1], *past]) if most > ANY[-1] // 2 else most

    def _left_out(self) -> Iterator[str]:
        declaration, builtin = self.declaration, self.declaration.builtin
        if declaration.context.own:
            yield "the forward pass (not judged without a plain version)"
        elif self.fields and "outputs" not in self.fields:
            yield "the forward pass (no outputs were returned)"
        if declaration.by_example:
            yield "other shapes than the example's"
        for key, values in declaration.settings.items():
            if builtin and key not in (declaration.given.get("settings") or {}):
                yield f"{key} other than {values[0]!r}"
        constants = (
            builtin.constants
            if builtin
            else [k for k, v in declaration.inputs.items() if v.targets]
        )
        if idle := [k for k in declaration.reals if k not in (*declaration.gradients, *constants)]:
            yield f"the gradient of {listed(idle)}"

    def features(
        self, faults: Sequence[Any], examiner: Examiner[Any, Any], may_ask: Callable[[Any], bool]
    ) -> dict[str, str]:
        wrong, self.faulty = {name for fault in faults for name in fault.inputs}, bool(faults)
        verdicts = dict.fromkeys(
            self.sharp | {k for k, zero in self.vanishing.items() if zero}, "pass"
        )
        unclear = self.sharpness if any(not fault.inputs for fault in faults) else self.wrong
        verdicts |= dict.fromkeys(unclear, "not judged") | dict.fromkeys(wrong, "fail")
        return {name: verdicts.get(name, "not judged") for name in self.declaration.functions}

    def doubts(self, features: dict[str, str], whole: bool) -> Iterator[str]:
        if self.disputed:
            yield DISPUTED
        blind = [name for name, verdict in features.items() if verdict == "not judged"]
        if blind and not self.faulty:
            yield (
                f"In every case the gradient of {listed(blind)} was zero,"
                " or could be a quarter wrong."
                " If it is not meant to have one, leave it out of `gradients`."
            )
        missed = [name for name in self.unmet if "=" in name]
        if whole and missed and self.declaration.given.get("settings") and self._seen >= 100:
            yield f"Declared but never judged: {', '.join(missed)}."

    @property
    def _seen(self) -> int:
        return max(each.seen for each in self.sharpness.values())


DISPUTED = "The recorded steps disagree with the framework's own gradient of the plain version."
