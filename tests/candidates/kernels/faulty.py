"""Hand-written PyTorch kernels with planted faults, each of which needs one condition to show.

Every builder takes the name of a fault, or None for the correct kernel.
"""

import math
from typing import NamedTuple

import torch
from torch.nn import functional

import backcheck


class Fault(NamedTuple):
    base: str
    condition: str
    equations: tuple[str, ...]


GRADIENT = ("gradient",)
LAYOUT = ("layout",)
CRASH = ("crash",)
OVERFLOW = ("non_finite", "range")

FAULTS = {
    "always_causal": Fault("attention", "settings", GRADIENT),
    "default_scale": Fault("attention", "settings", GRADIENT),
    "softcap_slope_missing": Fault("attention", "settings", GRADIENT),
    "window_one_short": Fault("attention", "settings", GRADIENT),
    "offset_dropped": Fault("rms_norm", "settings", GRADIENT),
    "default_eps": Fault("layer_norm", "settings", GRADIENT),
    "never_interleaved": Fault("rotary", "settings", GRADIENT),
    "smoothing_dropped": Fault("cross_entropy", "settings", GRADIENT),
    "padding_always_counted": Fault("avg_pool", "settings", GRADIENT),
    "aligned_top_left": Fault("attention", "axes", GRADIENT),
    "heads_tiled": Fault("attention", "axes", GRADIENT),
    "scale_from_value_width": Fault("masked_attention", "axes", GRADIENT),
    "broadcast_not_summed": Fault("matmul", "axes", GRADIENT),
    "square_weight_transposed": Fault("linear", "axes", GRADIENT),
    "rows_from_first_axis": Fault("rms_norm", "axes", GRADIENT),
    "sum_over_no_axes": Fault("layer_norm", "axes", ("crash", "shape")),
    "first_batch_angles": Fault("rotary", "axes", GRADIENT),
    "labels_squeezed": Fault("cross_entropy", "axes", CRASH),
    "lanes_in_variance": Fault("layer_norm", "sizes", GRADIENT),
    "leftover_rows_dropped": Fault("rms_norm", "sizes", GRADIENT),
    "corner_tile_skipped": Fault("masked_attention", "sizes", GRADIENT),
    "last_key_block_wins": Fault("attention", "sizes", GRADIENT),
    "first_chunk_normalises": Fault("cross_entropy", "sizes", GRADIENT),
    "full_last_block_masked": Fault("swiglu", "sizes", GRADIENT),
    "one_block_of_outputs": Fault("linear", "sizes", GRADIENT),
    "positions_in_a_byte": Fault("max_pool", "sizes", GRADIENT),
    "repeated_rows_assigned": Fault("embedding", "repeats", GRADIENT),
    "only_neighbours_merged": Fault("embedding", "repeats", GRADIENT),
    "every_tie_gets_all": Fault("max_pool", "repeats", GRADIENT),
    "shared_winner_assigned": Fault("max_pool", "repeats", GRADIENT),
    "overlap_assigned": Fault("avg_pool", "repeats", GRADIENT),
    "gram_taken_as_symmetric": Fault("gram", "repeats", GRADIENT),
    "alias_taken_as_symmetric": Fault("similarity", "repeats", GRADIENT),
    "gradients_over_inputs": Fault("swiglu", "memory", ("state", "mutation")),
    "dx_over_dy": Fault("rms_norm", "memory", ("state", "mutation")),
    "dx_over_residual_dy": Fault("residual_norm", "memory", ("state", "mutation", "gradient")),
    "unused_rows_unwritten": Fault("embedding", "memory", ("non_finite", "state", "gradient")),
    "saved_softmax_reused": Fault("cross_entropy", "memory", ("state",)),
    "softmax_over_logits": Fault("cross_entropy", "memory", ("state", "mutation")),
    "workspace_zeroed_once": Fault("layer_norm", "memory", ("state",)),
    "bias_buffer_assigned": Fault("adding_linear", "memory", ("accumulation",)),
    "first_token_scales_all": Fault("cross_entropy", "upstream", GRADIENT),
    "scalar_taken_as_one": Fault("cross_entropy", "upstream", GRADIENT),
    "second_output_ignored": Fault("add_norm", "upstream", GRADIENT),
    "upstream_clipped": Fault("swiglu", "upstream", ("gradient", "range")),
    "rows_with_a_zero_skipped": Fault("linear", "upstream", GRADIENT),
    "negative_rows_skipped": Fault("embedding", "upstream", GRADIENT),
    "mean_counts_ignored": Fault("cross_entropy", "masks", GRADIENT),
    "smoothing_on_ignored": Fault("cross_entropy", "masks", GRADIENT),
    "mask_dropped": Fault("masked_attention", "masks", GRADIENT),
    "blind_query_divides_by_zero": Fault("masked_attention", "masks", ("non_finite",)),
    "blind_query_sees_all": Fault("masked_attention", "masks", GRADIENT),
    "mean_over_all_tokens": Fault("masked_mean", "masks", GRADIENT),
    "lone_token_dropped": Fault("masked_mean", "masks", GRADIENT),
    "padding_row_trained": Fault("embedding", "masks", GRADIENT),
    "dy_read_as_contiguous": Fault("rms_norm", "layout", LAYOUT),
    "gate_read_as_contiguous": Fault("swiglu", "layout", LAYOUT),
    "write_lost_in_a_copy": Fault("cross_entropy", "layout", LAYOUT),
    "slice_read_as_dense": Fault("linear", "layout", LAYOUT),
    "zero_stride_read_as_one": Fault("layer_norm", "layout", LAYOUT),
    "dy_viewed": Fault("linear", "layout", ("crash", "layout")),
    "frozen_input_stops_all": Fault("linear", "layout", ("gradient", "layout")),
    "frozen_weight_stops_bias": Fault("layer_norm", "layout", ("gradient", "layout")),
    "frozen_query_skips_delta": Fault("attention", "layout", ("gradient", "layout")),
    "weight_outside_means": Fault("layer_norm", "values", GRADIENT),
    "small_variance_constant": Fault("layer_norm", "values", GRADIENT),
    "output_divided_by_weight": Fault("rms_norm", "values", GRADIENT),
    "exp_unshifted": Fault("softmax", "values", OVERFLOW),
    "maximum_starts_at_zero": Fault("softmax", "values", (*OVERFLOW, "gradient")),
    "logits_clamped": Fault("cross_entropy", "values", ("gradient", "range")),
    "sigmoid_slope_overflows": Fault("swiglu", "values", OVERFLOW),
}


def rows(tensor):
    return tensor.reshape(-1, tensor.shape[-1])


def read(tensor, strides=None):
    """What a raw pointer finds with these strides, by default the contiguous ones."""
    strides = strides or torch.empty(tensor.shape).stride()
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    address = torch.tensor(tensor.storage_offset())
    for size, stride in zip(tensor.shape, strides, strict=True):
        address = address[..., None] + stride * torch.arange(size)
    # Wrapping round stands in for whatever lies past the end.
    return tensor.as_strided((length,), (1,), 0)[address % length]


def overwrite(tensor, values):
    """Store as a raw pointer does, unseen by autograd's version counter."""
    tensor.data.copy_(values)
    return tensor.data


def plain_rms_norm(x, weight, eps=1e-5, offset=0.0):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * (weight + offset)


def rms_norm(fault):
    class RMSNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, eps, offset):
            rstd = torch.rsqrt((x * x).mean(-1, keepdim=True) + eps)
            ctx.save_for_backward(x, weight, rstd)
            ctx.offset = offset
            return x * rstd * (weight + offset)

        @staticmethod
        def backward(ctx, dy):
            x, weight, rstd = ctx.saved_tensors
            gain = weight if fault == "offset_dropped" else weight + ctx.offset
            unit = x * rstd
            if fault == "output_divided_by_weight":
                unit = unit * gain / gain.clamp(min=1e-3)
            if fault == "dy_read_as_contiguous":
                dy = read(dy)
            dunit = dy * gain
            dx = rstd * (dunit - unit * (dunit * unit).mean(-1, keepdim=True))
            terms = rows(dy * unit)
            if fault == "rows_from_first_axis":
                terms = terms[: len(x)]
            if fault == "leftover_rows_dropped" and len(terms) > 64:
                terms = terms[: len(terms) // 64 * 64]
            if fault in ("dx_over_dy", "dx_over_residual_dy") and dy.is_contiguous():
                dx = overwrite(dy, dx)
            return dx, terms.sum(0), None, None

    return RMSNorm


def plain_residual_norm(x, weight):
    return x + plain_rms_norm(x, weight)


def residual_norm(fault):
    norm = rms_norm(fault)
    return lambda x, weight: x + norm.apply(x, weight, 1e-5, 0.0)


def plain_add_norm(x, residual, weight):
    total = x + residual
    return plain_rms_norm(total, weight), total


def add_norm(fault):
    class AddNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, residual, weight):
            total = x + residual
            rstd = torch.rsqrt((total * total).mean(-1, keepdim=True) + 1e-5)
            unit = total * rstd
            ctx.save_for_backward(unit, weight, rstd)
            return unit * weight, total

        @staticmethod
        def backward(ctx, dy, dtotal):
            unit, weight, rstd = ctx.saved_tensors
            dunit = dy * weight
            dx = rstd * (dunit - unit * (dunit * unit).mean(-1, keepdim=True))
            if fault != "second_output_ignored":
                dx = dx + dtotal
            return dx, dx.clone(), rows(dy * unit).sum(0)

    return AddNorm


def plain_layer_norm(x, weight, bias, eps):
    centred = x - x.mean(-1, keepdim=True)
    variance = centred.pow(2).mean(-1, keepdim=True)
    return centred * torch.rsqrt(variance + eps) * weight + bias


def layer_norm(fault):
    class LayerNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, bias, eps):
            mean = x.mean(-1, keepdim=True)
            variance = (x - mean).square().mean(-1, keepdim=True)
            ctx.save_for_backward(x, weight, mean, variance)
            ctx.eps, ctx.workspace = eps, torch.zeros_like(weight)
            return (x - mean) * torch.rsqrt(variance + eps) * weight + bias

        @staticmethod
        def backward(ctx, dy):
            x, weight, mean, variance = ctx.saved_tensors
            d = x.shape[-1]
            if fault == "lanes_in_variance" and d > 32:
                variance = variance + (-d % 32) * mean**2 / d
            if fault == "zero_stride_read_as_one":
                dy = read(dy, [max(stride, 1) for stride in dy.stride()])
            rstd = torch.rsqrt(variance + (1e-5 if fault == "default_eps" else ctx.eps))
            unit = (x - mean) * rstd
            dunit = dy if fault == "weight_outside_means" else dy * weight
            along = (dunit * unit).mean(-1, keepdim=True)
            if fault == "small_variance_constant":
                along = along * (variance > ctx.eps)
            dx = rstd * (dunit - dunit.mean(-1, keepdim=True) - unit * along)
            if fault == "weight_outside_means":
                dx = dx * weight
            dweight, dbias = rows(dy * unit).sum(0), rows(dy).sum(0)
            if fault == "sum_over_no_axes":  # PyTorch takes an empty tuple for every axis
                dbias = dy.sum(tuple(range(dy.ndim - 1)))
            if fault == "workspace_zeroed_once":
                dweight = ctx.workspace.add_(dweight).clone()
            if fault == "frozen_weight_stops_bias" and not ctx.needs_input_grad[1]:
                dweight = dbias = None
            return dx, dweight, dbias, None

    return LayerNorm


def visible(t, s, causal, window):
    shift = s - t if causal == "bottom_right" else 0
    behind = torch.arange(t)[:, None] + shift - torch.arange(s)
    seen = behind >= 0 if causal else torch.ones(t, s, dtype=torch.bool)
    return seen if window is None else seen & (behind.abs() <= window)


def masked_softmax(scores, seen):
    scores = scores.masked_fill(~seen, -math.inf)
    peak = scores.amax(-1, keepdim=True).nan_to_num(neginf=0.0)
    powers = torch.exp(scores - peak)
    # The peak contributes 1, so only a query that sees no key is clamped.
    return powers / powers.sum(-1, keepdim=True).clamp(min=1)


def attention(fault):
    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, scale, causal, window, softcap):
            scale = q.shape[-1] ** -0.5 if scale is None else scale
            ctx.settings = scale, causal, window, softcap, k.shape[1]
            k, v = (z.repeat_interleave(q.shape[1] // z.shape[1], 1) for z in (k, v))
            scores = q @ k.mT * scale
            if softcap is not None:
                scores = softcap * torch.tanh(scores / softcap)
            ctx.save_for_backward(q, k, v, scores)
            return masked_softmax(scores, visible(*scores.shape[2:], causal, window)) @ v

        @staticmethod
        def backward(ctx, dy):
            q, k, v, scores = ctx.saved_tensors
            scale, causal, window, softcap, g = ctx.settings
            t, s = scores.shape[2:]
            if fault == "always_causal":
                causal = causal or True
            if fault == "aligned_top_left":
                causal = bool(causal)
            if fault == "window_one_short" and window is not None:
                window -= 1
            if fault == "default_scale":
                scale = q.shape[-1] ** -0.5
            p = masked_softmax(scores, visible(t, s, causal, window))
            dp = dy @ v.mT
            delta = (p * dp).sum(-1, keepdim=True)
            if fault == "frozen_query_skips_delta" and not ctx.needs_input_grad[0]:
                delta = 0
            ds = p * (dp - delta) * scale
            if softcap is not None and fault != "softcap_slope_missing":
                ds = ds * (1 - (scores / softcap) ** 2)
            first = (s - 1) // 64 * 64 if fault == "last_key_block_wins" else 0
            dq, dk, dv = ds[..., first:] @ k[:, :, first:], ds.mT @ q, p.mT @ dy
            if fault == "heads_tiled":
                dk, dv = (z.unflatten(1, (-1, g)).sum(1) for z in (dk, dv))
            else:
                dk, dv = (z.unflatten(1, (g, -1)).sum(2) for z in (dk, dv))
            return dq, dk, dv, None, None, None, None

    return Attention


def plain_masked_attention(q, k, v, mask):
    scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
    sighted = mask.any(-1, keepdim=True)
    return (scores.masked_fill(~mask & sighted, -math.inf).softmax(-1) * sighted) @ v


def masked_attention(fault):
    class MaskedAttention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, mask):
            ctx.save_for_backward(q, k, v, mask)
            return masked_softmax(q @ k.mT * q.shape[-1] ** -0.5, mask) @ v

        @staticmethod
        def backward(ctx, dy):
            q, k, v, mask = ctx.saved_tensors
            t, s = mask.shape
            scale = (dy if fault == "scale_from_value_width" else q).shape[-1] ** -0.5
            scores = q @ k.mT * scale
            if fault == "mask_dropped":
                p = scores.softmax(-1)
            elif fault == "blind_query_divides_by_zero":
                p = scores.masked_fill(~mask, -math.inf).softmax(-1)
            elif fault == "blind_query_sees_all":
                p = scores.masked_fill(~mask, torch.finfo(q.dtype).min).softmax(-1)
            else:
                p = masked_softmax(scores, mask)
            dp = dy @ v.mT
            ds = p * (dp - (p * dp).sum(-1, keepdim=True)) * scale
            if fault == "corner_tile_skipped" and min(t, s) > 16:
                ds[..., t // 16 * 16 :, s // 16 * 16 :] = 0
            return ds @ k, ds.mT @ q, p.mT @ dy, None

    return MaskedAttention


def plain_softmax(x):
    return x.softmax(-1)


def softmax(fault):
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.softmax(-1)

        @staticmethod
        def backward(ctx, dy):
            (x,) = ctx.saved_tensors
            peak = x.amax(-1, keepdim=True)
            if fault == "maximum_starts_at_zero":
                peak = peak.clamp(min=0)
            powers = torch.exp(x if fault == "exp_unshifted" else x - peak)
            p = powers / powers.sum(-1, keepdim=True)
            return p * (dy - (p * dy).sum(-1, keepdim=True))

    return Softmax


def plain_swiglu(gate, up):
    return functional.silu(gate) * up


def swiglu(fault):
    class SwiGLU(torch.autograd.Function):
        @staticmethod
        def forward(ctx, gate, up):
            ctx.save_for_backward(gate, up)
            return gate * torch.sigmoid(gate) * up

        @staticmethod
        def backward(ctx, dy):
            gate, up = ctx.saved_tensors
            d = gate.shape[-1]
            if fault == "gate_read_as_contiguous":
                gate = read(gate)
            if fault == "upstream_clipped":
                dy = dy.clamp(-10, 10)
            if fault == "full_last_block_masked":
                dy = dy * (torch.arange(d) < (d - 1) // 128 * 128 + d % 128)
            sigmoid = torch.sigmoid(gate)
            slope = sigmoid * torch.sigmoid(-gate)
            if fault == "sigmoid_slope_overflows":
                slope = torch.exp(-gate) * sigmoid * sigmoid
            dgate, dup = dy * up * (sigmoid + gate * slope), dy * gate * sigmoid
            if fault == "gradients_over_inputs" and gate.is_contiguous() and up.is_contiguous():
                return overwrite(gate, dgate), overwrite(up, dup)
            return dgate, dup

    return SwiGLU


def rotate(x, cos, sin, interleaved):
    cos, sin = cos[:, None], sin[:, None]
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = a * cos - b * sin, b * cos + a * sin
    return torch.stack(turned, -1).flatten(-2) if interleaved else torch.cat(turned, -1)


def rotary(fault):
    class Rotary(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, cos, sin, interleaved):
            ctx.save_for_backward(cos, sin)
            ctx.interleaved = interleaved
            return rotate(x, cos, sin, interleaved)

        @staticmethod
        def backward(ctx, dy):
            cos, sin = ctx.saved_tensors
            if fault == "first_batch_angles":
                cos, sin = cos[:1], sin[:1]
            interleaved = ctx.interleaved and fault != "never_interleaved"
            return rotate(dy, cos, -sin, interleaved), None, None, None

    return Rotary


def plain_cross_entropy(logits, labels, reduction, smoothing):
    kept = labels != -100
    log_p = logits.log_softmax(-1)
    picked = log_p.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    losses = -((1 - smoothing) * picked + smoothing * log_p.mean(-1)) * kept
    if reduction == "none":
        return losses
    return losses.sum() / kept.sum().clamp(min=1) if reduction == "mean" else losses.sum()


def cross_entropy(fault):
    class CrossEntropy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, logits, labels, reduction, smoothing):
            loss = plain_cross_entropy(logits, labels, reduction, smoothing)
            ctx.save_for_backward(logits, labels)
            ctx.p, ctx.settings = logits.softmax(-1), (reduction, smoothing)
            if fault == "softmax_over_logits" and logits.is_contiguous():
                ctx.p = overwrite(logits, ctx.p)
            return loss

        @staticmethod
        def backward(ctx, dy):
            logits, labels = ctx.saved_tensors
            reduction, smoothing = ctx.settings
            n, v = logits.shape
            if fault == "labels_squeezed":
                labels = labels.squeeze()
            if fault == "smoothing_dropped":
                smoothing = 0
            kept = labels[:, None] != -100
            slope = ctx.p if fault == "saved_softmax_reused" else ctx.p.clone()
            if fault == "first_chunk_normalises":
                slope /= slope[:, :128].sum(-1, keepdim=True).clamp(min=1e-12)
            if fault == "logits_clamped":
                slope = logits.clamp(-50, 50).softmax(-1)
            if fault == "write_lost_in_a_copy":  # reshape copies if the logits were transposed
                slope = torch.empty_like(logits).copy_(slope)
            else:
                slope = slope.contiguous()
            slope.reshape(-1)[torch.arange(n) * v + labels.clamp(min=0)] -= 1 - smoothing
            if fault == "smoothing_on_ignored":
                slope = slope * kept - smoothing / v
            else:
                slope = (slope - smoothing / v) * kept
            if fault == "scalar_taken_as_one" and reduction != "none":
                dy = torch.ones_like(dy)
            if reduction == "mean":
                dy = dy / (n if fault == "mean_counts_ignored" else kept.sum().clamp(min=1))
            dy = dy.reshape(-1, 1)
            return slope * (dy[0] if fault == "first_token_scales_all" else dy), None, None, None

    return CrossEntropy


def plain_masked_mean(x, mask):
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def masked_mean(fault):
    class MaskedMean(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, mask):
            ctx.save_for_backward(mask)
            return plain_masked_mean(x, mask)

        @staticmethod
        def backward(ctx, dy):
            (mask,) = ctx.saved_tensors
            count = mask.sum(1, keepdim=True)
            if fault == "lone_token_dropped" and mask.shape[1] > 1:
                dy = dy * (count > 1)
            share = dy / (mask.shape[1] if fault == "mean_over_all_tokens" else count.clamp(min=1))
            return share[:, None] * mask[..., None], None

    return MaskedMean


def embedding(fault):
    class Embedding(torch.autograd.Function):
        @staticmethod
        def forward(ctx, indices, weight, padding_index):
            ctx.save_for_backward(indices)
            ctx.shape, ctx.padding_index = weight.shape, padding_index
            return weight.index_select(0, indices.reshape(-1)).reshape(*indices.shape, -1)

        @staticmethod
        def backward(ctx, dy):
            ids, dy = ctx.saved_tensors[0].reshape(-1), rows(dy)
            if fault == "unused_rows_unwritten":
                dweight = torch.empty(ctx.shape, dtype=dy.dtype).index_fill_(0, ids, 0)
            else:
                dweight = dy.new_zeros(ctx.shape)
            if fault == "negative_rows_skipped":
                dy = dy * (dy.amax(-1, keepdim=True) > 0)
            if fault == "only_neighbours_merged":  # a segment sum without the sort before it
                ids, run = ids.unique_consecutive(return_inverse=True)
                dy = dy.new_zeros(len(ids), dy.shape[1]).index_add_(0, run, dy)
            if fault in ("repeated_rows_assigned", "only_neighbours_merged"):
                dweight[ids] += dy
            else:
                dweight.index_add_(0, ids, dy)
            if ctx.padding_index is not None and fault != "padding_row_trained":
                dweight[ctx.padding_index] = 0
            return None, dweight, None

    return Embedding


def windows(h, w, size, stride, padding):
    """Each window's positions in the flattened image; h * w stands for the padding."""
    grid = torch.arange(h * w).reshape(h, w)
    grid = functional.pad(grid, (padding[1], padding[1], padding[0], padding[0]), value=h * w)
    return grid.unfold(0, size[0], stride[0]).unfold(1, size[1], stride[1]).flatten(2)


def gather(x, positions, fill):
    return functional.pad(x.flatten(2), (0, 1), value=fill)[..., positions]


def scatter(shape, positions, shares, assign):
    positions, shares = (z.flatten(2) for z in torch.broadcast_tensors(positions, shares))
    dx = shares.new_zeros(*shape[:2], shape[2] * shape[3] + 1)
    dx = dx.scatter(2, positions, shares) if assign else dx.scatter_add(2, positions, shares)
    return dx[..., :-1].reshape(shape)


def max_pool(fault):
    class MaxPool(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, size, stride, padding):
            ctx.save_for_backward(x)
            ctx.positions = windows(*x.shape[2:], size, stride, padding)
            return gather(x, ctx.positions, -math.inf).amax(-1)

        @staticmethod
        def backward(ctx, dy):
            (x,) = ctx.saved_tensors
            patches = gather(x, ctx.positions, -math.inf)
            peak, best = patches.max(-1, keepdim=True)
            winners, shares = ctx.positions.expand_as(patches).gather(-1, best), dy[..., None]
            if fault == "every_tie_gets_all":
                winners, shares = ctx.positions, shares * (patches == peak)
            if fault == "positions_in_a_byte":
                winners = winners.to(torch.uint8).long()
            dx = scatter(x.shape, winners, shares, assign=fault == "shared_winner_assigned")
            return dx, None, None, None

    return MaxPool


def avg_pool(fault):
    class AvgPool(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, size, stride, padding, count_padding):
            ctx.shape, ctx.positions = x.shape, windows(*x.shape[2:], size, stride, padding)
            inside = (ctx.positions < x.shape[2] * x.shape[3]).sum(-1)
            ctx.count = math.prod(size) if count_padding else inside
            return gather(x, ctx.positions, 0.0).sum(-1) / ctx.count

        @staticmethod
        def backward(ctx, dy):
            count = ctx.positions.shape[-1] if fault == "padding_always_counted" else ctx.count
            shares = (dy / count)[..., None]
            dx = scatter(ctx.shape, ctx.positions, shares, assign=fault == "overlap_assigned")
            return dx, None, None, None, None

    return AvgPool


def matmul(fault):
    def unbroadcast(gradient, shape):
        gradient = gradient.reshape(-1, *gradient.shape[-len(shape) :]).sum(0)
        if fault == "broadcast_not_summed":  # missing axes are summed, but not those of size 1
            return gradient[tuple(slice(size) for size in shape)]
        return gradient.sum_to_size(shape)

    class Matmul(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a @ b

        @staticmethod
        def backward(ctx, dy):
            a, b = ctx.saved_tensors
            return unbroadcast(dy @ b.mT, a.shape), unbroadcast(a.mT @ dy, b.shape)

    return Matmul


def plain_similarity(a, b):
    return a @ b.T


def similarity(fault):
    class Similarity(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a @ b.T

        @staticmethod
        def backward(ctx, dy):
            a, b = ctx.saved_tensors
            shortcut = fault in ("gram_taken_as_symmetric", "alias_taken_as_symmetric")
            if shortcut and a.is_set_to(b):  # the output is symmetric, but dy need not be
                return dy @ b, dy @ a
            return dy @ b, dy.T @ a

    return Similarity


def plain_gram(x):
    return x @ x.T


def gram(fault):
    product = similarity(fault)
    return lambda x: product.apply(x, x)


def plain_linear(x, weight, bias):
    return x @ weight.T + bias


def linear(fault):
    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, bias):
            ctx.save_for_backward(x, weight)
            return x @ weight.T + bias

        @staticmethod
        def backward(ctx, dy):
            x, weight = ctx.saved_tensors
            if fault == "frozen_input_stops_all" and not ctx.needs_input_grad[0]:
                return None, None, None
            if fault == "slice_read_as_dense":  # any order of the axes is handled, but no gaps
                x = read(x, torch.empty_like(x).stride())
            dy = dy.view(-1, len(weight)) if fault == "dy_viewed" else rows(dy)
            if fault == "rows_with_a_zero_skipped":
                dy = dy * (dy != 0).all(-1, keepdim=True)
            if fault == "square_weight_transposed" and len(weight) == x.shape[-1]:
                weight = weight.T  # the weight's orientation is guessed from its shape
            block = 256 if fault == "one_block_of_outputs" else None
            dx = dy[:, :block] @ weight[:block]
            return dx.reshape(x.shape), dy.T @ rows(x), dy.sum(0)

    return Linear


def adding_linear(fault):
    def step(case):
        x, weight, bias = (torch.tensor(array) for array in case.inputs.values())
        dy, buffers = torch.tensor(case.upstream), case.buffers
        buffers["x"] += (dy @ weight).numpy()
        buffers["weight"] += (rows(dy).T @ rows(x)).numpy()
        if fault == "bias_buffer_assigned":
            buffers["bias"][...] = rows(dy).sum(0).numpy()
        else:
            buffers["bias"] += rows(dy).sum(0).numpy()
        return backcheck.Result(outputs=(x @ weight.T + bias).numpy(), gradients=buffers)

    return step


def any_of(*names):
    return {"settings": dict.fromkeys(names, "any")}


NORM = {"x": "... d", "weight": "d"}

# base: its builder, what it stands for, and its declaration
KERNELS = {
    "rms_norm": (
        rms_norm,
        plain_rms_norm,
        {"inputs": NORM, "settings": {"eps": [1e-5, 1e-6], "offset": [0.0, 1.0]}},
    ),
    "residual_norm": (residual_norm, plain_residual_norm, {"inputs": NORM, "framework": "torch"}),
    "add_norm": (
        add_norm,
        plain_add_norm,
        {"inputs": {"x": "... d", "residual": "... d", "weight": "d"}},
    ),
    "layer_norm": (
        layer_norm,
        plain_layer_norm,
        {"inputs": NORM | {"bias": "d"}, "settings": {"eps": [1e-5, 1e-3]}},
    ),
    "attention": (attention, "attention", any_of("scale", "causal", "window", "softcap")),
    "masked_attention": (
        masked_attention,
        plain_masked_attention,
        {"inputs": {"q": "b t d", "k": "b s d", "v": "b s e", "mask": backcheck.mask("t s")}},
    ),
    "softmax": (softmax, plain_softmax, {"inputs": {"x": "... d"}}),
    "swiglu": (swiglu, plain_swiglu, {"inputs": {"gate": "... d", "up": "... d"}}),
    "rotary": (
        rotary,
        rotate,
        {
            "inputs": {"x": "b h t 2*d", "cos": "b t d", "sin": "b t d"},
            "settings": {"interleaved": [False, True]},
            "gradients": ["x"],
        },
    ),
    "cross_entropy": (
        cross_entropy,
        plain_cross_entropy,
        {
            "inputs": {"logits": "n v", "labels": backcheck.index("n", below="v", ignore=-100)},
            "settings": {"reduction": ["mean", "sum", "none"], "smoothing": [0.0, 0.1]},
        },
    ),
    "masked_mean": (
        masked_mean,
        plain_masked_mean,
        {"inputs": {"x": "b t d", "mask": backcheck.mask("b t")}},
    ),
    "embedding": (embedding, "embedding", any_of("padding_index")),
    "max_pool": (max_pool, "max_pool2d", any_of("size", "stride", "padding")),
    "avg_pool": (avg_pool, "avg_pool2d", any_of("size", "stride", "padding", "count_padding")),
    "matmul": (matmul, "matmul", {}),
    "similarity": (similarity, plain_similarity, {"inputs": {"a": "n d", "b": "n d"}}),
    "gram": (gram, plain_gram, {"inputs": {"x": "n d"}, "framework": "torch"}),
    "linear": (linear, plain_linear, {"inputs": {"x": "... i", "weight": "o i", "bias": "o"}}),
    "adding_linear": (adding_linear, "linear", {"adds": True}),
}
BASES = tuple(KERNELS)


def make(name, dtype="float64"):
    """The candidate with the fault of this name, or for a base's name the correct one."""
    base, fault = (FAULTS[name].base, name) if name in FAULTS else (name, None)
    build, stands_for, declaration = KERNELS[base]
    if declaration.get("adds"):
        return backcheck.candidate(operation=stands_for, dtype=dtype, **declaration)(build(fault))
    return backcheck.kernel(build(fault), stands_for, dtype=dtype, **declaration)
