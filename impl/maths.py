"""The operations that the table of functions is written in, so that it runs on any number type.

Each takes one number or an array of them, whose last axis runs over a layer's units.
"""

from collections.abc import Callable
from math import erfc
from typing import Any

import numpy as np

Number = Any

ELEMENTARY = (
    *("exp", "expm1", "log", "log1p", "sqrt", "erfc"),
    *("sin", "cos", "atan", "sinh", "cosh", "tanh"),
)


class Maths:
    """NumPy's operations. A subclass replaces those that its number type needs."""

    exp: Callable[[Number], Number]
    expm1: Callable[[Number], Number]
    log: Callable[[Number], Number]
    log1p: Callable[[Number], Number]
    sqrt: Callable[[Number], Number]
    erfc: Callable[[Number], Number]
    sin: Callable[[Number], Number]
    cos: Callable[[Number], Number]
    atan: Callable[[Number], Number]
    sinh: Callable[[Number], Number]
    cosh: Callable[[Number], Number]
    tanh: Callable[[Number], Number]
    pi: Number = np.pi

    def __init__(self) -> None:
        for name in ELEMENTARY:
            setattr(self, name, self.elementary(name))

    def elementary(self, name: str) -> Callable[[Number], Number]:
        function: Callable[[Number], Number] = _erfc if name == "erfc" else getattr(np, name)
        return function

    def number(self, value: float) -> Number:
        return np.float64(value)

    def constant(self, z: Number) -> Number:
        """`z`, as a number that depends on nothing."""
        return z

    def if_positive(self, test: Number, yes: Number, no: Number) -> Number:
        chosen: Any = np.where(test > 0, yes, no)
        return chosen[()]

    def step(self, test: Number) -> Number:
        return self.if_positive(test, self.number(1), self.number(0))

    def max(self, a: Number, b: Number) -> Number:
        return self.if_positive(a - b, a, b)

    def min(self, a: Number, b: Number) -> Number:
        return self.if_positive(a - b, b, a)

    def activation(self, f: Any, z: Number) -> Number:
        """One of the table's activations, where a formula names it."""
        return f.value(self, z, None)

    def slope(self, f: Any, z: Number) -> Number:
        return f.prime(self, z, None)

    def sum(self, z: Number) -> Number:
        return z.sum(axis=-1, keepdims=True)

    def largest(self, z: Number) -> Number:
        """The shift that keeps a softmax from overflowing. It cancels, so it is a constant."""
        return z.max(axis=-1, keepdims=True)


class Scalars(Maths):
    """Python objects as numbers: `Scalars(math, Fraction)`, `Scalars(mpmath, mpmath.mpf)`."""

    def __init__(self, library: Any, number: Callable[[float], Number]) -> None:
        self.library, self.convert, self.pi = library, number, library.pi
        super().__init__()

    def elementary(self, name: str) -> Callable[[Number], Number]:
        function: Callable[[Number], Number] = np.frompyfunc(getattr(self.library, name), 1, 1)
        return function

    def number(self, value: float) -> Number:
        return self.convert(value)

    def if_positive(self, test: Number, yes: Number, no: Number) -> Number:
        return _choose(test, yes, no)


_choose = np.frompyfunc(lambda test, yes, no: yes if test > 0 else no, 3, 1)


def _erfc(z: Number) -> Number:
    # NumPy has none, and importing SciPy for it would double the time of a whole check.
    return np.fromiter(map(erfc, np.ravel(z).tolist()), float).reshape(np.shape(z))[()]


class _Floats(Maths):
    def max(self, a: Number, b: Number) -> Number:
        return np.maximum(a, b)

    def min(self, a: Number, b: Number) -> Number:
        return np.minimum(a, b)

    def step(self, test: Number) -> Number:
        return np.heaviside(test, 0.0)


FLOATS: Maths = _Floats()
