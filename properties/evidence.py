"""Fresh, general cases, on which an explanation of a small case must hold as well."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from backcheck.oracles.envelope import Envelope, Part
from backcheck.properties.answers import Answer
from backcheck.properties.build import Recipe, build, fitted
from backcheck.properties.declaration import Choice
from backcheck.properties.edits import recipe_of
from backcheck.properties.locate import Symptom
from backcheck.properties.trials import Budget, Examiner, Trial, judged

Explains = Callable[[Trial], bool]

# Sizes and samples. Some are square, since some mistakes crash on any other layer.
_SHAPES = (
    ((3, 3, 3), 2),
    ((2, 4, 3), 1),
    ((4, 4, 4, 4), 3),
    ((3, 2), 3),
    ((5, 5), 1),
    ((2, 2, 2, 2), 1),
    ((2, 5, 3, 2), 5),
    ((4, 19, 6), 35),
    ((3, 4, 3, 4, 3, 4, 2), 2),
    ((1, 1, 1), 2),
    ((3, 8, 8), 4),
)


class Avoid(NamedTuple):
    """Where other faults are known to show: in these functions, and from this depth or batch on."""

    functions: frozenset[str] = frozenset()
    depth: int = 1000
    samples: int = 1000


NOTHING = Avoid()


class Evidence:
    def __init__(
        self, small: Trial, symptom: Symptom, examiner: Examiner, avoid: Avoid = NOTHING
    ) -> None:
        self.small, self.symptom, self.examiner, self.avoid = small, symptom, examiner, avoid

    @cached_property
    def alike(self) -> list[Trial]:
        """With the small case's own functions, so that no other fault gets in the way."""
        return list(self._trials(own_functions=True))

    @cached_property
    def others(self) -> list[Trial]:
        """With other activations, which tell apart mistakes that agree on plain ones."""
        return list(self._trials(own_functions=False))

    def supports(self, explains: Explains) -> bool:
        return (
            explains(self.small)
            and all(map(explains, self.alike))
            and any(trial.failed for trial in self.alike)
            and 2 * sum(trial.passed or explains(trial) for trial in self.others)
            >= len(self.others)
        )

    def matters(self, answer: Answer) -> Answer:
        """The parts that an explanation must reproduce: the gradients, and the symptom's own."""
        own = {"forward": "outputs", "loss": "loss", "input_gradient": "input_gradient"}
        return {
            part: value
            for part, value in answer.items()
            if part.layer or part == Part(own.get(self.symptom.equation, ""))
        }

    def fits(self, envelope: Envelope, answer: Answer) -> bool:
        return judged(envelope, self.matters(answer)).passed

    def nudged(self, trial: Trial, by: float) -> Trial | None:
        """The trial again, with each weight and input changed by about that share of itself."""
        case, rng = trial.case, np.random.default_rng(0)
        x, *weights = (
            array * rng.uniform(1 - by, 1 + by, array.shape)
            for array in (case.x, *(layer.weights for layer in case.layers))
        )
        layers = [replace(layer, weights=w) for layer, w in zip(case.layers, weights)]
        return self.examiner.trial(self.examiner.envelope(replace(case, x=x, layers=layers)))

    def _trials(self, own_functions: bool) -> Iterator[Trial]:
        declaration, small = self.examiner.declaration, self.small.case
        budget, rng = Budget(self.examiner, len(_SHAPES), 10), random.Random(0)
        for n, (sizes, samples) in enumerate(_SHAPES if own_functions else _SHAPES[:6]):
            recipe = self._recipe(rng, n, min(len(sizes), self.avoid.depth) - 1, own_functions)
            samples = min(samples, self.avoid.samples - 1)
            layout = (*(sizes * len(recipe.activations))[: len(recipe.activations)], sizes[-1])
            style = "wide" if n % 4 == 1 else "plain"
            recipe = replace(recipe, sizes=layout, samples=samples, style=style, soft=n % 2 == 1)
            envelope = None if budget.spent else build(fitted(recipe, declaration), declaration)
            if envelope is None or declaration.objection(envelope.case):
                continue
            case = replace(envelope.case, l2=small.l2 and (envelope.case.l2 or small.l2))
            trial = self.examiner.trial(self.examiner.envelope(case))
            if trial and trial.answer:
                yield trial

    def _recipe(self, rng: random.Random, n: int, depth: int, own_functions: bool) -> Recipe:
        declaration = self.examiner.declaration
        recipe = recipe_of(self.small.case, (n, own_functions))

        def declared(used: Choice, choices: list[Choice]) -> list[Choice]:
            return [f for f in choices if f.admits(used.name, used.param)]

        def sound(choices: list[Choice]) -> list[Choice]:
            return [f for f in choices if f.name not in self.avoid.functions] or choices

        *_, last = recipe.activations
        [loss, *_] = declared(recipe.loss, [L for _, L in declaration.endings])
        outputs = [f for f, L in declaration.endings if loss == L]
        output = declared(last, outputs)[0] if own_functions else rng.choice(sound(outputs))
        allowed = declaration.hidden_for(output)
        own = [f for used in recipe.activations for f in declared(used, allowed)]
        pool = own if own_functions and own else sound(allowed)
        depth = declaration.depth.fit(depth) if pool else 1
        hidden = [rng.choice(pool) for _ in range(depth - 1)]
        if declaration.same_activation:
            hidden = hidden[:1] * len(hidden)
        return replace(recipe, activations=(*hidden, output), loss=loss)
