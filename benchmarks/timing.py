"""What the two benchmarks of speed share."""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path

from tables import HERE, table

import backcheck


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(*works, rounds=7):
    """The works take turns, so that a busy moment slows them all alike."""
    times = [[timed(work) for work in works] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times)]


def shown(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def command(line, code=0):
    """A new process each time, from the environment that runs this script."""
    program, *words = shlex.split(line)
    environment = os.environ | {"PYTHONPATH": str(HERE)}
    own = Path(sys.executable).with_name(program)

    def work():
        done = subprocess.run([own, *words], capture_output=True, env=environment, text=True)
        assert done.returncode == code, (line, done.stdout, done.stderr)

    return work


def check(candidate, **keys):
    with suppress(backcheck.Failure):
        backcheck.check(candidate, seed=1, corpus=None, **keys)


def growth(title, pairs, rounds):
    rows = []
    for name, pair in pairs.items():
        before, after = medians(*pair, rounds=rounds)
        rows.append([name, shown(before), shown(after), f"{after / before:.1f}x"])
    table(title, ["work", "before", "after", "ratio"], rows)


def run_in_scratch(functions, description):
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts), help=" ".join(parts))
    names = parser.parse_args().parts
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for name in names:
            parts[name]()
