"""A report as text."""

import shlex
from collections.abc import Iterator

from backcheck.impl.words import count, plain
from backcheck.report import Finding, Outcome
from backcheck.views.text import COMMAND, WIDTH


def lines_of(report: Outcome) -> list[str]:
    return [
        *(line for finding in report.failures for line in (*failure(finding), "")),
        *summary(report),
    ]


def title(finding: Finding) -> str:
    return finding.equation + (f", layer {finding.layer}" if finding.layer else "")


def failure(finding: Finding) -> Iterator[str]:
    left, right = f"FAIL  {title(finding)}", finding.case.summary
    fits = len(left) + len(right) + 3 <= WIDTH
    yield from [left + right.rjust(WIDTH - len(left))] if fits else [left, f"      {right}"]
    yield ""
    yield from (f"  {line}".rstrip() for line in finding.message.split("\n"))
    if finding.saved:
        yield "  Saved for every later run. Work it through with:"
        yield f"  {COMMAND}backcheck explain {plain(shlex.quote(finding.saved))}"


def headline(report: Outcome) -> str:
    counts = [
        f"{count(report.cases, 'case')} judged in {report.dtype}",
        f"{report.declined} declined",
    ]
    if report.unjudged:
        counts.append(f"{report.unjudged} not judged")
    if report.replayed:
        counts.append(f"{report.replayed} replayed")
    if report.seed is not None:
        counts.append(f"seed {report.seed}")
    faults = f"{count(len(report.failures), 'fault')}; " if report.failures else ""
    return f"{plain(report.candidate)}: {faults}{', '.join(counts)}"


def strength(report: Outcome) -> list[tuple[str, str]]:
    """What a run without failures could have seen."""
    if report.failures:
        return []
    rows = []
    if report.resolution and report.entry_resolution:
        whole = ", ".join(f"{each.best:.1e} of {name}" for name, each in report.measured.items())
        rows.append(
            ("resolution", f"{whole}; {report.entry_resolution:.1e} of a typical single entry")
        )
    rows += [("covered", ", ".join(report.covered)), ("not covered", ", ".join(report.not_covered))]
    return [row for row in rows if row[1]]


def summary(report: Outcome) -> Iterator[str]:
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
