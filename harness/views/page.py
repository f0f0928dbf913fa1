"""A report as one self-contained page. The template escapes every value."""

from functools import cache
from typing import Any

import jinja2
import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.properties.engine.compare import excess, most
from backcheck.properties.engine.family import COSTLY
from backcheck.properties.engine.trials import Trial
from backcheck.report import Finding, Outcome
from backcheck.views.findings import worked
from backcheck.views.networks.drawing import drawing
from backcheck.views.operations.steps import listing
from backcheck.views.terminal import headline, strength, title
from backcheck.views.text import fitted

_MAPS = 24
_CELLS = 33  # along a side of a heat map, which pools any more


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("backcheck")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("report.html")


def fragment(report: Outcome, whole_page: bool = False) -> str:
    return _template().render(
        report=report,
        whole_page=whole_page,
        headline=headline(report),
        strength=strength(report, verbose=True),
        failures=[_failure(finding) for finding in report.failures],
    )


def _failure(finding: Finding) -> dict[str, Any]:
    view: dict[str, Any] = {
        "title": title(finding),
        "network": finding.case.summary,
        "message": fitted([finding.message], width=100),
        "saved": finding.saved,
    }
    if (trial := finding.trial) is None:
        return view
    ratios = _ratios(trial)
    if not isinstance(trial.envelope, OperationEnvelope):
        view["drawing"] = drawing(trial, ratios)
    elif trial.envelope.tape:
        view["steps"] = listing(
            trial.envelope.tape, finding.cause["where"] if finding.cause else []
        )
    # The edge of a tile shows only on a case that is larger than the tile.
    if (mapped := finding.unshrunk) and mapped.answer and mapped.case.work <= 10 * COSTLY:
        ratios, view["mapped"] = _ratios(mapped), mapped.case.summary
    parts = sorted(
        ratios,
        key=lambda part: (part.layer or 0, part.field != "weights", not most(ratios[part]) > 1),
    )
    view["maps"] = [_heat_map(part, ratios[part]) for part in parts[:_MAPS]]
    view["worked"] = fitted(worked(trial.envelope, trial.answer), width=100)
    return view


@np.errstate(all="ignore")
def _ratios(trial: Trial[Any]) -> dict[Any, Array]:
    """Error over tolerance, of each gradient and of an output that is wrong."""
    envelope, ratios = trial.envelope, {}
    for part, got in trial.answer.items():
        if part.is_gradient or (part.field == "outputs" and part in trial.wrong):
            found = excess(envelope.as_judged(part, ..., got), envelope.whole(part))
            ratios[part] = np.nan_to_num(found, nan=np.inf, posinf=np.inf)
    return ratios


def _heat_map(part: Any, ratios: Array) -> dict[str, Any]:
    """A row for each place along the axes before the last. A layer's biases stand as a column."""
    grid = np.reshape(
        ratios, (-1, 1 if part.field == "biases" else np.shape(np.atleast_1d(ratios))[-1])
    )
    for axis in (0, 1):
        starts = np.arange(0, grid.shape[axis], -(-grid.shape[axis] // _CELLS))
        grid = np.maximum.reduceat(grid, starts, axis)
    levels = np.digitize(grid, [0.1, 1, 10, 1000], right=True)
    rows = [
        [(int(level), f"{ratio:.2g}" if ratio < 1000 else ">1000") for level, ratio in zip(*row)]
        for row in zip(levels, grid)
    ]
    name = f"{part.entry()} {list(np.shape(ratios))}"
    return {"name": name, "rows": rows, "roomy": grid.shape[1] <= 6 and len(grid) <= 8}
