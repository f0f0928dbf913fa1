"""The fresh networks on which an explanation must hold."""

import random
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backcheck.impl.network.case import Case
from backcheck.oracles.network.envelope import NetworkEnvelope, Part
from backcheck.oracles.rounding.envelope import Answer
from backcheck.properties.engine.evidence import Evidence
from backcheck.properties.engine.trials import Budget
from backcheck.properties.networks.aliases import NetworkExaminer, NetworkTrial
from backcheck.properties.networks.cases.build import build
from backcheck.properties.networks.cases.recipe import Recipe, Style
from backcheck.properties.networks.declaration import Choice, Declaration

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


class NetworkEvidence(Evidence[Declaration, NetworkEnvelope]):
    def __init__(
        self, small: NetworkTrial, equation: str, examiner: NetworkExaminer, avoid: Avoid = NOTHING
    ) -> None:
        super().__init__(small, examiner)
        self.equation, self.avoid = equation, avoid

    def matters(self, answer: Answer) -> Answer:
        """The gradients, and the symptom's own."""
        own = {"forward": "outputs", "loss": "loss", "input_gradient": "input_gradient"}
        return {
            part: value
            for part, value in answer.items()
            if part.layer or part == Part(own.get(self.equation, ""))
        }

    def nudged(self, case: Case, by: float) -> Case:
        rng = np.random.default_rng(0)
        x, *weights = (
            array * rng.uniform(1 - by, 1 + by, array.shape)
            for array in (case.x, *(layer.weights for layer in case.layers))
        )
        layers = [replace(layer, weights=w) for layer, w in zip(case.layers, weights)]
        return replace(case, x=x, layers=layers)

    def trials(self, alike: bool) -> Iterator[NetworkTrial]:
        declaration, small = self.examiner.declaration, self.small.case
        budget, rng = Budget(self.examiner, len(_SHAPES), 10), random.Random(0)
        for n, (sizes, samples) in enumerate(_SHAPES if alike else _SHAPES[:6]):
            recipe = self._recipe(rng, n, min(len(sizes), self.avoid.depth) - 1, alike)
            samples = min(samples, self.avoid.samples - 1)
            layout = (*(sizes * len(recipe.activations))[: len(recipe.activations)], sizes[-1])
            style = Style.WIDE if n % 4 == 1 else Style.PLAIN
            recipe = replace(recipe, sizes=layout, samples=samples, style=style, soft=n % 2 == 1)
            envelope = None if budget.spent else build(recipe.fitted(declaration), declaration)
            if envelope is None or declaration.objection(envelope.case):
                continue
            case = replace(envelope.case, l2=small.l2 and (envelope.case.l2 or small.l2))
            trial = self.examiner.trial(self.examiner.family.envelope(case))
            if trial and trial.answer:
                yield trial

    def _recipe(self, rng: random.Random, n: int, depth: int, alike: bool) -> Recipe:
        declaration = self.examiner.declaration
        recipe = Recipe.of(self.small.case, (n, alike))

        def declared(used: Choice, choices: list[Choice]) -> list[Choice]:
            return [f for f in choices if f.admits(used.name, used.param)]

        def sound(choices: list[Choice]) -> list[Choice]:
            return [f for f in choices if f.name not in self.avoid.functions] or choices

        *_, last = recipe.activations
        [loss, *_] = declared(recipe.loss, [L for _, L in declaration.endings])
        outputs = [f for f, L in declaration.endings if loss == L]
        output = declared(last, outputs)[0] if alike else rng.choice(sound(outputs))
        allowed = declaration.hidden_for(output)
        own = [f for used in recipe.activations for f in declared(used, allowed)]
        pool = own if alike and own else sound(allowed)
        depth = declaration.depth.fit(depth) if pool else 1
        hidden = [rng.choice(pool) for _ in range(depth - 1)]
        if declaration.same_activation:
            hidden = hidden[:1] * len(hidden)
        return replace(recipe, activations=(*hidden, output), loss=loss)
