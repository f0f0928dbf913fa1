"""What the judged cases of a run really held, and how sharp they were."""

import random
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from backcheck.impl.case import Case
from backcheck.oracles.envelope import Envelope
from backcheck.oracles.matrix import Backprop
from backcheck.properties.build import LARGE
from backcheck.properties.compare import QUARTER, Resolution, resolution, tells
from backcheck.properties.declaration import Declaration
from backcheck.properties.ranges import TINY, magnitude

Condition = Callable[[Backprop], bool]


HIDDEN, OUTPUT, LOSS = "in a hidden layer", "as the output", "as the loss"


class Role(NamedTuple):
    name: str
    place: str


def roles_of(case: Case) -> list[Role]:
    """One for each layer, then the loss's."""
    return list(map(Role, case.names, [*[HIDDEN] * (len(case.layers) - 1), OUTPUT, LOSS]))


def _near(counts: list[int], edge: int) -> bool:
    return any(abs(n - edge) <= 1 for n in counts)


def _sides(steps: Backprop) -> set[tuple[str, int, bool]]:
    """Each activation's kinks, with the sides that its units lie on."""
    return {
        (f.function.name, n, side)
        for k, f in steps.f.items()
        for n, test in enumerate(f.kinks(steps.q[k].value))
        for side in (True, False)
        if (test > 0 if side else test < 0).any()
    }


_SAMPLE = 201  # cases, of which the median gives the resolution of a typical entry
_EDGES = (8, 16, 32, 64, 128)
_CONDITIONS: dict[str, Condition] = {
    "hidden layers": lambda s: s.T > 1,
    "depth 8": lambda s: s.T >= 8,
    "width 1": lambda s: 1 in s.case.sizes[1:-1],
    "square layers": lambda s: any(w > 1 and w == v for w, v in (s.w(k).shape for k in s.f)),
    "all-different widths": lambda s: s.T > 1 and len(set(s.case.sizes)) > s.T,
    **{f"width {n}": partial(lambda n, s: _near(s.case.sizes[1:-1], n), n) for n in _EDGES},
    "batches": lambda s: len(s.y) > 1,
    **{f"batch {n}": partial(lambda n, s: _near([len(s.y)], n), n) for n in _EDGES},
    "a batch equal to a width": lambda s: len(s.y) > 1 and len(s.y) in s.case.sizes,
    "mixed activations": lambda s: len(set(s.case.names[:-1])) > 1,
    "zero inputs": lambda s: not s.case.x.all(),
    "large residuals": lambda s: bool(abs(s.r[s.T].value - s.y).max() > 10),
    "saturated units": lambda s: any(abs(q.value).max() > 4 for q in s.q.values()),
    "tiny inputs": lambda s: bool(((s.case.x != 0) & (abs(s.case.x) < TINY / 10)).any()),
}
_WITH_PARAMS: dict[str, Condition] = {
    "parameters off their defaults": lambda s: any(
        f.p != f.function.default for f in (*s.f.values(), s.L)
    ),
}
_WITH_KINKS: dict[str, Condition] = {
    "units exactly on kinks": lambda s: s.delta[1].slack is not None
}
_WITH_CLASSES: dict[str, Condition] = {
    "hard targets": lambda s: (
        s.L.function.targets in ("unit", "distribution") and (s.y % 1 == 0).all()
    ),
    "soft targets": lambda s: (
        s.L.function.targets in ("unit", "distribution") and (s.y % 1 != 0).any()
    ),
}


class Coverage:
    def __init__(self, declaration: Declaration) -> None:
        activations = [*declaration.hidden, *(f for f, _ in declaration.endings)]
        choices = [*activations, *(L for _, L in declaration.endings)]
        self.unmet = dict(_CONDITIONS)
        if any(f.function.default is not None for f in choices):
            self.unmet |= _WITH_PARAMS
        if any(f.function.kinks for f in choices):
            self.unmet |= _WITH_KINKS
        if any(f.function.targets in ("unit", "distribution") for f in choices):
            self.unmet |= _WITH_CLASSES
        if declaration.l2:
            self.unmet["l2"] = lambda s: bool(s.case.l2)
        large = f"values near {declaration.largest:g}"
        self.unmet[large] = lambda s: magnitude(s) > 0.8 * declaration.largest
        self.declaration = declaration
        roles = [Role(f.name, HIDDEN) for f in declaration.hidden]
        roles += [
            Role(f.name, at) for pair in declaration.endings for f, at in zip(pair, (OUTPUT, LOSS))
        ]
        self.roles = list(dict.fromkeys(roles))
        self.met: list[str] = []
        self.order = list(self.unmet)
        self.sides: set[tuple[str, int, bool]] = set()
        self.passed: set[Role] = set()  # in a right answer whose gradient went through it
        self.failing: set[frozenset[str]] = set()  # the functions of each case that failed
        self.layers: set[int] = set()  # whose gradient could not have been a quarter wrong
        # Only a few envelopes are kept, so that memory does not grow with the cases.
        self._sharpest: list[tuple[float, Callable[[], Envelope]]] = []
        self._sample: list[tuple[float, Callable[[], Envelope]]] = []
        self._seen, self._random = 0, random.Random(0)

    def add(self, envelope: Envelope, again: Callable[[], Envelope], passed: bool) -> bool:
        """Count the case if its gradient can be told from zero. `again` makes its envelope anew."""
        case = envelope.case
        if not passed:
            self.failing.add(frozenset(case.names))
        told = [k for k in range(1, len(case.layers) + 1) if tells(envelope, k)]
        if not told:
            return False
        new = [k for k in told if k not in self.layers]
        self.layers.update(k for k in new if tells(envelope, k, share=QUARTER / 2))
        if passed:
            *activations, loss = roles_of(case)
            self.passed.update([loss, *(activations[k - 1] for k in told)])
        self.sides |= _sides(envelope.quick)
        for name in [name for name, holds in self.unmet.items() if holds(envelope.quick)]:
            self.met.append(name)
            del self.unmet[name]

        self._rank(resolution(envelope, quick=True), again, 1 if case.work > LARGE else 5)
        return True

    def _rank(self, quick: Resolution, again: Callable[[], Envelope], few: int) -> None:
        """Keep the few sharpest cases, and an even sample of all."""
        self._sharpest = sorted([*self._sharpest, (quick.best, again)], key=itemgetter(0))[:few]
        self._seen += 1
        if len(self._sample) < _SAMPLE:
            self._sample.append((quick.typical, again))
        elif (slot := self._random.randrange(self._seen)) < _SAMPLE:
            self._sample[slot] = (quick.typical, again)

    def conditions(self) -> tuple[list[str], list[str]]:
        """Those met, and those not."""
        met, unmet = sorted(self.met, key=self.order.index), list(self.unmet)
        if self.sides:
            both = all((name, n, not side) in self.sides for name, n, side in self.sides)
            (met if both else unmet).append("both sides of every kink")
        if not self.failing:
            judged = {role.name for role in self.passed}
            missing = [role for role in self.roles if role not in self.passed]
            unmet += [f"{name} {place}" for name, place in missing if name in judged]
        return met, unmet

    def is_blunt(self) -> bool:
        """Whether the cases were judged on a few odd entries only, such as weights of zero."""
        return 4 * sum(typical < 10 for typical, _ in self._sample) < len(self._sample)

    def resolution(self) -> Resolution:
        """The screen picks the sharpest cases and the median one; the true bands measure them."""
        if not self._sample:
            return Resolution(np.inf, np.inf)
        sharpest = [resolution(again()) for _, again in self._sharpest]
        _, median = sorted(self._sample, key=itemgetter(0))[len(self._sample) // 2]
        typical = sharpest[0] if len(sharpest) == 1 else resolution(median())
        return Resolution(min(each.best for each in sharpest), typical.typical)
