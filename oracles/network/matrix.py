"""Backpropagation in matrix form, on uncertain numbers, with one method for each equation.

Every matrix has one row a sample. A known mistake is this class with one method replaced.
"""

from functools import cached_property
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.maths import FLOATS
from backcheck.impl.network.case import Case, Layer
from backcheck.impl.network.fused import FUSED
from backcheck.impl.table import Bound
from backcheck.oracles.network.error_models import whole_jacobian
from backcheck.oracles.network.pointwise import Applied, activate, apply_loss
from backcheck.oracles.rounding.noise import Variances
from backcheck.oracles.rounding.uncertain import Uncertain


def affine(r: Uncertain, layer: Layer) -> Uncertain:
    total = r @ layer.weights.T
    value = total.value + layer.biases
    error = r.noise.biased(value, total.error, layer.biases, r.value, layer.weights.T)
    return Uncertain(r.noise, value, error)


class Backprop:
    def __init__(self, case: Case, noise: Variances) -> None:
        self.case, self.noise, self.T = case, noise, len(case.layers)
        activations, self.L = case.functions()
        self.f, self.y = dict(enumerate(activations, 1)), np.asarray(case.y, float)

        self.q: dict[int, Uncertain] = {}
        self.r = {0: Uncertain(noise, np.asarray(case.x, float))}
        self.applied: dict[int, Applied] = {}
        for k in range(1, self.T + 1):
            self.q[k] = self.pre_activation(k)
            self.applied[k] = self.activation(k)
            self.r[k] = self.applied[k].value

        self.terms: Uncertain  # of the loss, one for each output
        self.dl_dr: dict[int, Uncertain] = {}
        self.delta: dict[int, Uncertain] = {}
        self.delta[self.T] = self.output_delta()
        for k in range(self.T - 1, 0, -1):
            self.dl_dr[k] = self.sent_back(k)
            self.delta[k] = self.through(k, self.dl_dr[k])

    def w(self, k: int) -> Array:
        return self.case.layers[k - 1].weights

    def pre_activation(self, k: int) -> Uncertain:
        return affine(self.r[k - 1], self.case.layers[k - 1])

    def activation(self, k: int) -> Applied:
        return activate(self.f[k], self.q[k])

    def slope(self, k: int) -> Uncertain | None:
        return self.applied[k].slope

    def through(self, k: int, dl_dr: Uncertain) -> Uncertain:
        """δ_k from ∂l/∂r_k."""
        return self.chain(dl_dr, self.slope(k), self.applied[k].shares)

    @staticmethod
    def chain(dl_dr: Uncertain, slope: Uncertain | None, shares: Uncertain | None) -> Uncertain:
        v = dl_dr if slope is None else (dl_dr * slope).underflowing(dl_dr.value, slope.value)
        if shares is None:
            return v
        summed = v.value * whole_jacobian(v.noise, v.value.shape[1])
        return (v - shares * v.row_sums()).with_rounding(summed)

    def loss_slope(self, L: Bound, a: Uncertain) -> Uncertain:
        """The derivative of the reduced loss with respect to `a`. Keeps the loss's terms too."""
        if self.noise.input_u2:  # a rounded target counts for much where a − y cancels
            a = a.with_rounding(self.y)
        self.terms, slope = apply_loss(L, a, self.y)
        return self.reduced(slope)

    def divisor(self) -> int:
        return self.case.divisor

    def reduced(self, total: Uncertain) -> Uncertain:
        if self.divisor() == 1:
            return total
        share = total / self.divisor()
        return share.with_rounding(share.value).underflowing(1, share.value)  # 1 / N is rounded too

    def output_delta(self) -> Uncertain:
        fused = FUSED.get((self.f[self.T].function.name, self.case.loss))
        if fused:
            return self.loss_slope(Bound(fused, FLOATS), self.q[self.T])
        return self.unfused_output_delta()

    def unfused_output_delta(self) -> Uncertain:
        self.dl_dr[self.T] = self.loss_slope(self.L, self.r[self.T])
        return self.through(self.T, self.dl_dr[self.T])

    def sent_back(self, k: int) -> Uncertain:
        """∂l/∂r_k from δ_{k+1}."""
        return self.delta[k + 1] @ self.w(k + 1)

    def gathered(self, k: int, part: str) -> Uncertain:
        """The deltas that the gradient of layer k's weights or biases sums."""
        return self.delta[k]

    def feeding(self, k: int) -> Uncertain:
        return self.r[k - 1]

    def weight_gradient(self, k: int, rows: slice) -> Uncertain:
        gradient = self.gathered(k, "weights").transposed(rows) @ self.feeding(k)
        return self.penalised(gradient, self.w(k)[rows], l2) if (l2 := self.l2()) else gradient

    def bias_gradient(self, k: int) -> Uncertain:
        return self.gathered(k, "biases").column_sums()

    def l2(self) -> float:
        return self.case.l2

    def penalised(self, gradient: Uncertain, parameters: Any, l2: float) -> Uncertain:
        penalty = l2 * np.asarray(parameters, float).reshape(gradient.value.shape)
        return gradient + gradient.derived(penalty, 2 * penalty)

    def penalised_arrays(self) -> list[Array]:
        return [layer.weights for layer in self.case.layers]

    @cached_property
    def loss(self) -> Uncertain:
        total = self.reduced(_total(self.terms))
        if self.l2():
            squares = sum(float(np.square(w, dtype=float).sum()) for w in self.penalised_arrays())
            total = total + self._penalty(self.l2() * squares / 2)
        return total

    def _penalty(self, value: float) -> Uncertain:
        """A sum of one square for each weight: too many to keep, so assume the worst of them."""
        n, noise = self.case.parameters, self.noise
        spread = 2 * noise.u + noise.per_term(n) ** 0.5 + noise.sum_u2**0.5 * n / 8
        return self.terms.derived(np.full((1, 1), value), np.full((1, 1), value * spread / noise.u))


def _total(terms: Uncertain) -> Uncertain:
    return terms.moved(lambda part: part.reshape(*part.shape[:-2], 1, -1)).row_sums()
