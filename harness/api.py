"""The Python interface."""

import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from backcheck import pytest_plugin
from backcheck.candidates import Candidate, marked
from backcheck.impl.case import Case, Result, checked_case
from backcheck.impl.documents import PathName
from backcheck.impl.misuse import flag, one_of
from backcheck.oracles.envelope import Envelope
from backcheck.oracles.precision import Precision
from backcheck.properties.answers import Broken, read_shaped
from backcheck.properties.compare import could_hide_a_quarter, resolution, tells
from backcheck.properties.declaration import Declaration
from backcheck.properties.diagnose import confirmed
from backcheck.properties.edits import company_cost
from backcheck.properties.faults import Fault
from backcheck.properties.locate import symptoms
from backcheck.properties.trials import Trial, judged
from backcheck.report import Failure, Report
from backcheck.run import Options, run
from backcheck.runners.function import ask
from backcheck.runners.patience import Patience
from backcheck.views.message import finding
from backcheck.views.text import listed


class Feature(str):
    """The name of an activation or a loss, to be checked apart from those known to be faulty."""

    avoid: frozenset[str] = frozenset()


def check(
    candidate: Candidate,
    *,
    cases: int | None = None,
    seed: int | None = None,
    sizes: Sequence[int] | None = None,
    batch: int | None = None,
    corpus: PathName | None = ".backcheck",
    extreme: bool = False,
    timeout: float | None = None,
    only: str | None = None,
) -> Report:
    """Return the report of a pass, or raise `Failure`. By default there are 200 cases."""
    __tracebackhide__ = True
    given = pytest_plugin.options[-1] if pytest_plugin.options else {}
    declaration = marked(candidate).declaration
    if only is not None:
        declaration = _only(declaration, only)
    options = Options(
        given.get("cases") if cases is None else cases,
        given.get("seed") if seed is None else seed,
        flag(extreme, "extreme"),
        sizes,
        batch,
        corpus=corpus,
    )
    name = candidate.__name__
    timed = partial(ask, candidate, Patience(timeout, candidate.compiles))
    report, _ = run(name, timed, declaration, options)

    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
    if given and test:
        # A test's id counts from pytest's root, and a command from the folder where it was typed.
        path, mark, rest = test.partition("::")
        test = os.path.relpath(given["root"] / path, given["folder"]) + mark + rest
        report.repeat = f"pytest {shlex.quote(test)} --backcheck-seed {options.seed}"
        report.repeat += f" --backcheck-cases {given['cases']}" * bool(given["cases"])
    else:
        keys = {"cases": cases, "sizes": sizes, "batch": batch, "extreme": extreme, "only": only}
        others = "".join(
            f", {key}={value!r}"
            for key, value in keys.items()
            if value is not None and value is not False
        )
        report.repeat = f"backcheck.check({name}, seed={options.seed}{others})"
    if report.verdict != "pass":
        raise Failure(report)
    return report


def features(candidate: Candidate, xfail: Collection[str] = ()) -> list[Any]:
    """pytest parameters for `check(candidate, only=...)`: one for each activation and loss.

    Those in `xfail` are known to be faulty, and their tests fail once they pass.
    """
    import pytest

    declaration, parameters = marked(candidate).declaration, []
    names = declaration.functions
    faulty = frozenset(
        one_of(name, names, "xfail") for name in ([xfail] if isinstance(xfail, str) else xfail)
    )
    known = pytest.mark.xfail(strict=True, raises=Failure, reason="a known fault")
    for feature in map(Feature, names):
        feature.avoid = faulty
        parameters.append(
            pytest.param(feature, id=str(feature), marks=[known] * (feature in faulty))
        )
    return parameters


def _only(declaration: Declaration, name: str) -> Declaration:
    """One function in each place where it may stand, among the plainest of the others."""
    one_of(name, declaration.functions, "only")
    avoid: frozenset[str] = getattr(name, "avoid", frozenset())

    cost = partial(company_cost, name, avoid)

    own = [pair for pair in declaration.endings if name in (pair[0].name, pair[1].name)]
    least = min(map(cost, own or declaration.endings))
    endings = [pair for pair in own or declaration.endings if cost(pair) == least]
    endings = endings if name in declaration.losses and own[0][1].function.outputs else endings[:1]
    allowed = declaration.hidden_for(endings[0][0])
    hidden = [f for f in allowed if f.name == name] or sorted(allowed, key=lambda f: cost([f]))[:1]
    return replace(declaration, hidden=tuple(hidden), endings=tuple(endings))


def verify(
    case: Case,
    result: Result,
    *,
    bias: bool = True,
    accumulate: str | None = None,
    activation_error: float = 0,
    compute: str | int | None = None,
) -> Report:
    """Judge one result on your own network and data. Raises `Failure` unless it is a pass."""
    __tracebackhide__ = True
    precision = Precision.of(checked_case(case).dtype, accumulate, activation_error, compute)
    envelope = Envelope(case, precision)
    try:
        trial = judged(envelope, read_shaped(envelope.shapes, result, flag(bias, "bias")))
    except Broken as broken:
        trial = Trial(envelope, broken=broken)

    report = Report("your result", case.dtype, measure=partial(resolution, envelope))
    if trial.failed and confirmed(trial):
        report.failures = [finding(Fault(*symptom, trial)) for symptom in symptoms(trial)]
    elif not trial.passed:
        report.doubts.append(
            f"The true result is not finite in {case.dtype}, or too unstable to judge."
        )
    else:
        report.doubts += _blind_spots(trial)
    report.cases, report.unjudged = (0, 1) if report.doubts else (1, 0)
    if report.verdict != "pass":
        raise Failure(report)
    return report


def _blind_spots(trial: Trial) -> Iterator[str]:
    envelope, layers = trial.envelope, range(1, len(trial.case.layers) + 1)
    if blind := [str(k) for k in layers if could_hide_a_quarter(envelope, trial.answer, k)]:
        cause = "rounding" if envelope.quick.delta[1].slack is None else "rounding and kinks"
        yield (
            f"On this case the gradient of layer {listed(blind)} could be a quarter wrong and pass,"
            f" for all that {cause} may explain. Try fewer layers, other values or a wider dtype."
        )
    elif not any(tells(envelope, part.layer, part.field) for part in trial.answer if part.layer):
        yield "On this case the true gradient cannot be told from zero."
