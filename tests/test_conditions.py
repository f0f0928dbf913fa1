"""Faults that need one rare condition, which a default run must meet for every seed."""

from itertools import islice

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import backcheck
from backcheck import kernel
from candidates.kernels import by_hand
from candidates.kernels.sound import function
from kernel_support import caught, trials_of
from support import checked, message

SEEDS = range(4)


def _with_slope(plain, slope, **keys):
    """An elementwise kernel."""
    fused = function(lambda x: (plain(x), [x]), lambda g, x: [g * slope(x)])
    return kernel(fused, plain, **{"inputs": {"x": "n d"}, "dtype": "float32"} | keys)


def _clamped(low, **keys):
    return _with_slope(lambda x: x.clamp(-100, 20), lambda x: (x > low) & (x < 20), **keys)


def _normalised(with_floor):
    def backward(g, x):
        norm = x.norm(dim=-1, keepdim=True)
        y = x / norm.clamp(min=1e-6)
        along = y * (g * y).sum(-1, keepdim=True) * (norm > 1e-6 if with_floor else 1)
        return [(g - along) / norm.clamp(min=1e-6)]

    def plain(x):
        return F.normalize(x, dim=-1, eps=1e-6)

    fused = function(lambda x: (plain(x), [x]), backward)
    return kernel(fused, plain, inputs={"x": "... d"}, dtype="float32")


@pytest.mark.parametrize("low", [-99.8, -100.2])
@pytest.mark.parametrize("keys", [{}, {"inputs": (torch.linspace(-2, 2, 12).view(3, 4),)}])
def test_both_sides_of_a_threshold(low, keys):
    assert all(caught(_clamped(low, **keys), seed) for seed in SEEDS)
    assert not caught(_clamped(-100, **keys), 0)


def test_the_floor_of_a_norm():
    assert all(caught(_normalised(with_floor=False), seed) for seed in SEEDS)
    assert not caught(_normalised(with_floor=True), 0)


def test_a_threshold_beyond_largest_is_listed():
    report = checked(_clamped(-1000, largest=50))
    assert report.verdict == "pass"
    [listed] = [each for each in report.not_covered if "one side" in each]
    assert listed.startswith("one side of -100 at test_conditions.py:")


def test_a_place_that_is_kept_in_a_byte():
    def backward(g, x, place):
        return [torch.zeros_like(x).scatter(-1, place.long()[:, None], g[:, None])]

    for reduce, find in ((torch.amax, torch.argmax), (torch.amin, torch.argmin)):
        fused = function(lambda x, r=reduce, f=find: (r(x, -1), [x, f(x, -1).byte()]), backward)
        candidate = kernel(fused, lambda x, r=reduce: r(x, -1), inputs={"x": "n d"})
        assert all(caught(candidate, seed) for seed in SEEDS)


@pytest.mark.parametrize("lost", [lambda g: g.abs() < 1e-6, lambda g: g.abs() > 65504])
def test_an_upstream_gradient_beyond_float16(lost):
    fused = function(lambda x: (2 * x, []), lambda g: [2 * g * ~lost(g)])
    report = checked(kernel(fused, lambda x: 2 * x, inputs={"x": "d"}, dtype="bfloat16"), cases=60)
    assert "Only happens with an upstream gradient of" in message(report)


@pytest.mark.parametrize("keys", [{"dtype": "float16"}, {"compute": "float16"}, {"compute": 3}])
def test_a_declared_float16_is_spared_that(keys):
    fused = function(lambda x: (2 * x, []), lambda g: [2 * g.half().to(g.dtype)])
    assert not caught(kernel(fused, lambda x: 2 * x, inputs={"x": "d"}, **keys), 0)


def _longest(candidate, seed):
    family = candidate.family
    asked = [recipe for recipe in islice(family.plan(seed), 200) if recipe.asked]
    cases = [family.build(r).case for r in asked if r.stretched == ("t",)]
    return max((case.inputs["q"].shape[2], case.settings["window"]) for case in cases)


def test_an_axis_goes_past_a_window_and_to_its_declared_maximum():
    def attention(**keys):
        return backcheck.candidate(operation="attention", **keys)(print)

    assert _longest(attention(axes={"s": "t"}, settings={"window": [4, 512]}), 0) == (577, 512)
    assert _longest(attention(axes={"s": "t", "t": [1, 1024]}), 0) == (1024, None)


def test_beside_a_long_fixed_axis_the_free_ones_stay_short():
    def outer(x, y):
        return x[:, :, None] * y[:, None]

    keys = {"inputs": {"x": "b t", "y": "b t"}, "axes": {"t": 1024}}
    family = backcheck.candidate(operation=outer, **keys)(print).family
    recipe = next(r for r in family.plan(0) if r.sizes["b"] == 257)
    assert 4 < len(family.build(recipe).case.inputs["x"]) < 33


def test_a_declared_maximum_that_was_not_met_is_listed():
    report = checked(_with_slope(torch.sin, torch.cos, axes={"n": [1, 10**6], "d": 2}))
    assert report.verdict == "pass" and "n above 257" in report.not_covered


def test_the_convolutions_that_have_fast_paths():
    candidate = backcheck.candidate(**by_hand.make("conv2d").declaration.given)(print)
    for seed in range(10):
        met = {
            (r.sizes["kh"], r.settings["stride"], r.settings["padding"])
            for r in islice(candidate.family.plan(seed), 200)
            if r.sizes["kh"] == r.sizes["kw"] and r.settings["dilation"] == (1, 1)
        }
        assert met >= {(k, (s, s), (p, p)) for k in (1, 3) for s in (1, 2) for p in (0, 1)}


def test_what_is_saved_outside_the_context():
    workspace = {}

    def forward(x):
        workspace[x.shape] = x.cos()
        return x.sin(), []

    fused = function(forward, lambda g: [g * workspace[g.shape]])
    report = checked(kernel(fused, torch.sin, inputs={"x": "d"}), cases=8)
    assert [each.equation for each in report.failures] == ["state"]
    assert "after another forward call" in message(report)


def test_a_reentrant_checkpoint():
    def verdict(inner):
        def f(x):
            return checkpoint(inner, x, use_reentrant=True)

        return checked(kernel(f, torch.sin, inputs={"x": "d"}, framework="torch"), cases=8).verdict

    wrong = function(lambda x: (x.sin(), [x]), lambda g, x: [g * x.sin()])
    assert (verdict(torch.sin), verdict(wrong.apply)) == ("pass", "fail")


def test_an_index_that_is_made_from_a_clamped_number():
    def sample(x, grid):
        return F.grid_sample(x, grid, align_corners=False, padding_mode="border")

    inputs = {"x": "n c h w", "grid": backcheck.real("n a b 2", min=-1.2, max=1.2)}
    trials = list(trials_of(kernel(sample, sample, inputs=inputs, framework="torch"), 0, 20))
    assert sum(trial.passed for trial in trials) >= 18


def test_a_setting_under_which_the_gradient_is_zero():
    def top(x, k):
        return x.topk(k).values.softmax(-1)

    keys = {"inputs": {"x": "n e"}, "axes": {"e": [2, 8]}, "settings": {"k": [1, 2]}}
    assert checked(kernel(top, top, framework="torch", **keys), cases=110).verdict == "pass"


def test_a_frameworks_convention_on_a_pole():
    share, loss = backcheck.real("d", min=0, max=1), F.binary_cross_entropy
    keys = {"inputs": {"p": share, "y": share}, "gradients": ["p"], "framework": "torch"}
    assert checked(kernel(loss, lambda p, y: loss(p, y), **keys), cases=60).verdict == "pass"


def test_a_matrix_that_is_singular_by_chance():
    solve, keys = torch.linalg.solve, {"inputs": {"a": "n n", "b": "n"}, "axes": {"n": [1, 8]}}
    candidate = kernel(solve, solve, framework="torch", dtype="float32", **keys)
    assert not caught(candidate, 1)
    example = (torch.eye(3, dtype=torch.float64) + 0.1, torch.arange(3, dtype=torch.float64))
    assert checked(kernel(solve, inputs=example), cases=60).verdict == "pass"


@pytest.mark.parametrize("shares, verdict", [("first", "pass"), ("every", "fail")])
def test_a_tie_inside_a_frameworks_own_step(shares, verdict):
    def backward(g, x, y):
        tied = (x == y[:, None]).tril()
        return [g @ (tied & (tied.cumsum(1) == 1) if shares == "first" else tied).to(g.dtype)]

    def plain(x):
        return x.cummax(0).values

    fused = function(lambda x: (plain(x), [x, plain(x)]), backward)
    assert checked(kernel(fused, plain, inputs={"x": "d"}), cases=60).verdict == verdict


# Plain versions that are differenced


def _differenced(plain, gradients, inputs, dtype="float64", **axes):
    def untraceable(*arrays):
        return plain(*map(np.array, arrays))

    def candidate(case):
        found = gradients(case.upstream, *case.inputs.values())
        return backcheck.Result(gradients=dict(zip(case.inputs, found)))

    keys = {"inputs": inputs, "axes": axes, "dtype": dtype}
    return backcheck.candidate(operation=untraceable, **keys)(candidate)


def _of_rank(rank):
    """The gradient of the entry that has this place in its sorted row."""
    return lambda g, x: [(x.argsort(1).argsort(1) == rank % x.shape[1]) * g[:, None]]


def _relu_network(g, x, w, v):
    delta = g[:, None] * v * (x @ w > 0)
    return delta @ w.T, x.T @ delta, g @ np.maximum(x @ w, 0)


ROWS = {"inputs": {"x": "n d"}, "n": [1, 3], "d": [3, 5]}
DIFFERENCED = {
    "a maximum": (lambda x: np.sort(x)[:, -1], _of_rank(-1), ROWS),
    "the second smallest": (lambda x: np.sort(x)[:, 1], _of_rank(1), ROWS),
    "a small remainder of 1": (
        lambda x: np.log(1 + x * x),
        lambda g, x: [g * 2 * x / (1 + x * x)],
        ROWS,
    ),
    "a pole within a step": (lambda x: 1 / x, lambda g, x: [-g / x / x], ROWS),
    "kinks that meet": (
        lambda x, w, v: np.maximum(x @ w, 0) @ v,
        _relu_network,
        {"inputs": {"x": "n d", "w": "d h", "v": "h"}, "n": [1, 3], "d": [1, 2], "h": [1, 4]},
    ),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", DIFFERENCED)
def test_differences_raise_no_alarm(name, dtype):
    plain, gradients, keys = DIFFERENCED[name]
    trials = list(trials_of(_differenced(plain, gradients, dtype=dtype, **keys), 0))
    assert not any(trial.failed for trial in trials)
    assert sum(trial.passed for trial in trials) > 180


@pytest.mark.parametrize("traced", [False, True])
def test_a_tie_that_is_counted_twice(traced):
    def gradients(g, x):
        return [(x == x.max(1, keepdims=True)) * g[:, None]]

    candidate = _differenced(lambda x: x.max(1), gradients, **ROWS)
    if traced:
        keys = candidate.declaration.given | {"operation": lambda x: x.max(1)}
        candidate = backcheck.candidate(**keys)(candidate)
    words = message(checked(candidate))
    assert "do not add up to the whole" in words and "equal those with" not in words
