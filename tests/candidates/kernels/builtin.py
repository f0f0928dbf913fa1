"""PyTorch's own kernel for each built-in operation, over all of its settings."""

import math

import torch
import torch.nn.functional as F

import backcheck


def batch_norm(x, mean, variance, weight, bias, eps):
    return F.batch_norm(x, mean, variance, weight, bias, training=mean is None, eps=eps)


def attention(q, k, v, mask, bias, scale, causal, window, softcap):
    t, s = q.shape[2], k.shape[2]
    ones = torch.ones(t, s, dtype=torch.bool)
    shift = s - t if causal == "bottom_right" else 0
    seen = mask & (ones.tril(shift) if causal else ones)
    if window is not None:
        seen = seen & ones.tril(shift + window) & ones.triu(shift - window)
    if not softcap:
        added = bias.masked_fill(~seen, -math.inf)
        return F.scaled_dot_product_attention(q, k, v, added, scale=scale, enable_gqa=True)
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = softcap * torch.tanh(scores / softcap) + bias
    return torch.ops.aten._safe_softmax(scores.masked_fill(~seen, -math.inf), -1) @ v


def fused_attention(q, k, v, scale, causal):
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale, enable_gqa=True)


def rotary(x, cos, sin, interleaved):
    if interleaved:
        cos, sin = (each.repeat_interleave(2, -1)[:, None] for each in (cos, sin))
        turned = torch.stack([-x[..., 1::2], x[..., 0::2]], -1).flatten(-2)
    else:
        cos, sin = (each.repeat(1, 1, 2)[:, None] for each in (cos, sin))
        turned = torch.cat([-x.chunk(2, -1)[1], x.chunk(2, -1)[0]], -1)
    return x * cos + turned * sin


GATES = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda z: F.gelu(z, approximate="tanh"),
    "relu": F.relu,
    "sigmoid": torch.sigmoid,
}


def cross_entropy(logits, labels, weights, reduction, ignore_index, smoothing, softcap):
    logits = softcap * torch.tanh(logits / softcap) if softcap else logits
    ignored = -100 if ignore_index is None else ignore_index
    keys = {"ignore_index": ignored, "reduction": reduction, "label_smoothing": smoothing}
    return F.cross_entropy(logits, labels, weights, **keys)


def rnn(x, h0, weight_ih, weight_hh, bias):
    weights = [weight_ih, weight_hh, bias, torch.zeros_like(bias)]
    return torch.rnn_tanh(x, h0[None], weights, True, 1, 0.0, True, False, False)[0]


def lstm(x, h0, c0, weight_ih, weight_hh, bias):
    weights = [each.contiguous() for each in (weight_ih, weight_hh, bias, torch.zeros_like(bias))]
    h, _, c = torch.lstm(x, (h0[None], c0[None]), weights, True, 1, 0.0, True, False, False)
    return h, c[0]


def every(*settings):
    return {"settings": dict.fromkeys(settings, "any")}


# A name, and then the operation, the function and the declaration.
OWN = {
    "linear": ("linear", F.linear, {}),
    "matmul": ("matmul", torch.matmul, {}),
    "layer_norm": (
        "layer_norm",
        lambda x, weight, bias, eps: F.layer_norm(x, weight.shape, weight, bias, eps),
        every("eps"),
    ),
    "rms_norm": (
        "rms_norm",
        lambda x, weight, eps, offset: F.rms_norm(x, weight.shape, weight + offset, eps),
        every("eps", "offset"),
    ),
    "batch_norm": (
        "batch_norm",
        lambda x, weight, bias, eps: batch_norm(x, None, None, weight, bias, eps),
        every("eps"),
    ),
    "batch_norm, evaluating": (
        "batch_norm",
        batch_norm,
        {"inputs": ["x", "mean", "variance", "weight", "bias"], **every("eps")},
    ),
    "group_norm": (
        "group_norm",
        lambda x, weight, bias, groups, eps: F.group_norm(x, groups, weight, bias, eps),
        every("groups", "eps"),
    ),
    "attention": (
        "attention",
        attention,
        {
            "inputs": ["q", "k", "v", "mask", "bias"],
            **every("scale", "causal", "window", "softcap"),
        },
    ),
    "attention, fused": (
        "attention",
        fused_attention,
        {"settings": {"scale": "any", "causal": [False, True]}, "axes": {"e": "d"}},
    ),
    "rotary": ("rotary", rotary, every("interleaved")),
    "glu": ("glu", lambda gate, up, name: GATES[name](gate) * up, every("activation")),
    "embedding": ("embedding", F.embedding, every("padding_index")),
    "softmax_cross_entropy": (
        "softmax_cross_entropy",
        cross_entropy,
        {
            "inputs": ["logits", "labels", "class_weights"],
            **every("reduction", "ignore_index", "label_smoothing", "softcap"),
        },
    ),
    "conv2d": ("conv2d", F.conv2d, every("stride", "padding", "dilation", "groups")),
    "max_pool2d": ("max_pool2d", F.max_pool2d, every("size", "stride", "padding")),
    "avg_pool2d": (
        "avg_pool2d",
        lambda x, size, stride, padding, count: F.avg_pool2d(
            x, size, stride, padding, False, count
        ),
        every("size", "stride", "padding", "count_padding"),
    ),
    "rnn": ("rnn", rnn, {}),
    "lstm": ("lstm", lstm, {}),
}

# On a CPU these really keep some sums in 16 bits.
NARROW_SUMS = {"layer_norm", "embedding", "conv2d", "attention, fused", "max_pool2d", "avg_pool2d"}
# And the backward pass of these is really wrong on some tensors that are not contiguous.
CONTIGUOUS = {"batch_norm", "batch_norm, evaluating"}


def make(name, dtype="float64", **keys):
    operation, function, declared = OWN[name]
    if name in NARROW_SUMS and dtype.endswith("16"):
        keys = {"accumulate": dtype} | keys
    keys = {"contiguous": name in CONTIGUOUS} | keys
    return backcheck.kernel(function, operation, framework="torch", dtype=dtype, **declared | keys)
