"""Files as people save them, damaged files, the released samples, and fuzzing of every reader."""

import json
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import backcheck
from backcheck import Case, Misuse
from backcheck.properties.engine.answers import Broken
from backcheck.properties.networks.keys import declare
from backcheck.replay.baseline import Baseline
from backcheck.replay.suite import Suite
from backcheck.runners import protocol
from candidates import faulty
from support import CASE, TESTS, cli_report, misuse, one_by_one, report_of

SAMPLES = TESTS / "samples"
SUITE = (SAMPLES / "suite-1.jsonl").read_text()


def saved(text, encoding="utf-8"):
    Path("file").write_bytes(text.encode(encoding))
    return "file"


def test_the_released_samples_still_open_whole():
    assert Case.load(SAMPLES / "case-1.json").to_dict() == CASE
    target = SAMPLES / "exact.py"
    for option, name in (("--suite", "suite-1.jsonl"), ("--baseline", "baseline-1.jsonl")):
        report = cli_report("check", target, option, SAMPLES / name)
        assert (report["verdict"], report["cases"]) == ("pass", 3)
    old = json.loads((SAMPLES / "report-1.json").read_text())
    assert old.keys() <= report.keys() and Case.from_dict(old["failures"][0]["case"]).sizes == [
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_files_as_people_save_them(encoding):
    text = json.dumps(CASE, indent=2).replace("\n", "\r\n")
    assert Case.load(saved(text, encoding)).to_dict() == CASE
    rows = Suite(saved("\r\n" + SUITE.replace("\n", "\r\n \r\n"), encoding)).rows
    assert [case.to_dict() for case, _ in rows] == [
        case.to_dict() for case, _ in Suite(saved(SUITE)).rows
    ]


def test_defaults_are_filled_in_and_numbers_rounded():
    layer = {"weights": [[0.1]], "biases": [1], "activation": "elu"}
    case = Case.from_dict(
        {"layers": [layer], "loss": "huber", "x": [[1]], "y": [[0]], "dtype": "bfloat16"}
    )
    assert (case.layers[0].param, case.loss_param, case.reduction) == (1.0, 1.0, "sum")
    assert case.layers[0].weights.tolist() == [[0.10009765625]]
    assert Case.from_dict(json.loads(json.dumps(case.to_dict()))).to_dict() == case.to_dict()


@pytest.mark.parametrize(
    "old, new, words",
    [
        ('"y": [[0.0]]}', '"y": [[0.', "line 1, column"),
        ("[[1.0, 2.0]]", "[[1.0, 2.0], [1]]", "x row 2: has 1 numbers"),
        ("[[1.0, 2.0]]", "[[1.0, NaN]]", r"x\[1, 2\]: nan is not finite"),
        ("[[1.0, 2.0]]", "[[1.0, true]]", "x row 1, entry 2"),
        ("[[1.0, 2.0]]", '[[1.0, "2"]]', "x row 1, entry 2"),
        ("[[1.0, 2.0]]", "[[1.0]]", "layer 1 weights: rows of 2, but x has 1"),
        ("[[1.0, 2.0]]", "[" * 10**5, "nested too deeply"),
        ("[[1.0, 2.0]]", f"[[1, {'9' * 400}]]", "x: expected"),
        ("[0.25]", "[0.25, 1]", "layer 1 biases"),
        ('"biases"', '"bias"', "nearest is 'biases'"),
        ('"leaky_relu"', '"leakyrelu"', "layer 1 activation: .* nearest is 'leaky_relu'"),
        ('"leaky_relu"', '"relu"', "relu takes no parameter"),
        ('"huber", "loss_param": 1.5', '"poisson"', "poisson follows"),
        ('"huber", "loss_param": 1.5', '"hinge"', "y row 1: the targets of hinge"),
        ('"format": 1', '"format": 2', "version 2 is later"),
        ('"l2": 0.0', '"l2": 0, "l2": 1', "'l2' is given twice"),
    ],
)
def test_damaged_cases(old, new, words):
    with pytest.raises(Misuse, match=f"^file: .*{words}"):
        Case.load(saved(json.dumps(CASE).replace(old, new)))


@pytest.mark.parametrize(
    "text, words",
    [
        ("", "not a suite"),
        (SUITE[:-40], "line 4"),
        (SUITE.rpartition('{"count"')[0], "line 4: cut short"),
        (SUITE.replace(SUITE.splitlines()[1], ""), "counts 3 cases, but there are 2"),
        (SUITE + SUITE, "more follows"),
        (SUITE.replace('"format":1', '"format":2', 1), "line 1: format: version 2"),
        (SUITE.replace('"tolerance"', '"tolerances"'), "line 2: .*nearest is 'tolerance'"),
        (
            SUITE.replace('"loss":', '"loss":NaN,"_":').replace('"loss":NaN,"_":"', '"loss":"'),
            "line 2",
        ),
        ((SAMPLES / "baseline-1.jsonl").read_text(), "not a suite"),
    ],
    ids=range(9),
)
def test_damaged_suites(text, words):
    with pytest.raises(Misuse, match=f"^file: .*{words}"):
        Suite(saved(text))


def test_the_command_line_refuses_a_bad_file_in_one_line():
    assert "file: line 1" in misuse("explain", saved("{"))
    with open("huge.json", "wb") as huge:
        huge.truncate(2**30)
    assert "larger than the limit" in misuse("explain", "huge.json")


JUNK = [
    "null",
    "true",
    "[]",
    "{}",
    '""',
    "-1",
    "0",
    "1e999",
    "NaN",
    "[[]]",
    "[[[1]]]",
    '"z"',
    "9" * 30,
    '{"a": 1}',
    "1e-320",
    "3",
]


def mutations(text, count=1500):
    """Of single bytes, and of whole JSON values."""
    rng = random.Random(0)

    def swap(value):
        if not (isinstance(value, list | dict) and value) or rng.random() < 0.15:
            return json.loads(rng.choice(JUNK))
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = swap(value[key])
        return value

    for _ in range(count // 2):
        at, lines = rng.randrange(len(text)), text.splitlines()
        yield (
            text[:at].encode()
            + rng.randbytes(rng.randrange(2))
            + text[at + rng.randrange(3) :].encode()
        )
        at = rng.randrange(len(lines))
        yield "\n".join(
            [*lines[:at], json.dumps(swap(json.loads(lines[at]))), *lines[at + 1 :]]
        ).encode()


@pytest.mark.parametrize(
    "reader, name",
    [(Case.load, "case-1.json"), (Suite, "suite-1.jsonl"), (Baseline, "baseline-1.jsonl")],
)
def test_fuzzed_files_are_read_or_refused(reader, name):
    refused = 0
    for data in mutations(
        json.dumps(CASE) if name == "case-1.json" else (SAMPLES / name).read_text()
    ):
        Path("file").write_bytes(data)
        try:
            reader("file")
        except Misuse as error:
            refused += 1
            assert str(error).startswith("file: ") and "\n" not in str(error)
    assert 500 < refused < 1500


def test_fuzzed_replies_are_read_or_broken():
    case, read = Case.from_dict(CASE), 0
    reply = {
        "id": 1,
        "weights": [[[1.0, 2.0]]],
        "biases": [[1.0]],
        "loss": 1.0,
        "outputs": [[1.0]],
        "error": None,
    }
    for line in mutations(json.dumps(reply)):
        for message in protocol.objects(line):
            with suppress(Broken, backcheck.Unsupported):
                answer = (
                    protocol.answer(message, case, faulty.make(None).family)
                    if protocol.is_reply(message, 1)
                    else {}
                )
                read += all(array.dtype.kind == "f" for array in answer.values()) and bool(answer)
    assert 50 < read < 1000


def test_fuzzed_declarations_are_read_or_refused():
    given = {
        "activations": ["elu(2)", "own"],
        "losses": {"huber": ["own"]},
        "depth": [1, 3],
        "sizes": [2, 2, 2],
    }
    given |= {
        "define": {"own": "z"},
        "returns": "weights",
        "learning_rate": [0.1, 1],
        "dtype": "float32",
        "batch": [1, None],
    }
    read = 0
    for line in list(mutations(json.dumps(given)))[1::2]:
        with suppress(Misuse):
            read += bool(declare(json.loads(line)))
    assert 10 < read < 400


def test_fuzzed_formulas_are_judged_or_refused():
    rng, verdicts = random.Random(0), []
    atoms = ["z", "z", "z", "0", "2", "0.5", "1e200", "e", "a", "'", "1j", "z < 1"]
    forms = [
        "({} + {})",
        "{} * {}",
        "{} / {}",
        "{} ** {}",
        "-{}",
        "log({})",
        "exp({})",
        "sqrt({})",
        "abs({})",
        "max({}, {})",
        "where({} > {}, {}, z)",
    ]

    def formula(depth):
        return (
            rng.choice(forms).format(*(formula(depth - 1) for _ in range(3)))
            if rng.random() < depth / 3
            else rng.choice(atoms[: 12 if rng.random() < 0.1 else 8])
        )

    for _ in range(600):
        with suppress(Misuse):
            case = one_by_one("own", w=rng.choice([0.7, -1.3]), y=3, define={"own": formula(3)})
            result = backcheck.reference(case)
            verdict = report_of(backcheck.verify, case, result).verdict
            assert verdict != "fail" or not np.isfinite(result.weights[0]).all(), case.define
            verdicts.append(verdict)
    assert verdicts.count("pass") > 100


def test_whole_numbers_may_be_written_with_a_point():
    assert backcheck.Case.from_dict(CASE | {"format": 1.0}).to_dict() == CASE
    assert faulty.make(None, depth=[1.0, 2.0]).declaration.depth == (1, 2)
