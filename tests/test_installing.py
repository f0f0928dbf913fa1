"""The Makefile, with stand-ins for pip and the index, and what the distributions hold."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import pytest

from support import ROOT, needs

FOLDERS = {"harness": "backcheck"} | {
    n: f"backcheck/{n}" for n in ("impl", "oracles", "properties")
}
needs_make = needs(shutil.which("make") and os.name == "posix", "make")


def script(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{text}\n")
    Path(path).chmod(0o755)


def python(path, version):
    """It claims the version, and makes an environment by copying the folder `tools`."""
    script(
        path,
        f'[ "$1" = -m ] && rm -r .venv && mkdir .venv && cp -r tools .venv/bin && exit\n'
        f'code="import sys; sys.version_info = {version}; sys.modules.update(pip=sys); $2"\n'
        f'shift 2; exec "{sys.executable}" -S -c "$code" "$@"',
    )


@pytest.fixture
def checkout():
    for name in ("Makefile", "requirements-dev.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, name)
    for folder in (*FOLDERS, "index/torch"):
        Path(folder).mkdir(parents=True)
    python("tools/python", (3, 11))
    script("tools/pip", 'echo "$@" >>pip.log; case "$*" in *--index-url*) exit $CPU;; esac')
    script("tools/backcheck", 'case "$*" in *faulty*) exit $FAULTY;; *) exit $RIGHT;; esac')
    shutil.copytree("tools", ".venv/bin")


def make(index="", interpreter="tools/python", **codes):
    codes = {"CPU": 0, "RIGHT": 0, "FAULTY": 1} | codes
    return subprocess.run(
        ["make", "run", f"TORCH_INDEX={index}", f"PYTHON={interpreter}"],
        env={"PATH": os.environ["PATH"]} | {key: str(code) for key, code in codes.items()},
        capture_output=True,
        text=True,
        timeout=30,
    )


def installs():
    return Path("pip.log").read_text().splitlines()


@pytest.fixture
def index():
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/index"
        server.shutdown()


@needs_make
@pytest.mark.parametrize("code", [0, 1])
def test_the_cpu_build_is_tried_first(checkout, index, code):
    done = make(index, CPU=code)
    first, second, _ = installs()
    assert f"--index-url {index} torch==" in first and second == "install -r requirements-dev.txt"
    assert done.returncode == 0 and ("3 GB" in done.stdout) == bool(code)


@needs_make
def test_an_index_that_refuses_is_passed_over(checkout, index):
    done = make(f"{index}/absent")
    assert (done.returncode, done.stderr) == (0, "") and "3 GB" in done.stdout
    assert installs()[0] == "install -r requirements-dev.txt"


@needs_make
def test_an_old_python_is_named_and_its_environment_is_not_reused(checkout):
    assert make().returncode == 0
    python("old", (3, 9))
    shutil.copy("old", ".venv/bin/python")
    message, _ = make(interpreter="./old").stderr.splitlines()  # the other line is make's
    assert "3.11 or newer, and ./old is 3.9" in message and len(installs()) == 2
    assert make().returncode == 0 and len(installs()) == 4
    assert make(interpreter="./old").returncode == 0 and len(installs()) == 4


@needs_make
@pytest.mark.parametrize("codes", [{"RIGHT": 1}, {"FAULTY": 0}, {"FAULTY": 2}], ids=str)
def test_run_needs_a_pass_and_then_a_failure(checkout, codes):
    assert make().returncode == 0 and make(**codes).returncode != 0


def test_the_wheel_holds_every_file_and_the_sdist_no_test():
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {
        f"{package}/{path.relative_to(folder).as_posix()}"
        for folder, package in FOLDERS.items()
        for path in Path(folder).rglob("*.*")
    }
    Path("tests").mkdir()
    for name in ("pyproject.toml", "MANIFEST.in", "README.md", "tests/test_installing.py"):
        shutil.copy(ROOT / name, name)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], check=True)
    [wheel], [sdist] = Path("dist").glob("*.whl"), Path("dist").glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as packed, tarfile.open(sdist) as source:
        assert {name for name in packed.namelist() if ".dist-info/" not in name} == expected
        assert [name for name in source.getnames() if "/tests" in name] == []
