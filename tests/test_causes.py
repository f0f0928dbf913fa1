"""What a failure of an operation says."""

import numpy as np
import pytest
import torch

import backcheck
from candidates.kernels import by_hand, faulty, sound, steps
from kernel_support import finds_cause
from support import checked, message


@pytest.mark.parametrize("name", list(steps.STEP_FAULTS)[:36:6])
def test_the_line_and_the_factor(name):
    report = checked(steps.make(name), cases=10)
    assert finds_cause(report.failures, name)
    assert steps.STEP_FAULTS[name].line.strip() in message(report)


def test_the_submodule_of_a_transformer():
    name = "transformer.layers.1.norm1.variance_constant"
    report = checked(steps.make(name, "float32"), cases=1)
    assert finds_cause(report.failures, name) and "in layers.1.norm1" in message(report)


@pytest.mark.parametrize("name", steps.OTHER_FAULTS[1:23:6])
def test_a_fault_of_another_kind_gets_no_name(name):
    failures = checked(steps.make(name), cases=10).failures
    assert failures and [each.mistake for each in failures if each.mistake] == []


def numpy_norm(eps=1e-5, outside=False, ddof=0, spoil=lambda dx: dx, outputs=True):
    """A layer norm whose two passes agree, unless it is spoilt."""

    @backcheck.candidate(operation="layer_norm", inputs=["x"], axes={"...": 1, "d": [2, 300]})
    def norm(case):
        x, g = case.inputs["x"], case.upstream
        centred, n = x - x.mean(-1, keepdims=True), x.shape[-1] - ddof
        variance = (centred**2).sum(-1, keepdims=True) / n
        root = np.sqrt(variance if outside else variance + eps)
        divisor = root + eps if outside else root
        along = (g * centred).sum(-1, keepdims=True) / (n * np.maximum(root, 1e-100) * divisor)
        dx = (g - g.mean(-1, keepdims=True) - centred * along) / divisor
        y = centred / divisor if outputs else None
        return backcheck.Result(outputs=y, gradients={"x": spoil(dx)})

    return norm


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"eps": 1e-6}, 'declare settings={"eps": [1e-06]}'),
        ({"outside": True}, "eps added outside the root"),
        ({"ddof": 1}, "an unbiased variance"),
    ],
)
def test_a_convention_of_the_forward_pass(keys, words):
    report = checked(numpy_norm(**keys), cases=8)
    assert [each.equation for each in report.failures] == ["forward"]
    assert words in message(report) and "So do your gradients" in message(report)


def test_a_convention_cannot_be_told_from_a_bug_without_outputs():
    assert "cannot be told" in message(checked(numpy_norm(eps=1e-3, outputs=False), cases=8))


def _zeroed(index):
    def spoil(dx):
        dx[index] = 0
        return dx

    return spoil


@pytest.mark.parametrize(
    "index, words", [(np.s_[:, 64:], "after the first 64 columns"), (np.s_[-1], "the last row")]
)
def test_where_the_wrong_entries_lie(index, words):
    report = checked(numpy_norm(spoil=_zeroed(index)))
    assert words in message(report)
    assert [each.mistake for each in report.failures] == [None]


def test_the_other_gelu():
    def gelu(z):
        return torch.nn.functional.gelu(z, approximate="tanh")

    assert "other form of GELU" in message(checked(backcheck.kernel(gelu, "gelu"), cases=8))


@pytest.mark.parametrize(
    "name",
    [
        *("default_scale", "labels_squeezed", "dx_over_dy", "saved_softmax_reused"),
        *("bias_buffer_assigned", "dy_read_as_contiguous", "exp_unshifted"),
    ],
)
def test_the_equation(name):
    failures = checked(faulty.make(name), cases=80).failures
    assert failures and {each.equation for each in failures} <= set(faulty.FAULTS[name].equations)


@pytest.mark.parametrize(
    "operation, fault, mistake",
    [
        ("embedding", "repeats_assigned", "assigned_not_added"),
        ("rotary", "never_interleaved", "setting_ignored"),
        ("softmax_cross_entropy", "first_row_scales_all", "upstream_ignored"),
        ("layer_norm", "variance_constant", "path_missing"),
    ],
)
def test_the_mistake(operation, fault, mistake):
    [failure] = checked(by_hand.make(operation, fault, adds=True), cases=25).failures
    assert (failure.equation, failure.mistake) == ("gradient", mistake)
    assert mistake != "path_missing" or "variance" in failure.cause["where"]


def test_a_buffer_that_is_overwritten_needs_no_setting():
    right = by_hand.make("conv2d")

    @backcheck.candidate(**right.declaration.given | {"adds": True})
    def overwriting(case):
        return right(case)

    [failure] = checked(overwriting, cases=20).failures
    assert failure.equation == "accumulation" and "Only happens" not in failure.message


def test_a_second_backward_pass_that_differs_hides_no_other_fault():
    def backward(g, x, y):
        return x.mul_(g).clone(), g * (x.numel() > 1)

    twice = sound.function(lambda x, y: (x * x / 2 + y, (x.clone(), y)), backward)
    kernel = backcheck.kernel(twice, lambda x, y: x * x / 2 + y, inputs={"x": "d", "y": "d"})
    assert [each.equation for each in checked(kernel, cases=30).failures] == ["state", "gradient"]


def test_a_term_that_is_left_out_is_no_factor():
    def dice(p, t):
        return 1 - (2 * (p * t).sum() + 1) / (p.sum() + t.sum() + 1)

    def backward(g, p, t):
        p, below = p.float(), p.float().sum() + t.sum() + 1
        return [-g * (2 * t * below - 2 * (p * t).sum()) / below**2]

    fused = sound.function(lambda p, t: (dice(p.float(), t).to(p.dtype), (p, t)), backward)
    inputs = {"p": backcheck.real("n d", min=0, max=1), "t": backcheck.mask("n d")}
    report = checked(backcheck.kernel(fused, dice, inputs=inputs, dtype="bfloat16"), seed=1)
    assert [each.mistake for each in report.failures] == [None]


def test_a_term_that_a_long_sum_drops_is_no_narrow_sum():
    fused = sound.function(
        lambda x: (x.expand(200, -1).clone(), ()), lambda g: [g[:199].float().sum(0)]
    )
    keys = {"inputs": {"x": "d"}, "axes": {"d": [1, 4]}, "dtype": "bfloat16"}
    report = checked(backcheck.kernel(fused, lambda x: x.expand(200, -1), **keys), cases=8)
    assert [each.mistake for each in report.failures] == [None]
