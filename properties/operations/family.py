"""Operations, as the engine sees them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from backcheck.impl.operations.case import OperationCase
from backcheck.impl.operations.description import LEADING
from backcheck.impl.reading.misuse import Misuse, one_of
from backcheck.oracles.operations.definitions import Undefined
from backcheck.oracles.operations.envelope import OperationEnvelope, check_upstream
from backcheck.oracles.operations.parts import GRADIENT, OUTPUT, Part
from backcheck.oracles.operations.saved import as_data
from backcheck.oracles.recorders.differences import TooLarge
from backcheck.oracles.rounding.envelope import Answer
from backcheck.oracles.rounding.precision import Precision
from backcheck.properties.engine.answers import Ask, Broken
from backcheck.properties.engine.compare import resolution
from backcheck.properties.engine.dealing import ROUND
from backcheck.properties.engine.family import Extent, Family, Level, Resize, Symptom, Traits
from backcheck.properties.operations import answers
from backcheck.properties.operations.axes import nearest
from backcheck.properties.operations.cases import ranges
from backcheck.properties.operations.cases.affording import DIFFERENCED
from backcheck.properties.operations.cases.attempts import recorded
from backcheck.properties.operations.cases.build import Builder
from backcheck.properties.operations.cases.plan import plan
from backcheck.properties.operations.cases.recipe import Recipe, traits_of
from backcheck.properties.operations.coverage import OperationCoverage
from backcheck.properties.operations.declaration import Declaration
from backcheck.properties.operations.diagnosis.diagnose import OperationDiagnosis
from backcheck.properties.operations.diagnosis.fault import symptoms
from backcheck.properties.operations.excuses import is_convention
from backcheck.properties.operations.keys import refuse_network_keys
from backcheck.properties.operations.noise import is_noise

_RUN = 400_000_000  # entries over all the steps of a default run, where the axes force large cases
_FEWEST = 6  # cases of such a run


class Operations(Family[Declaration, OperationEnvelope]):
    format = 2

    @cached_property
    def builder(self) -> Builder:
        return Builder(self.declaration)

    @property
    def usual_cases(self) -> int:
        pilot = self.builder.pilot
        if pilot.estimated:
            return int(np.clip(ROUND * DIFFERENCED // next(self.plan(0)).work, _FEWEST, ROUND))
        return int(np.clip(_RUN // max(1, pilot.cost), _FEWEST, ROUND))

    @property
    def overhead(self) -> int:
        return 8 * self.builder.pilot.cost

    def plan(self, seed: int, extreme: bool = False) -> Iterator[Recipe]:
        return plan(self.declaration, seed, extreme)

    def build(self, recipe: Recipe) -> OperationEnvelope | None:
        return self.builder.build(recipe)

    def like(
        self, case: OperationCase, seed: tuple[int, ...], size: Resize = int, batch: Resize = int
    ) -> OperationEnvelope | None:
        declaration, free = self.declaration, self.declaration.axes.free
        sizes = declaration.sizes_of(case.inputs, case.settings)
        if not declaration.by_example:
            sizes |= {name: nearest(free[name], size(sizes[name])) for name in list(free)[-2:]}
            sizes[LEADING] = tuple(map(batch, sizes.get(LEADING, ())))
        fitted = declaration.fitted(sizes, case.settings)
        recipe = Recipe(seed, fitted or {}, case.settings).handled_as(case)
        return self.builder.build(recipe, planned=False) if fitted else None

    def clipped(
        self, case: OperationCase, largest: float, floor: float = 0, ordinary: bool = False
    ) -> OperationEnvelope | None:
        level, factor = Level.ORDINARY if ordinary else Level.EXTREME, 1.0
        limit = min(largest, self.declaration.precision.ordinary) if ordinary else largest
        for _ in range(8):
            try:
                envelope = self.envelope(
                    ranges.scaled(case, self.declaration, limit, floor, factor)
                )
            except Misuse:
                return None
            over = ranges.overshoot(envelope, largest * 1.02, level) if envelope.tape else 1
            if over <= 1:
                return (
                    envelope if envelope.tape is None or ranges.is_fair(envelope, level) else None
                )
            factor *= 0.98 / math.sqrt(min(over, 100))
        return None

    def narrowed(
        self, sizes: Any = None, batch: Any = None, only: str | None = None
    ) -> "Operations":
        refuse_network_keys([key for key, value in (("sizes", sizes), ("batch", batch)) if value])
        declaration = self.declaration
        if only is None or only == declaration.operation.removesuffix("()"):
            return self
        return Operations(replace(declaration, only=one_of(only, declaration.gradients, "only")))

    def objection(self, case: Any) -> str | None:
        declaration = self.declaration
        if key := declaration.objection(case):
            return key
        try:
            if (
                declaration.given.get("largest")
                and self.extent(self.envelope(case)).largest > declaration.largest * 1.02
            ):
                return "largest"
        except Misuse:
            return "inputs"
        return None

    def envelope(
        self, case: OperationCase, precision: Precision | None = None
    ) -> OperationEnvelope:
        try:
            tape = recorded(case, self.declaration)
        except (Undefined, TooLarge, Broken) as error:
            raise Misuse(
                f"the plain version {getattr(error, 'what', error)}, on {case.summary}"
            ) from None
        shapes = [y.shape for y in tape.outputs] if tape else []
        if tape and case.upstream is None:  # it was saved when the kernel gave no outputs
            ones = [np.ones(shape, next(iter(case.reals.values())).dtype) for shape in shapes]
            case = replace(case, upstream=ones if len(ones) > 1 else ones[0])
        if tape:
            check_upstream(case, tape)
        return OperationEnvelope(
            case, tape, precision or self.declaration.precision, self.declaration.gradients
        )

    def handed(self, case: OperationCase) -> OperationCase:
        copy = case.copy()
        unwritten = {k: np.full_like(copy.inputs[k], np.nan) for k in self.declaration.gradients}
        copy.buffers = (
            {k: array.copy() for k, array in case.added_to.items()} if case.added_to else unwritten
        )
        return copy

    def stored(self, envelope: OperationEnvelope) -> OperationCase:
        case = envelope.case
        return (
            case if case.builtin else replace(case, steps=envelope.tape and as_data(envelope.tape))
        )

    def read(self, case: OperationCase, result: Any) -> Answer:
        return answers.read(case, result, self.declaration.gradients)

    def selected(self, answer: Answer) -> Answer:
        only = self.declaration.only
        return {p: a for p, a in answer.items() if not only or p.name == only or p.field == OUTPUT}

    def parse(self, case: OperationCase, document: Mapping[str, Any], place: str) -> Answer:
        return answers.parse(case, document, place, self.declaration.gradients)

    def write(self, answer: Answer) -> dict[str, Any]:
        return answers.write(answer)

    def is_noise(self, trial: Any, ask: Ask) -> bool:
        return is_convention(trial) or is_noise(trial, ask)

    def symptoms(self, trial: Any) -> list[Symptom]:
        return symptoms(trial)

    def exported(self, envelope: OperationEnvelope) -> list[Any]:
        if not envelope.settled or all(
            resolution(envelope, Part(GRADIENT, k)).best > 1 for k in envelope.wanted
        ):
            return []
        return [part for part in envelope.shapes if part.field in (OUTPUT, GRADIENT)]

    def traits(self, case: OperationCase) -> Traits:
        sizes = self.declaration.sizes_of(case.inputs, case.settings)
        return traits_of(sizes, case.settings, case.layouts, case.frozen)

    def extent(self, envelope: OperationEnvelope) -> Extent:
        return ranges.extent(envelope)

    def coverage(self) -> OperationCoverage:
        return OperationCoverage(self.declaration)

    def diagnosis(self, examiner: Any) -> OperationDiagnosis:
        return OperationDiagnosis(examiner)
