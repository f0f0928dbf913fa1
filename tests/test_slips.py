"""Students' sound code behind adapters with slips: one message, and no real bug excused."""

import numpy as np
import pytest

import backcheck
from backcheck.views.networks.message import WITHOUT_LOSS
from support import checked, message, redeclared

SMALL = {"width": [1, 7], "inputs": [1, 5], "outputs": [1, 4], "batch": [1, 5], "largest": 10}


def row_network(W, b, X, labels, reg, bug=None):
    """Weights are inputs × units, the targets are labels, and the penalty is reg · Σ w²."""
    H = [X]
    for w, bias in zip(W[:-1], b):
        H.append(np.maximum(0, H[-1] @ w + bias))
    scores = H[-1] @ W[-1] + b[-1]
    P = np.exp(scores - scores.max(axis=1, keepdims=True))
    P /= P.sum(axis=1, keepdims=True)
    rows = np.arange(len(X))
    loss = -np.log(P[rows, labels]).mean() + reg * sum((w * w).sum() for w in W)
    d, dW, db = P.copy(), [], []
    d[rows, labels] -= 1
    d /= len(X)
    for w, h in zip(W[::-1], H[::-1]):
        dW.insert(0, h.T @ d + (1 if bug == "penalty" else 2) * reg * w)
        db.insert(0, d.sum(axis=0))
        d = d @ w.T * (1 if bug == "mask" else h > 0)
    return dW, db, loss, P


def rows(forgot=(), bug=None, **keys):
    def adapter(case):
        W = [layer.weights if "in" in forgot else layer.weights.T for layer in case.layers]
        b = [layer.biases for layer in case.layers]
        if "any depth" in forgot:
            _, _ = W
        reg = case.l2 if "half" in forgot else case.l2 / 2
        labels = case.y if "argmax" in forgot else case.y.argmax(axis=1)
        dW, db, loss, P = row_network(W, b, case.x, labels, reg, bug)
        dW = dW if "out" in forgot else [each.T for each in dW]
        return backcheck.Result(dW, db, **{} if "loss" in forgot else {"loss": loss, "outputs": P})

    right = {"activations": ["relu"], "losses": {"cross_entropy": ["softmax"]}, "l2": True}
    right |= {"reduction": "mean", "targets": "one_hot", "depth": [1, 3]}
    return backcheck.candidate(**SMALL | right | keys)(adapter)


def column_network(W, b, X, Y, lambd):
    """Samples are columns, ReLU leads to a sigmoid, and the penalty is λ / 2m · Σ w²."""
    A, m = [X], X.shape[1]
    for w, bias in zip(W[:-1], b):
        A.append(np.maximum(0, w @ A[-1] + bias))
    AL = 1 / (1 + np.exp(-(W[-1] @ A[-1] + b[-1])))
    cost = -(Y * np.log(AL) + (1 - Y) * np.log(1 - AL)).sum() / m
    cost += lambd / (2 * m) * sum((w * w).sum() for w in W)
    dZ, dW, db = AL - Y, [], []
    for w, a in zip(W[::-1], A[::-1]):
        dW.insert(0, (dZ @ a.T + lambd * w) / m)
        db.insert(0, dZ.sum(axis=1, keepdims=True) / m)
        dZ = w.T @ dZ * (a > 0)
    return dW, db, cost, AL


def columns(forgot=(), **keys):
    def adapter(case):
        W, b = zip(*((layer.weights, layer.biases[:, None]) for layer in case.layers))
        b = [layer.biases for layer in case.layers] if "column" in forgot else b
        X, Y = (case.x, case.y) if "in" in forgot else (case.x.T, case.y.T)
        dW, db, cost, AL = column_network(W, b, X, Y, case.l2 * (1 if "m" in forgot else len(X.T)))
        more = {"loss": cost, "outputs": AL if "out" in forgot else AL.T}
        return backcheck.Result(dW, db, **{} if "loss" in forgot else more)

    right = {"activations": ["relu"], "losses": {"binary_cross_entropy": ["sigmoid"]}, "l2": True}
    right |= {"reduction": "mean", "depth": [1, 3]}
    return backcheck.candidate(**SMALL | right | keys)(adapter)


AS_LIST = {"activations": ["relu", "sigmoid"], "losses": ["binary_cross_entropy"]}
AS_MAPPING = 'activations=["relu"] and losses={"binary_cross_entropy": ["sigmoid"]}'
IN, OUT, MEAN, LABELS = "layer.weights.T", "dW.T", 'reduction="mean"', 'targets="one_hot"'
REG, LAMBDA, DEPTH = "reg = case.l2 / 2", "λ = case.l2 * len(case.x).", "depth=[2, 2]"
CHANGES = {IN, OUT, MEAN, LABELS, REG, LAMBDA, DEPTH, AS_MAPPING, WITHOUT_LOSS}
CHANGES |= {"case.x.T", "[:, None]", "argmax(axis=1)."}
SLIPS = {
    "weights in": (rows(["in"]), {IN}),
    "weights out": (rows(["out"]), {OUT}),
    "never square": (rows(["in", "out", "loss"], sizes=[1, 3, 2]), {IN, OUT}),
    "always square": (rows(["in", "out"], sizes=[2, 2, 2]), {IN, OUT}),
    "columns": (columns(["in", "out", "column"]), {"case.x.T", "[:, None]"}),
    "list and mean": (columns(**AS_LIST, reduction="sum"), {AS_MAPPING, MEAN}),
    "list and mean, no loss": (
        columns(["loss"], **AS_LIST, reduction="sum"),
        {AS_MAPPING, MEAN, WITHOUT_LOSS},
    ),
    "mean, no loss": (rows(["loss"], reduction="sum"), {MEAN, WITHOUT_LOSS}),
    "labels": (rows(targets="dense"), {LABELS}),
    "reg, no loss": (rows(["half", "loss"]), {REG, WITHOUT_LOSS}),
    "lambda": (columns(["m"]), {LAMBDA}),
    "all at once": (
        rows(["in", "out", "half", "any depth", "argmax"], targets="dense", reduction="sum"),
        {IN, OUT, MEAN, LABELS, REG, DEPTH, "argmax(axis=1)."},
    ),
}


def advice(report):
    return {change for change in CHANGES if change in message(report)}


@pytest.mark.parametrize("candidate", [rows(), columns()])
def test_the_mended_adapters_pass(candidate):
    assert checked(candidate, cases=20).verdict == "pass"


@pytest.mark.parametrize("name", SLIPS)
def test_slips_give_one_message_with_each_change(name):
    candidate, changes = SLIPS[name]
    report = checked(candidate, cases=8)
    assert (len(report.failures), advice(report)) == (1, changes), report
    assert "the next run" not in message(report) and "fail" not in report.features.values()
    if changes & {LABELS, AS_MAPPING}:
        assert "that is a bug, which would then pass" in message(report)


@pytest.mark.parametrize("candidate", [rows(["loss"], bug="mask"), rows(["half"], bug="penalty")])
def test_a_bug_is_not_taken_for_a_slip(candidate):
    report = checked(candidate, cases=8)
    assert report.verdict == "fail" and not advice(report), report


@pytest.mark.parametrize("forgot", [["in", "out"], ["in", "out", "loss"]])
def test_a_slip_does_not_excuse_a_bug_beside_it(forgot):
    report = checked(rows(forgot, bug="mask"), cases=8)
    assert advice(report) == {IN, OUT} and "something else is still wrong" in message(report)


def test_code_that_runs_is_handed_only_valid_cases():
    inner, handed = rows(bug="mask"), []

    def declining(case):
        handed.append(case.to_dict())
        if len(case.layers) != 2:
            raise backcheck.Unsupported("two layers only")
        return inner(case)

    report = checked(redeclared(inner, declining), cases=8)
    assert report.verdict == "fail" and not advice(report)
    for document in handed:
        backcheck.Case.from_dict(document)
