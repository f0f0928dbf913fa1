"""Between a case's arrays and the loops' numbers, which are indexed from 1."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from backcheck.impl import general
from backcheck.impl.dtypes import Array
from backcheck.impl.general import Batch, Indexed, Network
from backcheck.impl.maths import FLOATS, Maths, Number
from backcheck.impl.network.case import Case, checked_case
from backcheck.impl.network.fused import FUSED
from backcheck.impl.operations.case import OperationCase, loops
from backcheck.impl.result import Result
from backcheck.impl.table import ACTIVATIONS, Bound, softmax

# Beyond this |q|, the 1 − a of a literal ∂l/∂r · f′ starts to cost digits.
SATURATED = 2


class Activation:
    def __init__(self, f: Bound) -> None:
        self.f, self.prime, self.coupled = f, f.prime, f.function.coupled

    def __call__(self, q: Any) -> Any:
        return _units(self.f(_vector(q))) if self.coupled else self.f(q)

    def jacobian(self, q: Indexed) -> Indexed:
        prime, s = _units(self.f.prime(_vector(q))), _units(softmax(self.f.m, _vector(q)))
        return {(m, j): prime[m] * (int(m == j) - s[j]) for m in q for j in q}


class Loss:
    def __init__(self, L: Bound) -> None:
        self.L = L

    def __call__(self, r: Indexed, y: Indexed) -> Number:
        return sum(self.L(_vector(r), _vector(y)))

    def prime(self, r: Indexed, y: Indexed) -> Indexed:
        return _units(self.L.prime(_vector(r), _vector(y)))


def network(case: Case, m: Maths = FLOATS) -> Network:
    f, L = case.functions(m)
    w: Indexed = {}
    b: Indexed = {}
    for k, layer in enumerate(case.layers, 1):
        for i, row in enumerate(rows(layer.weights, m), 1):
            b[k, i] = m.number(float(layer.biases[i - 1]))
            w |= {(k, i, j): weight for j, weight in row.items()}
    return Network(case.sizes, w, b, dict(enumerate(map(Activation, f), 1)), Loss(L))


def rows(matrix: Array, m: Maths = FLOATS) -> list[Indexed]:
    return [_units(map(m.number, row)) for row in matrix.tolist()]


@np.errstate(all="ignore")
def trace(case: Case, m: Maths = FLOATS) -> Batch:
    """Every number that the loops compute on `case`."""
    net, x, y, T = network(case, m), rows(case.x, m), rows(case.y, m), len(case.layers)
    batch = partial(general.batch, x=x, y=y, divisor=case.divisor, l2=m.number(case.l2))
    fused = FUSED.get((case.layers[-1].activation, case.loss))
    passes = [general.forward(net, x_s) for x_s in x] if fused else []
    if not fused or all(abs(q[T, i]) <= SATURATED for q, _ in passes for i in net.units(T)):
        return batch(net)
    identity = Activation(Bound(ACTIVATIONS["identity"], m))
    found = batch(replace(net, f=net.f | {T: identity}, L=Loss(Bound(fused, m))))
    for sample, (_, r), y_s in zip(found.samples, passes, y):
        sample.r.update(r)
        try:
            literal = net.L.prime(general.layer(net, r, T), y_s)
        except ZeroDivisionError:  # where floats give an infinity
            literal = dict.fromkeys(net.units(T), np.inf)
        sample.dl_dr.update(literal)
    return found


def reference(case: Case | OperationCase, m: Maths = FLOATS) -> Result:
    """The plain loops' result, with every optional part.

    A case with a learning rate asks for the parameters after one step, in place of gradients.
    """
    if isinstance(case, OperationCase):
        return loops(case, m)
    found, n, T = trace(checked_case(case), m), case.sizes, len(case.layers)
    w, b = found.dl_dw, found.dl_db
    if case.learning_rate is not None:
        net, rate = network(case, m), m.number(case.learning_rate)
        w, b = general.descend(net.w, w, rate), general.descend(net.b, b, rate)
    return Result(
        weights=[gather(w, (k,), n[k], n[k - 1]) for k in range(1, T + 1)],
        biases=[gather(b, (k,), n[k]) for k in range(1, T + 1)],
        loss=float(found.l),
        outputs=np.array([gather(sample.r, (T,), n[T]) for sample in found.samples]),
        input_gradient=gather(found.dl_dx, (), *case.x.shape),
    )


def gather(values: Indexed, prefix: tuple[int, ...], *shape: int) -> Array:
    """The entries whose index starts with `prefix`, as an array of floats."""
    entries = [values[*prefix, *(i + 1 for i in index)] for index in np.ndindex(shape)]
    return np.array(entries, float).reshape(shape)


def _vector(values: Indexed) -> Array:
    return np.array(list(values.values()))


def _units(values: Any) -> Indexed:
    return dict(enumerate(values, 1))
