"""From one failing case to a fault: shrunk, located, and named if it can be."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np

from backcheck.impl.case import Case, Layer
from backcheck.impl.misuse import Misuse
from backcheck.oracles.envelope import Envelope, Part
from backcheck.oracles.high_precision import high_precision
from backcheck.properties import edits, naming, state
from backcheck.properties.answers import read
from backcheck.properties.build import fitted
from backcheck.properties.conventions import convention
from backcheck.properties.declaration import Choice
from backcheck.properties.evidence import NOTHING, Avoid, Evidence
from backcheck.properties.faults import Fault, Needs
from backcheck.properties.locate import GRADIENTS, Symptom, symptoms
from backcheck.properties.mistakes import NOT_CLEARED
from backcheck.properties.onset import may_be_range, onset, tamed
from backcheck.properties.ranges import LARGE_VALUES, in_range, scope_of
from backcheck.properties.rounding import as_bad
from backcheck.properties.shrink import shrink
from backcheck.properties.trials import Examiner, Trial, judged

SMALL = 2000  # parameters times samples, up to which the loops confirm a failure


def confirmed(trial: Trial) -> bool:
    """Whether the plain loops, on 50 digits, lie inside the envelope that the candidate left."""
    case = trial.case
    if not trial.wrong or case.work > SMALL:
        return True
    try:
        truth = read(case, high_precision(case))
    except (ArithmeticError, TypeError, ValueError):  # a formula outside its domain
        return False
    return judged(trial.envelope, {part: truth[part] for part in trial.wrong}).passed


def diagnose_state(trial: Trial, examiner: Examiner) -> Fault:
    small = shrink(trial, lambda envelope: state.after_others(envelope, examiner), examiner)
    named = [naming.Name(NOT_CLEARED, lambda trial: True)] * state.accumulates(small, examiner)
    return Fault("state", None, small, named, family="state")


def diagnose(
    trial: Trial, symptom: Symptom, examiner: Examiner, known: Sequence[Fault], tame: bool = True
) -> Fault | None:
    """None if it is a known fault after all."""
    search = _Search(trial, symptom, examiner, known)
    small = shrink(trial, search.shows, examiner)
    calm = None
    if tame and may_be_range(small):
        calm = tamed(small, examiner)
    if calm and as_bad(calm, small):
        new = new_symptoms(calm, known)
        return diagnose(calm, new[0], examiner, known, tame=False) if new else None
    symptom = next(each for each in symptoms(small) if each.family == search.family)
    fault = Fault(symptom.equation, symptom.layer, small, family=symptom.family)
    fault.needs, fault.suspects = search.needs(small)
    sizes = list(_sizes_needed(small.case, examiner))
    fault.needs_size, fault.needs_depth = (
        bool(sizes),
        examiner.declaration.depth.low < fault.needs.depth,
    )
    fault.conditions = [*_functions_and_depth(fault), *sizes]
    if calm and calm.answer:
        return replace(
            fault, equation="range", layer=None, family="range", onset=onset(small, examiner)
        )
    if not small.case.x.all():
        fault.conditions.append("an input of exactly 0")
    if symptom.equation == "shape":
        fault.names = naming.transposed(small)
    elif small.answer and symptom.equation != "non_finite":
        evidence = Evidence(small, symptom, examiner)
        fault.names, fault.convention = naming.names(evidence), convention(evidence)
        _refine(fault, search)
        if not fault.names and fault.needs_size and _has_narrow_sums(small):
            dtype = small.case.dtype
            fault.remarks.append(
                f'If your sums are kept in {dtype}, declare accumulate="{dtype}".'
                " A real mistake of this size in a long sum would then pass too."
            )
    return fault


def _has_narrow_sums(trial: Trial) -> bool:
    precision = trial.envelope.precision
    narrow = replace(precision, accumulate=precision.dtype)
    return narrow != precision and judged(Envelope(trial.case, narrow), trial.answer).passed


def new_symptoms(trial: Trial, known: Sequence[Fault]) -> list[Symptom]:
    return [s for s in symptoms(trial) if not any(f.accounts_for(trial, s) for f in known)]


def name_apart(fault: Fault, examiner: Examiner, faults: Sequence[Fault]) -> None:
    """Try again to name a fault, on cases where the other faults do not spoil the evidence."""
    if fault.names or fault.family not in GRADIENTS:
        return
    has = Needs.of(fault.trial.case)
    general = [f.needs for f in faults if f.equation != fault.equation and not f.needs.functions]
    avoid = Avoid(
        frozenset(name for f in faults for name in f.needs.functions) - has.functions,
        min([n.depth for n in general if n.depth > has.depth], default=NOTHING.depth),
        min([n.samples for n in general if n.samples > has.samples], default=NOTHING.samples),
    )
    if avoid != NOTHING:
        evidence = Evidence(fault.trial, Symptom(fault.equation, fault.layer), examiner, avoid)
        if names := naming.names(evidence):
            fault.names, fault.remarks = names, []


class _Search:
    def __init__(
        self, trial: Trial, symptom: Symptom, examiner: Examiner, known: Sequence[Fault]
    ) -> None:
        self.family, self.examiner, self.known = symptom.family, examiner, known
        self.in_batch = len(trial.case.x) > 1
        scope = scope_of(trial.envelope, examiner.declaration.largest)
        self.scope = scope._replace(level=max(scope.level, LARGE_VALUES))

    def shows(self, envelope: Envelope) -> Trial | None:
        trial = self.examiner.trial(envelope)
        if trial is None:
            return None
        new = [each.family for each in new_symptoms(trial, self.known)]
        single = len(trial.case.x) == 1
        # A batch only hints at the equation. The first single sample that fails settles it.
        if self.in_batch and single and self.family in GRADIENTS and self.family not in new:
            self.family = next(
                (each for each in new if each in {"forward", *GRADIENTS}), self.family
            )
        if self.family not in new:
            return None
        self.in_batch = not single
        return trial

    def tried(self, make: Callable[[], Case]) -> Trial | None:
        """The trial of a changed case, if the candidate declared it."""
        try:
            case = make()
        except Misuse:
            return None
        if self.examiner.declaration.objection(case):
            return None
        envelope = self.examiner.envelope(case)
        return self.examiner.trial(envelope) if in_range(envelope, self.scope) else None

    def needs(self, small: Trial) -> tuple[Needs, frozenset[str]]:
        """What the fault needs, and the functions of which that could not be told."""
        needed = {
            name: self._is_needed(small.case, name) for name in dict.fromkeys(small.case.names)
        }
        functions = frozenset(name for name, is_needed in needed.items() if is_needed)
        untold = frozenset(name for name, is_needed in needed.items() if is_needed is None)
        return Needs.of(small.case)._replace(functions=functions), untold

    def _is_needed(self, case: Case, name: str) -> bool | None:
        """Whether the case passes with another function in its place. None if there is none."""
        others = list(islice(self._replacements(case, name), 3))
        if not others:
            return None
        # Shrinking has tried the plainer ones.
        return others[0][0] < edits.plainness(name) or any(self._passes(make) for _, make in others)

    def _replacements(self, case: Case, name: str) -> Iterator[tuple[int, Callable[[], Case]]]:
        """Declared cases without the function, the plainest first, each with that rank."""
        declaration, T = self.examiner.declaration, len(case.layers)
        layers = [k for k in range(1, T + 1) if case.names[k - 1] == name]
        outputs, losses = zip(*declaration.endings)
        pool = losses if not layers else outputs if T in layers else declaration.hidden
        swaps = [
            (edits.plainness(f.name), dict.fromkeys(layers, f), None if layers else f)
            for f in edits.plainest(pool)
            if f.name != name
        ]
        if name in case.names[-2:]:  # it may be tied to its partner, as a softmax to its loss
            swaps += [
                (edits.FAULTY, dict.fromkeys([*layers, T], f), L)
                for f, L in declaration.endings
                if name not in (f.name, L.name)
            ]
        alone = False
        for rank, activations, loss in swaps:
            make = partial(edits.with_functions, case, declaration, activations, loss)
            if not (alone and rank == edits.FAULTY) and edits.is_declared(make, declaration):
                alone |= rank < edits.FAULTY
                yield rank, make

    def _passes(self, make: Callable[[], Case]) -> bool:
        """On the case's own numbers and on others, as far as this fault goes."""
        trials = chain(
            [self.tried(make)],
            map(self.examiner.trial, edits.refilled(make, self.examiner.declaration)),
        )
        passed = False
        for trial in filter(None, trials):
            if any(each.family == self.family for each in symptoms(trial)):
                return False
            passed |= trial.passed
        return passed


def _functions_and_depth(fault: Fault) -> Iterator[str]:
    case, T = fault.trial.case, fault.needs.depth
    yield from (name for name in dict.fromkeys(case.names) if name in fault.needs.functions)
    if fault.needs_depth:
        yield "a hidden layer" if T == 2 else f"{T} layers"


def _sizes_needed(case: Case, examiner: Examiner) -> Iterator[str]:
    declaration, T = examiner.declaration, len(case.layers)
    recipe = edits.recipe_of(case, ())
    least = fitted(replace(recipe, sizes=(1,) * (T + 1)), declaration).sizes
    for k, n in enumerate(case.sizes):
        if n > least[k]:
            yield (
                f"{n} inputs" if k == 0 else f"{n} outputs" if k == T else f"width {n} in layer {k}"
            )
    if len(case.x) > declaration.batch.low:
        yield f"{len(case.x)} samples"
    if case.l2:
        yield "l2"


def _refine(fault: Fault, search: _Search) -> None:
    """Further experiments, for what one case alone cannot tell."""
    case, declaration = fault.trial.case, search.examiner.declaration
    if fault.family not in GRADIENTS:
        return

    def is_right(trial: Trial | None) -> bool:
        return bool(trial and trial.answer and not GRADIENTS & {s.family for s in symptoms(trial)})

    def alone(s: int) -> Trial | None:
        return search.tried(
            lambda: edits.keeping(fault.trial.envelope, declaration, {edits.SAMPLES: np.array([s])})
        )

    # Without witnesses these two look like a wrong δ, but a name settles it.
    if fault.names and fault.names[0].mistake.equation in ("forward", "weight_gradient"):
        fault.equation = fault.names[0].mistake.equation
    elif len(case.x) > 1 and all(is_right(alone(s)) for s in range(min(len(case.x), 8))):
        fault.equation, fault.layer = "batch", None
    elif case.l2 and is_right(search.tried(lambda: replace(case, l2=0))):
        fault.equation = "penalty"
    elif (
        fault.equation == "output_delta"
        and not fault.names
        and Part("outputs") not in fault.trial.answer
    ):
        if _output_is_wrong(case, search):
            fault.equation = "forward"
        else:
            fault.remarks.append("Return outputs too, to rule out the forward pass.")


def _output_is_wrong(case: Case, search: _Search) -> bool:
    """Put a layer on top, whose dW / db reveals the output of the layer below it."""
    declaration, n = search.examiner.declaration, case.sizes[-1]
    endings = sorted(
        declaration.endings, key=lambda pair: sum(edits.plainness(f.name) for f in pair)
    )

    def deeper(f: Choice, L: Choice) -> Case:
        units = max(2, n)
        top = Layer(
            np.ones((units, n)) / np.arange(1, units + 1)[:, None],
            np.full(units, 0.25),
            f.name,
            f.param,
        )
        return edits.with_functions(case, declaration, {}, L, [*case.layers, top])

    trials = (search.tried(lambda: deeper(*ending)) for ending in endings[:40])  # noqa: B023
    trial = next((trial for trial in trials if trial and trial.answer), None)
    return trial is not None and Symptom("forward", len(case.layers)) in symptoms(trial)
