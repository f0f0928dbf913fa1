"""The step whose share of the gradient, times one number, explains the whole error.

A gradient is linear in the share that passes along any one edge of the tape. A faulty line that
runs many times is a group of edges, all with one factor.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.operations.description import LEADING
from backcheck.oracles.tape.backward import RULES, Edge, Rule, edges, gradients
from backcheck.oracles.tape.step import Origin, Step, Tape, constant
from backcheck.properties.engine.faults import Explains
from backcheck.properties.operations.diagnosis.evidence import OperationEvidence
from backcheck.properties.operations.diagnosis.fault import Cause, OperationTrial

Group = Hashable  # names the same edges on every case
Factor = Callable[[OperationTrial], float]

_SHORTLIST = 16  # distinct groups that are fitted on every failing case
_ALIKE = 1.2  # a misfit within this factor of the best is no worse
_EXPLAINED = 0.5  # of the error, as a share of its square, that a cause must at least remove
_USES = 8  # of one line, up to which each is also tried alone
_LINES = 5  # that a cause names
_TO_DERIVE = ("opaque", "function", "power", "max", "multiply", "matmul", "scale", "sum")


def groups(tape: Tape, wanted: list[str]) -> dict[Group, list[Edge]]:
    leading = edges(tape.outputs, [tape.inputs[name] for name in wanted])
    steps = [
        step for step in leading if step.origin and step.op not in ("reshape", "permute", "expand")
    ]
    calls = [
        list(run)
        for _, run in groupby(steps, lambda step: step.origin and step.origin._replace(call=""))
    ]
    uses, found = Counter[Hashable](), defaultdict[Group, list[Edge]](list)
    totals = Counter(_place(call) for call in calls)
    for call in calls:
        place, seen = _place(call), Counter[str]()
        uses[place] += 1
        for step in call:
            seen[step.op] += 1
            for scope in _scopes(call, uses[place], totals[place]):
                key = scope, step.op, seen[step.op]
                for i in leading[step]:
                    found[*key, "all"].append((step, i))
                    found[*key, i].append((step, i))
    return found


def _place(call: list[Step]) -> tuple[str, int]:
    assert call[0].origin
    return call[0].origin.where, call[0].origin.site


def _scopes(call: list[Step], use: int, total: int) -> Iterator[Hashable]:
    """A fault lies in a line, in one use of it, or in a kernel that several lines call."""
    assert call[0].origin
    place, module = _place(call), call[0].origin.module
    yield place
    if total > 1:
        if total <= _USES or use in (1, total):
            yield place, "last" if use == total else use
        yield place, module.rpartition(".")[2]
    if len(call) > 2 and call[0].origin.call:
        yield tuple(
            dict.fromkeys(step.origin.call for step in call if step.origin and step.op != "take")
        )


def scaled(group: list[Edge], factor: float) -> dict[Edge, Rule]:
    def rule(step: Step, g: Step, i: int) -> Step:
        return RULES[step.op](step, g, i) * factor

    return dict.fromkeys(group, rule)


class Fit(NamedTuple):
    misfit: float  # the mean square of the errors, each over its tolerance
    factor: float


class Fitter:
    """Least squares on one trial."""

    def __init__(self, trial: OperationTrial) -> None:
        envelope = trial.envelope
        assert envelope.tape
        self.trial, self.tape = trial, envelope.tape
        self.parts = [part for part in trial.answer if part.is_gradient]
        self.groups = groups(self.tape, envelope.wanted)
        self.upstream = list(map(constant, trial.case.upstreams))
        tolerances = [envelope.screen(part).tolerance for part in self.parts]
        self.unit = np.concatenate(
            [t + np.median(t) / 4 + np.mean(t) / 16 for t in tolerances], None
        )
        self.unit = np.maximum(self.unit, self.unit.max() * 1e-9)
        got = [envelope.as_judged(part, ..., trial.answer[part]) for part in self.parts]
        self.got, self.true = np.concatenate(got, None) / self.unit, self.gradient({})
        self.error = self._misfit(self.true)
        self._at = cache(lambda group, factor: self.gradient(scaled(list(group), factor)))

    def gradient(self, replaced: Mapping[Edge, Rule]) -> Array:
        inputs = [self.tape.inputs[part.name] for part in self.parts]
        found = gradients(self.tape.outputs, self.upstream, inputs, replaced)
        flat: Array = np.concatenate([step.value for step in found], None) / self.unit
        return flat

    def _misfit(self, gradient: Array) -> float:
        return float(np.nan_to_num(np.mean(np.square(self.got - gradient)), nan=np.inf))

    def misfit(self, group: Group, factor: float) -> float:
        return self._misfit(self._at(tuple(self.groups.get(group, ())), factor))

    def fit(self, group: Group, rounds: int = 1) -> Fit:
        """By secants, of which one is exact unless the group's edges follow each other."""
        found = tuple(self.groups.get(group, ()))
        (a, at_a) = (1.0, self.true)
        (b, at_b) = (0.0, self._at(found, 0.0))
        best = Fit(self.error, 1.0)
        for n in range(rounds if len(found) > 1 else 1):
            slope = (at_b - at_a) / (b - a)
            if not 0 < slope @ slope < np.inf:
                break
            change = float((self.got - at_b) @ slope / (slope @ slope))
            linear = rounds == 1 or len(found) == 1
            (a, at_a) = (b, at_b)
            (b, at_b) = (
                b + change,
                at_b + change * slope if linear else self._at(found, b + change),
            )
            best = min(best, Fit(self._misfit(at_b), b))
            if (n and abs(change) <= 1e-15 * abs(b)) or a == b:
                break
        return best


@np.errstate(all="ignore")
def path(evidence: OperationEvidence) -> tuple[Cause, Explains] | None:
    fitters = sorted(map(Fitter, evidence.failing), key=lambda fitter: -fitter.error)
    fits = {group: [fitter.fit(group, 8) for fitter in fitters] for group in _shortlist(fitters)}
    misfits = {group: sum(fit.misfit for fit in found) for group, found in fits.items()}
    if not misfits or min(misfits.values()) > _EXPLAINED * sum(fitter.error for fitter in fitters):
        return None
    alike = sorted(
        (g for g in misfits if misfits[g] <= _ALIKE * min(misfits.values()) + 1e-3),
        key=misfits.__getitem__,
    )
    # A step and its neighbour may both explain it, with factors of which only one means something.
    named = [(group, *_factor(group, fits[group], fitters)) for group in alike]
    group, factor, meaning, rank = min(named, key=lambda each: each[3])

    def explains(trial: OperationTrial) -> bool:
        if trial.envelope.tape is None:
            return False
        found = groups(trial.envelope.tape, trial.envelope.wanted).get(group, [])
        return evidence.fits(
            evidence.under(trial, replaced=scaled(found, factor(trial))), trial.answer
        )

    # The smallest case may have lost the step, as a mean over one number does.
    shown = evidence.small if explains(evidence.small) else fitters[0].trial
    if not (_holds(evidence, explains) and (shown is evidence.small or _moved(evidence, factor))):
        return None
    agreeing = [
        g
        for g, f, _, r in named
        if math.isclose(f(shown), factor(shown), rel_tol=0.05, abs_tol=0.05)
    ]
    found = [edge for g in agreeing for edge in fitters[0].groups[g]]
    likely, others = _likeliest(found, factor(fitters[0].trial))
    return Cause(likely, factor(evidence.small if rank < 3 else shown), meaning, others), explains


def _holds(evidence: OperationEvidence, explains: Explains) -> bool:
    others = [trial.passed or explains(trial) for trial in evidence.others]
    return all(map(explains, evidence.alike)) and 2 * sum(others) >= len(others)


def _moved(evidence: OperationEvidence, factor: Factor) -> bool:
    """Whether the same factor on some other step explains the smallest case."""
    small, fitter = evidence.small, Fitter(evidence.small)
    if not fitter.groups:
        return False
    best = min(fitter.groups, key=lambda group: fitter.misfit(group, factor(small)))
    rules = scaled(fitter.groups[best], factor(small))
    return evidence.fits(evidence.under(small, replaced=rules), small.answer)


def _shortlist(fitters: list[Fitter]) -> list[Group]:
    if not fitters:
        return []
    fitter, reached = fitters[0], _reached(fitters[0].tape)
    wrong = {part.name for part in fitter.trial.wrong if part.is_gradient}
    able = [
        g
        for g, found in fitter.groups.items()
        if wrong <= set().union(*(reached[s.args[i]] for s, i in found))
    ]
    # Where a group's edges follow each other, its first fit is rough.
    misfits = {g: fitter.fit(g).misfit for g in able}
    rough = sorted(able, key=misfits.__getitem__)[: 12 * _SHORTLIST]
    misfits = {g: fitter.fit(g, 3).misfit for g in rough if misfits[g] < 0.9 * fitter.error}
    best = sorted({float(f"{misfit:.4g}") for misfit in misfits.values()})[:_SHORTLIST]
    return [g for g in misfits if misfits[g] <= min(1.001 * best[-1], 4 * best[0] + 0.02) + 1e-3]


def _reached(tape: Tape) -> dict[Step, frozenset[str]]:
    """The inputs whose gradients each step's gradient goes on to."""
    reached: dict[Step, frozenset[str]] = defaultdict(frozenset)
    reached.update({step: frozenset([name]) for name, step in tape.inputs.items()})
    for step, leading in edges(tape.outputs, list(tape.inputs.values())).items():
        reached[step] = frozenset().union(*(reached[step.args[i]] for i in leading))
    return reached


def _likeliest(found: list[Edge], factor: float) -> tuple[tuple[Origin, ...], tuple[str, ...]]:
    """The steps on a few lines, and the places of the rest, which explain the error as well.

    A slip is likeliest where the factor itself stands, and then where there is most to derive.
    """

    def unlikeliness(step: Step) -> int:
        if step.op == "scale" and any(math.isclose(factor * step.param**n, 1) for n in (1, -1)):
            return -1
        return _TO_DERIVE.index(step.op) if step.op in _TO_DERIVE else len(_TO_DERIVE)

    steps = sorted({step for step, _ in found}, key=lambda step: step.serial)
    places = (step.origin.where for step in sorted(steps, key=unlikeliness) if step.origin)
    ranked = list(dict.fromkeys(places))
    origins = (step.origin._replace(call="", site=0) for step in steps if step.origin)
    likely = dict.fromkeys(each for each in origins if each.where in ranked[:_LINES])
    return tuple(likely), tuple(ranked[_LINES:])


def _factor(group: Group, fits: list[Fit], fitters: list[Fitter]) -> tuple[Factor, str, int]:
    """The plainest that does as well as the fitted ones, with its meaning and how plain it is."""
    allowed = _ALIKE * sum(fit.misfit for fit in fits) + 1e-3

    def does_as_well(factor: Factor) -> bool:
        values = [factor(fitter.trial) for fitter in fitters]
        near = sum(
            abs(value - fit.factor) <= 0.2 * max(1, abs(value)) for value, fit in zip(values, fits)
        )
        return (
            2 * near >= len(fits)
            and sum(map(lambda f, value: f.misfit(group, value), fitters, values)) <= allowed
        )

    if does_as_well(lambda trial: 0.0):
        return lambda trial: 0.0, "", 0
    for meaning, factor in _meanings(fitters[0].trial):
        if does_as_well(factor):
            return factor, meaning, 1
    weights = [fitter.error - fit.misfit for fitter, fit in zip(fitters, fits)]
    mean = np.average([fit.factor for fit in fits], weights=np.array(weights) + 1e-300)
    for value in dict.fromkeys(float(f"{mean:.{digits}g}") for digits in range(1, 18)):
        if does_as_well(partial(_constant, value)):
            return partial(_constant, value), "", 1 if value in (-1, 0.5, 2) else 2
    return lambda trial: Fitter(trial).fit(group, 8).factor, "which changes from case to case", 3


def _constant(value: float, trial: OperationTrial) -> float:
    return value


_FORMS: dict[str, Callable[[float], float]] = {
    "{}": lambda n: n,
    "1 over {}": lambda n: 1 / n,
    "the root of {}": math.sqrt,
    "1 over the root of {}": lambda n: n**-0.5,
    "n / (n − 1), where n is {}": lambda n: n / (n - 1),
    "(n − 1) / n, where n is {}": lambda n: (n - 1) / n,
}


def _meanings(trial: OperationTrial) -> Iterator[tuple[str, Factor]]:
    def factor(form: Callable[[float], float], name: str, trial: OperationTrial) -> float:
        try:
            return float(form(_quantities(trial)[name]))
        except (ArithmeticError, KeyError, TypeError, ValueError):
            return 1.0

    for n, (words, form) in enumerate(_FORMS.items()):
        for name in _quantities(trial):
            if n < 2 or not name.startswith("the setting"):
                yield f"which is {words.format(name)}", partial(factor, form, name)


def _quantities(trial: OperationTrial) -> dict[str, Any]:
    case, sizes = trial.case, trial.traits.sizes
    found: dict[str, Any] = {
        f"the setting {k}": v for k, v in case.settings.items() if type(v) in (int, float)
    }
    is_made_up = trial.family.declaration.by_example and not case.builtin
    for name, n in sizes.items():
        if name == LEADING:
            found["the number of rows"] = n
        elif not is_made_up:
            found[f"the size of {name}"] = n
        elif n > 2:  # an example's sizes never vary, and a 2 has many other sources
            found[f"the size of an axis ({n})"] = n
    return found
