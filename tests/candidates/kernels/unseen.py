"""Twelve correct fused kernels, written from the public contract alone. None may fail a check.

Each takes another numerical route than its plain version, and computes in float32 or wider.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn
from torch.autograd import Function
from torch.nn import functional as F

import backcheck

BLOCK = 16
IGNORED = -100


def wide(*tensors):
    return [t.to(torch.promote_types(t.dtype, torch.float32)) for t in tensors]


def stored(dtype, *tensors):
    return tuple(t.to(dtype) for t in tensors)


def blocks(size):
    return [slice(start, start + BLOCK) for start in range(0, size, BLOCK)]


def kl_divergence(student, teacher, temperature):
    log_q = F.log_softmax(student / temperature, -1)
    log_p = F.log_softmax(teacher / temperature, -1)
    return (log_p.exp() * (log_p - log_q)).sum(-1).mean() * temperature**2


class KLDivergence(Function):
    """Finds the gradients in the forward pass, a block of rows at a time."""

    @staticmethod
    def forward(ctx, student, teacher, temperature):
        total, dstudent, dteacher = 0, [], []
        for rows in blocks(len(student)):
            s, t = wide(student[rows], teacher[rows])
            s = (s - s.amax(-1, keepdim=True)) / temperature
            t = (t - t.amax(-1, keepdim=True)) / temperature
            s_sum, t_sum = s.exp().sum(-1, keepdim=True), t.exp().sum(-1, keepdim=True)
            q, p = s.exp() / s_sum, t.exp() / t_sum
            log_ratio = t - s + torch.log(s_sum / t_sum)
            divergence = (p * log_ratio).sum(-1, keepdim=True)
            total = total + divergence.sum()
            dstudent.append(q - p)
            dteacher.append(p * (log_ratio - divergence))
        ctx.save_for_backward(torch.cat(dstudent), torch.cat(dteacher))
        ctx.scale = temperature / len(student)
        return (total * ctx.scale * temperature).to(student.dtype)

    @staticmethod
    def backward(ctx, dloss):
        scale = wide(dloss)[0] * ctx.scale
        return *stored(dloss.dtype, *(g * scale for g in ctx.saved_tensors)), None


def focal_loss(logits, targets, alpha, gamma):
    entropy = -targets * F.logsigmoid(logits) - (1 - targets) * F.logsigmoid(-logits)
    miss = targets * torch.sigmoid(-logits) + (1 - targets) * torch.sigmoid(logits)
    balance = alpha * targets + (1 - alpha) * (1 - targets)
    return balance * miss**gamma * entropy


class FocalLoss(Function):
    """Takes both probabilities and the entropy from one exponential, and recomputes them."""

    @staticmethod
    def terms(logits, targets, alpha):
        x, t = wide(logits, targets)
        e = torch.exp(-x.abs())
        p, q = torch.where(x >= 0, 1, e) / (1 + e), torch.where(x >= 0, e, 1) / (1 + e)
        entropy = torch.where(x >= 0, 1 - t, t) * x.abs() + e.log1p()
        return t, p, q, entropy, t * q + (1 - t) * p, 1 - alpha + (2 * alpha - 1) * t

    @staticmethod
    def forward(ctx, logits, targets, alpha, gamma):
        ctx.save_for_backward(logits, targets)
        ctx.alpha, ctx.gamma = alpha, gamma
        *_, entropy, miss, balance = FocalLoss.terms(logits, targets, alpha)
        return (miss**gamma * (balance * entropy)).to(logits.dtype)

    @staticmethod
    def backward(ctx, dloss):
        t, p, q, entropy, miss, balance = FocalLoss.terms(*ctx.saved_tensors, ctx.alpha)
        slope = ctx.gamma * (1 - 2 * t) * p * q * entropy + miss * ((1 - t) * p - t * q)
        dlogits = dloss * balance * miss ** (ctx.gamma - 1) * slope
        return dlogits.to(dloss.dtype), None, None, None


def z_loss(logits, labels, strength):
    counted = labels != IGNORED
    entropy = F.cross_entropy(logits, labels, ignore_index=IGNORED, reduction="sum")
    penalty = (logits.logsumexp(-1) ** 2 * counted).sum()
    return (entropy + strength * penalty) / counted.sum().clamp(min=1)


class ZLoss(Function):
    """Keeps a running maximum and sum over blocks of the vocabulary, and saves only those."""

    @staticmethod
    def forward(ctx, logits, labels, strength):
        (x,) = wide(logits)
        peak, total = x[:, :1], 0
        for columns in blocks(x.shape[1]):
            higher = torch.maximum(peak, x[:, columns].amax(-1, keepdim=True))
            fresh = (x[:, columns] - higher).exp().sum(-1, keepdim=True)
            peak, total = higher, total * (peak - higher).exp() + fresh
        counted = (labels != IGNORED)[:, None].to(x.dtype)
        share = counted / counted.sum().clamp(min=1)
        entropy = peak - x.gather(1, labels.clamp(min=0)[:, None]) + total.log()
        ctx.save_for_backward(logits, labels, peak, total, share)
        ctx.strength = strength
        return (share * (entropy + strength * (peak + total.log()) ** 2)).sum().to(logits.dtype)

    @staticmethod
    def backward(ctx, dloss):
        logits, labels, peak, total, share = ctx.saved_tensors
        p = (logits - peak).exp() / total
        hot = (labels[:, None] == torch.arange(p.shape[1])).to(p.dtype)
        slope = p - hot + 2 * ctx.strength * (peak + total.log()) * p
        return (slope * (share * dloss)).to(dloss.dtype), None, None


def linear_attention(q, k, v, decay):
    position = torch.arange(q.shape[1], dtype=torch.float64)
    fading = (decay ** (position[:, None] - position).abs()).tril().to(q.dtype)
    return (q @ k.mT / math.sqrt(q.shape[-1]) * fading) @ v


class LinearAttention(Function):
    """Carries a state from block to block. Each gradient is the same sweep, with other roles."""

    @staticmethod
    def sweep(q, k, v, decay):
        state, out = q.new_zeros(len(q), k.shape[-1], v.shape[-1]), []
        for qi, ki, vi in zip(*(a.split(BLOCK, 1) for a in (q, k, v)), strict=True):
            size = qi.shape[1]
            powers = q.new_tensor([decay**i for i in range(size + 1)])
            age = torch.arange(size)
            within = (qi @ ki.mT * powers[(age[:, None] - age).abs()]).tril()
            out.append(within @ vi + powers[1:, None] * (qi @ state))
            state = powers[size] * state + (ki * powers[:size, None].flip(0)).mT @ vi
        return torch.cat(out, 1)

    @staticmethod
    def forward(ctx, q, k, v, decay):
        ctx.save_for_backward(q, k, v)
        ctx.decay = decay
        return (LinearAttention.sweep(*wide(q, k, v), decay) * q.shape[-1] ** -0.5).to(q.dtype)

    @staticmethod
    def backward(ctx, dout):
        q, k, v, do = wide(*ctx.saved_tensors, dout)
        do = do * q.shape[-1] ** -0.5
        dq = LinearAttention.sweep(do, v, k, ctx.decay)
        dk = LinearAttention.sweep(v.flip(1), do.flip(1), q.flip(1), ctx.decay).flip(1)
        dv = LinearAttention.sweep(k.flip(1), q.flip(1), do.flip(1), ctx.decay).flip(1)
        return *stored(dout.dtype, dq, dk, dv), None


def sigmoid_attention(q, k, v, mask):
    scores = q @ k.mT / math.sqrt(q.shape[-1]) - math.log(k.shape[1])
    return (torch.sigmoid(scores) * mask) @ v


class SigmoidAttention(Function):
    """Recomputes the weights a block of keys at a time, and rounds them as for a tensor core."""

    @staticmethod
    def tiles(q, k, mask):
        for keys in blocks(k.shape[1]):
            scores = (q * q.shape[-1] ** -0.5) @ k[:, keys].mT - math.log(k.shape[1])
            yield keys, scores.masked_fill(~mask[:, keys], -math.inf)

    @staticmethod
    def forward(ctx, q, k, v, mask):
        ctx.save_for_backward(q, k, v, mask)
        dtype, out = q.dtype, 0
        q, k, v = wide(q, k, v)
        for keys, scores in SigmoidAttention.tiles(q, k, mask):
            out = out + scores.sigmoid().to(dtype).to(v.dtype) @ v[:, keys]
        return out.to(dtype)

    @staticmethod
    def backward(ctx, dout):
        *inputs, mask = ctx.saved_tensors
        q, k, v, do = wide(*inputs, dout)
        dq, dk, dv = 0, torch.empty_like(k), torch.empty_like(v)
        for keys, scores in SigmoidAttention.tiles(q, k, mask):
            p = scores.sigmoid()
            dscores = do @ v[:, keys].mT * p * (-scores).sigmoid() * q.shape[-1] ** -0.5
            dq = dq + dscores @ k[:, keys]
            dk[:, keys] = dscores.mT @ q
            dv[:, keys] = p.to(dout.dtype).to(do.dtype).mT @ do
        return *stored(dout.dtype, dq, dk, dv), None


def mixture_of_experts(x, logits, weight, top):
    # The output jumps at a tie, so both versions give it to the first expert.
    chosen = logits.argsort(dim=-1, descending=True, stable=True)[:, :top]
    gates = logits.gather(1, chosen).softmax(-1)
    dense = torch.zeros_like(logits).scatter(1, chosen, gates)
    return (dense[..., None] * torch.einsum("nd,eod->neo", x, weight)).sum(1)


class MixtureOfExperts(Function):
    """Runs each expert on its own tokens only, and never saves the experts' outputs."""

    @staticmethod
    def routes(chosen):
        for expert in chosen.any(0).nonzero()[:, 0].tolist():
            yield expert, chosen[:, expert].nonzero()[:, 0]

    @staticmethod
    def forward(ctx, x, logits, weight, top):
        tokens, scores, experts = wide(x, logits, weight)
        chosen = torch.zeros_like(scores, dtype=torch.bool)
        for _ in range(min(top, len(experts))):
            chosen.scatter_(1, scores.masked_fill(chosen, -math.inf).argmax(1, keepdim=True), True)
        gates = (scores - scores.amax(1, keepdim=True)).exp() * chosen
        gates = gates / gates.sum(1, keepdim=True)
        out = tokens.new_zeros(len(x), weight.shape[1])
        for e, rows in MixtureOfExperts.routes(chosen):
            out.index_add_(0, rows, (tokens[rows] * gates[rows, e, None]) @ experts[e].T)
        ctx.save_for_backward(x, weight, gates, chosen)
        return out.to(x.dtype)

    @staticmethod
    def backward(ctx, dout):
        x, weight, gates, chosen = ctx.saved_tensors
        x, weight, do = wide(x, weight, dout)
        dx, dgates, dweight = (a.new_zeros(a.shape) for a in (x, gates, weight))
        for e, rows in MixtureOfExperts.routes(chosen):
            back = do[rows] @ weight[e]
            dx.index_add_(0, rows, back * gates[rows, e, None])
            dgates[rows, e] = (back * x[rows]).sum(1)
            dweight[e] = (do[rows] * gates[rows, e, None]).T @ x[rows]
        dlogits = gates * (dgates - (gates * dgates).sum(1, keepdim=True))
        return *stored(dout.dtype, dx, dlogits, dweight), None


def causal_conv1d(x, weight, bias):
    length, width = x.shape[-1], weight.shape[-1]
    padded = np.pad(x, [(0, 0), (0, 0), (width - 1, 0)])
    z = bias[:, None]
    for tap in range(width):
        z = z + weight[:, tap, None] * padded[:, :, tap : tap + length]
    return z * np.exp(-np.logaddexp(0, -z))


class CausalConv1d(Function):
    """Depthwise, with SiLU. Recomputes the sums, and gathers dx from the steps that follow."""

    @staticmethod
    def convolve(x, weight, bias):
        width = weight.shape[-1]
        windows = F.pad(x, (width - 1, 0)).unfold(-1, width, 1)
        return windows, (windows * weight[:, None]).sum(-1) + bias[:, None]

    @staticmethod
    def forward(ctx, x, weight, bias):
        ctx.save_for_backward(x, weight, bias)
        _, z = CausalConv1d.convolve(*wide(x, weight, bias))
        return (z / (1 + torch.exp(-z))).to(x.dtype)

    @staticmethod
    def backward(ctx, dout):
        x, weight, bias, do = wide(*ctx.saved_tensors, dout)
        width = weight.shape[-1]
        windows, z = CausalConv1d.convolve(x, weight, bias)
        dz = do * z.sigmoid() * (1 + z * (-z).sigmoid())
        ahead = F.pad(dz, (0, width - 1)).unfold(-1, width, 1)
        dx = (ahead * weight.flip(-1)[:, None]).sum(-1)
        return stored(dout.dtype, dx, (dz[..., None] * windows).sum((0, 2)), dz.sum((0, 2)))


class GRUCell(nn.Module):
    def __init__(self, features, units):
        super().__init__()
        self.input = nn.Linear(features, 3 * units)
        self.hidden = nn.Linear(units, 3 * units)

    def forward(self, x, h):
        x_reset, x_update, x_new = self.input(x).chunk(3, -1)
        h_reset, h_update, h_new = self.hidden(h).chunk(3, -1)
        reset = torch.sigmoid(x_reset + h_reset)
        update = torch.sigmoid(x_update + h_update)
        new = torch.tanh(x_new + reset * h_new)
        return (1 - update) * new + update * h


class GRUStep(Function):
    """Saves the gates in float32, and takes their derivatives from them."""

    @staticmethod
    def forward(ctx, *inputs):
        x, h, w_x, b_x, w_h, b_h = wide(*inputs)
        split = 2 * h.shape[1]
        both = torch.cat([x, h], 1) @ torch.cat([w_x[:split], w_h[:split]], 1).T
        r, z = torch.sigmoid(both + (b_x + b_h)[:split]).chunk(2, 1)
        carried = torch.addmm(b_h[split:], h, w_h[split:].T)
        n = torch.tanh(torch.addmm(b_x[split:], x, w_x[split:].T) + r * carried)
        ctx.save_for_backward(*inputs, r, z, n, carried)
        return torch.lerp(n, h, z).to(inputs[0].dtype)

    @staticmethod
    def backward(ctx, dout):
        x, h, w_x, _, w_h, _, r, z, n, carried, do = wide(*ctx.saved_tensors, dout)
        dn = do * (1 - z) * (1 - n) * (1 + n)
        dr, dz = dn * carried * r * (1 - r), do * (h - n) * z * (1 - z)
        gx, gh = torch.cat([dr, dz, dn], 1), torch.cat([dr, dz, dn * r], 1)
        dx, dh = gx @ w_x, gh @ w_h + do * z
        return stored(dout.dtype, dx, dh, gx.T @ x, gx.sum(0), gh.T @ h, gh.sum(0))


class FusedGRUCell(nn.Module):
    def __init__(self, features, units):
        super().__init__()
        self.input = nn.Linear(features, 3 * units)
        self.hidden = nn.Linear(units, 3 * units)

    def forward(self, x, h):
        first, second = self.input, self.hidden
        return GRUStep.apply(x, h, first.weight, first.bias, second.weight, second.bias)


def dropout_add_norm(x, residual, weight, keep, rate, eps):
    total = x * keep / (1 - rate) + residual
    return total * torch.rsqrt(total.pow(2).mean(-1, keepdim=True) + eps) * weight, total


class DropoutAddNorm(Function):
    """Works from its second output, as rounded for storage, and keeps neither x nor residual."""

    @staticmethod
    def forward(ctx, x, residual, weight, keep, rate, eps):
        branch, stream, w = wide(x, residual, weight)
        ctx.boost = 1 / (1 - rate)
        total = torch.where(keep, stream + branch * ctx.boost, stream).to(x.dtype)
        (s,) = wide(total)
        rms = (torch.linalg.vecdot(s, s)[..., None] / s.shape[-1] + eps).sqrt()
        ctx.save_for_backward(total, weight, rms, keep)
        return (s / rms * w).to(x.dtype), total

    @staticmethod
    def backward(ctx, dout, dtotal):
        total, weight, rms, keep = ctx.saved_tensors
        unit = total / rms
        do, w = wide(dout, weight)
        ds = (do * w - unit * (do * w * unit).mean(-1, keepdim=True)) / rms + dtotal
        dx = torch.where(keep, ds * ctx.boost, 0)
        dweight = (do * unit).reshape(-1, len(w)).sum(0)
        return *stored(dout.dtype, dx, ds, dweight), None, None, None


def selective_scan(x, delta, rate, write, read):
    state, out = 0, []
    for t in range(x.shape[1]):
        step = delta[:, t, :, None]
        state = torch.exp(-step * rate) * state + step * x[:, t, :, None] * write[:, t, None]
        out.append((state * read[:, t, None]).sum(-1))
    return torch.stack(out, 1)


class SelectiveScan(Function):
    """Scans by doubling, and scans again in the backward pass in place of saving the states."""

    @staticmethod
    def scan(decay, h):
        for level in range((h.shape[1] - 1).bit_length()):
            gap = 2**level
            h = torch.cat([h[:, :gap], h[:, gap:] + decay[:, gap:] * h[:, :-gap]], 1)
            decay = torch.cat([decay[:, :gap], decay[:, gap:] * decay[:, :-gap]], 1)
        return h

    @staticmethod
    def states(x, delta, rate, write):
        decay = torch.exp(-delta[..., None] * rate)
        return decay, SelectiveScan.scan(decay, (delta * x)[..., None] * write[:, :, None])

    @staticmethod
    def forward(ctx, *inputs):
        ctx.save_for_backward(*inputs)
        *others, read = wide(*inputs)
        _, h = SelectiveScan.states(*others)
        return torch.einsum("btdn,btn->btd", h, read).to(inputs[0].dtype)

    @staticmethod
    def backward(ctx, dout):
        x, delta, rate, write, read, do = wide(*ctx.saved_tensors, dout)
        decay, h = SelectiveScan.states(x, delta, rate, write)
        arriving = do[..., None] * read[:, :, None]
        dh = SelectiveScan.scan(decay.roll(-1, 1).flip(1), arriving.flip(1)).flip(1)
        dexponent = dh * decay * torch.cat([torch.zeros_like(h[:, :1]), h[:, :-1]], 1)
        ddrive = torch.einsum("btdn,btn->btd", dh, write)
        ddelta = ddrive * x - (dexponent * rate).sum(-1)
        drate = -(dexponent * delta[..., None]).sum((0, 1))
        dwrite = torch.einsum("btdn,btd->btn", dh, delta * x)
        dread = torch.einsum("btdn,btd->btn", h, do)
        return stored(dout.dtype, ddrive * delta, ddelta, drate, dwrite, dread)


def jax_wide(*arrays):
    return [a.astype(jnp.promote_types(a.dtype, jnp.float32)) for a in arrays]


def dynamic_tanh(x, alpha, weight, bias):
    return weight * jnp.tanh(alpha * x) + bias


@jax.custom_vjp
def fused_dynamic_tanh(x, alpha, weight, bias):
    """Takes tanh and its slope from exponentials, so the slope keeps its digits in the tails."""
    return dynamic_tanh_forward(x, alpha, weight, bias)[0]


def tanh_and_slope(z):
    e = jnp.exp(-2 * jnp.abs(z))
    return -jnp.sign(z) * jnp.expm1(-2 * jnp.abs(z)) / (1 + e), 4 * e / (1 + e) ** 2


def dynamic_tanh_forward(x, alpha, weight, bias):
    z, a, w, b = jax_wide(x, alpha, weight, bias)
    return (w * tanh_and_slope(a * z)[0] + b).astype(x.dtype), (x, alpha, weight)


def dynamic_tanh_backward(saved, dout):
    x, alpha, weight, do = jax_wide(*saved, dout)
    tanh, slope = tanh_and_slope(alpha * x)
    dz = do * weight * slope
    rows = tuple(range(x.ndim - 1))
    gradients = dz * alpha, (dz * x).sum(), (do * tanh).sum(rows), do.sum(rows)
    return tuple(g.astype(dout.dtype) for g in gradients)


fused_dynamic_tanh.defvjp(dynamic_tanh_forward, dynamic_tanh_backward)


def info_nce(images, texts, temperature, eps):
    images = images / jnp.sqrt((images**2).sum(-1, keepdims=True) + eps)
    texts = texts / jnp.sqrt((texts**2).sum(-1, keepdims=True) + eps)
    logits = images @ texts.T / temperature
    both = jax.nn.log_softmax(logits, 0) + jax.nn.log_softmax(logits, 1)
    return -jnp.diagonal(both).mean() / 2


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def fused_info_nce(images, texts, temperature, eps):
    """Scales the raw products by the norms, and saves only the two log-sum-exps."""
    return info_nce_forward(images, texts, temperature, eps)[0]


def cosines(a, b, eps):
    inverse_a, inverse_b = (jax.lax.rsqrt((m * m).sum(-1, keepdims=True) + eps) for m in (a, b))
    return a @ b.T * inverse_a * inverse_b.T, inverse_a, inverse_b


def info_nce_forward(images, texts, temperature, eps):
    logits = cosines(*jax_wide(images, texts), eps)[0] / temperature
    by_row, by_column = jax.nn.logsumexp(logits, 1), jax.nn.logsumexp(logits, 0)
    loss = ((by_row + by_column) / 2 - jnp.diagonal(logits)).mean()
    return loss.astype(images.dtype), (images, texts, by_row, by_column)


def info_nce_backward(temperature, eps, saved, dloss):
    a, b, by_row, by_column, dl = jax_wide(*saved, dloss)
    cosine, inverse_a, inverse_b = cosines(a, b, eps)
    logits = cosine / temperature
    p = (jnp.exp(logits - by_row[:, None]) + jnp.exp(logits - by_column)) / 2
    dcosine = (p - jnp.eye(len(a), dtype=p.dtype)) * dl / (len(a) * temperature)
    a, b, radial = a * inverse_a, b * inverse_b, dcosine * cosine
    da = (dcosine @ b - a * radial.sum(1)[:, None]) * inverse_a
    db = (dcosine.T @ a - b * radial.sum(0)[:, None]) * inverse_b
    return da.astype(dloss.dtype), db.astype(dloss.dtype)


fused_info_nce.defvjp(info_nce_forward, info_nce_backward)


SOUND = {
    "kl_divergence": (
        KLDivergence,
        kl_divergence,
        {"inputs": {"student": "n v", "teacher": "n v"}, "settings": {"temperature": [1.0, 2.5]}},
    ),
    "focal_loss": (
        FocalLoss,
        focal_loss,
        {
            "inputs": {"logits": "... c", "targets": backcheck.real("... c", min=0, max=1)},
            "settings": {"alpha": [0.25, 0.5], "gamma": [2.0, 3.0]},
            "gradients": ["logits"],
        },
    ),
    "z_loss": (
        ZLoss,
        z_loss,
        {
            "inputs": {"logits": "n v", "labels": backcheck.index("n", below="v", ignore=IGNORED)},
            "settings": {"strength": [1e-4, 0.1]},
        },
    ),
    "linear_attention": (
        LinearAttention,
        linear_attention,
        {"inputs": {"q": "b t d", "k": "b t d", "v": "b t e"}, "settings": {"decay": [1.0, 0.9]}},
    ),
    "sigmoid_attention": (
        SigmoidAttention,
        sigmoid_attention,
        {"inputs": {"q": "b t d", "k": "b s d", "v": "b s e", "mask": backcheck.mask("t s")}},
    ),
    "mixture_of_experts": (
        MixtureOfExperts,
        mixture_of_experts,
        {"inputs": {"x": "n d", "logits": "n e", "weight": "e o d"}, "settings": {"top": [2, 3]}},
    ),
    "causal_conv1d": (
        CausalConv1d,
        causal_conv1d,
        {"inputs": {"x": "b c t", "weight": "c w", "bias": "c"}, "axes": {"w": [1, 4]}},
    ),
    "gru_cell": (FusedGRUCell(5, 6), GRUCell(5, 6), {"inputs": {"x": "n 5", "h": "n 6"}}),
    "dropout_add_norm": (
        DropoutAddNorm,
        dropout_add_norm,
        {
            "inputs": {
                "x": "... d",
                "residual": "... d",
                "weight": "d",
                "keep": backcheck.mask("... d"),
            },
            "settings": {"rate": [0.0, 0.1], "eps": [1e-5]},
        },
    ),
    "selective_scan": (
        SelectiveScan,
        selective_scan,
        {
            "inputs": {
                "x": "b t d",
                "delta": backcheck.real("b t d", min=0, max=1),
                "rate": backcheck.real("d n", min=0, max=8),
                "write": "b t n",
                "read": "b t n",
            },
            "axes": {"n": [1, 16]},
        },
    ),
    "dynamic_tanh": (
        fused_dynamic_tanh,
        dynamic_tanh,
        {"inputs": {"x": "... d", "alpha": "", "weight": "d", "bias": "d"}},
    ),
    "info_nce": (
        fused_info_nce,
        info_nce,
        {
            "inputs": {"images": "n d", "texts": "n d"},
            "settings": {"temperature": [0.07, 1.0], "eps": [1e-4]},
        },
    ),
}


def make(name, dtype="float64", **keys):
    kernel, plain, declaration = SOUND[name]
    return backcheck.kernel(kernel, plain, dtype=dtype, **declaration | keys)
