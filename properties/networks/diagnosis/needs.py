"""What a network's fault cannot do without, found by trying the case with less."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from backcheck.impl.network.case import Case
from backcheck.properties.engine.family import Level, Traits
from backcheck.properties.networks.aliases import NetworkExaminer, NetworkTrial
from backcheck.properties.networks.cases import edits
from backcheck.properties.networks.cases.ranges import in_range, is_faint, scope_of
from backcheck.properties.networks.cases.recipe import Recipe
from backcheck.properties.networks.declaration import Declaration
from backcheck.properties.networks.diagnosis.fault import NetworkFault
from backcheck.properties.networks.diagnosis.locate import symptoms

Make = Callable[[], Case]


class Experiments:
    """On changed cases, within the range of the one that first failed."""

    def __init__(self, first: NetworkTrial, examiner: NetworkExaminer) -> None:
        self.examiner, self.declaration = examiner, examiner.declaration
        scope = scope_of(first.envelope, self.declaration.largest)
        self.scope = scope._replace(level=max(scope.level, Level.LARGE))

    def trial(self, make: Make) -> NetworkTrial | None:
        envelope = self.examiner.declared(make)
        return (
            self.examiner.trial(envelope) if envelope and in_range(envelope, self.scope) else None
        )

    def is_free_of(self, kind: str, make: Make) -> bool:
        """On the case's own numbers and on others."""
        refilled = map(self.examiner.trial, edits.refilled(make, self.declaration))
        passed = False
        for trial in filter(None, chain([self.trial(make)], refilled)):
            if any(symptom.kind == kind for symptom in symptoms(trial)):
                return False
            passed |= trial.passed
        return passed


def find_needs(fault: NetworkFault, experiments: Experiments) -> None:
    case, declaration = fault.trial.case, experiments.declaration
    needed = {name: _is_needed(name, fault, experiments) for name in dict.fromkeys(case.names)}
    if is_faint(case):  # with any activation that lets the outputs vanish
        needed |= {case.layers[-1].activation: False, case.loss: True}
    fault.conditions = [name for name in needed if needed[name]]
    fault.needs = Traits(frozenset(fault.conditions), fault.trial.traits.sizes)
    fault.suspects = frozenset(name for name in needed if needed[name] is None)
    depth, sizes = len(case.layers), list(_sizes_needed(case, declaration))
    fault.needs_depth, fault.needs_size = declaration.depth.low < depth, bool(sizes)
    if fault.needs_depth:
        fault.conditions.append("a hidden layer" if depth == 2 else f"{depth} layers")
    fault.conditions += sizes


def _is_needed(name: str, fault: NetworkFault, experiments: Experiments) -> bool | None:
    """Whether the case passes with another function in its place. None if there is none."""
    others = list(islice(_replacements(fault.trial.case, name, experiments.examiner), 3))
    if not others:
        return None
    (plainest, _), *_ = others
    if plainest < edits.plainness(name):  # shrinking has tried it
        return True
    return any(experiments.is_free_of(fault.kind, make) for _, make in others)


def _replacements(case: Case, name: str, examiner: NetworkExaminer) -> Iterator[tuple[int, Make]]:
    """Declared cases without the function, the plainest first, each with that rank."""
    declaration, T = examiner.declaration, len(case.layers)
    layers = [k for k in range(1, T + 1) if case.names[k - 1] == name]
    outputs, losses = zip(*declaration.endings)
    pool = losses if not layers else outputs if T in layers else declaration.hidden
    swapped, alone = partial(edits.with_functions, case, declaration), False
    for f in edits.plainest(pool):
        make = partial(swapped, dict.fromkeys(layers, f), None if layers else f)
        if f.name != name and examiner.declared(make):
            alone = True
            yield edits.plainness(f.name), make
    if alone or name not in case.names[-2:]:
        return
    for f, L in declaration.endings:  # it may be tied to its partner, as a softmax to its loss
        make = partial(swapped, dict.fromkeys([*layers, T], f), L)
        if name not in (f.name, L.name) and examiner.declared(make):
            yield edits.FAULTY, make


def _sizes_needed(case: Case, declaration: Declaration) -> Iterator[str]:
    T = len(case.layers)
    least = replace(Recipe.of(case, ()), sizes=(1,) * (T + 1)).fitted(declaration).sizes
    for k, n in enumerate(case.sizes):
        if n > least[k]:
            yield {0: f"{n} inputs", T: f"{n} outputs"}.get(k, f"width {n} in layer {k}")
    if len(case.x) > declaration.batch.low:
        yield f"{len(case.x)} samples"
    if case.l2:
        yield "l2"
