"""A report as JUnit XML: one test for the verdict, and one for each function or gradient."""

from xml.etree import ElementTree as xml

from backcheck.impl.words import plain
from backcheck.report import Outcome
from backcheck.views.terminal import lines_of, title
from backcheck.views.text import fitted


def junit(report: Outcome, seconds: float, shard: tuple[int, int] | None = None) -> str:
    name = plain(report.candidate)
    if shard:  # a CI server merges tests of one name, and a passing shard could hide a failing one
        name += f".shard-{shard[0]}-of-{shard[1]}"
    suite = xml.Element("testsuite", name=f"backcheck.{name}", time=f"{seconds:.3f}")

    def test(title: str, outcome: str | None, message: str = "", body: str = "") -> None:
        case = xml.SubElement(suite, "testcase", classname=f"backcheck.{name}", name=title)
        if outcome:
            xml.SubElement(case, outcome, message=message).text = body

    # A CI server must not show an inconclusive run as green, so that is an error.
    outcome = {"pass": None, "fail": "failure"}.get(report.verdict, "error")
    text = report.misuse or fitted(lines_of(report, verbose=True))
    faults = "; ".join(
        f"{title(f)} ({f.mistake})" if f.mistake else title(f) for f in report.failures
    )
    test("verdict", outcome, faults or report.misuse or " ".join(report.doubts), text)
    for feature, verdict in report.features.items():
        test(
            feature,
            {"pass": None, "fail": "failure"}.get(verdict, "skipped"),
            faults if verdict == "fail" else verdict,
        )

    suite.set("tests", str(len(suite)))
    for key, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(key, str(len(suite.findall(f"testcase/{tag}"))))
    xml.SubElement(suite, "system-out").text = text
    root = xml.Element("testsuites")
    root.append(suite)
    xml.indent(root)
    lines = xml.tostring(root, "unicode").split("\n")  # XML cannot hold a control character
    return "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', *map(plain, lines), ""])
