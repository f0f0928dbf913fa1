"""Recording a NumPy function, by calling it on stand-ins for its arrays."""

import math
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.impl.operations.case import OperationCase
from backcheck.oracles.recorders.common import (
    Call,
    Frame,
    Untraceable,
    coarser,
    origin_in,
    outputs_of,
    running,
    seeded,
)
from backcheck.oracles.tape import functions as F
from backcheck.oracles.tape.functions import Decided
from backcheck.oracles.tape.step import Role, Step, Tape, lift, select, variable, written_at

_TAPE: ContextVar[Tape] = ContextVar("tape")


def is_real(value: Any) -> bool:
    return isinstance(value, float | np.floating | np.ndarray) and np.result_type(value).kind == "f"


@np.errstate(all="ignore")
def evaluate(call: Call, case: OperationCase, device: Any = None) -> list[Array]:
    """In float64."""
    inputs = {
        name: a.astype(float if name in case.reals else a.dtype) for name, a in case.inputs.items()
    }
    return list(map(np.array, outputs_of(call(inputs, case.settings), is_real)))


def record(
    call: Call, case: OperationCase, wanted: Collection[str], device: Any, own: bool
) -> Tape:
    tape = Tape({name: variable(name, a, name in wanted) for name, a in case.reals.items()}, [])
    with seeded(case.seed):
        before = np.random.get_state()[2]  # type: ignore[index]
        true = evaluate(call, case)
        tape.random = np.random.get_state()[2] != before  # type: ignore[index]
    inputs = {
        name: Tracer(tape.inputs[name]) if name in tape.inputs else a.copy()
        for name, a in case.inputs.items()
    }
    token = _TAPE.set(tape)
    try:
        returned = call(inputs, case.settings)
    except Exception as error:  # it ran on real arrays, so the stand-ins are to blame
        raise Untraceable(str(error)) from None
    finally:
        _TAPE.reset(token)
    found = outputs_of(
        returned, lambda each: is_real(each) or (isinstance(each, Tracer) and not each.is_mask)
    )
    tape.outputs = [lift(_unwrapped(each)) for each in found]
    # A stand-in is never a view of another, and the function may count on that.
    within = FORMATS[tape.coarsest].u ** 0.5
    if len(true) != len(found) or not all(
        _agree(a, b.value, within) for a, b in zip(true, tape.outputs)
    ):
        raise Untraceable("its tape gives other numbers than it does")
    return tape


def _agree(true: Array, traced: Array, within: float) -> bool:
    finite = np.isfinite(true)
    size = np.max(abs(true), where=finite, initial=1e-3)
    return true.shape == traced.shape and bool((abs(true - traced) <= within * size)[finite].all())


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    return value.step if isinstance(value, Tracer) else value


def _escaped(value: Any) -> Any:
    """The numbers of a mask that the function's course now depends on."""
    if isinstance(value, tuple):
        return tuple(map(_escaped, value))
    if not isinstance(value, Tracer):
        return value
    if not value.is_mask and value.step.role is not Role.FIXED:
        raise Untraceable("it takes the numbers out of an array")
    _TAPE.get().decisions.append(value.step)
    return value.step.value.astype(value.dtype)


def _traced(name: str, rule: Callable[..., Any], *args: Any, **keys: Any) -> Any:
    frames = (Frame(f.f_code, f.f_lineno, f.f_lasti) for f in running())
    with written_at(origin_in(frames, name)):
        found = rule(*_unwrapped(args), **{key: _unwrapped(v) for key, v in keys.items()})
        if isinstance(found, Decided):
            _TAPE.get().decisions.append(found.tests())
            found = found.step
    if isinstance(found, list):
        return list(map(Tracer, found))
    keeps_kind = name in (*_MOVES, "getitem") and getattr(args[0], "is_mask", False)
    return Tracer(found, keeps_kind or name in _TESTS) if isinstance(found, Step) else found


class Tracer(NDArrayOperatorsMixin):
    def __init__(self, step: Step, is_mask: bool = False) -> None:
        self.step, self.is_mask = step, is_mask

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool if self.is_mask else float)

    @property
    def T(self) -> Any:
        return np.transpose(self)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if np.dtype(dtype).kind != "f":
            return _escaped(self).astype(dtype)
        tape = _TAPE.get()
        tape.coarsest = coarser(tape.coarsest, np.dtype(dtype).name)
        return Tracer(self.step)

    def reshape(self, *shape: Any) -> Any:
        return np.reshape(self, np.concatenate(shape, None).astype(int).tolist())

    def transpose(self, *order: Any) -> Any:
        return np.transpose(self, np.concatenate(order, None).tolist() if order else None)

    def flatten(self) -> Any:
        return np.ravel(self)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size"):
            return getattr(self.step, name)
        if name in _FUNCTIONS or name in _MOVES or name in ("any", "all"):
            return partial(getattr(np, name), self)
        raise AttributeError(name)

    def __len__(self) -> int:
        return len(self.step.value)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return _traced("getitem", Step.__getitem__, self, _escaped(index))

    def __setitem__(self, index: Any, new: Any) -> None:
        if isinstance(index, Tracer) and index.shape == self.shape and np.isscalar(new):
            self.step = _traced("setitem", select, index, new, self).step
        else:
            positions = np.asarray(self.step.positions()[_escaped(index)])
            self.step = _traced("setitem", F.written, self, positions, new).step

    def __bool__(self) -> bool:
        return bool(_escaped(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(_escaped(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, out: Any = None) -> Any:
        name = ufunc.__name__
        if (name, method) == ("add", "at"):
            positions = np.asarray(args[0].step.positions()[_escaped(args[1])])
            out, found = args[:1], _traced(name, F.added_at, args[0], positions, args[2])
        elif name in ("isfinite", "isnan", "isinf"):
            return ufunc(self.step.value)
        elif method != "__call__" or name not in _UFUNCS:
            raise Untraceable(f"it uses {name}")
        else:
            first = args[0] if isinstance(args[0], Tracer) or name in _SYMMETRIC else lift(args[0])
            found = _traced(name, _UFUNCS[name], first, *args[1:])
        if out is None:
            return found
        out[0].step = found.step  # which fails on a real array
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, keys: Any) -> Any:
        name = function.__name__
        if name in ("shape", "ndim", "size"):
            return function(self.step.value, *args[1:], **keys)
        if name in ("any", "all", "nonzero", "count_nonzero"):
            return function(*_escaped(args), **keys)
        if name in _MOVES:
            return _traced(name, partial(_moved, function, _escaped(args[1:]), keys), args[0])
        if name not in _FUNCTIONS:
            raise Untraceable(f"it uses {name}")
        return _traced(name, _FUNCTIONS[name], *args, **keys)


def _moved(function: Callable[..., Any], rest: Any, keys: Any, x: Any) -> Any:
    if isinstance(x, list | tuple):
        return F.moved(list(map(lift, x)), lambda *numbers: function(numbers, *rest, **keys))
    moved = function(x.positions(), *rest, **keys)
    return list(map(x.take, moved)) if isinstance(moved, list | tuple) else x.take(moved)


def _pad(x: Step, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Step:
    if mode == "constant":
        return F.padded(x, pad_width, constant_values)
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise Untraceable(f"it pads by {mode}")
    return x.take(np.pad(x.positions(), pad_width, mode))  # type: ignore[call-overload]


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Step:
    a, b = lift(a), lift(b)
    of_a, of_b = (
        (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    )
    shared = {int(j) % b.ndim: int(i) % a.ndim for i, j in zip(of_a, of_b)}
    right = [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return F.einsum(
        [range(a.ndim), right],
        [k for k in [*range(a.ndim), *right] if k not in shared.values()],
        a,
        b,
    )


def _dot(a: Any, b: Any) -> Step:
    a, b = lift(a), lift(b)
    return _tensordot(a, b, (-1, -min(2, b.ndim))) if a.ndim and b.ndim else a * b


def _variance(x: Step, axis: Any = None, ddof: float = 0, keepdims: bool = False) -> Step:
    return F.variance(x, axis, ddof, keepdims)


def _norm(x: Step, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Step:
    if ord is not None and len(x.axes(axis)) > 1:
        raise Untraceable("it takes a matrix norm")
    return F.norm(x, ord or 2, axis, keepdims)


def _place_of_maximum(x: Step, axis: int | None = None, keepdims: bool = False) -> Decided:
    tests = partial(F.order_tests, x.reshape(-1) if axis is None else x, axis or 0, 1)
    return Decided(tests, np.argmax(x.value, axis, keepdims=keepdims))


def _equality(compare: Any) -> Callable[..., Decided]:
    return lambda a, b: Decided(lambda: F.equality_tests(a, b), compare(a.value, lift(b).value))


def _filled(value: float) -> Callable[..., Step]:
    return lambda x, fill_value=value, dtype=None: lift(np.full(x.shape, fill_value))


_SYMMETRIC = ("add", "multiply")
_COMPARED = {"greater": "gt", "greater_equal": "ge", "less": "lt", "less_equal": "le"}
_TESTS: dict[str, Callable[..., Any]] = {
    **{name: F.COMPARISONS[ours] for name, ours in _COMPARED.items()},
    **{f"{kind}_{name}": f for kind in ("logical", "bitwise") for name, f in F.LOGIC.items()},
    "invert": F.LOGIC["not"],
}
_RENAMED = {
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow", "negative": "neg"},
    **{"absolute": "abs", "fabs": "abs", "arctan": "atan", "rint": "round", "expit": "sigmoid"},
}
_SHARED: dict[str, Callable[..., Any]] = F.UNARY | F.BINARY
_UFUNCS: dict[str, Callable[..., Any]] = {
    **_SHARED,
    **_TESTS,
    **{name: _SHARED[ours] for name, ours in _RENAMED.items()},
    "equal": _equality(np.equal),
    "not_equal": _equality(np.not_equal),
    "matmul": lambda a, b: a @ b,
    "ndtr": lambda z: (1 + (z * math.sqrt(0.5)).call("erf")) / 2,
}

# These only copy the entries of their first argument, so they can be run on the entries' numbers.
_MOVES = (
    *("ravel", "swapaxes", "moveaxis", "squeeze", "expand_dims", "broadcast_to", "flip", "roll"),
    *("repeat", "tile", "take", "take_along_axis", "diagonal", "sliding_window_view", "split"),
    *("array_split", "concatenate", "stack", "hstack", "vstack", "atleast_1d", "atleast_2d"),
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["max", "amax"], Step.max),
    **dict.fromkeys(["min", "amin"], lambda x, *rest, **keys: -(-x).max(*rest, **keys)),
    **dict.fromkeys(["zeros_like", "empty_like", "full_like"], _filled(0)),
    "ones_like": _filled(1),
    "copy": lambda x: x,
    "reshape": lambda x, shape: x.reshape(*np.atleast_1d(shape).tolist()),
    "transpose": lambda x, axes=None: x.permute(*(range(x.ndim)[::-1] if axes is None else axes)),
    "tril": lambda x, k=0: select(np.tril(np.ones(x.shape[-2:]), k), x, 0),
    "triu": lambda x, k=0: select(np.triu(np.ones(x.shape[-2:]), k), x, 0),
    "pad": _pad,
    "sum": Step.sum,
    "mean": Step.mean,
    "prod": lambda x, axis: reduce(Step.__mul__, map(x.take, np.moveaxis(x.positions(), axis, 0))),
    "var": _variance,
    "std": lambda *args, **keys: _variance(*args, **keys) ** 0.5,
    "norm": _norm,
    "cumsum": lambda x, axis=None: F.cumsum(x.reshape(-1) if axis is None else x, axis or 0),
    "where": select,
    "clip": F.clip,
    "argmax": _place_of_maximum,
    "argmin": lambda x, *rest, **keys: _place_of_maximum(-x, *rest, **keys),
    "dot": _dot,
    "outer": lambda a, b: lift(a).reshape(-1, 1) * lift(b).reshape(1, -1),
    "tensordot": _tensordot,
    "einsum": lambda equation, *operands, optimize=None: F.einsum_text(
        equation, *map(lift, operands)
    ),
}
