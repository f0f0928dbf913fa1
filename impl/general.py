"""Backpropagation in the general form: any loss, and an activation for each layer.

Layers are k = 1..T, r[0, ·] is the input, and w[k, i, j] leads into unit i of layer k from unit j
of layer k − 1. Everything counts from 1, and any number type will do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from backcheck.impl.maths import Number

Indexed = dict[Any, Number]


@dataclass
class Network:
    n: Sequence[int]  # n[k] units in layer k
    w: Indexed
    b: Indexed
    f: Indexed  # f[k](q), f[k].prime(q); if f[k].coupled, f[k](layer) and f[k].jacobian(layer)
    L: Any  # L(r, y) and L.prime(r, y), on whole layers

    def units(self, k: int) -> range:
        return range(1, self.n[k] + 1)


class Sample(NamedTuple):
    q: Indexed
    r: Indexed
    l: Number
    dl_dr: Indexed  # of the output layer
    delta: Indexed
    dl_dw: Indexed
    dl_db: Indexed
    dl_dx: Indexed


class Batch(NamedTuple):
    samples: list[Sample]
    l: Number
    dl_dw: Indexed
    dl_db: Indexed
    dl_dx: Indexed


def forward(net: Network, x: Indexed) -> tuple[Indexed, Indexed]:
    w, b, f, units, T = net.w, net.b, net.f, net.units, len(net.n) - 1
    q: Indexed = {}
    r = {(0, j): x[j] for j in units(0)}
    for k in range(T):  # forward
        for i in units(k + 1):
            q[k + 1, i] = sum(w[k + 1, i, j] * r[k, j] for j in units(k)) + b[k + 1, i]
        if f[k + 1].coupled:
            for i, value in f[k + 1](layer(net, q, k + 1)).items():
                r[k + 1, i] = value
        else:
            for i in units(k + 1):
                r[k + 1, i] = f[k + 1](q[k + 1, i])
    return q, r


def backpropagate(net: Network, x: Indexed, y: Indexed) -> Sample:
    w, f, L, units, T = net.w, net.f, net.L, net.units, len(net.n) - 1
    q, r = forward(net, x)

    l = L(layer(net, r, T), y)  # loss

    delta: Indexed = {}
    dl_dr = L.prime(layer(net, r, T), y)
    if f[T].coupled:
        delta |= coupled_delta(net, T, q, dl_dr)
    else:
        for i in units(T):  # output_delta
            delta[T, i] = dl_dr[i] * f[T].prime(q[T, i])

    for k in range(T - 1, 0, -1):
        if f[k].coupled:
            delta |= coupled_delta(net, k, q, sent_back(net, k, delta))
            continue
        for j in units(k):  # hidden_delta
            delta[k, j] = f[k].prime(q[k, j]) * sum(
                delta[k + 1, i] * w[k + 1, i, j] for i in units(k + 1)
            )

    dl_dw, dl_db = {}, {}
    for k in range(1, T + 1):
        for i in units(k):
            for j in units(k - 1):
                dl_dw[k, i, j] = delta[k, i] * r[k - 1, j]  # weight_gradient
            dl_db[k, i] = delta[k, i]  # bias_gradient

    dl_dx = sent_back(net, 0, delta)  # input_gradient

    return Sample(q, r, l, dl_dr, delta, dl_dw, dl_db, dl_dx)


def sent_back(net: Network, k: int, delta: Indexed) -> Indexed:
    """∂l/∂r[k, ·], from the deltas of the next layer."""
    w, units = net.w, net.units
    return {j: sum(delta[k + 1, m] * w[k + 1, m, j] for m in units(k + 1)) for j in units(k)}


def coupled_delta(net: Network, k: int, q: Indexed, dl_dr: Indexed) -> Indexed:
    """δ[k, ·] where f mixes the layer's units, as a softmax does, and so has a whole Jacobian."""
    dr_dq, units = net.f[k].jacobian(layer(net, q, k)), net.units
    return {(k, j): sum(dl_dr[m] * dr_dq[m, j] for m in units(k)) for j in units(k)}


def batch(
    net: Network, x: Sequence[Indexed], y: Sequence[Indexed], divisor: Number = 1, l2: Number = 0
) -> Batch:
    w, b = net.w, net.b
    samples = [backpropagate(net, x_s, y_s) for x_s, y_s in zip(x, y)]

    # batch: the sum over the samples, which the reduction divides
    l = sum(sample.l for sample in samples) / divisor
    dl_dw = {kij: sum(sample.dl_dw[kij] for sample in samples) / divisor for kij in w}
    dl_db = {ki: sum(sample.dl_db[ki] for sample in samples) / divisor for ki in b}
    dl_dx = {
        (s, j): sample.dl_dx[j] / divisor
        for s, sample in enumerate(samples, 1)
        for j in net.units(0)
    }

    if l2:  # penalty
        l += l2 * sum(w[kij] ** 2 for kij in w) / 2
        dl_dw = {kij: dl_dw[kij] + l2 * w[kij] for kij in w}

    return Batch(samples, l, dl_dw, dl_db, dl_dx)


def descend(parameters: Indexed, gradient: Indexed, rate: Number) -> Indexed:
    return {index: parameters[index] - rate * gradient[index] for index in parameters}


def layer(net: Network, values: Indexed, k: int) -> Indexed:
    return {i: values[k, i] for i in net.units(k)}
