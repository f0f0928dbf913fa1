"""The selftest passes, and fails for a fault planted in any equation of the reference."""

import inspect
from dataclasses import replace
from pathlib import Path

import pytest

import backcheck
from backcheck.impl import general, squared_error, table
from backcheck.impl.network import fused
from backcheck.oracles.finite_differences import Abstain, finite_differences
from backcheck.oracles.frameworks import frameworks
from backcheck.properties.networks.selftest import cross_check
from support import cli, cli_report, one_by_one

PLANTED = {
    "forward": (general, "+ b[k + 1, i]", "- b[k + 1, i]"),
    "activation": (
        general,
        "r[k + 1, i] = f[k + 1](q[k + 1, i])",
        "r[k + 1, i] = f[k + 1](q[k + 1, 1])",
    ),
    "loss": (general, "l = L(layer(net, r, T), y)", "l = L(layer(net, r, T), y) * 1.000001"),
    "output_delta": (general, "dl_dr[i] * f[T]", "dl_dr[i] * (1 + 1e-9) * f[T]"),
    "hidden_delta": (general, "* w[k + 1, i, j] for i", "* w[k + 1, 1, j] for i"),
    "slope": (general, "f[k].prime(q[k, j])", "f[k].prime(f[k](q[k, j]))"),
    "jacobian": (general, "dr_dq[m, j]", "dr_dq[j, m]"),
    "weight_gradient": (general, "delta[k, i] * r[k - 1, j]", "delta[k, i] * r[k - 1, 1]"),
    "bias_gradient": (general, "dl_db[k, i] = delta[k, i]", "dl_db[k, i] = delta[k, 1]"),
    "input_gradient": (general, "w[k + 1, m, j]", "w[k + 1, m, j if k else 1]"),
    "batch": (
        general,
        "sample.dl_db[ki] for sample in samples",
        "sample.dl_db[ki] for sample in samples[-1:]",
    ),
    "reduction": (general, "sample.dl_dx[j] / divisor", "sample.dl_dx[j]"),
    "penalty": (general, "+ l2 * w[kij]", "+ 2 * l2 * w[kij]"),
    "descent": (general, "- rate * gradient", "+ rate * gradient"),
    "step 1": (squared_error, "+ b[l, i]", "- b[l, i]"),
    "J": (squared_error, "for i in units(n)) / 2", "for i in units(n))"),
    "step 2": (squared_error, "-(y[i] - a[n, i])", "(y[i] - a[n, i])"),
    "step 3": (squared_error, "f.prime(z[l, i])", "f.prime(a[l, i])"),
    "step 4 weights": (squared_error, "a[l, j] * delta", "a[l, 1] * delta"),
    "step 4 biases": (
        squared_error,
        "dJ_db[l, i] = delta[l + 1, i]",
        "dJ_db[l, i] = delta[l + 1, 1]",
    ),
    "step down": (squared_error, "b[l, i] - alpha", "b[l, i] + alpha"),
}


def violation(oracles=None):
    return cross_check(
        frameworks()[0] if oracles is None else oracles, 400, 0, lambda: None
    ).violation


@pytest.fixture(autouse=True)
def no_shrinking(monkeypatch):
    monkeypatch.setattr("backcheck.properties.selftest._SHRINK_CALLS", 5)


def test_the_default_selftest():
    report = cli_report("selftest", "--seed", 0)
    assert report["verdict"] == "pass" and report["not_covered"] == []
    assert report["oracles"]["torch"] == report["oracles"]["jax"] == report["cases"] == 200
    assert [report["operations"][name] for name in ("torch", "jax")] == [100, 100]
    # Finite differences abstain on a kink.
    assert report["oracles"]["finite_differences"] >= 170
    assert report["operations"]["finite_differences"] >= 80
    assert list(report["features"].values()) == ["pass"] * (33 + 16 + 1)
    assert not list(Path().iterdir())


def test_the_frameworks_agree_to_rounding():
    tally = cross_check(frameworks()[0], 200, 1, lambda: None)
    assert tally.on_kinks > 5
    assert tally.violation is None and max(tally.worst["torch"], tally.worst["jax"]) < 1e-12


def test_a_missing_oracle_is_inconclusive(tmp_path):
    (tmp_path / "jax.py").write_text("raise ModuleNotFoundError('no jax')")
    done = cli("selftest", "--cases", 10, env={"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 3 and "pip install jax" in done.stdout


@pytest.mark.parametrize("equation", PLANTED)
def test_a_fault_in_an_equation(equation, monkeypatch):
    module, right, wrong = PLANTED[equation]
    source, faulty = inspect.getsource(module), {"__name__": module.__name__}
    assert source.count(right) == 1
    exec(source.replace(right, wrong), faulty)
    for name, _ in inspect.getmembers(module, inspect.isfunction):
        monkeypatch.setattr(module, name, faulty[name])
    assert violation()


@pytest.mark.parametrize("oracles", ["torch", "jax", "finite differences alone"])
@pytest.mark.parametrize(
    "functions, name",
    [(table.ACTIVATIONS, "mish"), (table.LOSSES, "cosine"), (fused.FUSED, ("exp", "poisson"))],
)
def test_a_fault_in_a_derivative(functions, name, oracles, monkeypatch):
    right, error = functions[name], 1e-3 if " " in oracles else 1e-11
    wrong = replace(right, prime=lambda *arguments: right.prime(*arguments) * (1 + error))
    monkeypatch.setitem(functions, name, wrong)
    assert violation({key: each for key, each in frameworks()[0].items() if key == oracles})


def test_finite_differences_abstain_across_a_kink():
    with pytest.raises(Abstain):
        finite_differences(one_by_one("relu", w=1e-5, y=1))
    estimate = finite_differences(one_by_one("relu", w=2, y=1))
    assert abs(estimate.result.weights[0] - 1) <= estimate.error.weights[0] < 1e-8


def test_finite_differences_abstain_where_softsign_changes_its_curvature():
    with pytest.raises(Abstain):
        finite_differences(one_by_one("softsign", b=-1.00001, y=1))


def test_finite_differences_stay_sharp_on_large_inputs():
    case = one_by_one("tanh", w=0.004, x=200, y=-1)
    estimate, true = finite_differences(case), backcheck.reference(case).weights[0]
    assert abs(estimate.result.weights[0] - true) <= estimate.error.weights[0] < 1e-8 * abs(true)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_cases_meet_every_function(seed):
    assert len(cross_check({}, 14, seed, lambda: None).functions) == 33
