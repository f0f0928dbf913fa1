"""The mistakes that a report can name, each as a person would make it."""

import numpy as np

from .activations import Activation, log_softmax, softmax
from .backprop import EVERYTHING, INPUT_GRADIENT, LOSS, OUTPUTS, VALUES, Backprop, registrar
from .losses import FUSED

CATALOGUE = {}
fault = registrar(CATALOGUE)


# Derivatives of activations


@fault("derivative_of_activation", "output_delta")
class DerivativeOfActivation(Backprop):
    def through_activation(self, k, gradient):
        f, r = self.f[k], self.r[k]
        return f.pull_back(r, f(r), gradient)


@fault("derivative_formula_given_z", "output_delta", LOSS)
class DerivativeFormulaGivenZ(Backprop):
    def through_activation(self, k, gradient):
        q = self.q[k]
        if self.f[k].name == "sigmoid":
            return gradient * q * (1 - q)
        if self.f[k].name == "tanh":
            return gradient * (1 - q * q)
        return super().through_activation(k, gradient)


@fault("output_derivative_missing", "output_delta", OUTPUTS)
class OutputDerivativeMissing(Backprop):
    """Learnt from the cross-entropy's a - y, which rightly has no f' in it."""

    def output_delta(self):
        return super().output_delta() if self.head in FUSED else self.loss_slope()


@fault("hidden_derivative_missing", "hidden_delta")
class HiddenDerivativeMissing(Backprop):
    def hidden_delta(self, k):
        return self.send_back(k + 1)


@fault("raw_error_propagated", "hidden_delta", LOSS)
class RawErrorPropagated(Backprop):
    def output_delta(self):
        delta = super().output_delta()
        self.error = (delta if self.head in FUSED else self.loss_slope()) / self.divisor()
        return delta

    def send_back(self, k):
        self.error = self.error @ self.w[k]
        return self.error


@fault("sigmoid_derivative_everywhere", "output_delta", VALUES)
class SigmoidDerivativeEverywhere(Backprop):
    def through_activation(self, k, gradient):
        return gradient * self.r[k] * (1 - self.r[k])


@fault("neighbour_derivative", "hidden_delta", EVERYTHING)
class NeighbourDerivative(Backprop):
    def hidden_delta(self, k):
        f, q = self.f[k + 1], self.q[k]
        return f.pull_back(q, f(q), self.send_back(k + 1))


@fault("param_ignored", "output_delta", VALUES)
class ParamIgnored(Backprop):
    def through_activation(self, k, gradient):
        name = self.f[k].name
        default = Activation(name, {"leaky_relu": 0.01, "elu": 1.0}.get(name))
        return default.pull_back(self.q[k], self.r[k], gradient)

    def loss_slope(self):
        if self.case.loss == "huber":
            return np.clip(self.a - self.y, -1, 1)
        return super().loss_slope()


@fault("gelu_variant", "output_delta", OUTPUTS)
class GeluVariant(Backprop):
    def through_activation(self, k, gradient):
        if self.f[k].name == "gelu":
            return Activation("gelu_tanh").pull_back(self.q[k], self.r[k], gradient)
        return super().through_activation(k, gradient)


# Softmax and losses


@fault("softmax_diagonal", "output_delta")
class SoftmaxDiagonal(Backprop):
    def through_activation(self, k, gradient):
        if self.f[k].name == "softmax":
            return gradient * self.r[k] * (1 - self.r[k])
        return super().through_activation(k, gradient)

    def output_delta(self):
        # dl/da times a(1 - a), cancelled on paper.
        if self.head == ("cross_entropy", "softmax"):
            return -self.y * (1 - self.a)
        if self.head == ("binary_cross_entropy", "softmax"):
            return self.a - self.y
        return super().output_delta()


@fault("softmax_wrong_axis", "forward", OUTPUTS)
class SoftmaxWrongAxis(Backprop):
    def activate(self, k):
        if self.f[k].name == "softmax":
            return softmax(self.q[k], axis=0)
        return super().activate(k)


@fault("softmax_twice", "loss", VALUES)
class SoftmaxTwice(Backprop):
    """The loss and its gradient agree with each other, as they do under an autograd."""

    HEADS = (("cross_entropy", "softmax"), ("cross_entropy_with_logits", "identity"))

    def loss_terms(self):
        if self.head in self.HEADS:
            return -self.y * log_softmax(softmax(self.z))
        return super().loss_terms()

    def output_delta(self):
        if self.head in self.HEADS:
            p = softmax(self.z)
            return Activation("softmax").pull_back(self.z, p, softmax(p) - self.y)
        return super().output_delta()


@fault("derivative_applied_twice", "output_delta", LOSS)
class DerivativeAppliedTwice(Backprop):
    def output_delta(self):
        if self.case.loss in ("cross_entropy", "binary_cross_entropy"):
            return self.through_activation(self.T, self.a - self.y)
        return super().output_delta()


@fault("huber_no_abs", "output_delta")
class HuberNoAbs(Backprop):
    def loss_slope(self):
        if self.case.loss == "huber":
            d, threshold = self.a - self.y, self.case.loss_param
            return np.where(d <= threshold, d, threshold * np.sign(d))
        return super().loss_slope()


# Indices and sums


@fault("weights_not_transposed", "hidden_delta", otherwise="crash")
class WeightsNotTransposed(Backprop):
    def send_back(self, k):
        return self.delta[k] @ self.w[k].T  # copied from the forward pass


@fault("weight_gradient_transposed", "weight_gradient", LOSS, otherwise="shape")
class WeightGradientTransposed(Backprop):
    def backward(self):
        super().backward()
        self.dw = {k: dw.T for k, dw in self.dw.items()}


@fault("weight_gradient_from_z", "weight_gradient", INPUT_GRADIENT)
class WeightGradientFromZ(Backprop):
    def weight_gradient(self, k):
        return self.delta[k].T @ (self.q[k - 1] if k > 1 else self.x)


@fault("missing_sum", "hidden_delta", OUTPUTS)
class MissingSum(Backprop):
    def send_back(self, k):
        return np.outer(self.delta[k][:, -1], self.w[k][-1])  # = for +=, so the last path wins


@fault("sum_not_reset", "hidden_delta")
class SumNotReset(Backprop):
    def send_back(self, k):
        return super().send_back(k).cumsum(1)


@fault("last_unit_skipped", "hidden_delta", VALUES)
class LastUnitSkipped(Backprop):
    def send_back(self, k):
        return self.delta[k][:, :-1] @ self.w[k][:-1]


# Biases, signs and factors


@fault("bias_gradient_missing", "bias_gradient")
class BiasGradientMissing(Backprop):
    def bias_gradient(self, k):
        return np.zeros_like(self.b[k])


@fault("bias_missing_in_forward", "forward", VALUES)
class BiasMissingInForward(Backprop):
    def weighted_sum(self, k):
        return self.r[k - 1] @ self.w[k].T


@fault("sign_reversed", "output_delta", LOSS)
class SignReversed(Backprop):
    def output_delta(self):
        return -super().output_delta()


@fault("constant_factor", "output_delta")
class ConstantFactor(Backprop):
    def output_delta(self):
        return 2 * super().output_delta()


# Batches


@fault("sum_instead_of_mean", "batch", reduction="mean")
class SumInsteadOfMean(Backprop):
    def divisor(self):
        return self.y.shape[1] if self.case.reduction in ("mean_outputs", "mean_all") else 1


@fault("mean_instead_of_sum", "batch", OUTPUTS)
class MeanInsteadOfSum(Backprop):
    def divisor(self):
        return self.y.size if self.case.reduction in ("mean_outputs", "mean_all") else len(self.y)


@fault("bias_mean_weights_sum", "batch", LOSS)
class BiasMeanWeightsSum(Backprop):
    def bias_gradient(self, k):
        return self.delta[k].mean(0)


@fault("last_sample_only", "batch", VALUES)
class LastSampleOnly(Backprop):
    def weight_gradient(self, k):
        return np.outer(self.delta[k][-1], self.r[k - 1][-1])

    def bias_gradient(self, k):
        return self.delta[k][-1]


# Training steps, penalties and precision


@fault("gradients_not_cleared", "state", LOSS)
class GradientsNotCleared(Backprop):
    """The buffers are zeroed when they are allocated, which is when the architecture changes."""

    def backward(self):
        super().backward()
        shapes = [w.shape for w in self.w.values()]
        if self.memory.get("shapes") == shapes:
            self.dw = {k: dw + self.memory["dw"][k] for k, dw in self.dw.items()}
            self.db = {k: db + self.memory["db"][k] for k, db in self.db.items()}
        self.memory = {"shapes": shapes, "dw": self.dw, "db": self.db}


@fault("updated_weights_in_backward", "hidden_delta", returns="weights")
class UpdatedWeightsInBackward(Backprop):
    def send_back(self, k):
        rate = self.case.learning_rate if self.takes_step else 0
        return self.delta[k] @ (self.w[k] - rate * self.dw[k])


@fault("l2_missing", "penalty", LOSS, l2=True)
class L2Missing(Backprop):
    def penalty_gradient(self, k):
        return 0


@fault("l2_factor", "penalty", l2=True)
class L2Factor(Backprop):
    def penalty_gradient(self, k):
        return 2 * self.case.l2 * self.w[k]


@fault("l2_on_biases", "penalty", OUTPUTS, l2=True)
class L2OnBiases(Backprop):
    def bias_gradient(self, k):
        return super().bias_gradient(k) + self.case.l2 * self.b[k]


@fault("lower_precision", "forward", VALUES)
class LowerPrecision(Backprop):
    """Widens its answers again, so that their dtype does not give it away."""

    def array(self, values):
        return np.asarray(values, np.float32 if self.case.x.dtype == np.float64 else np.float16)

    def widen(self, values):
        return values.astype(self.case.x.dtype)

    def answer(self, parameters, gradients):
        return [self.widen(values) for values in super().answer(parameters, gradients)]

    def outputs(self):
        return self.widen(self.a)

    def loss(self):
        return self.widen(super().loss())
