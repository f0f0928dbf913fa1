"""The selftest fails for a fault planted in any built-in's loops, or in a rule of the tape."""

import inspect
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

from backcheck.impl.maths import FLOATS
from backcheck.impl.operations.catalogue import BUILTINS
from backcheck.impl.operations.linear import linear
from backcheck.oracles.tape.backward import RULES
from backcheck.properties import laws
from backcheck.properties.operations import selftest
from backcheck.properties.selftest import Tally

PLANTED = {
    "linear": ("dbias[o] += g", "dbias[o] = g"),
    "matmul": ("da[*p, i, k] +=", "da[*p, i, k] -="),
    "layer_norm": ("dz[i] - through_mean - ", "dz[i] - "),
    "rms_norm": ("dweight[j] += g[*n, j] * z[j]", "dweight[j] += g[*n, j] * x[*n, j]"),
    "batch_norm": ("dx[i] = g[i] * w[c] * scale", "dx[i] = g[i] * scale"),
    "group_norm": ("i[1] // (x.shape[1] // groups)", "i[1] % groups"),
    "attention": ("dk[b, j, s, d] += dscore * slope[s]", "dk[b, j, s, d] += dscore"),
    "rotary": ("cos[b, t, d] - g[b, h, t, i]", "cos[b, t, d] + g[b, h, t, i]"),
    "glu": ("f.prime(gate[i])", "f.prime(up[i])"),
    "embedding": ("dweight[indices[n], d] +=", "dweight[indices[n], d] ="),
    "softmax_cross_entropy": ("mass * m.exp", "m.exp"),
    "conv2d": ("dx[n, first + c, h, w]", "dx[n, c, h, w]"),
    "max_pool2d": ("dx[winner] +=", "dx[winner] ="),
    "avg_pool2d": ("g[n, c, i, j] / count", "g[n, c, i, j] / len(places)"),
    "rnn": ("(g[t, n, j] + dh[n, j])", "g[t, n, j]"),
    "lstm": ("dc[n, j] = dcell * f", "dc[n, j] = dcell"),
}


@cache
def covering():
    return list(selftest._covering(0))


@pytest.mark.parametrize("operation", BUILTINS)
def test_a_fault_in_the_loops(operation, monkeypatch):
    envelopes = [each for each in covering() if each.case.operation == operation]
    builtin, (right, wrong) = BUILTINS[operation], PLANTED[operation]
    source, faulty = inspect.getsource(inspect.getmodule(builtin.loops)), {}
    assert source.count(right) == 1
    exec(source.replace(right, wrong), faulty)
    monkeypatch.setitem(BUILTINS, operation, replace(builtin, loops=faulty[operation]))
    with pytest.raises(laws.Violation):
        for envelope in envelopes:
            selftest.examine([], envelope, Tally())


def test_the_covering_cases_meet_every_operation_and_setting():
    tally = Tally()
    for envelope in covering():
        selftest.examine([], envelope, tally)
    assert set(selftest.everything()) - tally.functions == {selftest.ARCHITECTURES}


@pytest.mark.parametrize("oracles", [["torch"], ["jax"], []], ids=["torch", "jax", "differences"])
def test_each_oracle_holds_the_tape_on_architectures(oracles, monkeypatch):
    right, error = RULES["add"], 1e-9 if oracles else 1e-3
    monkeypatch.setitem(RULES, "add", lambda *arguments: right(*arguments) * (1 + error))
    layers = [selftest.architectures.Layer("linear", {}, (n, 0, 0), 0, 0) for n in range(2)]
    with pytest.raises(laws.Violation, match=(oracles or ["finite_differences"])[0]):
        selftest._examine_architecture(oracles, (layers, (0, 0, 0)), Tally())


def test_the_loops_keep_their_kind_of_number():
    third = np.full((1, 1), Fraction(1, 3))
    y, gradients = linear(FLOATS, third, third, third)
    assert y[0, 0] == gradients["weight"][0, 0] == Fraction(1, 9)
