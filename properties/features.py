"""Each activation's and loss's own verdict, from what the cases showed of it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from backcheck.properties.build import Recipe, build, fitted
from backcheck.properties.coverage import HIDDEN, LOSS, OUTPUT, Coverage, Role, roles_of
from backcheck.properties.edits import FAULTY, company_cost, plainest
from backcheck.properties.faults import Fault
from backcheck.properties.ranges import WITHOUT_EXP
from backcheck.properties.trials import Examiner, Trial

# The places of the functions that each equation holds.
_PLACES = {
    "forward": {HIDDEN, OUTPUT},
    "loss": {LOSS},
    "output_delta": {OUTPUT, LOSS},
    "hidden_delta": {HIDDEN},
    **{key: {HIDDEN, OUTPUT, LOSS} for key in ("crash", "non_finite", "range")},
}
_CARRIERS = {*WITHOUT_EXP, "half_squared_error", "squared_error"}


def verdicts(
    coverage: Coverage,
    faults: Sequence[Fault],
    examiner: Examiner,
    may_ask: Callable[[Recipe], bool],
) -> dict[str, str]:
    """A function passes if it was right in each of its places, and has no share in a fault."""
    blamed = {name for fault in faults for name in _blamed(fault)}
    suspected = {name for fault in faults if not _blamed(fault) for name in fault.suspects}
    unexplained = {name for names in coverage.failing if not names & blamed for name in names}
    general = {
        place for f in faults if not (f.needs.functions or f.needs_size) for place in _places(f)
    }
    found = {}
    for name in coverage.declaration.functions:
        roles = [role for role in coverage.roles if role.name == name]
        passed = {role for role in roles if role in coverage.passed}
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


def _places(fault: Fault) -> set[str]:
    """Where a function could be at fault. The identity has no code of its own to be wrong."""
    if fault.digits or fault.mistake == "lower_precision":
        return set()
    places = _PLACES.get(fault.equation, set())
    if fault.needs_depth and fault.equation in ("crash", "non_finite", "range", "forward"):
        places = {HIDDEN}
    roles = roles_of(fault.trial.case)
    return {role.place for role in roles if role.place in places and role.name != "identity"}


def _blamed(fault: Fault) -> set[str]:
    """The functions that the fault needs, or else those in the equation that broke."""
    if fault.mistake == "lower_precision" or (fault.remarks and "accumulate" in fault.remarks[-1]):
        return set()
    held = {role.name for role in roles_of(fault.trial.case) if role.place in _places(fault)}
    names = set(fault.needs.functions or (held & fault.suspects if fault.needs_size else held))
    if fault.onset or (fault.slight and names):  # the plain ones only carry values to the rest
        return (names | fault.suspects) - _CARRIERS or set(fault.needs.functions) - {"identity"}
    return names - {"identity"} or set(fault.needs.functions)


def _isolated(
    role: Role, blamed: set[str], examiner: Examiner, may_ask: Callable[[Recipe], bool]
) -> Iterator[Trial]:
    """Small cases that hold the function in its place, among only the plainest others."""
    declaration, at = examiner.declaration, (HIDDEN, OUTPUT, LOSS).index(role.place)
    layered = role.place == HIDDEN or declaration.depth.low > 1
    networks = [
        (hidden, output, L)
        for output, L in declaration.endings
        for hidden in (plainest(declaration.hidden_for(output)) if layered else [output])
    ]
    cost = partial(company_cost, role.name, blamed)
    network = min((each for each in networks if each[at].name == role.name), key=cost, default=None)
    if network is None or cost(network) >= FAULTY:
        return
    hidden, output, L = network
    depth = declaration.depth.fit(2 if layered else 1)
    for width, samples, style in [(4, 1, "wide"), (5, 3, "saturated")]:
        activations = (*[hidden] * (depth - 1), output)
        recipe = Recipe((width,) * (depth + 1), samples, activations, L, (at,), style)
        recipe = fitted(recipe, declaration)
        envelope = build(recipe, declaration) if may_ask(recipe) else None
        if envelope and not declaration.objection(envelope.case):
            yield from filter(None, [examiner.trial(envelope)])
