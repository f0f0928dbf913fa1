"""Each feature through each interface, beside the peers, on one thread.

python benchmarks/speed.py [verify] [commands] [scaling] [memory]
"""

import json
import subprocess
import tracemalloc
from functools import partial
from pathlib import Path

from tables import HERE, table  # first, since it sets the number of threads

# isort: split
import numpy as np
import subjects
from timing import check, command, growth, medians, run_in_scratch, shown, timed

import backcheck

MNIST, TEN_MILLION = [784, 128, 10], [3000, 3000, 330]


def mnist(dtype, seed=0):
    rng = np.random.default_rng(seed)
    return subjects.network(rng, MNIST, 32, dtype, ["relu", "identity"])


def judge_all(judge, answered):
    for case, result in answered:
        judge(case, result)


def verify():
    from peers import assert_close, gradcheck

    rows = []
    for dtype in ("float64", "float32"):
        inputs = {
            "300 small networks": subjects.small_networks(300, 1, dtype),
            "784-128-10, batch 32": [mnist(dtype, seed) for seed in range(20)],
        }
        for name, cases in inputs.items():
            answered = [(case, subjects.backprop(case)) for case in cases]
            works = (
                partial(judge_all, each, answered) for each in (backcheck.verify, assert_close)
            )
            ours, peer = (seconds / len(cases) for seconds in medians(*works))
            rows.append([f"{name}, {dtype}", shown(ours), shown(peer), f"{peer / ours:.2f}x"])
    table("verify, a case", ["cases", "backcheck", "autograd and assert_close", "ratio"], rows)

    case = mnist("float64")
    result = subjects.backprop(case)
    [ours] = medians(lambda: backcheck.verify(case, result), rounds=21)
    peer = timed(lambda: gradcheck(case, result))
    row = ["784-128-10, batch 32, float64", shown(ours), shown(peer), f"{peer / ours:,.0f}x"]
    table("verify beside gradcheck", ["case", "backcheck", "gradcheck", "ratio"], [row])


def prepare_files():
    Path("small.json").write_text(json.dumps(subjects.small_networks(1, 1)[0].to_dict()))
    Path("large.json").write_text(json.dumps(mnist("float64").to_dict()))
    Path("test_nothing.py").write_text("def test_nothing():\n    assert True\n")
    Path("test_mine.py").write_text(
        "import backcheck, subjects\ndef test_mine():\n    backcheck.check(subjects.right)\n"
    )
    command("backcheck init js")()
    command("backcheck init c")()
    subprocess.run(["cc", "-O2", "adapter.c", "-o", "adapter", "-lcjson", "-lm"], check=True)


def commands():
    prepare_files()
    ours, peer = medians(
        command("backcheck check subjects:right"), command(f"python {HERE / 'peers.py'}")
    )
    header = ["backcheck check", "200 comparisons in PyTorch", "ratio"]
    table("From a cold start", header, [[shown(ours), shown(peer), f"{peer / ours:.1f}x"]])

    large = "--sizes 784,128,10 --batch 32 --cases 20"
    large_keys = {"sizes": MNIST, "batch": 32, "cases": 20}
    lines = {
        "check, a Python target": "backcheck check subjects:right",
        "check, a program in C": "backcheck check {} -- ./adapter",
        "check, a program in JavaScript": "backcheck check {} -- node adapter.js",
        "check, failing and shrinking": "backcheck check subjects:wrong --no-corpus",
        "export": "backcheck export subjects:right -o suite.jsonl",
        "record": "backcheck record subjects:right -o baseline.jsonl",
    }
    works = {
        "`backcheck.check`": [partial(check, subjects.right, **k) for k in ({}, large_keys)],
        "`backcheck.check`, failing and shrinking": [
            partial(check, subjects.wrong, **keys) for keys in ({}, large_keys)
        ],
    }
    for name, line in lines.items():
        line = line if "{}" in line else line + " {}"
        code = int("wrong" in line)
        works[name] = [command(line.format(f"--seed 1 {size}"), code) for size in ("", large)]
    works["explain, one case"] = [
        command(f"backcheck explain {n}.json") for n in ("small", "large")
    ]
    rows = [[name, *map(shown, medians(*pair, rounds=3))] for name, pair in works.items()]
    table("Features", ["work", "200 planned cases", "20 at 784-128-10, batch 32"], rows)

    quiet = "pytest -q -p no:cacheprovider"
    starts = {
        "`python -c pass`": "python -c pass",
        "`backcheck --help`": "backcheck --help",
        "pytest, an unrelated test, without the plugin": f"{quiet} -p no:backcheck test_nothing.py",
        "the same with the plugin": f"{quiet} test_nothing.py",
        "pytest, one `backcheck.check`": f"{quiet} test_mine.py",
    }
    rows = list(zip(starts, map(shown, medians(*map(command, starts.values()), rounds=15))))
    selftest = timed(command("backcheck selftest --cases 1000 --seed 1"))
    table("Starting", ["command", "time"], [*rows, ["`selftest --cases 1000`", shown(selftest)]])


def verifying(sizes, samples, dtype="float64"):
    rng = np.random.default_rng(0)
    case = subjects.network(rng, sizes, samples, dtype, ["tanh", "identity"])
    return partial(backcheck.verify, case, subjects.backprop(case))


def scaling():
    million, right = [948, 948, 104], subjects.right
    pairs = {
        "`verify`, 1 to 10 million parameters": (
            verifying(million, 64),
            verifying(TEN_MILLION, 64),
        ),
        "`verify`, a batch of 100 to 1,000": (verifying(MNIST, 100), verifying(MNIST, 1000)),
        "`check`, 1 to 10 million parameters, 5 cases": [
            partial(check, right, sizes=sizes, batch=64, cases=5)
            for sizes in (million, TEN_MILLION)
        ],
        "`check`, a batch of 100 to 1,000, 10 cases": [
            partial(check, right, sizes=MNIST, batch=batch, cases=10) for batch in (100, 1000)
        ],
        "`check`, 200 to 2,000 cases": [partial(check, right, cases=n) for n in (200, 2000)],
    }
    growth("Ten times the work", pairs, rounds=3)


def peak(work):
    """Bytes allocated beyond those held before, NumPy's arrays included."""
    tracemalloc.start()
    work()
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most


def memory():
    rows = []
    for dtype, right in (("float64", subjects.right), ("float32", subjects.right32)):
        work = verifying(TEN_MILLION, 64, dtype)
        size = work.args[0].parameters * np.dtype(dtype).itemsize
        whole = partial(check, right, sizes=TEN_MILLION, batch=64, cases=5)
        # verify's case and result exist before the call.
        rows.append([dtype, f"{2 + peak(work) / size:.1f}x", f"{peak(whole) / size:.1f}x"])
    title = "Peak memory over the parameters' bytes: 10 million parameters, batch 64"
    table(
        title, ["dtype", "`verify`, with its case and result", "`check`, with the candidate"], rows
    )
    counts = (200, 2000, 10_000)
    peaks = [peak(partial(check, subjects.right, cases=n)) for n in counts]
    table(
        "Peak memory of a check",
        [f"{n:,} cases" for n in counts],
        [[f"{p / 1e6:.1f} MB" for p in peaks]],
    )


if __name__ == "__main__":
    run_in_scratch([verify, commands, scaling, memory], __doc__)
