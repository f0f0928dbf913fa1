"""No false alarm, no false pass, and an honest account of a run's strength."""

from dataclasses import replace
from itertools import count, cycle, islice, product

import numpy as np
import pytest

import backcheck
from backcheck import Case, Layer, Result
from backcheck.impl.dtypes import FORMATS
from backcheck.impl.network.case import REDUCTIONS
from backcheck.properties.networks.diagnosis import diagnose
from candidates import correct, faulty
from support import (
    LARGE_CASES,
    catches_dropped_inputs,
    checked,
    large_case_verdict,
    one_by_one,
    planned_trials,
    redeclared,
    report_of,
    scaled,
)

SHARPNESS = {"float64": 1e-14, "float32": 1.5e-6, "float16": 2e-2, "bfloat16": 0.15}
PLAIN = {"activations": ["tanh", "relu"], "losses": ["half_squared_error"]}


def verdict(case, result, **keys):
    return report_of(backcheck.verify, case, result, **keys).verdict


def is_caught(candidate, seed):
    return any(trial.failed for trial in islice(planned_trials(candidate, seed), 200))


@pytest.mark.parametrize("name, dtype", list(zip(correct.NAMES, cycle(reversed(FORMATS)))))
def test_correct_code_passes(name, dtype):
    """The dtypes take turns. The benchmark has every pair."""
    seed = correct.NAMES.index(name)
    keys = {"largest": correct.TEXTBOOK_LARGEST[dtype]} if name == "textbook" else {}
    report = checked(correct.make(name, dtype, reduction=REDUCTIONS[seed % 4], **keys), seed=seed)
    assert report.verdict == "pass", report
    assert report.cases >= (198 if dtype in ("float64", "float32") else 185)
    assert set(report.features.values()) == {"pass"}
    assert keys or report.not_covered == ["extreme values (--extreme)"]


@pytest.mark.parametrize("shape", LARGE_CASES)
def test_large_cases_pass(shape):
    for name, dtype in [("sequential", "float32"), ("textbook", "float64"), ("mixed", "bfloat16")]:
        swamped = dtype == "bfloat16" and shape in ("4096 wide", "30 layers")
        expected = "inconclusive" if swamped else "pass"
        assert large_case_verdict(shape, name, dtype, seed=0) == expected


@pytest.mark.parametrize("dtype", FORMATS)
def test_sharpness_and_resolution(dtype):
    candidate = correct.make("fused", dtype)
    report = checked(candidate, seed=1)
    assert report.resolution < report.entry_resolution
    assert is_caught(scaled(candidate, SHARPNESS[dtype]), 1)
    assert is_caught(scaled(candidate, 2 * report.resolution), 1)
    assert not is_caught(scaled(candidate, report.resolution / 10), 1)


@pytest.mark.parametrize("name", sorted({*faulty.CATALOGUE, *faulty.UNCATALOGUED} - faulty.EXTREME))
def test_faults_are_caught_in_float32(name):
    assert all(is_caught(faulty.make(name, "float32"), seed) for seed in (1, 2))


def test_dropped_inputs_are_caught_in_bfloat16():
    assert catches_dropped_inputs(seed=0)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_extreme_values(dtype):
    report = checked(correct.make("fused", dtype), extreme=True)
    assert report.verdict == "pass" and "extreme values" in report.covered, report
    careless = correct.make("sequential", dtype, losses={"binary_cross_entropy": ["sigmoid"]})
    assert checked(careless).verdict == "pass"
    assert [f.equation for f in checked(careless, extreme=True).failures] == ["range"]


@pytest.mark.parametrize(
    "spoil, equation",
    [
        (lambda r: replace(r, weights=[w * np.nan for w in r.weights]), "non_finite"),
        (lambda r: replace(r, loss=np.inf), "non_finite"),
        (lambda r: replace(r, biases=None), "shape"),
        (lambda r: replace(r, biases=[b[:1] for b in r.biases]), "shape"),
        (lambda r: replace(r, biases=[0.0]), "shape"),
        (lambda r: replace(r, weights=[]), "shape"),
        (lambda r: replace(r, weights=r.weights * 2), "shape"),
        (lambda r: replace(r, weights=[w + 0j for w in r.weights]), "shape"),
        (lambda r: replace(r, weights=[[["1"], ["1"]]]), "shape"),
        (lambda r: replace(r, weights=[[[True], [True]]]), "shape"),
        (lambda r: replace(r, weights=[[[1.0], []]]), "shape"),
        (lambda r: replace(r, outputs=r.outputs[0]), "shape"),
        (lambda r: (r.weights, r.biases), "shape"),
        (lambda r: replace(r, input_gradient=-r.input_gradient), "input_gradient"),
    ],
)
def test_malformed_results_never_pass(spoil, equation):
    case = Case([Layer([[1], [1]], [0, 0], "identity")], "half_squared_error", [[1]], [[0, 0]])
    [failure] = report_of(backcheck.verify, case, spoil(backcheck.reference(case))).failures
    assert failure.equation == equation


def test_array_kinds_are_accepted():
    import jax.numpy as jnp
    import torch

    case = Case(
        [Layer([[1], [2]], [0, 0], "identity")], "squared_error", [[1]], [[0, 0]], dtype="bfloat16"
    )
    w, b = [[2.0], [4.0]], [2.0, 4.0]
    kinds = [list, np.array, jnp.array, lambda v: jnp.array(v, jnp.bfloat16)]
    kinds += [lambda v: torch.tensor(v, dtype=torch.bfloat16, requires_grad=True)]
    for kind in kinds:
        for bias in (b, [b], w):
            assert verdict(case, Result([kind(w)], [kind(bias)], loss=5)) == "pass"


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize(
    "case, right, wrong",
    [
        ({"activation": "relu", "b": -1, "y": -1}, [0, 0.5, 1], [-0.25, 1.25, np.nan]),
        ({"activation": "hard_tanh", "y": 0}, [0, 1], [-0.25, 1.25]),
        ({"loss": "absolute_error", "y": 1}, [-1, 0, 1], [-1.5, 1.5]),
        ({"loss": "hinge", "y": 1}, [-1, 0], [-1.25, 0.25]),
    ],
)
def test_any_slope_between_the_sides_of_a_kink(dtype, case, right, wrong):
    verdicts = [
        verdict(one_by_one(**case, dtype=dtype), Result([[[g]]], [[g]])) for g in right + wrong
    ]
    assert verdicts == ["inconclusive"] * len(right) + ["fail"] * len(wrong)


@pytest.mark.parametrize("dtype", FORMATS)
def test_the_limit_of_a_curved_side_is_a_right_slope_at_a_kink(dtype):
    # q = 0 by cancellation, so it is unsure, and the left side is steepest at the kink itself.
    layer = Layer([[32, -32]], [0], "elu", 2.0)
    case = Case([layer], "absolute_error", [[1, 1]], [[-64]], dtype=dtype)
    verdicts = [verdict(case, Result([[[g, g]]], [[g]])) for g in (1, 2, 6)]
    assert verdicts == ["inconclusive", "inconclusive", "fail"]


def test_a_bad_slope_exactly_at_a_kink_is_caught():
    def at_zero(case):
        z = case.x @ case.layers[0].weights.T + case.layers[0].biases
        delta = (np.maximum(z, 0) - case.y) * np.heaviside(z, 2)
        return Result([delta.T @ case.x], [delta.sum(axis=0)])

    candidate = backcheck.candidate(
        activations=["relu"], losses=["half_squared_error"], depth=[1, 1]
    )(at_zero)
    assert checked(candidate).failures[0].equation == "output_delta"


def test_the_verdict_in_saturation_rests_on_the_true_gradient():
    for z, y, true in ((40, 0, 1), (-40, 1, -1)):
        case = one_by_one("sigmoid", "binary_cross_entropy", w=z, y=y)
        assert [verdict(case, Result([[[g]]], [[g]])) for g in (true, 0, 0.9 * true)] == [
            "pass",
            "fail",
            "fail",
        ]


def test_a_case_that_cannot_tell_is_inconclusive():
    assert verdict(one_by_one("relu", w=-1), Result([[[0]]], [[0]])) == "inconclusive"
    assert verdict(one_by_one("exp", w=900), Result([[[1e300]]], [[1e300]])) == "inconclusive"
    assert (
        verdict(one_by_one(w=300, x=300, dtype="float16"), Result([[[np.inf]]], [[np.inf]]))
        == "inconclusive"
    )
    assert verdict(one_by_one(x=0, b=1), Result([[[0]]], [[1]])) == "pass"


@pytest.mark.parametrize(
    "declines, expected",
    [
        (lambda case: True, "inconclusive"),
        (lambda case: "relu" in case.names, "inconclusive"),
        (lambda case: len(case.layers) > 1, "inconclusive"),
        (lambda case: len(case.x) != 3, "inconclusive"),
        (lambda case: 1 in case.sizes, "pass"),
    ],
)
def test_declining(declines, expected):
    def picky(case):
        if declines(case):
            raise backcheck.Unsupported("not today")
        return right(case)

    right = faulty.make(None, **PLAIN)
    report = checked(redeclared(right, picky))
    assert report.verdict == expected and report.declined > 0
    assert report.cases + report.declined + report.unjudged == 200


def test_a_tolerance_that_hides_everything_is_no_pass():
    assert (
        checked(
            faulty.make(
                "sign_reversed", activations=["tanh"], losses=["huber"], activation_error=100
            )
        ).verdict
        == "inconclusive"
    )
    steps = faulty.make(None, "float32", **PLAIN, returns="weights", learning_rate=[0, 1e-14])
    assert checked(steps, cases=20).verdict == "inconclusive"


def test_too_few_cases_for_the_declaration_is_no_pass():
    assert checked(faulty.make(None), cases=3).verdict == "inconclusive"


def test_a_failure_that_the_loops_do_not_confirm_is_inconclusive(monkeypatch):
    monkeypatch.setattr(diagnose, "high_precision", faulty.make("sign_reversed"))
    assert checked(faulty.make("sign_reversed", **PLAIN), cases=5).verdict == "inconclusive"


def test_adding_in_another_order_each_call_is_no_fault_of_state():
    right, calls = correct.make("sequential", "float32", **PLAIN), count()

    def shuffling(case):
        order = np.random.default_rng(next(calls)).permutation(len(case.x))
        result = right(replace(case, x=case.x[order], y=case.y[order]))
        return Result(result.weights, result.biases)

    assert checked(redeclared(right, shuffling)).verdict == "pass"


def test_nearly_equal_terms_may_round_alike():
    x = np.random.default_rng(0).uniform(0.3, 0.30001, (4000, 1))
    case = Case([Layer([[0]], [1], "identity")], "half_squared_error", x, 0 * x, dtype="float32")
    assert verdict(case, Result([np.cumsum(case.x, axis=0)[-1:]], [[4000]])) == "pass"


def test_a_saturated_slope_may_be_a_staircase_in_the_input():
    x = np.linspace(-1, 1, 512)[:, None]
    for b in np.arange(-17, -14, 0.25):
        case = Case(
            [Layer([[0.7]], [b], "softplus")], "absolute_error", x, 0 * x - 1, dtype="float32"
        )
        q = case.x * case.layers[0].weights + case.layers[0].biases
        delta = 1 - np.exp(-np.log(1 + np.exp(q)))
        assert verdict(case, Result([delta.T @ case.x], [delta.sum(axis=0)])) != "fail"


def test_the_errors_of_a_table_may_multiply():
    layers = [
        Layer([[1]], [-20], "sigmoid"),
        Layer([[1]], [-20], "sigmoid"),
        Layer([[1]], [0], "identity"),
    ]
    case = Case(layers, "half_squared_error", [[1]], [[-1]])
    a = 0.001  # the least output of the table
    delta = [(1 + a) * (a * (1 - a)) ** n for n in (2, 1, 0)]
    result = Result([[[d * r]] for d, r in zip(delta, (1, a, a))], [[d] for d in delta])
    assert verdict(case, result, activation_error=a) == "inconclusive"
    assert verdict(case, result) == "fail"


def test_the_loops_confirm_a_failure_beyond_their_own_digits():
    case = one_by_one("sigmoid", "binary_cross_entropy", w=900)
    assert [verdict(case, Result([[[g]]], [[g]])) for g in (1, 0, np.nan)] == [
        "pass",
        "fail",
        "fail",
    ]


@pytest.mark.parametrize("dtype, x", [("float16", 1e-5), ("float32", 1e-40)])
def test_a_gradient_that_may_be_flushed_to_zero_is_not_judged(dtype, x):
    case = one_by_one(w=0, b=0, x=x, y=-1, dtype=dtype)
    assert verdict(case, Result([[[0.0]]]), bias=False) == "inconclusive"


def he_network(depth, width, dtype, seed):
    rng = np.random.default_rng(seed)
    layers = [
        Layer(rng.normal(size=(width, width)) * (2 / width) ** 0.5, np.zeros(width), name)
        for name in [*["relu"] * (depth - 1), "identity"]
    ]
    return Case(layers, "squared_error", *rng.normal(size=(2, 32, width)), dtype=dtype)


@pytest.mark.parametrize("depth", [2, 3, 4, 7])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_verify_never_passes_a_layer_that_is_a_quarter_wrong(dtype, depth):
    case = he_network(depth, 64, dtype, seed=depth)
    right = correct.make("mixed", dtype)(case)
    assert verdict(case, right) == "pass" or (dtype == "bfloat16" and depth > 2)
    for factor, field in product((-1, 0, 0.75, 1.25), ("weights", "biases")):
        first, *rest = getattr(right, field)
        assert verdict(case, replace(right, **{field: [factor * first, *rest]})) != "pass"


def test_a_unit_on_a_kink_leaves_the_others_judged():
    case = Case([Layer([[1], [2]], [-1, 0], "relu")], "half_squared_error", [[1]], [[-1, 0]])
    verdicts = [verdict(case, Result([[[g], [2]]], [[g, 2]])) for g in (0, 0.5, 1, 1.25)]
    assert verdicts == ["pass", "pass", "pass", "fail"]


def test_a_layer_whose_gradient_is_exactly_zero_is_judged():
    case = Case([Layer([[1]], [0], "tanh"), Layer([[0]], [1], "identity")], "huber", [[1]], [[0]])
    right = backcheck.reference(case)
    assert verdict(case, right) == "pass"
    assert verdict(case, replace(right, biases=[[1e-30], right.biases[1]])) == "fail"


@pytest.mark.parametrize("name", ["weight_gradient_corner_left_at_zero", "labels_kept_in_a_byte"])
def test_rare_sizes_are_met_on_purpose(name):
    assert all(is_caught(faulty.make(name), seed) for seed in range(10))


def test_samples_closer_than_a_rounding_round_alike():
    x = np.random.default_rng(0).normal(size=(4000, 1))
    layers = [Layer([[0.01]], [19], "identity")]
    case = Case(layers, "half_squared_error", x, 0 * x + 19, dtype="bfloat16")
    assert verdict(case, correct.make("mixed", "bfloat16")(case)) != "fail"


def test_a_sine_whose_argument_is_unsure_by_a_period():
    for bias in np.arange(17, 19, 0.125):
        layer = Layer(np.full((1, 129), 0.01), [bias], "sin")
        case = Case([layer], "huber", np.ones((1, 129)), [[2]], dtype="bfloat16")
        result = correct.make("sequential", "bfloat16")(case)
        assert verdict(case, result, accumulate="bfloat16") != "fail"


@pytest.mark.parametrize("name, dtype", [("sequential", "float32"), ("mixed", "float16")])
def test_among_many_equal_entries_none_gets_a_small_tolerance_by_chance(name, dtype):
    assert large_case_verdict("equal weights, 4096 wide", name, dtype, seed=8002) != "fail"


@pytest.mark.parametrize("low, high", [(0.99, 0.99), (2.99, 2.99), (0, 1), (0, 3)])
def test_a_sum_that_starts_from_its_bias_loses_small_terms(low, high):
    terms = np.random.default_rng(0).uniform(low, high, (1, 4096)) * 2.0**-24
    layers = [Layer(terms, [1], "identity")]
    case = Case(layers, "half_squared_error", np.ones((1, 4096)), [[0]], dtype="float32")
    assert verdict(case, correct.make("sequential", "float32")(case)) == "pass"
