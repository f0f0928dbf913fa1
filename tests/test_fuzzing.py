"""Whatever a reader is given, it reads it or refuses it in one line."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import backcheck
from backcheck import Case, Misuse
from backcheck.families import envelope_of, family_of
from backcheck.oracles.tape.step import EVALUATE
from backcheck.properties.engine.answers import Broken
from backcheck.replay.baseline import Baseline
from backcheck.replay.suite import Suite
from backcheck.runners import protocol
from backcheck.views.findings import worked
from candidates import operation_program
from candidates.kernels import by_hand
from support import CASE, TESTS, one_by_one, report_of

JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "z", 10**30]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ax", max_size=1), inner),
    max_leaves=3,
)


@st.composite
def with_junk(draw, value):
    """One value, somewhere inside, replaced."""
    if not (isinstance(value, list | dict) and value) or draw(st.integers(0, 6)) == 6:
        return draw(JUNK)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed = value.copy()
    changed[key] = draw(with_junk(value[key]))
    return changed


@st.composite
def damaged(draw, text):
    """In a few bytes, or in a whole JSON value."""
    if draw(st.booleans()):
        data, at = text.encode(), draw(st.integers(0, len(text) - 1))
        return data[:at] + draw(st.binary(max_size=1)) + data[at + draw(st.integers(0, 2)) :]
    lines = text.splitlines()
    at = draw(st.integers(0, len(lines) - 1))
    lines[at] = json.dumps(draw(with_junk(json.loads(lines[at]))))
    return "\n".join(lines).encode()


def outcomes(strategy, read, examples=400):
    """How often each outcome came. A refusal must be a `Misuse` of one line."""
    counts = Counter()

    @settings(max_examples=examples)
    @given(strategy)
    def holds(value):
        try:
            counts[read(value) or "read"] += 1
        except Misuse as error:
            assert "\n" not in str(error)
            counts["refused"] += 1

    holds()
    return counts


def explained(path):
    """An operation's steps are read only when they are worked through."""
    worked(envelope_of(Case.load(path)))


@pytest.mark.parametrize(
    "reader, name",
    [
        *((Case.load, "case-1.json"), (Suite, "suite-1.jsonl"), (Baseline, "baseline-1.jsonl")),
        *((explained, "case-2.json"), (Suite, "suite-2.jsonl"), (Baseline, "baseline-2.jsonl")),
    ],
)
def test_files(reader, name):
    def read(data):
        Path("file").write_bytes(data)
        reader("file")

    text = (TESTS / "samples" / name).read_text()
    counts = outcomes(damaged(text if name.endswith("l") else json.dumps(json.loads(text))), read)
    assert counts["read"] > 10 and counts["refused"] > 100


def first_case(family):
    return family.build(next(family.plan(0))).case


def test_cases_of_built_in_operations():
    documents = [first_case(by_hand.make(name).family).to_dict() for name in by_hand.FAULTS]

    def read(document):
        worked(envelope_of(Case.from_dict(document)))

    counts = outcomes(st.sampled_from(documents).flatmap(with_junk), read, examples=200)
    assert counts["read"] > 10 and counts["refused"] > 100


def test_saved_steps():
    case = json.loads((TESTS / "samples/case-2.json").read_text())
    steps = case["steps"]["steps"]
    # Plausible values reach further than junk, which the first check refuses.
    rows = st.tuples(
        st.sampled_from([*EVALUATE]),
        st.lists(st.integers(0, 9), min_size=1, max_size=3),
        st.sampled_from([row[2] for row in steps]) | st.integers(-1, 2),
    )

    def read(drawn):
        at, row = drawn
        changed = case["steps"] | {"steps": [*steps[:at], [*row, 0, None], *steps[at + 1 :]]}
        worked(envelope_of(Case.from_dict(case | {"steps": changed})))

    counts = outcomes(st.tuples(st.integers(1, len(steps) - 1), rows), read, examples=200)
    assert counts["read"] > 10 and counts["refused"] > 100


def of_a_network():
    family = family_of({"activations": ["leaky_relu"], "losses": ["huber"]})
    reply = {"id": 1, "weights": [[[1, 2]]], "biases": [[1]], "loss": 1, "outputs": [[1]]}
    return family, Case.from_dict(CASE), reply | {"error": None}


def of_an_operation():
    family = family_of({"operation": "lstm", "axes": dict.fromkeys("tnih", 1)})
    case = first_case(family)
    return family, case, operation_program.reply(json.loads(protocol.request(case, 1)))


@pytest.mark.parametrize("example", [of_a_network, of_an_operation])
def test_replies(example):
    family, case, reply = example()

    def read(line):
        for message in protocol.objects(line):
            if protocol.is_reply(message, 1):
                try:
                    answer = protocol.answer(message, case, family)
                except (Broken, backcheck.Unsupported):
                    return "broken"
                assert all(array.dtype.kind == "f" for array in answer.values())
                return "read"
        return "log"

    counts = outcomes(damaged(json.dumps(reply)), read)
    assert min(counts[each] for each in ("read", "broken", "log")) > 10


NETWORK = {"activations": ["elu(2)", "own"], "losses": {"huber": ["own"]}, "define": {"own": "z"}}
NETWORK |= {"depth": [1, 3], "sizes": [2, 2, 2], "batch": [1, None], "dtype": "float32"}
NETWORK |= {"returns": "weights", "learning_rate": [0.1, 1], "compute": 5, "largest": 9}
BUILT_IN = {"operation": "conv2d", "inputs": ["x", "weight"], "gradients": ["x"], "adds": True}
BUILT_IN |= {"axes": {"n": 2, "h": [4, 9, 2], "w": "h", "c": {"one_of": [2, 4]}}}
BUILT_IN |= {"settings": {"stride": [1, [2, 3]], "groups": "any"}}
PLAIN = {"operation": "f()", "axes": {"...": [0, 1]}, "settings": {"k": [1, "a", [2.5]]}}
PLAIN["inputs"] = {
    "x": {"axes": "... 2*d", "min": 0, "max": 1, "dtype": "float32"},
    "i": {"axes": "d", "kind": "index", "below": "d", "ignore": -1},
}


@pytest.mark.parametrize("keys", [NETWORK, BUILT_IN, PLAIN], ids=["network", "built-in", "plain"])
def test_declarations(keys):
    counts = outcomes(with_junk(keys), lambda given: family_of(given) and "read")
    assert counts["read"] > 10 and counts["refused"] > 100


def formulas(inner):
    forms = ["({} + {})", "{} * {}", "{} / {}", "{} ** {}", "max({}, {})", "where({} > {}, z, 2)"]
    forms += ["-{}", "log({})", "exp({})", "sqrt({})", "abs({})", "softplus({})"]
    return st.builds(str.format, st.sampled_from(forms), inner, inner)


def test_formulas():
    def judge(drawn):
        formula, w = drawn
        case = one_by_one("own", w=w, y=3, define={"own": formula})
        result = backcheck.reference(case)
        verdict = report_of(backcheck.verify, case, result).verdict
        assert verdict != "fail" or not np.isfinite(result.weights[0]).all()
        return verdict

    atoms = st.sampled_from([*"zzzzzz02e", "0.5", "1e200", "a", "'", "1j", "z < 1"])
    counts = outcomes(st.tuples(st.recursive(atoms, formulas), st.sampled_from([0.7, -1.3])), judge)
    assert counts["pass"] > 50 and counts["refused"] > 20
