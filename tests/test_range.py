"""Large and tiny values: a default run meets them, and `largest` holds them back."""

import re

import numpy as np
import pytest

import backcheck
from backcheck.impl.network import bridge
from candidates import correct, faulty
from support import advised, checked, message, redeclared

ELU = {"activations": ["elu", "identity"], "losses": ["squared_error"]}


def begins(report):
    return float(re.search(r"about (\S+) in size", message(report))[1])


@pytest.mark.parametrize("dtype, overflow", [("float64", 709.8), ("float32", 88.7)])
def test_an_overflow_says_where_it_begins(dtype, overflow):
    report = checked(faulty.make("elu_slope_by_masks", dtype, **ELU))
    [failure] = report.failures
    assert (failure.equation, failure.mistake, failure.size) == ("range", None, None)
    assert "equations are right" in failure.message
    assert begins(report) == pytest.approx(overflow, rel=0.01)
    assert report.features == {"elu": "fail", "identity": "pass", "squared_error": "pass"}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "name", ["elu_slope_by_masks", "softmax_shifted_by_the_batch", "weights_kept_in_a_byte"]
)
def test_the_advised_largest_accepts_it_even_with_its_saved_case(name, dtype):
    candidate = faulty.make(
        name, dtype, activations=["elu", "tanh"], losses={"cross_entropy": ["softmax"]}
    )
    report = checked(candidate, corpus="corpus")
    assert {failure.equation for failure in report.failures} == {"range"}
    accepted = redeclared(candidate, largest=advised(report, "largest"))
    assert accepted.declaration.largest > 30
    assert checked(accepted, seed=1, corpus="corpus").verdict == "pass"


def test_textbook_code_is_right_but_for_its_range():
    dtype = "float16"
    keys = {"activations": ["softplus", "softmax"], "losses": ["cross_entropy", "log_cosh"]}
    report = checked(correct.make("textbook", dtype, **keys))
    assert {failure.equation for failure in report.failures} == {"range"}
    accepted = correct.make("textbook", dtype, largest=advised(report, "largest"), **keys)
    assert checked(accepted, seed=1).verdict == "pass"


def test_an_exception_on_large_values_is_a_fault_of_range():
    right = faulty.make(None, **ELU)

    def raising(case):
        if abs(case.x).max() > 500:
            raise OverflowError("math range error")
        return right(case)

    [failure] = checked(redeclared(right, raising)).failures
    assert failure.equation == "range" and "OverflowError" in failure.message


def test_no_largest_accepts_trouble_with_tiny_values():
    report = checked(faulty.make("tiny_inputs_dropped", **ELU))
    assert begins(report) == pytest.approx(1e-4, rel=0.05) and "largest=" not in message(report)


@pytest.mark.parametrize("dtype, floor", [("float64", 1e-6), ("float32", 1e-4)])
def test_a_guarded_norm_is_a_fault_of_range_until_it_is_declared(dtype, floor):
    candidate = faulty.make("cosine_norm_clamped", dtype, activations=["tanh", "identity"])
    report = checked(candidate)
    assert [failure.equation for failure in report.failures] == ["range"]
    assert floor / 3 < begins(report) < 1.1 * floor and report.features["cosine"] == "fail"
    assert checked(redeclared(candidate, compute=advised(report, "compute"))).verdict == "pass"


def test_a_wrong_equation_is_no_fault_of_range():
    for seed in range(4):
        report = checked(faulty.make("output_delta_clipped", **ELU), seed=seed, cases=60)
        assert {failure.equation for failure in report.failures} == {"output_delta"}


@pytest.mark.parametrize("largest", [1, 8, 5000])
@pytest.mark.parametrize("fault", [None, "sign_reversed"])
def test_largest_bounds_every_case(fault, largest):
    keys = {"activations": ["relu", "tanh", "softmax"], "losses": ["huber", "cross_entropy"]}
    inner, seen = faulty.make(fault, width=[1, 12], batch=[1, 4], largest=largest, **keys), []

    def watched(case):
        numbers = [q for sample in bridge.trace(case).samples for q in sample.q.values()]
        seen.append(abs(np.concatenate([numbers, backcheck.flatten(case), *case.x])).max())
        return inner(case)

    assert checked(redeclared(inner, watched), cases=60).verdict == ("fail" if fault else "pass")
    assert 0.9 * largest < max(seen) <= largest * (1 + 1e-12)
