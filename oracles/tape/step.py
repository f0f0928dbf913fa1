"""A step of a tape, which acts like a float64 array that remembers how it was made.

Each primitive has its value here, its backward rule in `backward`, and its rounding in `errors`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.maths import FLOATS
from backcheck.impl.table import ACTIVATIONS, Bound

Shape = tuple[int, ...]


class Role(IntEnum):
    FIXED = 0  # it depends on no input
    DATA = 1  # only on inputs that have no gradient
    VARIES = 2


class Origin(NamedTuple):
    """Where a step was written."""

    where: str  # "model.py:12", or a built-in's label
    source: str = ""  # the line, or the equation
    call: str = ""  # the framework's name for the operation
    module: str = ""  # the submodule that was running
    site: int = 0  # tells apart the calls on one line


# The origin of the steps now being made, and the dtype that the plain version has there.
_PLACE: ContextVar[tuple[Origin | None, str | None]] = ContextVar("place", default=(None, None))
_SERIALS = count()


@contextmanager
def written_at(origin: Origin | None, dtype: str | None = None) -> Iterator[None]:
    token = _PLACE.set((origin, dtype))
    try:
        yield
    finally:
        _PLACE.reset(token)


class Step:
    __slots__ = ("args", "dtype", "op", "origin", "param", "role", "serial", "value")
    __array_ufunc__ = None  # so that `array * step` comes here

    def __init__(self, op: str, args: Sequence["Step"], param: Any, value: Any, role: Role) -> None:
        self.op, self.args, self.param, self.role = op, tuple(args), param, role
        self.value: Array = np.asarray(value)
        self.origin, self.dtype = _PLACE.get()
        self.serial = next(_SERIALS)

    def __getstate__(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.__slots__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for key, value in (state | {"serial": next(_SERIALS)}).items():
            setattr(self, key, value)

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def size(self) -> int:
        return self.value.size

    def __add__(self, other: Any) -> "Step":
        return self if _is(other, 0) else apply("add", *aligned(self, other), param=(1, 1))

    def __sub__(self, other: Any) -> "Step":
        return self if _is(other, 0) else apply("add", *aligned(self, other), param=(1, -1))

    def __rsub__(self, other: Any) -> "Step":
        return apply("add", *aligned(other, self), param=(1, -1))

    def __neg__(self) -> "Step":
        return self * -1

    def __mul__(self, other: Any) -> "Step":
        if isinstance(other, int | float):
            return self if other == 1 else apply("scale", self, param=float(other))
        return self**2 if other is self else apply("multiply", *aligned(self, other))

    def __truediv__(self, other: Any) -> "Step":
        if isinstance(other, int | float):
            return self * (1 / other if other else math.inf)
        return self * lift(other) ** -1

    def __rtruediv__(self, other: Any) -> "Step":
        return self**-1 * (other if isinstance(other, int | float) else lift(other))

    def __pow__(self, power: Any) -> "Step":
        if isinstance(power, Step) and power.role is Role.FIXED and power.size == 1:
            power = power.value.item()
        if not isinstance(power, int | float):
            return (self.call("log") * lift(power)).call("exp")
        if power == -1 and (z := self.exponent_beside_one()):
            return (-z).call("sigmoid")
        if power in (0, 1):
            return self if power else constant(np.ones(self.shape))
        return apply("power", self, param=float(power))

    def __rpow__(self, base: Any) -> "Step":
        return (
            (self * math.log(base)).call("exp")
            if isinstance(base, int | float)
            else lift(base) ** self
        )

    def __matmul__(self, other: Any) -> "Step":
        b = lift(other)
        if b.ndim == 1:
            return (self @ b.reshape(-1, 1)).reshape(*self.shape[:-1])
        if self.ndim == 1:
            return (self.reshape(1, -1) @ b).reshape(*b.shape[:-2], b.shape[-1])
        if b.ndim == 2 < self.ndim:  # one product, so that its gradient is one sum
            rows = self.reshape(math.prod(self.shape[:-1]), self.shape[-1])
            return (rows @ b).reshape(*self.shape[:-1], b.shape[-1])
        return apply("matmul", *aligned(self, b))

    def __rmatmul__(self, other: Any) -> "Step":
        return lift(other) @ self

    def __abs__(self) -> "Step":
        return select(self.is_positive(), self, -self)

    def __getitem__(self, index: Any) -> "Step":
        return self.take(self.positions()[index])

    __radd__ = __add__
    __rmul__ = __mul__

    def call(self, name: str) -> "Step":
        """A function of each entry. One that is spelt out gets the model of its usual name."""
        if name == "log" and (z := self.exponent_beside_one()):
            return z.call("softplus")
        if name == "log1p" and (self.op, self.param) == ("function", "exp"):
            return self.args[0].call("softplus")
        return apply("function", self, param=name)

    def exponent_beside_one(self) -> "Step | None":
        """The z of 1 + exp(z)."""
        if self.op != "add" or self.param != (1, 1):
            return None
        for one, other in (self.args, self.args[::-1]):
            is_one = one.role is Role.FIXED and one.size == 1 and one.value.item() == 1
            if is_one and other.op == "function" and other.param == "exp":
                return other.args[0]
        return None

    def is_positive(self, or_zero: bool = False, blurred: bool = False) -> "Step":
        """1 or 0. A `blurred` test may be made on a number near 1, which loses a tiny one."""
        return apply("positive", self, param=(or_zero, blurred))

    def stopped(self) -> "Step":
        """The same numbers, treated as a constant."""
        return apply("stop", self) if self.role is Role.VARIES else self

    def reshape(self, *shape: int) -> "Step":
        shape = np.broadcast_to(0, self.shape).reshape(shape).shape if -1 in shape else shape
        return self if shape == self.shape else apply("reshape", self, param=shape)

    def permute(self, *order: int) -> "Step":
        order = tuple(axis % self.ndim for axis in order)
        return self if order == tuple(range(self.ndim)) else apply("permute", self, param=order)

    def swap(self, a: int = -1, b: int = -2) -> "Step":
        order = list(range(self.ndim))
        order[a], order[b] = order[b], order[a]
        return self.permute(*order)

    def expand(self, *shape: int) -> "Step":
        ranked = self.with_rank(len(shape))
        return ranked if ranked.shape == shape else apply("expand", ranked, param=shape)

    def with_rank(self, rank: int) -> "Step":
        return self.reshape(*[1] * (rank - self.ndim), *self.shape) if rank > self.ndim else self

    def positions(self) -> Array:
        """Each entry's own number. Move these as the entries should move, and `take` them."""
        return np.arange(self.size).reshape(self.shape)

    def take(self, positions: Any) -> "Step":
        return apply("take", self, param=np.asarray(positions))

    def scatter(self, positions: Array, shape: Shape) -> "Step":
        """Zeros of the shape, with each entry added at its position."""
        return apply("scatter", self, param=(positions, shape))

    def axes(self, axis: Any) -> tuple[int, ...]:
        axes = range(self.ndim) if axis is None else np.atleast_1d(axis).tolist()
        return tuple(sorted(each % self.ndim for each in axes)) if self.ndim else ()

    def sum(self, axis: Any = None, keepdims: bool = False) -> "Step":
        return self._reduced("sum", self.axes(axis), keepdims)

    def max(self, axis: Any = None, keepdims: bool = False) -> "Step":
        return self._reduced("max", self.axes(axis), keepdims)

    def mean(self, axis: Any = None, keepdims: bool = False) -> "Step":
        return self.sum(axis, keepdims) / math.prod(self.shape[each] for each in self.axes(axis))

    def _reduced(self, op: str, axes: tuple[int, ...], keepdims: bool) -> "Step":
        kept = apply(op, self, param=axes) if any(self.shape[a] != 1 for a in axes) else self
        return kept if keepdims else kept.reshape(*np.delete(self.shape, axes).astype(int).tolist())


def _is(value: Any, number: int) -> bool:
    return isinstance(value, int | float) and value == number


def constant(value: Any, doubt: tuple[Any, Any] | None = None) -> Step:
    """`doubt` is an estimate's own error: some of it in rounding units, and some absolute."""
    return Step("constant", (), doubt, np.asarray(value, float), Role.FIXED)


def variable(name: Any, value: Any, varies: bool = True) -> Step:
    return Step("input", (), name, np.asarray(value, float), Role.VARIES if varies else Role.DATA)


def lift(value: Any) -> Step:
    return value if isinstance(value, Step) else constant(value)


def aligned(*values: Any) -> list[Step]:
    steps = list(map(lift, values))
    rank = max(step.ndim for step in steps)
    return [step.with_rank(rank) for step in steps]


def select(mask: Any, yes: Any, no: Any) -> Step:
    return apply("select", *aligned(mask, yes, no))


def join(steps: Sequence[Any], axis: int = 0) -> Step:
    lifted = list(map(lift, steps))
    return lifted[0] if len(lifted) == 1 else apply("join", *lifted, param=axis % lifted[0].ndim)


def apply(op: str, *args: Step, param: Any = None) -> Step:
    role = max(step.role for step in args)
    if op in WITHOUT_GRADIENT:
        role = min(role, Role.DATA)
    return Step(op, args, param, EVALUATE[op](param, *(step.value for step in args)), role)


def _add(signs: Sequence[int], total: Array, *terms: Array) -> Array:
    for sign, term in zip(signs[1:], terms):
        total = total + term if sign > 0 else total - term
    return total


def _multiply(absorbing: bool | None, a: Array, b: Array) -> Array:
    """An `absorbing` zero gives zero even with a NaN, as from a branch that was not taken."""
    product: Array = a * b
    return np.where(a == 0, 0, product) if absorbing and np.isnan(np.sum(product)) else product


def _power(power: float, x: Array) -> Array:
    # NumPy is quick only for the powers 2, ½ and −1.
    if power in (-0.5, -1.5, -2, 3):
        return (
            x * x * x
            if power == 3
            else 1 / (x * x if power == -2 else x ** (-power - 0.5) * x**0.5)
        )
    return x**power


def _select(param: None, mask: Array, yes: Array, no: Array) -> Array:
    chosen: Array = np.where(mask > 0, yes, no)
    if (between := (mask > 0) & (mask < 1)).any():  # on a kink
        return np.where(between, mask * yes + (1 - mask) * no, chosen)
    return chosen


def _scatter(param: tuple[Array, Shape], a: Array) -> Array:
    positions, shape = param
    sums = np.bincount(positions.ravel(), a.ravel(), math.prod(shape))
    return sums.astype(float, copy=False).reshape(shape)  # of no entries, they are whole numbers


def _shares(axes: tuple[int, ...], x: Array) -> Array:
    top = x == x.max(axes, keepdims=True)
    shares: Array = top / top.sum(axes, keepdims=True)
    return shares


def _erf(z: Array) -> Array:
    return np.fromiter(map(math.erf, z.ravel().tolist()), float).reshape(z.shape)


_MODELLED = {name: Bound(ACTIVATIONS[name], FLOATS) for name in ("sigmoid", "tanh", "softplus")}
_ELEMENTARY = ("exp", "expm1", "log", "log1p", "sin", "cos", "atan", "sinh", "cosh")
FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(FLOATS, name) for name in _ELEMENTARY},
    "erf": _erf,
    **_MODELLED,
    **{f"{name}′": f.prime for name, f in _MODELLED.items()},
}

EVALUATE: dict[str, Callable[..., Any]] = {
    "reshape": lambda shape, a: a.reshape(shape),
    "permute": lambda order, a: a.transpose(order),
    "expand": lambda shape, a: np.broadcast_to(a, shape),
    "take": lambda positions, a: a.ravel()[positions],
    "join": lambda axis, *arrays: np.concatenate(arrays, axis),
    "stop": lambda _, a: a,
    "scatter": _scatter,
    "sum": lambda axes, a: a.sum(axes, keepdims=True),
    "max": lambda axes, a: a.max(axes, keepdims=True),
    "shares": _shares,  # of a maximum's gradient, among the entries that it was taken of
    "matmul": lambda _, a, b: a @ b,
    "add": _add,
    "scale": lambda factor, a: a * factor,
    "multiply": _multiply,
    "power": _power,
    "function": lambda name, z: FUNCTIONS[name](z),
    "positive": lambda param, z: np.asarray(z >= 0 if param[0] else z > 0, float),
    "select": _select,
    "opaque": lambda function, *arrays: function(*arrays),  # one of a framework's own
}
MOVES = ("reshape", "permute", "expand", "take", "join", "stop")
WITHOUT_GRADIENT = ("stop", "shares", "positive")


def ordered(roots: Iterable[Step]) -> list[Step]:
    """Every step that the roots depend on, each after its arguments."""
    seen, waiting = set(), list(roots)
    while waiting:
        if (step := waiting.pop()) not in seen:
            seen.add(step)
            waiting += step.args
    return sorted(seen, key=lambda step: step.serial)


def replayed(steps: Sequence[Step], given: dict[Step, Array]) -> dict[Step, Array]:
    """Each step's value, where some are given in place of their own."""
    values, changed = {}, set(given)
    for step in steps:
        if step in given or changed.isdisjoint(step.args):
            values[step] = given.get(step, step.value)
        else:
            changed.add(step)
            values[step] = np.asarray(EVALUATE[step.op](step.param, *map(values.get, step.args)))
    return values


@dataclass
class Tape:
    """A forward pass on one case."""

    inputs: dict[str, Step]
    outputs: list[Step]
    # Tests that the function's course depended on, such as an index or a branch.
    decisions: list[Step] = field(default_factory=list)
    random: bool = False  # whether it drew from the framework's generator
    coarsest: str = "float64"  # of the dtypes that the plain version used
    estimated: bool = False  # whether its derivatives come from finite differences
    together: "Tape | None" = None  # then the same again, with equal entries moved as one

    def steps(self) -> list[Step]:
        return ordered([*self.inputs.values(), *self.outputs, *self.decisions])

    def __getstate__(self) -> tuple[list[Step], dict[str, Any]]:
        return self.steps(), vars(self)  # in order, so that pickling does not recurse

    def __setstate__(self, state: tuple[list[Step], dict[str, Any]]) -> None:
        vars(self).update(state[1])
