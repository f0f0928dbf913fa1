"""Every key restricts the cases by construction, and a bad one is named."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given

import backcheck
from backcheck.impl.dtypes import FORMATS, rounded
from backcheck.oracles.network.pointwise import near_kink
from backcheck.properties.networks.cases.build import build
from backcheck.properties.networks.cases.plan import plan
from backcheck.properties.networks.cases.recipe import Style
from candidates import correct, faulty
from support import checked, redeclared

BASE = {"activations": ["tanh", "leaky_relu", "softmax"], "losses": ["huber", "cross_entropy"]}

RESTRICTIONS = [
    ({"depth": [2, 3]}, lambda c: 2 <= len(c.layers) <= 3),
    ({"depth": [1, 1]}, lambda c: len(c.layers) == 1),
    ({"width": [5, None]}, lambda c: min(c.sizes[1:-1], default=5) >= 5),
    ({"width": [1, 1]}, lambda c: set(c.sizes[1:-1]) <= {1}),
    ({"inputs": [3, 3], "outputs": [2, 4]}, lambda c: c.sizes[0] == 3 and 2 <= c.sizes[-1] <= 4),
    ({"batch": [2, 6]}, lambda c: 2 <= len(c.x) <= 6),
    ({"sizes": [4, 1, 3, 2]}, lambda c: c.sizes == [4, 1, 3, 2]),
    (
        {"same_activation": "hidden"},
        lambda c: len({(e.activation, e.param) for e in c.layers[:-1]}) < 2,
    ),
    ({"same_activation": "all"}, lambda c: len({(e.activation, e.param) for e in c.layers}) == 1),
    ({"bias": False}, lambda c: not any(layer.biases.any() for layer in c.layers)),
    ({"targets": "one_hot"}, lambda c: set(c.y.flat) == {0, 1} and (c.y.sum(axis=1) == 1).all()),
    ({"reduction": "mean_outputs"}, lambda c: c.reduction == "mean_outputs" and c.l2 == 0),
    ({"returns": "weights"}, lambda c: 0.1 < c.learning_rate < 1),
    (
        {"returns": "weights", "learning_rate": [0.01, 0.1]},
        lambda c: 0.01 <= c.learning_rate <= 0.1,
    ),
    (
        {"activations": ["elu(0.3)"], "losses": ["huber(2)"]},
        lambda c: {e.param for e in c.layers} == {0.3} and c.loss_param == 2,
    ),
    (
        {"activations": ["relu"], "losses": {"cross_entropy": ["softmax"], "poisson": ["exp"]}},
        lambda c: set(c.names[:-2]) <= {"relu"} and c.names[-2] in ("softmax", "exp"),
    ),
]


@pytest.mark.parametrize("fault, expected", [(None, "pass"), ("sign_reversed", "fail")])
@pytest.mark.parametrize("keys, holds", RESTRICTIONS)
def test_keys_hold_in_a_run_and_while_shrinking(keys, holds, fault, expected):
    inner, seen = faulty.make(fault, **BASE | keys), []

    def watched(case):
        seen.append(case.copy())
        return inner(case)

    report = checked(redeclared(inner, watched), cases=60)
    assert report.verdict == expected, report
    assert len(seen) >= 60 and all(map(holds, seen))


@pytest.mark.parametrize(
    "keys, words",
    [
        (
            {"activations": ["sigmod"]},
            "activations: unknown name 'sigmod'; the nearest is 'sigmoid'",
        ),
        ({"losses": ["cross-entropy"]}, "nearest is 'cross_entropy'"),
        ({"activation": []}, "nearest is 'activations'"),
        ({"activations": "tanh"}, "activations: expected a list"),
        ({"activations": ["tanh(2)"]}, "takes no parameter"),
        ({"activations": ["elu(x)"]}, "needs a number"),
        ({"activations": ["elu(nan)"]}, "finite"),
        ({"activations": ["tanh"]}, "cross_entropy follows softmax or sigmoid"),
        ({"losses": {"poisson": ["exp", "tanh"]}}, "poisson follows exp or softplus"),
        ({"losses": []}, "at least one"),
        ({"dtype": "float"}, "dtype: unknown name"),
        ({"accumulate": "float16"}, "narrower"),
        ({"depth": [3, 2]}, "depth max"),
        ({"batch": 4}, r"batch: expected \[min, max\]"),
        ({"bias": "no"}, "bias: expected true or false"),
        ({"sizes": [3, 1]}, "softmax.* 2 or more units"),
        ({"sizes": [3, 9, 2], "width": [1, 4]}, "outside the declared width"),
        ({"sizes": [10**5, 10**5]}, "past the limit"),
        ({"depth": [10**9, None]}, "past the limit"),
        ({"losses": ["cross_entropy"], "same_activation": "all"}, "tanh: same_activation"),
        ({"learning_rate": [0.1, 1]}, 'returns="weights"'),
        ({"activation_error": -1}, "at least 0"),
        ({"compute": "tf16"}, "compute: unknown name"),
        ({"compute": 2.5}, "compute: expected a whole number"),
        ({"largest": 0}, "largest: must be at least 1"),
        ({"largest": 1e6, "dtype": "float16"}, "largest: .* not finite"),
    ],
)
def test_bad_declarations(keys, words):
    with pytest.raises(backcheck.Misuse, match=words):
        backcheck.candidate(**BASE | keys)


@pytest.mark.parametrize("dtype", FORMATS)
def test_cases_are_exact_fresh_and_clear_of_kinks(dtype):
    declaration = correct.make("textbook", dtype).declaration
    for recipe in islice(plan(declaration, 3), 200):
        envelope = build(recipe, declaration)
        case = envelope.case
        for array in (case.x, case.y, *(layer.weights for layer in case.layers)):
            assert array.dtype == FORMATS[dtype].storage and (rounded(array, dtype) == array).all()
        if envelope.L.function.targets == "distribution":
            assert (np.add.accumulate(case.y, axis=1)[:, -1] == 1).all()
        for k, f in envelope.f.items():
            # Without a bias to shift it, a unit cannot always be clear for every sample.
            if (
                f.function.kinks
                and recipe.style not in (Style.KINKS, Style.INITIAL)
                and len(case.layers) < 5
            ):
                assert not near_kink(f, envelope.q(k), envelope.tolerance("q", k)).any()


@pytest.mark.parametrize("keys", [{}, {"targets": "one_hot"}])
def test_no_seed_leaves_out_what_only_one_case_holds(keys):
    declaration = faulty.make(None, **keys).declaration
    for seed in range(40):
        recipes = list(islice(plan(declaration, seed, extreme=True), 200))
        endings = {(r.style, r.activations[-1].name, r.loss.name) for r in recipes}
        for style in (Style.SATURATED, Style.EXTREME, Style.LABELS):
            assert {(style, f, "cross_entropy") for f in ("softmax", "sigmoid")} <= endings
        assert max(len(r.activations) for r in recipes if r.style is Style.SATURATED) <= 4
        assert any(min(r.samples, *r.sizes[1:3]) > 64 for r in recipes)
        on_kinks = {
            f
            for r in recipes
            for f, units in zip(r.activations, r.sizes[1:])
            if r.style is Style.KINKS and units >= 7
        }
        assert {f.name for f in on_kinks} >= {"relu", "leaky_relu", "relu6", "hard_tanh", "selu"}


def test_a_candidate_may_overwrite_its_case_and_reuse_its_buffers():
    right = faulty.make(None, **BASE)

    def careless(case):
        result = right(case)
        case.x[:] = case.layers[0].weights[:] = np.nan
        case.layers.clear()
        return result

    assert checked(redeclared(right, careless)).verdict == "pass"


@given(backcheck.properties.cases(activations=["relu"], depth=[2, 2], dtype="float16"))
def test_the_strategy_takes_the_declarations_keys(case):
    assert case.names[:2] == ["relu", "relu"] and case.x.dtype == np.float16


@pytest.mark.parametrize(
    "keys, vector",
    [
        ({}, [1, 2, 5, 3, 4, 6, 7, 8, 9]),
        ({"bias": "first"}, [5, 1, 2, 6, 3, 4, 9, 7, 8]),
        ({"per": "layer"}, [1, 2, 3, 4, 5, 6, 7, 8, 9]),
        ({"bias": "first", "per": "layer"}, [5, 6, 1, 2, 3, 4, 9, 7, 8]),
        ({"bias": None}, [1, 2, 3, 4, 7, 8]),
    ],
)
def test_flat_vectors(keys, vector):
    layers = [
        backcheck.Layer([[1, 2], [3, 4]], [5, 6], "tanh"),
        backcheck.Layer([[7, 8]], [9], "tanh"),
    ]
    case = backcheck.Case(layers, "huber", [[0, 0]], [[0]])
    assert backcheck.flatten(case, **keys).tolist() == vector
    weights, biases = backcheck.unflatten(vector, case, **keys)
    assert [w.tolist() for w in weights] == [[[1, 2], [3, 4]], [[7, 8]]]
    assert biases is None if len(vector) == 6 else [b.tolist() for b in biases] == [[5, 6], [9]]
    with pytest.raises(backcheck.Misuse, match="parameters"):
        backcheck.unflatten(vector[1:], case, **keys)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: backcheck.check(faulty.make(None), corpus=False), "corpus"),
        (lambda: backcheck.reference({}), "backcheck.Case"),
        (lambda: backcheck.unflatten(None, [1.0]), "backcheck.Case"),
        (lambda: backcheck.candidate(print), "keywords"),
        (lambda: backcheck.candidate(activations=["swish"], losses=["huber"]), "is 'silu'"),
        (lambda: backcheck.candidate(activations=["tanh"], losses=["MSE"]), "is 'squared_error'"),
        (lambda: backcheck.kernel(abs, "relu", framework="torch", device="gpu"), "device"),
        (lambda: backcheck.kernel(abs, "relu", framework="torch", returns="weights"), "returns"),
    ],
)
def test_a_misused_call_says_why(call, words):
    with pytest.raises(backcheck.Misuse, match=words):
        call()


def test_a_method_can_be_a_candidate():
    class Model:
        backward = staticmethod(backcheck.reference)

        @backcheck.candidate(activations=["tanh"], losses=["huber"], width=[1, 4])
        def adapter(self, case):
            return self.backward(case)

    assert checked(Model().adapter, cases=10).verdict == "pass"


def test_tensors_are_read_like_arrays():
    import jax.numpy as jnp
    import torch

    for kind in (
        lambda v: torch.tensor(v, requires_grad=True),
        lambda v: torch.tensor(v, dtype=torch.bfloat16),
        lambda v: list(torch.tensor(v, requires_grad=True)),
        lambda v: jnp.array(v, jnp.bfloat16),
    ):
        layer = backcheck.Layer(kind([[1.5, 2.0]]), kind([0.5]), "tanh")
        case = backcheck.Case([layer], "huber", kind([[1.0, 0.0]]), kind([[0.0]]))
        assert backcheck.flatten(case).tolist() == [1.5, 2, 0.5]
        assert backcheck.unflatten(kind([1.0, 2.0, 3.0]), case)[0][0].tolist() == [[1, 2]]
