"""Operations by way of the protocol, suites, C headers, baselines and starters."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import backcheck
from backcheck import Misuse
from backcheck.families import family_of, opinions
from backcheck.files.c_header import write_header
from backcheck.impl.operations.catalogue import BUILTINS
from backcheck.properties.engine.answers import Broken
from backcheck.properties.engine.trials import Examiner, judged
from backcheck.replay import suite
from backcheck.runners import protocol
from candidates import operation_program
from candidates.kernels import by_hand
from support import ENV, ROOT, TESTS, by_hand_target, checked, command, needs

needs_c = needs(shutil.which("cc"), "a C compiler")
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def first(family):
    return family.build(next(family.plan(0)))


def exchanged(family, case, change=lambda reply: None, fault=None):
    reply = operation_program.reply(json.loads(protocol.request(case, 7)), fault)
    change(reply)
    [message, *_] = protocol.objects(json.dumps(reply).encode())
    assert protocol.is_reply(message, 7)
    return protocol.answer(message, case, family)


@pytest.mark.parametrize("operation", by_hand.FAULTS)
def test_each_operation_travels_over_the_protocol(operation):
    given = by_hand.make(operation, adds=True).declaration.given
    family = protocol.family({"backcheck": 1, **given})
    cases = map(family.build, family.plan(0))
    envelope = next(each for each in cases if any(map(np.any, each.case.added_to.values())))
    request = json.loads(protocol.request(envelope.case, 1))
    assert list(request) == [
        "id",
        "operation",
        "dtype",
        "inputs",
        "settings",
        "upstream",
        "buffers",
    ]
    assert not protocol.is_reply(request, 1)
    assert judged(family, envelope, exchanged(family, envelope.case)).passed
    assert judged(family, envelope, exchanged(family, envelope.case, fault="assigns")).failed


def test_the_manuals_exchange_is_right():
    block = (ROOT / "docs/protocol.md").read_text("utf-8").split("```json")[2].split("```")[0]
    declaration, request, reply = map(json.loads, block.split("\n\n"))
    family = protocol.family(declaration)
    case = backcheck.Case.from_dict({key: request[key] for key in request.keys() - {"id"}})
    assert family.objection(case) is None
    assert judged(family, family.envelope(case), protocol.answer(reply, case, family)).passed


def test_a_program_that_assigns_where_it_should_add():
    declaration = json.dumps({"backcheck": 1, "operation": "embedding", "adds": True})
    program = ["--", sys.executable, "-m", "candidates.operation_program", declaration]
    code, text = command("check", "--cases", 4, "--seed", 0, *program, "assigns")
    assert code == 1 and text.startswith("FAIL accumulation")


def x_of(reply):
    return reply["gradients"]["x"]


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda r: r.update(grads=r.pop("gradients")), "unknown key 'grads'"),
        (lambda r: r.update(output=r.pop("outputs")), "nearest is 'outputs'"),
        (lambda r: r.update(outputs=r["outputs"][0]), "a list of 2 arrays; got one array"),
        (lambda r: r.update(outputs=[1, 2]), 'output 1: expected {"shape"'),
        (lambda r: r.update(gradients=[x_of(r)]), "by name"),
        (lambda r: r["gradients"].pop("c0"), "no gradient of c0"),
        (lambda r: r["gradients"].update(dx=x_of(r)), "gradient of 'dx', but the inputs are x,"),
        (lambda r: x_of(r)["data"].pop(), "needs a flat list of 6, got one of 5"),
        (lambda r: x_of(r)["shape"].reverse(), "where (1, 2, 3) is expected"),
        (lambda r: x_of(r).update(shape=[1, 2, 3.5]), "got 3.5"),
        (lambda r: x_of(r).update(data=[[1]] * 6), "must be flat"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_replies(change, words):
    family = family_of({"operation": "lstm", "axes": {"t": 1, "n": 2, "i": 3}})
    with pytest.raises(Broken) as caught:
        exchanged(family, first(family).case, change)
    assert caught.value.equation == "shape" and words in caught.value.what


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"operation": "rope"}, "nearest is 'rotary'"),
        ({"operation": "own()", "inputs": {"x": "d"}}, "expected one of linear, matmul"),
        ({"operaton": "linear"}, "nearest is 'operation'"),
        ({"axes": {"d": 4}}, "'operation' is missing"),
        ({"operation": "linear", "order": 2}, "only backcheck.kernel"),
        ({"operation": "linear", "depth": 2}, "only a network"),
        ({"operation": "rms_norm", "settings": {"eps": 1e-5}}, "expected a list of values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_declarations(keys, words):
    with pytest.raises(Misuse, match=words):
        protocol.family({"backcheck": 1, **keys})
    assert words in command("export", "--declare", json.dumps(keys), "-o", "suite").text


def test_a_name_that_is_not_near_gets_no_suggestion():
    with pytest.raises(Misuse) as caught:
        backcheck.candidate(activations=["rope"], losses=["huber"])
    assert "nearest" not in str(caught.value)


# Loaded by the command's process and by the candidate's, in which either import then fails.
NO_FRAMEWORKS = "import sys\nsys.modules['torch'] = sys.modules['jax'] = None\n"
EVERY_WAY = """
import sys
from support import command
assert sys.modules["torch"] is None

def run(code, line):
    done = command(*line.split())
    assert done.code == code, (line, done)
    return done.text

run(0, "operations")
run(0, "export --operation rms_norm --cases 4 -o suite.h")
run(0, "export good.py --cases 6 --seed 1 -o suite.jsonl")
run(0, "record good.py --cases 6 --seed 1 -o baseline.jsonl")
text = run(1, "check bad.py --suite suite.jsonl --html page.html --junit report.xml")
assert "path_scaled" in text
saved = text.split("backcheck explain ")[1].split()[0]
assert "mean_square" in run(0, f"explain {saved}")
assert "1 replayed" in run(0, "check good.py --baseline baseline.jsonl")
text = run(0, "check bad.py --baseline baseline.jsonl --only weight --verbose")
assert "pass weight" in text and " covered " in text
assert "changed" in run(1, "check bad.py --baseline baseline.jsonl --only x")
"""


def test_every_way_in_works_without_pytorch_or_jax(tmp_path):
    by_hand_target("good.py", "rms_norm")
    by_hand_target("bad.py", "rms_norm", "square_not_doubled")
    Path("sitecustomize.py").write_text(NO_FRAMEWORKS)
    environment = ENV | {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path, TESTS]))}
    subprocess.run([sys.executable, "-c", EVERY_WAY], env=environment, check=True)
    assert '<tr class="fail"><td>mean_square' in Path("page.html").read_text("utf-8")


def test_the_oracles_add_to_the_buffers_too(monkeypatch):
    monkeypatch.setattr("backcheck.families.frameworks", lambda: ({}, []))
    family = family_of({"operation": "linear", "adds": True})
    envelope = first(family)
    assert judged(family, envelope, opinions(envelope)[0]["loops"]).passed


@pytest.mark.parametrize("words", [["none.py"], ["--cases", "x"], ["--colour"], ["a.py", "b.py"]])
def test_misuse_replaces_an_earlier_report(words):
    Path("report.json").write_text('{"format": 2, "verdict": "pass", "failures": []}')
    code, text = command("check", *words, "--json", "report.json", "--junit", "report.xml")
    report = json.loads(Path("report.json").read_text())
    assert (code, report["verdict"], report["misuse"]) == (2, "misuse", text)
    assert ElementTree.parse("report.xml").find("*/testcase/error").get("message") == text


@needs_c
def test_right_c_passes_a_header_and_wrong_c_fails_it():
    keys = json.dumps({"adds": True, "settings": {"eps": "any", "offset": "any"}})
    words = ["--operation", "rms_norm", "--dtype", "float32", "--declare", keys, "--seed", 1]
    assert command("export", *words, "--cases", 20, "-o", "suite.h").code == 0
    compilers = [["cc", *STRICT], ["cc", "-O2", "-ffast-math"]]
    if clang := shutil.which("clang") or shutil.which("clang-19"):
        compilers[1][0] = clang

    def status(compiler, **fault):
        defines = [f"-D{k}={v}" for k, v in ({"FACTOR": 1, "KEPT": 1, "POISON": 0} | fault).items()]
        source = TESTS / "candidates/with_operation_header.c"
        subprocess.run([*compiler, *defines, "-I.", source, "-o", "test", "-lm"], check=True)
        return subprocess.run(["./test"], capture_output=True).returncode

    assert [status(compilers[0], **each) for each in ({}, {"FACTOR": 1.001}, {"KEPT": 0})] == [
        0,
        1,
        1,
    ]
    assert [status(compilers[1], **each) for each in ({}, {"POISON": 1})] == [0, 1]


@needs_c
def test_a_header_holds_every_operation_and_any_text():
    text = '*/ "\\ ??/ \n größe'
    own = backcheck.candidate(
        operation=lambda x, mode: x * x, inputs={"größe.0": "d"}, settings={"mode": [text]}
    )(print)
    families = [own.family, *(by_hand.make(name).family for name in by_hand.FAULTS)]
    write_header("suite.h", [next(suite.rows(each, each.plan(0))) for each in families], 0, 2)
    Path("test.c").write_text(
        '#include "suite.h"\nint main(void) { const backcheck_case *c = backcheck_cases[0];\n'
        'printf("%d %s %s", BACKCHECK_COUNT, c->inputs[0].name, c->settings[0].text); }\n'
    )
    subprocess.run(["cc", *STRICT, "test.c", "-o", "test"], check=True)
    assert subprocess.check_output(["./test"], encoding="utf-8") == f"17 größe.0 {text}"


@pytest.mark.parametrize("words", [[], ["--operation", "matmul"]], ids=["network", "operation"])
def test_a_default_header_is_under_a_megabyte(words):
    code, text = command("export", *words, "--seed", 1, "-o", "suite.h")
    assert code == 0 and "leaves out" in text
    assert 500_000 < Path("suite.h").stat().st_size < 1_000_000


def started(language, operation):
    Path(operation).mkdir()
    path = Path(operation, "adapter.js" if language == "js" else "adapter.py")
    assert command("init", language, "--operation", operation, "-o", path).code == 0
    return path


@pytest.mark.parametrize("language", ["python", pytest.param("ctypes", marks=needs_c), "kernel"])
def test_a_starter_passes_or_says_where_the_call_goes(language):
    if language == "kernel":
        pytest.importorskip("torch")
    for operation in BUILTINS:
        candidate = runpy.run_path(str(started(language, operation)))[operation]
        if operation == "layer_norm":
            assert checked(candidate, cases=8).verdict == "pass"
            continue
        with pytest.raises(backcheck.Unsupported, match=r"your calls? go"):
            candidate(candidate.family.handed(first(candidate.family).case))


@pytest.mark.parametrize("operation", sorted(BUILTINS.keys() - {"layer_norm"}))
def test_the_python_starter_passes_once_the_call_is_in(operation):
    path = started("python", operation)
    call = (
        "given = dict(locals()); from candidates.kernels import by_hand\n"
        f"    y, found = by_hand.{operation}(None, given.pop('upstream'), **given)\n"
        "    return y, *(found[name] for name in given if name in found)  # "
    )
    path.write_text(path.read_text("utf-8").replace("raise ", call), "utf-8")
    candidate = runpy.run_path(str(path))[operation]
    family = candidate.family
    examiner = Examiner(lambda case: family.read(case, candidate(family.handed(case))), family)
    assert examiner.trial(first(family)).passed


@needs_c
def test_the_c_starter_gets_indices_sizes_and_a_scalar():
    path = started("ctypes", "softmax_cross_entropy")
    body = """*output = 0;
    for (int64_t i = 0; i < n; i++, logits += v, dlogits += v) {
        double top = logits[0], total = 0;
        for (int64_t j = 0; j < v; j++) top = fmax(top, logits[j]);
        for (int64_t j = 0; j < v; j++) total += exp(logits[j] - top);
        *output += (log(total) - (logits[labels[i]] - top)) / n;
        for (int64_t j = 0; j < v; j++)
            dlogits[j] = *upstream * (exp(logits[j] - top) / total - (j == labels[i])) / n;
    }
    return 0;"""
    source = path.with_name("softmax_cross_entropy.c")
    source.write_text(source.read_text("utf-8").replace("return 1;", body), "utf-8")
    assert checked(runpy.run_path(str(path))["softmax_cross_entropy"], cases=20).verdict == "pass"


def test_a_candidates_arrays_are_row_major():
    family = family_of({"operation": "linear", "axes": {"...": 1, "i": 3, "o": 2}})
    case = first(family).case
    case.inputs["weight"] = np.asfortranarray(case.inputs["weight"])
    case.upstream = np.ones((2, 5)).T
    copy = family.handed(case)
    arrays = [*copy.inputs.values(), copy.upstream, *copy.buffers.values()]
    assert all(array.flags.c_contiguous for array in arrays)


@needs(shutil.which("node"), "Node")
def test_the_javascript_starters():
    for operation in BUILTINS:
        program = ["--", "node", started("js", operation)]
        code, text = command(
            "check", "--seed", 0, "--cases", 8 if operation == "layer_norm" else 1, *program
        )
        assert code == 0 if operation == "layer_norm" else "your call goes in" in text and code == 3


def test_init_c_says_how_to_build_and_the_list_has_everything():
    text = command("init", "c").text
    assert "libcjson-dev" in text and "cc adapter.c -o adapter -lcjson -lm" in text
    assert "init ctypes" in command("init", "c", "--operation", "linear").text
    listed = command("operations").text
    for each in BUILTINS.values():
        assert all(word in listed for word in (each.name, *each.settings))
        assert all(f"{name} [{kind.axes}]" in listed for name, kind in each.inputs.items())


@needs_c
def test_a_header_holds_the_shares_of_a_tie_to_the_whole():
    right = by_hand.make("max_pool2d", adds=True)
    rows = suite.rows(right.family, right.family.plan(0), sums=True)
    row = next(row for row in rows if len(row[1][0]) == 3 and row[0].filled and row[0].entries < 99)
    write_header("suite.h", [row], 0, 2)

    def status(candidate):
        dx = candidate(right.family.handed(row[0])).gradients["x"]
        Path("test.c").write_text(
            f'#include "suite.h"\ndouble dx[] = {{{str(dx.ravel().tolist())[1:-1]}}};\n'
            "int main(void) { return backcheck_compare(backcheck_1.expected_gradients, dx) != 0;"
            " }\n"
        )
        subprocess.run(["cc", *STRICT, "test.c", "-o", "test"], check=True)
        return subprocess.run(["./test"], capture_output=True).returncode

    assert (status(right), status(by_hand.make("max_pool2d", "every_tie_gets_all", adds=True))) == (
        0,
        1,
    )
