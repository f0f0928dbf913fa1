"""The loops against every oracle and every law, on cases that Hypothesis draws."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import cycle

import hypothesis
from hypothesis import strategies as st

from backcheck.impl.network import bridge
from backcheck.impl.network.case import REDUCTIONS
from backcheck.impl.table import LOSSES
from backcheck.oracles.finite_differences import Abstain, finite_differences
from backcheck.oracles.frameworks import Oracle
from backcheck.oracles.network.envelope import NetworkEnvelope
from backcheck.oracles.rounding.envelope import Answer
from backcheck.properties import laws
from backcheck.properties.networks.answers import read
from backcheck.properties.networks.cases.build import build
from backcheck.properties.networks.cases.recipe import Recipe
from backcheck.properties.networks.declaration import Choice, Declaration
from backcheck.properties.networks.keys import everything
from backcheck.properties.strategies import envelopes

_SHRINK_CALLS = 300


@dataclass
class Tally:
    cases: int = 0
    on_kinks: int = 0
    judged: Counter[str] = field(default_factory=Counter)  # by each oracle
    worst: dict[str, float] = field(default_factory=dict)
    functions: set[str] = field(default_factory=set)
    violation: laws.Violation | None = None


def cross_check(
    oracles: dict[str, Oracle], cases: int, seed: int, advance: Callable[[], None]
) -> Tally:
    tally, calls = Tally(), Counter[str]()
    declarations = [everything({"l2": True, "reduction": reduction}) for reduction in REDUCTIONS]

    # Hypothesis may draw some functions late or never, so the first cases hold each in turn.
    covering = _covering(declarations[0], seed)[: cases - 1]

    @hypothesis.seed(seed)
    @hypothesis.settings(  # every setting is given, so that no profile of the user's applies
        max_examples=cases - len(covering),
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        print_blob=False,
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(st.one_of([envelopes(declaration) for declaration in declarations]))
    def holds(envelope: NetworkEnvelope) -> None:
        calls["shrink"] += tally.violation is not None
        if calls["shrink"] > _SHRINK_CALLS:  # Hypothesis has no setting for this
            raise _Enough
        try:
            _examine(envelope, declarations[0], oracles, Tally() if tally.violation else tally)
        except laws.Violation as violation:
            if (
                tally.violation is None
                or violation.case.parameters <= tally.violation.case.parameters
            ):
                tally.violation = violation
            raise
        advance()

    for recipe, declaration in zip(covering, cycle(declarations)):
        holds = hypothesis.example(build(recipe, declaration))(holds)
    with suppress(laws.Violation, _Enough):
        holds()
    return tally


def _covering(declaration: Declaration, seed: int) -> list[Recipe]:
    """One small network for each loss, which between them hold every activation."""
    endings = {L: f for f, L in reversed(declaration.endings)}
    hidden = cycle(declaration.hidden)
    return [
        Recipe((3, 3, 3, 3), 2, (next(hidden), next(hidden), f), L, (seed, n))
        for n, (L, f) in enumerate(endings.items())
    ]


class _Enough(BaseException):
    """Ends the shrinking. Hypothesis would take an Exception for another failure."""


def _examine(
    envelope: NetworkEnvelope, declaration: Declaration, oracles: dict[str, Oracle], tally: Tally
) -> None:
    case = envelope.case
    loops = read(case, bridge.reference(case))
    gaps = {
        name: laws.agree(name, envelope, loops, read(case, oracle(case)))
        for name, oracle in oracles.items()
    }
    with suppress(Abstain):
        gaps["finite_differences"] = _against_differences(envelope, loops)
    for law in laws.LAWS.values():
        law(envelope, loops)
    _both_forms(Recipe.of(case, (0,)), declaration)

    if envelope.on_kink:  # each oracle may choose its own slope, so their gap says nothing
        gaps = dict.fromkeys(gaps, 0.0)
    tally.cases += 1
    tally.on_kinks += int(envelope.on_kink)
    tally.functions.update(case.names)
    tally.judged.update(gaps.keys())
    tally.worst |= {name: max(gap, tally.worst.get(name, 0)) for name, gap in gaps.items()}


def _against_differences(envelope: NetworkEnvelope, loops: Answer) -> float:
    estimate = finite_differences(envelope.case)
    found, error = (read(envelope.case, each) for each in (estimate.result, estimate.error))
    gap = laws.agree("finite_differences", envelope, loops, found, error)
    laws.deltas_are_slopes(envelope, estimate)
    return gap


def _both_forms(recipe: Recipe, declaration: Declaration) -> None:
    """On the same architecture, with what the squared-error form can express."""
    for f in [f for f in recipe.activations if not f.function.coupled][:1]:
        same = (Choice(f.function, f.function.default),) * len(recipe.activations)
        loss = Choice(LOSSES["half_squared_error"])
        if envelope := build(replace(recipe, activations=same, loss=loss, samples=1), declaration):
            laws.forms_agree(envelope)
