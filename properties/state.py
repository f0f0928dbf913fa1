"""Whether an answer depends on earlier calls, or on chance."""

import random
from dataclasses import replace

import numpy as np

from backcheck.oracles.envelope import Envelope
from backcheck.oracles.noise import SPREADS
from backcheck.properties.build import LARGE, build, fitted
from backcheck.properties.edits import recipe_of
from backcheck.properties.trials import Examiner, Trial

_UNSEEN_SHAPES = 6


@np.errstate(all="ignore")
def differ(a: Trial, b: Trial) -> bool:
    """By more than rounding: sound code may add in another order at each call."""
    if not a.answer or not b.answer or (a.passed and b.passed):
        return False
    if a.passed or b.passed or a.answer.keys() != b.answer.keys():
        return True
    u = a.envelope.quick.noise.u
    for part in a.wrong:
        first, second = a.answer[part], b.answer[part]
        if not np.array_equal(first, second, equal_nan=True):
            allowed = 2 * a.envelope.as_returned(part).tolerance + 32 * u * abs(first)
            if not (abs(first - second) <= allowed).all():
                return True
    return False


def twin(envelope: Envelope, examiner: Examiner, seed: int = 0) -> Envelope | None:
    """The same shapes and functions, with other numbers."""
    return build(recipe_of(envelope.case, (seed, 1)), examiner.declaration)


def depends_on_history(trial: Trial, examiner: Examiner) -> bool:
    """For a trial whose numbers were wrong."""
    envelope, case = trial.envelope, trial.case
    asked_before = any(examiner.shapes[layer.weights.shape] > 1 for layer in case.layers)

    def repeats() -> bool:
        again = examiner.trial(envelope)
        return not (again and differ(trial, again))

    if not repeats():
        return True
    if case.work > LARGE:
        return False
    recipe = recipe_of(case, (0,))
    larger = fitted(replace(recipe, sizes=tuple(n + 1 for n in recipe.sizes)), examiner.declaration)
    longer = fitted(replace(recipe, samples=recipe.samples + 1), examiner.declaration)
    others = [build(each, examiner.declaration) for each in (larger, longer)]
    for between in (*others, twin(envelope, examiner)):
        examiner.trial(between)
        if not repeats():
            return True
    return asked_before and _remembers_shapes(trial, examiner)


def _remembers_shapes(trial: Trial, examiner: Examiner) -> bool:
    """A cache keyed by shape repeats itself, but is right only the first time it meets a shape."""
    rng, recipe = random.Random(examiner.calls), recipe_of(trial.case, (0,))
    for seed in range(_UNSEEN_SHAPES):
        sizes = tuple(rng.randint(10, 40) for _ in recipe.sizes)
        unseen = fitted(replace(recipe, sizes=sizes, seed=(seed,)), examiner.declaration)
        first = examiner.trial(build(unseen, examiner.declaration))
        second = first and first.passed and examiner.trial(twin(first.envelope, examiner, seed))
        if not (second and second.wrong):
            return False
    return True


def after_others(envelope: Envelope, examiner: Examiner) -> Trial | None:
    """A wrong trial of the case, asked after another of its shape and then after itself."""
    examiner.trial(twin(envelope, examiner))
    trials = (examiner.trial(envelope) for _ in range(3))
    return next((trial for trial in trials if trial and trial.wrong), None)


@np.errstate(all="ignore")
def accumulates(small: Trial, examiner: Examiner) -> bool:
    """Whether each call adds its gradients onto the last call's, on this case and on fresh ones."""
    recipe = recipe_of(small.case, (0,))
    general = fitted(
        replace(recipe, sizes=(3,) * len(recipe.sizes), samples=2), examiner.declaration
    )
    fresh = [build(replace(general, seed=(seed,)), examiner.declaration) for seed in range(3)]
    return all(_adds_on(envelope, examiner) for envelope in [small.envelope, *fresh] if envelope)


def _adds_on(envelope: Envelope, examiner: Examiner) -> bool:
    before, after = examiner.trial(twin(envelope, examiner)), examiner.trial(envelope)
    if not (before and after and before.answer and after.wrong):
        return False
    for part in filter(lambda part: part.layer, after.answer):
        old, new = (t.envelope.as_judged(part, ..., t.answer[part]) for t in (before, after))
        band, earlier = envelope.whole(part), before.envelope.whole(part)
        rounding = SPREADS * envelope.quick.noise.u * len(envelope.case.x) * (abs(old) + abs(new))
        allowed = band.tolerance + earlier.tolerance + rounding
        if not any(
            (abs(new - base - band.expected) <= allowed).all() for base in (old, earlier.expected)
        ):
            return False
    return True
