"""The diagnosis of an operation's fault."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from backcheck.impl.operations.case import UPSTREAM, OperationCase
from backcheck.impl.operations.description import LEADING
from backcheck.impl.operations.settings import same
from backcheck.impl.words import written
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.operations.parts import GRADIENT, KEPT, OUTPUT
from backcheck.properties.engine.diagnosis import Diagnosis, has_narrow_sums
from backcheck.properties.engine.digits import is_slight
from backcheck.properties.engine.evidence import lower_precision
from backcheck.properties.engine.family import COSTLY, Traits
from backcheck.properties.engine.faults import LOWER_PRECISION, Convention, Name
from backcheck.properties.engine.trials import Budget
from backcheck.properties.operations.cases.build import Builder
from backcheck.properties.operations.cases.recipe import Recipe, setting_text, traits_of
from backcheck.properties.operations.declaration import Declaration
from backcheck.properties.operations.diagnosis import edits, mistakes, places, readings
from backcheck.properties.operations.diagnosis.evidence import OperationEvidence, field_of, general
from backcheck.properties.operations.diagnosis.fault import (
    OperationFault,
    OperationTrial,
    symptoms,
    wrong_inputs,
)
from backcheck.properties.operations.diagnosis.shrink import OperationShrinker
from backcheck.properties.operations.keys import declare
from backcheck.properties.operations.noise import error_persists
from backcheck.properties.operations.opinions import confirmed
from backcheck.properties.operations.suggestions import suggested_axes

_CONFIRMING = 80  # cases, on which suggested axes must then hold


class OperationDiagnosis(Diagnosis[Declaration, OperationEnvelope]):
    fault, shrinker = OperationFault, OperationShrinker

    def confirms(self, trial: OperationTrial) -> bool:
        about_numbers = any(part.field != KEPT for part in trial.wrong)
        return not about_numbers or confirmed(trial.envelope, self.declaration)

    def find_needs(self, fault: Any, first: OperationTrial) -> None:
        case, declaration = fault.trial.case, self.declaration
        settings = {
            key: value for key, value in case.settings.items() if self._needs_setting(key, fault)
        }
        sizes = declaration.sizes_of(case.inputs, case.settings)
        fault.needs = traits_of(sizes, settings, case.layouts, case.frozen)
        if declaration.objection(case):  # it was shrunk below the declared sizes
            fault.needs = Traits(fault.needs.names)
            fault.remarks.append(
                "This case is smaller than the declared sizes, so it is not replayed."
            )
        fault.conditions = [setting_text(key, value) for key, value in settings.items()]
        fault.conditions += [f"{_named(name)} {layout}" for name, layout in case.layouts.items()]
        fault.conditions += [f"{name} frozen" for name in case.frozen]
        fault.conditions += _sizes_needed(sizes, declaration)
        upstream = max((float(abs(g).max(initial=0)) for g in case.upstreams), default=0)
        if upstream > 1e3 or 0 < upstream < 1e-3:
            fault.conditions.append(f"an upstream gradient of {upstream:.1g}")
        self._add_inputs(fault, [fault.trial, first])
        if fault.kind == "mutation":
            fault.overwritten = [
                part.name
                for part in dict.fromkeys(fault.trial.wrong + first.wrong)
                if part.field == KEPT
            ]

    def _needs_setting(self, key: str, fault: OperationFault) -> bool:
        """Whether the fault is gone with another of its declared values."""
        case, declaration = fault.trial.case, self.declaration
        sizes = declaration.sizes_of(case.inputs, case.settings)
        others = [each for each in declaration.settings[key] if not same(each, case.settings[key])]
        for settings in (case.settings | {key: value} for value in others[:3]):
            small = self.examiner.declared(
                partial(edits.resized, case, declaration, sizes, settings)
            )
            envelopes = [small, general(case, declaration, Recipe((0,), {}, settings))]
            trials = list(filter(None, map(self.examiner.trial, envelopes)))
            if any(trial.answer for trial in trials) and not any(_shows(t, fault) for t in trials):
                return True
        return False

    def _add_inputs(self, fault: OperationFault, trials: list[OperationTrial]) -> None:
        alike = [trial for trial in trials if trial is fault.trial or _shows(trial, fault)]
        wrong = set(fault.inputs).union(*map(wrong_inputs, alike))
        fault.inputs = [name for name in self.declaration.inputs if name in wrong]

    def explain(self, fault: Any, first: OperationTrial) -> None:
        small = fault.trial
        if not fault.kind or fault.unshrunk is None:
            self._add_inputs(fault, [small])
        elif small.broken:
            fault.advice += self._for_crash(fault)
        elif fault.kind in ("forward", "gradient", "non_finite"):
            if small.case.layouts:
                fault.equation = "layout"
            elif small.case.filled:
                fault.equation = "accumulation"
            elif fault.kind != "non_finite":
                self._explain_numbers(
                    fault, OperationEvidence(small, first, field_of(fault.kind), self.examiner)
                )
            if not (fault.names or fault.reading or fault.equation in ("layout", "accumulation")):
                fault.remarks += places.what_is_left(
                    first, fault.inputs if fault.kind == "gradient" else []
                )
                fault.remarks += self._where_wrong(fault, first)

    def _where_wrong(self, fault: OperationFault, first: OperationTrial) -> list[str]:
        """A case that only just shows a fault says little of its shape."""
        case = fault.trial.case
        roomy = (
            general(case, self.declaration, Recipe((0,), {}, case.settings), 2)
            if case.work < COSTLY / 8
            else None
        )
        trials = [
            t
            for t in (self.examiner.trial(roomy), first)
            if t and _shows(t, fault) and t.case.work <= COSTLY
        ]
        return [words for trial in trials for words in places.where_wrong(trial)][:1]

    def _explain_numbers(self, fault: OperationFault, evidence: OperationEvidence) -> None:
        trials = [fault.trial, *evidence.failing]
        self._add_inputs(fault, trials)
        gross = not all(map(is_slight, trials))
        if fault.kind == "gradient" and (found := mistakes.named(evidence, gross)):
            fault.names, fault.cause = [found[0]], found[1]
        if not fault.names and (reading := readings.fitting(evidence)):
            self._read_as(fault, reading, evidence)
        if fault.names or fault.reading:
            return
        fault.names = lower_precision(evidence)
        if fault.names or not (all(map(has_narrow_sums, trials)) and self._needs_long_sums(fault)):
            return
        if not error_persists(trials[-1], self.examiner):
            fault.names = [Name(LOWER_PRECISION, has_narrow_sums, fault.trial.case.dtype)]
            fault.narrow_sums = True

    def _needs_long_sums(self, fault: OperationFault) -> bool:
        case: OperationCase = fault.trial.case
        return max(array.size for array in (*case.inputs.values(), *case.upstreams)) > 8

    def _read_as(
        self, fault: OperationFault, reading: readings.Reading, evidence: OperationEvidence
    ) -> None:
        fault.reading = reading.words
        if evidence.field == OUTPUT:
            evidence.field = GRADIENT
            gradients_fit = all(
                readings.fits(evidence, reading, trial)
                for trial in [evidence.small, *evidence.alike]
            )
            fault.convention = Convention(reading.declaration, gradients_fit, loss=True)
        else:
            has_outputs = (
                any(part.field == OUTPUT for part in fault.trial.answer)
                or self.declaration.context.own
            )
            fault.convention = Convention(
                reading.declaration, True, loss=False if has_outputs else None
            )

    def _for_crash(self, fault: OperationFault) -> Iterator[str]:
        case, broken = fault.trial.case, fault.trial.broken
        if case.layouts:
            yield (
                "If it is only meant for contiguous tensors, declare contiguous=True."
                " They are then the only ones tried."
            )
        elif broken and broken.equation != "timeout" and not (broken.fatal or case.frozen):
            budget = Budget(self.examiner, 1000, 20)
            axes = suggested_axes(
                self.declaration, Recipe((0,), {}, case.settings), partial(self._runs, budget)
            )
            if axes and not budget.spent and (passes := self._passes_with(axes)) is not None:
                outcome = "It passes" if passes else "It runs, though not every result is right,"
                yield (
                    f"{outcome} with axes={written(axes)}."
                    " Declare that if it is meant for no other shapes, which then go untried."
                )

    def _runs(self, budget: Budget, recipe: Recipe) -> bool:
        trial = (
            None if budget.spent else self.examiner.trial(Builder(self.declaration).tried(recipe))
        )
        return bool(trial and not trial.broken)

    def _passes_with(self, axes: dict[str, Any]) -> bool | None:
        """None if it still gives no answer."""
        old = self.declaration
        family = type(self.examiner.family)(
            declare(old.given | {"axes": axes}, old.definition, old.context)
        )
        budget, passes = Budget(self.examiner, _CONFIRMING, 10), True
        for recipe in islice(family.plan(0), _CONFIRMING):
            trial = None if budget.spent else self.examiner.trial(family.build(recipe))
            if trial and trial.broken and not trial.case.layouts:
                return None
            passes &= not (trial and trial.failed)
        return passes


def _shows(trial: OperationTrial, fault: OperationFault) -> bool:
    return fault.kind in [symptom.kind for symptom in symptoms(trial)]


def _named(name: str) -> str:
    return "the upstream gradient" if name == UPSTREAM else name


def _sizes_needed(sizes: dict[str, Any], declaration: Declaration) -> Iterator[str]:
    """Up to 3 entries are what it takes to tell most things apart, which says nothing."""
    if declaration.by_example:
        return
    leading = sizes.get(LEADING, ())
    if len(leading) > max(1, min(declaration.axes.ranks, default=0)):
        yield f"{len(leading)} leading axes"
    if math.prod(leading) > 3:
        yield f"{math.prod(leading)} rows"
    for name, allowed in declaration.axes.free.items():
        if sizes[name] > max(3, allowed[0]):
            yield f"{name} = {sizes[name]}"
