"""A report as text."""

import shlex
from collections.abc import Iterator

from backcheck.report import Finding, Report
from backcheck.views.text import COMMAND, WIDTH, count, network, plain


def lines_of(report: Report) -> list[str]:
    return [
        *(line for finding in report.failures for line in (*failure(finding), "")),
        *summary(report),
    ]


def title(finding: Finding) -> str:
    return finding.equation + (f", layer {finding.layer}" if finding.layer else "")


def failure(finding: Finding) -> Iterator[str]:
    left, right = f"FAIL  {title(finding)}", network(finding.case)
    fits = len(left) + len(right) + 3 <= WIDTH
    yield from [left + right.rjust(WIDTH - len(left))] if fits else [left, f"      {right}"]
    yield ""
    yield from (f"  {line}".rstrip() for line in finding.message.split("\n"))
    if finding.saved:
        yield "  Saved for every later run. Work it through with:"
        yield f"  {COMMAND}backcheck explain {plain(shlex.quote(finding.saved))}"


def headline(report: Report) -> str:
    counts = [
        f"{count(report.cases, 'case')} judged in {report.dtype}",
        f"{report.declined} declined",
    ]
    counts += [f"{report.unjudged} not judged"] * bool(report.unjudged)
    counts += [f"{report.replayed} replayed"] * bool(report.replayed)
    counts += [f"seed {report.seed}"] * (report.seed is not None)
    faults = f"{count(len(report.failures), 'fault')}; " * bool(report.failures)
    return f"{plain(report.candidate)}: {faults}{', '.join(counts)}"


def strength(report: Report) -> list[tuple[str, str]]:
    """What a run without failures could have seen."""
    rows = []
    if report.resolution and report.entry_resolution:
        whole = f"{report.resolution:.1e} of the first layer's weight gradient"
        single = f"{report.entry_resolution:.1e} of a typical single entry"
        rows.append(("resolution", f"{whole}; {single}"))
    rows += [("covered", ", ".join(report.covered)), ("not covered", ", ".join(report.not_covered))]
    return [row for row in rows if row[1] and not report.failures]


def summary(report: Report) -> Iterator[str]:
    yield f"{report.verdict.upper()}  {headline(report)}"
    rows = [
        (verdict, ", ".join(name for name, each in report.features.items() if each == verdict))
        for verdict in ("fail", "pass", "not judged")
    ]
    if report.failures and rows[-1][1]:
        rows[-1] = ("not judged", f"{rows[-1][1]} (fix the faults above first)")
    rows += strength(report)
    rows += [("doubt", doubt) for doubt in report.doubts if not report.failures]
    rows += [("note", note) for note in report.notes]
    yield from (f"  {key:<13}{text}" for key, text in rows if text)
    if report.repeat:
        yield "  Repeat this run with:"
        yield f"  {COMMAND}{plain(report.repeat)}"
