"""Shrinking, locating and naming, on faulty candidates written apart from the checker."""

import re
from ast import literal_eval
from dataclasses import replace

import numpy as np
import pytest

import backcheck
from backcheck.properties.networks.diagnosis.mistakes import LOWER_PRECISION, MISTAKES, NOT_CLEARED
from candidates import faulty
from kernel_support import trials_of
from support import checked, message, redeclared, report_of, scaled

PLAIN = {"activations": ["identity", "tanh", "relu"], "losses": ["half_squared_error"]}
RIGHT = faulty.make(None, **PLAIN)


def test_every_mistake_has_a_faulty_candidate():
    assert {*MISTAKES, LOWER_PRECISION.id, NOT_CLEARED.id} == set(faulty.CATALOGUE)


def first_failures(name):
    """Of a run that ends soon after the fault shows. The benchmark has whole runs of them all."""
    extreme, candidate = name in faulty.EXTREME, faulty.make(name)
    trials = enumerate(trials_of(candidate, 0, extreme=extreme))
    first = next((n for n, trial in trials if trial.wrong and not trial.extent.large), 188)
    return checked(faulty.make(name), cases=first + 12, extreme=extreme).failures


@pytest.mark.parametrize("name", faulty.CATALOGUE)
def test_mistakes_are_named_on_tiny_cases(name):
    failures, fault = first_failures(name), faulty.CATALOGUE[name]
    [named] = [failure for failure in failures if failure.mistake]
    assert (named.mistake, named.equation) == (name, fault.equation)
    assert named.case.parameters <= 12 and len(named.case.x) <= 2
    assert {failure.equation for failure in failures} <= {
        fault.equation,
        fault.otherwise,
        "non_finite",
    }


@pytest.mark.parametrize("name", list(faulty.UNCATALOGUED)[::3])
def test_other_faults_are_located_and_not_named(name):
    failures = first_failures(name)
    assert {(f.equation, f.mistake) for f in failures} == {
        (faulty.UNCATALOGUED[name].equation, None)
    }


@pytest.mark.parametrize(
    "keys", [{"bias": False}, {"returns": "weights"}, {"sizes": [3, 4, 2]}, {"batch": [3, 3]}]
)
@pytest.mark.parametrize(
    "name", ["missing_sum", "weight_gradient_from_z", "output_derivative_missing"]
)
def test_naming_under_narrow_declarations(name, keys):
    failures = checked(faulty.make(name, **PLAIN | keys), cases=40).failures
    assert [failure.mistake for failure in failures] == [name]


@pytest.mark.parametrize("error", [1e-13, 1e-7, 0.1])
def test_a_scaled_layer_is_located_and_not_named(error):
    [failure] = checked(scaled(RIGHT, error), cases=40).failures
    assert (failure.equation, failure.layer, failure.mistake) == ("weight_gradient", 1, None)


def test_shrinking_ends_at_the_threshold():
    [wide] = checked(faulty.make("hidden_scratch_holds_16")).failures
    assert wide.case.sizes == [1, 17, 1] and "width 17" in wide.message
    [blocked] = checked(faulty.make("blocked_product_drops_its_last_samples")).failures
    assert "65 samples" in blocked.message and "exactly 0" not in blocked.message
    [many] = checked(faulty.make("samples_after_32_dropped")).failures
    assert (many.case.sizes, len(many.case.x)) == ([1, 1], 33) and "33 samples" in many.message


def test_shrinking_ends_on_plain_functions_and_numbers():
    case = checked(faulty.make("sum_not_reset")).failures[0].case
    assert case.names == ["identity", "identity", "half_squared_error"]
    assert set(np.concatenate([backcheck.flatten(case), *case.x, *case.y])) <= {0, 1, -1, 0.5, 2}


def test_a_failure_at_the_users_size_shrinks_to_a_small_one():
    report = checked(faulty.make("missing_sum", **PLAIN), sizes=[784, 128, 10], batch=32)
    assert report.failures[0].case.parameters <= 12 and report.cases == 1


def test_distinct_faults_are_reported_once_each_with_the_features_that_pass():
    keys = {
        "activations": ["identity", "tanh", "selu", "hard_sigmoid"],
        "losses": ["squared_error", "huber"],
    }
    parts = {
        "hard_sigmoid": "hard_sigmoid_slope_one_fifth",
        "selu": "selu_alpha_mistyped",
        "huber": "huber_no_abs",
    }
    each = {feature: faulty.make(name, **keys) for feature, name in parts.items()}

    def three_faults(case):
        return next((each[name] for name in each if name in case.names), each["huber"])(case)

    report = checked(redeclared(each["huber"], three_faults))
    found = [(f.equation, f.mistake or "") for f in report.failures]
    assert sorted(found) == [
        ("forward", ""),
        ("output_delta", ""),
        ("output_delta", "huber_no_abs"),
    ]
    assert {name for name, verdict in report.features.items() if verdict == "fail"} == set(parts)


def test_a_forward_fault_is_found_without_outputs():
    inner = faulty.make(
        "hard_sigmoid_slope_one_fifth",
        activations=["identity", "hard_sigmoid"],
        losses=["squared_error"],
    )
    [failure] = checked(
        redeclared(inner, lambda case: replace(inner(case), outputs=None, loss=None))
    ).failures
    assert (failure.equation, failure.layer) == ("forward", 1)


@pytest.mark.parametrize(
    "reading, change",
    [
        ({"reduction": "mean"}, 'reduction="mean"'),
        ({"reduction": "mean_outputs"}, 'reduction="mean_outputs"'),
        ({"loss": "squared_error"}, 'losses=["squared_error"]'),
        ({"loss": "squared_error", "reduction": "mean_all"}, 'and reduction="mean_all"'),
        ({"learning_rate": 0.1}, 'returns="weights"'),
        ({"dtype": "float32"}, 'dtype="float32"'),
    ],
)
def test_conventions(reading, change):
    report = checked(
        redeclared(
            RIGHT,
            lambda case: backcheck.reference(replace(case, **reading)),
            depth=[1, 3],
            width=[1, 5],
        ),
        cases=30,
    )
    assert report.verdict == "fail" and len(report.failures) == 1
    assert change in message(report) and "bug" not in message(report)


def test_a_loss_that_contradicts_its_gradient_is_a_bug():
    def averaged(case):
        return replace(RIGHT(replace(case, reduction="mean")), loss=backcheck.reference(case).loss)

    text = message(checked(redeclared(RIGHT, averaged, width=[1, 5]), cases=30))
    assert "this is a bug" in text and "change the declaration" not in text


def test_verify_locates_a_fault():
    layers = [backcheck.Layer([[1, 2], [3, 4]], [0, 1], "identity")] * 2
    case = backcheck.Case(layers, "half_squared_error", [[1, -2]], [[0, 0]])
    with pytest.raises(backcheck.Failure) as caught:
        backcheck.verify(case, faulty.make("weights_not_transposed")(case))
    [failure] = caught.value.report.failures
    assert (failure.equation, failure.layer, failure.mistake) == ("hidden_delta", 1, None)


def test_a_missing_bias_gradient_hides_no_second_fault():
    inner = faulty.make("hidden_derivative_missing", activations=["relu", "tanh"], losses=["huber"])

    def both(case):
        result = inner(case)
        return replace(result, biases=[0 * each for each in result.biases])

    failures = checked(redeclared(inner, both)).failures
    found = [(failure.equation, failure.mistake) for failure in failures]
    assert found == [("hidden_delta", None), ("bias_gradient", "bias_gradient_missing")]


def test_the_more_specific_of_two_names_leads():
    keys = {"activations": ["softmax"], "losses": ["squared_error"]}
    report = checked(faulty.make("softmax_diagonal", **keys))
    assert [failure.mistake for failure in report.failures] == ["softmax_diagonal"]
    assert "sigmoid_derivative_everywhere" in message(report)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_a_printed_case_reproduces(dtype):
    layer = backcheck.Layer([[1 / 3]], [-3.0000004], "leaky_relu", 0.123456789)
    case = backcheck.Case([layer], "huber", [[1200.0004]], [[0.1]], dtype=dtype)
    text = message(report_of(backcheck.verify, case, backcheck.Result([[[np.nan]]], [[0]])))
    x, y, w, b = (literal_eval(re.search(rf"\b{key} = (\[\S*\])", text)[1]) for key in "xywb")
    layer = backcheck.Layer(w, b, "leaky_relu", float(re.search(r"relu\((.*?)\)", text)[1]))
    assert backcheck.Case([layer], "huber", x, y, dtype=dtype).to_dict() == case.to_dict()


def features_of(fault, **keys):
    backprop = type("Faulty", (faulty.Backprop,), fault)(keys)
    return checked(backcheck.candidate(**keys)(backprop.run)).features


def test_only_the_function_at_fault_fails():
    def leaking(self, k, gradient):
        return gradient * np.where(self.q[k] > 0, 1, 0.01)

    for depth in ([1, None], [2, 3]):
        keys = {"activations": ["relu"], "losses": {"binary_cross_entropy": ["sigmoid"]}}
        found = features_of({"through_activation": leaking}, depth=depth, **keys)
        assert found == {"relu": "fail", "sigmoid": "pass", "binary_cross_entropy": "pass"}


@pytest.mark.parametrize("others", [{}, {"cross_entropy": ["softmax"]}, {"huber": ["identity"]}])
def test_the_function_at_fault_never_passes(others):
    def nothing_at_zero(self):
        logits = self.case.loss.endswith("logits")
        return faulty.Backprop.output_delta(self) * ((self.z != 0) | (not logits))

    losses = {"binary_cross_entropy_with_logits": ["identity"], **others}
    found = features_of({"output_delta": nothing_at_zero}, activations=["tanh"], losses=losses)
    assert [name for name in found if found[name] == "fail"] == ["binary_cross_entropy_with_logits"]


def test_a_fault_of_no_function_blames_none():
    assert "fail" not in checked(faulty.make("bias_gradient_missing", **PLAIN)).features.values()


def test_a_function_that_was_always_declined_in_one_place_does_not_pass():
    def no_hidden_relu(case):
        if "relu" in case.names[:-2]:
            raise backcheck.Unsupported("only at the output")
        return RIGHT(case)

    report = checked(redeclared(RIGHT, no_hidden_relu))
    assert report.features["relu"] == "not judged" and report.features["tanh"] == "pass"
    assert "relu in a hidden layer" in report.not_covered


@pytest.mark.parametrize(
    "pin, crashes, expected",
    [
        ("huber_no_abs", False, True),
        ("output_delta", False, True),
        ("sign_reversed", False, False),
        ("huber_no_abs", True, False),
        (["huber_no_abs", "crash"], True, True),
        (None, True, True),
    ],
)
def test_an_expected_failure_can_be_pinned_to_its_fault(pin, crashes, expected):
    inner = faulty.make("huber_no_abs", activations=["identity"], losses=["huber"], width=[1, 4])

    def mine(case):
        assert not (crashes and len(case.x) > 2)
        return inner(case)

    mine = redeclared(inner, mine)
    [*_, huber] = backcheck.features(mine, xfail={"huber": pin})
    with pytest.raises(AssertionError) as caught:
        backcheck.check(mine, only=huber.values[0], cases=12, seed=0, corpus=None)
    assert isinstance(caught.value, huber.marks[0].kwargs["raises"]) == expected
    assert "huber_no_abs" in str(caught.value)
