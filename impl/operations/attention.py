"""Attention, and the rotary embedding of its queries and keys."""

from backcheck.impl.dtypes import Array
from backcheck.impl.maths import Maths
from backcheck.impl.operations.indexed import Pass, each, zeros, zeros_like


def attention(
    m: Maths,
    g: Array,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    bias: Array | None = None,
    *,
    scale: float | None,
    causal: bool | str,
    window: int | None,
    softcap: float | None,
) -> Pass:
    (B, H, T, D), (_, G, S, E) = q.shape, v.shape
    c = 1 / m.sqrt(m.number(D)) if scale is None else m.number(scale)
    bias = zeros(B, H, T, S) if bias is None else bias
    y, dq, dk, dv, dbias = map(zeros_like, (g, q, k, v, bias))

    def sees(t: int, s: int) -> bool:
        distance = t + (S - T if causal == "bottom_right" else 0) - s
        in_time = not causal or distance >= 0
        in_window = window is None or abs(distance) <= window
        return in_time and in_window and (mask is None or mask[t, s])

    for b, h, t in each((B, H, T)):
        j = h // (H // G)  # the head of keys and values that this head shares
        seen = [s for s in range(S) if sees(t, s)]

        score = {s: c * sum(q[b, h, t, d] * k[b, j, s, d] for d in range(D)) for s in seen}  # score
        slope = dict.fromkeys(seen, 1)
        if softcap:
            slope = {s: 1 / m.cosh(score[s] / softcap) ** 2 for s in seen}
            score = {s: softcap * m.tanh(score[s] / softcap) for s in seen}  # capped
        score = {s: score[s] + bias[b, h, t, s] for s in seen}  # biased
        top = max(score.values(), default=0)
        power = {s: m.exp(score[s] - top) for s in seen}  # exponential
        total = sum(power.values())  # total
        p = {s: power[s] / total for s in seen}  # probability
        for e in range(E):
            y[b, h, t, e] = sum(p[s] * v[b, j, s, e] for s in seen)  # mixture

        dp = {s: sum(g[b, h, t, e] * v[b, j, s, e] for e in range(E)) for s in seen}
        through_total = sum(p[s] * dp[s] for s in seen)
        for s in seen:
            dbias[b, h, t, s] = dscore = p[s] * (dp[s] - through_total)
            for d in range(D):
                dq[b, h, t, d] += dscore * slope[s] * c * k[b, j, s, d]
                dk[b, j, s, d] += dscore * slope[s] * c * q[b, h, t, d]
            for e in range(E):
                dv[b, j, s, e] += p[s] * g[b, h, t, e]
    return y, {"q": dq, "k": dk, "v": dv, "bias": dbias}


def rotary(m: Maths, g: Array, x: Array, cos: Array, sin: Array, *, interleaved: bool) -> Pass:
    D = cos.shape[-1]
    y, dx = zeros_like(x), zeros_like(x)
    for b, h, t, d in each((*x.shape[:-1], D)):
        i, j = (2 * d, 2 * d + 1) if interleaved else (d, D + d)  # the pair that turns together
        y[b, h, t, i] = x[b, h, t, i] * cos[b, t, d] - x[b, h, t, j] * sin[b, t, d]  # first
        y[b, h, t, j] = x[b, h, t, j] * cos[b, t, d] + x[b, h, t, i] * sin[b, t, d]  # second

        dx[b, h, t, i] = g[b, h, t, i] * cos[b, t, d] + g[b, h, t, j] * sin[b, t, d]
        dx[b, h, t, j] = g[b, h, t, j] * cos[b, t, d] - g[b, h, t, i] * sin[b, t, d]
    return y, {"x": dx}
