"""Dense networks, as the engine sees them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from backcheck.impl.network.case import Case
from backcheck.impl.reading.misuse import Misuse, record
from backcheck.impl.result import Result
from backcheck.oracles.network.envelope import FIELDS, NetworkEnvelope
from backcheck.oracles.rounding.envelope import Answer
from backcheck.oracles.rounding.precision import Precision
from backcheck.properties.engine.answers import doubles
from backcheck.properties.engine.family import Extent, Family, Level, Resize, Symptom, Traits
from backcheck.properties.networks import answers
from backcheck.properties.networks.cases import edits, ranges
from backcheck.properties.networks.cases.build import build
from backcheck.properties.networks.cases.plan import plan
from backcheck.properties.networks.cases.recipe import Recipe, traits_of
from backcheck.properties.networks.coverage import NetworkCoverage
from backcheck.properties.networks.declaration import Declaration
from backcheck.properties.networks.diagnosis.diagnose import NetworkDiagnosis
from backcheck.properties.networks.diagnosis.locate import symptoms
from backcheck.properties.networks.features import alone
from backcheck.properties.networks.sharpness import distinguishes_from_zero


class Networks(Family[Declaration, NetworkEnvelope]):
    format = 1

    def plan(self, seed: int, extreme: bool = False) -> Iterator[Recipe]:
        return plan(self.declaration, seed, extreme)

    def build(self, recipe: Recipe) -> NetworkEnvelope | None:
        return build(recipe, self.declaration)

    def like(
        self, case: Case, seed: tuple[int, ...], size: Resize = int, batch: Resize = int
    ) -> NetworkEnvelope | None:
        sizes, samples = tuple(map(size, case.sizes)), batch(len(case.x))
        recipe = replace(Recipe.of(case, seed), sizes=sizes, samples=samples)
        return self.build(recipe.fitted(self.declaration))

    def clipped(
        self, case: Case, largest: float, floor: float = 0, ordinary: bool = False
    ) -> NetworkEnvelope | None:
        level = Level.ORDINARY if ordinary else Level.EXTREME
        scope = ranges.Scope(self.declaration.precision, largest, level)
        try:
            envelope = self.envelope(edits.within(edits.raised(case, floor), scope))
        except Misuse:
            return None
        roomy = scope._replace(largest=largest * 1.05)  # for rounding to the dtype
        return envelope if not ordinary or ranges.in_range(envelope, roomy) else None

    def narrowed(self, sizes: Any = None, batch: Any = None, only: str | None = None) -> "Networks":
        declaration = self.declaration if only is None else alone(self.declaration, only)
        return Networks(declaration if only else declaration.narrowed(sizes, batch))

    def objection(self, case: Any) -> str | None:
        return self.declaration.objection(case) if isinstance(case, Case) else "operation"

    def envelope(self, case: Case, precision: Precision | None = None) -> NetworkEnvelope:
        return NetworkEnvelope(case, precision or self.declaration.precision)

    def read(self, case: Case, result: Any) -> Answer:
        return answers.read(case, result, self.declaration.bias)

    def parse(self, case: Case, document: Mapping[str, Any], place: str) -> Answer:
        parts = dict.fromkeys(FIELDS) | record(document, place, [], FIELDS)
        if "loss" in document and parts["loss"] is None:
            parts["loss"] = float("nan")
        return self.read(case, Result(**parts))

    def write(self, answer: Answer) -> dict[str, Any]:
        result = answers.as_result({part: doubles(array) for part, array in answer.items()})
        return {field: value for field, value in vars(result).items() if value is not None}

    def symptoms(self, trial: Any) -> list[Symptom]:
        return symptoms(trial)

    def exported(self, envelope: NetworkEnvelope) -> list[Any]:
        if not any(distinguishes_from_zero(envelope, k) for k in envelope.f):
            return []
        return [p for p in envelope.shapes if self.declaration.bias or p.field != "biases"]

    def traits(self, case: Case) -> Traits:
        return traits_of(case)

    def extent(self, envelope: NetworkEnvelope) -> Extent:
        return ranges.extent(envelope)

    def coverage(self) -> NetworkCoverage:
        return NetworkCoverage(self.declaration)

    def diagnosis(self, examiner: Any) -> NetworkDiagnosis:
        return NetworkDiagnosis(examiner)
