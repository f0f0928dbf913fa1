"""The built-ins' loops against every oracle and the tape, and the tape on random architectures."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from backcheck.impl.dtypes import Array
from backcheck.impl.operations.case import OperationCase, loops
from backcheck.impl.operations.catalogue import BUILTINS, Builtin, go_together
from backcheck.impl.operations.description import LEADING
from backcheck.oracles.finite_differences import Abstain
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.operations.forms import FORMS
from backcheck.oracles.operations.independent import Program, by_differences, by_framework
from backcheck.oracles.operations.parts import GRADIENT, Part
from backcheck.oracles.rounding.envelope import Answer, Band
from backcheck.oracles.rounding.precision import Precision
from backcheck.oracles.tape.step import Tape, variable
from backcheck.properties import laws
from backcheck.properties.engine.compare import inside
from backcheck.properties.operations import architectures, strategies
from backcheck.properties.operations.answers import read
from backcheck.properties.operations.cases.build import Builder
from backcheck.properties.operations.cases.recipe import Picks, Recipe, setting_text
from backcheck.properties.operations.declaration import Declaration
from backcheck.properties.operations.keys import declare
from backcheck.properties.selftest import Tally, hold

ARCHITECTURES = "architectures"


def everything() -> list[str]:
    """What a selftest should meet."""
    settings = [
        f"{builtin.name} {setting_text(key, value)}"
        for builtin in BUILTINS.values()
        for key, setting in builtin.settings.items()
        for value in (setting.default, *setting.others)
    ]
    return [*BUILTINS, ARCHITECTURES, *settings]


def cross_check(
    frameworks: Collection[str], cases: int, seed: int, advance: Callable[[], None]
) -> Tally:
    """A sixth of the cases are architectures."""
    tally = Tally()
    declarations = [each for builtin in BUILTINS.values() for each in _declarations(builtin)]
    programs = cases // 6
    covering = list(islice(_covering(seed), cases - programs - 1))
    drawn = st.one_of([strategies.envelopes(declaration) for declaration in declarations])
    hold(partial(examine, frameworks), drawn, covering, cases - programs, seed, tally, advance)
    if programs and not tally.violation:
        drawn_programs = st.tuples(strategies.architectures(), strategies.seeds)
        hold(
            partial(_examine_architecture, frameworks),
            drawn_programs,
            [],
            programs,
            seed,
            tally,
            advance,
        )
    return tally


def _declarations(builtin: Builtin) -> list[Declaration]:
    """With every input, with the usual ones, and with the fewest."""
    usual = [name for name in builtin.inputs if name not in builtin.extra]
    lists = (list(builtin.inputs), usual, [name for name in usual if name not in builtin.optional])
    keys = {"operation": builtin.name, "settings": dict.fromkeys(builtin.settings, "any")}
    return [declare(keys | {"inputs": list(names)}) for names in dict.fromkeys(map(tuple, lists))]


def _covering(seed: int) -> Iterator[OperationEnvelope]:
    """Each operation in turn, until each of their settings has had each of its values."""
    unmet = {
        name: [(k, v) for k, s in b.settings.items() for v in (s.default, *s.others)]
        for name, b in BUILTINS.items()
    }
    rng = np.random.default_rng(seed)
    for n in count():
        if n and not any(unmet.values()):
            return
        for name in (name for name in BUILTINS if unmet[name] or not n):
            choices = _declarations(BUILTINS[name])
            declaration = choices[n % len(choices)]
            settings = {
                key: values[rng.integers(len(values))]
                for key, values in declaration.settings.items()
            }
            settings |= dict(reversed(unmet[name]))
            if not go_together(settings):
                settings["size"] = (4, 4)
            sizes = {axis: int(rng.integers(2, 4)) for axis in declaration.axes.free} | {
                LEADING: (2,)
            }
            recipe = Recipe(
                (seed, n),
                declaration.fitted(sizes, settings) or {},
                settings,
                picks=Picks.SOME_IGNORED,
            )
            if envelope := Builder(declaration).build(recipe):
                unmet[name] = [
                    (key, value)
                    for key, value in unmet[name]
                    if settings[key] is not value and settings[key] != value
                ]
                yield envelope


def examine(frameworks: Collection[str], envelope: OperationEnvelope, tally: Tally) -> None:
    case = envelope.case

    def outputs(moved: OperationCase) -> list[Array]:
        if (row := case.settings.get("padding_index")) is not None:  # it is defined as a constant
            moved.inputs["weight"][row] = case.inputs["weight"][row]
        found = loops(moved).outputs
        return list(found) if case.several else [found]

    answer = read(case, loops(case), envelope.wanted)
    gaps = {"tape": laws.agree("the tape", envelope, answer, _expected(envelope))}
    gaps |= _against_oracles(frameworks, envelope, answer, outputs)
    settings = [f"{case.operation} {setting_text(*each)}" for each in case.settings.items()]
    tally.add(envelope, gaps, [case.operation, *settings])


def _examine_architecture(frameworks: Collection[str], drawn: Any, tally: Tally) -> None:
    program, (case, wanted) = partial(architectures.run, drawn[0]), architectures.case_of(drawn[1])

    @np.errstate(all="ignore")
    def recorded(case: OperationCase) -> Tape:
        inputs = {name: variable(name, array, name in wanted) for name, array in case.reals.items()}
        return Tape(inputs, [program(FORMS, case.inputs | inputs)])

    envelope = OperationEnvelope(case, recorded(case), Precision(), wanted)
    if not envelope.settled or envelope.sizes.largest > 100:
        reject()
    gaps = _against_oracles(
        frameworks,
        envelope,
        _expected(envelope),
        lambda case: [recorded(case).outputs[0].value],
        program,
    )
    tally.add(envelope, gaps, [ARCHITECTURES])


def _expected(envelope: OperationEnvelope) -> Answer:
    return {part: step.value for part, step in envelope.results.items()}


def _against_oracles(
    frameworks: Collection[str],
    envelope: OperationEnvelope,
    answer: Answer,
    outputs: Callable[[OperationCase], list[Array]],
    program: Program | None = None,
) -> dict[str, float]:
    case, wanted = envelope.case, envelope.wanted
    results = {
        name: read(case, by_framework(name, case, wanted, program), wanted) for name in frameworks
    }
    gaps = {name: laws.agree(name, envelope, answer, result) for name, result in results.items()}
    with suppress(Abstain):
        directions, slopes, error = by_differences(outputs, case, wanted)
        ours = np.array(
            [sum((answer[Part(GRADIENT, k)] * v[k]).sum() for k in wanted) for v in directions]
        )
        if envelope.on_kink:
            raise Abstain
        if not inside(ours, Band(slopes, 5 * error + 1e-140)):
            raise laws.Violation(
                "finite_differences",
                "the slopes along a direction differ",
                case,
                Part(GRADIENT, wanted[0]),
            )
        gaps["finite_differences"] = float(abs(ours - slopes).max() / max(1, abs(slopes).max()))
    return gaps
