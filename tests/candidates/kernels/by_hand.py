"""Every built-in operation in NumPy, with a hand-derived backward pass and planted faults.

Each function takes a fault's name or None, the upstream gradient, and the inputs and settings by
name. It returns the outputs and the gradients. The faults are all in the backward pass.
"""

import math

import numpy as np

import backcheck

FAULTS = {
    "linear": ("bias_averaged", "square_weight_transposed", "first_batch_only"),
    "matmul": ("broadcast_not_summed", "broadcast_averaged", "square_not_transposed"),
    "layer_norm": ("mean_constant", "variance_constant", "weight_outside_means", "default_eps"),
    "rms_norm": ("offset_dropped", "square_not_doubled", "default_eps", "leftover_rows_dropped"),
    "batch_norm": ("statistics_constant", "count_is_batch_size", "unbiased_variance"),
    "group_norm": ("means_per_channel", "weight_outside_means", "variance_constant"),
    "attention": (
        "always_causal",
        "softcap_slope_missing",
        "heads_tiled",
        "bias_scaled",
        "mask_dropped",
        "key_not_scaled",
    ),
    "rotary": ("turned_forwards", "never_interleaved", "first_batch_angles"),
    "glu": ("silu_slope_is_sigmoid", "exact_slope_for_tanh", "up_uses_raw_gate"),
    "embedding": ("repeats_assigned", "padding_row_trained", "repeats_averaged"),
    "softmax_cross_entropy": (
        "mean_counts_ignored",
        "mean_ignores_weights",
        "smoothing_dropped",
        "softcap_slope_missing",
        "first_row_scales_all",
    ),
    "conv2d": ("kernel_flipped", "dilation_ignored", "overlap_assigned", "first_group_weights"),
    "max_pool2d": ("every_tie_gets_all", "overlap_assigned", "zero_padding_wins"),
    "avg_pool2d": ("padding_always_counted", "overlap_assigned", "size_taken_as_square"),
    "rnn": ("carry_dropped", "weight_not_transposed", "current_state_for_previous"),
    "lstm": ("last_cell_ignored", "forget_uses_new_cell", "carry_not_gated", "gates_swapped"),
}

POOLING = ("size", "stride", "padding")
SETTINGS = {
    "layer_norm": ("eps",),
    "rms_norm": ("eps", "offset"),
    "batch_norm": ("eps",),
    "group_norm": ("groups", "eps"),
    "attention": ("scale", "causal", "window", "softcap"),
    "rotary": ("interleaved",),
    "glu": ("activation",),
    "embedding": ("padding_index",),
    "softmax_cross_entropy": ("reduction", "ignore_index", "label_smoothing", "softcap"),
    "conv2d": ("stride", "padding", "dilation", "groups"),
    "max_pool2d": POOLING,
    "avg_pool2d": (*POOLING, "count_padding"),
}

# batch_norm is absent, since taking mean and variance would switch its training mode off.
INPUTS = {
    "attention": ("q", "k", "v", "mask", "bias"),
    "softmax_cross_entropy": ("logits", "labels", "class_weights"),
}


def rows(array):
    return array.reshape(-1, array.shape[-1])


def sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def capped(scores, softcap):
    """The capped scores, and the cap's slope."""
    if softcap is None:
        return scores, 1
    squashed = np.tanh(scores / softcap)
    return softcap * squashed, 1 - squashed**2


def linear(fault, dy, x, weight, bias=0):
    out = x @ weight.T + bias
    if fault == "square_weight_transposed" and len(weight) == x.shape[-1]:
        weight = weight.T
    dweight = rows(dy).T @ rows(x)
    if fault == "first_batch_only" and x.ndim > 2:
        dweight = rows(dy[0]).T @ rows(x[0])
    dbias = rows(dy).mean(0) if fault == "bias_averaged" else rows(dy).sum(0)
    return out, {"x": dy @ weight, "weight": dweight, "bias": dbias}


def matmul(fault, dy, a, b):
    def unbroadcast(gradient, shape):
        reduce = np.mean if fault == "broadcast_averaged" else np.sum
        gradient = reduce(gradient, tuple(range(gradient.ndim - len(shape))))
        if fault == "broadcast_not_summed":
            return gradient[tuple(slice(size) for size in shape)]
        return reduce(gradient, tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)

    forgotten = fault == "square_not_transposed" and b.shape[-1] == b.shape[-2]
    da, db = dy @ (b if forgotten else b.swapaxes(-1, -2)), a.swapaxes(-1, -2) @ dy
    return a @ b, {"a": unbroadcast(da, a.shape), "b": unbroadcast(db, b.shape)}


def standardise(x, axes, eps):
    centred = x - x.mean(axes, keepdims=True)
    rstd = 1 / np.sqrt((centred**2).mean(axes, keepdims=True) + eps)
    return centred * rstd, rstd


def standardise_backward(fault, dy, weight, unit, rstd, axes):
    inside, outside = (1, weight) if fault == "weight_outside_means" else (weight, 1)
    dunit = dy * inside
    through_mean = dunit.mean(axes, keepdims=True)
    through_variance = unit * (dunit * unit).mean(axes, keepdims=True)
    if fault == "mean_constant":
        through_mean = 0
    if fault == "variance_constant":
        through_variance = 0
    return outside * rstd * (dunit - through_mean - through_variance)


def layer_norm(fault, dy, x, weight=1, bias=0, *, eps):
    unit, rstd = standardise(x, -1, eps)
    out = unit * weight + bias
    if fault == "default_eps":
        unit, rstd = standardise(x, -1, 1e-5)
    dx = standardise_backward(fault, dy, weight, unit, rstd, -1)
    return out, {"x": dx, "weight": rows(dy * unit).sum(0), "bias": rows(dy).sum(0)}


def rms_norm(fault, dy, x, weight=None, *, eps, offset):
    gain = 1 if weight is None else weight + offset
    square = (x * x).mean(-1, keepdims=True)
    out = x / np.sqrt(square + eps) * gain
    rstd = 1 / np.sqrt(square + (1e-5 if fault == "default_eps" else eps))
    unit, dunit = x * rstd, dy * (gain - offset if fault == "offset_dropped" else gain)
    along = (dunit * unit).mean(-1, keepdims=True)
    if fault == "square_not_doubled":
        along = along / 2
    terms = rows(dy * unit)
    if fault == "leftover_rows_dropped" and len(terms) > 32:
        terms = terms[: len(terms) // 32 * 32]
    return out, {"x": rstd * (dunit - unit * along), "weight": terms.sum(0)}


def channels(x):
    return x.reshape(*x.shape[:2], -1)


def batch_norm(fault, dy, x, weight=None, bias=None, mean=None, variance=None, *, eps):
    shape, x, dy = x.shape, channels(x), channels(dy)
    weight = 1 if weight is None else weight[:, None]
    if mean is None:
        unit, rstd = standardise(x, (0, 2), eps)
    else:
        rstd = 1 / np.sqrt(variance[:, None] + eps)
        unit = (x - mean[:, None]) * rstd
    out = unit * weight + (0 if bias is None else bias[:, None])
    dweight, dbias = (dy * unit).sum((0, 2)), dy.sum((0, 2))
    if mean is None and fault != "statistics_constant":
        count = len(x) if fault == "count_is_batch_size" else len(x) * x.shape[2]
        freedom = count - 1 if fault == "unbiased_variance" else count
        dy = dy - dbias[:, None] / count - unit * dweight[:, None] / freedom
    dx = dy * weight * rstd
    return out.reshape(shape), {"x": dx.reshape(shape), "weight": dweight, "bias": dbias}


def group_norm(fault, dy, x, weight=None, bias=None, *, groups, eps):
    shape = x.shape
    x, dy = (z.reshape(len(z), groups, shape[1] // groups, -1) for z in (x, dy))
    weight = 1 if weight is None else weight.reshape(groups, -1, 1)
    unit, rstd = standardise(x, (2, 3), eps)
    out = unit * weight + (0 if bias is None else bias.reshape(groups, -1, 1))
    axes = 3 if fault == "means_per_channel" else (2, 3)
    dx = standardise_backward(fault, dy, weight, unit, rstd, axes)
    dweight, dbias = (dy * unit).sum((0, 3)).ravel(), dy.sum((0, 3)).ravel()
    return out.reshape(shape), {"x": dx.reshape(shape), "weight": dweight, "bias": dbias}


def visible(t, s, causal, window):
    shift = s - t if causal == "bottom_right" else 0
    behind = np.arange(t)[:, None] + shift - np.arange(s)
    seen = behind >= 0 if causal else np.ones((t, s), bool)
    return seen if window is None else seen & (np.abs(behind) <= window)


def masked_softmax(scores, seen):
    scores = np.where(seen, scores, -np.inf)
    peak = np.nan_to_num(scores.max(-1, keepdims=True), neginf=0)
    powers = np.exp(scores - peak)
    # The peak contributes 1, so only a query that sees no key is clamped.
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1)


def attention(fault, dy, q, k, v, mask=True, bias=0, *, scale, causal, window, softcap):
    (b, h, t, d), (g, s) = q.shape, k.shape[1:3]
    scale = d**-0.5 if scale is None else scale
    k, v = k.repeat(h // g, 1), v.repeat(h // g, 1)
    scores, slope = capped(q @ k.swapaxes(2, 3) * scale, softcap)
    scores = scores + bias
    p = masked_softmax(scores, visible(t, s, causal, window) & mask)
    out = p @ v

    if fault == "always_causal":
        p = masked_softmax(scores, visible(t, s, causal or True, window) & mask)
    if fault == "mask_dropped":
        p = masked_softmax(scores, visible(t, s, causal, window))
    dp = dy @ v.swapaxes(2, 3)
    dscores = p * (dp - (p * dp).sum(-1, keepdims=True))
    dproduct = dscores if fault == "softcap_slope_missing" else dscores * slope
    dk = dproduct.swapaxes(2, 3) @ q * (1 if fault == "key_not_scaled" else scale)
    dv = p.swapaxes(2, 3) @ dy
    if fault == "heads_tiled":
        dk, dv = (z.reshape(b, h // g, g, s, -1).sum(1) for z in (dk, dv))
    else:
        dk, dv = (z.reshape(b, g, h // g, s, -1).sum(2) for z in (dk, dv))
    dbias = dscores * scale if fault == "bias_scaled" else dscores
    return out, {"q": dproduct @ k * scale, "k": dk, "v": dv, "bias": dbias}


def rotate(x, cos, sin, interleaved):
    cos, sin = cos[:, None], sin[:, None]
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else np.split(x, 2, -1)
    turned = a * cos - b * sin, b * cos + a * sin
    return np.stack(turned, -1 if interleaved else -2).reshape(x.shape)


def rotary(fault, dy, x, cos, sin, *, interleaved):
    out = rotate(x, cos, sin, interleaved)
    if fault == "first_batch_angles":
        cos, sin = cos[:1], sin[:1]
    back = sin if fault == "turned_forwards" else -sin
    return out, {"x": rotate(dy, cos, back, interleaved and fault != "never_interleaved")}


def activate(name, x):
    """The activation's value and slope."""
    if name == "relu":
        return np.maximum(x, 0), (x > 0).astype(x.dtype)
    if name == "sigmoid":
        return sigmoid(x), sigmoid(x) * sigmoid(-x)
    # The others are x times a distribution function.
    if name == "silu":
        cdf, density = activate("sigmoid", x)
    elif name == "gelu":
        cdf = np.vectorize(math.erfc, otypes=[x.dtype])(-x / math.sqrt(2)) / 2
        density = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    elif name == "gelu_tanh":  # (1 + tanh z) / 2 is sigmoid(2z), which does not cancel
        steepness = math.sqrt(8 / math.pi)
        cdf, density = activate("sigmoid", steepness * x * (1 + 0.044715 * x * x))
        density = density * steepness * (1 + 3 * 0.044715 * x * x)
    else:
        raise ValueError(f"unknown activation {name!r}")
    return x * cdf, cdf + x * density


def glu(fault, dy, gate, up, *, activation):
    value, slope = activate(activation, gate)
    if fault == "silu_slope_is_sigmoid" and activation == "silu":
        slope = sigmoid(gate)
    if fault == "exact_slope_for_tanh" and activation == "gelu_tanh":
        slope = activate("gelu", gate)[1]
    dup = dy * (gate if fault == "up_uses_raw_gate" else value)
    return value * up, {"gate": dy * up * slope, "up": dup}


def embedding(fault, dy, indices, weight, *, padding_index):
    ids, dy, dweight = indices.ravel(), rows(dy), np.zeros_like(weight)
    if fault == "repeats_assigned":
        dweight[ids] += dy
    else:
        np.add.at(dweight, ids, dy)
    if fault == "repeats_averaged":
        dweight /= np.maximum(np.bincount(ids, minlength=len(weight)), 1)[:, None]
    if padding_index is not None and fault != "padding_row_trained":
        dweight[padding_index] = 0
    return weight.take(indices, 0), {"weight": dweight}


def softmax_cross_entropy(
    fault, dy, logits, labels, class_weights=1, *, reduction, ignore_index, label_smoothing, softcap
):
    n, v = logits.shape
    kept = (np.full(n, True) if ignore_index is None else labels != ignore_index)[:, None]
    weights = kept.astype(logits.dtype) * class_weights
    hard = (labels[:, None] == np.arange(v)) * weights
    target = (1 - label_smoothing) * hard + label_smoothing / v * weights
    scores, slope = capped(logits, softcap)
    shifted = scores - scores.max(-1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    losses = -(target * log_p).sum(-1)
    total = hard.sum() if reduction == "mean" else 1
    out = losses if reduction == "none" else losses.sum() / total

    if fault == "mean_counts_ignored" and reduction == "mean":
        total = total + (n - int(kept.sum()))
    if fault == "mean_ignores_weights" and reduction == "mean":
        total = int(kept.sum())
    if fault == "smoothing_dropped":
        target = hard
    if fault == "softcap_slope_missing":
        slope = 1
    dy = np.reshape(dy, (-1, 1))
    if fault == "first_row_scales_all":
        dy = dy[0]
    dscores = np.exp(log_p) * target.sum(-1, keepdims=True) - target
    return out, {"logits": dscores * slope * (dy / total)}


def windows(x, size, stride, padding, dilation=(1, 1)):
    """Each window's positions in the flattened image; h * w stands for the padding."""
    h, w = x.shape[2:]
    grid = np.pad(np.arange(h * w).reshape(h, w), [(p, p) for p in padding], constant_values=h * w)
    reach = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(grid, reach)
    view = view[:: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    return view.reshape(*view.shape[:2], -1)


def gather(x, positions, fill):
    return np.pad(channels(x), [(0, 0), (0, 0), (0, 1)], constant_values=fill)[..., positions]


def scatter(fault, x, positions, shares):
    n, c, h, w = x.shape
    starts = np.arange(n * c).reshape(n, c, 1, 1, 1) * (h * w + 1)
    addresses, shares = (z.ravel() for z in np.broadcast_arrays(starts + positions, shares))
    dx = np.zeros(n * c * (h * w + 1), x.dtype)
    if fault == "overlap_assigned":
        dx[addresses] += shares
    else:
        np.add.at(dx, addresses, shares)
    return dx.reshape(n, c, -1)[..., :-1].reshape(x.shape)


def conv2d(fault, dy, x, weight, bias=None, *, stride, padding, dilation, groups):
    (n, c), o, size = x.shape[:2], len(weight), weight.shape[2:]
    positions = windows(x, size, stride, padding, dilation)
    high, wide, taps = positions.shape
    columns = np.moveaxis(gather(x, positions, 0), 4, 2).reshape(n, groups, -1, high * wide)
    out = (weight.reshape(groups, o // groups, -1) @ columns).reshape(n, o, high, wide)
    if bias is not None:
        out = out + bias[:, None, None]

    dbias, dy = dy.sum((0, 2, 3)), dy.reshape(n, groups, o // groups, -1)
    dweight = (dy @ columns.swapaxes(2, 3)).sum(0).reshape(weight.shape)
    if fault == "kernel_flipped":
        weight = weight[..., ::-1, ::-1]
    if fault == "dilation_ignored":
        positions = windows(x, size, stride, padding)[:high, :wide]
    filters = weight.reshape(groups, o // groups, -1)
    if fault == "first_group_weights":
        filters = filters[:1]
    dcolumns = (filters.swapaxes(1, 2) @ dy).reshape(n, c, taps, high, wide)
    dx = scatter(fault, x, positions, np.moveaxis(dcolumns, 2, 4))
    return out, {"x": dx, "weight": dweight, "bias": dbias}


def max_pool2d(fault, dy, x, *, size, stride, padding):
    positions = windows(x, size, stride, padding)
    patches = gather(x, positions, -np.inf)
    out = patches.max(-1)
    if fault == "zero_padding_wins":
        patches = gather(x, positions, 0)
    winners = np.take_along_axis(positions[None, None], patches.argmax(-1)[..., None], -1)
    shares = dy[..., None]
    if fault == "every_tie_gets_all":
        winners, shares = positions, shares * (patches == out[..., None])
    return out, {"x": scatter(fault, x, winners, shares)}


def avg_pool2d(fault, dy, x, *, size, stride, padding, count_padding):
    positions = windows(x, size, stride, padding)
    inside = (positions < x.shape[2] * x.shape[3]).sum(-1).astype(x.dtype)
    count = positions.shape[-1] if count_padding else inside
    out = gather(x, positions, 0).sum(-1) / count
    if fault == "padding_always_counted":
        count = positions.shape[-1]
    if fault == "size_taken_as_square" and count_padding:
        count = size[0] ** 2
    return out, {"x": scatter(fault, x, positions, (dy / count)[..., None])}


def recurrent_gradients(dz, x, previous, weight_ih):
    """The gradients that follow from those of every step's pre-activation."""
    return {
        "x": dz @ weight_ih,
        "weight_ih": rows(dz).T @ rows(x),
        "weight_hh": rows(dz).T @ rows(previous),
        "bias": rows(dz).sum(0),
    }


def rnn(fault, dy, x, h0, weight_ih, weight_hh, bias=0):
    states = [h0]
    for drive in x @ weight_ih.T + bias:
        states.append(np.tanh(drive + states[-1] @ weight_hh.T))
    h = np.stack(states)

    dz, dh = np.empty_like(h[1:]), 0
    for t in reversed(range(len(x))):
        dz[t] = (dy[t] if fault == "carry_dropped" else dy[t] + dh) * (1 - h[t + 1] ** 2)
        dh = dz[t] @ (weight_hh.T if fault == "weight_not_transposed" else weight_hh)
    previous = h[1:] if fault == "current_state_for_previous" else h[:-1]
    return h[1:], recurrent_gradients(dz, x, previous, weight_ih) | {"h0": dh}


def lstm(fault, upstream, x, h0, c0, weight_ih, weight_hh, bias=0):
    states, c, gates = [h0], [c0], []
    for drive in x @ weight_ih.T + bias:
        i, f, g, o = np.split(drive + states[-1] @ weight_hh.T, 4, -1)
        i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
        gates.append((i, f, g, o))
        c.append(f * c[-1] + i * g)
        states.append(o * np.tanh(c[-1]))
    h = np.stack(states)

    dy, dc = upstream
    if fault == "last_cell_ignored":
        dc = 0
    dz, dh = np.empty((*x.shape[:2], len(weight_ih)), x.dtype), 0
    for t in reversed(range(len(x))):
        (i, f, g, o), squashed = gates[t], np.tanh(c[t + 1])
        dh = dh + dy[t]
        dc = dc + dh * o * (1 - squashed**2)
        before = c[t + 1] if fault == "forget_uses_new_cell" else c[t]
        di, df = dc * g * i * (1 - i), dc * before * f * (1 - f)
        dg, do = dc * i * (1 - g**2), dh * squashed * o * (1 - o)
        dz[t] = np.hstack((di, df, do, dg) if fault == "gates_swapped" else (di, df, dg, do))
        dh, dc = dz[t] @ weight_hh, dc if fault == "carry_not_gated" else dc * f
    return [h[1:], c[-1]], recurrent_gradients(dz, x, h[:-1], weight_ih) | {"h0": dh, "c0": dc}


def make(operation, fault=None, dtype="float64", **keys):
    """The candidate for a built-in, correct unless a fault is named; keys amend its declaration."""
    if fault not in (None, *FAULTS[operation]):
        raise ValueError(f"{operation} has no fault {fault!r}")
    passes = globals()[operation]
    declaration = {"operation": operation, "dtype": dtype}
    if operation in SETTINGS:
        declaration["settings"] = dict.fromkeys(SETTINGS[operation], "any")
    if operation in INPUTS:
        declaration["inputs"] = list(INPUTS[operation])

    @backcheck.candidate(**declaration | keys)
    def by_hand(case):
        outputs, found = passes(fault, case.upstream, **case.inputs, **case.settings)
        gradients = {
            name: buffer + found[name] if keys.get("adds") else found[name]
            for name, buffer in case.buffers.items()
        }
        return backcheck.Result(outputs=outputs, gradients=gradients)

    return by_hand
