"""The fresh cases of an operation on which an explanation must hold."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from backcheck.impl.operations.case import OperationCase
from backcheck.impl.operations.catalogue import go_together
from backcheck.impl.operations.description import LEADING
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.operations.parts import GRADIENT, OUTPUT
from backcheck.oracles.rounding.envelope import Answer
from backcheck.oracles.tape.backward import Edge, Rule
from backcheck.oracles.tape.step import Tape
from backcheck.properties.engine.evidence import Evidence
from backcheck.properties.engine.family import COSTLY
from backcheck.properties.engine.trials import Budget
from backcheck.properties.operations.axes import meeting
from backcheck.properties.operations.cases.build import Builder
from backcheck.properties.operations.cases.recipe import Picks, Recipe, Values
from backcheck.properties.operations.declaration import Declaration
from backcheck.properties.operations.diagnosis.fault import OperationExaminer, OperationTrial
from backcheck.properties.operations.noise import nudged

_STYLES = (
    (Values.PLAIN, Picks.RANDOM),
    (Values.PLAIN, Picks.REPEATED),
    (Values.PLAIN, Picks.SOME_IGNORED),
    (Values.UNEVEN, Picks.RANDOM),
    (Values.PLAIN, Picks.RANDOM),
    (Values.FLAT, Picks.RANDOM),
)


class OperationEvidence(Evidence[Declaration, OperationEnvelope]):
    def __init__(
        self, small: OperationTrial, first: OperationTrial, field: str, examiner: OperationExaminer
    ) -> None:
        """`field` is that of the parts to be explained."""
        super().__init__(small, examiner)
        self.first, self.field, self.declaration = first, field, examiner.declaration

    def matters(self, answer: Answer) -> Answer:
        return {part: array for part, array in answer.items() if part.field == self.field}

    @cached_property
    def failing(self) -> list[OperationTrial]:
        return [
            trial for trial in self.alike if any(part.field == self.field for part in trial.wrong)
        ]

    def nudged(self, case: OperationCase, by: float) -> OperationCase:
        return nudged(case, self.declaration, 0, by)

    def trials(self, alike: bool) -> Iterator[OperationTrial]:
        declaration, small, rng = self.declaration, self.small.case, random.Random(int(alike))
        if not alike and all(len(values) == 1 for values in declaration.settings.values()):
            return
        budget, failed = Budget(self.examiner, len(_STYLES), 10), False
        for n, (values, picks) in enumerate(
            _STYLES[: 2 if small.work > COSTLY else 6 if alike else 4]
        ):
            settings = (
                small.settings
                if alike
                else {k: rng.choice(v) for k, v in declaration.settings.items()}
            )
            recipe = Recipe((n, alike), {}, settings, values=values, picks=picks)
            envelope = None if budget.spent else general(small, declaration, recipe)
            if (trial := self.examiner.trial(envelope)) and trial.answer and self._is_clear(trial):
                failed |= trial.failed
                yield trial
        if alike and not failed and self.first.case.work <= COSTLY and self._is_clear(self.first):
            yield self.first  # the fault needs something that only it is known to have

    def _is_clear(self, trial: OperationTrial) -> bool:
        """Of other faults, which would spoil any explanation."""
        return not trial.non_finite and (
            self.field == OUTPUT or all(p.field != OUTPUT for p in trial.wrong)
        )

    def under(
        self,
        trial: OperationTrial,
        case: OperationCase | None = None,
        tape: Tape | None = None,
        replaced: Mapping[Edge, Rule] = {},
    ) -> OperationEnvelope:
        """The trial's envelope, had it that case, that tape or those rules."""
        old = trial.envelope
        return OperationEnvelope(
            replace(case or old.case, directions=None),
            tape or old.tape,
            old.precision,
            old.wanted,
            replaced,
        )

    def fits(self, envelope: OperationEnvelope, answer: Answer) -> bool:
        answer = self.matters(answer)
        shaped = all(envelope.shapes.get(part) == array.shape for part, array in answer.items())
        return shaped and envelope.settled and super().fits(envelope, answer)


def field_of(kind: str) -> str:
    return OUTPUT if kind == "forward" else GRADIENT


def general(
    small: OperationCase, declaration: Declaration, recipe: Recipe, times: int = 1
) -> OperationEnvelope | None:
    """The recipe, on sizes that differ, and are at least so many `times` the small case's."""
    sizes, rng = declaration.sizes_of(small.inputs, small.settings), random.Random(str(recipe.seed))
    if not (declaration.by_example or declaration.objection(small)):
        free, ranks = declaration.axes.free, declaration.axes.ranks
        pool = rng.sample(range(3, 9), 6) if len(free) < 5 else [rng.randint(2, 5) for _ in free]
        for name, n in zip(free, pool):
            sizes[name] = meeting(free[name], max(n, sizes[name] * times), 1, 1)
        leading = sizes.get(LEADING) or (1,) * min(filter(None, ranks), default=0)
        sizes[LEADING] = tuple(max(n * times, rng.randint(2, 4)) for n in leading)
    fitted = declaration.fitted(sizes, recipe.settings)
    if fitted is None or (declaration.builtin and not go_together(recipe.settings)):
        return None
    recipe = replace(recipe, sizes=fitted).handled_as(small)
    return Builder(declaration).build(recipe, planned=False)
