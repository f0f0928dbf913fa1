"""Each activation's and loss's own verdict, from what the cases showed of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from backcheck.impl.reading.misuse import one_of
from backcheck.impl.table import IDENTITY
from backcheck.properties.engine.faults import LOWER_PRECISION
from backcheck.properties.networks.aliases import NetworkExaminer, NetworkTrial
from backcheck.properties.networks.cases.build import build
from backcheck.properties.networks.cases.edits import FAULTY, distraction, plainest
from backcheck.properties.networks.cases.recipe import Recipe, Style
from backcheck.properties.networks.declaration import Declaration
from backcheck.properties.networks.diagnosis.fault import NetworkFault
from backcheck.properties.networks.roles import HIDDEN, LOSS, OUTPUT, Role, declared_roles, roles_of

# The places of the functions that each equation holds.
_PLACES = {
    "forward": {HIDDEN, OUTPUT},
    "loss": {LOSS},
    "output_delta": {OUTPUT, LOSS},
    "hidden_delta": {HIDDEN},
    **{key: {HIDDEN, OUTPUT, LOSS} for key in ("crash", "non_finite", "range")},
}


def verdicts(
    declaration: Declaration,
    right: set[Role],
    failing: set[frozenset[str]],
    faults: Sequence[NetworkFault],
    examiner: NetworkExaminer,
    may_ask: Callable[[Recipe], bool],
) -> dict[str, str]:
    """A function passes if it was right in each of its places, and has no share in a fault."""
    blamed = {name for fault in faults for name in _blamed(fault)}
    suspected = {name for fault in faults if not _blamed(fault) for name in fault.suspects}
    unexplained = {name for names in failing if not names & blamed for name in names}
    general = {place for f in faults if not (f.needs.names or f.needs_size) for place in _places(f)}
    found = {}
    for name in declaration.functions:
        roles = [role for role in declared_roles(declaration) if role.name == name]
        passed = {role for role in roles if role in right}
        failed = set()
        if faults and name not in blamed and (name in unexplained or len(passed) < len(roles)):
            for role in roles:
                trials = list(_isolated(role, blamed, examiner, may_ask))
                failed |= {role.place for trial in trials if trial.failed}
                passed |= {role for trial in trials if trial.passed}
        if name in blamed or failed & general:
            found[name] = "fail"
        elif failed or name in suspected or len(passed) < len(roles):
            found[name] = "not judged"
        else:
            found[name] = "pass"
    return found


def _places(fault: NetworkFault) -> set[str]:
    """Where a function could be at fault. The identity has no code of its own to be wrong."""
    if fault.slip or fault.digits or fault.mistake == LOWER_PRECISION:
        return set()
    places = _PLACES.get(fault.equation, set())
    if fault.needs_depth and fault.equation in ("crash", "non_finite", "range", "forward"):
        places = {HIDDEN}
    roles = roles_of(fault.trial.case)
    return {role.place for role in roles if role.place in places and role.name != IDENTITY.name}


def _blamed(fault: NetworkFault) -> set[str]:
    """The functions that the fault needs, or else those in the equation that broke."""
    if fault.slip or fault.mistake == LOWER_PRECISION or fault.narrow_sums:
        return set()
    held = {role.name for role in roles_of(fault.trial.case) if role.place in _places(fault)}
    names = set(fault.needs.names or (held & fault.suspects if fault.needs_size else held))
    if fault.onset or (fault.slight and names):  # the plain ones only carry values to the rest
        table = fault.trial.family.declaration.table
        curved = {name for name in names | fault.suspects if not table[name].algebraic}
        return curved or set(fault.needs.names) - {IDENTITY.name}
    return names - {IDENTITY.name} or set(fault.needs.names)


def _isolated(
    role: Role, blamed: set[str], examiner: NetworkExaminer, may_ask: Callable[[Recipe], bool]
) -> Iterator[NetworkTrial]:
    """Small cases that hold the function in its place, among only the plainest others."""
    declaration, at = examiner.declaration, (HIDDEN, OUTPUT, LOSS).index(role.place)
    layered = role.place == HIDDEN or declaration.depth.low > 1
    networks = [
        (hidden, output, L)
        for output, L in declaration.endings
        for hidden in (plainest(declaration.hidden_for(output)) if layered else [output])
    ]
    cost = partial(distraction, role.name, blamed)
    network = min((each for each in networks if each[at].name == role.name), key=cost, default=None)
    if network is None or cost(network) >= FAULTY:
        return
    hidden, output, L = network
    depth = declaration.depth.fit(2 if layered else 1)
    for width, samples, style in [(4, 1, Style.WIDE), (5, 3, Style.SATURATED)]:
        activations = (*[hidden] * (depth - 1), output)
        recipe = Recipe((width,) * (depth + 1), samples, activations, L, (at,), style)
        recipe = recipe.fitted(declaration)
        envelope = build(recipe, declaration) if may_ask(recipe) else None
        if envelope and not declaration.objection(envelope.case):
            yield from filter(None, [examiner.trial(envelope)])


def alone(declaration: Declaration, name: str) -> Declaration:
    """One function in each place where it may stand, among the plainest of the others."""
    one_of(name, declaration.functions, "only")
    avoid: frozenset[str] = getattr(name, "avoid", frozenset())

    cost = partial(distraction, name, avoid)

    own = [pair for pair in declaration.endings if name in (pair[0].name, pair[1].name)]
    least = min(map(cost, own or declaration.endings))
    endings = [pair for pair in own or declaration.endings if cost(pair) == least]
    if not declaration.table[name].outputs:  # else it is a loss, and each of its outputs matters
        endings = endings[:1]
    allowed = declaration.hidden_for(endings[0][0])
    hidden = [f for f in allowed if f.name == name] or sorted(allowed, key=lambda f: cost([f]))[:1]
    return replace(declaration, hidden=tuple(hidden), endings=tuple(endings))
