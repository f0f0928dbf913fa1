"""What the commands do. Each gives its exit code."""

import time
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from json import dumps
from typing import Any

from backcheck import repeat
from backcheck.families import as_declared, envelope_of, opinions, redeclared
from backcheck.files.c_header import fitting, write_header
from backcheck.files.overwriting import check_outputs
from backcheck.files.stored import BASELINE, SUITE, row_writer
from backcheck.files.writing import write
from backcheck.impl.network.case import Case
from backcheck.impl.reading.documents import parsed
from backcheck.impl.reading.misuse import Misuse, within
from backcheck.impl.words import count, outside, plain
from backcheck.oracles.rounding.envelope import Answer
from backcheck.printable import Report
from backcheck.properties.engine.answers import Broken, Unsupported
from backcheck.properties.engine.trials import Examiner, Trial
from backcheck.replay import suite as suites
from backcheck.replay.baseline import Baseline, changed_bits
from backcheck.replay.suite import Suite
from backcheck.run import Options, planned, run
from backcheck.runners.process import Process
from backcheck.views.console import publish, show
from backcheck.views.findings import worked


def check(
    process: Process,
    target: str | None,
    *,
    json: str | None,
    html: str | None,
    junit: str | None,
    verbose: bool,
    **given: Any,
) -> int:
    started = time.monotonic()
    suite, baseline, shard = given["suite"], given["baseline"], given["shard"]
    check_outputs({"JSON report": json, "HTML report": html, "JUnit report": junit})
    if suite and baseline:
        raise Misuse("give --suite or --baseline, not both")
    if shard and not (len(shard) == 2 and 1 <= shard[0] <= shard[1]):
        raise Misuse("shard: expected I/N, with I from 1 to N")
    options = _options(
        given,
        seconds=given["seconds"],
        shard=shard,
        corpus=None if given["no_corpus"] else given["corpus"],
        stored=Suite(suite) if suite else Baseline(baseline) if baseline else None,
    )
    report = _run(process, target, options, given)
    code = publish(report, json, verbose)
    if html:
        from backcheck.views.page import fragment

        write(html, fragment(report, whole_page=True))
    if junit:
        from backcheck.views.junit import junit as as_xml

        write(junit, as_xml(report, time.monotonic() - started, shard))
    return code


def report_misuse(name: str, error: Misuse, json: str | None, junit: str | None) -> None:
    """So that a loop over many candidates has a row for one that does not even import."""
    from backcheck.views.junit import junit as as_xml

    report = Report(name, "", misuse=plain(error))
    for kind, path, text in (
        ("JSON report", json, dumps(report.to_dict()) + "\n"),
        ("JUnit report", junit, as_xml(report, 0)),
    ):
        with suppress(Misuse):  # the first error is the one to tell
            if path and path != "-":
                check_outputs({kind: path})
                write(path, text)


def _options(given: dict[str, Any], **more: Any) -> Options:
    return Options(
        **{key: given[key] for key in ("cases", "seed", "extreme", "sizes", "batch")}, **more
    )


def _run(process: Process, target: str | None, options: Options, given: dict[str, Any]) -> Report:
    only = given.get("only")
    family = process.family if only is None else process.family.narrowed(only=only)
    report, reached = run(process.name, process.ask, family, options, process.finish)
    repeated = {
        "seed": options.seed,
        "cases": reached if options.seconds else given["cases"],
        "sizes": given["sizes"] and ",".join(map(str, given["sizes"])),
        "batch": given["batch"],
        "extreme": given["extreme"],
        "only": only,
        "shard": options.shard and "/".join(map(str, options.shard)),
        "suite": given.get("suite"),
        "baseline": given.get("baseline"),
        "timeout": process.patience.given and f"{process.patience.given:g}",
        "corpus": None if options.corpus == ".backcheck" else options.corpus,
        "no_corpus": given.get("no_corpus"),
    }
    if target:
        report.repeat = repeat.in_shell(["backcheck", "check", target], repeated)
    else:
        report.repeat = repeat.in_shell(["backcheck", "check"], repeated, process.child.command)
    return report


class _NotRecorded(Exception):
    """Leaves any earlier baseline as it was."""


def record(
    process: Process, target: str | None, *, output: str, json: str | None, **given: Any
) -> int:
    check_outputs({"baseline": output, "JSON report": json})
    options, steady = _options(given), True

    def keep(trial: Trial[Any]) -> None:
        nonlocal steady
        if trial.passed:
            add(trial.case, trial.answer)
            steady = steady and _repeats(process, trial)

    with suppress(_NotRecorded), row_writer(output, BASELINE, process.family, options.seed) as add:
        report = _run(process, target, replace(options, observe=keep), given)
        if not steady:
            report.doubts.append("Its bits change from call to call, so no baseline could hold.")
        if report.verdict != "pass":
            raise _NotRecorded
    written = report.verdict == "pass"
    report.notes.append(f"Recorded in {plain(output)}." if written else "No baseline was written.")
    return publish(report, json)


def _repeats(process: Process, trial: Trial[Any]) -> bool:
    try:
        again = trial.envelope.completed(process.ask(trial.case))
    except (Broken, Unsupported):
        return False
    return all(
        part in again and not changed_bits(old, again[part]).any()
        for part, old in trial.answer.items()
    )


def export(
    process: Process | None,
    target: str | None,
    *,
    output: str,
    form: str | None,
    declare: str,
    **given: Any,
) -> int:
    as_header = form == "c" or (form is None and output.endswith(".h"))
    check_outputs({"C header" if as_header else "suite": output})
    with within("declare"):
        keys = parsed(declare)
        if not isinstance(keys, dict):
            raise Misuse("expected a JSON object")
    keys |= {key: given[key] for key in ("operation", "dtype", "reduction") if given[key]}
    keys |= {
        key: given[key].replace(",", " ").split() for key in ("activations", "losses") if given[key]
    }
    family = redeclared(process.family if process else None, keys).narrowed(
        given["sizes"], given["batch"]
    )
    options = _options(given)

    rows = suites.rows(family, planned(family, options), sums=as_header)
    if (first := next(rows, None)) is None:
        show(["INCONCLUSIVE  No case could tell a gradient from zero, so nothing was written."])
        return 3
    note = ""
    if as_header and options.cases is None:
        every = [first, *rows]
        written = write_header(output, fitting(every), options.seed, family.format)
        if left := len(every) - written:
            note = (
                f" To stay under 1 MB it leaves out {left}, the largest among them;"
                " --cases keeps all."
            )
    elif as_header:
        written = write_header(output, chain([first], rows), options.seed, family.format)
    else:
        with row_writer(output, SUITE, family, options.seed) as add:
            written = 0
            for case, bands in chain([first], rows):
                add(case, *bands)
                written += 1
    show(
        [f"Wrote {count(written, 'case')} to {plain(output)}, from seed {options.seed}.{note}"],
        err=True,
    )
    return 0


def explain(process: Process | None, *, path: str, notation: str, oracles: bool, full: bool) -> int:
    case, yours, notes, code = Case.load(path), None, [], 0
    case = as_declared(process.family, case) if process else case
    with within(path):
        if process and (key := process.family.objection(case)):
            raise Misuse(f"the case is {outside(key, case)}")
        envelope = process.family.envelope(case) if process else envelope_of(case)
    if process and (trial := Examiner(process.ask, process.family).trial(envelope)):
        yours, code = trial.answer, 1 if trial.failed else 0 if trial.passed else 3
        if not trial.answer:
            why = trial.broken.what if trial.broken else trial.declined or ""
            notes.append(f"No numbers from the candidate. {plain(why)}")
        if broken := process.finish():
            notes, code = [*notes, broken.what], 1
    found: dict[str, Answer] = {}
    if oracles:
        found, abstained, missing = opinions(envelope)
        notes, code = [*notes, *abstained, *missing], code or (3 if missing else 0)
    show([*worked(envelope, yours, found, notation, full), *(f"\n{note}" for note in notes)])
    return code
