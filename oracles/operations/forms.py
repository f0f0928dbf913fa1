"""Each built-in operation on the tape. A step's label and equation are those of the plain loops."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.table import ACTIVATIONS
from backcheck.oracles.tape import functions as F
from backcheck.oracles.tape.step import Origin, Step, select, written_at

Pair = tuple[int, int]


def step(label: str, equation: str) -> AbstractContextManager[None]:
    return written_at(Origin(label, equation))


def _shifted(y: Step, bias: Step | None) -> Step:
    with step("shift", "y = product + bias"):
        return y if bias is None else y + bias


def linear(x: Step, weight: Step, bias: Step | None = None) -> Step:
    with step("product", "product[o] = Σ_i weight[o,i] · x[i]"):
        product = x @ weight.swap()
    return _shifted(product, bias)


def matmul(a: Step, b: Step) -> Step:
    with step("product", "y[i,j] = Σ_k a[i,k] · b[k,j]"):
        return a @ b


def glu(gate: Step, up: Step, *, activation: str) -> Step:
    with step("activation", "a = f(gate)"):
        a = F.ACTIVATIONS[activation](gate, ACTIVATIONS[activation].default)
    with step("gating", "y = a · up"):
        return a * up


def _standardised(x: Step, axis: Any, eps: float, mean: Any = None, variance: Any = None) -> Step:
    with step("mean", "mean = Σ x / N"):
        mean = x.mean(axis, keepdims=True) if mean is None else mean
    with step("variance", "variance = Σ (x − mean)² / N"):
        variance = ((x - mean) ** 2).mean(axis, keepdims=True) if variance is None else variance
    with step("scale", "scale = 1 / √(variance + eps)"):
        scale = (variance + eps) ** -0.5
    with step("normalised", "z = (x − mean) · scale"):
        return (x - mean) * scale  # type: ignore[no-any-return]


def _affine(z: Step, weight: Step | None, bias: Step | None) -> Step:
    with step("affine", "y = z · weight + bias"):
        return F.affine(z, weight, bias)


def layer_norm(
    x: Step, weight: Step | None = None, bias: Step | None = None, *, eps: float
) -> Step:
    return _affine(_standardised(x, -1, eps), weight, bias)


def batch_norm(
    x: Step,
    weight: Any = None,
    bias: Any = None,
    mean: Any = None,
    variance: Any = None,
    *,
    eps: float,
) -> Step:
    weight, bias, mean, variance = (
        F.per_channel(v, x.ndim) for v in (weight, bias, mean, variance)
    )
    return _affine(_standardised(x, [0, *range(2, x.ndim)], eps, mean, variance), weight, bias)


def group_norm(x: Step, weight: Any = None, bias: Any = None, *, groups: int, eps: float) -> Step:
    z = _standardised(x.reshape(x.shape[0], groups, -1), -1, eps).reshape(*x.shape)
    return _affine(z, F.per_channel(weight, x.ndim), F.per_channel(bias, x.ndim))


def rms_norm(x: Step, weight: Step | None = None, *, eps: float, offset: float) -> Step:
    with step("mean_square", "mean_square = Σ x² / D"):
        mean_square = (x**2).mean(-1, keepdims=True)
    with step("scale", "scale = 1 / √(mean_square + eps)"):
        scale = (mean_square + eps) ** -0.5
    with step("normalised", "z = x · scale"):
        z = x * scale
    with step("affine", "y = z · (weight + offset)"):
        return z if weight is None else z * (weight + offset)


def _capped(z: Step, softcap: float | None) -> Step:
    with step("capped", "z = softcap · tanh(z / softcap)"):
        return softcap * (z / softcap).call("tanh") if softcap else z


def attention(
    q: Step,
    k: Step,
    v: Step,
    mask: Array | None = None,
    bias: Step | None = None,
    *,
    scale: float | None,
    causal: bool | str,
    window: int | None,
    softcap: float | None,
) -> Step:
    (B, H, T, D), (_, G, S, E) = q.shape, v.shape
    distance = np.arange(T)[:, None] + (S - T if causal == "bottom_right" else 0) - np.arange(S)
    seen = np.ones((T, S), bool) if mask is None else mask
    seen = (
        seen
        & (distance >= 0 if causal else True)
        & (abs(distance) <= (T + S if window is None else window))
    )
    with step("score", "z[t,s] = scale · Σ_d q[t,d] · k[s,d]"):
        z = (q.reshape(B, G, -1, D) @ k.swap()).reshape(B, H, T, S) * (
            D**-0.5 if scale is None else scale
        )
    z = _capped(z, softcap)
    with step("biased", "z = z + bias"):
        z = z if bias is None else z + bias
    with step("exponential", "power[t,s] = exp z[t,s] where t sees s, else 0"):
        z = z if seen.all() else select(seen, z, -np.inf)
        power = (z - F.shift_of(z, -1)).call("exp")
    with step("total", "total[t] = Σ_s power[t,s]"):
        total = power.sum(-1, keepdims=True)
        total = total if seen.any(-1).all() else select(seen.any(-1, keepdims=True), total, 1)
    with step("probability", "p[t,s] = power[t,s] / total[t]"):
        p = power / total
    with step("mixture", "y[t,e] = Σ_s p[t,s] · v[s,e]"):
        return (p.reshape(B, G, -1, S) @ v).reshape(B, H, T, E)


def rotary(x: Step, cos: Step, sin: Step, *, interleaved: bool) -> Step:
    D = cos.shape[-1]
    cos, sin = (each.reshape(x.shape[0], 1, -1, D) for each in (cos, sin))
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else (x[..., :D], x[..., D:])
    with step("first", "y[i] = x[i] · cos − x[j] · sin"):
        first = a * cos - b * sin
    with step("second", "y[j] = x[j] · cos + x[i] · sin"):
        second = b * cos + a * sin
    return F.stack([first, second], -1 if interleaved else -2).reshape(*x.shape)


def embedding(indices: Array, weight: Step, *, padding_index: int | None) -> Step:
    with step("lookup", "y[n] = weight[indices[n]]"):
        return F.embedding(weight, indices, padding_index)


def softmax_cross_entropy(
    logits: Step,
    labels: Array,
    class_weights: Step | None = None,
    *,
    reduction: str,
    ignore_index: int | None,
    label_smoothing: float,
    softcap: float | None,
) -> Step:
    (N, V), counted = logits.shape, labels != ignore_index
    labels, z = np.where(counted, labels, 0), _capped(logits, softcap)
    with step("log_total", "log_total = log Σ_v exp z[v]"):
        log_total = F.logsumexp(z, -1)
    with step("log_probability", "log_p[v] = z[v] − log_total"):
        log_p = z - log_total
    with step("loss", "loss = −Σ_v target[v] · log_p[v]"):
        weighted = log_p if class_weights is None else log_p * class_weights
        # Its two parts are reduced apart, as PyTorch does: in float16 the second may overflow.
        parts = [weighted[np.arange(N), labels], *([weighted.sum(-1)] if label_smoothing else [])]
        parts = parts if counted.all() else [select(counted, part, 0) for part in parts]
    with step("reduction", "y = Σ_n loss[n], divided as the reduction says"):
        parts = parts if reduction == "none" else [part.sum() for part in parts]
        loss = parts[0] * (label_smoothing - 1)
        loss = loss - parts[1] * (label_smoothing / V) if label_smoothing else loss
        if reduction != "mean":
            return loss
        if class_weights is None:
            return loss / int(counted.sum())
        return loss / select(counted, class_weights[labels], 0).sum()


def conv2d(
    x: Step,
    weight: Step,
    bias: Any = None,
    *,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Step:
    with step("product", "product[o,i,j] = Σ_c Σ_window weight[o,c,a,b] · x[c,h,w]"):
        product = F.convolution(x, weight, stride, padding, dilation, groups)
    return _shifted(product, F.per_channel(bias, 4))


def max_pool2d(x: Step, *, size: Pair, stride: Pair, padding: Pair) -> Step:
    with step("maximum", "y[i,j] = max_window x[h,w]"):
        return F.windows(x, size, stride, padding, (1, 1), -np.inf).max(-1)


def avg_pool2d(x: Step, *, size: Pair, stride: Pair, padding: Pair, count_padding: bool) -> Step:
    with step("average", "y[i,j] = Σ_window x[h,w] / count"):
        return F.average_pool(x, size, stride, padding, count_padding)


def _from_input(x: Step, weight_ih: Step, bias: Step | None) -> Step:
    with step("from_input", "z[t] = weight_ih · x[t] + bias"):
        return F.affine(x @ weight_ih.swap(), None, bias)


def _from_state(z: Step, h: Step, weight_hh: Step) -> Step:
    with step("from_state", "z[t] += weight_hh · h[t−1]"):
        return z + h @ weight_hh.swap()


def rnn(x: Step, h0: Step, weight_ih: Step, weight_hh: Step, bias: Step | None = None) -> Step:
    states, fed = [h0], _from_input(x, weight_ih, bias)
    for t in range(x.shape[0]):
        z = _from_state(fed[t], states[-1], weight_hh)
        with step("state", "h[t] = tanh z[t]"):
            states.append(z.call("tanh"))
    return F.stack(states[1:])


def lstm(
    x: Step, h0: Step, c0: Step, weight_ih: Step, weight_hh: Step, bias: Step | None = None
) -> list[Step]:
    states, c, fed = [h0], c0, _from_input(x, weight_ih, bias)
    for t in range(x.shape[0]):
        z = _from_state(fed[t], states[-1], weight_hh).reshape(h0.shape[0], 4, -1)
        with step("input_gate", "i = σ(z[0])"):
            i = z[:, 0].call("sigmoid")
        with step("forget_gate", "f = σ(z[1])"):
            f = z[:, 1].call("sigmoid")
        with step("candidate", "u = tanh z[2]"):
            u = z[:, 2].call("tanh")
        with step("output_gate", "o = σ(z[3])"):
            o = z[:, 3].call("sigmoid")
        with step("cell", "c[t] = f · c[t−1] + i · u"):
            c = f * c + i * u
        with step("state", "h[t] = o · tanh c[t]"):
            states.append(o * c.call("tanh"))
    return [F.stack(states[1:]), c]


FORMS: dict[str, Callable[..., Any]] = {
    form.__name__: form
    for form in (
        *(linear, matmul, layer_norm, rms_norm, batch_norm, group_norm, attention, rotary, glu),
        *(embedding, softmax_cross_entropy, conv2d, max_pool2d, avg_pool2d, rnn, lstm),
    )
}

# Losses as terms. The table's own forms serve for the rest: these have kinks that cancel.
LOSSES: dict[str, Callable[[Step, Step], Step]] = {
    "log_cosh": lambda a, y: F.logaddexp(a - y, y - a) - float(np.log(2)),
    "binary_cross_entropy_with_logits": lambda a, y: a.call("softplus") - y * a,
    "cosine": lambda a, y: (
        1 - (a * y).sum(-1, True) / (F.norm(a, 2, -1, True) * F.norm(y, 2, -1, True))
    ),
}
