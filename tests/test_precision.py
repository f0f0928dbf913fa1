"""`compute`, the size of a failure, and faults that are slight everywhere."""

from dataclasses import replace

import numpy as np
import pytest

import backcheck
from backcheck.impl.dtypes import rounded
from candidates import correct, faulty
from candidates.faulty import Backprop, activations
from support import advised, checked, message, one_by_one, redeclared, report_of, scaled

KEYS = {
    "activations": ["gelu_tanh", "relu"],
    "losses": {"cross_entropy": ["softmax"], "squared_error": ["identity", "gelu_tanh"]},
    "reduction": "mean",
}


def mapped(result, change):
    parts = {key: value for key, value in vars(result).items() if value is not None}
    layered = {key: list(map(change, parts.pop(key))) for key in ("weights", "biases")}
    return backcheck.Result(**layered, **{key: change(value) for key, value in parts.items()})


class ShortConstant(Backprop):
    def activate(self, k):
        if self.f[k].name != "gelu_tanh":
            return super().activate(k)
        z = self.q[k]
        return z * activations.sigmoid(2 * 0.7978845608 * (z + 0.044715 * z**3))


class Epsilon(Backprop):
    def loss_terms(self):
        if self.case.loss == "cross_entropy":
            return -self.y * np.log(self.a + 1e-12)
        return super().loss_terms()


class NarrowMean(Backprop):
    def divisor(self):
        return 1 / float(np.float32(1 / super().divisor()))


def printing(form):
    class Printing(Backprop):
        def result(self):
            return mapped(super().result(), np.vectorize(lambda value: float(form % value)))

    return Printing


def tensor_cores(cut):
    class TensorCores(Backprop):
        def weighted_sum(self, k):
            return cut(self.r[k - 1]) @ cut(self.w[k]).T + self.b[k]

        def send_back(self, k):
            return cut(self.delta[k]) @ cut(self.w[k])

        def weight_gradient(self, k):
            return cut(self.delta[k]).T @ cut(self.r[k - 1])

    return TensorCores


def truncated(array):
    return (np.array(array, np.float32).view(np.int32) & -(2**13)).view(np.float32)


def declared(backprop, **keys):
    return backcheck.candidate(**KEYS | keys)(backprop({}).run)


@pytest.mark.parametrize(
    "backprop, digits",
    [
        (ShortConstant, (10, 12)),
        (Epsilon, (11, 13)),
        (NarrowMean, (7, 8)),
        (printing("%.15g"), (14, 15)),
        (printing("%g"), (5, 6)),
        (printing("%f"), (5, 6)),
    ],
)
def test_a_slight_fault_is_reported_once_with_the_declaration_that_accepts_it(backprop, digits):
    report = checked(declared(backprop), corpus="corpus", cases=60)
    [failure], compute = report.failures, advised(report, "compute")
    assert digits[0] <= compute <= digits[1] and failure.size < 10.0 ** (2 - compute)
    assert f"right to about {compute} digits" in failure.message and failure.mistake is None
    assert "bug" not in failure.message and "float16" not in failure.message
    accepted = declared(backprop, compute=compute)
    assert checked(accepted, seed=1, corpus="corpus").verdict == "pass"
    assert checked(scaled(accepted, 10.0 ** (3 - compute)), cases=20).verdict == "fail"


@pytest.mark.parametrize(
    "cut, compute",
    [
        (truncated, "tf32"),
        (lambda array: rounded(array, "bfloat16"), "bfloat16"),
        (lambda array: rounded(array, "float16").astype("f"), "float16"),
    ],
)
def test_narrow_products_are_named_and_can_be_declared(cut, compute):
    report = checked(declared(tensor_cores(cut), dtype="float32"), cases=30)
    assert [failure.mistake for failure in report.failures] == ["lower_precision"]
    assert advised(report, "compute") == compute and "dtype=" not in message(report)
    accepted = declared(tensor_cores(cut), dtype="float32", compute=compute)
    assert checked(accepted, seed=1).verdict == "pass"
    assert checked(scaled(accepted, 0.25), cases=40).verdict == "fail"


@pytest.mark.parametrize("narrow", ["float32", "float16", "bfloat16"])
def test_code_may_work_wholly_in_a_narrower_dtype(narrow):
    inner = correct.make("fused", narrow)

    def converting(case):
        y = case.y if "cross" in case.loss else rounded(case.y, narrow)
        return inner(replace(case, dtype=narrow, y=y))

    report = checked(redeclared(inner, converting, dtype="float64", compute=narrow))
    assert report.verdict == "pass", report


def test_wide_steps_are_held_to_one_rounding_of_the_result():
    dtype, u = "bfloat16", 2**-8
    inner = correct.make("fused", "float32")

    def stored(case):
        return mapped(inner(replace(case, dtype="float32")), lambda array: rounded(array, dtype))

    report = checked(redeclared(inner, stored, dtype=dtype, compute="float32"))
    assert report.verdict == "pass" and report.entry_resolution < 3 * u
    assert checked(correct.make("fused", dtype, compute="float32"), cases=20).verdict == "fail"


def test_verify_takes_compute():
    case = one_by_one("tanh", w=0.3)
    short = mapped(backcheck.reference(case), lambda array: np.round(array, 10))
    report = report_of(backcheck.verify, case, short)
    assert report.verdict == "fail" and "compute" in message(report)
    assert backcheck.verify(case, short, compute=9).verdict == "pass"


@pytest.mark.parametrize("error", [3e-9, 0.02, -2])
def test_a_failure_states_its_size(error):
    report = checked(scaled(faulty.make(None, **KEYS), error), cases=20)
    assert report.to_dict()["failures"][0]["size"] == pytest.approx(abs(error), rel=1e-3)
    assert f"relative error is {abs(error):.2g}" in message(report)


def test_a_fault_that_is_large_somewhere_gets_no_advice_to_accept_it():
    keys = {"activations": ["sigmoid"], "losses": ["squared_error"]}
    assert "compute" not in message(checked(faulty.make("sigmoid_argument_clamped", **keys)))


def test_sums_in_16_bits_are_pointed_out():
    keys = {"activations": ["identity"], "losses": ["squared_error"], "accumulate": None}
    assert 'accumulate="bfloat16"' in message(
        checked(correct.make("sequential", "bfloat16", **keys))
    )
