"""From a recipe to a case that is in range, and on which rounding cannot change the course."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.operations.definitions import Undefined
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.recorders.differences import TooLarge
from backcheck.properties.engine.answers import Broken
from backcheck.properties.engine.family import COSTLY, Level
from backcheck.properties.operations.cases import drawing, ranges, thresholds
from backcheck.properties.operations.cases.affording import affordable
from backcheck.properties.operations.cases.attempts import STAND_INS, Attempts, recorded
from backcheck.properties.operations.cases.pilot import Pilot, flown
from backcheck.properties.operations.cases.recipe import SCALED_UP, Recipe, Upstream, Values

_NEARLY = 0.85  # of `largest`, which a large case should reach


class Builder(Attempts):
    def build(self, recipe: Recipe, planned: bool = True) -> OperationEnvelope | None:
        """A plain version that raises on a `planned` case is misuse."""
        learnt = self.pilot
        recipe = affordable(
            recipe, self.declaration, learnt, lambda r: self.tried(r, learnt.fan_in)
        )
        if learnt.estimated and recipe.values is Values.TIED:
            recipe = replace(recipe, values=Values.FIRST_TIED)
        errors = []
        for n, each in enumerate(ladder := list(self._ladder(recipe))):
            try:
                envelope = self._in_range(each, n)
            except TooLarge:
                return None
            except (Undefined, Broken, Misuse) as error:  # whole numbers may be singular
                errors.append(error)
                continue
            if envelope and envelope.tape is None and self._may_refuse(each, n):
                continue
            if envelope and (envelope.tape is None or self._is_fair(envelope, each)):
                return self._beside_threshold(envelope, recipe) or envelope
        if planned and len(errors) == len(ladder):
            raise errors[-1] if isinstance(errors[-1], Misuse) else self.misuse(recipe, errors[-1])
        return None

    @np.errstate(all="ignore")
    def _beside_threshold(
        self, drawn: OperationEnvelope, recipe: Recipe
    ) -> OperationEnvelope | None:
        declaration, turn = self.declaration, recipe.threshold
        if (
            turn is None
            or drawn.case.work > COSTLY
            or not (drawn.tape and thresholds.sought(drawn.tape))
        ):
            return None
        plain = Recipe(recipe.seed, recipe.sizes, recipe.settings)
        start = self.tried(plain, self.pilot.fan_in)
        if start is None or start.tape is None:
            return None
        with suppress(Undefined, Broken, Misuse):  # it need not be defined at every scale
            for case in thresholds.beside(start.case, start.tape, declaration, turn):
                if tape := recorded(case, declaration):
                    found = drawing.completed(case, tape, plain, declaration)
                    in_range = ranges.overshoot(found, declaration.largest, Level.LARGE) <= 1
                    if in_range and ranges.is_fair(found, Level.LARGE):
                        return found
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
        for n, (values, picks) in enumerate(STAND_INS):
            large = recipe.upstream in (Upstream.LARGE, Upstream.HUGE)
            upstream = Upstream.PLAIN if large else recipe.upstream
            keeps = n == 0 and recipe.values is not Values.PLAIN
            yield replace(
                recipe,
                values=values,
                picks=recipe.picks if keeps else picks,
                upstream=upstream,
                layouts=layouts,
            )

    def _may_refuse(self, recipe: Recipe, n: int) -> bool:
        """Whether a forward pass may rightly raise on these numbers, as on a singular matrix."""
        if self.declaration.by_example:  # the last attempts come back to the example
            return recipe.values is not Values.EXAMPLE and n < len(STAND_INS)
        repeats = not {"expanded", "shared"}.isdisjoint(recipe.layouts.values())
        return n < 2 and (repeats or recipe.values not in (Values.PLAIN, Values.PEAKED))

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
            learnt["pilot"] = flown(self)
        found: Pilot = learnt["pilot"]
        return found
