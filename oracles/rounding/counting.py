"""Running a formula on uncertain numbers, which counts a rounding at each of its steps."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from backcheck.impl.formula import DERIVATIVES, evaluate, parse
from backcheck.impl.maths import FLOATS, Maths, Number
from backcheck.oracles.rounding.uncertain import Uncertain, plain

LIBRARY = (
    1.5  # the spread of a library's function, in u. Good ones stay within 4 in the last place.
)
# These are often built from a sum or a difference of numbers near 1. The error of erf is XLA's.
_ABSOLUTE = {"tanh": 1, "erfc": 1, "expm1": 1, "log1p": 1, "erf": 3}


def library_spread(name: str, value: Number) -> Number:
    """Of one of the elementary functions, in u."""
    return LIBRARY * abs(value) + _ABSOLUTE.get(name, 0)


@cache
def _slope_formula(name: str) -> Any:
    return parse(f"-({DERIVATIVES['erf']})" if name == "erfc" else DERIVATIVES[name])


class UncertainMaths(Maths):
    """Runs the table's own formulas, and counts a rounding at each of their steps."""

    def elementary(self, name: str) -> Callable[[Number], Number]:
        return partial(self._call, name)

    def _call(self, name: str, z: Number) -> Number:
        value = getattr(FLOATS, name)(plain(z))
        if not isinstance(z, Uncertain):
            return value
        units = self.units(name, value)
        return z.derived(value, units, (z, evaluate(_slope_formula(name), FLOATS, {"z": z.value})))

    def units(self, name: str, value: Number) -> Number:
        return library_spread(name, value)

    def if_positive(self, test: Number, yes: Number, no: Number) -> Number:
        chosen = plain(test) > 0
        value = np.where(chosen, plain(yes), plain(no))
        unsure = [each for each in (yes, no) if isinstance(each, Uncertain)]
        if not unsure:
            return value
        errors = (getattr(each, "error", None) for each in (yes, no))
        nothing = unsure[0].noise.rounding(0 * chosen, 0 * chosen)
        error = np.where(chosen, *(nothing if each is None else each for each in errors))
        return Uncertain(unsure[0].noise, value, error)

    def sum(self, z: Number) -> Number:
        return z.row_sums() if isinstance(z, Uncertain) else FLOATS.sum(z)

    def largest(self, z: Number) -> Number:
        return FLOATS.largest(plain(z))


class Counting(UncertainMaths):
    """For forms that spell out their own differences."""

    def units(self, name: str, value: Number) -> Number:
        return 1.2 * abs(value)  # one unit in the last place, which is between u and 2u

    def approximated(self, value: Uncertain, units: Any) -> Uncertain:
        """By a rational function, whose error is absolute, and twice as large near ±1."""
        return value.with_rounding(units * (1 + abs(value.value)))

    def worst(self, forms: list[Uncertain]) -> Uncertain:
        """One number, with the largest error of any form that is finite."""
        errors = np.nan_to_num([form.error for form in forms], posinf=0)
        errors = np.where(np.isfinite([form.value for form in forms]), errors, 0)
        finite = (np.where(np.isfinite(form.value), form.value, np.nan) for form in forms)
        return Uncertain(forms[0].noise, np.fmax.reduce(list(finite)), errors.max(axis=0))


UNCERTAIN = UncertainMaths()
