"""Format 2: the samples, files as people save them, limits, and working a saved case through."""

import json
import runpy
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import backcheck
from backcheck import Case, Misuse
from backcheck.families import envelope_of
from backcheck.oracles.operations.saved import as_data
from backcheck.replay.suite import Suite
from backcheck.views.findings import worked
from backcheck.views.junit import junit
from backcheck.views.page import fragment
from candidates.kernels import by_hand
from support import TESTS, by_hand_target, checked, command

SAMPLES = TESTS / "samples"
EXACT = SAMPLES / "exact_operation.py"
CASE = json.loads((SAMPLES / "case-2.json").read_text())


def saved(document, name="file"):
    Path(name).write_text(json.dumps(document))
    return name


def ones(*shape):
    return {"shape": shape, "data": [1] * int(np.prod(shape))}


def resaved(text):
    """As some tools write it again: with sorted keys, and a point in every number."""
    return json.dumps(json.loads(text, parse_int=float), sort_keys=True)


def test_the_released_samples_still_open_whole():
    assert Case.load(SAMPLES / "case-2.json").to_dict() == CASE
    code, text = command("explain", SAMPLES / "case-2.json")
    assert code == 0 and "model.py:3 rows = np.tanh(table[ids])" in text
    assert f"dtable[2,2] {2 * np.tanh(1) + 2 / np.cosh(1) ** 2:.7g} " in text
    for option, name in (("--suite", "suite-2.jsonl"), ("--baseline", "baseline-2.jsonl")):
        code, text = command("check", EXACT, option, SAMPLES / name)
        assert code == 0 and "3 cases judged" in text
    old = json.loads((SAMPLES / "report-2.json").read_text())
    new = checked(by_hand.make("embedding", "repeats_assigned"), cases=8).to_dict()
    assert old.keys() <= new.keys() and old["failures"][0].keys() <= new["failures"][0].keys()
    assert old["failures"][0]["case"] == CASE


def test_files_as_people_save_them():
    lines = map(resaved, (SAMPLES / "baseline-2.jsonl").read_text().splitlines())
    Path("file").write_bytes("\r\n\r\n".join(lines).encode("utf-16"))
    assert command("check", EXACT, "--baseline", "file").code == 0
    Path("file").write_bytes(resaved(json.dumps(CASE)).encode("utf-8-sig"))
    expected = command("explain", SAMPLES / "case-2.json").text
    assert command("explain", "file").text.partition("forward")[2] in expected


def test_a_corpus_with_sorted_keys_is_replayed_in_the_declared_order():
    seen = []

    @backcheck.candidate(
        operation=lambda x, a, shift, by: np.roll(x, shift) * a * by,
        inputs={"x": "d", "a": "d"},
        settings={"shift": [1], "by": [2]},
    )
    def rolled(case):
        seen.append((list(case.inputs), list(map(repr, case.settings.items()))))
        return backcheck.Result(gradients=case.inputs)

    path = Path(checked(rolled, cases=2, corpus="corpus").failures[0].saved)
    path.write_text(resaved(path.read_text()))
    assert checked(rolled, cases=1, corpus="corpus").replayed == len(list(path.parent.iterdir()))
    assert all(each == (["x", "a"], ["('shift', 1)", "('by', 2)"]) for each in seen)


@pytest.mark.parametrize("operation", by_hand.FAULTS)
def test_saved_steps_give_the_same_values_and_tolerances(operation):
    family = by_hand.make(operation).family
    live = family.build(next(family.plan(0)))
    document = live.case.to_dict() | {"operation": "own()", "steps": as_data(live.tape)}
    for name, array in live.case.inputs.items():
        document["inputs"][name]["dtype"] = array.dtype.name
    read = envelope_of(Case.load(saved(document)))
    assert read.shapes == live.shapes
    for part in live.shapes:
        assert np.array_equal(read.band(part).expected, live.band(part).expected)
        assert np.allclose(read.screen(part).tolerance, live.screen(part).tolerance, 1e-9, 0)


def with_steps(*rows):
    return CASE | {"steps": CASE["steps"] | {"steps": [*CASE["steps"]["steps"], *rows]}}


def built_in(operation, settings, **inputs):
    return {"operation": operation, "settings": settings, "inputs": inputs, "upstream": ones(1)}


LONG, IMAGE = ones(1, 1, 20_000, 1), ones(1, 1, 1, 1)


@pytest.mark.parametrize(
    "document, words",
    [
        (CASE | {"format": 3, "new": 1}, "version 3 is later"),
        ({k: v for k, v in CASE.items() if k != "operation"}, "'operation' is missing"),
        (CASE | {"operation": "os.system('x')"}, "operation: unknown name"),
        (CASE | {"steps": None}, "give its target too"),
        (CASE | {"upstream": [ones(2), ones(3)]}, "upstream: expected the shape"),
        (CASE | {"settings": {"gain": 2**70}}, "64 bits"),
        (CASE | {"settings": {"gain": "\ud800"}}, "UTF-8"),
        (with_steps(["opaque", [0], "exec", 0, None]), "unknown name 'opaque'"),
        (with_steps(["function", [0], "eval", 0, None]), "unknown name 'eval'"),
        (with_steps(["constant", [], [1, 0], 0, None]), "do not fit together"),
        (with_steps(["take", [0], {"shape": [1], "data": [4]}, 0, None]), "outside its array"),
        (with_steps(["expand", [6], [10**5, 10**5], 0, None]), "limit of 2,000,000"),
        (with_steps(*[["stop", [0], None, 0, None]] * 20_000), "limit of 20,000"),
        (built_in("linear", {}, x=ones(2), weight=ones(1, 3)), "weight: has shape"),
        (built_in("linear", {}, x=ones(0), weight=ones(1, 0)), "cannot be empty"),
        (built_in("linear", {}, x={"shape": [2], "data": [1]}), "list of 2, got one of 1"),
        (built_in("linear", {}, x={"shape": [10**9], "data": []}), "limit of 100,000,000"),
        (built_in("embedding", {}, indices=ones(), weight=ones(1, 1)), "from 0 to 0"),
        (built_in("attention", {}, q=LONG, k=LONG, v=LONG), "400,000,000 entries in one step"),
        (built_in("conv2d", {"padding": 10**5}, x=IMAGE, weight=IMAGE), "entries in one step"),
        (built_in("max_pool2d", {"size": 10**5, "padding": 50_000}, x=IMAGE), "in one step"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_and_oversized_cases_are_refused(document, words):
    code, text = command("explain", saved(document))
    assert code == 2 and text.startswith("file: ") and words in text


def test_a_suite_names_the_case_that_is_damaged():
    header, row, *rest = map(json.loads, (SAMPLES / "suite-2.jsonl").read_text().splitlines())
    row["tolerance"]["gradients"]["weight"]["data"][0] = -1
    Path("file").write_text("\n".join(map(json.dumps, [header, row, *rest])))
    with pytest.raises(Misuse, match=r"^file: line 2: tolerance: the gradient of weight"):
        Suite("file")


def test_an_edited_suite_fails_a_right_candidate():
    header, row, *rest = map(json.loads, (SAMPLES / "suite-2.jsonl").read_text().splitlines())
    row["expected"]["gradients"]["weight"]["data"][0] += 1e-9
    Path("file").write_text("\n".join(map(json.dumps, [header, row, *rest])))
    code, text = command("check", EXACT, "--suite", "file", "--html", "page.html")
    assert code == 1 and "outside the stored tolerance of the gradient of weight" in text


def test_a_networks_files_beside_an_operation():
    """A kernel's earlier files are networks'."""
    Path("corpus/loops").mkdir(parents=True)
    old = shutil.copy(SAMPLES / "case-1.json", "corpus/loops")
    [note] = checked(runpy.run_path(str(EXACT))["exact"], cases=4, corpus="corpus").notes
    assert "was not replayed: it is a network's" in note
    assert command("explain", old).code == 0
    code, text = command("check", EXACT, "--suite", SAMPLES / "suite-1.jsonl")
    assert code == 2 and "is a network's" in text and "Write the file again" in text
    code, text = command("check", SAMPLES / "exact.py", "--suite", SAMPLES / "suite-2.jsonl")
    assert code == 2 and "one of embedding, which is not the candidate's operation" in text


def test_explain_shows_buffers_and_a_wrong_tie():
    target = by_hand_target("pool.py", "max_pool2d", "every_tie_gets_all", adds=True)
    case = built_in("max_pool2d", {}, x=ones(1, 1, 2, 2)) | {"upstream": IMAGE}
    case["buffers"] = {"x": {"shape": [1, 1, 2, 2], "data": [0.1234567891, 0, 0, 0]}}
    code, text = command("explain", saved(case), target)
    assert code == 1 and "buffer of x [[[[0.1234567891, 0], [0, 0]]]]" in text
    assert text.count("WRONG") == 1 and text.endswith("4 WRONG")


TEXT = '</pre><script>]]>\x1b[2J\x00"*/??/\\'


def scaled(x, mode):
    return np.tanh(x) * 2  # </code><img src=x>


def test_a_users_text_stays_text():
    @backcheck.candidate(operation=scaled, inputs={"größe.0": "d"}, settings={"mode": [TEXT, "b"]})
    def mine(case):
        [(name, x)] = case.inputs.items()
        return backcheck.Result(gradients={name: factor * case.upstream / np.cosh(x) ** 2})

    for factor in (2, 1):
        report = checked(mine, cases=4, corpus="corpus")
        assert report.verdict == ("pass" if factor == 2 else "fail")
        page, xml = fragment(report), junit(report, 0)
        assert "&lt;script&gt;" in page and "<script" not in page and "<img" not in page
        assert "</pre><script>]]>" in ElementTree.fromstring(xml).findtext("*/system-out")
        assert not {"\x1b", "\x00"} & {*page, *report.verbose()}
    assert "&lt;img src=x&gt;" in page
    assert "\x1b" not in "".join(worked(envelope_of(Case.load(report.failures[0].saved))))
