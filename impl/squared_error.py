"""Backpropagation in the squared-error form: J = ½ ‖y − h(x)‖², and one activation f.

Layers are l = 1..n, the input is layer 1, and W[l, i, j] leads out of unit j of layer l to unit i
of layer l + 1. It shares no line with the general form, so that each checks the other.
"""

from typing import Any, NamedTuple

from backcheck.impl.maths import Number

Indexed = dict[Any, Number]


class Steps(NamedTuple):
    z: Indexed
    a: Indexed
    J: Number
    delta: Indexed
    dJ_dW: Indexed
    dJ_db: Indexed


def backpropagate(
    s: dict[int, int], W: Indexed, b: Indexed, f: Any, x: Indexed, y: Indexed
) -> Steps:
    n = len(s)

    def units(l: int) -> range:
        return range(1, s[l] + 1)

    z, a = {}, {(1, i): x[i] for i in units(1)}
    for l in range(1, n):  # step 1
        for i in units(l + 1):
            z[l + 1, i] = sum(W[l, i, j] * a[l, j] for j in units(l)) + b[l, i]
            a[l + 1, i] = f(z[l + 1, i])
    J = sum((y[i] - a[n, i]) ** 2 for i in units(n)) / 2

    delta = {}
    for i in units(n):  # step 2
        delta[n, i] = -(y[i] - a[n, i]) * f.prime(z[n, i])

    for l in range(n - 1, 1, -1):  # step 3
        for i in units(l):
            delta[l, i] = sum(W[l, j, i] * delta[l + 1, j] for j in units(l + 1)) * f.prime(z[l, i])

    dJ_dW, dJ_db = {}, {}
    for l in range(1, n):  # step 4
        for i in units(l + 1):
            for j in units(l):
                dJ_dW[l, i, j] = a[l, j] * delta[l + 1, i]
            dJ_db[l, i] = delta[l + 1, i]

    return Steps(z, a, J, delta, dJ_dW, dJ_db)


def descend(W: Indexed, b: Indexed, steps: Steps, alpha: Number) -> tuple[Indexed, Indexed]:
    return (
        {(l, i, j): W[l, i, j] - alpha * steps.dJ_dW[l, i, j] for l, i, j in W},
        {(l, i): b[l, i] - alpha * steps.dJ_db[l, i] for l, i in b},
    )
