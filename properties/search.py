"""A run: put cases to a candidate, and trace each new failure to its fault."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

from backcheck.oracles.envelope import Envelope
from backcheck.properties import features, state
from backcheck.properties.build import LARGE, Recipe, build
from backcheck.properties.coverage import Coverage
from backcheck.properties.declaration import Declaration
from backcheck.properties.diagnose import confirmed, diagnose, diagnose_state, name_apart
from backcheck.properties.digits import confirmed_digits, confirmed_format, right_digits
from backcheck.properties.faults import Fault, Needs
from backcheck.properties.locate import symptoms
from backcheck.properties.onset import accepted_largest
from backcheck.properties.ranges import is_ordinary
from backcheck.properties.trials import Budget, Examiner, Trial

MAX_DIAGNOSES = 16
MAX_DIAGNOSIS_SECONDS = 40.0
_ONE_CAUSE = 4  # unnamed faults of one equation, from which they are taken to share a cause


class Search:
    def __init__(self, examiner: Examiner, declaration: Declaration) -> None:
        """The run's `declaration` may be narrower than the examiner's, which bounds shrinking."""
        self.examiner, self.declaration = examiner, declaration
        self.coverage = Coverage(self.declaration)
        self.diagnosed: list[Fault] = []  # with the same fault more than once, if it was met anew
        self.counts: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()  # for declining
        self.asked: set[str] = set()  # the functions of every case put to the candidate
        self.deepest = 0
        self._deferred: list[Trial] = []
        self._budget: Budget | None = None

    @property
    def stopped(self) -> bool:
        """After a fault of state, no later answer means anything."""
        return self.examiner.exhausted or any(fault.equation == "state" for fault in self.diagnosed)

    def examine(
        self, envelope: Envelope, twice: bool = False, primed: bool = False
    ) -> Trial | None:
        """Judge one case, and diagnose what is new in its failure."""
        if primed and envelope.case.parameters < LARGE:  # a saved fault of state needs a past
            self.examiner.trial(state.twin(envelope, self.examiner))
        trial = self.examiner.trial(envelope)
        if trial and trial.passed and twice:
            second = self.examiner.trial(envelope)
            if second and second.wrong:
                self.diagnosed.append(diagnose_state(second, self.examiner))
                return second
            trial = second if second and second.broken else trial
        if trial and trial.failed and not self._defers(trial):
            self._trace(trial)
        return trial

    def _defers(self, trial: Trial) -> bool:
        """A failure on large or tiny values waits, since ordinary ones may show its true cause."""
        hung = trial.broken and trial.broken.equation == "timeout"
        if hung or trial.case.work > LARGE or is_ordinary(trial.envelope):
            return False
        self._deferred.append(trial)
        return True

    def catch_up(self) -> None:
        deferred, self._deferred = self._deferred, []
        for trial in deferred:
            if not (self.stopped and self.diagnosed):
                self._trace(trial)

    def count(self, make: Callable[[], Envelope | None], twice: bool = False) -> Trial | None:
        """Examine a case as part of the run proper. `make` gives the same case each time."""
        envelope = make()
        if envelope is None:
            self.counts["unjudged"] += 1
            return None
        case = envelope.case
        if self._is_foregone(Needs.of(case), case.work):
            self.counts["skipped"] += 1
            return None
        self.asked.update(case.names)
        self.deepest = max(self.deepest, len(case.layers))
        trial = self.examine(envelope, twice)
        if trial and trial.declined is not None:
            self.counts["declined"] += 1
            self.reasons.update([trial.declined] * (len(self.reasons) < 20))
        elif trial:
            again = cast(Callable[[], Envelope], make)
            answered = trial.passed or trial.failed
            informative = answered and self.coverage.add(envelope, again, trial.passed)
            self.counts["judged" if informative or trial.failed else "unjudged"] += 1
            self.counts["failed"] += trial.failed
        return trial

    def follow(self, recipe: Recipe, twice: bool) -> Trial | None:
        if self._foresees(recipe):
            self.counts["skipped"] += 1
            return None
        return self.count(partial(build, recipe, self.declaration), twice)

    def _foresees(self, recipe: Recipe) -> bool:
        names = frozenset(f.name for f in (*recipe.activations, recipe.loss))
        has = Needs(names, len(recipe.activations), max(recipe.sizes), recipe.samples)
        return self._is_foregone(has, recipe.work)

    def _is_foregone(self, has: Needs, work: int) -> bool:
        """Whether a case would only show a known fault again, at a high price."""
        return any(
            fault.needs.met_by(has)
            and not fault.onset
            and (work > LARGE or bool(fault.trial.broken and fault.trial.broken.fatal))
            for fault in self.diagnosed
        )

    def _trace(self, trial: Trial) -> None:
        for symptom in symptoms(trial):
            if any(fault.accounts_for(trial, symptom) for fault in self.diagnosed):
                continue
            alike = [f for f in self.diagnosed if f.family == symptom.family and not f.names]
            if len(alike) >= 2 * _ONE_CAUSE:
                continue
            self._budget = self._budget or Budget(self.examiner, 10**9, MAX_DIAGNOSIS_SECONDS)
            if self.diagnosed and (len(self.diagnosed) >= MAX_DIAGNOSES or self._budget.spent):
                self.counts["untraced"] += 1
                return
            if trial.wrong and state.depends_on_history(trial, self.examiner):
                self.diagnosed.append(diagnose_state(trial, self.examiner))
                return
            fault = diagnose(trial, symptom, self.examiner, self.diagnosed)
            if fault is None:
                continue
            if confirmed(fault.trial):
                self.diagnosed.append(fault)
            else:
                self.counts["unconfirmed"] += 1

    def faults(self, seed: int, extreme: bool) -> list[Fault]:
        """Each distinct fault once, on its smallest case, in the order of the equations."""
        self.catch_up()
        if self.stopped:
            return self.distinct()
        for fault in self.diagnosed:
            name_apart(fault, self.examiner, self.diagnosed)
        faults = self._with_slight_ones_together(self.distinct(), seed)
        if large := [fault for fault in faults if fault.onset and fault.onset.large]:
            largest = accepted_largest(faults, self.examiner, seed, extreme)
            for fault in large:
                fault.largest = largest
        return faults

    def _with_format_confirmed(self, named: Fault, faults: list[Fault], seed: int) -> list[Fault]:
        [name] = named.names
        others = [fault for fault in faults if fault.names and fault is not named]
        compute = confirmed_format(name.detail, others, self.examiner, seed)
        if compute is None:
            named.names = []
            return faults
        named.names = [name._replace(detail=compute, stored=name.stored and compute == name.detail)]
        self.diagnosed = [fault for fault in self.diagnosed if fault.names]
        return [fault for fault in faults if fault.names]

    def _with_slight_ones_together(self, faults: list[Fault], seed: int) -> list[Fault]:
        for named in [fault for fault in faults if fault.mistake == "lower_precision"]:
            faults = self._with_format_confirmed(named, faults, seed)
        numeric = [f for f in faults if not (f.names or f.convention or f.onset)]
        slight = [fault for fault in numeric if right_digits(fault.trial)]
        others = [fault for fault in faults if fault not in slight]
        gross = [fault for fault in others if not fault.onset]
        if not slight or not (digits := confirmed_digits(slight, gross, self.examiner, seed)):
            return faults
        for fault in self.diagnosed:
            fault.digits = digits if not fault.names and right_digits(fault.trial) else None
        together = replace(_merged(slight), digits=digits)
        return sorted([*others, together], key=lambda fault: fault.order)

    def distinct(self) -> list[Fault]:
        """The faults so far, without asking the candidate any more."""
        kinds = {(f.equation, f.needs.functions) for f in self.diagnosed if not f.names}
        unnamed = Counter(equation for equation, _ in kinds)
        groups: dict[object, list[Fault]] = {}
        for n, fault in enumerate(self.diagnosed):
            if any(later.covers(fault) for later in self.diagnosed[n + 1 :]):
                continue
            convention = fault.convention and fault.convention.change
            agreed = fault.convention and fault.convention.loss and fault.convention.gradients
            own = (fault.equation, unnamed[fault.equation] >= _ONE_CAUSE or fault.needs.functions)
            cause = convention if agreed else fault.mistake or convention or own
            groups.setdefault((cause, fault.onset and fault.onset.large), []).append(fault)
        return sorted(map(_merged, groups.values()), key=lambda fault: fault.order)

    def features(self) -> dict[str, str]:
        """For each activation and loss: pass, fail, or not judged."""

        def may_ask(recipe: Recipe) -> bool:
            return not (self.stopped or self._foresees(recipe))

        return features.verdicts(self.coverage, self.diagnosed, self.examiner, may_ask)


def _merged(group: list[Fault]) -> Fault:
    # A wrong number says more than the wrong shape that the same mistake gives elsewhere.
    first = min(group, key=lambda fault: (not fault.trial.answer, fault.order))
    if first.onset:
        first = min(group, key=lambda fault: fault.onset.at if fault.onset else 0)
    elsewhere = {name for fault in group for name in fault.needs.functions} - first.needs.functions
    remark = [f"It also shows with {', '.join(sorted(elsewhere))}."] * bool(elsewhere)
    names = first.names or max((fault.names for fault in group), key=len)
    return replace(first, names=names, remarks=first.remarks + remark)
