"""Slips of the adapter: sound code that is handed, or declared, other cases than it expects.

One slip shows as several faults, and two spoil each other's evidence. So they are looked for
together, on fresh cases: first on class labels and without a penalty, then with each of those.
A reading counts only if it reproduces the candidate's numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from backcheck.impl.network.case import Case
from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.network.envelope import FIELDS, NetworkEnvelope, Part, shapes
from backcheck.oracles.rounding.envelope import Answer
from backcheck.properties.engine.answers import Broken, Unsupported
from backcheck.properties.engine.digits import is_slight
from backcheck.properties.engine.family import COSTLY, Traits
from backcheck.properties.engine.faults import Convention
from backcheck.properties.engine.grouping import distinct
from backcheck.properties.engine.trials import Budget, Examiner, is_right
from backcheck.properties.networks.aliases import NetworkExaminer, NetworkTrial
from backcheck.properties.networks.answers import turned
from backcheck.properties.networks.cases.build import build
from backcheck.properties.networks.cases.recipe import Recipe
from backcheck.properties.networks.declaration import Declaration
from backcheck.properties.networks.diagnosis import readings
from backcheck.properties.networks.diagnosis.fault import NetworkFault, Slip
from backcheck.properties.networks.diagnosis.readings import Reading, Readings
from backcheck.properties.networks.keys import declare

# Sizes and samples. No two of a case agree, so that nothing transposed fits by chance.
_SHAPES = (
    *(((4, 6, 5, 2), 3), ((3, 5, 2), 4), ((4, 3), 2)),
    *(((2, 7, 6, 3), 5), ((2, 6, 4), 3), ((2, 4), 5)),
    *(((5, 4, 7, 3), 2), ((4, 7, 3), 5), ((3, 2), 4)),
    *(((3, 5, 6, 4), 7), ((5, 6, 3), 2), ((5, 3), 6)),
)
_DIGITS = 6  # to which a reading must hold, so that an epsilon does not hide a slip
_TRIAL_RUN, _SECONDS = 40, 10


def _subsets(*names: str) -> list[frozenset[str]]:
    return [frozenset(each) for n in range(len(names) + 1) for each in combinations(names, n)]


class Account(NamedTuple):
    """What the code makes of a case."""

    inward: frozenset[str]  # the arrays of the case that it wants laid out otherwise
    outward: frozenset[str]  # those of its result that come back transposed
    network: Readings = ()  # of the depth and the activations
    objective: Readings = ()  # of the loss, the targets and the penalty

    @property
    def readings(self) -> Readings:
        return (*readings.layout(self.inward, self.outward), *self.network, *self.objective)

    @property
    def spoils_everything(self) -> bool:
        """Whether it leaves nothing to be learnt from any other fault of the run."""
        return bool(self.inward or self.network)

    def plus(self, *more: Reading) -> "Account":
        return self._replace(objective=(*self.objective, *more))


@np.errstate(all="ignore")
def with_slip(faults: list[NetworkFault], examiner: NetworkExaminer) -> list[NetworkFault]:
    gross = [fault for fault in faults if not (fault.onset or fault.slight)]
    if not gross or examiner.timeouts or examiner.restarts:
        return faults
    inquiry = _Inquiry(examiner)
    account = inquiry.account()
    if account is None or not account.readings or _is_told_already(account, faults):
        return faults
    explained = [fault for fault in faults if inquiry.explains(account, fault.trial.case)]
    if not (shown := [fault for fault in explained if fault in gross]):
        return faults
    try:
        slip = inquiry.slip(account)
    except Misuse:  # the readings do not make a declaration
        return faults
    # A name from the catalogue still holds if there is one slip, and it only scales a term.
    keeps_names = len(account.readings) == 1 and not account.spoils_everything
    named = [fault for fault in shown if fault.names and keeps_names]
    answered = [fault for fault in named or shown if fault.trial.answer]
    first = min(answered or named or shown, key=lambda fault: fault.order)
    merged = replace(
        first,
        slip=slip,
        convention=Convention(" ".join(slip.changes)),
        names=first.names if named else [],
        needs=Traits(),
    )
    return [*(fault for fault in faults if fault not in explained), merged]


def _is_told_already(account: Account, faults: list[NetworkFault]) -> bool:
    """Another loss or reduction alone is a convention, which one fault may have found."""
    first, *others = distinct(faults)
    only_scale = all(each.scales and each.keys for each in account.readings)
    return only_scale and not others and first.convention is not None


class _Inquiry:
    def __init__(self, examiner: NetworkExaminer) -> None:
        self.examiner, self.declaration = examiner, declare(examiner.declaration.given)
        self.budget = Budget(examiner, 1, _SECONDS)  # only its clock runs
        precision = self.declaration.precision
        self.precision = replace(precision, digits=min(precision.digits or _DIGITS, _DIGITS))
        self.arrays = cache(self._arrays)
        self.declined: set[Case] = set()
        self.cases = self._accepted(replace(self.declaration, one_hot=True, l2=False))

    def _accepted(self, declaration: Declaration) -> list[Case]:
        cases = _cases(declaration)
        return [c for c in cases if self.arrays(frozenset(), c) or c not in self.declined]

    def account(self) -> Account | None:
        """Failing a whole one, as much as the forward pass or the shapes bear out."""
        starts = list(self._starts())
        for fields in (FIELDS, ["outputs"], ["loss"], []):
            for start, cases in starts:
                answer = self.arrays(start.inward, cases[0])
                if fields and not any(part.field in fields for part in answer):
                    continue
                if found := self._fitting(start, cases, fields):
                    if fields is FIELDS:
                        return self._with_penalty(self._with_labels(found, cases), cases)
                    return found._replace(objective=()) if found.spoils_everything else None
        return None

    def _starts(self) -> Iterator[tuple[Account, list[Case]]]:
        """Each layout and range of depths in which the code runs, with the cases that it runs."""
        raises = sum(not self.arrays(frozenset(), case) for case in self.cases)
        mostly_runs = 2 * raises <= len(self.cases)
        for inward in _subsets("weights", "x", "biases", "labels"):
            # Native code may overrun arrays whose shapes disagree. Code that raises has checks.
            if mostly_runs and not all(_stays_valid(case, inward) for case in self.cases):
                continue
            if not any(self.arrays(inward, case) for case in self.cases[:3]):  # one of each depth
                continue
            ran = [case for case in self.cases if self.arrays(inward, case)]
            if (depth := _depth(ran, self.cases)) is None:
                continue
            returned = {part.field for part in self.arrays(inward, ran[0])}
            matrices = [f for f in ("weights", "outputs", "input_gradient") if f in returned]
            for outward in _subsets(*matrices):
                if all(turned(self.arrays(inward, case), outward, case) for case in ran):
                    yield Account(inward, outward, depth), ran

    def _fitting(self, start: Account, cases: list[Case], fields: Sequence[str]) -> Account | None:
        for activations in readings.of_activations(self.declaration):
            account = start._replace(network=start.network + activations)
            if fields and not all(self.fits(account, case, ["outputs"]) for case in cases):
                continue
            for scale in readings.of_scale(self.declaration):
                if all(self.fits(account.plus(*scale), case, fields) for case in cases):
                    return account.plus(*scale)
        return None

    def _with_labels(self, account: Account, cases: list[Case]) -> Account:
        depths = {len(case.layers) for case in cases}
        soft = (
            [] if self.declaration.one_hot else self._accepted(replace(self.declaration, l2=False))
        )
        wrong = [c for c in soft if len(c.layers) in depths and not self.fits(account, c)]
        for reading in readings.of_labels() if wrong else []:
            # There is no end to the ways of finding the 1 in a distribution.
            if all(
                self.fits(account.plus(reading), case) or _takes_distribution(case)
                for case in wrong
            ):
                return account.plus(reading)
        return account

    def _with_penalty(self, account: Account, cases: list[Case]) -> Account:
        penalised = [replace(case, l2=0.375) for case in cases if self.declaration.l2]
        for each in (account, *map(account.plus, readings.of_penalty())):
            if all(self.fits(each, case) for case in penalised):
                return each
        return account

    def fits(self, account: Account, case: Case, fields: Sequence[str] = FIELDS) -> bool:
        """Whether the account gives the candidate's numbers, in those of the fields it returns."""
        answer = turned(self.arrays(account.inward, case), account.outward, case)
        if not answer or self.budget.spent:
            return False
        if not (parts := {part: got for part, got in answer.items() if part.field in fields}):
            return True
        try:
            for reading in account.network + account.objective:
                case = reading.taken(case)
        except Misuse:  # such as a loss after an activation that it does not suit
            return False
        envelope = NetworkEnvelope(case, self.precision)
        return _is_near(envelope, parts) and is_right(envelope, parts)

    def _arrays(self, inward: frozenset[str], case: Case) -> Answer:
        """As the candidate returns them, whatever their shapes. Empty if it does not."""
        if self.budget.spent:
            return {}
        try:
            return self._asked(inward, case)
        except Unsupported:
            self.declined.add(case)
            return {}
        except Broken:
            return {}

    def _asked(self, inward: frozenset[str], case: Case) -> Answer:
        try:
            arrays = self.examiner.ask(_laid_out(case, inward))
        except Broken as broken:
            if broken.arrays is None:
                raise
            arrays = broken.arrays
        return {p: a.ravel() if p.field == "biases" else a for p, a in arrays.items()}

    def _mended(self, account: Account, case: Case) -> Answer:
        """What the candidate would answer through a mended adapter."""
        handed = case
        for reading in account.objective:
            handed = reading.handed(handed)
        if answer := turned(self._asked(account.inward, handed), account.outward, case):
            return answer
        raise Broken("shape", "A part has the wrong shape.")

    def explains(self, account: Account, case: Case) -> bool:
        """Whether a failure on this case may be the slips' doing."""
        labels = any("targets" in each.keys for each in account.objective)
        if labels and replace(self.declaration, one_hot=True).objection(case):
            return True
        return account.spoils_everything or self.fits(account, case)

    def slip(self, account: Account) -> Slip:
        keys, changes = readings.redeclared(self.declaration.given, account.readings)
        family = type(self.examiner.family)(declare(keys))
        trials = list(_trial_run(Examiner(partial(self._mended, account), family)))
        failed = [trial for trial in trials if trial.failed]
        ordinary = [trial for trial in failed if not (trial.extent.large or trial.extent.tiny)]
        has_loss = any(Part("loss") in self.arrays(account.inward, case) for case in self.cases)
        return Slip(
            [each.advice for each in changes],
            needs_loss=not has_loss and any(each.scales for each in changes),
            passed=sum(trial.passed for trial in trials),
            failed=len(failed),
            gross=not all(map(is_slight, ordinary)),
        )


def _trial_run(examiner: NetworkExaminer) -> Iterator[NetworkTrial]:
    budget = Budget(examiner, _TRIAL_RUN, _SECONDS)
    for n, recipe in enumerate(islice(examiner.family.plan(0), 2 * _TRIAL_RUN)):
        if n == 0 or not (budget.spent or recipe.work > COSTLY):
            yield from filter(None, [examiner.trial(examiner.family.build(recipe))])


def _cases(declaration: Declaration) -> Iterator[Case]:
    """Small and ordinary. Each depth goes through the declared functions in turn."""
    for n, (sizes, samples) in enumerate(_SHAPES):
        turn = n + n // 3 * 2
        output, loss = declaration.endings[turn % len(declaration.endings)]
        pool = declaration.hidden_for(output)
        depth = declaration.depth.fit(len(sizes) - 1) if pool else 1
        step = 0 if declaration.same_activation else 1
        hidden = [pool[(n // 6 + turn + k * step) % len(pool)] for k in range(depth - 1)]
        layout = (*(sizes[:-1] * depth)[:depth], sizes[-1])
        recipe = Recipe(layout, samples, (*hidden, output), loss, (n,), soft=True)
        envelope = build(recipe.fitted(declaration), declaration)
        if envelope and not declaration.objection(envelope.case):
            yield envelope.case


def _laid_out(case: Case, inward: frozenset[str]) -> Case:
    """With its arrays as the code wants them, which may be no valid case."""
    handed = case.copy()
    if "x" in inward:
        handed.x, handed.y = case.x.T.copy(), case.y.T.copy()
    if "labels" in inward:
        handed.y = case.y.argmax(axis=1)
    for layer in handed.layers:
        if "weights" in inward:
            layer.weights = layer.weights.T.copy()
        if "biases" in inward:
            layer.biases = layer.biases[:, None]
    return handed


def _stays_valid(case: Case, inward: frozenset[str]) -> bool:
    handed = _laid_out(case, inward)
    return handed.x.shape == case.x.shape and shapes(handed) == shapes(case)


def _depth(ran: list[Case], cases: list[Case]) -> Readings | None:
    """The depths that account for which of the cases ran. None if something else must."""
    good = {len(case.layers) for case in ran}
    bad = {len(case.layers) for case in cases if case not in ran}
    if not good or good & bad or (bad and 1 in good):
        return None
    if not bad:
        return ()
    return (readings.of_depth(min(good), None if bad == {1} else max(good)),)


def _takes_distribution(case: Case) -> bool:
    return case.functions()[1].function.targets == "distribution"


def _is_near(envelope: NetworkEnvelope, answer: Answer) -> bool:
    """A quick look at the first parts, which rules out nearly every wrong reading."""
    for part, returned in islice(answer.items(), 2):
        block = next(envelope.blocks(part))
        expected, tolerance = envelope.screen(part, block)
        if not np.all(abs(envelope.as_judged(part, block, returned) - expected) <= 30 * tolerance):
            return False
    return True
