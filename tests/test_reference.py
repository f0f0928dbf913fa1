"""The plain loops: proved on symbols, exact on fractions, and right in saturation."""

import math
from fractions import Fraction
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import sympy
from hypothesis import Phase, find, given, settings

import backcheck
from backcheck.impl import general, squared_error
from backcheck.impl.maths import Scalars
from backcheck.impl.network import bridge
from backcheck.oracles.high_precision import high_precision
from support import CASE, one_by_one, report_of


class Unspecified:
    coupled = False

    def __init__(self, name):
        self.f = sympy.Function(name)

    def __call__(self, q):
        return self.f(q)

    def prime(self, q):
        return self.f(q).fdiff()


class UnspecifiedLoss:
    def __call__(self, r, y):
        return sympy.Function("L")(*r.values(), *y.values())

    def prime(self, r, y):
        return {i: self(r, y).fdiff(i) for i in r}


def symbols(name, indices):
    return {index: sympy.Symbol(f"{name}{index}") for index in indices}


def symbolic_network(n):
    layers = list(enumerate(pairwise(n), 1))
    w = symbols(
        "w", [(k, i + 1, j + 1) for k, (m, u) in layers for i in range(u) for j in range(m)]
    )
    b = symbols("b", [(k, i + 1) for k, (_, u) in layers for i in range(u)])
    return general.Network(n, w, b, {k: Unspecified(f"f{k}") for k, _ in layers}, UnspecifiedLoss())


def vanishes(expression):
    """Names each unspecified slope by its function and arguments, so that a polynomial is left."""

    def named(slope):
        if isinstance(slope, sympy.Subs):
            (variable,), (point,) = slope.variables, slope.point
            call = slope.expr.expr
            return sympy.Symbol(f"d{call.args.index(variable)} {call.xreplace({variable: point})}")
        return sympy.Symbol(f"d{slope.expr.args.index(slope.variables[0])} {slope.expr}")

    slopes = expression.atoms(sympy.Subs, sympy.Derivative)
    return (
        sympy.expand(expression.xreplace({slope: named(slope) for slope in slopes}), deep=True) == 0
    )


ARCHITECTURES = [(1, 1), (2, 3), (1, 1, 1), (2, 2, 1), (1, 2, 2), (1, 2, 1, 2)]


@pytest.mark.parametrize("n", ARCHITECTURES)
def test_general_form_equals_the_symbolic_derivative(n):
    net, l2 = symbolic_network(n), sympy.Symbol("l2")
    x = [symbols(f"x{s}", net.units(0)) for s in (1, 2)]
    y = [symbols(f"y{s}", net.units(len(n) - 1)) for s in (1, 2)]
    found = general.batch(net, x, y, sympy.Symbol("N"), l2)
    pairs = [(net.w[i], g) for i, g in found.dl_dw.items()] + [
        (net.b[i], g) for i, g in found.dl_db.items()
    ]
    pairs += [(x[s - 1][j], g) for (s, j), g in found.dl_dx.items()]
    assert len(pairs) == len(net.w) + len(net.b) + 2 * n[0]
    assert all(vanishes(sympy.diff(found.l, variable) - gradient) for variable, gradient in pairs)
    assert not vanishes(sympy.diff(found.l, pairs[0][0]) - 2 * pairs[0][1])


@pytest.mark.parametrize("n", ARCHITECTURES)
def test_squared_error_form_equals_the_symbolic_derivative(n):
    net = symbolic_network(n)
    x, y = symbols("x", net.units(0)), symbols("y", net.units(len(n) - 1))
    found = squared_error.backpropagate(dict(enumerate(n, 1)), net.w, net.b, net.f[1], x, y)
    for parameters, gradients in ((net.w, found.dJ_dW), (net.b, found.dJ_db)):
        assert all(vanishes(sympy.diff(found.J, parameters[i]) - gradients[i]) for i in parameters)


def test_softmax_jacobian_equals_the_symbolic_derivative():
    library = SimpleNamespace(**vars(sympy) | {"expm1": None, "log1p": None})
    library.expm1 = library.log1p = sympy.Function("unused")
    m = Scalars(library, sympy.Rational)
    m.largest = lambda z: 0
    q = symbols("q", (1, 2, 3))
    for name in ("softmax", "log_softmax"):
        f = bridge.Activation(bridge.Bound(bridge.ACTIVATIONS[name], m))
        assert all(
            sympy.simplify(sympy.diff(f(q)[i], q[j]) - slope) == 0
            for (i, j), slope in f.jacobian(q).items()
        )


def test_the_loops_are_exact_on_fractions():
    case = one_by_one("hard_sigmoid", w=1, b=0.5, x=0.5, y=1, l2=0.25)
    found = bridge.trace(case, Scalars(math, Fraction))
    assert found.dl_db[1, 1] == Fraction(-1, 18)
    assert found.dl_dw[1, 1, 1] == Fraction(-1, 36) + Fraction(1, 4)
    assert found.l == Fraction(1, 18) + Fraction(1, 8)


def test_a_case_worked_by_hand():
    result = backcheck.reference(backcheck.Case.from_dict(CASE))
    assert result.outputs.tolist() == [[-0.375]] and result.loss == 0.0703125
    assert np.allclose(result.weights, [[[-0.1125, -0.225]]], rtol=1e-15, atol=0)
    assert np.allclose(result.input_gradient, [[-0.05625, 0.1125]], rtol=1e-15, atol=0)


def test_a_learning_rate_asks_for_a_step():
    result = backcheck.reference(one_by_one(w=2, learning_rate=0.25))
    assert (result.weights[0].item(), result.biases[0].item()) == (1.5, -0.5)


@pytest.mark.parametrize("z", [30, 800, 1e30])
@pytest.mark.parametrize(
    "activation, loss, y, delta, loss_over_z",
    [
        ("sigmoid", "binary_cross_entropy", [0, 1], [1, -1], 2),
        ("sigmoid", "cross_entropy", [0, 1], [0, -1], 1),
        ("softmax", "cross_entropy", [0, 1], [1, -1], 2),
        ("softmax", "binary_cross_entropy", [0, 1], [2, -2], 4),
        ("identity", "cross_entropy_with_logits", [0, 1], [1, -1], 2),
        ("softplus", "poisson", [0, 1], [1, -1], 2),
    ],
)
def test_saturated_cross_entropies(z, activation, loss, y, delta, loss_over_z):
    case = backcheck.Case([backcheck.Layer([[z], [-z]], [0, 0], activation)], loss, [[1]], [y])
    result = backcheck.reference(case)
    assert result.biases[0] == pytest.approx(delta, abs=1e-12)
    assert result.loss == pytest.approx(loss_over_z * z, rel=1e-12)
    assert np.isfinite(result.outputs).all()


def test_floats_and_fifty_digits_are_both_judged_right():
    verdicts = []

    @settings(max_examples=150)
    @given(backcheck.properties.cases(l2=True, reduction="mean_all"))
    def holds(case):
        for result in (backcheck.reference(case), high_precision(case)):
            verdicts.append(report_of(backcheck.verify, case, result).verdict)
            assert verdicts[-1] != "fail"

    holds()
    assert verdicts.count("pass") > 0.75 * len(verdicts)


def test_the_strategys_numbers_shrink():
    cases = backcheck.properties.cases(activations=["identity"], losses=["squared_error"])
    case = find(cases, lambda case: backcheck.reference(case).loss > 2)
    assert case.parameters <= 3 and {*backcheck.flatten(case), *case.x[0], *case.y[0]} <= {
        -1,
        0,
        1,
        2,
    }


@pytest.mark.parametrize(
    "holds",
    [
        lambda case, q: max(case.sizes) > 16,
        lambda case, q: 0 in q and case.names[0] == "relu",
        lambda case, q: max(q) > 15 and "tanh" in case.names,
    ],
    ids=["wide", "on a kink", "saturated"],
)
def test_the_strategy_reaches(holds):
    cases = backcheck.properties.cases(activations=["relu", "tanh"], depth=[1, 1])
    quickly = settings(phases=[Phase.generate], max_examples=500)
    assert find(cases, lambda c: holds(c, bridge.trace(c).samples[0].q.values()), settings=quickly)
