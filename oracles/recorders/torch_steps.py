"""PyTorch's operations as steps. Each takes its operation's arguments, with steps for real tensors.

One that is missing here, or that raises `Untraceable`, goes through PyTorch's own decomposition or
derivative.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.recorders.common import Untraceable
from backcheck.oracles.tape import functions as F
from backcheck.oracles.tape.functions import Decided
from backcheck.oracles.tape.step import Step, lift, select

# These only copy entries, so they can be run on the entries' numbers.
MOVES = {
    *("cat", "stack", "flip", "roll", "repeat", "tril", "triu", "diag_embed", "im2col"),
    *("index", "_unsafe_index", "index_select", "gather", "take", "masked_select", "index_copy"),
    *("slice_scatter", "select_scatter", "diagonal_scatter", "masked_scatter", "channel_shuffle"),
    *("pixel_shuffle", "pixel_unshuffle", "split_with_sizes_copy", "unbind_copy", "slice_copy"),
    *(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3)),
    *(f"upsample_nearest{n}d" for n in (1, 2, 3)),
}
# These take a comparison's result as a step, so that a kink stays free on both of its sides.
TAKE_MASKS = {
    *("where", "masked_fill", "mul", "_to_copy", "clone"),
    *(f"{kind}_{name}" for kind in ("logical", "bitwise") for name in F.LOGIC),
}


def _only_if(plain: bool) -> None:
    if not plain:
        raise Untraceable


def _axes(dim: Any) -> Any:
    return None if dim in (None, [], ()) else dim


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Step:
    quotient = lift(a) / b
    return (
        {"floor": F.floor, "trunc": F.trunc}[rounding_mode](quotient) if rounding_mode else quotient
    )


def _softplus(z: Step, beta: float = 1, threshold: float = 20) -> Step:
    smooth = (z * beta).call("softplus") / beta
    return select(F.greater(z * beta, threshold), z, smooth)


def _extreme(sign: int) -> Callable[..., Any]:
    def extreme(x: Step, dim: int | None = None, keepdim: bool = False) -> Any:
        found = (x * sign).max(dim, keepdim) * sign
        return found if dim is None else (found, Decided(lambda: F.order_tests(x * sign, dim, 1)))

    return extreme


def _place_of_extreme(sign: int) -> Callable[..., Decided]:
    def place(x: Step, dim: int | None = None, keepdim: bool = False) -> Decided:
        return Decided(
            lambda: F.order_tests((x.reshape(-1) if dim is None else x) * sign, dim or 0, 1)
        )

    return place


def _top(x: Step, k: int | None, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    _only_if(sorted)
    found, tests = F.ranked(x, dim, k, largest)
    return Decided(lambda: tests, found), Decided(lambda: tests)


def _variance(x: Step, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Step:
    return F.variance(x, _axes(dim), 1 if correction is None else correction, keepdim)


def _layer_norm(x: Step, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    z, mean, scale = F.standardised(x, list(range(-len(shape), 0)), eps)
    return F.affine(z, weight, bias), mean, scale


def _group_norm(
    x: Step, weight: Any, bias: Any, n: int, c: int, hw: int, groups: int, eps: float
) -> Any:
    z, mean, scale = F.standardised(x.reshape(n, groups, -1), -1, eps)
    y = F.affine(z.reshape(*x.shape), F.per_channel(weight, x.ndim), F.per_channel(bias, x.ndim))
    return y, mean.reshape(n, groups), scale.reshape(n, groups)


def _batch_norm(
    x: Step,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    weight, bias, mean, variance = (
        F.per_channel(v, x.ndim) for v in (weight, bias, mean, variance)
    )
    z = (
        F.standardised(x, [0, *range(2, x.ndim)], eps)[0]
        if training
        else (x - mean) * (variance + eps) ** -0.5
    )
    return F.affine(z, weight, bias), None, None


def _each_axis(value: Any, rank: int) -> list[int]:
    return np.broadcast_to(value, rank).tolist()  # type: ignore[no-any-return]


def _convolution(x: Step, weight: Step, bias: Any, *settings: Any) -> Step:
    *spacing, transposed, _, groups = settings
    _only_if(not transposed)
    stride, padding, dilation = (_each_axis(each, x.ndim - 2) for each in spacing)
    y = F.convolution(x, weight, stride, padding, dilation, groups)
    return F.affine(y, None, F.per_channel(bias, y.ndim))


def _max_pool(
    x: Step,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    _only_if(not ceil_mode)
    spacing = [_each_axis(each, 2) for each in (size, stride or size, padding, dilation)]
    windows = F.windows(x, spacing[0], spacing[1], spacing[2], spacing[3], -math.inf)
    return windows.max(-1), Decided(lambda: F.order_tests(windows, -1, 1))


def _average_pool(
    x: Step,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
) -> Step:
    _only_if(not ceil_mode)
    size, stride, padding = (_each_axis(each, 2) for each in (size, stride or size, padding))
    return F.average_pool(x, size, stride, padding, count_padding)


def _index_put(
    x: Step, indices: list[Any], new: Step, accumulate: bool = False, unsafe: bool = False
) -> Step:
    positions = x.positions()[tuple(slice(None) if each is None else each for each in indices)]
    return (F.added_at if accumulate else F.written)(x, np.asarray(positions), new)


def _scattered(put: Callable[[Step, Array, Any], Step]) -> Callable[..., Step]:
    def scattered(x: Step, dim: int, index: Array, new: Any) -> Step:
        places: list[Array] = list(np.indices(index.shape, sparse=True))
        new = new[tuple(places)] if isinstance(new, Step) else new
        places[dim] = index
        return put(x, x.positions()[tuple(places)], new)

    return scattered


def _padded(x: Step, pad: list[int], value: float = 0) -> Step:
    _only_if(min(pad) >= 0)
    pairs = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[-2::-2], pad[::-2]))
    return F.padded(x, pairs, value)


def _product_added(base: Step, a: Step, b: Step, beta: float = 1, alpha: float = 1) -> Step:
    return (a @ b) * alpha + (base * beta if beta else 0)


def _negative_log_likelihood(
    log_p: Step, labels: Array, weight: Any, reduction: int, ignore: int
) -> Any:
    counted = labels != ignore
    labels = np.where(counted, labels, 0)
    loss = -log_p[(np.arange(len(labels)), labels) if labels.ndim else labels]
    weights = lift(counted) if weight is None else select(counted, weight[labels], 0)
    loss = select(counted, loss if weight is None else loss * weights, 0)
    total = int(counted.sum()) if weight is None else weights.sum()
    return [loss, loss.sum() / total, loss.sum()][reduction], None


STEPS: dict[str, Callable[..., Any]] = {
    **F.UNARY,
    **{name: lambda a, b, f=f: f(lift(a), b) for name, f in F.BINARY.items()},
    **F.COMPARISONS,
    **{f"{kind}_{name}": f for kind in ("logical", "bitwise") for name, f in F.LOGIC.items()},
    **{
        name: lambda z, name=name: F.ACTIVATIONS[name](z, None) for name in ("relu", "silu", "mish")
    },
    **dict.fromkeys(["eq", "ne"], lambda a, b: Decided(lambda: F.equality_tests(a, b))),
    **dict.fromkeys(["mm", "bmm", "mv", "dot"], lambda a, b: a @ b),
    **dict.fromkeys(["addmm", "baddbmm", "addmv"], _product_added),
    **dict.fromkeys(["index_put", "_index_put_impl", "_unsafe_index_put"], _index_put),
    "clone": lambda x, **layout: x,
    "_unsafe_view": lambda x, shape: x.reshape(*shape),
    "add": lambda a, b, alpha=1: lift(a) + b * alpha,
    "sub": lambda a, b, alpha=1: lift(a) - b * alpha,
    "rsub": lambda a, b, alpha=1: b - lift(a) * alpha,
    "div": _divide,
    "sgn": F.sign,
    "clamp": F.clip,
    "clamp_min": F.maximum,
    "clamp_max": F.minimum,
    "where": select,
    "masked_fill": lambda x, mask, value: select(mask, value, x),
    "hardtanh": lambda z, low=-1, high=1: F.clip(z, low, high),
    "leaky_relu": lambda z, slope=0.01: F.ACTIVATIONS["leaky_relu"](z, slope),
    "elu": lambda z, alpha=1, scale=1, inner=1: F.elu(z * inner, alpha * inner) * (scale / inner),
    "gelu": lambda z, approximate="none": F.ACTIVATIONS[
        "gelu" if approximate == "none" else "gelu_tanh"
    ](z, None),
    "softplus": _softplus,
    "log_sigmoid_forward": lambda z: (-(-z).call("softplus"), None),
    "_softmax": lambda x, dim, widen: F.softmax(x, dim),
    "_safe_softmax": lambda x, dim, dtype=None: F.softmax(x, dim, safe=True),
    "_log_softmax": lambda x, dim, widen: F.log_softmax(x, dim),
    "logsumexp": lambda x, dim, keepdim=False: F.logsumexp(x, _axes(dim)).sum(_axes(dim), keepdim),
    "sum": lambda x, dim=None, keepdim=False, dtype=None: x.sum(_axes(dim), keepdim),
    "mean": lambda x, dim=None, keepdim=False, dtype=None: x.mean(_axes(dim), keepdim),
    "amax": lambda x, dim=None, keepdim=False: x.max(_axes(dim), keepdim),
    "amin": lambda x, dim=None, keepdim=False: -(-x).max(_axes(dim), keepdim),
    "max": _extreme(1),
    "min": _extreme(-1),
    "argmax": _place_of_extreme(1),
    "argmin": _place_of_extreme(-1),
    "topk": _top,
    "sort": lambda x, dim=-1, descending=False, stable=None: _top(x, None, dim, descending),
    "var": _variance,
    "std": lambda *args, **keys: _variance(*args, **keys) ** 0.5,
    "var_mean": lambda x, dim=None, **keys: (
        _variance(x, dim, **keys),
        x.mean(_axes(dim), keys.get("keepdim", False)),
    ),
    "linalg_vector_norm": lambda x, power=2, dim=None, keepdim=False, dtype=None: F.norm(
        x, power, _axes(dim), keepdim
    ),
    "cumsum": lambda x, dim, dtype=None: F.cumsum(x, dim),
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "embedding": lambda weight, indices, padding=-1: F.embedding(
        weight, indices, None if padding < 0 else padding
    ),
    "nll_loss_forward": _negative_log_likelihood,
    "convolution": _convolution,
    "max_pool2d_with_indices": _max_pool,
    "avg_pool2d": _average_pool,
    "scatter": _scattered(F.written),
    "scatter_add": _scattered(F.added_at),
    "constant_pad_nd": _padded,
}
