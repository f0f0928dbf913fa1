"""Programs and Python candidates that misbehave. This file also runs on Windows and macOS."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from io import StringIO
from itertools import count
from pathlib import Path
from unittest import mock

import pytest

import backcheck
from backcheck.cli import main
from backcheck.properties.engine.answers import Broken
from backcheck.report import EXIT_CODES
from backcheck.runners.child import Child, Silent
from backcheck.runners.remote import Remote
from candidates import faulty
from support import BACKCHECK, ENV, TESTS, checked, needs, redeclared

PROGRAM = ["--", sys.executable, "-E", TESTS / "candidates/program.py"]
WINDOWS = sys.platform == "win32"
ABORTED = "exited with status" if WINDOWS else "SIGABRT"
posix = pytest.mark.skipif(WINDOWS, reason="needs POSIX signals, or a POSIX shell")


def command(*words):
    """The exit code and both outputs. It runs in this process, which saves loading NumPy."""
    with (
        mock.patch("signal.signal"),
        mock.patch.dict(os.environ, PYTHONPATH=str(TESTS)),
        redirect_stdout(StringIO()) as out,
        redirect_stderr(StringIO()) as err,
        pytest.raises(SystemExit) as ending,
    ):
        main(list(map(str, words)))
    return ending.value.code, out.getvalue(), err.getvalue()


def check(*words):
    code, out, err = command("check", "--json", "-", *words)
    assert out, err
    report = json.loads(out)
    assert code == EXIT_CODES[report["verdict"]]
    return report


def misuse(*words):
    code, out, err = command(*words)
    assert (code, out, err.count("\n")) == (2, "", 1), err
    return err


def started():
    return Path("pids").read_text().split()


def await_start():
    while not (Path("pids").exists() and started()):
        time.sleep(0.05)


def is_running(pid):
    if WINDOWS:
        import _winapi as api

        try:
            return (
                api.WaitForSingleObject(api.OpenProcess(api.SYNCHRONIZE, False, int(pid)), 0) != 0
            )
        except OSError:
            return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout.strip()
    return state[:1] not in (b"", b"Z")


def none_survive():
    deadline = time.monotonic() + 5
    while any(map(is_running, started())):
        if time.monotonic() > deadline:
            return False
    return True


@pytest.mark.parametrize("mode", ["right", "chatty"])
def test_a_correct_program_passes_whatever_it_logs(mode):
    report = check("--seed", 0, *PROGRAM, mode)
    assert (report["verdict"], report["cases"]) == ("pass", 200) and report["resolution"] < 1e-14


def test_large_requests_and_replies_do_not_block():
    report = check("--sizes", "200,150", "--batch", 2, "--cases", 2, *PROGRAM, "chatty")
    assert report["verdict"] == "pass"


def test_a_child_that_reads_nothing_cannot_block_a_request():
    child = Child([sys.executable, "-c", "import time; time.sleep(600)"])
    child.start()
    with pytest.raises(Silent, match="no reply within"):
        child.exchange(bytes(2**22), lambda: None, 0.1)
    child.stop()


@pytest.mark.parametrize(
    "mode, equation, words",
    [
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
def test_each_misbehaviour_has_its_failure(mode, equation, words, monkeypatch):
    monkeypatch.setattr("backcheck.runners.process._SECOND_THOUGHTS", 0.05)
    [failure] = check("--seed", 0, "--cases", 20, *PROGRAM, mode)["failures"]
    assert failure["equation"] == equation and words in failure["message"]
    assert backcheck.Case.from_dict(failure["case"]).sizes == [1, 1]


def test_a_death_is_told_with_its_signal_its_last_words_and_its_smallest_case():
    [failure] = check("--seed", 0, "--cases", 20, *PROGRAM, "abort")["failures"]
    assert failure["equation"] == "crash"
    assert backcheck.Case.from_dict(failure["case"]).sizes == [1, 1]
    for words in (ABORTED, "| last words\n", "3 samples"):
        assert words in failure["message"]


def test_a_program_that_always_hangs_is_asked_four_times():
    [failure] = check("--timeout", 0.5, *PROGRAM, "hang")["failures"]
    assert failure["equation"] == "timeout" and len(started()) <= 2 * 4 and none_survive()


def test_an_endless_line_is_a_timeout():
    assert check("--timeout", 0.3, *PROGRAM, "flood")["failures"][0]["equation"] == "timeout"


@pytest.mark.parametrize("mode, code", [("exit", 1), ("lingers", 0)])
def test_no_process_is_left_behind(mode, code):
    assert command("check", "--cases", 5, "--timeout", 1, *PROGRAM, mode)[0] == code
    assert none_survive()


@pytest.mark.skipif(not WINDOWS, reason="only a job object outlasts its owner's sudden end")
def test_no_process_is_left_after_a_kill():
    run = subprocess.Popen([*BACKCHECK, "check", *PROGRAM, "hang"])
    await_start()
    run.kill()
    run.wait()
    assert none_survive()


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_no_process_is_left_after_an_interrupt(number):
    def default_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    run = subprocess.Popen(
        [*BACKCHECK, "check", *PROGRAM, "hang"],
        stderr=subprocess.PIPE,
        preexec_fn=default_interrupt,
    )
    await_start()
    run.send_signal(number)
    assert b"Traceback" not in run.communicate(timeout=30)[1]
    assert run.returncode == 128 + number and none_survive()


def test_a_program_that_declines_everything_is_inconclusive():
    report = check(*PROGRAM, "unsupported")
    assert (report["verdict"], report["cases"], report["declined"]) == ("inconclusive", 0, 200)


@pytest.mark.parametrize(
    "mode, words", [("mute", "flushing"), ("later", "version 2"), ("misdeclared", "'dtype'")]
)
def test_a_bad_first_line_is_misuse(mode, words, monkeypatch):
    if mode == "mute":
        monkeypatch.setattr("backcheck.runners.process._TO_DECLARE", 0)
    assert words in misuse("check", "--timeout", 0.2, *PROGRAM, mode)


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
        ("sum(range(10**12))", ["timeout"]),  # in C, and holding the interpreter's lock
        ("return None", ["shape"]),
    ],
)
def test_python_candidates_cannot_harm_the_command(statement, equations):
    write_candidate(statement)
    timeout = 0.2 if equations == ["timeout"] else 10
    report = check("mine.py:mine", "--cases", 10, "--timeout", timeout, "--no-corpus")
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
    handlers = list(map(signal.getsignal, signal.valid_signals()))
    [failure] = checked(redeclared(faulty.make(None), function), timeout=0.1).failures
    assert failure.equation == equation and words in failure.message
    assert list(map(signal.getsignal, signal.valid_signals())) == handlers
    assert WINDOWS or signal.getitimer(signal.ITIMER_REAL) == (0, 0)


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
    [failure] = check("--timeout", 0.3, *PROGRAM, "id")["failures"]
    assert failure["equation"] == "timeout" and "\"id\": 'first'" in failure["message"]


def test_a_closed_or_full_output_changes_no_verdict():
    words = [*BACKCHECK, "check", "--cases", "5", "--junit", "out.xml", *PROGRAM, "right"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as closed:
        closed.stdout.close()
        assert (closed.stderr.read(), closed.wait()) == (b"", 0) and Path("out.xml").exists()
    if sys.platform == "linux":
        with open("/dev/full", "wb") as device:
            full = subprocess.run(words, stdout=device, stderr=subprocess.PIPE)
        assert (full.returncode, full.stderr.count(b"\n")) == (2, 1)


def test_an_error_at_the_end_of_the_input_is_a_crash():
    [failure] = check("--cases", 5, *PROGRAM, "leaks")["failures"]
    assert failure["equation"] == "crash" and "status 1" in failure["message"]
    assert "| 64 bytes leaked" in failure["message"]
    assert command("record", "--cases", 5, "-o", "kept", *PROGRAM, "leaks")[0] == 1
    assert not Path("kept").exists()
    write_candidate("import atexit; atexit.register(os.abort)")
    [failure] = check("mine.py:mine", "--cases", 5)["failures"]
    assert ABORTED in failure["message"]


@posix
@pytest.mark.parametrize(
    "closing, mode, code",
    [(">&-", "right", 0), ("2>&-", "later", 2), ("<&- >&- 2>&-", "right", 0), (">&-", "shape", 1)],
)
def test_closed_streams_change_no_verdict(closing, mode, code):
    line = shlex.join(map(str, [*BACKCHECK, "check", "--cases", 5, *PROGRAM, mode]))
    done = subprocess.run(f"{line} {closing}", shell=True, capture_output=True)
    assert done.returncode == code and b"Traceback" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_running_out_of_memory_is_no_verdict():
    write_candidate("pass")
    words = [*BACKCHECK, "check", "mine.py:mine", "--sizes", "7000,7000", "--batch", "64"]
    done = subprocess.run(f"ulimit -v 700000; {shlex.join(words)}", shell=True, stderr=-1, env=ENV)
    assert done.returncode == 2 and b"out of memory" in done.stderr and b"Trace" not in done.stderr


def test_a_fault_of_our_own_is_no_verdict(monkeypatch):
    monkeypatch.setattr("backcheck.commands.export", None)
    assert command("export", "-o", "-")[0] == 3


def test_any_seed_can_be_stored():
    assert command("export", "--seed", 2**64, "--cases", 1, "-o", "suite")[0] == 0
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


OPERATION = """
import os, time, backcheck

def note(*words):
    with open("calls", "a") as calls:
        print(*words, file=calls)

def plain(x):
    note("plain")
    {plain}
    return x * x

@backcheck.candidate(operation=plain, inputs=dict(x="d"), axes=dict(d=[1, 2]))
def mine(case):
    x = case.inputs["x"]
    note("mine", len(x))
    {mine}
    return backcheck.Result(outputs=x * x, gradients=dict(x=2 * x * case.upstream))
"""


def write_operation(plain="pass", mine="pass"):
    Path("mine.py").write_text(OPERATION.format(plain=plain, mine=mine))


@pytest.mark.parametrize("act, equation", [("os.abort()", "crash"), ("time.sleep(600)", "timeout")])
def test_the_plain_version_is_recorded_again_after_a_restart(act, equation, monkeypatch):
    monkeypatch.setattr("backcheck.properties.engine.trials.MAX_RESTARTS", 2)
    write_operation(mine=f"len(x) == 2 and {act}")
    timeout = 1 if equation == "timeout" else 10
    [failure] = check("mine.py", "--cases", 12, "--seed", 0, "--timeout", timeout)["failures"]
    assert failure["equation"] == equation and failure["case"]["inputs"]["x"]["shape"] == [2]
    before, _, after = Path("calls").read_text().partition("mine 2\n")
    assert "plain" in before and after.startswith("plain") and "mine" in after


@pytest.mark.parametrize(
    "act, words",
    [
        ("raise ValueError('no\\nway')", "raised ValueError: no, on x"),
        ("os.abort()", ABORTED),
        ("time.sleep(600)", "no reply within 1 s"),
    ],
    ids=["raises", "dies", "hangs"],
)
def test_a_plain_version_that_gives_nothing_is_misuse(act, words):
    write_operation(plain=act)
    assert words in misuse("check", "mine.py", "--timeout", 1)
    assert "raise" in act or Path("calls").read_text() == "plain\n"


def test_a_cross_check_that_ends_the_worker_is_no_opinion_and_is_not_repeated():
    request = mock.Mock(side_effect=Broken("crash", "It was killed."))
    remote = Remote(request, foreign=True)
    assert [remote.second_opinion(None, ["x"], wide) for wide in (True, False)] == [None, None]
    assert request.call_count == 1


KERNEL = """
import torch, backcheck

def plain(x, w):
    return torch.logcumsumexp(x, 0) * w  # a step that only PyTorch can differentiate

def doubling(x, w):
    return plain(x, 2 * w - w.detach())

mine = backcheck.kernel(doubling, plain, inputs=dict(x="d", w="d"), axes=dict(d=[1, 3]))
"""


@needs(find_spec("torch"), "PyTorch")
def test_a_pytorch_plain_version_is_recorded_in_the_worker():
    Path("mine.py").write_text(KERNEL)
    report = check("mine.py", "--cases", 6, "--seed", 0)
    [failure] = report["failures"]
    assert failure["inputs"] == ["w"] and failure["cause"]["factor"] == 2
    assert report["features"] == {"x": "pass", "w": "fail"}
