"""The network's loops against every oracle and every law."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle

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
from backcheck.properties.networks.strategies import envelopes
from backcheck.properties.selftest import Tally, hold


def cross_check(
    oracles: dict[str, Oracle], cases: int, seed: int, advance: Callable[[], None]
) -> Tally:
    tally = Tally()
    declarations = [everything({"l2": True, "reduction": reduction}) for reduction in REDUCTIONS]
    covering = list(map(build, _covering(declarations[0], seed)[: cases - 1], cycle(declarations)))
    drawn = st.one_of([envelopes(declaration) for declaration in declarations])
    hold(partial(_examine, declarations[0], oracles), drawn, covering, cases, seed, tally, advance)
    return tally


def _covering(declaration: Declaration, seed: int) -> list[Recipe]:
    """One small network for each loss, which between them hold every activation."""
    endings = {L: f for f, L in reversed(declaration.endings)}
    hidden = cycle(declaration.hidden)
    return [
        Recipe((3, 3, 3, 3), 2, (next(hidden), next(hidden), f), L, (seed, n))
        for n, (L, f) in enumerate(endings.items())
    ]


def _examine(
    declaration: Declaration, oracles: dict[str, Oracle], envelope: NetworkEnvelope, tally: Tally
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
    tally.add(envelope, gaps, case.names)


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
