"""The linear layer, the matrix product and the gated unit."""

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.maths import Maths
from backcheck.impl.operations.indexed import Pass, each, zeros, zeros_like
from backcheck.impl.table import ACTIVATIONS, Bound


def linear(m: Maths, g: Array, x: Array, weight: Array, bias: Array | None = None) -> Pass:
    O, I = weight.shape
    b = zeros(O) if bias is None else bias
    y, dx, dweight, dbias = zeros_like(g), zeros_like(x), zeros_like(weight), zeros(O)
    for n in each(x.shape[:-1]):
        for o in range(O):
            y[*n, o] = sum(weight[o, i] * x[*n, i] for i in range(I)) + b[o]  # product, shift

        for i in range(I):
            dx[*n, i] = sum(g[*n, o] * weight[o, i] for o in range(O))
        for o in range(O):
            dbias[o] += g[*n, o]
            for i in range(I):
                dweight[o, i] += g[*n, o] * x[*n, i]
    return y, {"x": dx, "weight": dweight, "bias": dbias}


def matmul(m: Maths, g: Array, a: Array, b: Array) -> Pass:
    (M, K), N = a.shape[-2:], b.shape[-1]
    y, da, db = zeros_like(g), zeros_like(a), zeros_like(b)
    for n in each(np.broadcast_shapes(a.shape[:-2], b.shape[:-2])):
        p, q = _source(n, a), _source(n, b)
        for i in range(M):
            for j in range(N):
                y[*n, i, j] = sum(a[*p, i, k] * b[*q, k, j] for k in range(K))  # product

        for k in range(K):
            for i in range(M):
                da[*p, i, k] += sum(g[*n, i, j] * b[*q, k, j] for j in range(N))
            for j in range(N):
                db[*q, k, j] += sum(a[*p, i, k] * g[*n, i, j] for i in range(M))
    return y, {"a": da, "b": db}


def _source(n: tuple[int, ...], matrices: Array) -> tuple[int, ...]:
    """Which matrix serves at n: an axis that is missing, or of size 1, serves all along it."""
    leading = matrices.shape[:-2]
    return tuple(i % size for i, size in zip(n[len(n) - len(leading) :], leading))


def glu(m: Maths, g: Array, gate: Array, up: Array, *, activation: str) -> Pass:
    f = Bound(ACTIVATIONS[activation], m, ACTIVATIONS[activation].default)
    y, dgate, dup = zeros_like(g), zeros_like(gate), zeros_like(up)
    for i in each(gate.shape):
        y[i] = f(gate[i]) * up[i]  # activation, gating

        dgate[i] = g[i] * up[i] * f.prime(gate[i])
        dup[i] = g[i] * f(gate[i])
    return y, {"gate": dgate, "up": dup}
