"""From a recipe to a case that is in range, and on which rounding cannot change the course."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.impl.operations.case import OperationCase
from backcheck.impl.operations.description import LEADING
from backcheck.impl.reading.misuse import Misuse
from backcheck.impl.words import written
from backcheck.oracles.operations.definitions import Undefined
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.recorders.differences import TooLarge
from backcheck.oracles.tape.step import Tape
from backcheck.properties.engine.answers import Broken
from backcheck.properties.engine.family import COSTLY, Level
from backcheck.properties.operations.axes import nearest
from backcheck.properties.operations.cases import drawing, pilot, ranges
from backcheck.properties.operations.cases.pilot import Pilot
from backcheck.properties.operations.cases.plan import plan
from backcheck.properties.operations.cases.recipe import SCALED_UP, Picks, Recipe, Upstream, Values
from backcheck.properties.operations.declaration import Declaration
from backcheck.properties.operations.suggestions import suggested_axes

_STAND_INS = (
    (Values.PLAIN, Picks.RANDOM),
    (Values.STRATIFIED, Picks.ENDS),
    (Values.ALTERNATING, Picks.ALL),
    (Values.STRATIFIED, Picks.NONE),
    (Values.ALTERNATING, Picks.RANDOM),
    (Values.FLAT, Picks.RANDOM),
)
_SATURATED = 6  # the size of a function's argument, past which weights are scaled by their fan-in
_NEARLY = 0.85  # of `largest`, which a large case should reach


@np.errstate(all="ignore")
def recorded(case: OperationCase, declaration: Declaration) -> Tape | None:
    """None if the kernel is its own definition, and failed: asking it will show how."""
    try:
        return declaration.definition.record(case, declaration.gradients)
    except (Undefined, Broken):
        if declaration.context.own:
            return None
        raise


class Builder:
    def __init__(self, declaration: Declaration) -> None:
        self.declaration = declaration

    def attempt(
        self, recipe: Recipe, fan_in: Mapping[str, Any] = {}, n: int = 0, scale: float = 1
    ) -> OperationEnvelope:
        declaration = self.declaration
        case = drawing.inputs_of(recipe, declaration, fan_in, n, scale)
        if (tape := recorded(case, declaration)) is None:
            return OperationEnvelope(case, None, declaration.precision, declaration.gradients)
        return drawing.completed(case, tape, recipe, declaration, n)

    def tried(self, recipe: Recipe, *more: Any) -> OperationEnvelope | None:
        try:
            return self.attempt(recipe, *more)
        except (Undefined, TooLarge, Broken):
            return None

    def build(self, recipe: Recipe, planned: bool = True) -> OperationEnvelope | None:
        """A plain version that raises on a `planned` case is misuse."""
        learnt = self.pilot
        recipe = pilot.affordable(
            recipe, self.declaration, learnt, lambda r: self.tried(r, learnt.fan_in)
        )
        errors = []
        for n, each in enumerate(ladder := list(self._ladder(recipe))):
            try:
                envelope = self._in_range(each, n)
            except TooLarge:
                return None
            except (Undefined, Broken) as error:
                errors.append(error)
                continue
            if envelope and (envelope.tape is None or self._is_fair(envelope, each)):
                return envelope
        if planned and len(errors) == len(ladder):
            raise self._misuse(recipe, errors[-1])
        return None

    def _ladder(self, recipe: Recipe) -> Iterator[Recipe]:
        yield recipe
        if recipe.values is Values.EXAMPLE:
            recipe = replace(recipe, values=Values.PLAIN)
        yield recipe
        layouts = {
            name: how
            for name, how in recipe.layouts.items()
            if how != "expanded" or name == "upstream"
        }
        for n, (values, picks) in enumerate(_STAND_INS):
            upstream = Upstream.PLAIN if recipe.upstream is Upstream.LARGE else recipe.upstream
            keeps = n == 0 and recipe.values is not Values.PLAIN
            yield replace(
                recipe,
                values=values,
                picks=recipe.picks if keeps else picks,
                upstream=upstream,
                layouts=layouts,
            )

    def _is_fair(self, envelope: OperationEnvelope, recipe: Recipe) -> bool:
        if self.declaration.by_example and recipe.values is not Values.EXAMPLE:
            return envelope.settled and not envelope.doubts.needs_care
        return ranges.is_fair(
            envelope, Level.EXTREME if recipe.values is Values.EXAMPLE else recipe.level
        )

    def _in_range(self, recipe: Recipe, n: int) -> OperationEnvelope | None:
        """Scaled until it fits. How fast the numbers grow with the scale is learnt on the way."""
        declaration, level = self.declaration, recipe.level
        largest, grows = declaration.largest, recipe.values in (*SCALED_UP, Values.DISTANT)
        if declaration.by_example:  # which shows what the code is meant for
            level, largest = Level.LARGE, declaration.given.get("largest") or math.inf
        scale, power, best, last = 0.97 * largest if grows else 1.0, 1.5, None, None
        for _ in range(5):
            envelope = self.attempt(recipe, self.pilot.fan_in, n, scale)
            if envelope.tape is None or recipe.values is Values.EXAMPLE:
                return envelope
            over = ranges.overshoot(envelope, largest, level)
            if over <= 1:
                best = envelope
                if not grows or over > _NEARLY or scale >= 0.97 * largest:
                    break
            elif over == math.inf and not grows:
                break
            if last and math.isfinite(over * last[1]) and scale != last[0]:
                power = min(4, max(0.7, math.log(over / last[1]) / math.log(scale / last[0])))
            last = scale, over
            scale = (
                min(0.97 * largest, scale * (0.93 / over) ** (1 / power))
                if over < math.inf
                else scale / 4
            )
        return best

    @property
    def pilot(self) -> Pilot:
        learnt = self.declaration.learnt
        if "pilot" not in learnt:
            learnt["pilot"] = self._flown()
        found: Pilot = learnt["pilot"]
        return found

    def _flown(self) -> Pilot:
        declaration, recipe = self.declaration, next(plan(self.declaration, 0, False))
        try:
            first = self._finite(recipe)
        except TooLarge as reason:
            smallest = (
                None if declaration.by_example else self.tried(_resized(recipe, declaration, 1))
            )
            if smallest is None:
                advice = "Give a plain version, or smaller inputs"
                raise Misuse(f"it cannot be traced, and {reason}. {advice}") from None
            first = smallest
        if first.tape is None:
            return Pilot()
        found = Pilot({}, first.tape.estimated, pilot.cost(first))
        if found.estimated or declaration.by_example:
            return found
        wider = first if first.sizes.exponent else None
        if wider and recipe.work <= COSTLY:
            wider = self.tried(_resized(recipe, declaration, 8))
        if (
            wider
            and wider.tape
            and (wider.sizes.exponent > _SATURATED or declaration.context.parameters)
        ):
            return found._replace(fan_in=pilot.weights(wider.tape))
        return found

    def _finite(self, recipe: Recipe) -> OperationEnvelope:
        errors, last = [], None
        for n, (_, picks) in enumerate([_STAND_INS[0], *_STAND_INS, _STAND_INS[0]]):
            picked = replace(recipe, picks=picks)
            try:  # smaller numbers help against an overflow
                last = self.attempt(picked, {}, n, 1 if n < 5 else 0.25 ** (n - 4))
            except (Undefined, Broken) as error:
                errors.append(error)
                if isinstance(error, Broken):  # it would be slow to hang or die again
                    break
                continue
            if last.tape is None or (last.finite and self._stays_defined(picked)):
                return last
        if last is None:
            raise self._misuse(recipe, errors[0])
        raise Misuse(
            f"{self._subject} is not finite on its declared inputs ({last.case.summary})."
            f" {self._bounds_advice(recipe)}"
        )

    def _stays_defined(self, recipe: Recipe) -> bool:
        """A few numbers may lie in a function's domain by luck."""
        scales = [] if self.declaration.by_example or recipe.work > COSTLY else [1, -1, 32, -32]
        largest = self.declaration.given.get("largest") or math.inf
        tried = filter(None, (self.tried(recipe, {}, 0, scale) for scale in scales))
        return not any(
            each.tape and not each.finite and each.sizes.largest <= largest and _undefined(each)
            for each in tried
        )

    @property
    def _subject(self) -> str:
        return (
            "the forward pass or its derivative"
            if self.declaration.context.own
            else "the plain version"
        )

    def _bounds_advice(self, recipe: Recipe) -> str:
        declaration = self.declaration
        for least, most in ((0, None), (-1, 1), (0, 1)):
            for names in (*([name] for name in declaration.reals), declaration.reals):
                changed = {k: replace(declaration.inputs[k], min=least, max=most) for k in names}
                builder = Builder(replace(declaration, inputs=declaration.inputs | changed))
                found = None if declaration.by_example else builder.tried(recipe)
                if found and found.tape and found.finite and builder._stays_defined(recipe):
                    keys = f"min={least}, max={most}" if most else f"min={least}"
                    return "Declare " + ", ".join(
                        f'"{k}": backcheck.real("{v.axes}", {keys})' for k, v in changed.items()
                    )
        return "Declare the values that it accepts, with backcheck.real(axes, min=..., max=...)"

    def _misuse(self, recipe: Recipe, error: Exception) -> Misuse:
        declaration = self.declaration
        case = drawing.inputs_of(recipe, declaration)
        what = (
            f"gave no result ({error.what})"
            if isinstance(error, Broken)
            else str(error).rstrip(".")
        )
        axes = (
            None
            if isinstance(error, Broken)
            else suggested_axes(declaration, recipe, lambda r: bool(self.tried(r)))
        )
        advice = (
            f"Declare axes={written(axes)}"
            if axes
            else "Declare the inputs, axes and settings that it accepts"
        )
        return Misuse(f"the plain version {what}, on {case.summary}. {advice}")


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
