"""A report as one self-contained page. The template escapes every value."""

from functools import cache
from typing import Any

import jinja2
import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.envelope import Part
from backcheck.properties.compare import excess
from backcheck.properties.trials import Trial
from backcheck.report import Finding, Report
from backcheck.views.terminal import headline, strength, title
from backcheck.views.text import entry, fitted, network
from backcheck.views.worked import worked

_UNITS, _LAYERS, _CELLS = 10, 10, 24  # the most that are drawn; a heat map's cells are pooled
_ACROSS, _DOWN, _MARGIN = 150, 52, 48


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("backcheck")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("report.html")


def fragment(report: Report, whole_page: bool = False) -> str:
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
        "network": network(finding.case),
        "message": fitted([finding.message], width=100),
        "saved": finding.saved,
    }
    if trial := finding.trial:
        ratios = _ratios(trial)
        view["drawing"] = _drawing(trial, ratios)
        view["maps"] = [
            _heat_map(part, ratios[part])
            for part in sorted(ratios, key=lambda p: (p.layer or 0, p.field != "weights"))
        ]
        view["worked"] = fitted(worked(trial.envelope, trial.answer), width=100)
    return view


@np.errstate(all="ignore")
def _ratios(trial: Trial) -> dict[Part, Array]:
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


def _drawing(trial: Trial, ratios: dict[Part, Array]) -> dict[str, Any]:
    case, sizes = trial.case, trial.case.sizes[: _LAYERS + 1]

    def wrong(field: str, k: int) -> Array:
        return ratios.get(Part(field, k), np.zeros(trial.envelope.shapes[Part(field, k)])) > 1

    def drawn(k: int) -> Array:
        """Units with a wrong edge come first, if not all fit."""
        touched = wrong("weights", k).any(axis=1) if k else wrong("weights", 1).any(axis=0)
        return np.sort(np.argsort(~touched, kind="stable")[:_UNITS])

    shown = [drawn(k) for k in range(len(sizes))]
    tallest = max(map(len, shown))
    at = [
        {
            int(i): (_MARGIN + k * _ACROSS, 24 + _DOWN * (n + (tallest - len(units)) / 2))
            for n, i in enumerate(units)
        }
        for k, units in enumerate(shown)
    ]
    edges, nodes = [], [{"at": point, "text": j + 1, "wrong": False} for j, point in at[0].items()]
    for k in range(1, len(sizes)):
        weights, biases = wrong("weights", k), wrong("biases", k)
        nodes += [{"at": point, "text": i + 1, "wrong": biases[i]} for i, point in at[k].items()]
        edges += [
            {
                "start": start,
                "end": end,
                "wrong": weights[i, j],
                "name": entry(Part("weights", k), (i, j)),
            }
            for i, end in at[k].items()
            for j, start in at[k - 1].items()
        ]
    names = ["input", *case.names]
    captions = [
        (
            _MARGIN + k * _ACROSS,
            f"layer {k}" if k else "",
            names[k] + f" ({len(shown[k])} of {n})" * (n > _UNITS),
        )
        for k, n in enumerate(sizes)
    ]
    size = (2 * _MARGIN + _ACROSS * (len(sizes) - 1) + 24, _DOWN * tallest + 44)
    return {
        "size": size,
        "nodes": nodes,
        "edges": sorted(edges, key=lambda e: bool(e["wrong"])),
        "captions": captions,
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
    return {"name": entry(part, ()), "rows": rows, "roomy": grid.shape[1] <= 6 and len(grid) <= 8}
