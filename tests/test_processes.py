"""Programs and Python candidates that misbehave."""

import shlex
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest

import backcheck
from candidates import faulty
from support import BACKCHECK, ENV, TESTS, checked, cli, cli_report, misuse, redeclared

PROGRAM = ["--", sys.executable, "-E", TESTS / "candidates/program.py"]


def started():
    return Path("pids").read_text().split()


def none_survive():
    time.sleep(0.3)
    states = subprocess.run(
        ["ps", "-o", "stat=", "-p", ",".join(started())], capture_output=True, text=True
    )
    return all(state.startswith("Z") for state in states.stdout.split())


@pytest.mark.parametrize("mode", ["right", "chatty"])
def test_a_correct_program_passes_whatever_it_logs(mode):
    report = cli_report("check", "--seed", 0, *PROGRAM, mode)
    assert (report["verdict"], report["cases"]) == ("pass", 200) and report["resolution"] < 1e-14


def test_large_requests_and_replies_do_not_block():
    assert (
        cli_report("check", "--sizes", "400,300", "--batch", 2, "--cases", 2, *PROGRAM, "chatty")[
            "verdict"
        ]
        == "pass"
    )


@pytest.mark.parametrize(
    "mode, equation, words",
    [
        ("abort", "crash", "SIGABRT"),
        ("abort", "crash", "| last words"),
        ("abort", "crash", "3 samples"),
        ("error", "crash", "<b>\\x1b[31mno</b>"),
        ("shape", "shape", "biases of layer 1"),
        ("surrogate", "crash", "no \\ud800"),
        ("typo", "shape", "nearest is 'outputs'"),
        ("garbled", "shape", "not one line of JSON"),
        ("null", "non_finite", "null"),
        ("null_loss", "non_finite", "loss"),
        ("nan", "non_finite", "loss"),
        ("overflow", "non_finite", "loss"),
    ],
)
def test_each_misbehaviour_has_its_failure(mode, equation, words):
    [failure] = cli_report("check", "--seed", 0, "--cases", 20, *PROGRAM, mode)["failures"]
    assert failure["equation"] == equation and words in failure["message"]
    assert backcheck.Case.from_dict(failure["case"]).sizes == [1, 1]


def test_a_program_that_always_hangs_is_asked_four_times():
    [failure] = cli_report("check", "--timeout", 0.5, *PROGRAM, "hang")["failures"]
    assert failure["equation"] == "timeout" and len(started()) <= 2 * 4 and none_survive()


def test_an_endless_line_is_a_timeout():
    assert (
        cli_report("check", "--timeout", 0.3, *PROGRAM, "flood")["failures"][0]["equation"]
        == "timeout"
    )


@pytest.mark.parametrize("mode, code", [("exit", 1), ("lingers", 0)])
def test_no_process_is_left_behind(mode, code):
    assert (
        cli("check", "--cases", 5, "--timeout", 1, *PROGRAM, mode).returncode == code
        and none_survive()
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_no_process_is_left_after_an_interrupt(number):
    def default_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    run = subprocess.Popen(
        [*BACKCHECK, "check", *PROGRAM, "hang"],
        stderr=subprocess.PIPE,
        preexec_fn=default_interrupt,
    )
    while not (Path("pids").exists() and started()):
        time.sleep(0.05)
    run.send_signal(number)
    assert b"Traceback" not in run.communicate(timeout=30)[1]
    assert run.returncode == 128 + number and none_survive()


def test_a_program_that_declines_everything_is_inconclusive():
    report = cli_report("check", *PROGRAM, "unsupported")
    assert (report["verdict"], report["cases"], report["declined"]) == ("inconclusive", 0, 200)


@pytest.mark.parametrize(
    "mode, words", [("mute", "flushing"), ("later", "version 2"), ("misdeclared", "'dtype'")]
)
def test_a_bad_first_line_is_misuse(mode, words):
    assert words in misuse("check", "--timeout", 1, *PROGRAM, mode)


def write_candidate(statement):
    Path("mine.py").write_text(
        "import ctypes, os, sys, backcheck\n"
        "from candidates import faulty\n"
        "print('importing'); right = faulty.make(None)\n"
        "@backcheck.candidate(activations=['tanh'], losses=['huber'])\n"
        f"def mine(case):\n    {statement}\n    return right(case)\n"
    )


@pytest.mark.parametrize(
    "statement, equations",
    [
        ("print('{'); os.write(1, b'\\xff'); os.system('echo out'); sys.stdin.read()", []),
        ("1 / 0", ["crash"]),
        ("sys.exit(0)", ["crash"]),
        ("os._exit(0)", ["crash"]),
        ("ctypes.string_at(0)", ["crash"]),
        ("ctypes.PyDLL(None).sleep(600)", ["timeout"]),
        ("return None", ["shape"]),
    ],
)
def test_python_candidates_cannot_harm_the_command(statement, equations):
    write_candidate(statement)
    report = cli_report("check", "mine.py:mine", "--cases", 10, "--timeout", 1, "--no-corpus")
    assert [failure["equation"] for failure in report["failures"]] == equations
    assert [path.name for path in Path().iterdir()] == ["mine.py"]


def spin(case):
    while True:
        try:
            time.sleep(1)
        except Exception:
            continue


@pytest.mark.parametrize(
    "function, equation, words",
    [(spin, "timeout", "in spin"), (lambda case: sys.exit(3), "crash", "SystemExit: 3")],
)
def test_hangs_and_exits_in_this_process(function, equation, words):
    handler = signal.getsignal(signal.SIGALRM)
    [failure] = checked(redeclared(faulty.make(None), function), timeout=0.1).failures
    assert failure.equation == equation and words in failure.message
    assert signal.getsignal(signal.SIGALRM) == handler and signal.getitimer(signal.ITIMER_REAL) == (
        0,
        0,
    )


@pytest.mark.parametrize(
    "words, expected",
    [
        (["check"], "target"),
        (["chek"], "chek"),
        (["check", "absent.py"], "absent.py: no such file"),
        (["check", "absent:mine"], "No module named 'absent'"),
        (["check", "mine.py:mien"], "nearest is 'mine'"),
        (["check", "mine.py:os"], "not a candidate"),
        (["check", "mine.py"], "right, mine"),
        (["check", "broken.py"], "line 2: importing it raised ZeroDivisionError"),
        (["check", "--", "./absent"], "cannot run ./absent"),
        (["check", "mine:mine", "--cases", "0"], "cases"),
        (["check", "mine:mine", "--seed", "-1"], "seed"),
        (["check", "mine:mine", "--timeout", "nan"], "timeout"),
        (["check", "mine:mine", "--sizes", "3,x"], "784,128,10"),
        (["check", "mine:mine", "--sizes", "100000,100000"], "past the limit"),
        (["check", "mine:mine", "--batch", "1000000000"], "past the limit"),
        (["check", "mine:mine", "--shard", "5/4"], "shard"),
        (["check", "mine.py:mine", "--json", "out", "--html", "out"], "uses it"),
        (["export", "-o", "suite", "--losses", "hubr"], "nearest is 'huber'"),
        (["init", "pyton"], "nearest is 'python'"),
    ],
)
def test_misuse_is_one_line(words, expected):
    write_candidate("pass")
    Path("broken.py").write_text("\n1 / 0")
    assert expected in misuse(*words)


def test_a_reply_with_another_id_is_pointed_out():
    [failure] = cli_report("check", "--timeout", 0.3, *PROGRAM, "id")["failures"]
    assert failure["equation"] == "timeout" and "\"id\": 'first'" in failure["message"]


def test_a_closed_or_full_output_changes_no_verdict():
    command = shlex.join(map(str, [*BACKCHECK, "check", "--junit", "out.xml", *PROGRAM, "right"]))
    closed = subprocess.run(["bash", "-o", "pipefail", "-c", f"{command} | true"], stderr=-1)
    assert (closed.returncode, closed.stderr) == (0, b"") and Path("out.xml").exists()
    if Path("/dev/full").exists():
        full = subprocess.run(f"{command} >/dev/full", shell=True, stderr=-1)
        assert (full.returncode, full.stderr.count(b"\n")) == (2, 1)


def test_an_error_at_the_end_of_the_input_is_a_crash():
    [failure] = cli_report("check", "--cases", 5, *PROGRAM, "leaks")["failures"]
    assert failure["equation"] == "crash" and "status 1" in failure["message"]
    assert "| 64 bytes leaked" in failure["message"]
    assert cli("record", "--cases", 5, "-o", "kept", *PROGRAM, "leaks").returncode == 1
    assert not Path("kept").exists()
    write_candidate("import atexit; atexit.register(os.abort)")
    [failure] = cli_report("check", "mine.py:mine", "--cases", 5)["failures"]
    assert "SIGABRT" in failure["message"]


@pytest.mark.parametrize("closing", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams_change_no_verdict(closing):
    for mode, code in (("right", 0), ("shape", 1), ("later", 2)):
        command = shlex.join(map(str, [*BACKCHECK, "check", "--cases", 5, *PROGRAM, mode]))
        done = subprocess.run(f"{command} {closing}", shell=True, capture_output=True)
        assert done.returncode == code and b"Traceback" not in done.stderr


def test_running_out_of_memory_is_no_verdict():
    write_candidate("pass")
    words = [*BACKCHECK, "check", "mine.py:mine", "--sizes", "7000,7000", "--batch", "64"]
    done = subprocess.run(f"ulimit -v 700000; {shlex.join(words)}", shell=True, stderr=-1, env=ENV)
    assert done.returncode == 2 and b"out of memory" in done.stderr and b"Trace" not in done.stderr


def test_a_fault_of_our_own_is_no_verdict():
    script = "import backcheck.cli, backcheck.commands as c; c.export = None; backcheck.cli.main()"
    assert (
        subprocess.run([sys.executable, "-c", script, "export", "-o", "-"], stderr=-3).returncode
        == 3
    )


def test_any_seed_can_be_stored():
    assert cli("export", "--seed", 2**64, "--cases", 1, "-o", "suite").returncode == 0
    assert f'"seed":{2**64},' in Path("suite").read_text()


def test_the_default_timeout_allows_for_compiling(monkeypatch):
    monkeypatch.setattr("backcheck.runners.patience.USUAL", 0.2)

    def slow_at(number):
        right, calls = faulty.make(None, activations=["tanh"], losses=["huber"]), count(1)
        return redeclared(
            right, lambda case: time.sleep(0.4 * (next(calls) == number)) or right(case)
        )

    assert checked(slow_at(1), cases=5).verdict == "pass"
    assert checked(slow_at(2), cases=5).failures[0].equation == "timeout"
    assert checked(slow_at(1), cases=5, timeout=0.2).failures[0].equation == "timeout"
