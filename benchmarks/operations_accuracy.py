"""False alarms, sharpness and diagnosis on operations, beside the peers.

python benchmarks/operations_accuracy.py [--cases N] [--jobs N] [PART ...]

BENCHMARK_SEED sets the first seed, for a run on cases that nothing was tuned to.
"""

import statistics
import sys
import time
from collections import Counter
from itertools import islice, product

from tables import FIRST, peers_table, run_parts, smallest_caught, table

from backcheck.impl.dtypes import FORMATS
from kernel_support import caught, finds_cause, kernels, trials_of, with_error
from support import checked

SEEDS = range(FIRST, FIRST + 10)
PEER_CASES, PEER_ENTRIES = 25, 100
PEER_KERNELS = (
    *("fused RMS norm", "RMS norm, serial sums", "layer norm, one-pass variance"),
    *("fused attention", "flash-style attention", "fused cross-entropy"),
    *("linear and cross-entropy", "SwiGLU", "fused GELU", "a scan by doubling"),
)
SHARP = ("RMS norm, serial sums", "flash-style attention", "a transformer block")
TARGETS = {"float64": 2e-14, "float32": 1e-5, "float16": 2e-2, "bfloat16": 0.1}


def alarms_of(job):
    module, name, dtype, cases, seed = job
    counts, candidate = Counter(), kernels(module).make(name, dtype)
    for n, trial in enumerate(trials_of(candidate, seed, 2 * cases)):
        counts["judged"] += trial.failed or (trial.passed and trial.envelope.settled)
        if trial.failed:
            counts["alarms"] += 1
            print("false alarm:", job, n, trial.case.summary, trial.wrong or trial.broken)
        if counts["judged"] == cases:
            break
    if "jax" in sys.modules:  # each compiled shape holds on to memory
        sys.modules["jax"].clear_caches()
    return counts


def _alarms(pool, title, module, names, cases):
    rows, share = [], -(-cases // len(names))
    for dtype in FORMATS:
        jobs = [(module, name, dtype, share, seed) for seed, name in enumerate(names, FIRST)]
        total = sum(pool.map(alarms_of, jobs), Counter())
        rows.append([dtype, f"{total['judged']:,}", total["alarms"]])
        print(*rows[-1], file=sys.stderr)
    table(f"{len(names)} {title}", ["dtype", "cases judged", "false alarms"], rows)


def built_in(pool, cases):
    _alarms(pool, "of PyTorch's own kernels", "builtin", list(kernels("builtin").OWN), cases)


def sound(pool, cases):
    _alarms(pool, "kernels with plain versions", "sound", list(kernels("sound").SOUND), cases)


def further(pool, cases):
    names = list(kernels("unseen").SOUND)
    _alarms(pool, "further kernels, a default run each", "unseen", names, 200 * len(names))


def _peer_cases(name, dtype):
    """Small enough for gradcheck, off kinks, and with no special layout."""
    candidate = kernels("sound").make(name, dtype)
    usable = (
        trial
        for trial in trials_of(candidate, FIRST, 2000)
        if trial.case.entries <= PEER_ENTRIES
        and not (trial.envelope.on_kink or trial.case.layouts or trial.case.frozen)
    )
    return [(candidate, trial) for trial in islice(usable, PEER_CASES)]


def peers_of(dtype):
    from kernel_peers import PEERS, bound

    from backcheck.properties.engine.trials import judged

    def by_peer(peer):
        def passes(candidate, trial, error):
            case, declaration = trial.case, candidate.declaration
            wanted = declaration.gradients
            kernel = bound(candidate.function.call, case, wanted, error)
            return peer(kernel, bound(declaration.definition.call, case, wanted), case, wanted)

        return passes

    def by_backcheck(candidate, trial, error):
        answer = candidate.family.read(trial.case, with_error(candidate, error)(trial.case))
        return not judged(candidate.family, trial.envelope, answer).failed

    cases, cells = [each for name in PEER_KERNELS for each in _peer_cases(name, dtype)], {}
    tools = {name: by_peer(peer) for name, peer in PEERS.items()} | {"backcheck": by_backcheck}
    for name, passes in tools.items():
        quiet = [each for each in cases if passes(*each, 0.0)]

        def catches(error, passes=passes, quiet=quiet):
            return not all(passes(*each, error) for each in quiet[::2])

        sharpness = smallest_caught(catches) if len(quiet) >= 0.75 * len(cases) else "-"
        cells[name] = f"{len(cases) - len(quiet)} / {sharpness}"
    return cells


def peers(pool, cases):
    title = f"False alarms of {PEER_CASES * len(PEER_KERNELS)} / the smallest error caught"
    peers_table(title, FORMATS, list(pool.map(peers_of, FORMATS)))


def sharpness_of(job):
    name, dtype = job
    candidate = kernels("sound").make(name, dtype)
    hits = sum(caught(with_error(candidate, TARGETS[dtype]), seed) for seed in SEEDS)
    stated = checked(candidate, seed=FIRST).resolutions[candidate.declaration.gradients[0]]
    return f"{hits} / {stated:.1g}"


def sharpness(pool, cases):
    rows = [[name, *pool.map(sharpness_of, product([name], FORMATS))] for name in SHARP]
    header = [f"{error:g} in {dtype}" for dtype, error in TARGETS.items()]
    table("Seeds of 10 that catch an error / the stated resolution", ["kernel", *header], rows)
    make = kernels("sound").rounding_cross_entropy
    hits = [sum(caught(make(early), seed) for seed in SEEDS) for early in (True, False)]
    print("\nbfloat16 cross-entropy that rounds p first: {} of 10; last: {} of 10".format(*hits))


def faults_of(job):
    module, *name = job
    candidate = kernels(module).make(*name, dtype="float32")
    hits = sum(caught(candidate, seed) for seed in SEEDS)
    if hits < len(SEEDS):
        print("short:", job, hits, flush=True)
    return hits


def faults(pool, cases):
    planted = kernels("faulty").FAULTS
    groups = {
        condition: [("faulty", name) for name in planted if planted[name].condition == condition]
        for condition in dict.fromkeys(fault.condition for fault in planted.values())
    }
    groups["in the 16 built-ins"] = [
        ("by_hand", operation, name)
        for operation, names in kernels("by_hand").FAULTS.items()
        for name in names
    ]
    rows = []
    for group, jobs in groups.items():
        hits = list(pool.map(faults_of, jobs))
        rows.append([group, len(hits), hits.count(len(SEEDS))])
    table("Planted faults, in float32", ["condition", "faults", "caught for 10 seeds of 10"], rows)


def cause_of(name):
    steps, started = kernels("steps"), time.perf_counter()
    failures = checked(steps.make(name, "bfloat16"), seed=FIRST).failures
    found = finds_cause(failures, name) if name in steps.STEP_FAULTS else False
    named = [(each.mistake, each.cause) for each in failures if each.mistake]
    if not failures or (not found if name in steps.STEP_FAULTS else named):
        print("short:", name, len(failures), named, flush=True)
    return bool(failures), found, bool(named) and not found, time.perf_counter() - started


def causes(pool, cases):
    steps, rows = kernels("steps"), []
    deep = [name for name in steps.STEP_FAULTS if name.startswith("transformer")]
    groups = {
        "one step of a norm, attention or a loss": [n for n in steps.STEP_FAULTS if n not in deep],
        "one step of a two-layer transformer": deep,
        "of other kinds": steps.OTHER_FAULTS,
    }
    for group, names in groups.items():
        *counts, seconds = zip(*pool.map(cause_of, names))
        rows.append([group, len(names), *map(sum, counts), f"{statistics.median(seconds):.1f} s"])
    header = ["faults", "planted", "caught", "line and factor", "misnamed", "median run"]
    table("Causes, in bfloat16", header, rows)


if __name__ == "__main__":
    run_parts([built_in, sound, further, peers, sharpness, faults, causes], __doc__, 25_000)
