"""Functions of steps, which the recorders and the built-in operations share."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array, rounded
from backcheck.impl.maths import Maths
from backcheck.impl.table import SELU_ALPHA, SELU_SCALE
from backcheck.oracles.tape.step import Role, Step, constant, join, lift, select


class Decided(NamedTuple):
    """A result, such as an index, that holds only while some tests keep their outcomes."""

    tests: Callable[[], Step]
    step: Any = None


def greater(a: Any, b: Any, or_equal: bool = False) -> Step:
    left, right = lift(a), lift(b)
    for bound, other, sign in ((right, left, 1), (left, right, -1)):
        if bound.role is Role.FIXED and bound.size == 1 and not bound.value.any():
            return (other * sign).with_rank(bound.ndim).is_positive(or_equal)
    return (left - right).is_positive(or_equal)


def maximum(a: Any, b: Any) -> Step:
    return select(greater(a, b), a, b)


def minimum(a: Any, b: Any) -> Step:
    return select(greater(a, b), b, a)


def clip(x: Step, low: Any = None, high: Any = None) -> Step:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def sign(x: Step) -> Step:
    return x.is_positive() - (-x).is_positive()


def floor(x: Step) -> Step:
    nearest = np.rint(x.value)
    # Not by `greater`, which would make a threshold of each whole number.
    return (x + lift(-nearest)).is_positive(or_zero=True) + (nearest - 1)


def rint(x: Step) -> Step:
    """A half may go either way."""
    return floor(x + 0.5) + (np.rint(x.value) - np.floor(x.value + 0.5))


def trunc(x: Step) -> Step:
    return select(x.value < 0, -floor(-x), floor(x))


def elu(z: Step, alpha: float) -> Step:
    negative = z - select(z.value > 0, z, 0).stopped()  # or the unused side would overflow
    return select(z.is_positive(blurred=True), z, alpha * negative.call("expm1"))


def gelu_tanh(z: Step) -> Step:
    return z * (1 + (math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)).call("tanh")) / 2


def shift_of(x: Step, axis: Any) -> Step:
    """The maximum, which keeps an exponential from overflowing, and cancels."""
    top = x.stopped().max(axis, keepdims=True)
    return top if np.isfinite(top.value).all() else select(np.isfinite(top.value), top, 0)


def logsumexp(x: Step, axis: Any) -> Step:
    shift = shift_of(x, axis)
    return shift + (x - shift).call("exp").sum(axis, keepdims=True).call("log")


def log_softmax(x: Step, axis: Any = -1) -> Step:
    return x - logsumexp(x, axis)


def softmax(x: Step, axis: Any = -1, safe: bool = False) -> Step:
    """A `safe` one gives zeros for a row that is all −∞."""
    powers = (x - shift_of(x, axis)).call("exp")
    total = powers.sum(axis, keepdims=True)
    return powers / (select(total.value > 0, total, 1) if safe and not total.value.all() else total)


def variance(x: Step, axis: Any, correction: float = 0, keepdims: bool = True) -> Step:
    n = math.prod(x.shape[each] for each in x.axes(axis))
    return ((x - x.mean(axis, keepdims=True)) ** 2).sum(axis, keepdims) / (n - correction)


def standardised(x: Step, axis: Any, eps: float) -> tuple[Step, Step, Step]:
    """With the mean, and the reciprocal of the standard deviation."""
    mean = x.mean(axis, keepdims=True)
    centred = x - mean
    scale = ((centred**2).mean(axis, keepdims=True) + eps) ** -0.5
    return centred * scale, mean, scale


def affine(x: Step, weight: Step | None, bias: Step | None) -> Step:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def per_channel(vector: Step | None, rank: int) -> Step | None:
    return None if vector is None else vector.reshape(-1, *[1] * (rank - 2))


def norm(x: Step, power: float, axis: Any, keepdims: bool) -> Step:
    if power == math.inf:
        return abs(x).max(axis, keepdims)
    return ((x if power % 2 == 0 else abs(x)) ** power).sum(axis, keepdims) ** (1 / power)


def cumsum(x: Step, axis: int, reverse: bool = False) -> Step:
    ones = np.tri(x.shape[axis])
    return (x.swap(axis, -1) @ (ones if reverse else ones.T)).swap(axis, -1)


def stack(steps: Sequence[Any], axis: int = 0) -> Step:
    lifted = list(map(lift, steps))
    return join([step.reshape(*np.expand_dims(step.value, axis).shape) for step in lifted], axis)


def moved(steps: Sequence[Step], move: Callable[..., Any]) -> Step:
    """What a function that only copies entries makes of the steps. It may fill in zeros."""
    starts = np.cumsum([1, *(step.size for step in steps)])
    positions = move(*(step.positions() + start for step, start in zip(steps, starts)))
    return taken(steps, np.asarray(positions))


def taken(steps: Sequence[Step], positions: Array) -> Step:
    """Counted from 1 through all of the steps. Position 0 holds a zero."""
    if len(steps) == 1 and positions.all():
        return steps[0].take(positions - 1)
    return join([np.zeros(1), *(step.reshape(step.size) for step in steps)]).take(positions)


def written(x: Step, positions: Array, new: Any) -> Step:
    """`x`, with the entries at the positions replaced."""
    new, source = lift(new).expand(*positions.shape), x.positions()
    source.flat[positions.ravel()] = x.size + np.arange(new.size)
    return join([x.reshape(x.size), new.reshape(new.size)]).take(source)


def added_at(x: Step, positions: Array, new: Any) -> Step:
    return x + lift(new).expand(*positions.shape).scatter(positions, x.shape)


def padded(x: Step, pads: Any, fill: float) -> Step:
    positions = np.pad(x.positions(), pads, constant_values=x.size)
    return join([x.reshape(x.size), [fill]]).take(positions)


def stored_in(x: Step, dtype: str) -> Step:
    """The tape is in float64 throughout, so a cast rounds only a table of the function's own."""
    if x.role is not Role.FIXED or dtype not in FORMATS:
        return x
    lost = np.nan_to_num(abs(rounded(x.value, dtype) - x.value), posinf=0)
    return x + constant(np.zeros(x.shape), (0, lost)) if lost.any() else x


def windows(
    x: Step,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[Any],
    dilation: Sequence[int],
    fill: float = 0,
) -> Step:
    """Over the last axes: the result has an axis for each, and then one along a window."""
    k = len(size)
    pads = [(0, 0)] * (x.ndim - k) + [np.broadcast_to(p, 2).tolist() for p in padding]
    padded = np.pad(x.positions(), pads, constant_values=x.size)
    spans = [(n - 1) * d + 1 for n, d in zip(size, dilation)]
    view: Any = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(-k, 0)))
    view = view[..., *(slice(None, None, step) for step in (*stride, *dilation))]
    source = join([x.reshape(x.size), [fill]]) if padded.size > x.size else x
    return source.take(view.reshape(*view.shape[:-k], -1))


def average_pool(x: Step, size: Any, stride: Any, padding: Any, count_padding: bool) -> Step:
    ones = (1,) * len(size)
    total = windows(x, size, stride, padding, ones).sum(-1)
    if count_padding:
        return total / math.prod(size)
    inside = windows(constant(np.ones(x.shape[-len(size) :])), size, stride, padding, ones)
    return total * constant(1 / inside.value.sum(-1))


def embedding(weight: Step, indices: Array, padding_index: int | None) -> Step:
    rows = weight[indices]
    if padding_index is None:
        return rows
    return select((indices != padding_index % weight.shape[0])[..., None], rows, rows.stopped())


def convolution(
    x: Step, weight: Step, stride: Any, padding: Any, dilation: Any, groups: int
) -> Step:
    patches = windows(x, weight.shape[2:], stride, padding, dilation)
    n, c, *places, k = patches.shape
    rows = patches.reshape(n, groups, c // groups, -1, k).permute(1, 0, 3, 2, 4)
    rows = rows.reshape(groups, -1, c // groups * k)
    out = rows @ weight.reshape(groups, -1, c // groups * k).swap()
    return out.reshape(groups, n, -1, out.shape[-1]).permute(1, 0, 3, 2).reshape(n, -1, *places)


def einsum(inputs: Sequence[Sequence[Any]], output: Sequence[Any], *operands: Step) -> Step:
    """Each operand's axes have labels, and so have the result's."""
    terms = [_diagonal(list(labels), x) for labels, x in zip(inputs, operands)]
    labels, x = terms[0]
    for n, (others, y) in enumerate(terms[1:], 2):
        later = {*output, *(label for each, _ in terms[n:] for label in each)}
        labels, x = _contracted(labels, x, others, y, later)
    x = x.sum([i for i, label in enumerate(labels) if label not in output])
    labels = [label for label in labels if label in output]
    return x.permute(*map(labels.index, output))


def _diagonal(labels: list[Any], x: Step) -> tuple[list[Any], Step]:
    if len(once := list(dict.fromkeys(labels))) == len(labels):
        return labels, x
    return once, x.take(np.einsum(x.positions(), list(map(once.index, labels)), range(len(once))))


def _contracted(
    left: list[Any], a: Step, right: list[Any], b: Step, later: set[Any]
) -> tuple[list[Any], Step]:
    sizes = dict(zip(left, a.shape)) | {
        k: n for k, n in zip(right, b.shape) if n > 1 or k not in left
    }
    batch = [label for label in left if label in right and label in later]
    summed = [label for label in left if label in right and label not in later]
    rows, columns = ([k for k in x if k not in batch + summed] for x in (left, right))

    def grouped(x: Step, labels: list[Any], *groups: list[Any]) -> Step:
        x = x.expand(*(sizes[label] for label in labels))
        x = x.permute(*(labels.index(label) for group in groups for label in group))
        return x.reshape(*(math.prod(sizes[label] for label in group) for group in groups))

    product = grouped(a, left, batch, rows, summed) @ grouped(b, right, batch, summed, columns)
    labels = batch + rows + columns
    return labels, product.reshape(*(sizes[label] for label in labels))


def einsum_text(equation: str, *operands: Step) -> Step:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    rank = max(x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands))

    def labels(term: str, leading: int) -> list[Any]:
        before, dots, after = term.partition("...")
        return [*before, *(range(-leading, 0) if dots else ()), *after]

    if not arrow:
        right = "..." + "".join(c for c in sorted(string.ascii_letters) if left.count(c) == 1)
    inputs = [
        labels(term, x.ndim - len(term.replace("...", ""))) for term, x in zip(terms, operands)
    ]
    return einsum(inputs, labels(right, rank), *operands)


# Each takes the argument and the parameter.
ACTIVATIONS: dict[str, Callable[[Step, Any], Step]] = {
    "identity": lambda z, p: z,
    "sigmoid": lambda z, p: z.call("sigmoid"),
    "tanh": lambda z, p: z.call("tanh"),
    "sin": lambda z, p: z.call("sin"),
    "exp": lambda z, p: z.call("exp"),
    "softplus": lambda z, p: z.call("softplus"),
    "softsign": lambda z, p: z / (1 + abs(z)),
    "silu": lambda z, p: z * z.call("sigmoid"),
    "mish": lambda z, p: z * z.call("softplus").call("tanh"),
    "gelu": lambda z, p: z * (1 + (z * math.sqrt(0.5)).call("erf")) / 2,
    "gelu_tanh": lambda z, p: gelu_tanh(z),
    "relu": lambda z, p: maximum(z, 0),
    "leaky_relu": lambda z, p: select(z.is_positive(), z, z * p),
    "elu": elu,
    "selu": lambda z, p: SELU_SCALE * elu(z, SELU_ALPHA),
    "relu6": lambda z, p: clip(z, 0, 6),
    "hard_tanh": lambda z, p: clip(z, -1, 1),
    "hard_sigmoid": lambda z, p: clip(z + 3, 0, 6) / 6,
    "softmax": lambda z, p: softmax(z),
    "log_softmax": lambda z, p: log_softmax(z),
}

# The functions of one argument that NumPy, PyTorch and JAX have under one name.
UNARY: dict[str, Callable[[Step], Step]] = {
    **{
        name: lambda x, name=name: x.call(name)
        for name in (
            "exp",
            "expm1",
            "log",
            "log1p",
            "sin",
            "cos",
            "atan",
            "sinh",
            "cosh",
            "tanh",
            "erf",
        )
    },
    "abs": abs,
    "neg": lambda x: -x,
    "sqrt": lambda x: x**0.5,
    "rsqrt": lambda x: x**-0.5,
    "square": lambda x: x**2,
    "reciprocal": lambda x: x**-1,
    "exp2": lambda x: 2**x,
    "log2": lambda x: x.call("log") / math.log(2),
    "log10": lambda x: x.call("log") / math.log(10),
    "tan": lambda x: x.call("sin") / x.call("cos"),
    "erfc": lambda x: 1 - x.call("erf"),
    "sigmoid": lambda x: x.call("sigmoid"),
    "sign": sign,
    "floor": floor,
    "ceil": lambda x: -floor(-x),
    "round": rint,
    "trunc": trunc,
}

BINARY: dict[str, Callable[[Any, Any], Step]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "pow": lambda a, b: a**b,
    "maximum": maximum,
    "minimum": minimum,
    "logaddexp": lambda a, b: logaddexp(lift(a), lift(b)),
}

COMPARISONS: dict[str, Callable[[Any, Any], Step]] = {
    "gt": greater,
    "ge": lambda a, b: greater(a, b, or_equal=True),
    "lt": lambda a, b: greater(b, a),
    "le": lambda a, b: greater(b, a, or_equal=True),
}

# Of masks, whose entries are 0 and 1.
LOGIC: dict[str, Callable[..., Step]] = {
    "and": lambda a, b: select(a, b, 0),
    "or": lambda a, b: select(a, 1, b),
    "not": lambda a: select(a, 0, 1),
}


def logaddexp(a: Step, b: Step) -> Step:
    for zero, other in ((a, b), (b, a)):
        if zero.role is Role.FIXED and zero.size == 1 and not zero.value.any():
            return other.call("softplus")
    shape = np.broadcast_shapes(a.shape, b.shape)
    return logsumexp(stack([a.expand(*shape), b.expand(*shape)]), 0).reshape(*shape)


def order_tests(x: Step, axis: int, first: int | None = None) -> Step:
    """The tests that put the `first` largest entries in order, and before the rest."""
    x = x.swap(axis, -1) if x.ndim else x.reshape(1)
    order = np.take_along_axis(x.positions(), np.argsort(-x.value, -1, kind="stable"), -1)
    order = order[..., : None if first is None else first + 1]
    return greater(x.take(order[..., :-1]), x.take(order[..., 1:]))


def ranked(x: Step, axis: int, first: int | None, descending: bool = True) -> tuple[Step, Step]:
    """The `first` entries in order, and the tests that put them so."""
    keys = x if descending else -x
    order = np.argsort(-keys.value, axis, kind="stable").take(range(first or x.shape[axis]), axis)
    return x.take(np.take_along_axis(x.positions(), order, axis)), order_tests(keys, axis, first)


def equality_tests(a: Any, b: Any) -> Step:
    """Numbers that are equal are taken to stay so, as a zero or a maximum does."""
    apart: Step = lift(a) - b
    return apart[np.isfinite(apart.value) & (apart.value != 0)].is_positive()


class StepMaths(Maths):
    """Runs the table's formulas, and users', on steps."""

    def elementary(self, name: str) -> Callable[[Any], Step]:
        return lambda z: UNARY[name](lift(z))

    def number(self, value: float) -> Any:
        return float(value)

    def if_positive(self, test: Any, yes: Any, no: Any) -> Step:
        return yes if yes is no else select(lift(test).is_positive(), yes, no)

    def activation(self, f: Any, z: Any) -> Step:
        return ACTIVATIONS[f.name](lift(z), None)

    def sum(self, z: Step) -> Step:
        return z.sum(-1, keepdims=True)

    def largest(self, z: Step) -> Step:
        return shift_of(z, -1)


def zeros(*shape: int) -> Step:
    return constant(np.zeros(shape))
