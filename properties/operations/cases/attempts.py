"""One attempt at a case, and what to declare if the plain version refuses it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from backcheck.impl.operations.case import OperationCase
from backcheck.impl.reading.misuse import Misuse
from backcheck.impl.words import written
from backcheck.oracles.operations.definitions import Undefined
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.recorders.differences import TooLarge
from backcheck.oracles.tape.step import Tape
from backcheck.properties.engine.answers import Broken
from backcheck.properties.operations.cases import drawing
from backcheck.properties.operations.cases.recipe import Picks, Recipe, Values
from backcheck.properties.operations.declaration import Declaration
from backcheck.properties.operations.suggestions import suggested_axes

STAND_INS = (
    (Values.PLAIN, Picks.RANDOM),
    (Values.STRATIFIED, Picks.ENDS),
    (Values.ALTERNATING, Picks.ALL),
    (Values.STRATIFIED, Picks.NONE),
    (Values.ALTERNATING, Picks.RANDOM),
    (Values.FLAT, Picks.RANDOM),
)


@np.errstate(all="ignore")
def recorded(case: OperationCase, declaration: Declaration) -> Tape | None:
    """None if the kernel is its own definition, and failed: asking it will show how."""
    try:
        return declaration.definition.record(case, declaration.gradients)
    except (Undefined, Broken):
        if declaration.context.own:
            return None
        raise


class Attempts:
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
        except (Undefined, TooLarge, Broken, Misuse):
            return None

    def misuse(self, recipe: Recipe, error: Exception) -> Misuse:
        declaration = self.declaration
        case = drawing.inputs_of(recipe, declaration)
        what = (
            f"gave no result ({error.what})"
            if isinstance(error, Broken)
            else str(error).rstrip(".")
        )
        advice = "Declare the inputs, axes and settings that it accepts"
        if "not implemented for" in what:  # PyTorch's words for a dtype that a step lacks
            advice = "Have it convert its inputs to float32"
        elif not isinstance(error, Broken) and (
            axes := suggested_axes(declaration, recipe, lambda r: bool(self.tried(r)))
        ):
            advice = f"Declare axes={written(axes)}"
        return Misuse(f"the plain version {what}, on {case.summary}. {advice}")
