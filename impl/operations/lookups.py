"""The operations that take indices: the embedding and the cross-entropy."""

from backcheck.impl.dtypes import Array
from backcheck.impl.maths import Maths
from backcheck.impl.operations.indexed import Pass, each, zeros, zeros_like


def embedding(
    m: Maths, g: Array, indices: Array, weight: Array, *, padding_index: int | None
) -> Pass:
    V, D = weight.shape
    y, dweight = zeros_like(g), zeros_like(weight)
    for n in each(indices.shape):
        for d in range(D):
            y[*n, d] = weight[indices[n], d]  # lookup

            if padding_index is None or indices[n] != padding_index % V:
                dweight[indices[n], d] += g[*n, d]
    return y, {"weight": dweight}


def softmax_cross_entropy(
    m: Maths,
    g: Array,
    logits: Array,
    labels: Array,
    class_weights: Array | None = None,
    *,
    reduction: str,
    ignore_index: int | None,
    label_smoothing: float,
    softcap: float | None,
) -> Pass:
    (N, V), smoothing = logits.shape, m.number(label_smoothing)
    w = zeros(V) + 1 if class_weights is None else class_weights
    counted = [n for n in range(N) if labels[n] != ignore_index]
    divisor = sum(w[labels[n]] for n in counted) if reduction == "mean" else 1
    loss, dlogits = zeros(N), zeros_like(logits)
    for n in counted:
        z, slope = list(logits[n]), [1] * V
        if softcap:
            slope = [1 / m.cosh(z[v] / softcap) ** 2 for v in range(V)]
            z = [softcap * m.tanh(z[v] / softcap) for v in range(V)]  # capped
        top = max(z)
        log_total = top + m.log(sum(m.exp(z[v] - top) for v in range(V)))  # log_total
        target = [w[v] * smoothing / V for v in range(V)]
        target[labels[n]] += w[labels[n]] * (1 - smoothing)
        loss[n] = sum(target[v] * (log_total - z[v]) for v in range(V))  # log_probability, loss

        dloss, mass = (g[n] if reduction == "none" else g[()] / divisor), sum(target)
        for v in range(V):
            dlogits[n, v] = dloss * (mass * m.exp(z[v] - log_total) - target[v]) * slope[v]
    y = loss if reduction == "none" else sum(loss) / divisor  # reduction
    return y, {"logits": dlogits}
