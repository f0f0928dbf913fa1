"""What the judged cases of a run really held, and how sharp they were."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from operator import call, itemgetter
from typing import Any, Generic

from backcheck.oracles.rounding.envelope import Envelope
from backcheck.properties.engine.compare import UNRESOLVED, Resolution, resolution
from backcheck.properties.engine.family import COSTLY, D, E, Recipe
from backcheck.properties.engine.faults import Fault
from backcheck.properties.engine.trials import Examiner, Trial

_SAMPLE = 201  # cases, of which the median gives the resolution of a typical entry


class Coverage(ABC, Generic[D, E]):
    def __init__(self, declaration: D, conditions: dict[str, Callable[[E], bool]]) -> None:
        self.declaration, self.order, self.unmet = declaration, list(conditions), dict(conditions)

    @abstractmethod
    def add(self, trial: Trial[E], again: Callable[[], E]) -> bool:
        """Count a trial, and say whether its case could tell a gradient from zero.

        `again` makes its envelope anew, so that no case has to be kept.
        """

    @abstractmethod
    def resolutions(self) -> dict[str, Resolution]:
        """Of each gradient that the report speaks of."""

    @abstractmethod
    def features(
        self, faults: Sequence[Fault], examiner: Examiner[D, E], may_ask: Callable[[Recipe], bool]
    ) -> dict[str, str]:
        """For each thing that has a verdict of its own: pass, fail, or not judged."""

    @abstractmethod
    def doubts(self, features: dict[str, str], whole: bool) -> Iterator[str]:
        """Why the run is no pass. One that is not `whole` answers only for what it holds."""

    def meet(self, envelope: E) -> None:
        self.unmet = {name: holds for name, holds in self.unmet.items() if not holds(envelope)}

    def conditions(self, extreme: bool) -> tuple[list[str], list[str]]:
        """Those met, and those not."""
        return [name for name in self.order if name not in self.unmet], list(self.unmet)


class Sharpness:
    """Of one gradient: the few sharpest cases, and an even sample of all."""

    def __init__(self, part: Any, few: int = 5) -> None:
        self.part, self._few = part, few
        self._sharpest: list[tuple[float, Callable[[], Envelope]]] = []
        self._sample: list[tuple[float, Callable[[], Envelope]]] = []
        self.seen, self._random = 0, random.Random(0)

    def add(self, envelope: Envelope, again: Callable[[], Envelope]) -> Resolution:
        """Gives the screen's figures."""
        quick = resolution(envelope, self.part, quick=True)
        few = 1 if envelope.case.work > COSTLY else self._few
        self._sharpest = sorted([*self._sharpest, (quick.best, again)], key=itemgetter(0))[:few]
        self.seen += 1
        if len(self._sample) < _SAMPLE:
            self._sample.append((quick.typical, again))
        elif (slot := self._random.randrange(self.seen)) < _SAMPLE:
            self._sample[slot] = (quick.typical, again)
        return quick

    def is_blunt(self) -> bool:
        """Whether the cases were judged on a few odd entries only, such as weights of zero."""
        return 4 * sum(typical < 10 for typical, _ in self._sample) < len(self._sample)

    def resolution(self, made: Callable[[Any], Envelope] = call) -> Resolution:
        """The screen picks the sharpest cases and the median one; the true bands measure them."""
        if not self._sample:
            return UNRESOLVED
        sharpest = [resolution(made(again), self.part) for _, again in self._sharpest]
        _, median = sorted(self._sample, key=itemgetter(0))[len(self._sample) // 2]
        typical = sharpest[0] if len(sharpest) == 1 else resolution(made(median), self.part)
        return Resolution(min(each.best for each in sharpest), typical.typical)
