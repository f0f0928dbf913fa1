"""A report as text."""

from collections.abc import Iterator

from backcheck.impl.words import count, listed, plain
from backcheck.repeat import quoted
from backcheck.report import Finding, Outcome
from backcheck.views.text import COMMAND, WIDTH

_ROOM = WIDTH - 15  # beside a row's key


def lines_of(report: Outcome, verbose: bool = False) -> list[str]:
    return [
        *(line for finding in report.failures for line in (*failure(finding), "")),
        *summary(report, verbose),
    ]


def title(finding: Finding) -> str:
    if names := finding.inputs:
        joint = " of " if finding.equation in ("gradient", "second_order") else ", gradient of "
        return (
            finding.equation
            + joint
            + (listed(names) if len(names) < 4 else count(len(names), "input"))
        )
    return finding.equation + (f", layer {finding.layer}" if finding.layer else "")


def failure(finding: Finding) -> Iterator[str]:
    left, right = f"FAIL  {title(finding)}", finding.case.summary
    fits = len(left) + len(right) + 3 <= WIDTH
    yield from [left + right.rjust(WIDTH - len(left))] if fits else [left, f"      {right}"]
    yield ""
    yield from (f"  {line}".rstrip() for line in finding.message.split("\n"))
    if finding.saved:
        yield "  Saved for every later run. Work it through with:"
        yield f"  {COMMAND}backcheck explain {plain(quoted(finding.saved))}"


def headline(report: Outcome) -> str:
    counts = [f"{count(report.cases, 'case')} judged in {report.dtype}"]
    if report.declined:
        counts.append(f"{report.declined} declined")
    if report.unjudged:
        counts.append(f"{report.unjudged} not judged")
    if report.replayed:
        counts.append(f"{report.replayed} replayed")
    if report.seed is not None:
        counts.append(f"seed {report.seed}")
    faults = f"{count(len(report.failures), 'fault')}; " if report.failures else ""
    return f"{plain(report.candidate)}: {faults}{', '.join(counts)}"


def strength(report: Outcome, verbose: bool) -> list[tuple[str, str]]:
    """What a run without failures could have seen."""
    if report.failures:
        return []
    rows = [("resolution", _resolution(report, verbose))]
    if verbose:
        rows += [
            ("covered", ", ".join(report.covered)),
            ("not covered", ", ".join(report.not_covered)),
        ]
    else:
        rows.append(("not covered", _on_one_line(report.not_covered)))
    return [row for row in rows if row[1]]


def _resolution(report: Outcome, verbose: bool) -> str:
    if not (report.resolution and report.entry_resolution):
        return ""
    each = ", ".join(f"{found.best:.1e} of {name}" for name, found in report.measured.items())
    if verbose:
        return f"{each}; {report.entry_resolution:.1e} of a typical single entry"
    if len(each) <= 2 * _ROOM:
        return each
    return (
        f"{report.resolution:.1e} or finer, for each of {len(report.measured)} inputs (--verbose)"
    )


def _on_one_line(items: list[str]) -> str:
    for n in range(len(items), 0, -1):
        text = ", ".join(items[:n]) + (
            f", and {len(items) - n} more (--verbose)" if n < len(items) else ""
        )
        if len(text) <= _ROOM or n == 1:
            return text
    return ""


def summary(report: Outcome, verbose: bool) -> Iterator[str]:
    yield f"{report.verdict.upper()}  {headline(report)}"
    verbose = verbose or report.verdict != "pass"
    rows = [
        (verdict, ", ".join(name for name, each in report.features.items() if each == verdict))
        for verdict in ("fail", "pass", "not judged")
        if verbose or verdict != "pass"
    ]
    if report.failures and rows[-1][1]:
        rows[-1] = ("not judged", f"{rows[-1][1]} (fix the faults above first)")
    rows += strength(report, verbose)
    rows += [("doubt", doubt) for doubt in report.doubts if not report.failures]
    rows += [("note", note) for note in report.notes]
    yield from (f"  {key:<13}{text}" for key, text in rows if text)
    if report.repeat and verbose:
        yield "  Repeat this run with:"
        yield f"  {COMMAND}{plain(report.repeat)}"
