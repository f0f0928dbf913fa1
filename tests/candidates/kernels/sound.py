"""Sound kernels that take another way than their plain versions do."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import backcheck


def function(forward, backward):
    """`forward` gives its output and what to save. `backward` takes the upstream gradient first."""

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *arguments):
            output, ctx.saved = forward(*arguments)
            ctx.count = len(arguments)
            return output

        @staticmethod
        def backward(ctx, upstream):
            found = backward(upstream, *ctx.saved)
            return *found, *[None] * (ctx.count - len(found))

    return Custom


def wide(*tensors):
    found = [x if x.dtype == torch.float64 else x.float() for x in tensors]
    return found if len(found) > 1 else found[0]


def serial_sum(x, dim):
    """One addition after another, kept in float32 or float64."""
    values = wide(x).detach().numpy()
    return torch.tensor(np.cumsum(values, dim, dtype=values.dtype).take([-1], dim))


def rows(x):
    return x.reshape(-1, x.shape[-1])


def rms_norm(x, weight):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight


def layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5) * weight + bias


def attention(q, k, v, causal):
    scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).tril() == 0, -math.inf)
    return scores.softmax(-1) @ v


def cross_entropy(logits, labels):
    return F.cross_entropy(logits, labels)


def serial_rms(x, weight):
    scale = torch.rsqrt(serial_sum(wide(x) ** 2, -1) / x.shape[-1] + 1e-6)
    return (x * scale * weight).to(x.dtype), (x, weight, scale)


def serial_rms_backward(g, x, weight, scale):
    dz = wide(g) * weight
    dx = scale * (dz - x * scale**2 * serial_sum(dz * x, -1) / x.shape[-1])
    return dx.to(x.dtype), serial_sum(rows(g * (x * scale)), 0)[0].to(x.dtype)


def one_pass(x, weight, bias):
    mean = x.mean(-1, keepdim=True)
    scale = torch.rsqrt(((x * x).mean(-1, keepdim=True) - mean * mean).clamp(min=0) + 1e-5)
    return (x * scale - mean * scale) * weight + bias, (x, weight, mean, scale)


def one_pass_backward(g, x, weight, mean, scale):
    z, dz = (x - mean) * scale, g * weight
    dx = (dz - dz.mean(-1, keepdim=True) - z * (dz * z).mean(-1, keepdim=True)) * scale
    return dx, rows(g * z).sum(0), rows(g).sum(0)


def textbook_backward(g, x, weight, mean, scale):
    """Through the variance and the mean in turn, as a course derives it."""
    n, dz = x.shape[-1], g * weight
    dvariance = (dz * (x - mean)).sum(-1, keepdim=True) * -0.5 * scale**3
    dmean = -(dz * scale).sum(-1, keepdim=True) - 2 * dvariance * (x - mean).mean(-1, keepdim=True)
    dx = dz * scale + dvariance * 2 / n * (x - mean) + dmean / n
    return dx, rows(g * (x - mean) * scale).sum(0), rows(g).sum(0)


def two_pass(x, weight, bias):
    mean = x.mean(-1, keepdim=True)
    scale = 1 / torch.sqrt(x.var(-1, keepdim=True, unbiased=False) + 1e-5)
    return (x - mean) * scale * weight + bias, (x, weight, mean, scale)


def _scores(q, k, causal):
    scores = wide(q) @ wide(k).mT * (math.log2(math.e) / math.sqrt(q.shape[-1]))
    hidden = torch.arange(q.shape[-2])[:, None] < torch.arange(k.shape[-2])
    return scores.masked_fill(hidden & causal, -math.inf)


def flash(q, k, v, causal):
    """An online softmax in base 2, over tiles of keys."""
    scores = _scores(q, k, causal)
    top, total, out = torch.full_like(scores[..., :1], -math.inf), 0, 0
    for start in range(0, k.shape[-2], 16):
        tile = scores[..., start : start + 16]
        new = torch.maximum(top, tile.amax(-1, keepdim=True))
        p, old = torch.exp2(tile - new), torch.exp2(top - new)
        total, top = total * old + p.sum(-1, keepdim=True), new
        out = out * old + wide(p.to(v.dtype)) @ wide(v[..., start : start + 16, :])
    out = (out / total).to(q.dtype)
    return out, (q, k, v, out.clone(), top + total.log2(), causal)


def flash_backward(g, q, k, v, out, log_total, causal):
    p = torch.exp2(_scores(q, k, causal) - log_total)
    ds = p * (wide(g) @ wide(v).mT - (wide(g) * out).sum(-1, keepdim=True))
    ds, p = wide((ds / math.sqrt(q.shape[-1])).to(q.dtype), p.to(q.dtype))
    return [each.to(q.dtype) for each in (ds @ wide(k), ds.mT @ wide(q), p.mT @ wide(g))]


def fused_entropy(logits, labels):
    counted, z = labels != -100, wide(logits)
    log_total, picked = z.logsumexp(1), z.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    loss = ((log_total - picked) * counted).sum() / counted.sum()
    return loss.to(logits.dtype), (logits, labels, log_total, counted)


def fused_entropy_backward(g, logits, labels, log_total, counted):
    dz = torch.exp(logits - log_total[:, None]) - F.one_hot(labels.clamp(min=0), logits.shape[1])
    return [(dz * counted[:, None] * (wide(g) / counted.sum())).to(logits.dtype)]


def swiglu_backward(g, gate, up):
    s = torch.sigmoid(gate)
    return g * up * (s + gate * s * (1 - s)), g * gate * s


def softmax_backward(g, y):
    return [g * y - y * (g * y).sum(-1, keepdim=True)]


def rotate(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def complex_rotation(x, cos, sin):
    turned = torch.complex(*wide(*x.chunk(2, -1))) * torch.complex(*wide(cos, sin))
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


def recurrence(decay, x):
    h, states = torch.zeros_like(x[0]), []
    for a, b in zip(decay, x):
        h = a * h + b
        states.append(h)
    return torch.stack(states)


def doubling_scan(decay, x):
    """Its sums are kept in float32. In bfloat16 they have no digit left near a decay of −1."""
    dtype, (decay, x) = x.dtype, wide(decay, x)
    for shift in (2**k for k in range(math.ceil(math.log2(len(x))))):
        x = torch.cat([x[:shift], x[shift:] + decay[shift:] * x[:-shift]])
        decay = torch.cat([decay[:shift], decay[shift:] * decay[:-shift]])
    return (x + 0 * decay).to(dtype)


class Block(nn.Module):
    def __init__(self, fast, d=8, heads=2):
        super().__init__()
        self.fast, self.heads = fast, heads
        self.norm1, self.norm2 = Norm(fast, d), Norm(fast, d)
        self.qkv, self.out = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.up, self.down = nn.Linear(d, 2 * d), nn.Linear(2 * d, d)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = (Flash.apply if self.fast else attention)(q, k, v, True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Norm(nn.Module):
    def __init__(self, fast, d):
        super().__init__()
        self.fast, self.weight = fast, nn.Parameter(torch.ones(d))

    def forward(self, x):
        return (SerialRms.apply if self.fast else rms_norm)(x, self.weight)


def jax_kernel(forward, backward):
    kernel = jax.custom_vjp(lambda *arguments: forward(*arguments)[0])
    kernel.defvjp(forward, lambda saved, g: tuple(backward(g, *saved)))
    return kernel


def jax_layer_norm(x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(
        x.var(-1, keepdims=True) + 1e-5
    ) * weight + bias


def jax_norm(x, weight, bias):
    mean = x.mean(-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.maximum((x * x).mean(-1, keepdims=True) - mean**2, 0) + 1e-5)
    return (x - mean) * scale * weight + bias, ((x - mean) * scale, weight, scale)


def jax_norm_backward(g, z, weight, scale):
    dz = g * weight
    dx = scale * (dz - dz.mean(-1, keepdims=True) - z * (dz * z).mean(-1, keepdims=True))
    return dx, rows(g * z).sum(0), rows(g).sum(0)


def jax_attention(q, k, v):
    return jax.nn.softmax(jnp.einsum("btd,bsd->bts", q, k) / q.shape[-1] ** 0.5) @ v


def jax_flash(q, k, v):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    log_total = jax.nn.logsumexp(scores, -1, keepdims=True)
    out = jnp.exp(scores - log_total) @ v
    return out, (q, k, v, out, log_total)


def jax_flash_backward(g, q, k, v, out, log_total):
    p = jnp.exp(q @ k.mT * q.shape[-1] ** -0.5 - log_total)
    ds = p * (g @ v.mT - (g * out).sum(-1, keepdims=True)) * q.shape[-1] ** -0.5
    return ds @ k, ds.mT @ q, p.mT @ g


def numpy_norm(x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(
        x.var(-1, keepdims=True) + 1e-5
    ) * weight + bias


SerialRms, Flash = function(serial_rms, serial_rms_backward), function(flash, flash_backward)
OnePass = function(one_pass, one_pass_backward)
FusedEntropy = function(fused_entropy, fused_entropy_backward)

RMS = {"inputs": {"x": "... d", "weight": "d"}}
NORM = {"inputs": {"x": "... d", "weight": "d", "bias": "d"}}
ATTENTION = {
    "inputs": {"q": "b t d", "k": "b s d", "v": "b s e"},
    "settings": {"causal": [False, True]},
}
LABELS = backcheck.index("n", below="v", ignore=-100)
ENTROPY = {"inputs": {"logits": "n v", "labels": LABELS}}
UNIT = backcheck.real("t d", min=-1, max=1)

# A name, and then the kernel, its plain version and the declaration.
SOUND = {
    "fused RMS norm": (lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), rms_norm, RMS),
    "RMS norm, serial sums": (SerialRms, rms_norm, RMS),
    "RMS norm, its own forward pass": (
        function(lambda x, w: (rms_norm(x, w), serial_rms(x, w)[1]), serial_rms_backward),
        None,
        RMS,
    ),
    "fused layer norm": (lambda x, w, b: F.layer_norm(x, w.shape, w, b), layer_norm, NORM),
    "layer norm, one-pass variance": (OnePass, layer_norm, NORM),
    "layer norm, one pass, against the fused": (
        OnePass,
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        NORM,
    ),
    "layer norm, a course's derivation": (function(two_pass, textbook_backward), numpy_norm, NORM),
    "fused attention": (
        lambda q, k, v, causal: F.scaled_dot_product_attention(
            q[:, None], k[:, None], v[:, None], is_causal=causal
        )[:, 0],
        attention,
        ATTENTION | {"axes": {"e": "d"}},
    ),
    "flash-style attention": (Flash, attention, ATTENTION),
    "fused cross-entropy": (FusedEntropy, cross_entropy, ENTROPY),
    "linear and cross-entropy": (
        lambda x, w, labels: FusedEntropy.apply(x @ w.T, labels),
        lambda x, w, labels: F.cross_entropy(F.linear(x, w), labels),
        {"inputs": {"x": "n d", "weight": "v d", "labels": LABELS}},
    ),
    "SwiGLU": (
        function(lambda gate, up: (gate * gate.sigmoid() * up, (gate, up)), swiglu_backward),
        lambda gate, up: F.silu(gate) * up,
        {"inputs": {"gate": "... d", "up": "... d"}},
    ),
    "softmax": (
        function(lambda z: (z.softmax(-1), [z.softmax(-1)]), softmax_backward),
        "softmax",
        {},
    ),
    "fused GELU": (
        F.gelu,
        lambda z: z / 2 * (1 + torch.erf(z / 2**0.5)),
        {"inputs": {"z": "... d"}},
    ),
    "rotary embedding": (
        rotate,
        complex_rotation,
        {"inputs": {"x": "b t 2*d", "cos": UNIT, "sin": UNIT}, "gradients": ["x"]},
    ),
    "a scan by doubling": (doubling_scan, recurrence, {"inputs": {"decay": UNIT, "x": "t d"}}),
    "a transformer block": (Block(True), Block(False), {"inputs": {"x": "b t 8"}}),
    "JAX layer norm": (jax_kernel(jax_norm, jax_norm_backward), jax_layer_norm, NORM),
    "JAX attention": (
        jax_kernel(jax_flash, jax_flash_backward),
        jax_attention,
        {"inputs": ATTENTION["inputs"]},
    ),
    "JAX GELU": (jax.nn.gelu, "gelu_tanh", {}),
    "JAX log-softmax": (
        jax.nn.log_softmax,
        lambda z: z - jax.nn.logsumexp(z, -1, keepdims=True),
        {"inputs": {"z": "... d"}},
    ),
}

# On a CPU this really keeps some sums in 16 bits.
NARROW_SUMS = {"fused layer norm"}


def make(name, dtype="float64", **keys):
    kernel, plain, declared = SOUND[name]
    if name in NARROW_SUMS and dtype.endswith("16"):
        keys = {"accumulate": dtype} | keys
    return backcheck.kernel(kernel, plain, dtype=dtype, **declared | keys)


def rounding_cross_entropy(early):
    """In bfloat16, with float32 inside. It is wrong to round p `early`, before subtracting 1."""

    def backward(g, logits, labels, log_total, counted):
        p = torch.exp(logits - log_total[:, None])
        dz = wide(p.to(logits.dtype)) if early else p
        dz = dz - F.one_hot(labels.clamp(min=0), logits.shape[1])
        return [(dz * counted[:, None] * (wide(g) / counted.sum())).to(logits.dtype)]

    kernel = function(fused_entropy, backward)
    return backcheck.kernel(kernel, cross_entropy, dtype="bfloat16", compute="float32", **ENTROPY)
