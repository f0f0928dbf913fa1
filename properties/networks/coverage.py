"""What the judged networks of a run really held."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from backcheck.oracles.network.envelope import NetworkEnvelope, Part
from backcheck.properties.engine.compare import QUARTER, Resolution
from backcheck.properties.engine.coverage import Coverage, Sharpness
from backcheck.properties.engine.family import TINY
from backcheck.properties.engine.trials import Examiner, Trial
from backcheck.properties.networks.cases.ranges import magnitude
from backcheck.properties.networks.declaration import Declaration
from backcheck.properties.networks.features import verdicts
from backcheck.properties.networks.roles import Role, declared_roles, roles_of
from backcheck.properties.networks.sharpness import distinguishes_from_zero

Condition = Callable[[NetworkEnvelope], bool]

FIRST = "the first layer's weight gradient"


def _has_width(n: int, e: NetworkEnvelope) -> bool:
    return any(abs(width - n) <= 1 for width in e.case.sizes[1:-1])


def _has_batch(n: int, e: NetworkEnvelope) -> bool:
    return abs(len(e.case.x) - n) <= 1


def _has_classes(e: NetworkEnvelope) -> bool:
    return e.L.function.targets in _CLASSES


_CLASSES = ("unit", "distribution")
_EDGES = (8, 16, 32, 64, 128)
_ALWAYS: dict[str, Condition] = {
    "hidden layers": lambda e: len(e.f) > 1,
    "depth 8": lambda e: len(e.f) >= 8,
    "width 1": lambda e: 1 in e.case.sizes[1:-1],
    "square layers": lambda e: any(rows == columns > 1 for rows, columns in e.case.shapes),
    "all-different widths": lambda e: len(set(e.case.sizes)) > len(e.f) > 1,
    **{f"width {n}": partial(_has_width, n) for n in _EDGES},
    "batches": lambda e: len(e.case.x) > 1,
    **{f"batch {n}": partial(_has_batch, n) for n in _EDGES},
    "a batch equal to a width": lambda e: len(e.case.x) > 1 and len(e.case.x) in e.case.sizes,
    "mixed activations": lambda e: len(set(e.case.names[:-1])) > 1,
    "zero inputs": lambda e: not e.case.x.all(),
    "large residuals": lambda e: bool(abs(e.outputs - e.case.y).max() > 10),
    "saturated units": lambda e: any(abs(e.q(k)).max() > 4 for k in e.f),
    "tiny inputs": lambda e: bool(((e.case.x != 0) & (abs(e.case.x) < TINY / 10)).any()),
}


def _conditions(declaration: Declaration) -> dict[str, Condition]:
    functions, conditions = declaration.table.values(), dict(_ALWAYS)
    if any(f.default is not None for f in functions):
        conditions["parameters off their defaults"] = lambda e: any(
            f.p != f.function.default for f in (*e.f.values(), e.L)
        )
    if any(f.kinks for f in functions):
        conditions["units exactly on kinks"] = lambda e: e.on_kink
    if any(f.targets in _CLASSES for f in functions):
        conditions["hard targets"] = lambda e: _has_classes(e) and not (e.case.y % 1).any()
        conditions["soft targets"] = lambda e: _has_classes(e) and bool((e.case.y % 1).any())
    if declaration.l2:
        conditions["l2"] = lambda e: bool(e.case.l2)
    largest = declaration.largest
    conditions[f"values near {largest:g}"] = lambda e: magnitude(e) > 0.8 * largest
    return conditions


def _sides(envelope: NetworkEnvelope) -> set[tuple[str, int, bool]]:
    """Each activation's kinks, with the sides that its units lie on."""
    return {
        (f.function.name, n, side)
        for k, f in envelope.f.items()
        for n, test in enumerate(f.kinks(envelope.q(k)))
        for side in (True, False)
        if (test > 0 if side else test < 0).any()
    }


class NetworkCoverage(Coverage[Declaration, NetworkEnvelope]):
    def __init__(self, declaration: Declaration) -> None:
        super().__init__(declaration, _conditions(declaration))
        self.sharpness = Sharpness(Part("weights", 1))
        self.asked: set[str] = set()  # the functions of every case put to the candidate
        self.deepest = 0
        self.sides: set[tuple[str, int, bool]] = set()
        self.passed: set[Role] = set()  # in a right answer whose gradient went through it
        self.failing: set[frozenset[str]] = set()  # the functions of each case that failed
        self.layers: set[int] = set()  # whose gradient could not have been a quarter wrong

    def add(self, trial: Trial[NetworkEnvelope], again: Callable[[], NetworkEnvelope]) -> bool:
        envelope, case = trial.envelope, trial.case
        self.asked.update(case.names)
        self.deepest = max(self.deepest, len(case.layers))
        if trial.failed:
            self.failing.add(frozenset(case.names))
        elif not trial.passed:
            return False
        seen = [k for k in envelope.f if distinguishes_from_zero(envelope, k)]
        if not seen:
            return False
        new = [k for k in seen if k not in self.layers]
        self.layers.update(
            k for k in new if distinguishes_from_zero(envelope, k, share=QUARTER / 2)
        )
        if trial.passed:
            *activations, loss = roles_of(case)
            self.passed.update([loss, *(activations[k - 1] for k in seen)])
        self.sides |= _sides(envelope)
        self.meet(envelope)
        self.sharpness.add(envelope, again)
        return True

    def resolutions(self) -> dict[str, Resolution]:
        return {FIRST: self.sharpness.resolution()}

    def conditions(self, extreme: bool) -> tuple[list[str], list[str]]:
        met, unmet = super().conditions(extreme)
        if self.sides:
            both = all((name, n, not side) in self.sides for name, n, side in self.sides)
            (met if both else unmet).append("both sides of every kink")
        if not self.failing:
            missing = [r for r in declared_roles(self.declaration) if r not in self.passed]
            unmet += [f"{name} {place}" for name, place in missing if self._was_judged(name)]
        if extreme:
            met.append("extreme values")
        elif any(f.logarithmic for f in self.declaration.table.values()):
            unmet.append("extreme values (--extreme)")
        return met, unmet

    def features(
        self,
        faults: Sequence[Any],
        examiner: Examiner[Declaration, NetworkEnvelope],
        may_ask: Callable[[Any], bool],
    ) -> dict[str, str]:
        return verdicts(self.declaration, self.passed, self.failing, faults, examiner, may_ask)

    def doubts(self, features: dict[str, str], whole: bool) -> Iterator[str]:
        if self.sharpness.is_blunt():
            yield "In most cases, a typical entry of the gradient could be ten times too large."
        unjudged = [name for name, verdict in features.items() if verdict == "not judged"]
        missed = [n for n in unjudged if not self._was_judged(n) and (whole or n in self.asked)]
        if missed:
            yield f"Declared but never judged: {', '.join(missed)}."
        depth = self.declaration.depth.low if self.declaration.sizes else min(2, self.deepest)
        if blind := ", ".join(str(k) for k in range(1, depth + 1) if k not in self.layers):
            yield f"In every case the gradient of layer {blind} could be a quarter wrong."

    def _was_judged(self, name: str) -> bool:
        return any(role.name == name for role in self.passed)
