"""The built-in operations from PyTorch's own, with nothing of the loops or the tape."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from backcheck.impl.table import ACTIVATIONS as TABLE
from backcheck.oracles.torch_autograd import ACTIVATIONS


def _capped(z: Tensor, softcap: float | None) -> Tensor:
    return softcap * torch.tanh(z / softcap) if softcap else z


def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Any = None, bias: Any = None, **settings: Any
) -> Tensor:
    scale, causal, window, softcap = map(settings.get, ("scale", "causal", "window", "softcap"))
    t, s = q.shape[2], k.shape[2]
    shift, seen = s - t if causal == "bottom_right" else 0, torch.ones(t, s, dtype=torch.bool)
    seen = seen.tril(shift) if causal else seen
    seen = seen if window is None else seen.tril(shift + window).triu(shift - window)
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    added = q.new_zeros(t, s) if bias is None else bias
    if softcap:  # PyTorch has no cap, so the scores go in as its bias
        added = added + _capped(
            q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale), softcap
        )
    added = added.masked_fill(~(seen if mask is None else seen & mask), -math.inf)
    return F.scaled_dot_product_attention(q, k, v, added, scale=0 if softcap else scale)


def _rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    pairs = torch.unflatten(x, -1, (-1, 2)) if interleaved else torch.unflatten(x, -1, (2, -1)).mT
    turned = torch.view_as_real(torch.complex(*pairs.unbind(-1)) * torch.complex(cos, sin)[:, None])
    return (turned if interleaved else turned.mT).flatten(-2)


def _glu(gate: Tensor, up: Tensor, activation: str) -> Tensor:
    param = TABLE[activation].default
    return ACTIVATIONS[activation](gate, *([] if param is None else [param])) * up


def _cross_entropy(
    logits: Tensor, labels: Tensor, class_weights: Any = None, **settings: Any
) -> Tensor:
    ignored = -100 if settings["ignore_index"] is None else settings["ignore_index"]
    keys = {key: settings[key] for key in ("reduction", "label_smoothing")}
    return F.cross_entropy(
        _capped(logits, settings["softcap"]), labels, class_weights, ignore_index=ignored, **keys
    )


def _recurrent(
    layer: Callable[..., Any],
    x: Tensor,
    state: Any,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Any,
) -> Any:
    biases = [] if bias is None else [bias, torch.zeros_like(bias)]
    return layer(
        x, state, [weight_ih, weight_hh, *biases], bool(biases), 1, 0.0, True, False, False
    )


def _lstm(
    x: Tensor, h0: Tensor, c0: Tensor, weight_ih: Tensor, weight_hh: Tensor, bias: Any = None
) -> list[Tensor]:
    h, _, c = _recurrent(torch.lstm, x, (h0[None], c0[None]), weight_ih, weight_hh, bias)
    return [h, c[0]]


OPERATIONS: dict[str, Callable[..., Any]] = {
    "linear": lambda x, weight, bias=None: F.linear(x, weight, bias),
    "matmul": lambda a, b: a @ b,
    "layer_norm": lambda x, **rest: F.layer_norm(x, x.shape[-1:], **rest),
    "rms_norm": lambda x, eps, offset, weight=None: F.rms_norm(
        x, x.shape[-1:], None if weight is None else weight + offset, eps
    ),
    "batch_norm": lambda x, mean=None, variance=None, **rest: F.batch_norm(
        x, mean, variance, training=mean is None, **rest
    ),
    "group_norm": lambda x, groups, **rest: F.group_norm(x, groups, **rest),
    "attention": _attention,
    "rotary": _rotary,
    "glu": _glu,
    "embedding": lambda indices, weight, padding_index: F.embedding(indices, weight, padding_index),
    "softmax_cross_entropy": _cross_entropy,
    "conv2d": lambda x, **rest: F.conv2d(x, **rest),
    "max_pool2d": lambda x, size, **rest: F.max_pool2d(x, size, **rest),
    "avg_pool2d": lambda x, size, count_padding, **rest: F.avg_pool2d(
        x, size, count_include_pad=count_padding, **rest
    ),
    "rnn": lambda x, h0, weight_ih, weight_hh, bias=None: _recurrent(
        torch.rnn_tanh, x, h0[None], weight_ih, weight_hh, bias
    )[0],
    "lstm": _lstm,
}
