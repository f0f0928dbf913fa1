"""What a first case or two teach about a function that has never been seen."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.operations.description import LEADING
from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.operations.definitions import Undefined
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.recorders.differences import TooLarge
from backcheck.oracles.tape.step import EVALUATE, MOVES, Step, Tape
from backcheck.properties.engine.answers import Broken
from backcheck.properties.engine.family import COSTLY
from backcheck.properties.operations.axes import nearest
from backcheck.properties.operations.cases.attempts import STAND_INS, Attempts
from backcheck.properties.operations.cases.plan import plan
from backcheck.properties.operations.cases.recipe import Recipe
from backcheck.properties.operations.declaration import Declaration

_SATURATED = 6  # the size of a function's argument, past which weights are scaled by their fan-in
_STEP = 600  # the entries that take as long as making one step does


class Pilot(NamedTuple):
    fan_in: Mapping[str, tuple[int, ...]] = {}  # the axes that each weight is summed over
    estimated: bool = False
    cost: int = 0
    entries: int = 0


def entries(envelope: OperationEnvelope) -> int:
    return sum(step.size for step in envelope.steps)


def cost(envelope: OperationEnvelope) -> int:
    return entries(envelope) + _STEP * len(envelope.steps)


def weights(tape: Tape) -> dict[str, tuple[int, ...]]:
    """The inputs that are the second factor of a matrix product."""
    found = {}
    for step in tape.steps():
        if step.op == "matmul" and (source := _source(step.args[1])):
            entry, positions = source
            column = positions[(0,) * (positions.ndim - 2)][:, 0]
            places = np.unravel_index(column, entry.shape) if entry.ndim else ()
            found[entry.param] = tuple(
                axis - entry.ndim for axis, at in enumerate(places) if np.ptp(at)
            )
    return found


def _source(step: Step) -> tuple[Step, Any] | None:
    """The input that the step only rearranges, with the position that each entry had there."""
    if step.op == "input":
        return step, step.positions()
    source = _source(step.args[0]) if step.op in MOVES and len(step.args) == 1 else None
    return source and (source[0], EVALUATE[step.op](step.param, source[1]))


def flown(attempts: Attempts) -> Pilot:
    declaration, recipe = attempts.declaration, next(plan(attempts.declaration, 0, False))
    try:
        first = _finite(attempts, recipe)
    except TooLarge as reason:
        smallest = (
            None if declaration.by_example else attempts.tried(_resized(recipe, declaration, 1))
        )
        if smallest is None:
            advice = "Give a plain version, or smaller inputs"
            raise Misuse(f"it cannot be traced, and {reason}. {advice}") from None
        first = smallest
    if first.tape is None:
        return Pilot()
    found = Pilot({}, first.tape.estimated, cost(first), entries(first))
    if found.estimated or declaration.by_example:
        return found
    wider = first if first.sizes.exponent else None
    if wider and recipe.work <= COSTLY:
        wider = attempts.tried(_resized(recipe, declaration, 8))
    if (
        wider
        and wider.tape
        and (wider.sizes.exponent > _SATURATED or declaration.context.parameters)
    ):
        return found._replace(fan_in=weights(wider.tape))
    return found


def _finite(attempts: Attempts, recipe: Recipe) -> OperationEnvelope:
    errors, last = [], None
    for n, (_, picks) in enumerate([STAND_INS[0], *STAND_INS, STAND_INS[0]]):
        picked = replace(recipe, picks=picks)
        try:  # smaller numbers help against an overflow
            last = attempts.attempt(picked, {}, n, 1 if n < 5 else 0.25 ** (n - 4))
        except (Undefined, Broken) as error:
            errors.append(error)
            if isinstance(error, Broken):  # it would be slow to hang or die again
                break
            continue
        if last.tape is None or (last.finite and _stays_defined(attempts, picked)):
            return last
    if last is None:
        raise attempts.misuse(recipe, errors[0])
    own = attempts.declaration.context.own
    subject = "the forward pass or its derivative" if own else "the plain version"
    raise Misuse(
        f"{subject} is not finite on its declared inputs ({last.case.summary})."
        f" {_bounds_advice(attempts, recipe)}"
    )


def _stays_defined(attempts: Attempts, recipe: Recipe) -> bool:
    """A few numbers may lie in a function's domain by luck."""
    scales = [] if attempts.declaration.by_example or recipe.work > COSTLY else [1, -1, 32, -32]
    largest = attempts.declaration.given.get("largest") or math.inf
    tried = filter(None, (attempts.tried(recipe, {}, 0, scale) for scale in scales))
    return not any(
        each.tape and not each.finite and each.sizes.largest <= largest and _undefined(each)
        for each in tried
    )


def _bounds_advice(attempts: Attempts, recipe: Recipe) -> str:
    declaration = attempts.declaration
    for least, most in ((0, None), (-1, 1), (0, 1)):
        for names in (*([name] for name in declaration.reals), declaration.reals):
            changed = {k: replace(declaration.inputs[k], min=least, max=most) for k in names}
            bounded = Attempts(replace(declaration, inputs=declaration.inputs | changed))
            found = None if declaration.by_example else bounded.tried(recipe)
            if found and found.tape and found.finite and _stays_defined(bounded, recipe):
                keys = f"min={least}, max={most}" if most else f"min={least}"
                return "Declare " + ", ".join(
                    f'"{k}": backcheck.real("{v.axes}", {keys})' for k, v in changed.items()
                )
    return "Declare the values that it accepts, with backcheck.real(axes, min=..., max=...)"


def _undefined(envelope: OperationEnvelope) -> bool:
    """Whether some function makes a NaN of finite numbers, as the logarithm of −1 does."""
    return any(
        np.isnan(step.value).any() and all(np.isfinite(arg.value).all() for arg in step.args)
        for step in envelope.steps
        if step.op in ("power", "function", "opaque")
    )


def _resized(recipe: Recipe, declaration: Declaration, n: int) -> Recipe:
    sizes = {name: nearest(allowed, n) for name, allowed in declaration.axes.free.items()}
    leading = {LEADING: (min(n, 2),) * len(recipe.sizes.get(LEADING, ()))}
    fitted = declaration.fitted(sizes | leading, recipe.settings)
    return replace(recipe, sizes=fitted or recipe.sizes)
