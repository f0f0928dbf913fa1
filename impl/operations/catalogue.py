"""The built-in operations: their inputs, their settings, and the sizes that suit those."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from backcheck.impl.operations import attention, convolution, linear, lookups, norms, recurrent
from backcheck.impl.operations.description import LEADING, Description, Sizes, index, mask, real
from backcheck.impl.operations.settings import (
    Setting,
    causal,
    choice,
    count,
    elementwise,
    number,
    optional,
    pair,
)
from backcheck.impl.reading.misuse import flag

Settings = Mapping[str, Any]
# An axis must be at least one number, and a multiple of another.
Demands = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Builtin:
    name: str
    loops: Callable[..., Any]
    inputs: dict[str, Description]
    settings: dict[str, Setting] = field(default_factory=dict)
    extra: tuple[str, ...] = ()  # inputs that are there only if they are declared
    optional: tuple[str, ...] = ()  # inputs that are there unless they are left out
    constants: tuple[str, ...] = ()  # real inputs that have no gradient
    demands: Callable[[Sizes, Settings], Demands] = lambda sizes, settings: {}
    usual: dict[str, int] = field(default_factory=dict)  # the most that an axis has in real use
    common: Sequence[dict[str, Any]] = ()  # sizes and settings that libraries have a fast path for
    broadcasts: bool = False  # whether "..." may differ between the inputs
    outputs: int = 1
    gives: str = "the shape of x"  # for people
    # The entries of its largest array, where that can be far larger than every input.
    largest_step: Callable[[Sizes, Settings], int] = lambda sizes, settings: 0


def _reals(**axes: str) -> dict[str, Description]:
    return {name: real(text) for name, text in axes.items()}


def _values_in(sizes: Sizes) -> int:
    return max(sizes[LEADING], default=1)


def _batch_norm(sizes: Sizes, settings: Settings) -> Demands:
    return {"n": (2, 1)} if _values_in(sizes) == 1 else {}


def _group_norm(sizes: Sizes, settings: Settings) -> Demands:
    groups = settings["groups"]
    return {"c": (2 * groups if _values_in(sizes) == 1 else groups, groups)}


def _conv2d(sizes: Sizes, settings: Settings) -> Demands:
    demands = dict.fromkeys("co", (settings["groups"], settings["groups"]))
    for axis, padding, dilation in zip("hw", settings["padding"], settings["dilation"]):
        demands[axis] = (dilation * (sizes[f"k{axis}"] - 1) + 1 - 2 * padding, 1)
    return demands


def _pool2d(sizes: Sizes, settings: Settings) -> Demands:
    return {a: (n - 2 * p, 1) for a, n, p in zip("hw", settings["size"], settings["padding"])}


def _embedding(sizes: Sizes, settings: Settings) -> Demands:
    padding = settings["padding_index"] or 0
    return {"v": (max(padding + 1, -padding), 1)}


def _cross_entropy(sizes: Sizes, settings: Settings) -> Demands:
    return {"v": (2, 1)} if settings["ignore_index"] == 0 else {}  # so that some label counts


def _product(*choices: str) -> Callable[[Sizes, Settings], int]:
    """The largest of some arrays, each given by its axes."""
    return lambda sizes, settings: max(math.prod(real(axes).shape(sizes)) for axes in choices)


def _windows(sizes: Sizes, settings: Settings) -> int:
    """The padded images, all the windows on them, or the output."""
    size = settings.get("size") or (sizes["kh"], sizes["kw"])
    padded = [sizes[axis] + 2 * padding for axis, padding in zip("hw", settings["padding"])]
    places = math.prod(n // stride + 1 for n, stride in zip(padded, settings["stride"]))
    at_each = max(sizes["c"] * math.prod(size), sizes.get("o", 0))
    return int(sizes["n"] * max(sizes["c"] * math.prod(padded), places * at_each))


_EPS = Setting(1e-5, (1e-6, 1e-3, 0.1), number(0))
_SOFTCAP = Setting(None, (2.0, 30.0), optional(number(1e-6)))
_POOLING = {
    "size": Setting((2, 2), ((3, 3), (2, 3), (3, 1), (4, 4)), pair(1)),
    "stride": Setting((2, 2), ((1, 1), (3, 3), (1, 2), (3, 2)), pair(1)),
    "padding": Setting((0, 0), ((1, 1), (1, 0), (0, 1), (2, 2)), pair(0)),
}
_COMMON_POOLS = [
    {"size": (k, k), "stride": (s, s), "padding": (p, p)}
    for k, s, p in ((2, 2, 0), (3, 2, 0), (3, 2, 1), (3, 1, 1))
]
_COMMON_CONVOLUTIONS = [
    {"kh": k, "kw": k, "stride": (s, s), "padding": (p, p), "dilation": (1, 1)} | channels
    for k, channels in ((1, {"groups": 1}), (3, {"groups": 1}), (3, {"groups": 3, "c": 3, "o": 3}))
    for s in (1, 2)
    for p in (0, 1)
]
_POOLED = "[n c rows columns], of the windows that fit"
_RECURRENT = {"x": "t n i", "h0": "n h"}

_ALL = [
    Builtin(
        "linear",
        linear.linear,
        _reals(x="... i", weight="o i", bias="o"),
        optional=("bias",),
        largest_step=_product("... o"),
        gives="[... o]",
    ),
    Builtin(
        "matmul",
        linear.matmul,
        _reals(a="... m k", b="... k n"),
        broadcasts=True,
        largest_step=_product("... m n", "... m k", "... k n"),
        gives="[... m n]",
    ),
    Builtin(
        "layer_norm",
        norms.layer_norm,
        _reals(x="... d", weight="d", bias="d"),
        {"eps": _EPS},
        optional=("weight", "bias"),
    ),
    Builtin(
        "rms_norm",
        norms.rms_norm,
        _reals(x="... d", weight="d"),
        {"eps": _EPS, "offset": Setting(0.0, (1.0, -0.5), number())},
        optional=("weight",),
    ),
    Builtin(
        "batch_norm",
        norms.batch_norm,
        _reals(x="n c ...", weight="c", bias="c", mean="c") | {"variance": real("c", min=0)},
        {"eps": _EPS},
        extra=("mean", "variance"),
        optional=("weight", "bias"),
        constants=("mean", "variance"),
        demands=_batch_norm,
    ),
    Builtin(
        "group_norm",
        norms.group_norm,
        _reals(x="n c ...", weight="c", bias="c"),
        {"groups": Setting(1, (2, 3, 4), count(1)), "eps": _EPS},
        optional=("weight", "bias"),
        demands=_group_norm,
    ),
    Builtin(
        "attention",
        attention.attention,
        _reals(q="b h t d", k="b g s d", v="b g s e")
        | {"mask": mask("t s"), "bias": real("b h t s")},
        {
            "scale": Setting(None, (1.0, 0.3), optional(number())),
            "causal": Setting(False, (True, "bottom_right"), causal),
            "window": Setting(None, (0, 1, 3), optional(count(0))),
            "softcap": _SOFTCAP,
        },
        extra=("mask", "bias"),
        demands=lambda sizes, settings: {"h": (sizes["g"], sizes["g"])},
        largest_step=_product("b h t s", "b h t e"),
        gives="[b h t e]",
    ),
    Builtin(
        "rotary",
        attention.rotary,
        {"x": real("b h t 2*d")} | {name: real("b t d", min=-1, max=1) for name in ("cos", "sin")},
        {"interleaved": Setting(False, (True,), flag)},
        constants=("cos", "sin"),
    ),
    Builtin(
        "glu",
        linear.glu,
        _reals(gate="... d", up="... d"),
        {"activation": Setting("silu", ("gelu", "gelu_tanh", "relu", "sigmoid"), elementwise)},
        gives="[... d]",
    ),
    Builtin(
        "embedding",
        lookups.embedding,
        {"indices": index("...", below="v"), "weight": real("v d")},
        {"padding_index": Setting(None, (0, 2), optional(count(-(10**6))))},
        demands=_embedding,
        largest_step=_product("... d"),
        gives="[... d]",
    ),
    Builtin(
        "softmax_cross_entropy",
        lookups.softmax_cross_entropy,
        {
            "logits": real("n v"),
            "labels": index("n", below="v"),
            "class_weights": real("v", min=0.1),
        },
        {
            "reduction": Setting("mean", ("sum", "none"), choice("mean", "sum", "none")),
            "ignore_index": Setting(None, (-100, 0), optional(count(-(10**6)))),
            "label_smoothing": Setting(0.0, (0.1, 0.5), number(0, 1)),
            "softcap": _SOFTCAP,
        },
        extra=("class_weights",),
        constants=("class_weights",),
        demands=_cross_entropy,
        gives="a scalar, or [n] without a reduction",
    ),
    Builtin(
        "conv2d",
        convolution.conv2d,
        _reals(x="n c h w", weight="o c/groups kh kw", bias="o"),
        {
            "stride": Setting((1, 1), ((2, 2), (1, 2), (3, 2)), pair(1)),
            "padding": Setting((0, 0), ((1, 1), (0, 2), (2, 1)), pair(0)),
            "dilation": Setting((1, 1), ((2, 2), (1, 2), (3, 1)), pair(1)),
            "groups": Setting(1, (2, 3), count(1)),
        },
        optional=("bias",),
        demands=_conv2d,
        usual={"kh": 7, "kw": 7},
        common=_COMMON_CONVOLUTIONS,
        gives="[n o rows columns], of the windows that fit",
        largest_step=_windows,
    ),
    Builtin(
        "max_pool2d",
        convolution.max_pool2d,
        _reals(x="n c h w"),
        _POOLING,
        demands=_pool2d,
        common=_COMMON_POOLS,
        gives=_POOLED,
        largest_step=_windows,
    ),
    Builtin(
        "avg_pool2d",
        convolution.avg_pool2d,
        _reals(x="n c h w"),
        _POOLING | {"count_padding": Setting(True, (False,), flag)},
        demands=_pool2d,
        common=_COMMON_POOLS,
        gives=_POOLED,
        largest_step=_windows,
    ),
    Builtin(
        "rnn",
        recurrent.rnn,
        _reals(**_RECURRENT, weight_ih="h i", weight_hh="h h", bias="h"),
        optional=("bias",),
        largest_step=_product("t n h"),
        gives="every h, [t n h]",
    ),
    Builtin(
        "lstm",
        recurrent.lstm,
        _reals(**_RECURRENT, c0="n h", weight_ih="4*h i", weight_hh="4*h h", bias="4*h"),
        optional=("bias",),
        outputs=2,
        largest_step=_product("t n 4*h"),
        gives="every h, [t n h], and the last c, [n h]",
    ),
]

BUILTINS = {each.name: each for each in _ALL}


def go_together(settings: Settings) -> bool:
    """A pooling window must hold some entry that is no padding."""
    return all(2 * p <= n for n, p in zip(settings.get("size", ()), settings.get("padding", ())))
