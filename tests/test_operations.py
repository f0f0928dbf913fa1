"""Sound kernels pass, planted faults are caught, and a slight error does not hide."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import backcheck
from backcheck.impl.dtypes import FORMATS
from backcheck.impl.operations.catalogue import BUILTINS
from backcheck.properties.engine.family import COSTLY
from backcheck.properties.engine.trials import Examiner
from backcheck.runners.function import ask
from backcheck.runners.patience import Patience
from candidates.kernels import builtin, by_hand, faulty, sound, unseen
from kernel_support import caught, trials_of, with_error
from support import ENV, TESTS, checked, message

SOUND = [
    *((builtin, name) for name in builtin.OWN),
    *((sound, name) for name in sound.SOUND),
    *((unseen, name) for name in unseen.SOUND),
]


@pytest.mark.parametrize("n", range(len(SOUND)), ids=[name for _, name in SOUND])
def test_sound_kernels(n):
    """The dtypes take turns. The benchmark has every pair."""
    (module, name), dtype = SOUND[n], list(FORMATS)[n % 4]
    candidate = module.make(name, dtype)
    cases = 4 if candidate.declaration.context.framework == "jax" else 16
    trials = list(trials_of(candidate, 0, cases))
    assert [trial.case.summary for trial in trials if trial.failed] == []
    assert sum(trial.passed for trial in trials) >= cases / 2


@pytest.mark.parametrize("operation", BUILTINS)
def test_built_ins_derived_by_hand(operation):
    assert not any(trial.failed for trial in trials_of(by_hand.make(operation), 0, 12))
    assert len(by_hand.FAULTS[operation]) >= 3
    for fault in by_hand.FAULTS[operation]:
        assert caught(by_hand.make(operation, fault), 0), fault


@pytest.mark.parametrize("name", faulty.FAULTS)
def test_planted_faults(name):
    assert caught(faulty.make(name, "float32"), 0)


@pytest.mark.parametrize(
    "dtype, error", {"float64": 2e-14, "float32": 1e-5, "float16": 2e-2, "bfloat16": 0.1}.items()
)
@pytest.mark.parametrize(
    "name", ["RMS norm, serial sums", "flash-style attention", "a transformer block"]
)
def test_sharpness(name, dtype, error):
    assert caught(with_error(sound.make(name, dtype), error), 0)


def test_a_probability_that_is_rounded_too_early():
    assert caught(sound.rounding_cross_entropy(early=True), 0)
    assert not caught(sound.rounding_cross_entropy(early=False), 0)


def test_sums_in_16_bits_are_a_finding_that_names_accumulate():
    report = checked(builtin.make("embedding", "bfloat16", accumulate="float32"))
    assert [each.mistake for each in report.failures] == ["lower_precision"]
    assert 'accumulate="bfloat16"' in message(report)


def test_a_built_in_needs_no_framework():
    code = (
        "import sys, backcheck; from candidates.kernels import by_hand;"
        "backcheck.check(by_hand.make('conv2d'), cases=5, corpus=None);"
        "assert not {'torch', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=ENV)


def test_a_candidate_with_a_plain_version():
    def checked_with(slope):
        @backcheck.candidate(operation=lambda x: x**3, inputs={"x": "... d"})
        def cube(case):
            return backcheck.Result(gradients={"x": slope * case.inputs["x"] ** 2 * case.upstream})

        return checked(cube, cases=8)

    assert checked_with(3).verdict == "pass"
    assert [each.mistake for each in checked_with(-3).failures] == ["sign_reversed"]


def test_pytorchs_batch_norm_misreads_a_strided_weight():
    trials = trials_of(builtin.make("batch_norm", contiguous=False), 0)
    assert next(trial for trial in trials if trial.failed).case.layouts

    def gradient(weight):
        x = torch.tensor([[1.0, 2], [3, 5], [4, 4]], requires_grad=True)
        F.batch_norm(x, None, None, weight, training=True)[0].sum().backward()
        return x.grad

    strided = torch.arange(1.0, 5)[::2]
    assert not torch.allclose(gradient(strided), gradient(strided.contiguous()))


def _trial(candidate, sample):
    envelope = candidate.family.envelope(backcheck.Case.load(TESTS / "samples" / sample))
    return Examiner(partial(ask, candidate, Patience(60)), candidate.family).trial(envelope)


@pytest.mark.parametrize(
    "sample, dtype, error",
    [
        ("scan-noise-float64.json", "float64", 1e-13),
        ("scan-noise-float32.json", "float32", 3e-5),
        ("scan-many-entries.json", "float64", 1e-13),
        ("scan-equal-factors.json", "float32", 1e-5),
    ],
)
def test_another_order_of_a_scan_is_noise_but_a_mistake_there_is_not(sample, dtype, error):
    scan = sound.make("a scan by doubling", dtype)
    right, wrong = _trial(scan, sample), _trial(with_error(scan, error), sample)
    assert not (right.failed or right.passed) and wrong.failed


def test_noise_in_a_few_entries_of_a_costly_case():
    attention = builtin.make("attention, fused", "float32")
    recipe = next(r for r in attention.family.plan(0) if r.stretched == ("b", "s"))
    settings = recipe.settings | {"scale": 0.3, "causal": False}
    sizes = dict.fromkeys("htdge", 2) | {"b": 260, "s": 257, "...": ()}
    recipe = replace(recipe, seed=(23008, 974), sizes=sizes, settings=settings)
    envelope = attention.family.build(recipe)
    right, wrong = (
        Examiner(partial(ask, each, Patience(60)), attention.family).trial(envelope)
        for each in (attention, with_error(attention, 1e-5))
    )
    assert envelope.case.work > COSTLY and not right.failed and wrong.failed


def test_subnormal_terms_inside_a_frameworks_own_step():
    assert _trial(sound.make("rotary embedding", "float16"), "rotary-subnormal.json").passed


def test_a_fading_gradient_that_sticks_at_a_subnormal_number():
    assert _trial(builtin.make("lstm", "float16"), "lstm-subnormal.json").passed


def test_rounding_that_carries_an_argument_out_of_saturation():
    assert not _trial(builtin.make("rnn", "bfloat16"), "rnn-cancelling.json").failed
