"""What the tests and the accuracy benchmark share."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from click.testing import CliRunner

import backcheck
from backcheck.cli import cli as command_line
from backcheck.impl.dtypes import rounded
from backcheck.properties.engine.trials import Examiner
from backcheck.runners.function import ask
from backcheck.runners.patience import Patience
from candidates import correct

ROOT = Path(__file__).parents[1]
TESTS, EXAMPLES = ROOT / "tests", ROOT / "examples"
BACKCHECK = [sys.executable, "-m", "backcheck"]
ENV = os.environ | {"PYTHONPATH": str(TESTS), "PYTHONIOENCODING": "utf-8"}

CASE = {
    "format": 1,
    "dtype": "float64",
    "layers": [
        {"weights": [[0.5, -1.0]], "biases": [0.25], "activation": "leaky_relu", "param": 0.3}
    ],
    "loss": "huber",
    "loss_param": 1.5,
    "reduction": "sum",
    "l2": 0.0,
    "learning_rate": None,
    "x": [[1.0, 2.0]],
    "y": [[0.0]],
}


def needs(present, what):
    """Skips aloud, unless the machine is meant to have everything."""
    wanted = os.environ.get("BACKCHECK_TESTS_NEED_ALL_TOOLS")
    return pytest.mark.skipif(not present and not wanted, reason=f"needs {what}")


def cli(*words, env=None):
    environment = ENV | (env or {})
    command = [*BACKCHECK, *map(str, words)]
    return subprocess.run(
        command, capture_output=True, env=environment, encoding="utf-8", timeout=300
    )


def cli_report(command, *words, env=None):
    done = cli(command, "--json", "-", *words, env=env)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == {"pass": 0, "fail": 1, "inconclusive": 3}[report["verdict"]]
    return report


def misuse(*words):
    """The one line that a refused command prints."""
    done = cli(*words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


def command(*words):
    """In this process, which is far quicker. Gives the exit code, and the text on one line."""
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(TESTS)]))
    runner = CliRunner(env={"PYTHONPATH": paths})
    done = runner.invoke(command_line, list(map(str, words)), standalone_mode=False)
    if isinstance(done.exception, backcheck.Misuse):
        return Done(2, str(done.exception))
    if done.exception:
        raise done.exception
    return Done(done.return_value, " ".join(done.output.split()))


class Done(NamedTuple):
    code: int
    text: str


def by_hand_target(name, *arguments, **keys):
    lines = ["from candidates.kernels.by_hand import make", f"mine = make(*{arguments}, **{keys})"]
    Path(name).write_text("\n".join(lines))
    return name


def report_of(call, *arguments, **keys):
    try:
        return call(*arguments, **keys)
    except backcheck.Failure as failure:
        return failure.report


def checked(candidate, **keys):
    return report_of(backcheck.check, candidate, **{"seed": 0, "corpus": None} | keys)


def message(report):
    return " ".join(" ".join(failure.message.split()) for failure in report.failures)


def advised(report, key):
    """The value that the failures advise for a key of the declaration."""
    [value] = set(re.findall(rf'{key}=("\w+"|[\d.]*\d)', message(report)))
    return json.loads(value)


def redeclared(candidate, function=None, **keys):
    return backcheck.candidate(**candidate.declaration.given | keys)(function or candidate)


def one_by_one(activation="identity", loss="half_squared_error", w=1, b=0, x=1, y=0, **keys):
    return backcheck.Case([backcheck.Layer([[w]], [b], activation)], loss, [[x]], [[y]], **keys)


def scaled(candidate, error):
    """With a relative error in the first layer's weight gradient, rounded to the dtype."""

    def planted(case):
        result = candidate(case)
        first = result.weights[0]
        first = np.asarray(first.double() if hasattr(first, "detach") else first, float)
        return replace(
            result, weights=[rounded(first * (1 + error), case.dtype), *result.weights[1:]]
        )

    return redeclared(candidate, planted)


def planned_trials(candidate, seed, extreme=False):
    """The trials of an endless run that count as judged, without any diagnosis."""
    family = candidate.family
    examiner = Examiner(partial(ask, candidate, Patience(600)), family)
    for recipe in family.plan(seed, extreme):
        if recipe.level and candidate.__name__.startswith("textbook"):
            continue  # its forms are meant for ordinary values only
        trial = examiner.trial(family.build(recipe))
        if trial and (trial.failed or (trial.passed and family.exported(trial.envelope))):
            yield trial


# Sizes, samples, the hidden activations in turn, and the kind of numbers.
LARGE_CASES = {
    "784-128-10, batch 32": ([784, 128, 10], 32, ["relu"], "random"),
    "4096 wide": ([64, 4096, 256, 10], 2, ["tanh", "relu"], "random"),
    "batch 1,024": ([16, 32, 4], 1024, ["sigmoid"], "random"),
    "batch 1,024, sorted": ([2, 8, 1], 1024, ["tanh"], "sorted"),
    "30 layers": ([12] * 31, 4, ["tanh", "relu", "silu"], "random"),
    "equal weights, 4096 wide": ([4096, 64, 4096, 2], 2, ["tanh", "identity"], "equal"),
    "equal weights, batch 1,024": ([8, 1024, 2], 1024, ["sigmoid"], "equal"),
}


def large_case_verdict(shape, name, dtype, seed):
    """`verify` on a network as a user would make one. Sums in 16 bits are left out."""
    candidate = correct.make(name, dtype)
    accumulate = candidate.declaration.precision.accumulate
    if accumulate.endswith("16"):
        return "left out"
    (sizes, samples, hidden, kind), rng = LARGE_CASES[shape], np.random.default_rng(seed)
    x, y = rng.normal(size=(samples, sizes[0])), rng.normal(size=(samples, sizes[-1]))
    layers = [
        backcheck.Layer(
            rng.normal(size=(n, m)) * (1.5 / m) ** 0.5,
            rng.normal(size=n) / 4,
            hidden[k % len(hidden)],
        )
        for k, (m, n) in enumerate(pairwise(sizes))
    ]
    layers[-1].activation = "identity"
    if kind == "sorted":
        # Within ±1, since the textbook tanh truly overflows float16 beyond about 5.
        x, y = np.sort(np.tanh(x), axis=0), np.sort(y, axis=0) * 3
    if kind == "equal":
        x[:], y[:] = rng.uniform(0.1, 1), -rng.uniform(0.1, 1)
        for layer in layers:
            layer.weights[:], layer.biases[:] = rng.uniform(0.3, 1) / len(layer.weights.T), 0.1
    case = backcheck.Case(layers, "half_squared_error", x, y, dtype=dtype)
    return report_of(backcheck.verify, case, candidate(case.copy()), accumulate=accumulate).verdict


def catches_dropped_inputs(seed):
    """Whether 4 cases at 784-128-10 in bfloat16 fail code that skips 8 inputs, and only that."""
    right = correct.make(
        "mixed", "bfloat16", activations=["relu", "identity"], losses=["squared_error"], l2=False
    )

    def dropping(case):
        case.layers[0].weights[:, 776:] = 0
        result = right(case)
        return backcheck.Result(result.weights, result.biases)

    keys = {"sizes": [784, 128, 10], "batch": 32, "cases": 4, "seed": seed}
    verdicts = [checked(each, **keys).verdict for each in (right, redeclared(right, dropping))]
    return verdicts == ["pass", "fail"]
