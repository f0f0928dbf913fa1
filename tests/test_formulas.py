"""The user's own functions, and custom kernels."""

import warnings
from itertools import islice
from pathlib import Path

import jax
import numpy as np
import pytest
import torch

import backcheck
from backcheck.impl.formula import DERIVATIVES
from backcheck.oracles.finite_differences import finite_differences
from backcheck.oracles.frameworks import frameworks
from backcheck.oracles.high_precision import high_precision
from backcheck.oracles.network.envelope import NetworkEnvelope
from backcheck.oracles.rounding.precision import Precision
from backcheck.properties.laws import agree
from backcheck.properties.networks.answers import read
from support import checked, one_by_one, planned_trials, redeclared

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
    assert checked(one_layer(formula, f, prime, dtype)).verdict == "pass"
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


def torch_function(forward, backward):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *arguments):
            ctx.arguments = arguments
            return forward(*arguments)

        @staticmethod
        def backward(ctx, upstream):
            return backward(upstream, *ctx.arguments)

    return Custom


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize(
    "name, forward, backward",
    [
        ("linear", torch.nn.functional.linear, lambda g, x, w, b: (g @ w, g.T @ x, g.sum(0))),
        (
            "leaky_relu",
            lambda z, p: z.where(z > 0, p * z),
            lambda g, z, p: (g.where(z > 0, p * g), None),
        ),
        ("elu(1)", torch.nn.functional.elu, lambda g, z: (g * z.clamp(max=0).exp(),)),
        ("squared_error", lambda a, y: (a - y) ** 2, lambda g, a, y: (2 * g * (a - y), None)),
        (
            "cross_entropy_with_logits",
            lambda a, y: -(y * a.log_softmax(1)).sum(),
            lambda g, a, y: (g * (a.softmax(1) - y), None),
        ),
    ],
)
def test_torch_kernels(name, forward, backward, dtype):
    def halved(*arguments):
        first, *rest = backward(*arguments)
        return first / 2, *rest

    with torch.inference_mode():
        assert (
            checked(
                backcheck.kernel(torch_function(forward, backward), name, dtype=dtype), cases=40
            ).verdict
            == "pass"
        )
    assert (
        checked(
            backcheck.kernel(torch_function(forward, halved), name, dtype=dtype), cases=20
        ).verdict
        == "fail"
    )


def test_a_jax_linear_kernel_sees_true_shapes():
    shapes = set()

    @jax.custom_vjp
    def linear(x, w, b):
        return x @ w.T + b

    def backward(saved, g):
        x, w = saved
        shapes.add(w.shape)
        return g @ w, g.T @ x, g.sum(0)

    linear.defvjp(lambda x, w, b: (x @ w.T + b, (x, w)), backward)
    assert (
        checked(
            backcheck.kernel(linear, "linear", dtype="float32"), cases=4, sizes=[3, 5, 2]
        ).verdict
        == "pass"
    )
    assert shapes == {(5, 3), (2, 5)} and not jax.config.jax_enable_x64


def test_a_function_has_one_error_model_wherever_it_appears():
    def naive(z):
        return np.log(1 + np.exp(z))

    for formula, scale in (("softplus(z)", 1), ("2 * softplus(z)", 2)):
        forms = (lambda z, c=scale: c * naive(z)), (lambda z, a, c=scale: c - c * np.exp(-a / c))
        assert (
            checked(redeclared(one_layer(formula, *forms, "float32"), largest=80)).verdict == "pass"
        )


UPSTREAM_FAULTS = {
    "ignored": lambda g: 1,
    "first entry": lambda g: g.reshape(-1)[0],
    "first column": lambda g: g[:, :1] if g.ndim else abs(g),
}


@pytest.mark.parametrize("summed", [False, True])
@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("fault", [None, *UPSTREAM_FAULTS])
def test_a_loss_must_use_its_upstream_gradient(fault, framework, summed):
    def forward(a, y):
        return ((a - y) ** 2).sum() if summed else (a - y) ** 2

    def backward(g, a, y):
        return 2 * (a - y) * UPSTREAM_FAULTS.get(fault, lambda g: g)(g), None

    function = torch_function(forward, backward)
    if framework == "jax":
        function = jax.custom_vjp(forward)
        function.defvjp(lambda *xs: (forward(*xs), xs), lambda xs, g: backward(g, *xs))
    right = fault is None or (summed and fault == "first entry")
    trials = planned_trials(backcheck.kernel(function, "squared_error"), seed=0)
    assert any(trial.failed for trial in islice(trials, 4 if right else 40)) != right


def test_a_kernel_keeps_the_callers_x64():
    def wide_relu(z):
        return jax.nn.relu(z.astype("float64")).astype(z.dtype)

    with jax.enable_x64(True), warnings.catch_warnings(action="error"):
        kernel = backcheck.kernel(wide_relu, "relu", framework="jax", dtype="float32")
        assert checked(kernel, cases=4).verdict != "fail"


def test_the_callers_autocast_reaches_only_the_kernel():
    with torch.autocast("cpu"):
        kernel = backcheck.kernel(torch.tanh, "tanh", framework="torch", dtype="float32")
        assert checked(kernel, cases=30).verdict == "pass"


def test_a_dtype_that_the_device_lacks_is_misuse(monkeypatch):
    def tensor(*arguments, dtype, real=torch.tensor, **keys):
        if dtype == torch.float64:
            raise TypeError("this device has no float64")
        return real(*arguments, dtype=dtype, **keys)

    monkeypatch.setattr(torch, "tensor", tensor)
    with pytest.raises(backcheck.Misuse, match="cannot run float64"):
        backcheck.kernel(torch.tanh, "tanh", framework="torch")
