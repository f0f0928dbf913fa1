"""False alarms, sharpness and diagnosis, beside the peers.

python benchmarks/accuracy.py [--cases N] [alarms] [peers] [large] [sharpness] [faults]

BENCHMARK_SEED sets the first seed, for a run on cases that nothing was tuned to.
"""

import statistics
import sys
import time
from collections import Counter
from itertools import islice, product

from tables import FIRST, peers_table, run_parts, smallest_caught, table

from backcheck.impl.dtypes import FORMATS
from candidates import correct, faulty
from support import (
    LARGE_CASES,
    catches_dropped_inputs,
    large_case_verdict,
    planned_trials,
    report_of,
    scaled,
)

PEER_CASES, PEER_PARAMETERS, SEEDS = 300, 150, 20


def alarms_of(job):
    dtype, name, reduction, cases, seed = job
    counts = Counter()
    for n, trial in enumerate(planned_trials(correct.make(name, dtype, reduction=reduction), seed)):
        counts["judged"] += 1
        if trial.failed:
            counts["alarms"] += 1
            print(
                "false alarm:", job, n, trial.case.sizes, trial.case.names, trial.wrong, flush=True
            )
        if counts["judged"] == cases:
            return counts


def alarms(pool, cases):
    reductions, rows = ("sum", "mean", "mean_outputs", "mean_all"), []
    share = -(-cases // (len(correct.NAMES) * len(reductions)))
    for dtype in FORMATS:
        pairs = enumerate(product(correct.NAMES, reductions), FIRST)
        total = sum(
            pool.map(alarms_of, [(dtype, *pair, share, seed) for seed, pair in pairs]), Counter()
        )
        rows.append([dtype, f"{total['judged']:,}", total["alarms"]])
        print(*rows[-1], file=sys.stderr)
    table("False alarms", ["dtype", "cases judged", "false alarms"], rows)


def peers_of(dtype):
    """The same cases for each tool: small enough for gradcheck, and off kinks."""
    from peers import PEERS

    import backcheck

    def verify(case, result):
        return report_of(backcheck.verify, case, result).verdict != "fail"

    candidate = correct.make("textbook", dtype)
    trials = (
        trial
        for trial in planned_trials(candidate, seed=FIRST)
        if trial.case.parameters <= PEER_PARAMETERS and not trial.envelope.on_kink
    )
    cases, cells = [trial.case for trial in islice(trials, PEER_CASES)], {}
    for name, passes in {**PEERS, "backcheck": verify}.items():
        quiet = [case for case in cases if passes(case, candidate(case))]

        def catches(error, passes=passes, quiet=quiet):
            return not all(passes(case, scaled(candidate, error)(case)) for case in quiet[:100])

        sharpness = smallest_caught(catches) if len(quiet) >= 0.75 * len(cases) else "-"
        cells[name] = f"{len(cases) - len(quiet)} / {sharpness}"
    return cells


def peers(pool, cases):
    title = f"False alarms of {PEER_CASES} / the smallest error that 100 cases catch"
    peers_table(title, FORMATS, list(pool.map(peers_of, FORMATS)))


def large_of(job):
    return Counter(large_case_verdict(*job, seed) for seed in range(FIRST, FIRST + 3))


def large(pool, cases):
    rows = []
    for shape in LARGE_CASES:
        counts = [
            sum(pool.map(large_of, product([shape], correct.NAMES, [dtype])), Counter())
            for dtype in FORMATS
        ]
        rows.append([shape, *(f"{each['fail']} / {each['pass']}" for each in counts)])
    table("Large cases: failures / passes", ["case", *FORMATS], rows)


def sharpness_of(dtype):
    import backcheck

    candidate = correct.make("fused", dtype)
    reports = [
        backcheck.check(candidate, seed=seed, corpus=None) for seed in range(FIRST, FIRST + SEEDS)
    ]

    def caught(error, seed):
        trials = islice(planned_trials(scaled(candidate, error), seed), 200)
        return any(trial.failed for trial in trials)

    twice = sum(caught(2 * report.resolution, report.seed) for report in reports)
    return [
        dtype,
        smallest_caught(
            lambda error: all(caught(error, seed) for seed in range(FIRST, FIRST + SEEDS))
        ),
        f"{statistics.median(report.resolution for report in reports):.1e}",
        f"{statistics.median(report.entry_resolution for report in reports):.1e}",
        f"{twice} of {SEEDS}",
    ]


def sharpness(pool, cases):
    header = [
        "dtype",
        "caught for every seed",
        "resolution",
        "single entry",
        "twice the resolution caught",
    ]
    table(f"A default run, {SEEDS} seeds", header, pool.map(sharpness_of, FORMATS))
    caught = sum(pool.map(catches_dropped_inputs, range(FIRST, FIRST + SEEDS)))
    print(f"\n8 inputs dropped at 784-128-10 in bfloat16: caught for {caught} of {SEEDS} seeds")


def faults_of(job):
    import backcheck

    name, dtype = job
    fault, counts, seconds = (faulty.CATALOGUE | faulty.UNCATALOGUED)[name], Counter(), []
    extreme = name in faulty.EXTREME
    for seed in range(FIRST, FIRST + SEEDS):
        if (
            seed >= FIRST + 3
        ):  # diagnosis takes most of the time, so further seeds only look for a failure
            trials = islice(planned_trials(faulty.make(name, dtype), seed, extreme), 200)
            counts["caught"] += any(trial.failed for trial in trials)
            continue
        started = time.perf_counter()
        found = report_of(
            backcheck.check, faulty.make(name, dtype), seed=seed, corpus=None, extreme=extreme
        ).failures
        seconds.append(time.perf_counter() - started)
        named = [each for each in found if each.mistake]
        counts["caught"] += bool(found)
        counts["located"] += any(each.equation == fault.equation for each in found)
        counts["named"] += any(
            e.mistake == name and e.case.parameters <= 12 and len(e.case.x) <= 2 for e in named
        )
        counts["misnamed"] += any(each.mistake != name for each in named)
    if (counts["caught"], counts["located"], counts["misnamed"]) != (SEEDS, 3, 0) or (
        name in faulty.CATALOGUE and counts["named"] < 3
    ):
        print("short:", job, dict(counts), flush=True)
    return counts, seconds


def faults(pool, cases):
    rows = []
    groups = {"named mistakes": faulty.CATALOGUE, "other faults": faulty.UNCATALOGUED}
    for (group, names), dtype in product(groups.items(), ("float64", "float32")):
        counts, seconds = zip(*pool.map(faults_of, product(names, [dtype])))
        total, n = sum(counts, Counter()), len(names)
        rates = [
            f"{total['caught']} of {SEEDS * n}",
            *(f"{total[key]} of {3 * n}" for key in ("located", "named")),
        ]
        median = statistics.median(each for run in seconds for each in run)
        rows.append([f"{n} {group}", dtype, *rates, total["misnamed"], f"{median:.1f} s"])
    table(
        "Faults", ["faults", "dtype", "caught", "located", "named", "misnamed", "median run"], rows
    )


if __name__ == "__main__":
    run_parts([alarms, peers, large, sharpness, faults], __doc__, 25_000)
