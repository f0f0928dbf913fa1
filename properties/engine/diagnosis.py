"""From one failing case to a fault: shrunk, located, and named if it can be."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic

from backcheck.properties.engine import state
from backcheck.properties.engine.digits import as_bad
from backcheck.properties.engine.family import D, E, Symptom
from backcheck.properties.engine.faults import Fault
from backcheck.properties.engine.ranges import may_be_range, onset, tamed
from backcheck.properties.engine.shrink import Shrinker
from backcheck.properties.engine.trials import Examiner, Trial


class Diagnosis(ABC, Generic[D, E]):
    fault: type[Fault]
    shrinker: type[Shrinker[D, E]]

    def __init__(self, examiner: Examiner[D, E]) -> None:
        self.examiner, self.declaration = examiner, examiner.declaration

    @abstractmethod
    def confirms(self, trial: Trial[E]) -> bool:
        """Whether a second way to the truth lies inside the envelope that the candidate left."""

    @abstractmethod
    def find_needs(self, fault: Fault, first: Trial[E]) -> None:
        """Fill in what the fault cannot do without. `first` is its trial before shrinking."""

    @abstractmethod
    def explain(self, fault: Fault, first: Trial[E]) -> None:
        """Fill in its names, its convention and its exact equation, as far as they can be told."""

    def revisit(self, faults: Sequence[Fault]) -> None:
        """Look at the faults again, now that all are known."""

    def reconsidered(self, faults: list[Fault]) -> list[Fault]:
        """With one fault in place of those that a slip of the adapter explains."""
        return faults

    def refined_kind(self, kind: str, new: list[str], before: Trial[E], after: Trial[E]) -> str:
        """The kind of symptom to go on shrinking for, which a smaller case may tell better."""
        return kind

    def new_symptoms(self, trial: Trial[E], known: Sequence[Fault]) -> list[Symptom]:
        return [
            s
            for s in self.examiner.family.symptoms(trial)
            if not any(f.accounts_for(trial, s) for f in known)
        ]

    def of_state(self, trial: Trial[E]) -> Fault:
        small = self._shrunk(trial, lambda envelope: state.after_others(envelope, self.examiner))
        fault = self.fault("state", None, small, "state")
        self.explain(fault, trial)
        return fault

    def of(
        self, trial: Trial[E], symptom: Symptom, known: Sequence[Fault], tame: bool = True
    ) -> Fault | None:
        """None if it is a known fault after all."""
        small, symptom = self._smallest(trial, symptom.kind, known)
        calm = tamed(small, self.examiner) if tame and may_be_range(small) else None
        if calm and as_bad(calm, small):
            new = self.new_symptoms(calm, known)
            return self.of(calm, new[0], known, tame=False) if new else None
        fault = self.fault(symptom.equation, symptom.layer, small, symptom.kind, unshrunk=trial)
        self.find_needs(fault, trial)
        if calm and calm.answer:
            begins = onset(small, self.examiner)
            return replace(fault, equation="range", layer=None, kind="range", onset=begins)
        self.explain(fault, trial)
        return fault

    def _smallest(
        self, trial: Trial[E], kind: str, known: Sequence[Fault]
    ) -> tuple[Trial[E], Symptom]:
        def shows(envelope: E) -> Trial[E] | None:
            nonlocal kind, trial
            if (smaller := self.examiner.trial(envelope)) is None:
                return None
            new = [each.kind for each in self.new_symptoms(smaller, known)]
            kind = self.refined_kind(kind, new, trial, smaller)
            if kind not in new:
                return None
            trial = smaller
            return smaller

        small = self._shrunk(trial, shows)
        return small, next(
            each for each in self.examiner.family.symptoms(small) if each.kind == kind
        )

    def _shrunk(self, trial: Trial[E], shows: Callable[[E], Trial[E] | None]) -> Trial[E]:
        return self.shrinker(trial, shows, self.examiner).run()


def has_narrow_sums(trial: Trial[E]) -> bool:
    """Whether sums that are kept in the dtype would explain the answer."""
    precision = trial.envelope.precision
    narrow = replace(precision, accumulate=precision.dtype)
    return narrow != precision and trial.passes_under(narrow)
