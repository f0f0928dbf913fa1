"""What a failure of an operation says."""

import re

import numpy as np
import pytest
import torch

import backcheck
from candidates.kernels import by_hand, faulty, steps
from kernel_support import finds_cause
from support import checked, message


@pytest.mark.parametrize("name", list(steps.STEP_FAULTS)[:36:6])
def test_the_line_and_the_factor(name):
    report = checked(steps.make(name), cases=10)
    assert finds_cause(report.failures, name)
    assert steps.STEP_FAULTS[name].line.strip() in message(report)


def test_the_submodule_of_a_transformer():
    name = "transformer.layers.1.norm1.variance_constant"
    report = checked(steps.make(name), cases=3)
    assert finds_cause(report.failures, name) and "in layers.1.norm1" in message(report)


@pytest.mark.parametrize("name", steps.OTHER_FAULTS[:23:5])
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
    "index, words", [(np.s_[:, 64:], r"columns 6[45] and up"), (np.s_[-1], "the last row")]
)
def test_where_the_wrong_entries_lie(index, words):
    report = checked(numpy_norm(spoil=_zeroed(index)), cases=60)
    assert re.search(words, message(report))
    assert [each.mistake for each in report.failures] == [None]


def test_the_other_gelu():
    def gelu(z):
        return torch.nn.functional.gelu(z, approximate="tanh")

    assert "other form of GELU" in message(checked(backcheck.kernel(gelu, "gelu"), cases=8))
