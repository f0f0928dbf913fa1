"""The mistakes that people make, each as one replaced step of the matrix form.

A mistake's keywords list the ways in which it is made. Each combination is tried, and a step
reads its own as `self.how["key"]`. Where two fit, the more specific one leads, and
then the earlier.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np

from backcheck.impl.maths import FLOATS
from backcheck.impl.table import ACTIVATIONS, LOSSES, Bound
from backcheck.oracles.network.matrix import Backprop
from backcheck.oracles.network.pointwise import Applied, activate, apply_loss
from backcheck.oracles.rounding.counting import UNCERTAIN
from backcheck.oracles.rounding.uncertain import Uncertain


class Mistaken(Backprop):
    how: ClassVar[dict[str, Any]] = {}

    def at(self, k: int) -> bool:
        """Whether the mistake reaches layer k."""
        return bool(self.how.get("layers", "all") in ("all", "output" if k == self.T else "hidden"))

    def output_delta(self) -> Uncertain:
        return self.unfused_output_delta() if self.how.get("unfused") else super().output_delta()

    def name(self, k: int) -> str:
        return self.f[k].function.name


class Mistake(NamedTuple):
    id: str
    words: str  # completes "Your results equal backpropagation ..."
    equation: str  # whose right form is shown beside `yours`
    yours: str
    steps: type[Mistaken] = Mistaken
    ways: dict[str, tuple[Any, ...]] = {}  # noqa: RUF012

    def variants(self, **ways: tuple[Any, ...]) -> Iterator[type[Mistaken]]:
        ways = self.ways | ways
        for values in product(*ways.values()):
            yield type(self.id, (self.steps,), {"how": dict(zip(ways, values))})


MISTAKES: dict[str, Mistake] = {}

# These concern one kind of function, where the rest could concern any.
SPECIFIC = {"softmax_diagonal", "softmax_wrong_axis", "softmax_twice", "derivative_applied_twice"}
SPECIFIC |= {"huber_no_abs", "gelu_variant", "param_ignored", "derivative_formula_given_z"}

OTHER_GELU = {"gelu": "gelu_tanh", "gelu_tanh": "gelu"}
EITHER = (False, True)
ANYWHERE: dict[str, Any] = {"layers": ("all", "hidden", "output"), "unfused": EITHER}


def mistake(
    id: str, words: str, equation: str, yours: str, **ways: tuple[Any, ...]
) -> Callable[[type[Mistaken]], type[Mistaken]]:
    def enter(steps: type[Mistaken]) -> type[Mistaken]:
        MISTAKES[id] = Mistake(id, words, equation, yours, steps, ways)
        return steps

    return enter


def _bound(name: str) -> Bound:
    return Bound(ACTIVATIONS[name], FLOATS)


def _from_output(name: str, r: Uncertain) -> Uncertain | None:
    return r * (1 - r) if name == "sigmoid" else 1 - r * r if name == "tanh" else None


@mistake(
    "derivative_of_activation",
    "with f′ taken at the output",
    "delta",
    "δ[k,j] = f′(r[k,j]) · ∂l/∂r[k,j]",
    **ANYWHERE,
)
class _DerivativeOfActivation(Mistaken):
    def through(self, k: int, dl_dr: Uncertain) -> Uncertain:
        _, slope, shares = activate(self.f[k], self.r[k]) if self.at(k) else self.applied[k]
        return self.chain(dl_dr, slope, shares)


@mistake(
    "derivative_formula_given_z",
    "with q put into a formula meant for r",
    "delta",
    "f′ = q(1 − q) or 1 − q², for r(1 − r) or 1 − r²",
    **ANYWHERE,
)
class _FormulaGivenZ(Mistaken):
    def slope(self, k: int) -> Uncertain | None:
        return (self.at(k) and _from_output(self.name(k), self.q[k])) or super().slope(k)


@mistake(
    "hidden_derivative_missing",
    "without f′ in the hidden delta",
    "hidden_delta",
    "δ[k,j] = Σ_i δ[k+1,i] · w[k+1,i,j]",
    layers=("hidden",),
)
@mistake(
    "output_derivative_missing",
    "without f′ in the output delta",
    "output_delta",
    "δ[T,i] = ∂l/∂r[T,i]",
    layers=("output",),
    unfused=EITHER,
)
class _DerivativeMissing(Mistaken):
    def through(self, k: int, dl_dr: Uncertain) -> Uncertain:
        return dl_dr if self.at(k) else super().through(k, dl_dr)


@mistake(
    "raw_error_propagated",
    "that sends back ∂l/∂r in place of δ",
    "hidden_delta",
    "δ[k,j] = f′(q[k,j]) · Σ_i ∂l/∂r[k+1,i] · w[k+1,i,j]",
    **ANYWHERE,
)
class _RawError(Mistaken):
    def sent_back(self, k: int) -> Uncertain:
        raw = self.dl_dr.get(k + 1) if self.at(k + 1) else None
        return (raw or self.delta[k + 1]) @ self.w(k + 1)


@mistake(
    "sigmoid_derivative_everywhere",
    "with the sigmoid's f′ for another activation",
    "delta",
    "δ[k,j] = r[k,j] · (1 − r[k,j]) · ∂l/∂r[k,j]",
    **ANYWHERE,
)
class _SigmoidEverywhere(Mistaken):
    def through(self, k: int, dl_dr: Uncertain) -> Uncertain:
        return dl_dr * (self.r[k] * (1 - self.r[k])) if self.at(k) else super().through(k, dl_dr)


@mistake(
    "neighbour_derivative",
    "with the f′ of the next layer's activation",
    "hidden_delta",
    "δ[k,j] = f[k+1]′(q[k,j]) · Σ_i δ[k+1,i] · w[k+1,i,j]",
    from_output=EITHER,
)
class _NeighbourDerivative(Mistaken):
    def through(self, k: int, dl_dr: Uncertain) -> Uncertain:
        if k == self.T:
            return super().through(k, dl_dr)
        at = self.r[k] if self.how["from_output"] else self.q[k]
        applied = activate(self.f[k + 1], at)
        slope = (self.how["from_output"] and _from_output(self.name(k + 1), at)) or applied.slope
        return self.chain(dl_dr, slope, applied.shares)


@mistake(
    "param_ignored",
    "with the default parameter in the backward pass",
    "delta",
    "f′ or ∂l/∂r with the default slope, α or threshold",
    layers=ANYWHERE["layers"],
    plus_one=EITHER,
)
class _ParamIgnored(Mistaken):
    def slope(self, k: int) -> Uncertain | None:
        f = self.f[k].function
        if not self.at(k) or f.default is None:
            return super().slope(k)
        if self.how["plus_one"] and f.name == "elu":  # r + α, with α taken to be 1
            return UNCERTAIN.if_positive(self.q[k], 1, self.r[k] + 1)  # type: ignore[no-any-return]
        return activate(Bound(f, FLOATS, f.default), self.q[k]).slope

    def loss_slope(self, L: Bound, a: Uncertain) -> Uncertain:
        self.terms = apply_loss(L, a, self.y)[0]
        return self.reduced(apply_loss(Bound(L.function, FLOATS, L.function.default), a, self.y)[1])


@mistake(
    "gelu_variant",
    "with the erf and tanh forms of GELU mixed",
    "delta",
    "f or f′ of gelu for that of gelu_tanh, or the reverse",
    swapped=(("slope",), ("value",), ("value", "slope")),
)
class _GeluVariant(Mistaken):
    def activation(self, k: int) -> Applied:
        own, other = super().activation(k), OTHER_GELU.get(self.name(k))
        theirs = activate(_bound(other), self.q[k]) if other else own
        return own._replace(**{part: getattr(theirs, part) for part in self.how["swapped"]})


@mistake(
    "softmax_diagonal",
    "with only the diagonal of softmax's Jacobian",
    "softmax",
    "δ[k,j] = ∂l/∂r[k,j] · ∂r[k,j]/∂q[k,j]",
    **ANYWHERE,
)
class _SoftmaxDiagonal(Mistaken):
    def through(self, k: int, dl_dr: Uncertain) -> Uncertain:
        _, slope, shares = self.applied[k]
        if shares is None or not self.at(k):
            return super().through(k, dl_dr)
        return self.chain(dl_dr, slope, None) * (1 - shares)


@mistake(
    "softmax_wrong_axis",
    "with softmax taken over the samples",
    "forward",
    "r[k,j] = exp q[k,j] / Σ over samples of exp q[k,j]",
    backward=("units", "samples"),
    delta=("unfused", "a − y"),
)
class _SoftmaxWrongAxis(Mistaken):
    def activation(self, k: int) -> Applied:
        if not self.f[k].function.coupled:
            return super().activation(k)
        return Applied(*(each and each.T for each in activate(self.f[k], self.q[k].T)))  # type: ignore[arg-type]

    def through(self, k: int, dl_dr: Uncertain) -> Uncertain:
        _, slope, shares = self.applied[k]
        if shares is None or self.how["backward"] == "units":
            return super().through(k, dl_dr)
        return self.chain(dl_dr.T, slope and slope.T, shares.T).T

    def output_delta(self) -> Uncertain:
        delta = self.unfused_output_delta()
        if self.case.loss == "cross_entropy_with_logits":
            return self.reduced(activate(_bound("softmax"), self.q[self.T].T).value.T - self.y)
        fuses = self.how["delta"] != "unfused" and self.case.loss == "cross_entropy"
        return self.reduced(self.r[self.T] - self.y) if fuses else delta


@mistake(
    "softmax_twice",
    "with probabilities given to a loss that takes logits",
    "loss",
    "l = L(softmax(softmax(q[T,·])), y)",
    through=(True, False),
)
class _SoftmaxTwice(Mistaken):
    def output_delta(self) -> Uncertain:
        logits = self.case.loss.removesuffix("_with_logits") + "_with_logits"
        if logits not in LOSSES:
            return super().output_delta()
        a, slope, shares = activate(_bound(str(LOSSES[logits].squash)), self.q[self.T])
        dl_da = self.loss_slope(Bound(LOSSES[logits], FLOATS), a)
        return self.chain(dl_da, slope, shares) if self.how["through"] else dl_da


@mistake(
    "derivative_applied_twice",
    "with f′ applied to a delta that has it already",
    "output_delta",
    "δ[T,i] = (r[T,i] − y[i]) · f′(q[T,i])",
    diagonal=EITHER,
    literal=EITHER,
)
class _DerivativeTwice(Mistaken):
    def output_delta(self) -> Uncertain:
        delta, L = super().output_delta(), self.L.function
        if "cross_entropy" not in L.name:
            return delta
        squash = _bound(L.squash) if L.squash else self.f[self.T]
        a, slope, shares = activate(squash, self.q[self.T])
        delta = self.reduced(a - self.y) if self.how["literal"] else delta
        return delta * (a * (1 - a)) if self.how["diagonal"] else self.chain(delta, slope, shares)


@mistake(
    "huber_no_abs",
    "that compares d, not |d|, with Huber's threshold",
    "output_delta",
    "∂l/∂r = d if d ≤ threshold, else the threshold",
)
class _HuberNoAbs(Mistaken):
    def loss_slope(self, L: Bound, a: Uncertain) -> Uncertain:
        right = super().loss_slope(L, a)
        if L.function.name != "huber":
            return right
        d = a - self.y
        self.terms = UNCERTAIN.if_positive(d, self.terms, d * d / 2)
        return UNCERTAIN.if_positive(d, right, self.reduced(d))  # type: ignore[no-any-return]


@mistake(
    "weights_not_transposed",
    "with the weights not transposed",
    "hidden_delta",
    "δ[k,j] = f′(q[k,j]) · Σ_i δ[k+1,i] · w[k+1,j,i]",
)
class _NotTransposed(Mistaken):
    def sent_back(self, k: int) -> Uncertain:
        w = self.w(k + 1)
        return self.delta[k + 1] @ (w.T if len(w) == len(w.T) else w)


@mistake(
    "weight_gradient_transposed",
    "with the weight gradient transposed",
    "weight_gradient",
    "∂l/∂w[k,i,j] = δ[k,j] · r[k−1,i]",
)
class _GradientTransposed(Mistaken):
    def weight_gradient(self, k: int, rows: slice) -> Uncertain:
        gradient = super().weight_gradient(k, slice(None))
        return (gradient if len(self.w(k)) == len(self.w(k).T) else gradient.T).transposed(rows)


@mistake(
    "weight_gradient_from_z",
    "with q in place of r in the weight gradient",
    "weight_gradient",
    "∂l/∂w[k,i,j] = δ[k,i] · q[k−1,j]",
)
class _GradientFromZ(Mistaken):
    def feeding(self, k: int) -> Uncertain:
        return self.q.get(k - 1, self.r[0])


@mistake(
    "last_unit_skipped",
    "whose hidden delta's sum ends one short",
    "hidden_delta",
    "δ[k,j] = f′(q[k,j]) · Σ_{i<n} δ[k+1,i] · w[k+1,i,j]",
    paths=(slice(-1),),
)
@mistake(
    "missing_sum",
    "that keeps one path of the hidden delta's sum",
    "hidden_delta",
    "δ[k,j] = f′(q[k,j]) · δ[k+1,i] · w[k+1,i,j], for one i",
    paths=(slice(1), slice(-1, None)),
)
class _PathsMissing(Mistaken):
    def sent_back(self, k: int) -> Uncertain:
        w = np.zeros_like(self.w(k + 1))
        w[self.how["paths"]] = self.w(k + 1)[self.how["paths"]]
        return self.delta[k + 1] @ w


@mistake(
    "sum_not_reset",
    "whose sum carries over from one unit to the next",
    "hidden_delta",
    "δ[k,j] = f′(q[k,j]) · Σ_{m≤j} Σ_i δ[k+1,i] · w[k+1,i,m]",
)
class _SumNotReset(Mistaken):
    def sent_back(self, k: int) -> Uncertain:
        return super().sent_back(k) @ np.tri(self.case.sizes[k]).T


@mistake("bias_gradient_missing", "without a bias gradient", "bias_gradient", "∂l/∂b[k,i] = 0")
class _BiasGradientMissing(Mistaken):
    def bias_gradient(self, k: int) -> Uncertain:
        return super().bias_gradient(k) * 0


@mistake(
    "bias_missing_in_forward",
    "that leaves the bias out of q",
    "forward",
    "q[k+1,i] = Σ_j w[k+1,i,j] · r[k,j]",
)
class _BiasMissing(Mistaken):
    def pre_activation(self, k: int) -> Uncertain:
        return self.r[k - 1] @ self.w(k).T


@mistake(
    "mean_instead_of_sum",
    "that averages over the samples",
    "batch",
    "gradient = Σ_s gradient[s] / N",
    samples=(1,),
)
@mistake(
    "sum_instead_of_mean",
    "that sums over the samples",
    "batch",
    "gradient = Σ_s gradient[s]",
    samples=(-1,),
)
class _OtherReduction(Mistaken):
    def divisor(self) -> int:
        N, is_mean = len(self.y), self.case.reduction in ("mean", "mean_all")
        if is_mean != (self.how["samples"] < 0):
            return self.case.divisor
        return self.case.divisor // N if is_mean else self.case.divisor * N


@mistake(
    "bias_mean_weights_sum",
    "that averages the biases' gradient only",
    "batch",
    "∂l/∂w = Σ_s δ[s] · r[s], but ∂l/∂b = Σ_s δ[s] / N",
    samples=(-1,),
)
class _BiasMean(_OtherReduction):
    def bias_gradient(self, k: int) -> Uncertain:
        return super().bias_gradient(k) / len(self.y)


@mistake(
    "last_sample_only",
    "that assigns where it should add over the samples",
    "batch",
    "gradient = gradient[N]",
    parts=("both", "weights", "biases"),
)
class _LastSample(Mistaken):
    def gathered(self, k: int, part: str) -> Uncertain:
        last = np.eye(len(self.y))[:, -1:]
        return self.delta[k] * last if self.how["parts"] in ("both", part) else self.delta[k]


@mistake(
    "updated_weights_in_backward",
    "that steps a layer, then sends δ through the new weights",
    "hidden_delta",
    "δ[k,j] = f′(q[k,j]) · Σ_i δ[k+1,i] · (w − rate · ∂l/∂w)[k+1,i,j]",
)
class _UpdatedWeights(Mistaken):
    def sent_back(self, k: int) -> Uncertain:
        step = self.weight_gradient(k + 1, slice(None)) * (self.case.learning_rate or 0)
        return self.delta[k + 1] @ (-step + self.w(k + 1).astype(float))


@mistake(
    "l2_factor",
    "with the penalty doubled or halved",
    "penalty",
    "∂l/∂w += 2 · l2 · w, or ½ · l2 · w",
    factor=(2, 0.5),
)
@mistake("l2_missing", "without the penalty", "penalty", "∂l/∂w += 0", factor=(0,))
class _PenaltyScaled(Mistaken):
    def l2(self) -> float:
        return float(self.how["factor"] * self.case.l2)


@mistake("l2_on_biases", "with the penalty on the biases too", "penalty", "∂l/∂b += l2 · b as well")
class _PenaltyOnBiases(Mistaken):
    def bias_gradient(self, k: int) -> Uncertain:
        return self.penalised(super().bias_gradient(k), self.case.layers[k - 1].biases, self.l2())

    def penalised_arrays(self) -> list[Any]:
        return [*super().penalised_arrays(), *(layer.biases for layer in self.case.layers)]


@mistake(
    "constant_factor",
    "with every gradient times one number",
    "output_delta",
    "δ[T,i] = c · ∂l/∂r[T,i] · f′(q[T,i])",
    factor=(),
)  # fitted
@mistake(
    "sign_reversed",
    "with the sign reversed",
    "output_delta",
    "δ[T,i] = −∂l/∂r[T,i] · f′(q[T,i])",
    factor=((-1, 0),),
)
class _Scaled(Mistaken):
    def output_delta(self) -> Uncertain:
        factor, doubt = self.how["factor"]
        delta = super().output_delta() * float(factor)
        return delta.with_rounding(delta.value * doubt / self.noise.u)


# These two replace no step: `naming` tests them in ways of their own.
LOWER_PRECISION = Mistake("lower_precision", "in a narrower dtype than declared", "", "")
NOT_CLEARED = Mistake(
    "gradients_not_cleared",
    "that adds onto the last call's gradients",
    "weight_gradient",
    "∂l/∂w[k,i,j] += δ[k,i] · r[k−1,j], without clearing it first",
)
DESCRIBED = MISTAKES | {each.id: each for each in (LOWER_PRECISION, NOT_CLEARED)}
