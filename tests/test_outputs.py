"""An output replaces only an empty file or an earlier output of its own kind."""

import json
import os
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest

from backcheck import Misuse
from backcheck.files.overwriting import check_outputs
from support import BACKCHECK, CASE, EXAMPLES, TESTS, cli, misuse

NETWORK = EXAMPLES / "numpy_network.py"
COMMANDS = {
    "JSON report": ["check", NETWORK, "--json"],
    "HTML report": ["check", NETWORK, "--html"],
    "JUnit report": ["check", NETWORK, "--junit"],
    "suite": ["export", "-o"],
    "C header": ["export", "--format", "c", "-o"],
    "baseline": ["record", NETWORK, "-o"],
}


@pytest.mark.parametrize("kind", COMMANDS)
def test_an_output_replaces_its_own_kind_and_keeps_the_permissions(kind):
    path, texts = Path("out"), []
    path.touch(0o640)
    for seed in (1, 2):
        assert cli(*COMMANDS[kind], path, "--cases", 12, "--seed", seed).returncode == 0
        texts.append(path.read_text("utf-8"))
    assert texts[0] != texts[1] and stat.S_IMODE(path.stat().st_mode) == 0o640
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_bytes(texts[0].replace("\n", "\r\n").encode(encoding))
        check_outputs({kind: "out"})
        for other in COMMANDS.keys() - {kind}:
            with pytest.raises(Misuse, match=f"it is a {kind}"):
                check_outputs({other: "out"})


@pytest.mark.parametrize("kind", COMMANDS)
def test_other_files_are_refused(kind):
    Path("case.json").write_text(json.dumps(CASE))
    Path("README.md").write_text('# Notes\n<title>backcheck: pass</title> {"kind": "suite"}')
    Path("log.json").write_text((TESTS / "samples/report-1.json").read_text() * 2)
    np.savez("model.npz", w=np.ones(3))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for path in before:
        with pytest.raises(Misuse, match="holds something"):
            check_outputs({kind: str(path)})
    assert "Choose another name" in misuse(*COMMANDS[kind], "model.npz")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_refusal_comes_before_the_run():
    Path("file").write_text("mine")
    assert "not a writable folder" in misuse("check", NETWORK, "--time", 200, "--json", "file/out")
    assert "holds something" in misuse("selftest", "--cases", 10**6, "--json", "file")
    assert "standard output" in misuse("check", NETWORK, "--html", "-")


def test_devices_and_pipes_are_written_to():
    words = ["export", "--cases", "2", "-o"]
    assert cli(*words, os.devnull).returncode == 0 and Path(os.devnull).is_char_device()
    assert cli(*words, "-").stdout.endswith('{"count":2}\n')
    os.mkfifo("pipe")
    with subprocess.Popen([*BACKCHECK, *words, "pipe"], stderr=subprocess.DEVNULL):
        assert Path("pipe").read_text().endswith('{"count":2}\n')
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        subprocess.run([*BACKCHECK, *words, "/dev/stdout"], stdout=log, stderr=-3, check=True)
    assert Path("log").read_text().startswith('earlier\n{"format":1')
