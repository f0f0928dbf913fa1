"""The Python interface."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from backcheck import pytest_plugin, repeat
from backcheck.candidates import Candidate, marked
from backcheck.families import users_definition, with_definition
from backcheck.impl.reading.documents import PathName
from backcheck.impl.reading.misuse import Misuse, brief, flag, one_of
from backcheck.impl.words import listed
from backcheck.printable import Failure, Report
from backcheck.run import Options, run
from backcheck.runners.function import Timed, ask
from backcheck.runners.patience import Patience


class Feature(str):
    """The name of an activation or a loss, to be checked apart from those known to be faulty."""

    avoid: frozenset[str] = frozenset()
    known: frozenset[str] = frozenset()  # the equations or mistakes of its own known faults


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
    family = marked(candidate).family
    if only is not None:
        family = family.narrowed(only=only)
    if definition := users_definition(family):
        family = with_definition(family, Timed(definition, Patience(timeout, compiles=True)))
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
    report, _ = run(name, timed, family, options)
    keys = {"cases": cases, "sizes": sizes, "batch": batch, "extreme": extreme, "only": only}
    report.repeat = repeat.in_pytest(given, options.seed) or repeat.in_python(
        name, options.seed, keys
    )
    if report.verdict != "pass":
        if isinstance(only, Feature) and only.known and not _is_known(report, only.known):
            # No `Failure`, which is what its test expects.
            raise AssertionError(f"not the known fault ({listed(sorted(only.known))})\n\n{report}")
        raise Failure(report)
    return report


def _is_known(report: Report, known: frozenset[str]) -> bool:
    faults = [{each.equation, each.mistake} for each in report.failures]
    return bool(faults) and all(known & fault for fault in faults)


def _pinned(value: Any, name: str) -> frozenset[str]:
    pins = [value] if isinstance(value, str) else [] if value is None else value
    if not isinstance(pins, list | tuple | set) or not all(isinstance(pin, str) for pin in pins):
        raise Misuse(f"xfail.{name}: expected equations or mistakes, got {brief(value)}")
    return frozenset(pins)


def features(candidate: Candidate, xfail: Collection[str] | Mapping[str, Any] = ()) -> list[Any]:
    """pytest parameters for `check(candidate, only=...)`: one for each activation and loss,
    or for each of an operation's gradients.

    Those in `xfail` are known to be faulty, and their tests fail once they pass. A mapping
    pins each to the `equation` or `mistake` of its fault, or to a list, and any other then fails.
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
        if isinstance(xfail, Mapping):
            feature.known = _pinned(xfail.get(feature), feature)
        parameters.append(
            pytest.param(feature, id=str(feature), marks=[known] if feature in faulty else [])
        )
    return parameters
