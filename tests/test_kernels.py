"""Each form of `kernel`, on right and on wrong code."""

import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import backcheck
from backcheck import kernel
from backcheck.oracles.tape.backward import SLOPES
from candidates.kernels.sound import RMS, SerialRms, function, rms_norm, rows, serial_rms
from kernel_support import trials_of, with_error
from support import checked, message


def _without_the_variance(g, x, weight, scale):
    return scale * g * weight, rows(g * x * scale).sum(0)


WrongRms = function(serial_rms, _without_the_variance)
Slightly = function(lambda x: (x.clone(), ()), lambda g: [g * 1.001])


def faults(candidate, cases=8):
    report = checked(candidate, cases=cases)
    assert report.verdict != "inconclusive", report.doubts
    return [(each.equation, each.mistake, each.inputs) for each in report.failures]


def fails(candidate, cases=8):
    return any(trial.failed for trial in trials_of(candidate, 0, cases))


def example(dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(*shape, dtype=dtype, generator=generator) for shape in ([3, 5], [5]))


def numpy_rms(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


FORMS = {
    "plain version": lambda f: kernel(f, rms_norm, **RMS),
    "NumPy": lambda f: kernel(f, numpy_rms, dtype="float32", **RMS),
    "untraceable NumPy": lambda f: kernel(f, lambda x, w: numpy_rms(np.array(x), w), **RMS),
    "built-in": lambda f: kernel(
        lambda x, w, eps: f.apply(x, w), "rms_norm", framework="torch", settings={"eps": [1e-6]}
    ),
    "examples": lambda f: kernel(f, rms_norm, inputs=example(torch.float32)),
    "in place of gradcheck": lambda f: kernel(f, inputs=example()),
    "its own forward pass, through NumPy": lambda f: kernel(f, dtype="float32", **RMS),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form(form):
    assert faults(FORMS[form](SerialRms)) == []
    assert fails(FORMS[form](WrongRms))


def test_without_a_plain_version_the_report_says_what_was_not_judged():
    assert "forward pass (not judged" in str(checked(kernel(SerialRms, inputs=example()), cases=3))


def test_the_truth_never_uses_the_rule_under_test():
    assert fails(kernel(Slightly, Slightly.apply, inputs={"x": "d"}))

    @torch.library.custom_op("tests::square", mutates_args=())
    def square(x: torch.Tensor) -> torch.Tensor:
        return (x.double().reshape(-1) ** 2).view(x.shape).to(x.dtype)

    def register(factor):
        square.register_autograd(
            lambda ctx, g: factor * g * ctx.x,
            setup_context=lambda ctx, inputs, output: setattr(ctx, "x", inputs[0]),
        )
        return kernel(square, square, inputs={"x": "n d"}, framework="torch", dtype="float32")

    assert faults(register(2)) == [] and fails(register(1))


def test_modules_are_matched_by_name_and_left_as_they_were():
    class Fast(nn.RMSNorm):
        def forward(self, x):
            return self.rule.apply(x, self.weight)

    fast, plain, x = Fast(5), nn.RMSNorm(5, 1e-6), example(torch.float32)[0]
    fast.rule = SerialRms
    assert faults(kernel(fast, plain, inputs=(x,))) == []
    assert fast.weight.grad is None and fast.weight.tolist() == [1] * 5
    fast.rule = WrongRms
    assert fails(kernel(fast, plain, inputs=(x,)))
    with pytest.raises(backcheck.Misuse, match="matched by name"):
        kernel(fast, nn.LayerNorm(5), inputs=(x,))


def _in_place(z):
    y = z * 2
    y[0] += z[-1]
    y[:, ::2].tanh_()
    return y


STEPS = {
    "in place": _in_place,
    "einsum": lambda z: torch.einsum("nd,md->nm", z, z.flip(0)),
    "indexing": lambda z: z[[0, 0, -1]].roll(1, 1).tril(),
    "masks": lambda z: torch.where(z > 0, z * z, z).masked_fill(z < -1, 0),
    "scans": lambda z: z.cumprod(-1) + z.logcumsumexp(0),
    "sorting": lambda z: z.sort(-1).values,
    "an index from a floor": lambda z: F.grid_sample(
        z[None, None], z[:1, :1].tanh().expand(1, 1, 1, 2) / 2, align_corners=False
    ),
    "dropout": lambda z: F.dropout(z, 0.3),
    "no rule on the tape": lambda z: torch.lgamma(z * z + 1),
    "one that cancels inside": torch.special.i0e,
    "a factorisation": lambda z: torch.linalg.cholesky(z @ z.T + torch.eye(len(z), dtype=z.dtype)),
    "complex numbers": lambda z: torch.fft.rfft(z).real,
}


@pytest.mark.parametrize("name", STEPS)
def test_what_plain_versions_use(name):
    plain, keys = STEPS[name], {"inputs": {"z": "n d"}, "framework": "torch", "dtype": "float32"}
    assert faults(kernel(plain, plain, **keys), 20) == []
    assert fails(kernel(lambda z: plain(Slightly.apply(z)), plain, **keys))


def test_a_step_that_is_decomposed_through_a_cast():
    f = torch.special.i0e
    assert faults(kernel(f, f, inputs={"z": "n d"}, dtype="float16")) == []


@pytest.mark.parametrize(
    "module, shape",
    [
        (nn.TransformerEncoderLayer(8, 2, 16, 0.1, batch_first=True), [2, 3, 8]),
        (nn.GRU(3, 4), [3, 2, 3]),
        (nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.MaxPool2d(2)), [2, 2, 6, 6]),
    ],
    ids=["encoder", "gru", "convolution"],
)
def test_pytorchs_layers(module, shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    assert faults(kernel(module, module, inputs=(x,)), 3) == []


class Cube(torch.autograd.Function):
    """Its backward pass is right, but cannot be differentiated. Its tangent is wrong."""

    @staticmethod
    def forward(ctx, x):
        ctx.x = x.detach()
        return x**3

    @staticmethod
    def backward(ctx, g):
        return 3 * g * ctx.x**2

    @staticmethod
    def jvp(ctx, tangent):
        return 2 * tangent * ctx.x**2


@pytest.mark.parametrize(
    "keys, expected",
    [({}, []), ({"order": 2}, ["second_order"]), ({"forward_mode": True}, ["tangent"])],
)
def test_second_order_and_forward_mode(keys, expected):
    keys = {"inputs": {"x": "d"}, "framework": "torch"} | keys
    assert [each[0] for each in faults(kernel(Cube, lambda x: x**3, **keys))] == expected
    assert faults(kernel(lambda x: x * x * x, lambda x: x**3, **keys)) == []


def test_jax_in_second_order_and_forward_mode():
    def sine(slope):
        f = jax.custom_jvp(jnp.sin)
        f.defjvp(lambda x, t: (jnp.sin(*x), slope(*x) * t[0]))
        return kernel(f, jnp.sin, inputs=(jnp.arange(3.0),), order=2, forward_mode=True)

    assert faults(sine(jnp.cos), 3) == []
    [trial] = trials_of(sine(lambda x: jax.lax.stop_gradient(jnp.cos(x))), 0, 1)
    assert [part.field for part in trial.wrong] == ["second_order"]
    assert not jax.config.jax_enable_x64


def torch_function(forward, backward):
    return function(lambda *arguments: (forward(*arguments), arguments), backward)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize(
    "name, forward, backward",
    [
        ("linear", F.linear, lambda g, x, w, b: (g @ w, rows(g).T @ rows(x), rows(g).sum(0))),
        ("leaky_relu", lambda z, p: z.where(z > 0, p * z), lambda g, z, p: [g.where(z > 0, p * g)]),
        ("elu(1)", F.elu, lambda g, z: [g * z.clamp(max=0).exp()]),
        ("squared_error", lambda a, y: (a - y) ** 2, lambda g, a, y: [2 * g * (a - y)]),
        (
            "cross_entropy_with_logits",
            lambda a, y: -(y * a.log_softmax(1)).sum(),
            lambda g, a, y: [g * (a.softmax(1) - y)],
        ),
    ],
)
def test_activations_losses_and_linear(name, forward, backward, dtype):
    def halved(*arguments):
        first, *rest = backward(*arguments)
        return first / 2, *rest

    with torch.inference_mode():
        assert faults(kernel(torch_function(forward, backward), name, dtype=dtype), 30) == []
    assert fails(kernel(torch_function(forward, halved), name, dtype=dtype))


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

    loss = torch_function(forward, backward)
    if framework == "jax":
        loss = jax.custom_vjp(forward)
        loss.defvjp(lambda *xs: (forward(*xs), xs), lambda xs, g: backward(g, *xs))
    right = fault is None or (summed and fault == "first entry")
    assert fails(kernel(loss, "squared_error"), 4 if right else 40) != right


def test_a_kernel_keeps_the_callers_x64():
    def wide_relu(z):
        return jax.nn.relu(z.astype("float64")).astype(z.dtype)

    with jax.enable_x64(True), warnings.catch_warnings(action="error"):
        assert faults(kernel(wide_relu, "relu", framework="jax", dtype="float32"), 3) == []


def test_the_callers_autocast_does_not_reach_the_plain_version():
    def plain(x):
        return x @ x.T

    def fast(x):
        with torch.autocast("cpu", enabled=False):
            return plain(x)

    with torch.autocast("cpu"):
        report = checked(kernel(fast, plain, inputs={"x": "n d"}, dtype="float32"), cases=8)
    assert report.verdict == "pass" and report.resolution < 1e-5


def test_a_dtype_that_the_device_lacks_is_misuse(monkeypatch):
    def tensor(*arguments, dtype, real=torch.tensor, **keys):
        if dtype == torch.float64:
            raise TypeError("this device has no float64")
        return real(*arguments, dtype=dtype, **keys)

    monkeypatch.setattr(torch, "tensor", tensor)
    with pytest.raises(backcheck.Misuse, match="cannot run float64"):
        kernel(torch.tanh, "tanh")


def test_bfloat16_under_tritons_interpreter_is_refused(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setitem(sys.modules, "triton", np)
    with pytest.raises(backcheck.Misuse, match="interpreter"):
        kernel(torch.tanh, "tanh", dtype="bfloat16")


@pytest.mark.parametrize(
    "plain, keys, words",
    [
        ("gelu", {"width": 4}, "only a network has this key; give axes"),
        (torch.sin, {"inputs": {"x": "d+1"}}, "'d\\+1' is no axis"),
        (torch.log, {"inputs": {"x": "d"}}, r'not finite .* backcheck.real\("d", min=0\)'),
        (torch.acos, {"inputs": {"x": ""}}, "not finite .* min=-1, max=1"),
        (lambda x: x.view(2, -1), {"inputs": {"x": "d"}}, r'Declare axes={"d": \[2, None, 2\]}'),
    ],
)
def test_misuse_is_one_line_that_says_what_to_declare(plain, keys, words):
    with pytest.raises(backcheck.Misuse, match=words) as raised:
        checked(kernel(torch.sin, plain, **keys), cases=8)
    assert "\n" not in str(raised.value)


def test_a_gradient_that_is_never_judged_is_inconclusive():
    def first(x, y):
        return torch.sin(x)

    report = checked(kernel(first, first, inputs={"x": "d", "y": "d"}), cases=8)
    assert report.verdict == "inconclusive" and "gradient of y" in report.doubts[0]
    assert faults(kernel(first, first, inputs={"x": "d", "y": "d"}, gradients=["x"])) == []


def test_a_tape_that_disagrees_with_the_framework_is_inconclusive(monkeypatch):
    monkeypatch.setitem(SLOPES, "sin", lambda z, y: z.call("cos") * 2)
    report = checked(kernel(torch.sin, torch.sin, inputs={"x": "d"}), cases=4)
    assert report.verdict == "inconclusive" and not report.failures


@pytest.mark.parametrize(
    "allowed, axes",
    [
        (lambda a, b: a.shape[-1] == b.shape[-1], '{"n": "k"}'),
        (lambda a, b: a.shape[-1] % 8 == 0, '{"k": [8, None, 8]}'),
        (lambda a, b: a.ndim == 2, '{"...": 1}'),
    ],
    ids=["equal", "a multiple of 8", "two axes"],
)
def test_a_kernel_that_raises_on_some_shapes_is_given_its_axes(allowed, axes):
    def picky(a, b):
        assert allowed(a, b)
        return a @ b

    keys = {"inputs": {"a": "... k", "b": "k n"}, "framework": "torch", "contiguous": True}
    report = checked(kernel(picky, torch.matmul, **keys), cases=8)
    assert [each.equation for each in report.failures] == ["crash"]
    assert f"It passes with axes={axes}" in message(report)


def test_a_pass_is_short_and_gives_each_resolution():
    report = checked(kernel(SerialRms, rms_norm, dtype="float32", **RMS), cases=20)
    assert len(str(report).splitlines()) <= 4
    assert report.resolutions.keys() == {"x", "weight"}
    assert max(report.resolutions.values()) < 1e-5


@pytest.mark.parametrize("wide, narrow", [("float64", "float32"), ("float32", "bfloat16")])
def test_an_input_in_a_narrower_dtype(wide, narrow):
    inputs = {"x": "... d", "weight": backcheck.real("d", dtype=narrow)}
    assert faults(kernel(rms_norm, rms_norm, inputs=inputs, dtype=wide), 20) == []
    assert fails(
        kernel(lambda x, w: rms_norm(Slightly.apply(x), w), rms_norm, inputs=inputs, dtype=wide)
    )


JAX_STEPS = {
    "a sum into segments": lambda z: jax.ops.segment_sum(z, jnp.array([0, 0, 5]), 2),
    "a maximum at an index": lambda z: z.at[0].max(z[1] * 2),
    "a scan": lambda z: jax.lax.scan(lambda h, x: (jnp.tanh(h + x), h), z[0], z)[1],
    "a linear system": lambda z: jnp.linalg.solve(z @ z.T + jnp.eye(3), z),
}


@pytest.mark.parametrize("name", JAX_STEPS)
def test_what_plain_versions_in_jax_use(name):
    plain, keys = JAX_STEPS[name], {"inputs": {"z": "3 2"}, "framework": "jax", "dtype": "float32"}
    right = kernel(plain, plain, **keys)
    assert faults(right, 2) == [] and fails(with_error(right, 1e-3), 2)
