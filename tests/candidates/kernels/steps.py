"""Faults whose cause is known, for testing the diagnosis of a line and a factor.

A fault is named "base.fault", or "base.submodule.fault" if it holds in that submodule only.
Every forward pass is right. The kernels share no step with the plain versions.
"""

import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.autograd import Function

import backcheck

WIDTH, HEADS, HIDDEN = 8, 2, 16
HEAD = WIDTH // HEADS
EPS = 1e-5

# The plain versions


def rms_norm(x, weight, eps):
    square = x * x
    energy = square.mean(-1, keepdim=True)
    inverse_rms = torch.rsqrt(energy + eps)
    unit = x * inverse_rms
    return unit * weight


def layer_norm(x, weight, bias, eps):
    centre = x.mean(-1, keepdim=True)
    centred = x - centre
    deviation = centred.pow(2)
    variance = deviation.mean(-1, keepdim=True)
    spread = torch.sqrt(variance + eps)
    standard = centred / spread
    stretched = standard * weight
    return stretched + bias


def response_norm(x, weight, eps):
    power = x.pow(2)
    channel_power = power.sum(-2, keepdim=True)
    magnitude = torch.sqrt(channel_power + eps)
    typical = magnitude.mean(-1, keepdim=True)
    relative = magnitude / typical
    response = x * relative
    weighted = response * weight
    return weighted + x


def attention(q, k, v, scale, softcap):
    future = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).triu(1)
    shrunk = q / math.sqrt(q.shape[-1])
    products = shrunk @ k.mT
    scores = products * scale
    reduced = scores / softcap
    squashed = torch.tanh(reduced)
    capped = squashed * softcap
    masked = capped.masked_fill(future, -math.inf)
    normaliser = masked.logsumexp(-1, keepdim=True)
    shifted = masked - normaliser
    probabilities = shifted.exp()
    return probabilities @ v


def cross_entropy(logits, labels, smoothing):
    partition = logits.logsumexp(-1, keepdim=True)
    picked = logits.gather(1, labels[:, None])
    average = logits.mean(-1, keepdim=True)
    sharp = (1 - smoothing) * picked
    smooth = smoothing * average
    losses = partition - sharp - smooth
    return losses.mean()


def dice_loss(logits, targets, prior):
    predicted = torch.sigmoid(logits)
    agreement = predicted * targets
    overlap = agreement.sum(-1)
    mass = predicted.sum(-1)
    area = targets.sum(-1)
    numerator = 2 * overlap + prior
    denominator = mass + area + prior
    dice = numerator / denominator
    return 1 - dice.mean()


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))
        self.bias = nn.Parameter(torch.zeros(WIDTH))

    def forward(self, x):
        return layer_norm(x, self.weight, self.bias, EPS)


def split_heads(x):
    return x.unflatten(-1, (HEADS, HEAD)).transpose(1, 2)


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH, bias=False)
        self.key = nn.Linear(WIDTH, WIDTH, bias=False)
        self.value = nn.Linear(WIDTH, WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x):
        later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        queries = self.query(x)
        keys = self.key(x)
        values = self.value(x)
        matches = split_heads(queries) @ split_heads(keys).mT
        affinity = matches / math.sqrt(HEAD)
        visible = affinity.masked_fill(later, -math.inf)
        shares = visible.softmax(-1)
        mixed = shares @ split_heads(values)
        merged = mixed.transpose(1, 2).flatten(2)
        return self.out(merged)


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x):
        hidden = self.up(x)
        gate = torch.sigmoid(hidden)
        activated = hidden * gate
        return self.down(activated)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.attention = Norm(), SelfAttention()
        self.norm2, self.mlp = Norm(), FeedForward()

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(Layer(), Layer())
        self.norm = Norm()

    def forward(self, x):
        return self.norm(self.layers(x))


# The kernels


class Tap(Function):
    """The identity, with `rule` applied to its gradient."""

    @staticmethod
    def forward(ctx, x, rule):
        ctx.rule = rule
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        return ctx.rule(dy), None


def gain(fault, **factors):
    return factors.get(fault, 1)


def scaled(x, fault, **factors):
    return Tap.apply(x, lambda g: g * gain(fault, **factors))


def altered(x, fault, **rules):
    return Tap.apply(x, rules[fault]) if fault in rules else x


def wide(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def sum_rows(x):
    return x.reshape(-1, x.shape[-1]).sum(0)


def previous_row(x):
    return x.reshape(-1, x.shape[-1]).roll(1, 0).reshape(x.shape)


def last_row_from_first(x):
    rows = x.reshape(-1, x.shape[-1])
    return torch.cat([rows[:-1], rows[:1]]).reshape(x.shape)


def first_16(x):
    return x * (torch.arange(x.shape[-1]) < 16)


class FusedRMSNorm(Function):
    @staticmethod
    def forward(ctx, x, w, eps, fault):
        r = 1 / (x.square().sum(-1, keepdim=True) / len(w) + eps).sqrt()
        ctx.save_for_backward(x, w, r)
        ctx.fault = fault
        return x * w * r

    @staticmethod
    def backward(ctx, dy):
        (x, w, r), fault = ctx.saved_tensors, ctx.fault
        if fault == "stale_statistics":
            r = previous_row(r)
        xhat, g = x * r, dy * w
        terms = (dy if fault == "projection_without_weight" else g) * xhat
        if fault == "projection_of_16_columns":
            terms = first_16(terms)
        c = terms.sum(-1, keepdim=True) / len(w)
        c = c * gain(fault, energy_constant=0, energy_summed=len(w), square_halved=0.5)
        c = c * gain(fault, root_doubled=2, root_reversed=-1)
        dx = (g - xhat * c) * r
        if fault == "added_constant":
            dx = dx + 0.25
        return dx, sum_rows(dy * (x if fault == "weight_from_raw_input" else xhat)), None, None


class FusedLayerNorm(Function):
    @staticmethod
    def forward(ctx, x, w, b, eps, fault):
        var, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
        r = torch.rsqrt(var + eps)
        ctx.save_for_backward(x, w, mean, r)
        ctx.fault = fault
        return torch.addcmul(b, (x - mean) * r, w)

    @staticmethod
    def backward(ctx, dy):
        (x, w, mean, r), fault = ctx.saved_tensors, ctx.fault
        xhat = (x - mean) * r
        if fault == "last_row_stale":
            xhat = last_row_from_first(xhat)
        g = dy * (w.flip(0) if fault == "weight_flipped" else w)
        c1 = g.mean(-1, keepdim=True)
        c1 = c1 * gain(fault, mean_constant=0, mean_summed=len(w), mean_reversed=-1)
        c2 = (g * xhat).mean(-1, keepdim=True)
        c2 = c2 * gain(fault, variance_constant=0, variance_summed=len(w), square_halved=0.5)
        c2 = c2 * gain(fault, root_doubled=2)
        dx, dw = (g - c1 - xhat * c2) * r, sum_rows(dy * xhat)
        if fault == "clipped":
            dx = dx.clamp(-0.5, 0.5)
        if fault == "shifted_beyond_16":
            dw = torch.cat([dw[:16], dw[15:-1]])
        return dx, dw, sum_rows(g if fault == "bias_after_weight" else dy), None, None


def fast_response_norm(x, w, eps, fault):
    squares = scaled(torch.linalg.vecdot(x, x, dim=-2), fault, power_halved=0.5)
    norms = scaled((squares + eps) ** 0.5, fault, magnitude_doubled=2)
    norms = altered(norms, fault, channels_shifted=lambda g: g.roll(1, -1))
    total = scaled(norms.sum(-1, keepdim=True), fault, typical_constant=0, typical_summed=len(w))
    ratio = scaled(norms * len(w) / total, fault, relative_constant=0, relative_reversed=-1)
    ratio = altered(ratio, fault, rectified=torch.relu)
    return x * (1 + w * ratio.unsqueeze(-2))


class FusedAttention(Function):
    @staticmethod
    def logits(q, k, scale, softcap, ahead=0):
        tanh = torch.tanh(q @ k.mT * (scale * q.shape[-1] ** -0.5 / softcap))
        seen = torch.arange(k.shape[1]) <= torch.arange(q.shape[1])[:, None] + ahead
        return tanh, torch.where(seen, softcap * tanh, -math.inf)

    @staticmethod
    def forward(ctx, q, k, v, scale, softcap, fault):
        _, s = FusedAttention.logits(q, k, scale, softcap)
        out = s.softmax(-1) @ v
        ctx.save_for_backward(q, k, v, out, s.logsumexp(-1, keepdim=True))
        ctx.scale, ctx.softcap, ctx.fault = scale, softcap, fault
        return out

    @staticmethod
    def backward(ctx, do):
        q, k, v, out, lse = ctx.saved_tensors
        scale, softcap, fault, root = ctx.scale, ctx.softcap, ctx.fault, q.shape[-1] ** 0.5
        tanh, s = FusedAttention.logits(q, k, scale, softcap, int(fault == "mask_off_by_one"))
        p = torch.exp(s - lse)
        delta = (do * out).sum(-1, keepdim=True)
        if fault == "stale_delta":
            delta = previous_row(delta)
        delta = delta * gain(fault, normaliser_constant=0, normaliser_doubled=2)
        ds = p * (do @ v.mT - delta) * gain(fault, probabilities_halved=0.5)
        ds = ds * (1 - tanh if fault == "tanh_slope_unsquared" else 1 - tanh * tanh)
        ds = ds * gain(fault, softcap_not_divided=softcap)
        ds = ds * scale ** {"scale_left_out": 0, "scale_twice": 2}.get(fault, 1)
        dq = (first_16(ds) if fault == "queries_from_16_keys" else ds) @ k
        if fault != "root_left_out":
            dq = dq / root
        if fault == "transposed_when_square" and p.shape[1] == p.shape[2]:
            p = p.mT
        return dq, ds.mT @ q / root, p.mT @ do, None, None, None


class FusedCrossEntropy(Function):
    @staticmethod
    def forward(ctx, x, labels, smoothing, fault):
        log_p = x.log_softmax(-1)
        ctx.save_for_backward(x, labels)
        ctx.smoothing, ctx.fault = smoothing, fault
        hit = log_p[torch.arange(len(x)), labels]
        return -((1 - smoothing) * hit.sum() + smoothing * log_p.sum() / x.shape[1]) / len(x)

    @staticmethod
    def backward(ctx, dloss):
        (x, labels), smoothing, fault = ctx.saved_tensors, ctx.smoothing, ctx.fault
        n, v = x.shape
        p = x.sigmoid() if fault == "sigmoid_for_softmax" else x.softmax(-1)
        if fault == "softmax_of_16_columns":
            p = first_16(p)
        if fault == "last_row_stale":
            p = last_row_from_first(p)
        if fault == "label_off_by_one":
            labels = (labels + 1) % v
        hot = (labels[:, None] == torch.arange(v)).to(x.dtype) * (1 - smoothing)
        hot = hot * gain(fault, picked_reversed=-1, picked_constant=0)
        floor = smoothing / v * gain(fault, average_constant=0, average_summed=v)
        dx = p * gain(fault, partition_halved=0.5) - hot - floor
        return dx * (dloss if fault == "rows_summed" else dloss / n), None, None, None


def fast_dice_loss(x, t, prior, fault):
    x = altered(x, fault, second_derivative=lambda g: g * (1 - 2 * x.sigmoid()))
    p = x.sigmoid()
    both = scaled(torch.linalg.vecdot(p, t), fault, overlap_halved=0.5)
    both = altered(both, fault, rows_shifted=lambda g: g.roll(1))
    union = scaled(p.sum(-1), fault, mass_constant=0) + t.sum(-1) + prior
    union = scaled(union, fault, denominator_reversed=-1, denominator_doubled=2)
    return (len(x) - ((2 * both + prior) / union).sum()) / len(x)


class FusedLinear(Function):
    @staticmethod
    def forward(ctx, x, w, fault):
        ctx.save_for_backward(x, w)
        ctx.fault = fault
        return x @ w.T

    @staticmethod
    def backward(ctx, dy):
        x, w = ctx.saved_tensors
        dx = dy @ (w.T if ctx.fault == "weight_transposed" else w)
        return dx, dy.flatten(0, -2).T @ x.flatten(0, -2), None


class FusedSiLU(Function):
    @staticmethod
    def forward(ctx, z, fault):
        ctx.save_for_backward(z)
        ctx.fault = fault
        return nn.functional.silu(z)

    @staticmethod
    def backward(ctx, dy):
        (z,), fault = ctx.saved_tensors, ctx.fault
        if fault == "slope_at_output":
            z = nn.functional.silu(z)
        bend = z * (-z).sigmoid() * gain(fault, gate_constant=0, gate_doubled=2)
        return dy * z.sigmoid() * (1 + bend), None


class Kernel(nn.Module):
    fault = None


class Widened(Kernel):
    """Runs a function in float32 or wider, whatever the dtype of its inputs and output."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        widened = [
            wide(a) if torch.is_tensor(a) and a.is_floating_point() else a for a in arguments
        ]
        return self.function(*widened, self.fault).to(arguments[0].dtype)


class FastLinear(Kernel):
    def __init__(self, inputs=WIDTH, outputs=WIDTH):
        super().__init__()
        self.weight = nn.Parameter(torch.eye(outputs, inputs))

    def forward(self, x):
        return FusedLinear.apply(x, wide(self.weight), self.fault)


class FastNorm(Kernel):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.zeros(WIDTH))

    def forward(self, x):
        return FusedLayerNorm.apply(x, wide(self.weight), wide(self.bias), EPS, self.fault)


class FastSelfAttention(Kernel):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (FastLinear() for _ in range(4))

    def forward(self, x):
        (b, t, _), fault = x.shape, self.fault
        q, k, v = (f(x).reshape(b, t, HEADS, HEAD) for f in (self.query, self.key, self.value))
        q = scaled(q, fault, queries_reversed=-1)
        k = scaled(k, fault, keys_constant=0)
        v = scaled(v, fault, values_halved=0.5)
        v = altered(v, fault, heads_swapped=lambda g: g.flip(2))
        s = torch.einsum("bthd,bshd->bhts", q * HEAD**-0.5, k)
        s = scaled(s, fault, root_left_out=HEAD**0.5)
        p = (s + s.new_full((t, t), -math.inf).triu(1)).softmax(-1)
        p = scaled(p, fault, shares_constant=0, shares_times_length=t)
        return self.out(torch.einsum("bhts,bshd->bthd", p, v).reshape(b, t, WIDTH))


class FastFeedForward(Kernel):
    def __init__(self):
        super().__init__()
        self.up, self.down = FastLinear(WIDTH, HIDDEN), FastLinear(HIDDEN, WIDTH)

    def forward(self, x):
        a = FusedSiLU.apply(self.up(x), self.fault)
        return self.down(scaled(a, self.fault, activation_halved=0.5))


class FastLayer(Kernel):
    def __init__(self):
        super().__init__()
        self.norm1 = FastNorm()
        self.attention = FastSelfAttention()
        self.norm2 = FastNorm()
        self.mlp = FastFeedForward()

    def forward(self, stream):
        for norm, branch in (self.norm1, self.attention), (self.norm2, self.mlp):
            stream = branch(norm(stream)) + stream
        return stream


class FastTransformer(Kernel):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(FastLayer() for _ in range(2))
        self.norm = FastNorm()

    def forward(self, x):
        stream = wide(x)
        for module in *self.layers, self.norm:
            stream = module(stream)
        return stream.to(x.dtype)


# The candidates

FUNCTIONS = {
    "rms_norm": (
        FusedRMSNorm.apply,
        rms_norm,
        {"inputs": {"x": "... d", "weight": "d"}, "settings": {"eps": [EPS]}},
    ),
    "layer_norm": (
        FusedLayerNorm.apply,
        layer_norm,
        {"inputs": {"x": "... d", "weight": "d", "bias": "d"}, "settings": {"eps": [EPS]}},
    ),
    "response_norm": (
        fast_response_norm,
        response_norm,
        {"inputs": {"x": "b t c", "weight": "c"}, "settings": {"eps": [EPS]}},
    ),
    "attention": (
        FusedAttention.apply,
        attention,
        {
            "inputs": {"q": "b t d", "k": "b s d", "v": "b s e"},
            "settings": {"scale": [0.3, 1.7], "softcap": [2.5, 7.0]},
        },
    ),
    "cross_entropy": (
        FusedCrossEntropy.apply,
        cross_entropy,
        {
            "inputs": {"logits": "n v", "labels": backcheck.index("n", below="v")},
            "settings": {"smoothing": [0.1, 0.3]},
        },
    ),
    "dice_loss": (
        fast_dice_loss,
        dice_loss,
        {
            "inputs": {"logits": "n d", "targets": backcheck.real("n d", min=0, max=1)},
            "settings": {"prior": [1.0]},
        },
    ),
}
BASES = (*FUNCTIONS, "transformer")


class StepFault(NamedTuple):
    line: str
    factor: Callable


def fixed(number):
    return lambda case: number


def size(name, axis, power=1):
    return lambda case: case.inputs[name].shape[axis] ** power


def setting(name, power=1):
    return lambda case: case.settings[name] ** power


STEP_FAULTS = {
    "rms_norm.energy_constant": StepFault("energy = ", fixed(0)),
    "rms_norm.energy_summed": StepFault("energy = ", size("x", -1)),
    "rms_norm.square_halved": StepFault("square = ", fixed(0.5)),
    "rms_norm.root_doubled": StepFault("inverse_rms = ", fixed(2)),
    "rms_norm.root_reversed": StepFault("inverse_rms = ", fixed(-1)),
    "layer_norm.mean_constant": StepFault("centre = ", fixed(0)),
    "layer_norm.mean_summed": StepFault("centre = ", size("x", -1)),
    "layer_norm.variance_constant": StepFault("variance = ", fixed(0)),
    "layer_norm.square_halved": StepFault("deviation = ", fixed(0.5)),
    "layer_norm.root_doubled": StepFault("spread = ", fixed(2)),
    "response_norm.power_halved": StepFault("power = x", fixed(0.5)),
    "response_norm.magnitude_doubled": StepFault("magnitude = ", fixed(2)),
    "response_norm.typical_constant": StepFault("typical = ", fixed(0)),
    "response_norm.typical_summed": StepFault("typical = ", size("x", -1)),
    "response_norm.relative_constant": StepFault("relative = ", fixed(0)),
    "response_norm.relative_reversed": StepFault("relative = ", fixed(-1)),
    "attention.normaliser_constant": StepFault("normaliser = ", fixed(0)),
    "attention.normaliser_doubled": StepFault("normaliser = ", fixed(2)),
    "attention.probabilities_halved": StepFault("probabilities = ", fixed(0.5)),
    "attention.root_left_out": StepFault("shrunk = ", size("q", -1, 0.5)),
    "attention.scale_left_out": StepFault("scores = ", setting("scale", -1)),
    "attention.scale_twice": StepFault("scores = ", setting("scale")),
    "attention.softcap_not_divided": StepFault("reduced = ", setting("softcap")),
    "cross_entropy.partition_halved": StepFault("partition = ", fixed(0.5)),
    "cross_entropy.picked_constant": StepFault("picked = ", fixed(0)),
    "cross_entropy.picked_reversed": StepFault("picked = ", fixed(-1)),
    "cross_entropy.average_constant": StepFault("average = ", fixed(0)),
    "cross_entropy.average_summed": StepFault("average = ", size("logits", 1)),
    "cross_entropy.rows_summed": StepFault("losses.mean()", size("logits", 0)),
    "dice_loss.overlap_halved": StepFault("overlap = ", fixed(0.5)),
    "dice_loss.mass_constant": StepFault("mass = ", fixed(0)),
    "dice_loss.denominator_reversed": StepFault("denominator = ", fixed(-1)),
    "dice_loss.denominator_doubled": StepFault("denominator = ", fixed(2)),
    "transformer.variance_constant": StepFault("variance = ", fixed(0)),
    "transformer.mean_constant": StepFault("centre = ", fixed(0)),
    "transformer.root_doubled": StepFault("spread = ", fixed(2)),
    "transformer.root_left_out": StepFault("affinity = ", fixed(math.sqrt(HEAD))),
    "transformer.values_halved": StepFault("values = ", fixed(0.5)),
    "transformer.shares_constant": StepFault("shares = ", fixed(0)),
    "transformer.gate_constant": StepFault("gate = ", fixed(0)),
    "transformer.layers.0.square_halved": StepFault("deviation = ", fixed(0.5)),
    "transformer.layers.0.attention.queries_reversed": StepFault("queries = ", fixed(-1)),
    "transformer.layers.0.attention.shares_times_length": StepFault("shares = ", size("x", 1)),
    "transformer.layers.0.mlp.activation_halved": StepFault("activated = ", fixed(0.5)),
    "transformer.layers.1.norm1.variance_constant": StepFault("variance = ", fixed(0)),
    "transformer.layers.1.attention.keys_constant": StepFault("keys = ", fixed(0)),
    "transformer.layers.1.norm2.mean_reversed": StepFault("centre = ", fixed(-1)),
    "transformer.layers.1.mlp.gate_doubled": StepFault("gate = ", fixed(2)),
    "transformer.norm.variance_summed": StepFault("variance = ", fixed(WIDTH)),
}

OTHER_FAULTS = (
    "rms_norm.stale_statistics",
    "rms_norm.projection_without_weight",
    "rms_norm.projection_of_16_columns",
    "rms_norm.added_constant",
    "rms_norm.weight_from_raw_input",
    "layer_norm.last_row_stale",
    "layer_norm.weight_flipped",
    "layer_norm.clipped",
    "layer_norm.shifted_beyond_16",
    "layer_norm.bias_after_weight",
    "response_norm.channels_shifted",
    "response_norm.rectified",
    "attention.mask_off_by_one",
    "attention.stale_delta",
    "attention.tanh_slope_unsquared",
    "attention.queries_from_16_keys",
    "attention.transposed_when_square",
    "cross_entropy.sigmoid_for_softmax",
    "cross_entropy.softmax_of_16_columns",
    "cross_entropy.last_row_stale",
    "cross_entropy.label_off_by_one",
    "dice_loss.second_derivative",
    "dice_loss.rows_shifted",
    "transformer.slope_at_output",
    "transformer.layers.0.attention.heads_swapped",
    "transformer.layers.0.norm2.clipped",
    "transformer.layers.1.norm1.weight_flipped",
    "transformer.layers.1.attention.out.weight_transposed",
)


def where(name):
    """The place of the plain line whose step is wrong, as a failure's cause gives it."""
    path = Path(__file__)
    lines = path.read_text(encoding="utf-8").splitlines()
    plain = range(inspect.getsourcelines(rms_norm)[1], inspect.getsourcelines(Tap)[1])
    (number,) = (n for n in plain if STEP_FAULTS[name].line in lines[n - 1])
    return f"{path.name}:{number}"


def parts(name):
    """The kernel, its plain version and their declaration."""
    if name not in (*BASES, *STEP_FAULTS, *OTHER_FAULTS):
        raise KeyError(name)
    base, _, rest = name.partition(".")
    submodule, _, fault = rest.rpartition(".")
    if base == "transformer":
        kernel, plain, declaration = FastTransformer(), Transformer(), {"inputs": {"x": "b t 8"}}
    else:
        function, plain, declaration = FUNCTIONS[base]
        kernel = Widened(function)
    for module in kernel.get_submodule(submodule).modules():
        module.fault = fault
    return kernel, plain, declaration


def make(name, dtype="bfloat16"):
    kernel, plain, declaration = parts(name)
    return backcheck.kernel(kernel, plain, dtype=dtype, **declaration)
