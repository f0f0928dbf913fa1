"""The user's own functions, and custom kernels."""

from pathlib import Path

import numpy as np
import pytest

import backcheck
from backcheck.impl.formula import DERIVATIVES
from backcheck.oracles.finite_differences import finite_differences
from backcheck.oracles.frameworks import frameworks
from backcheck.oracles.high_precision import high_precision
from backcheck.oracles.network.envelope import NetworkEnvelope
from backcheck.oracles.rounding.precision import Precision
from backcheck.properties.laws import agree
from backcheck.properties.networks.answers import read
from support import checked, one_by_one, redeclared

FORMULAS = [
    *(f"{name}(1 + z**2)" for name in DERIVATIVES),
    "abs(z) * min(z, 0.3) / max(2, -z) - e**z + pi",
    "where(z > 0, log(1 + z), z) + where(z <= -1, sqrt(-z), 2)",
    "(2 + z**2)**z + (3 + z)**-1.5",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas_in_the_loops_and_every_oracle(formula):
    define = {"own": formula, "pinball": "max(0.3 * (y - a), 0.7 * (a - y)) + a**2"}
    layers = [backcheck.Layer([[1.0], [-0.75]], [0, 0.125], "own")]
    case = backcheck.Case(layers, "pinball", [[0.8], [-1.3]], [[0, 9], [1, 2]], define=define)
    envelope, loops = NetworkEnvelope(case, Precision()), read(case, backcheck.reference(case))
    assert backcheck.verify(case, backcheck.reference(case)).resolution < 1e-12
    for name, oracle in (*frameworks()[0].items(), ("digits", high_precision)):
        assert agree(name, envelope, loops, read(case, oracle(case))) < 1e-13
    estimate = finite_differences(case)
    assert (
        agree(
            "differences", envelope, loops, read(case, estimate.result), read(case, estimate.error)
        )
        < 1e-8
    )


def one_layer(formula, f, prime, dtype):
    @backcheck.candidate(
        define={"own": formula},
        activations=["own"],
        losses=["half_squared_error"],
        depth=[1, 1],
        dtype=dtype,
    )
    def own(case):
        z = case.x @ case.layers[0].weights.T + case.layers[0].biases
        delta = (f(z) - case.y) * prime(z, f(z))
        return backcheck.Result([delta.T @ case.x], [delta.sum(axis=0)], outputs=f(z))

    return own


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "formula, f, prime",
    [
        ("1 / (1 + exp(-4*z))", lambda z: 1 / (1 + np.exp(-4 * z)), lambda z, a: 4 * a * (1 - a)),
        (
            "1.7159 * tanh(2*z/3)",
            lambda z: 1.7159 * np.tanh(z / 1.5),
            lambda z, a: (1.7159**2 - a * a) / 1.5 / 1.7159,
        ),
        (
            "z * min(max(z + 3, 0), 6) / 6",
            lambda z: z * np.clip(z / 6 + 0.5, 0, 1),
            lambda z, a: (z > 3) + (abs(z) <= 3) * (z / 3 + 0.5),
        ),
        ("max(z, 0.1)", lambda z: np.maximum(z, 0.1), lambda z, a: z > 0.1),
    ],
)
def test_own_functions_pass_when_right_and_fail_when_slightly_wrong(formula, f, prime, dtype):
    assert checked(one_layer(formula, f, prime, dtype), cases=80).verdict == "pass"
    assert (
        checked(one_layer(formula, f, lambda z, a: 1.0001 * prime(z, a), dtype), cases=30).verdict
        == "fail"
    )


@pytest.mark.parametrize(
    "formula, words",
    [
        ("__import__('os').mkdir('ran')", "no part of a formula"),
        ("open('ran', 'w')", "unknown name 'open'"),
        ("z.real", "no part"),
        ("[z for z in z]", "no part"),
        ("tahn(z)", "nearest is 'tanh'"),
        ("x + 1", "variable"),
        ("z ^ 2", r"\*\*"),
        ("z + a", "a formula in z"),
        ("3", "a formula in z"),
        ("z +", "cannot read"),
        ("z # + 1", "no comments"),
        ("z * 9**9**9**9", "finite"),
        ("z * 1e999", "finite"),
        ("z + " * 200 + "z", "longer than 500"),
        ("-" * 400 + "z", "nests deeper"),
        ("(" * 240 + "z" + ")" * 240, "cannot read"),
        ("abs(" * 30 + "z" + ")" * 30, "nests too many"),
        ("where(z == 0, 1, z)", "compares with"),
        ("min(z)", "takes 2"),
    ],
)
def test_bad_formulas_are_refused_and_never_run(formula, words):
    with pytest.raises(backcheck.Misuse, match=f"define.own: .*{words}"):
        one_by_one("own", define={"own": formula})
    assert not Path("ran").exists()


def test_a_function_has_one_error_model_wherever_it_appears():
    def naive(z):
        return np.log(1 + np.exp(z))

    for formula, scale in (("softplus(z)", 1), ("2 * softplus(z)", 2)):
        forms = (lambda z, c=scale: c * naive(z)), (lambda z, a, c=scale: c - c * np.exp(-a / c))
        assert (
            checked(redeclared(one_layer(formula, *forms, "float32"), largest=80)).verdict == "pass"
        )
