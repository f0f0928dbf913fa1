"""The `selftest` command."""

import tempfile
from collections.abc import Callable
from functools import partial

from hypothesis.configuration import set_hypothesis_home_dir
from rich.console import Console
from rich.progress import Progress

from backcheck import repeat
from backcheck.files.overwriting import check_outputs
from backcheck.impl.table import ACTIVATIONS, LOSSES
from backcheck.oracles.frameworks import FRAMEWORKS, frameworks
from backcheck.printable import Report
from backcheck.properties.selftest import Tally, cross_check
from backcheck.report import Finding
from backcheck.run import Options
from backcheck.views.console import publish, show
from backcheck.views.text import table

_EQUATIONS = {
    "outputs": "forward",
    "loss": "loss",
    "biases": "bias_gradient",
    "input_gradient": "input_gradient",
}


def selftest(cases: int | None, seed: int | None, json: str | None) -> int:
    options, console = Options(cases, seed), Console(stderr=True)
    assert options.cases and options.seed is not None
    check_outputs({"JSON report": json})
    oracles, advice = frameworks()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Progress(console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        set_hypothesis_home_dir(scratch)  # it writes there even without a database
        advance: Callable[[], None] = partial(
            progress.advance, progress.add_task("selftest", total=options.cases)
        )
        tally = cross_check(oracles, options.cases, options.seed, advance)
    report = _report(tally, options, advice)
    rows = [
        [name, str(n), f"{tally.worst[name]:.1e}" if n else "-"]
        for name, n in (report.oracles or {}).items()
    ]
    show([*table([["oracle", "cases judged", "worst disagreement"], *rows]), ""], err=json == "-")
    return publish(report, json)


def _report(tally: Tally, options: Options, advice: list[str]) -> Report:
    report = Report("selftest", "float64", options.seed, tally.cases, doubts=advice)
    report.oracles = {name: tally.judged[name] for name in ("finite_differences", *FRAMEWORKS)}
    report.repeat = repeat.in_shell(
        ["backcheck", "selftest"], {"cases": options.cases, "seed": options.seed}
    )
    if violation := tally.violation:
        field, layer = violation.part or ("weights", None)
        message = f"The loops disagree with {violation}."
        report.failures.append(
            Finding(_EQUATIONS.get(field, "weight_gradient"), layer, None, message, violation.case)
        )
        return report
    names = [*ACTIVATIONS, *LOSSES]
    report.features = {name: "pass" for name in names if name in tally.functions}
    report.not_covered = [name for name in names if name not in tally.functions]
    if 2 * tally.judged["finite_differences"] < tally.cases - tally.on_kinks or not tally.cases:
        report.doubts.append("Finite differences could judge too few of the cases.")
    return report
