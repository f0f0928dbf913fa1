"""Backward passes with one planted fault each, written without sight of the checker.

`CATALOGUE` holds the mistakes that a report can name, and `UNCATALOGUED` those that it can only
locate. Each fault's `equation` is where the report should put it.
"""

import backcheck

from .activations import ACTIVATIONS
from .backprop import Backprop
from .catalogue import CATALOGUE
from .losses import LOSSES
from .uncatalogued import UNCATALOGUED

__all__ = ["CATALOGUE", "EXTREME", "UNCATALOGUED", "make"]

# Textbook code that is right on every default case, and that only `extreme` is meant to fail.
EXTREME = {"saturated_cross_entropy_divides_by_zero"}


def make(name, dtype="float64", **overrides):
    """A candidate with the named fault, or with none, that shares no state with any other."""
    fault = Backprop if name is None else (CATALOGUE | UNCATALOGUED)[name]
    declaration = {
        "activations": list(ACTIVATIONS),
        "losses": list(LOSSES),
        "dtype": dtype,
        **fault.needs,
        **overrides,
    }
    backprop = fault(declaration)

    def candidate(case):
        return backprop.run(case)

    candidate.__name__ = candidate.__qualname__ = name or "correct"
    return backcheck.candidate(**declaration)(candidate)
