"""What the tests and the benchmark of operations share."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import islice

import numpy as np

from backcheck.candidates import Candidate
from backcheck.impl.dtypes import rounded
from backcheck.impl.reading.arrays import on_host
from backcheck.properties.engine.trials import Examiner
from backcheck.runners.function import ask
from backcheck.runners.patience import Patience


def kernels(module):
    return import_module(f"candidates.kernels.{module}")


def trials_of(candidate, seed, cases=None, extreme=False):
    """Of a default run, or of so many cases, without any diagnosis."""
    family = candidate.family
    examiner = Examiner(partial(ask, candidate, Patience(600)), family)
    for recipe in islice(family.plan(seed, extreme), cases or family.usual_cases):
        if trial := examiner.trial(family.build(recipe)):
            yield trial


def caught(candidate, seed):
    return any(trial.failed for trial in trials_of(candidate, seed))


def with_error(candidate, error):
    """With a relative error in the first input's gradient, rounded to the dtype."""
    name = candidate.declaration.gradients[0]

    def planted(case):
        result = candidate(case)
        if name in case.frozen:
            return result
        wrong = np.asarray(on_host(result.gradients[name]), float) * (1 + error)
        return replace(result, gradients=result.gradients | {name: rounded(wrong, case.dtype)})

    return Candidate(planted, candidate.family)


def finds_cause(failures, name):
    """Whether one of at most five lines is the planted one, with its factor within 0.1."""
    steps = kernels("steps")
    return any(
        each.cause
        and len(each.cause["where"]) <= 5
        and steps.where(name) in each.cause["where"]
        and abs(each.cause["factor"] - steps.STEP_FAULTS[name].factor(each.case)) <= 0.1
        for each in failures
    )
