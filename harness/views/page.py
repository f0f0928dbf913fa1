"""A report as one self-contained page. The template escapes every value."""

from functools import cache
from typing import Any

import jinja2
import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.network.envelope import Part
from backcheck.properties.engine.compare import excess
from backcheck.properties.engine.trials import Trial
from backcheck.report import Finding, Outcome
from backcheck.views.networks.drawing import drawing
from backcheck.views.networks.worked import worked
from backcheck.views.terminal import headline, strength, title
from backcheck.views.text import fitted

_CELLS = 24  # along a side of a heat map, which pools any more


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
        strength=strength(report),
        failures=[_failure(finding) for finding in report.failures],
    )


def _failure(finding: Finding) -> dict[str, Any]:
    view: dict[str, Any] = {
        "title": title(finding),
        "network": finding.case.summary,
        "message": fitted([finding.message], width=100),
        "saved": finding.saved,
    }
    if trial := finding.trial:
        ratios = _ratios(trial)
        view["drawing"] = drawing(trial, ratios)
        view["maps"] = [
            _heat_map(part, ratios[part])
            for part in sorted(ratios, key=lambda p: (p.layer or 0, p.field != "weights"))
        ]
        view["worked"] = fitted(worked(trial.envelope, trial.answer), width=100)
    return view


@np.errstate(all="ignore")
def _ratios(trial: Trial[Any]) -> dict[Part, Array]:
    """Error over tolerance, of each parameter's gradient."""
    envelope = trial.envelope
    return {
        part: np.nan_to_num(
            excess(envelope.as_judged(part, ..., got), envelope.whole(part)),
            nan=np.inf,
            posinf=np.inf,
        )
        for part, got in trial.answer.items()
        if part.layer
    }


def _heat_map(part: Part, ratios: Array) -> dict[str, Any]:
    grid = ratios.reshape(len(ratios), -1)
    for axis in (0, 1):
        starts = np.arange(0, grid.shape[axis], -(-grid.shape[axis] // _CELLS))
        grid = np.maximum.reduceat(grid, starts, axis)
    levels = np.digitize(grid, [0.1, 1, 10, 1000], right=True)
    rows = [
        [(int(level), f"{ratio:.2g}") for level, ratio in zip(*row)] for row in zip(levels, grid)
    ]
    return {"name": part.entry(), "rows": rows, "roomy": grid.shape[1] <= 6 and len(grid) <= 8}
