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
from backcheck.families import family_of
from backcheck.properties.engine.answers import Broken
from backcheck.replay.baseline import Baseline
from backcheck.replay.suite import Suite
from backcheck.runners import protocol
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


@pytest.mark.parametrize(
    "reader, name",
    [(Case.load, "case-1.json"), (Suite, "suite-1.jsonl"), (Baseline, "baseline-1.jsonl")],
)
def test_files(reader, name):
    def read(data):
        Path("file").write_bytes(data)
        reader("file")

    text = (TESTS / "samples" / name).read_text()
    counts = outcomes(damaged(text if name.endswith("l") else json.dumps(json.loads(text))), read)
    assert counts["read"] > 10 and counts["refused"] > 100


def test_replies():
    case = Case.from_dict(CASE)
    family = family_of({"activations": ["leaky_relu"], "losses": ["huber"]})
    reply = {
        "id": 1,
        "weights": [[[1, 2]]],
        "biases": [[1]],
        "loss": 1,
        "outputs": [[1]],
        "error": None,
    }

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


def test_declarations():
    keys = {"activations": ["elu(2)", "own"], "losses": {"huber": ["own"]}, "define": {"own": "z"}}
    keys |= {"depth": [1, 3], "sizes": [2, 2, 2], "batch": [1, None], "dtype": "float32"}
    keys |= {"returns": "weights", "learning_rate": [0.1, 1], "compute": 5, "largest": 9}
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
