"""What the benchmarks share. Importing it holds the numerical libraries to one thread."""

import argparse
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
warnings.simplefilter("ignore")

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

FIRST = int(os.environ.get("BENCHMARK_SEED", 0))  # in the environment, so that workers have it too
LADDER = [m * 10.0**e for e in range(-16, 0) for m in (1, 1.5, 2, 3, 5, 7)]


def table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def smallest_caught(catches):
    """By bisection of the ladder."""
    low, high = 0, len(LADDER)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if catches(LADDER[middle]) else (middle + 1, high)
    return f"{LADDER[low]:.2g}" if low < len(LADDER) else "-"


def run_parts(functions, description, cases):
    """Each takes a pool of workers, and the number of cases for a dtype."""
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts), help=" ".join(parts))
    parser.add_argument("--cases", type=int, default=cases, help="for each dtype")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    # JAX hangs after a fork.
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as workers:
        for name in options.parts:
            parts[name](workers, options.cases)


def peers_table(title, dtypes, columns):
    """Each column maps a tool to its cell."""
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    table(title, ["tool", *dtypes], rows)
