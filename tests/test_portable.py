"""Windows, for real or by taking away what it lacks."""

import io
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import backcheck
from backcheck.repeat import quoted_for_windows
from backcheck.runners.alarm import Late, alarm
from support import BACKCHECK, EXAMPLES, checked

# SIGKILL and killpg are left, to stand for the job object that only Windows has.
SITECUSTOMIZE = """
import _signal, os, select, sys

assert "signal" not in sys.modules
lacking = {
    _signal: "SIGHUP SIGALRM SIGPIPE SIGQUIT alarm setitimer getitimer pthread_kill",
    os: "chown fchmod fchown fork getuid mkfifo set_blocking setsid O_NONBLOCK",
    select: "poll epoll kqueue",
}
for module, names in lacking.items():
    for name in names.split():
        vars(module).pop(name, None)

def only_for_sockets(*arguments):
    raise OSError("not a socket")

select.select = only_for_sockets
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
"""


def on_windows(*words):
    """With an error for any file that is opened in the locale's encoding, which is cp1252 there."""
    Path("site").mkdir(exist_ok=True)
    Path("site/sitecustomize.py").write_text(SITECUSTOMIZE)
    changes = {
        "PYTHONPATH": str(Path("site").resolve()),
        "PYTHONIOENCODING": "cp1252",
        "PYTHONWARNDEFAULTENCODING": "1",
        "PYTHONWARNINGS": "error::EncodingWarning",
    }
    done = subprocess.run(
        [*BACKCHECK, *map(str, words)],
        env=os.environ | changes,
        capture_output=True,
        encoding="cp1252",
        timeout=120,
    )
    assert done.stderr == ""
    return done.returncode, done.stdout


def test_a_fault_is_diagnosed_saved_and_explained():
    source = (EXAMPLES / "numpy_faulty.py").read_text("utf-8")
    Path("δ.py").write_text(f"{source}\nprint('δ')", "utf-8")
    outputs = ["--html", "page.html", "--junit", "report.xml", "--json", "report.json"]
    code, printed = on_windows("check", "δ.py", "--cases", 10, "--seed", 0, *outputs)
    assert code == 1 and "delta[k,j] = f'(q[k,j])" in printed
    assert "δ[k,j]" in Path("page.html").read_text("utf-8")
    [saved] = Path(".backcheck").glob("*/*.json")
    code, printed = on_windows("explain", saved, "δ.py")
    assert code == 1 and "WRONG" in printed


def test_a_starter_is_written_and_its_baseline_replaced():
    assert on_windows("init", "python", "-o", "δ.py")[1].startswith("Wrote \\u03b4.py.")
    Path("baseline").touch()
    assert on_windows("record", "δ.py", "--cases", 5, "-o", "baseline")[0] == 0
    assert Path("baseline").stat().st_size


def test_a_report_prints_on_a_stream_that_lacks_its_symbols(monkeypatch):
    @backcheck.candidate(activations=["tanh"], losses=["huber"])
    def declining(case):
        raise backcheck.Unsupported("no δ")

    report = checked(declining, cases=2)
    assert "no δ" in str(report)
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    print(report, report.verbose(), backcheck.Failure(report), flush=True)
    assert stream.buffer.getvalue().count(b"no delta") == 3


@pytest.mark.parametrize(
    "word, expected",
    [
        ("tests/mine.py:mine", "tests/mine.py:mine"),
        ("784,128,10", '"784,128,10"'),
        ("", '""'),
        (r"C:\My work\it's.py", '"C:\\My work\\it\'s.py"'),
        ("corpus\\", r'"corpus\\"'),
        (r"a\"b", r'"a\\\"b"'),
    ],
)
def test_words_are_quoted_for_cmd(word, expected):
    assert quoted_for_windows(word) == expected


def test_a_call_is_timed_without_a_timer_signal(monkeypatch):
    monkeypatch.delattr("signal.setitimer", raising=False)
    handler, deadline = signal.getsignal(signal.SIGINT), time.monotonic() + 10
    with pytest.raises(Late), alarm(0.01):
        while time.monotonic() < deadline:
            pass
    with pytest.raises(KeyboardInterrupt), alarm(10):
        signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) == handler
