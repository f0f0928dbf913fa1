"""A run: put cases to a candidate, and trace each new failure to its fault."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from backcheck.oracles.rounding.envelope import Envelope
from backcheck.properties.engine import state
from backcheck.properties.engine.advice import Adviser
from backcheck.properties.engine.coverage import Coverage
from backcheck.properties.engine.diagnosis import Diagnosis
from backcheck.properties.engine.family import COSTLY, Family, Recipe, Traits
from backcheck.properties.engine.faults import LOWER_PRECISION, Fault
from backcheck.properties.engine.grouping import ONE_CAUSE, distinct
from backcheck.properties.engine.trials import Budget, Examiner, Trial

MAX_DIAGNOSES = 16
MAX_DIAGNOSIS_SECONDS = 40.0
_MAX_REASONS = 20


class Search:
    def __init__(self, examiner: Examiner[Any, Any], family: Family[Any, Any]) -> None:
        """The run's `family` may be narrower than the examiner's, which bounds shrinking."""
        self.examiner, self.family = examiner, family
        self.coverage: Coverage[Any, Any] = family.coverage()
        self.diagnosis: Diagnosis[Any, Any] = examiner.family.diagnosis(examiner)
        self.diagnosed: list[Fault] = []  # with the same fault more than once, if it was met anew
        self.counts: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()  # for declining
        self._deferred: list[Trial[Any]] = []
        self._budget: Budget | None = None

    @property
    def stopped(self) -> bool:
        """Once answers depend on earlier calls, no later one means anything."""
        return self.examiner.exhausted or any(fault.of_history for fault in self.diagnosed)

    def follow(self, recipe: Recipe, twice: bool) -> Trial[Any] | None:
        if self._is_wasted(recipe.traits, recipe.work):
            self.counts["skipped"] += 1
            return None
        return self.count(partial(self.family.build, recipe), twice)

    def count(self, make: Callable[[], Envelope | None], twice: bool = False) -> Trial[Any] | None:
        """Examine a case as part of the run proper. `make` gives the same case each time."""
        envelope = make()
        if envelope is None:
            self.counts["unjudged"] += 1
            return None
        if self.diagnosed and self._is_wasted(
            self.family.traits(envelope.case), envelope.case.work
        ):
            self.counts["skipped"] += 1
            return None
        trial = self.examine(envelope, twice)
        if trial is None:
            return None
        informative = self.coverage.add(trial, cast(Callable[[], Envelope], make))
        if trial.declined is None:
            self.counts["judged" if informative or trial.failed else "unjudged"] += 1
        else:
            self.counts["declined"] += 1
            if len(self.reasons) < _MAX_REASONS:
                self.reasons[trial.declined] += 1
        return trial

    def examine(
        self, envelope: Envelope, twice: bool = False, primed: bool = False
    ) -> Trial[Any] | None:
        """Judge one case, and diagnose what is new in its failure."""
        if primed and envelope.case.parameters < COSTLY:  # a saved fault of state needs a past
            self.examiner.trial(state.twin(envelope, self.examiner))
        trial = self.examiner.trial(envelope)
        if trial and trial.passed and twice:
            second = self.examiner.trial(envelope)
            if second and second.wrong:
                self.diagnosed.append(self.diagnosis.of_state(second))
                return second
            trial = second if second and second.broken else trial
        if trial and trial.failed:
            # A failure on large or tiny values waits, since ordinary ones may show its true cause.
            cheap = not trial.hung and trial.case.work <= COSTLY
            if cheap and (trial.extent.large or trial.extent.tiny):
                self._deferred.append(trial)
            else:
                self._trace(trial)
        return trial

    def catch_up(self) -> None:
        deferred, self._deferred = self._deferred, []
        for trial in deferred:
            if not (self.stopped and self.diagnosed):
                self._trace(trial)

    def faults(self, seed: int, extreme: bool) -> list[Fault]:
        """Each distinct fault once, on its smallest case, in the order of the equations."""
        self.catch_up()
        if self.stopped:
            return distinct(self.diagnosed)
        self.diagnosis.revisit(self.diagnosed)
        self.diagnosed = self.diagnosis.reconsidered(self.diagnosed)
        return Adviser(self.examiner, seed, extreme).advised(distinct(self.diagnosed))

    def features(self, reported: list[Fault]) -> dict[str, str]:
        def may_ask(recipe: Recipe) -> bool:
            return not (self.stopped or self._is_wasted(recipe.traits, recipe.work))

        # A fault that was met more than once may have needed something else each time.
        faults = self.diagnosed
        if any(fault.mistake == LOWER_PRECISION for fault in reported):
            faults = reported
        elif digits := next(filter(None, (fault.digits for fault in reported)), None):
            for fault in faults:
                fault.digits = digits if fault.slight else None
        return self.coverage.features(faults, self.examiner, may_ask)

    def _is_wasted(self, has: Traits, work: int) -> bool:
        """Whether a case would only show a known fault again, at a high price."""
        return any(
            fault.needs.met_by(has)
            and not fault.onset
            and (
                work + self.family.overhead > COSTLY
                or bool(fault.trial.broken and fault.trial.broken.fatal)
            )
            for fault in self.diagnosed
        )

    def _trace(self, trial: Trial[Any]) -> None:
        for symptom in self.family.symptoms(trial):
            if any(fault.accounts_for(trial, symptom) for fault in self.diagnosed):
                continue
            alike = [f for f in self.diagnosed if f.kind == symptom.kind and not f.names]
            if len(alike) >= 2 * ONE_CAUSE:
                continue
            self._budget = self._budget or Budget(self.examiner, 10**9, MAX_DIAGNOSIS_SECONDS)
            if self.diagnosed and (len(self.diagnosed) >= MAX_DIAGNOSES or self._budget.spent):
                self.counts["untraced"] += 1
                return
            if trial.wrong and state.depends_on_history(trial, self.examiner):
                self.diagnosed.append(self.diagnosis.of_state(trial))
                return
            fault = self.diagnosis.of(trial, symptom, self.diagnosed)
            if fault is None:
                continue
            if self.diagnosis.confirms(fault.trial):
                self.diagnosed.append(fault)
            else:
                self.counts["unconfirmed"] += 1
