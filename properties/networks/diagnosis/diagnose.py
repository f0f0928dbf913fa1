"""The diagnosis of a network's fault."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from backcheck.impl.network.case import Case, Layer
from backcheck.oracles.high_precision import high_precision
from backcheck.oracles.network.envelope import NetworkEnvelope, Part
from backcheck.properties.engine.diagnosis import Diagnosis, has_narrow_sums
from backcheck.properties.engine.digits import as_bad
from backcheck.properties.engine.family import Symptom
from backcheck.properties.engine.trials import is_right
from backcheck.properties.networks.aliases import NetworkTrial
from backcheck.properties.networks.answers import read
from backcheck.properties.networks.cases import edits
from backcheck.properties.networks.declaration import Choice, Declaration
from backcheck.properties.networks.diagnosis import naming
from backcheck.properties.networks.diagnosis.conventions import convention
from backcheck.properties.networks.diagnosis.evidence import NOTHING, Avoid, NetworkEvidence
from backcheck.properties.networks.diagnosis.fault import GRADIENTS, NetworkFault
from backcheck.properties.networks.diagnosis.locate import symptoms
from backcheck.properties.networks.diagnosis.mistakes import MISTAKES
from backcheck.properties.networks.diagnosis.needs import Experiments, find_needs
from backcheck.properties.networks.diagnosis.shrink import NetworkShrinker
from backcheck.properties.networks.diagnosis.slips import with_slip

SMALL = 2000  # parameters times samples, up to which the loops confirm a failure


def confirmed(trial: NetworkTrial) -> bool:
    """Whether the plain loops, on 50 digits, lie inside the envelope that the candidate left."""
    case = trial.case
    if not trial.wrong or case.work > SMALL:
        return True
    try:
        truth = read(case, high_precision(case))
    except (ArithmeticError, TypeError, ValueError):  # a formula outside its domain
        return False
    return is_right(trial.envelope, {part: truth[part] for part in trial.wrong})


class NetworkDiagnosis(Diagnosis[Declaration, NetworkEnvelope]):
    fault, shrinker = NetworkFault, NetworkShrinker

    def confirms(self, trial: NetworkTrial) -> bool:
        return confirmed(trial)

    def refined_kind(
        self, kind: str, new: list[str], before: NetworkTrial, after: NetworkTrial
    ) -> str:
        # A batch only hints at the equation. The first single sample that fails settles it.
        settles = len(before.case.x) > 1 and len(after.case.x) == 1
        if settles and kind in GRADIENTS and kind not in new:
            return next((each for each in new if each in {"forward", *GRADIENTS}), kind)
        return kind

    def find_needs(self, fault: Any, first: NetworkTrial) -> None:
        find_needs(fault, Experiments(first, self.examiner))

    def explain(self, fault: Any, first: NetworkTrial) -> None:
        small = fault.trial
        if fault.equation == "state":
            fault.names = naming.not_cleared(small, self.examiner)
            return
        if not (x := small.case.x).all():
            filled = self.examiner.declared(lambda: replace(small.case, x=np.where(x, x, 1)))
            if not as_bad(self.examiner.trial(filled), small):
                fault.conditions.append("an input of exactly 0")
        if fault.equation == "shape":
            fault.names = naming.transposed(small)
        elif small.answer and fault.equation != "non_finite":
            evidence = NetworkEvidence(small, fault.equation, self.examiner)
            fault.names, fault.convention = naming.names(evidence), convention(evidence)
            if fault.kind in GRADIENTS:
                _refine(fault, Experiments(first, self.examiner))
            fault.narrow_sums = not fault.names and fault.needs_size and has_narrow_sums(small)

    def revisit(self, faults: Sequence[Any]) -> None:
        """Try again to name each fault, on cases where the others do not spoil the evidence."""
        for fault in faults:
            if fault.names or fault.kind not in GRADIENTS:
                continue
            if (avoid := _where_others_show(fault, faults)) != NOTHING:
                evidence = NetworkEvidence(fault.trial, fault.equation, self.examiner, avoid)
                if names := naming.names(evidence):
                    fault.names, fault.remarks, fault.narrow_sums = names, [], False

    def reconsidered(self, faults: list[Any]) -> list[Any]:
        return with_slip(faults, self.examiner)


def _where_others_show(fault: NetworkFault, faults: Sequence[NetworkFault]) -> Avoid:
    has = fault.trial.traits
    general = [f.needs.sizes for f in faults if f.equation != fault.equation and not f.needs.names]

    def least_beyond(key: str, default: int) -> int:
        needed = (sizes.get(key, 1) for sizes in general)
        return min((n for n in needed if n > has.sizes[key]), default=default)

    names = frozenset(name for each in faults for name in each.needs.names) - has.names
    return Avoid(
        names, least_beyond("depth", NOTHING.depth), least_beyond("samples", NOTHING.samples)
    )


def _refine(fault: NetworkFault, experiments: Experiments) -> None:
    """Further experiments, for what one case alone cannot tell."""
    case, declaration = fault.trial.case, experiments.declaration

    def gradients_are_right(trial: NetworkTrial | None) -> bool:
        return bool(trial and trial.answer and not GRADIENTS & {s.kind for s in symptoms(trial)})

    def alone(s: int) -> NetworkTrial | None:
        kept = {edits.SAMPLES: np.array([s])}
        return experiments.trial(lambda: edits.keeping(fault.trial.envelope, declaration, kept))

    named = MISTAKES[fault.mistake].equation if fault.mistake in MISTAKES else None
    # Without witnesses these two look like a wrong δ, but a name settles it.
    if named in ("forward", "weight_gradient"):
        fault.equation = named
    elif len(case.x) > 1 and all(gradients_are_right(alone(s)) for s in range(min(len(case.x), 8))):
        fault.equation, fault.layer = "batch", None
    elif case.l2 and gradients_are_right(experiments.trial(lambda: replace(case, l2=0))):
        fault.equation = "penalty"
    elif fault.equation == "output_delta" and not fault.names:
        if Part("outputs") in fault.trial.answer:
            return
        if _output_is_wrong(case, experiments):
            fault.equation = "forward"
        else:
            fault.remarks.append("Return outputs too, to rule out the forward pass.")


def _output_is_wrong(case: Case, experiments: Experiments) -> bool:
    """Put a layer on top, whose dW / db reveals the output of the layer below it."""
    declaration, n = experiments.declaration, case.sizes[-1]
    endings = sorted(
        declaration.endings, key=lambda pair: sum(edits.plainness(f.name) for f in pair)
    )

    def deeper(f: Choice, L: Choice) -> Case:
        units = max(2, n)
        weights = np.ones((units, n)) / np.arange(1, units + 1)[:, None]
        top = Layer(weights, np.full(units, 0.25), f.name, f.param)
        return edits.with_functions(case, declaration, {}, L, [*case.layers, top])

    trials = (experiments.trial(partial(deeper, *ending)) for ending in endings[:40])
    trial = next((trial for trial in trials if trial and trial.answer), None)
    return trial is not None and Symptom("forward", len(case.layers)) in symptoms(trial)
