"""JAX's primitives as steps. Each takes its primitive's operands and parameters.

One that is missing here, or that raises `Untraceable`, goes through JAX's own derivative.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from backcheck.oracles.recorders.common import Untraceable
from backcheck.oracles.tape import functions as F
from backcheck.oracles.tape.functions import Decided
from backcheck.oracles.tape.step import Step, join, lift, select

# These only copy entries, so they can be run on the entries' numbers. That needs compiling, so the
# common moves have rules below.
MOVES = {"gather", "scatter", "pad", "dynamic_slice", "dynamic_update_slice", "tile"}


def _broadcast(x: Step, *, shape: Any, broadcast_dimensions: Any, **rest: Any) -> Step:
    sizes = dict(zip(broadcast_dimensions, x.shape))
    return x.reshape(*(sizes.get(axis, 1) for axis in range(len(shape)))).expand(*shape)


def _slice(x: Step, *, start_indices: Any, limit_indices: Any, strides: Any) -> Step:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _dynamic_window(x: Step, starts: Any, sizes: Any) -> tuple[slice, ...]:
    firsts = (int(np.clip(s.value, 0, n - size)) for s, n, size in zip(starts, x.shape, sizes))
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes))


def _dot(a: Step, b: Step, *, dimension_numbers: Any, **rest: Any) -> Step:
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    shared = dict(zip([*summed_b, *batch_b], [*summed_a, *batch_a]))
    right = [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    free = [axis for axis in range(a.ndim) if axis not in shared.values()]
    return F.einsum(
        [range(a.ndim), right], [*batch_a, *free, *(k for k in right if k >= a.ndim)], a, b
    )


def _convolution(x: Step, weight: Step, *, dimension_numbers: Any, **p: Any) -> Step:
    if set(p["lhs_dilation"]) != {1} or p["batch_group_count"] > 1 or np.min(p["padding"]) < 0:
        raise Untraceable
    of_x, of_weight, of_output = dimension_numbers
    spacing = p["window_strides"], p["padding"], p["rhs_dilation"]
    y = F.convolution(
        x.permute(*of_x), weight.permute(*of_weight), *spacing, p["feature_group_count"]
    )
    return y.permute(*np.argsort(of_output).tolist())


def _windows(x: Step, fill: float, **p: Any) -> Step:
    if set(p["base_dilation"]) != {1} or np.min(p["padding"]) < 0:
        raise Untraceable
    return F.windows(
        x, p["window_dimensions"], p["window_strides"], p["padding"], p["window_dilation"], fill
    )


def _select(which: Step, *cases: Step) -> Step:
    if len(cases) != 2:
        raise Untraceable
    return select(which, cases[1], cases[0])


def _top(x: Step, *, k: int, axis: int = -1) -> Any:
    found, tests = F.ranked(x, axis, k)
    order = np.argsort(-x.value, axis, kind="stable").take(range(k), axis)
    return Decided(lambda: tests, found), lift(order)


def _place_of_extreme(sign: int) -> Callable[..., Decided]:
    def place(x: Step, *, axes: Any, **rest: Any) -> Decided:
        found = lift(np.argmax(x.value * sign, axes[0]))
        return Decided(lambda: F.order_tests(x * sign, axes[0], 1), found)

    return place


def _equality(compare: Any) -> Callable[..., Decided]:
    return lambda a, b: Decided(lambda: F.equality_tests(a, b), lift(compare(a.value, b.value)))


def _without_parameters(f: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **parameters: f(*operands)


_RENAMED: dict[str, Any] = {
    "logistic": F.UNARY["sigmoid"],
    "max": F.maximum,
    "min": F.minimum,
    "add_any": F.BINARY["add"],
}
_SAME: dict[str, Any] = dict.fromkeys(
    ["copy", "name", "device_put", "sharding_constraint"], lambda x: x
)

STEPS: dict[str, Callable[..., Any]] = {
    **{
        name: _without_parameters(f)
        for name, f in (F.UNARY | F.BINARY | F.COMPARISONS | F.LOGIC | _RENAMED | _SAME).items()
    },
    "eq": _equality(np.equal),
    "ne": _equality(np.not_equal),
    "is_finite": lambda x: lift(np.isfinite(x.value)),
    "integer_pow": lambda x, y: x**y,
    "clamp": lambda low, x, high: F.clip(x, low, high),
    "select_n": _select,
    "iota": lambda shape, dimension, **rest: lift(np.indices(shape)[dimension]),
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, new_sizes, dimensions, **rest: x.permute(
        *dimensions or range(x.ndim)
    ).reshape(*new_sizes),
    "squeeze": lambda x, dimensions: x.sum(dimensions),
    "transpose": lambda x, permutation: x.permute(*permutation),
    "rev": lambda x, dimensions: x.take(np.flip(x.positions(), dimensions)),
    "slice": _slice,
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_dynamic_window(x, starts, slice_sizes)],
    "dynamic_update_slice": lambda x, new, *starts: F.written(
        x, np.asarray(x.positions()[_dynamic_window(x, starts, new.shape)]), new
    ),
    "concatenate": lambda *steps, dimension: join(steps, dimension),
    "stack": lambda *steps, axis: F.stack(steps, axis),
    "split": lambda x, sizes, axis: list(
        map(x.take, np.split(x.positions(), np.cumsum(sizes)[:-1], axis))
    ),
    "reduce_sum": lambda x, axes, **rest: x.sum(axes),
    "reduce_max": lambda x, axes, **rest: x.max(axes),
    "reduce_min": lambda x, axes, **rest: -(-x).max(axes),
    "reduce_or": lambda x, axes, **rest: x.sum(axes).is_positive(),
    "cumsum": lambda x, axis, reverse: F.cumsum(x, axis, reverse),
    "argmax": _place_of_extreme(1),
    "argmin": _place_of_extreme(-1),
    "top_k": _top,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "reduce_window_sum": lambda x, **p: _windows(x, 0, **p).sum(-1),
    "reduce_window_max": lambda x, **p: _windows(x, -np.inf, **p).max(-1),
}
