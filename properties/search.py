"""A run: put cases to a candidate, and trace each new failure to its fault."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from backcheck.oracles.envelope import Envelope
from backcheck.properties import state
from backcheck.properties.build import LARGE, Recipe, build, fitted
from backcheck.properties.coverage import Coverage
from backcheck.properties.declaration import Declaration
from backcheck.properties.diagnose import confirmed, diagnose, diagnose_state, name_apart
from backcheck.properties.edits import FAULTY, company_cost, plainest
from backcheck.properties.faults import Fault, Needs
from backcheck.properties.locate import symptoms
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
        if trial and trial.failed:
            self._trace(trial)
        return trial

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
            informative = (trial.passed or trial.failed) and self.coverage.add(envelope, make)  # type: ignore[arg-type]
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
            if confirmed(fault.trial):
                self.diagnosed.append(fault)
            else:
                self.counts["unconfirmed"] += 1

    @property
    def blamed(self) -> set[str]:
        return {name for fault in self.diagnosed for name in fault.needs.functions}

    def faults(self) -> list[Fault]:
        """Each distinct fault once, on its smallest case, in the order of the equations."""
        for fault in () if self.stopped else self.diagnosed:
            name_apart(fault, self.examiner, self.diagnosed)
        return self.distinct()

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
            groups.setdefault(cause, []).append(fault)
        return sorted(map(_merged, groups.values()), key=lambda fault: fault.order)

    def features(self) -> dict[str, str]:
        """For each activation and loss: pass, fail, or not judged."""
        blamed, verdicts = self.blamed, {}
        for name in self.declaration.functions:
            verdict = "pass" if self.coverage.functions[name] else "not judged"
            if name in blamed:
                verdict = "fail"
            elif self.diagnosed and (verdict == "pass" or self.counts["skipped"]):
                verdict = self._isolated(name, blamed)
            verdicts[name] = verdict
        return verdicts

    def _isolated(self, name: str, blamed: set[str]) -> str:
        """A function's verdict from small cases that hold it among only the plainest others."""
        passed, declared = False, self.examiner.declaration
        for recipe in () if self.stopped else self._isolating(name, blamed):
            envelope = None if self._foresees(recipe) else build(recipe, declared)
            if envelope is None or declared.objection(envelope.case):
                continue
            trial = self.examiner.trial(envelope)
            if trial and trial.failed:
                return "fail"
            passed |= bool(trial and trial.passed)
        return "pass" if passed else "not judged"

    def _isolating(self, name: str, blamed: set[str]) -> Iterator[Recipe]:
        declaration = self.examiner.declaration

        cost = partial(company_cost, name, blamed)

        networks = [
            (hidden, output, L)
            for output, L in declaration.endings
            for hidden in plainest(declaration.hidden_for(output)) or [output]
            if name in (hidden.name, output.name, L.name)
        ]
        for role in range(3):  # as a hidden activation, as the output's, as the loss
            network = min(
                (each for each in networks if each[role].name == name), key=cost, default=None
            )
            if network is None or cost(network) >= FAULTY:
                continue
            hidden, output, L = network
            depth = declaration.depth.fit(2) if declaration.hidden_for(output) else 1
            activations = (hidden,) * (depth - 1) + (output,)
            for width, samples, style in [(4, 1, "wide"), (5, 3, "saturated")]:
                recipe = Recipe((width,) * (depth + 1), samples, activations, L, (role,), style)
                yield fitted(recipe, declaration)


def _merged(group: list[Fault]) -> Fault:
    # A wrong number says more than the wrong shape that the same mistake gives elsewhere.
    first = min(group, key=lambda fault: (not fault.trial.answer, fault.order))
    elsewhere = {name for fault in group for name in fault.needs.functions} - first.needs.functions
    remark = [f"It also shows with {', '.join(sorted(elsewhere))}."] * bool(elsewhere)
    names = first.names or max((fault.names for fault in group), key=len)
    return replace(first, names=names, remarks=first.remarks + remark)
