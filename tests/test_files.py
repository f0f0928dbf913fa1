"""Files as people save them, damaged files, and the released samples."""

import json
from pathlib import Path

import pytest

import backcheck
from backcheck import Case, Misuse
from backcheck.replay.suite import Suite
from candidates import faulty
from support import CASE, TESTS, cli_report, misuse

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


def test_whole_numbers_may_be_written_with_a_point():
    assert backcheck.Case.from_dict(CASE | {"format": 1.0}).to_dict() == CASE
    assert faulty.make(None, depth=[1.0, 2.0]).declaration.depth == (1, 2)
