"""The `selftest` command."""

import tempfile
from collections.abc import Callable
from functools import partial

from hypothesis.configuration import set_hypothesis_home_dir
from rich.console import Console
from rich.progress import Progress

from backcheck import repeat
from backcheck.files.overwriting import check_outputs
from backcheck.impl.network.case import Case
from backcheck.impl.table import ACTIVATIONS, LOSSES
from backcheck.oracles.frameworks import FRAMEWORKS, frameworks
from backcheck.printable import Report
from backcheck.properties.engine.dealing import ROUND
from backcheck.properties.laws import Violation
from backcheck.properties.networks import selftest as networks
from backcheck.properties.operations import selftest as operations
from backcheck.properties.selftest import Tally
from backcheck.report import Finding
from backcheck.run import Options
from backcheck.views.console import publish, show
from backcheck.views.text import table

_ORACLES = ("finite_differences", *FRAMEWORKS, "tape")
_EQUATIONS = {
    "outputs": "forward",
    "loss": "loss",
    "biases": "bias_gradient",
    "input_gradient": "input_gradient",
}


def selftest(cases: int | None, seed: int | None, json: str | None) -> int:
    options, console = Options(ROUND if cases is None else cases, seed), Console(stderr=True)
    assert options.cases and options.seed is not None
    check_outputs({"JSON report": json})
    oracles, advice = frameworks()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Progress(console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        set_hypothesis_home_dir(scratch)  # it writes there even without a database
        task = progress.add_task("selftest", total=options.cases + (some := options.cases // 2))
        advance: Callable[[], None] = partial(progress.advance, task)
        tallies = [networks.cross_check(oracles, options.cases, options.seed, advance), Tally()]
        if some and not tallies[0].violation:
            tallies[1] = operations.cross_check(oracles, some, options.seed, advance)
    report = _report(tallies, options, advice)
    rows = [["oracle", "networks", "worst gap", "operations", "worst gap"]]
    rows += [
        [name, *(cell for each in tallies for cell in _cells(each, name))] for name in _ORACLES
    ]
    show([*table(rows), ""], err=json == "-")
    return publish(report, json)


def _cells(tally: Tally, oracle: str) -> list[str]:
    return [
        str(tally.judged[oracle]),
        f"{tally.worst[oracle]:.1e}" if tally.judged[oracle] else "-",
    ]


def _report(tallies: list[Tally], options: Options, advice: list[str]) -> Report:
    report = Report("selftest", "float64", options.seed, tallies[0].cases, doubts=advice)
    report.oracles = {name: tallies[0].judged[name] for name in _ORACLES[:-1]}
    report.operations = {name: tallies[1].judged[name] for name in _ORACLES}
    report.repeat = repeat.in_shell(
        ["backcheck", "selftest"], {"cases": options.cases, "seed": options.seed}
    )
    if violation := tallies[0].violation or tallies[1].violation:
        report.failures.append(_finding(violation))
        return report
    met = tallies[0].functions | tallies[1].functions
    names = [*ACTIVATIONS, *LOSSES, *operations.everything()]
    report.features = {name: "pass" for name in names if name in met and " " not in name}
    report.covered = [name for name in names if name in met and " " in name]
    report.not_covered = [name for name in names if name not in met]
    if (
        any(2 * t.judged["finite_differences"] < t.cases - t.on_kinks for t in tallies)
        or not report.cases
    ):
        report.doubts.append("Finite differences could judge too few of the cases.")
    return report


def _finding(violation: Violation) -> Finding:
    case, part = violation.case, violation.part
    if isinstance(case, Case):
        equation = _EQUATIONS.get(part.field if part else "", "weight_gradient")
        return Finding(
            equation, part and part.layer, None, f"The loops disagree with {violation}.", case
        )
    subject = f"The loops of {case.operation} disagree" if case.builtin else "The tape disagrees"
    return Finding(
        "gradient" if part.is_gradient else "forward",
        None,
        None,
        f"{subject} with {violation}.",
        case,
    )
