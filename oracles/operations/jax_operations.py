"""The built-in operations from JAX's own, with nothing of the loops or the tape."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from backcheck.impl.table import ACTIVATIONS as TABLE
from backcheck.oracles.jax_grad import ACTIVATIONS


def _affine(z: Any, axis: int, weight: Any = None, bias: Any = None) -> Any:
    z = jnp.moveaxis(z, axis, -1) * (1 if weight is None else weight) + (
        0 if bias is None else bias
    )
    return jnp.moveaxis(z, -1, axis)


def _standardised(x: Any, axes: Any, eps: float) -> Any:
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + eps)


def _rms_norm(x: Any, eps: float, offset: float, weight: Any = None) -> Any:
    return (
        x
        / jnp.sqrt(jnp.mean(x * x, -1, keepdims=True) + eps)
        * (1 if weight is None else weight + offset)
    )


def _batch_norm(x: Any, eps: float, mean: Any = None, variance: Any = None, **affine: Any) -> Any:
    if mean is None:
        return _affine(_standardised(x, (0, *range(2, x.ndim)), eps), 1, **affine)
    return _affine(_affine(_affine(x, 1, bias=-mean), 1, lax.rsqrt(variance + eps)), 1, **affine)


def _group_norm(x: Any, groups: int, eps: float, **affine: Any) -> Any:
    return _affine(
        _standardised(x.reshape(len(x), groups, -1), -1, eps).reshape(x.shape), 1, **affine
    )


def _capped(z: Any, softcap: float | None) -> Any:
    return softcap * jnp.tanh(z / softcap) if softcap else z


def _attention(q: Any, k: Any, v: Any, mask: Any = True, bias: Any = 0, **settings: Any) -> Any:
    scale, causal, window, softcap = map(settings.get, ("scale", "causal", "window", "softcap"))
    t, s = q.shape[2], k.shape[2]
    shift = s - t if causal == "bottom_right" else 0
    seen = mask & (jnp.tri(t, s, shift, bool) if causal else jnp.ones((t, s), bool))
    if window is not None:
        seen &= jnp.tri(t, s, shift + window, bool) & ~jnp.tri(t, s, shift - window - 1, bool)
    k, v = (jnp.repeat(each, q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = jnp.einsum("bhtd,bhsd->bhts", q, k) * (q.shape[-1] ** -0.5 if scale is None else scale)
    some = seen.any(-1, keepdims=True)
    return (
        jax.nn.softmax(jnp.where(seen | ~some, _capped(scores, softcap) + bias, -jnp.inf)) * some
    ) @ v


def _rotary(x: Any, cos: Any, sin: Any, interleaved: bool) -> Any:
    turn = jnp.array([[cos, -sin], [sin, cos]])
    pairs, axes = ((-1, 2), "d{}") if interleaved else ((2, -1), "{}d")
    equation = f"ijbtd,bht{axes.format('j')}->bht{axes.format('i')}"
    return jnp.einsum(equation, turn, x.reshape(*x.shape[:-1], *pairs)).reshape(x.shape)


def _embedding(indices: Any, weight: Any, padding_index: int | None) -> Any:
    if padding_index is not None:
        weight = weight.at[padding_index].set(lax.stop_gradient(weight[padding_index]))
    return weight[indices]


def _cross_entropy(logits: Any, labels: Any, class_weights: Any = 1, **settings: Any) -> Any:
    smoothing = settings["label_smoothing"]
    ignored = settings["ignore_index"]
    classes = logits.shape[1]
    counted = jnp.ones(labels.shape, bool) if ignored is None else labels != ignored
    hot = jax.nn.one_hot(labels, classes, dtype=logits.dtype)
    target = (hot * (1 - smoothing) + smoothing / classes) * class_weights * counted[:, None]
    loss = -(target * jax.nn.log_softmax(_capped(logits, settings["softcap"]))).sum(-1)
    if settings["reduction"] == "mean":
        return loss.sum() / (hot * class_weights * counted[:, None]).sum()
    return loss.sum() if settings["reduction"] == "sum" else loss


def _conv2d(
    x: Any, weight: Any, stride: Any, padding: Any, dilation: Any, groups: int, bias: Any = None
) -> Any:
    pads = [(each, each) for each in padding]
    y = lax.conv_general_dilated(
        x, weight, stride, pads, None, dilation, feature_group_count=groups
    )
    return _affine(y, 1, bias=bias)


def _pooled(x: Any, start: float, join: Any, size: Any, stride: Any, padding: Any) -> Any:
    pads = [(each, each) for each in (0, 0, *padding)]
    return lax.reduce_window(x, start, join, (1, 1, *size), (1, 1, *stride), pads)


def _avg_pool2d(x: Any, count_padding: bool, **window: Any) -> Any:
    inside = _pooled(jnp.ones_like(x), 0.0, lax.add, **window)
    return _pooled(x, 0.0, lax.add, **window) / (
        window["size"][0] * window["size"][1] if count_padding else inside
    )


def _rnn(x: Any, h0: Any, weight_ih: Any, weight_hh: Any, bias: Any = 0) -> Any:
    def step(h: Any, x: Any) -> tuple[Any, Any]:
        h = jnp.tanh(x @ weight_ih.T + h @ weight_hh.T + bias)
        return h, h

    return lax.scan(step, h0, x)[1]


def _lstm(x: Any, h0: Any, c0: Any, weight_ih: Any, weight_hh: Any, bias: Any = 0) -> list[Any]:
    def step(state: tuple[Any, Any], x: Any) -> tuple[Any, Any]:
        i, f, u, o = jnp.split(x @ weight_ih.T + state[0] @ weight_hh.T + bias, 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(u)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    (_, c), h = lax.scan(step, (h0, c0), x)
    return [h, c]


OPERATIONS: dict[str, Callable[..., Any]] = {
    "linear": lambda x, weight, bias=0: x @ weight.T + bias,
    "matmul": lambda a, b: a @ b,
    "layer_norm": lambda x, eps, **affine: _affine(_standardised(x, -1, eps), -1, **affine),
    "rms_norm": _rms_norm,
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "attention": _attention,
    "rotary": _rotary,
    "glu": lambda gate, up, activation: (
        ACTIVATIONS[activation](gate, TABLE[activation].default, True) * up
    ),
    "embedding": _embedding,
    "softmax_cross_entropy": _cross_entropy,
    "conv2d": _conv2d,
    "max_pool2d": lambda x, **window: _pooled(x, -jnp.inf, lax.max, **window),
    "avg_pool2d": _avg_pool2d,
    "rnn": _rnn,
    "lstm": _lstm,
}
