"""Other usual definitions of an operation. A result that fits one may be a convention."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.operations.catalogue import go_together
from backcheck.impl.operations.settings import same
from backcheck.impl.reading.misuse import Misuse
from backcheck.impl.words import written
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.tape.rewriting import Change, rewritten
from backcheck.oracles.tape.step import Role, Step, apply, ordered
from backcheck.properties.engine.compare import excess, most
from backcheck.properties.operations.cases.recipe import setting_text
from backcheck.properties.operations.diagnosis.evidence import OperationEvidence
from backcheck.properties.operations.diagnosis.fault import OperationTrial

_EPSILONS = (1e-5, 1e-6, 1e-8, 1e-12, 0.0, 1e-3, 1e-4, 1e-7, 1e-9, 1e-10, 1e-2, 2.0**-23, 2.0**-52)
_GATES = ("input", "forget", "candidate", "output")


class Reading(NamedTuple):
    words: str
    envelope: Callable[[OperationEvidence, OperationTrial], OperationEnvelope | None]
    declaration: str = ""  # the change that accepts it, if there is one


@np.errstate(all="ignore")
def fits(evidence: OperationEvidence, reading: Reading, trial: OperationTrial) -> bool:
    envelope = reading.envelope(evidence, trial)
    return envelope is not None and evidence.fits(envelope, trial.answer)


@np.errstate(all="ignore")
def fitting(evidence: OperationEvidence) -> Reading | None:
    """Of several that fit, as two epsilons may in 16 bits, the nearest."""

    def distance(reading: Reading) -> float:
        found = [(t, reading.envelope(evidence, t)) for t in (evidence.small, *evidence.failing)]
        return sum(
            most(excess(a, e.screen(p)))
            for t, e in found
            if e
            for p, a in evidence.matters(t.answer).items()
        )

    if not evidence.failing:  # only a tie's shares are wrong, and any reading fits each of them
        return None
    every = [*of_settings(evidence), *_of_steps(evidence), *_of_gates(evidence)]
    found = [each for each in every if evidence.supports(partial(fits, evidence, each))]
    return min(found, key=lambda reading: round(distance(reading), 3)) if found else None


def of_settings(evidence: OperationEvidence) -> Iterator[Reading]:
    declaration = evidence.declaration
    for key, now in evidence.small.case.settings.items():
        values = [*declaration.settings[key][:8], *_usual_values(key, now)]
        if declaration.builtin:
            setting = declaration.builtin.settings[key]
            values = [setting.default, *values, *setting.others]
        seen = [now]
        for value in values:
            if not any(same(value, each) for each in seen):
                seen.append(value)
                change = written({key: [value]})
                yield Reading(
                    setting_text(key, value),
                    partial(_with_setting, key, value),
                    f"settings={change}",
                )


def _usual_values(key: str, now: Any) -> tuple[Any, ...]:
    if "eps" in key:
        return _EPSILONS
    if isinstance(now, bool):
        return (not now,)
    if isinstance(now, tuple):
        return (now[::-1], now[:1] * len(now), now[-1:] * len(now))
    return (type(now)(0), type(now)(1)) if isinstance(now, int | float) else ()


def _with_setting(
    key: str, value: Any, evidence: OperationEvidence, trial: OperationTrial
) -> OperationEnvelope | None:
    case = replace(trial.case, settings=trial.case.settings | {key: value}, directions=None)
    try:
        if case.builtin:
            case.builtin.settings[key].check(value, key)
        return (
            trial.family.envelope(case) if not case.builtin or go_together(case.settings) else None
        )
    except (ValueError, IndexError, ZeroDivisionError, Misuse):  # the shapes do not suit it
        return None


def _changed(
    change: Change, evidence: OperationEvidence, trial: OperationTrial
) -> OperationEnvelope:
    return evidence.under(
        trial, tape=trial.envelope.tape and rewritten(trial.envelope.tape, change)
    )


def _of_steps(evidence: OperationEvidence) -> Iterator[Reading]:
    yield OTHER_GELU
    yield Reading("eps added outside the root", partial(_changed, _eps_outside))
    yield Reading(
        "an unbiased variance, which divides by n − 1", partial(_changed, partial(_divisor, 0, 1))
    )
    yield Reading("a variance that divides by n", partial(_changed, partial(_divisor, 1, 0)))
    if not evidence.declaration.builtin:
        yield from (
            Reading(f"an eps of {eps:g}", partial(_changed, partial(_other_eps, eps)))
            for eps in _EPSILONS
        )


def _eps_of(step: Step) -> float | None:
    """Of a root of something plus a small constant."""
    if step.op != "power" or abs(step.param) != 0.5 or step.args[0].op != "add":
        return None
    eps = step.args[0].args[-1]
    return (
        eps.value.item()
        if eps.role is Role.FIXED and eps.size == 1 and 0 < eps.value.item() <= 0.1
        else None
    )


def _other_eps(eps: float, step: Step, args: list[Step]) -> Step | None:
    return (args[0].args[0] + eps) ** step.param if _eps_of(step) else None


def _eps_outside(step: Step, args: list[Step]) -> Step | None:
    return (args[0].args[0] ** 0.5 + eps) ** (2 * step.param) if (eps := _eps_of(step)) else None


def _divisor(less: int, less_instead: int, step: Step, args: list[Step]) -> Step | None:
    """Of a sum of n squares over n − `less`."""
    if step.op != "scale":
        return None
    total = step.args[0].args[0] if step.args[0].op == "reshape" else step.args[0]
    if total.op != "sum" or (total.args[0].op, total.args[0].param) != ("power", 2):
        return None
    n = total.args[0].size // total.size
    return args[0] / (n - less_instead) if math.isclose(step.param * (n - less), 1) else None


def _other_gelu(step: Step, args: list[Step]) -> Step | None:
    def gate(z: Any) -> Any:
        return math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)

    if step.op == "function" and step.param == "erf":
        return apply("function", gate(args[0] * math.sqrt(2)), param="tanh")
    if step.op == "function" and step.param == "tanh" and step.args[0].role is Role.VARIES:
        for z in ordered(args)[-12:]:
            if (
                z.shape == step.shape
                and np.allclose(gate(z.value), args[0].value, 1e-2, 0)
                and z is not args[0]
            ):
                return apply("function", z * math.sqrt(0.5), param="erf")
    return None


OTHER_GELU = Reading(
    "the other form of GELU, erf for tanh or tanh for erf", partial(_changed, _other_gelu)
)


def _of_gates(evidence: OperationEvidence) -> Iterator[Reading]:
    def reordered(order: tuple[int, ...], step: Step, args: list[Step]) -> Step | None:
        if step.op != "input" or step.param not in ("weight_ih", "weight_hh", "bias"):
            return None
        return step.take(step.positions().reshape(4, -1)[list(order)].reshape(step.shape))

    for order in (
        list(permutations(range(4)))[1:] if evidence.small.case.operation == "lstm" else []
    ):
        names = ", ".join(_GATES[gate] for gate in np.argsort(order))
        yield Reading(
            f"the gates in the order {names}", partial(_changed, partial(reordered, order))
        )
