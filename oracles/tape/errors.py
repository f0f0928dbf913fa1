"""Each primitive's rounding, and carrying it along a tape.

The tape is one way to compute a function, and a sound kernel may take another. So a step's
rounding is that of the loosest sound way: an addition rounds at the size of its terms, as if a
factor had been multiplied into them, and a product of differences rounds as if multiplied out,
as in a one-pass variance.
"""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array, to_bits
from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.rounding.activations import activation_spreads
from backcheck.oracles.rounding.counting import library_spread
from backcheck.oracles.rounding.noise import Probes, Thorough, Variances, finite_or_zero
from backcheck.oracles.tape.linear import Values, carried, slope_at
from backcheck.oracles.tape.step import EVALUATE, FUNCTIONS, Role, Step

Watch = Callable[[Step, list[Any]], None]  # sees each step with its arguments' errors

_OPAQUE = 3.0  # the spread of a framework's own step, in u times the typical size of its result
_SATURATING = ("erf", "tanh", "tanh′", "sigmoid", "sigmoid′", "softplus", "softplus′")
_SAMPLES = 4  # changes of an opaque step's arguments, from which a variance is estimated


class Roundings:
    """The variance of each step's own rounding."""

    def __init__(self, values: Values, last_forward: int) -> None:
        self.values, self.last_forward = values, last_forward
        self._expanded: dict[Step, Array | None] = {}
        self._sums: dict[tuple[Step, bool], Array] = {}  # slow to find, and small

    def of(self, step: Step, noise: Variances) -> Any:
        """None if the step is exact."""
        if step.op in ("sum", "matmul", "scatter"):
            key = step, isinstance(noise, Thorough)
            if key not in self._sums:
                self._sums[key] = self._of_sum(step, noise)
            return self._sums[key]
        if step.op == "constant" and step.param is not None:
            units, absolute = step.param
            return np.square(units * noise.u + absolute)
        squares = self._squared_units(step, noise)
        if squares is None:
            return None
        # A table that the plain version makes for itself is as exact as the dtype that it chose.
        own_dtype = step.role is Role.FIXED and step.dtype and step.op != "constant"
        squares *= FORMATS[step.dtype or ""].u ** 2 + 2.0**-106 if own_dtype else noise.u2
        return squares

    def _squared_units(self, step: Step, noise: Variances) -> Any:
        """A new array."""
        value = self.values[step]
        if step.role is Role.DATA and step.op in ("add", "scale") and self._is_whole(step):
            return None  # as in an index that is made from a floor
        match step.op:
            case "input":
                return np.square(value) if noise.input_u2 else None
            case "constant":
                return _of_constant(value, noise)
            case "add":
                return self._of_add(step) + self._carried_through_product(step, noise)
            case "scale" if math.frexp(step.param)[0] in (0.5, -0.5, 0):  # it may only underflow
                return np.zeros(value.shape) if noise.tiny and abs(step.param) < 1 else None
            case "scale":
                return np.square(value) * (1 if step.param.is_integer() else 2)
            case "multiply" | "power":
                expanded = self.expanded(step)
                squares = np.square(value if expanded is None else expanded)
                return squares if step.op == "multiply" or step.param == 2 else 2 * squares
            case "function":
                return np.square(self._of_function(step, noise))
            case "opaque":
                if (step, False) not in self._sums:
                    self._sums[step, False] = _of_opaque(step, self.values)
                return self._sums[step, False] + noise.tiny**2  # its terms may be subnormal
        return None

    def _is_whole(self, step: Step) -> bool:
        """Whether it and its arguments are whole numbers that every dtype holds."""
        arrays = (self.values[each] for each in (step, *step.args))
        is_whole = step.op == "add" or step.param.is_integer()
        return is_whole and all((np.clip(np.rint(x), -256, 256) == x).all() for x in arrays)

    def _of_add(self, step: Step) -> Array:
        terms = [self.values[arg] for arg in step.args]
        squares: Array = sum(map(np.square, terms[1:]), np.square(terms[0]))
        if len(terms) == 2 and not any(arg.op in ("scatter", "select") for arg in step.args):
            return squares
        additions = np.maximum(sum(np.asarray(term != 0, int) for term in terms) - 1, 0)
        later = np.maximum(additions - 1, 0) / 2 * (squares + np.square(self.values[step]))
        return np.asarray(np.minimum(additions, 1) * squares + later)

    def _carried_through_product(self, step: Step, noise: Variances) -> Any:
        """A product's sum may start from what is added to it, such as a bias."""
        for arg, other in (step.args, step.args[::-1]) if len(step.args) == 2 else ():
            while arg.op in ("reshape", "permute"):
                [arg] = arg.args
            if arg.op == "matmul":
                share = noise.sum_u2 / noise.u2 * arg.args[0].shape[-1]
                return share * np.square(self.values[other])
        return 0

    def _of_function(self, step: Step, noise: Variances) -> Any:
        z, y, name = self.values[step.args[0]], self.values[step], step.param.removesuffix("′")
        approximate = noise.precision.absolute / noise.u
        if f"{name}′" in FUNCTIONS:
            value, slope = activation_spreads(name, z, y, y)
            return slope + 1.5 * approximate if name != step.param else value + approximate
        if name == "exp":  # as 2^(z · log₂ e), which rounds the exponent
            return y * (library_spread(name, 1) + abs(z)) + approximate
        return library_spread(name, y) + approximate

    def _of_sum(self, step: Step, noise: Variances) -> Array:
        total, a = self.values[step], self.values[step.args[0]]
        if step.op == "matmul":
            return noise.dot_variance(a, self.values[step.args[1]], total)
        if step.op == "scatter":
            counts, squares = (EVALUATE["scatter"](step.param, x) for x in (a != 0, np.square(a)))
            return noise.scatter_variance(counts, squares, total)
        if (expanded := self.expanded(step)) is not None:
            total, a = expanded, self._operand(step.args[0])
        return noise.sum_variance(a, step.param, total)

    def expanded(self, step: Step) -> Array | None:
        """A step's size if the products of differences that led to it were multiplied out."""
        if step.serial > self.last_forward:
            return None
        if step not in self._expanded:
            self._expanded[step] = self._expand(step)
        return self._expanded[step]

    def _expand(self, step: Step) -> Array | None:
        args = step.args * 2 if (step.op, step.param) == ("power", 2) else step.args
        if step.op in ("multiply", "power") and len(args) == 2:
            a, b = map(self._uncancelled, args)
            return None if a is None or b is None else a * b
        if step.op not in ("sum", "scale", "reshape", "add"):
            return None
        if step.op == "add" and step.args[-1].role is not Role.FIXED:  # only an epsilon
            return None
        if self._expanded.get(args[0]) is None and self.expanded(args[0]) is None:
            return None
        return np.asarray(EVALUATE[step.op](step.param, *map(self._operand, args)))

    def _operand(self, step: Step) -> Array:
        expanded = self._expanded.get(step)
        return self.values[step] if expanded is None else expanded

    def _uncancelled(self, step: Step) -> Array | None:
        if step.op != "add" or len(step.args) != 2:
            return None
        a, b = (self.values[arg] for arg in step.args)
        size: Array = np.copysign(np.sqrt(a * a + b * b), a)
        return size


def _of_opaque(step: Step, values: Values) -> Array:
    """It may cancel inside, and the framework's own error in float32 shows by how much."""
    squares = np.zeros(step.shape)
    for n in range(_SAMPLES):
        narrow = [np.asarray(values[arg] * (1 + n * 2.0**-20), np.float32) for arg in step.args]
        with suppress(Misuse):  # it has no form in float32
            error = step.param(*narrow) - step.param(*(each.astype(float) for each in narrow))
            squares = squares + np.square(finite_or_zero(error) * 2.0**24)
    squares = np.maximum(squares, _OPAQUE**2 * np.square(values[step]))
    return np.asarray(squares + np.mean(squares))


def _of_constant(value: Array, noise: Variances) -> Array | None:
    exact = to_bits(value, max(1, round(-math.log2(noise.precision.u)))) == value
    return None if exact.all() else np.where(exact, 0, np.square(value))


def propagate(
    steps: Sequence[Step],
    roundings: Roundings,
    noise: Variances,
    wanted: Collection[Step],
    watch: Watch | None = None,
    rough: bool = False,
) -> dict[Step, Any]:
    """The errors of the wanted steps. A `rough` tape has entries that are not finite."""
    values, errors = roundings.values, dict[Step, Any]()
    last_use = {arg: step for step in steps for arg in step.args}
    for step in steps:
        given = [errors[arg] for arg in step.args]
        if watch:
            watch(step, given)
        error = _carried(step, values, given, noise)
        if (variance := roundings.of(step, noise)) is not None:
            own = noise.draw(values[step], variance)
            error = own if error is None else own + error
        if rough and error is not None:  # such an entry is a mask's, or is never used
            error = finite_or_zero(error)
        errors[step] = error
        for arg in step.args:
            if last_use[arg] is step and arg not in wanted:
                errors.pop(arg, None)
    return errors


def _carried(step: Step, values: Values, errors: list[Any], noise: Variances) -> Any:
    if step.op == "opaque":
        return _through_opaque(step, values, errors, noise)
    if not isinstance(noise, Probes) or all(error is None for error in errors):
        return carried(step, values, errors, noise.gain)
    if step.op in ("power", "function"):  # an error of 16 bits reaches where the slope is another
        z = values[step.args[0]]
        slope = slope_at(step, z, values[step])
        points = _within(step, z, 2 * noise.spread(errors[0]))
        steepest = np.fmax.reduce([abs(slope), *(abs(slope_at(step, each)) for each in points)])
        return np.copysign(steepest, slope) * errors[0]
    error = carried(step, values, errors, noise.gain)
    if step.op in ("multiply", "matmul"):
        return noise.crossed(
            error, errors[0], errors[1], np.multiply if step.op == "multiply" else np.matmul
        )
    return error


def _within(step: Step, z: Array, reach: Array) -> list[Array]:
    """Where its slope may be steepest. A long reach could step over the peak."""
    ends = [z + np.minimum(reach, 8), z - np.minimum(reach, 8)]
    if step.param not in _SATURATING or not (reach > 1).any():
        return ends
    return [*ends, *(np.clip(peak, z - reach, z + reach) for peak in (0, 1, -1))]


def _through_opaque(step: Step, values: Values, errors: list[Any], noise: Variances) -> Array:
    """A sound step is exact on arguments that are rounded once more."""
    if isinstance(noise, Probes):
        own = [noise.rounding(values[arg], values[arg]) for arg in step.args]
        changes = [a if b is None else a + b for a, b in zip(own, errors)]
        return moved_by(step, values, changes)
    own = [noise.u2 * np.square(values[arg]) for arg in step.args]
    spreads = [np.sqrt(a if b is None else a + b) for a, b in zip(own, errors)]
    return sampled_variance(step, values, spreads)


def sampled_variance(step: Step, values: Values, spreads: Sequence[Array]) -> Array:
    rng = np.random.default_rng(0)
    changes = [spread * rng.choice([-1, 1], (_SAMPLES, *spread.shape)) for spread in spreads]
    variance: Array = np.mean(np.square(moved_by(step, values, changes)), axis=0)
    return variance


def moved_by(step: Step, values: Values, changes: Sequence[Array]) -> Array:
    """An opaque step's change for each of a stack of its arguments' changes, by differences."""
    args = [values[arg] for arg in step.args]
    relative = (
        abs(c).max(initial=0) / (abs(a).max(initial=0) + 1e-300) for a, c in zip(args, changes)
    )
    scale = max(4, 1e-7 / max(*relative, 1e-300))  # far enough to cross a kink that rounding could
    nudged = ([a + scale * c for a, c in zip(args, change)] for change in zip(*changes))
    return np.nan_to_num([(step.param(*each) - values[step]) / scale for each in nudged])
