"""Seeds, the corpus, suites, baselines, shards and pytest."""

import json
import os
import re
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import pytest

import backcheck
from candidates import faulty
from support import (
    BACKCHECK,
    CASE,
    EXAMPLES,
    TESTS,
    checked,
    cli,
    cli_report,
    misuse,
    needs,
    redeclared,
)

NETWORK, FAULTY = EXAMPLES / "numpy_network.py", EXAMPLES / "numpy_faulty.py"
CLANG = shutil.which("clang-19") or shutil.which("clang")  # before 17 it keeps a test of the bits
PLAIN = {"activations": ["identity"], "losses": ["squared_error"]}

LOGGING = """
import hashlib, json, backcheck
from candidates import faulty
right = faulty.make(None, activations={"tanh", "relu", "elu"}, losses={"huber", "hinge"})

def log(case):
    with open("seen", "a") as seen:
        print(hashlib.sha1(json.dumps(case.to_dict()).encode()).hexdigest(), file=seen)
    return right(case)

mine = backcheck.candidate(**right.declaration.given)(log)
"""


def cases_seen(*words, prelude="", env=None):
    Path("mine.py").write_text(prelude + LOGGING)
    assert cli("check", "mine.py:mine", "--cases", 40, *words, env=env).returncode == 0
    seen = Path("seen").read_text().split()
    Path("seen").unlink()
    return seen


def test_one_seed_gives_one_run_whatever_is_imported():
    first = cases_seen("--seed", 5, env={"CI": "true", "PYTHONHASHSEED": "1"})
    prelude = "import hypothesis, random, scipy, numpy; numpy.random.seed(1); ODD = 0.123456\n"
    assert first == cases_seen("--seed", 5, prelude=prelude, env={"CI": "", "PYTHONHASHSEED": "2"})
    assert not set(first) & set(cases_seen("--seed", 6))


def test_shards_are_exactly_the_whole_run():
    shards = [seen for i in (1, 2, 3) for seen in cases_seen("--seed", 5, "--shard", f"{i}/3")]
    assert sorted(shards) == sorted(cases_seen("--seed", 5))


def test_the_printed_command_repeats_a_timed_run():
    report = cli_report("check", NETWORK, "--time", 1.5)
    again = cli_report(*report["repeat"].split()[1:])
    assert report["cases"] > 10 and (again["cases"], again["resolution"]) == (
        report["cases"],
        report["resolution"],
    )


def test_the_hosts_settings_are_left_alone():
    script = """
import random, sys, numpy as np, backcheck
from candidates import faulty
state = lambda: (
    np.geterr(), np.get_printoptions(), np.random.get_state()[1].tobytes(), random.getstate()
)
before = state()
backcheck.check(faulty.make(None), corpus=None)
assert state() == before and not {"hypothesis", "torch", "jax"} & set(sys.modules)
"""
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": str(TESTS)}
    )
    assert not list(Path().iterdir())


@pytest.mark.parametrize("fault", ["hidden_scratch_holds_16", "stale_weights_cached_by_shape"])
def test_a_bug_is_found_saved_fixed_brought_back_and_caught_by_the_corpus(fault):
    def version(name):
        candidate = faulty.make(name, **PLAIN)
        candidate.__name__ = "mine"
        return candidate

    [found] = checked(version(fault), corpus="corpus").failures
    assert backcheck.Case.load(found.saved).to_dict() == found.case.to_dict()
    fixed = checked(version(None), corpus="corpus")
    assert (fixed.verdict, fixed.replayed) == ("pass", 1)
    too_small = {"cases": 1, "sizes": [1, 1]}
    assert checked(version(fault), **too_small).verdict != "fail"
    [again] = checked(version(fault), corpus="corpus", **too_small).failures
    assert again.equation == found.equation
    assert Path(found.saved).exists()


def test_eight_parallel_runs_lose_and_corrupt_nothing():
    command = [*BACKCHECK, "check", "mine.py:mine", "--json", "-", "--cases", "20"]
    source = (
        "import os, backcheck\nfrom candidates import faulty\n"
        "mine = faulty.make(list(faulty.CATALOGUE)[int(os.environ['N']) % 4 + 16])\n"
    )
    Path("mine.py").write_text(source)
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    runs = [
        subprocess.Popen(command, stdout=-1, stderr=-3, env=environment | {"N": str(n)})
        for n in range(8)
    ]
    failures = [failure for run in runs for failure in json.loads(run.communicate()[0])["failures"]]
    assert len(failures) >= 8 and {f["saved"] for f in failures} == set(
        map(str, Path(".backcheck/mine").iterdir())
    )
    assert all(backcheck.Case.load(f["saved"]).to_dict() == f["case"] for f in failures)


def test_a_run_killed_while_writing_corrupts_nothing():
    saved = Path(cli_report("check", FAULTY)["failures"][0]["saved"])
    before = saved.read_bytes()
    dying = (
        "import os, backcheck.cli\n"
        "os.fsync = lambda fd: (os.truncate(fd, 9), os.kill(os.getpid(), 9))\n"
        "backcheck.cli.main()"
    )
    assert subprocess.run([sys.executable, "-c", dying, "check", FAULTY]).returncode == -9
    assert saved.read_bytes() == before
    assert cli_report("check", NETWORK)["replayed"] == 1


def test_a_damaged_or_foreign_corpus_file_is_named_and_kept():
    path = Path(".backcheck/network/case.json")
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(CASE))
    assert str(path) in cli_report("check", NETWORK)["notes"][0]
    path.write_text(json.dumps(CASE)[:40])
    assert f"{path}: line 1" in misuse("check", NETWORK) and path.exists()


def test_an_unwritable_corpus_does_not_hide_the_verdict():
    Path("file").touch()
    report = cli_report("check", FAULTY, "--corpus", "file/corpus")
    assert report["verdict"] == "fail" and "could not be saved" in report["notes"][0]


def test_suites():
    assert cli("export", FAULTY, "-o", "suite.jsonl", "--seed", 1, "--cases", 30).returncode == 0
    assert cli_report("check", NETWORK, "--suite", "suite.jsonl", "--no-corpus")["cases"] == 30
    assert cli_report("check", FAULTY, "--suite", "suite.jsonl", "--no-corpus")["verdict"] == "fail"

    header, first, *rest = Path("suite.jsonl").read_text().splitlines()
    edited = json.loads(first)
    edited["expected"]["biases"][0][0] += 1e-6
    Path("edited.jsonl").write_text("\n".join([header, json.dumps(edited), *rest]))
    assert (
        "stored tolerance"
        in cli_report("check", NETWORK, "--suite", "edited.jsonl")["failures"][0]["message"]
    )

    assert cli("export", "-o", "other.jsonl", "--dtype", "float16", "--cases", 3).returncode == 0
    assert "outside the candidate's declared dtype" in misuse(
        "check", NETWORK, "--suite", "other.jsonl"
    )


@needs(shutil.which("gcc"), "gcc")
def test_a_c_program_with_only_the_header():
    words = ["--activations", "tanh", "--losses", "half_squared_error", "--dtype", "float32"]
    assert (
        cli(
            "export", *words, "--format", "c", "-o", "suite.h", "--cases", 60, "--seed", 1
        ).returncode
        == 0
    )
    for factor, code in (("1", 0), ("1.0001f", 1), ("NAN", 1)):
        flags = [
            "-std=c99",
            "-pedantic",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-I.",
            f"-DFACTOR={factor}",
        ]
        subprocess.run(["gcc", *flags, TESTS / "candidates/with_header.c", "-lm"], check=True)
        assert subprocess.run(["./a.out"], capture_output=True).returncode == code


@needs(CLANG, "clang")
@pytest.mark.parametrize("number, compare", [("double", ""), ("float", "_float")])
def test_the_header_fails_a_nan_under_fast_math(number, compare):
    cli("export", "--cases", 1, "-o", "suite.h")
    Path("main.c").write_text(
        f"""#include <stdlib.h>
        #include "suite.h"
        int main(int argc, char **argv) {{
            {number} got = strtod(argv[argc - 1], NULL) * (argc - 1);
            double expected = 1, tolerance = 0.5;
            backcheck_band band = {{"loss", 0, 1, &expected, &tolerance}};
            return backcheck_compare{compare}(&band, &got);
        }}"""
    )
    subprocess.run([CLANG, "-O2", "-ffast-math", "main.c"], check=True)
    codes = [subprocess.run(["./a.out", got], stderr=-3).returncode for got in ("1", "nan", "inf")]
    assert codes == [0, 1, 1]


def test_one_changed_bit_fails_a_baseline():
    Path("mine.py").write_text(
        "import os, numpy as np, backcheck\nfrom candidates import faulty\n"
        "right = faulty.make(None, 'float32')\n"
        "@backcheck.candidate(activations=['tanh'], losses=['huber'], dtype='float32')\n"
        "def mine(case):\n"
        "    result = right(case)\n"
        "    bits = int(os.environ.get('BITS', 0)) * (len(case.x) == 33)\n"
        "    result.biases[0][:1].view(np.int32)[0] += bits\n"
        "    return result\n"
    )
    words = ["mine.py:mine", "--baseline", "baseline.jsonl", "--no-corpus"]
    assert cli("record", "mine.py:mine", "-o", "baseline.jsonl", "--seed", 1).returncode == 0
    assert cli_report("check", *words)["verdict"] == "pass"
    [failure] = cli_report("check", *words, env={"BITS": "1"})["failures"]
    assert (failure["equation"], failure["layer"]) == ("baseline", 1)
    assert all(
        text in failure["message"]
        for text in ("1 rounding unit ", "still correct", "db[1][1]", "the truth")
    )
    failure = cli_report("check", *words, env={"BITS": "1000000"})["failures"][-1]
    assert "are wrong" in failure["message"] and "farther from" in failure["message"]


def test_wrong_code_is_not_recorded():
    old = (TESTS / "samples/baseline-1.jsonl").read_text()
    Path("baseline.jsonl").write_text(old)
    assert cli("record", FAULTY, "-o", "baseline.jsonl").returncode == 1
    assert [path.read_text() for path in Path().iterdir()] == [old]


@pytest.mark.parametrize(
    "words, counts", [([NETWORK], "00"), ([FAULTY], "20"), ([NETWORK, "--cases", 1], "01")]
)
def test_junit(words, counts):
    cli("check", *words, "--junit", "out/report.xml")
    suite = ElementTree.parse("out/report.xml").find("testsuite")
    assert suite.get("failures") + suite.get("errors") == counts


def test_under_pytest(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    pytester.makepyfile(
        """
        import pytest, backcheck
        from candidates import faulty
        mine = faulty.make("huber_no_abs", activations=["tanh", "relu"], losses=["huber", "hinge"])

        def test_plain():
            backcheck.check(mine)

        @pytest.mark.parametrize("feature", backcheck.features(mine, xfail=["huber"]))
        def test_feature(feature):
            report = backcheck.check(mine, only=feature)
            assert (report.cases, report.seed) == (30, 7)
        """
    )
    result = pytester.runpytest_subprocess(
        "-n", "2", "--backcheck-cases", "30", "--backcheck-seed", "7"
    )
    result.assert_outcomes(passed=3, failed=1, xfailed=1)
    output = result.stdout.str()
    assert "(huber_no_abs)" in output and "--backcheck-seed 7" in output and "api.py" not in output


def test_a_failure_survives_pickling():
    import pickle

    with pytest.raises(backcheck.Failure) as caught:
        backcheck.check(redeclared(faulty.make("sign_reversed", **PLAIN)), corpus=None, cases=5)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_long_search_that_is_cancelled_has_saved_its_faults():
    inner, calls = faulty.make("sign_reversed", **PLAIN), count()

    def cancelled(case):
        if next(calls) > 600:
            raise KeyboardInterrupt
        return inner(case)

    with pytest.raises(KeyboardInterrupt):
        checked(redeclared(inner, cancelled), cases=10**6, corpus="corpus")
    assert len(list(Path("corpus").rglob("*.json"))) == 1


def test_a_baseline_may_be_run_in_part():
    cli("record", NETWORK, "-o", "baseline.jsonl", "--cases", 20, "--seed", 1)
    report = cli_report("check", NETWORK, "--baseline", "baseline.jsonl", "--cases", 15)
    assert "Only 15 of the" in report["notes"][0]


def test_shards_have_their_own_names_in_junit():
    for i in (1, 2):
        cli("check", NETWORK, "--cases", 20, "--shard", f"{i}/2", "--junit", f"{i}.xml")
    tests = [test for i in (1, 2) for test in ElementTree.parse(f"{i}.xml").iter("testcase")]
    assert len({(test.get("classname"), test.get("name")) for test in tests}) == len(tests) > 2


def test_the_pytest_command_repeats_from_a_subfolder(monkeypatch):
    Path("pytest.ini").touch()
    Path("tests").mkdir()
    Path("tests/test_mine.py").write_text(
        "import backcheck\nfrom candidates import faulty\ndef test_mine():\n"
        "    backcheck.check(faulty.make('sign_reversed'), cases=3, corpus=None)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(TESTS))

    def run(*words):
        return subprocess.run([sys.executable, "-m", *words], cwd="tests", stdout=-1, text=True)

    command = re.search(r"\$ (pytest .*)", run("pytest").stdout)[1]
    assert "1 failed" in run(*command.split()).stdout
