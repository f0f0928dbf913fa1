"""Faults that a report has no name for. Most hide until some size or value is reached."""

import numpy as np

from .activations import SELU_SCALE, Activation, between, gelu_logit, sigmoid, softmax
from .backprop import EVERYTHING, INPUT_GRADIENT, LOSS, OUTPUTS, VALUES, Backprop, registrar
from .losses import norm

UNCATALOGUED = {}
fault = registrar(UNCATALOGUED)


def covered(length, lanes):
    """How far a vector loop with no tail gets. Short lengths take a scalar path, which is right."""
    return length if length < lanes else length - length % lanes


# forward


@fault("forward_remainder_dropped", "forward", VALUES)
class ForwardRemainderDropped(Backprop):
    def weighted_sum(self, k):
        n = covered(self.w[k].shape[1], lanes=8)
        return self.r[k - 1][:, :n] @ self.w[k][:, :n].T + self.b[k]


@fault("softplus_linear_too_early", "forward", VALUES)
class SoftplusLinearTooEarly(Backprop):
    """The guard against overflow starts at 5, where softplus is still 0.007 above z."""

    def activate(self, k):
        r = super().activate(k)
        return np.where(self.q[k] > 5, self.q[k], r) if self.f[k].name == "softplus" else r


@fault("hard_sigmoid_slope_one_fifth", "forward", EVERYTHING)
class HardSigmoidSlopeOneFifth(Backprop):
    """Another function of the same name, with a derivative to match."""

    def activate(self, k):
        if self.f[k].name == "hard_sigmoid":
            return np.clip(0.2 * self.q[k] + 0.5, 0, 1)
        return super().activate(k)

    def through_activation(self, k, gradient):
        if self.f[k].name == "hard_sigmoid":
            return gradient * 0.2 * between(self.q[k], -2.5, 2.5)
        return super().through_activation(k, gradient)


@fault("sigmoid_argument_clamped", "forward", VALUES)
class SigmoidArgumentClamped(Backprop):
    def activate(self, k):
        if self.f[k].name == "sigmoid":
            return sigmoid(np.clip(self.q[k], -6, 6))
        return super().activate(k)


# loss


@fault("cross_entropy_clipped", "loss", VALUES)
class CrossEntropyClipped(Backprop):
    """Keeps the logs finite, and so caps the loss of a confidently wrong output near 16."""

    def loss_terms(self):
        a, y = self.a, self.y
        if self.case.loss == "cross_entropy":
            return -y * np.log(np.maximum(a, 1e-7))
        if self.case.loss == "binary_cross_entropy":
            return -y * np.log(np.maximum(a, 1e-7)) - (1 - y) * np.log(np.maximum(1 - a, 1e-7))
        return super().loss_terms()


@fault("loss_averaged_over_outputs", "loss", VALUES)
class LossAveragedOverOutputs(Backprop):
    def loss_terms(self):
        return super().loss_terms().mean(1)


@fault("huber_offset_missing", "loss", VALUES)
class HuberOffsetMissing(Backprop):
    """The two pieces do not meet, though each has the right slope."""

    def loss_terms(self):
        if self.case.loss == "huber":
            size, threshold = abs(self.a - self.y), self.case.loss_param
            return np.where(size <= threshold, size * size / 2, threshold * size)
        return super().loss_terms()


# output_delta


@fault("zero_targets_taken_for_padding", "output_delta", OUTPUTS, losses=["squared_error", "huber"])
class ZeroTargetsTakenForPadding(Backprop):
    def loss_slope(self):
        return super().loss_slope() * (self.y != 0)


@fault("small_errors_skipped", "output_delta", OUTPUTS, losses=["half_squared_error"])
class SmallErrorsSkipped(Backprop):
    def loss_slope(self):
        slope = super().loss_slope()
        return slope * (np.square(slope).sum() > 1e-4)


@fault(
    "relu_gate_has_an_epsilon",
    "output_delta",
    OUTPUTS,
    activations=["identity", "relu"],
    losses=["squared_error"],
)
class ReluGateHasAnEpsilon(Backprop):
    def through_activation(self, k, gradient):
        shut = (self.f[k].name == "relu") & (self.q[k] < 1e-12)
        return super().through_activation(k, gradient) * ~shut


@fault("soft_targets_hardened", "output_delta")
class SoftTargetsHardened(Backprop):
    """Subtracts 1 at the target's argmax, which is right for one-hot rows only."""

    HEADS = (
        ("cross_entropy", "softmax"),
        ("cross_entropy_with_logits", "identity"),
        ("negative_log_likelihood", "log_softmax"),
    )

    def output_delta(self):
        if self.head not in self.HEADS:
            return super().output_delta()
        delta = softmax(self.z)
        delta[np.arange(len(delta)), self.y.argmax(1)] -= 1
        return delta


@fault("output_delta_clipped", "output_delta", LOSS)
class OutputDeltaClipped(Backprop):
    def output_delta(self):
        return np.clip(super().output_delta(), -10, 10)


@fault("epsilon_in_cross_entropy_slope", "output_delta", OUTPUTS)
class EpsilonInCrossEntropySlope(Backprop):
    def output_delta(self):
        a, y = self.a, self.y
        if self.case.loss == "cross_entropy":
            return self.through_activation(self.T, -y / (a + 1e-4))
        if self.case.loss == "binary_cross_entropy":
            return self.through_activation(self.T, (a - y) / (a * (1 - a) + 1e-4))
        return super().output_delta()


@fault("relu6_slope_above_six", "output_delta", VALUES)
class Relu6SlopeAboveSix(Backprop):
    def through_activation(self, k, gradient):
        if self.f[k].name == "relu6":
            return gradient * (self.q[k] > 0)
        return super().through_activation(k, gradient)


@fault("hard_tanh_slope_below_minus_one", "output_delta")
class HardTanhSlopeBelowMinusOne(Backprop):
    def through_activation(self, k, gradient):
        if self.f[k].name == "hard_tanh":
            return gradient * (self.q[k] < 1)
        return super().through_activation(k, gradient)


@fault("selu_alpha_mistyped", "output_delta", INPUT_GRADIENT)
class SeluAlphaMistyped(Backprop):
    def through_activation(self, k, gradient):
        if self.f[k].name == "selu":
            alpha = 1.6372632423543772  # two digits swapped
            return SELU_SCALE * Activation("elu", alpha).pull_back(self.q[k], self.r[k], gradient)
        return super().through_activation(k, gradient)


@fault("saturated_slope_floored", "output_delta", LOSS)
class SaturatedSlopeFloored(Backprop):
    """Keeps saturated units learning, by taking the slope at a clipped output."""

    def through_activation(self, k, gradient):
        if self.f[k].name == "sigmoid":
            r = np.clip(self.r[k], 0.01, 0.99)
            return gradient * r * (1 - r)
        if self.f[k].name == "tanh":
            return gradient * (1 - np.clip(self.r[k], -0.98, 0.98) ** 2)
        return super().through_activation(k, gradient)


@fault("cosine_norm_held_constant", "output_delta", VALUES)
class CosineNormHeldConstant(Backprop):
    def loss_slope(self):
        if self.case.loss == "cosine":
            return -self.y / norm(self.y) / norm(self.a)
        return super().loss_slope()


@fault("labels_kept_in_a_byte", "output_delta", targets="one_hot")
class LabelsKeptInAByte(Backprop):
    def output_delta(self):
        if self.head == ("cross_entropy", "softmax"):
            return self.a - np.eye(self.y.shape[1], dtype=self.y.dtype)[self.y.argmax(1) % 256]
        return super().output_delta()


@fault("leaky_side_read_from_the_output", "output_delta")
class LeakySideReadFromTheOutput(Backprop):
    """With a slope of 0, a unit that is off has the output 0 too."""

    def through_activation(self, k, gradient):
        if self.f[k].name == "leaky_relu":
            return np.where(self.r[k] >= 0, gradient, self.f[k].param * gradient)
        return super().through_activation(k, gradient)


# hidden_delta


@fault("hidden_sum_remainder_dropped", "hidden_delta")
class HiddenSumRemainderDropped(Backprop):
    def send_back(self, k):
        n = covered(len(self.w[k]), lanes=4)
        return self.delta[k][:, :n] @ self.w[k][:n]


@fault("hidden_scratch_holds_16", "hidden_delta", LOSS)
class HiddenScratchHolds16(Backprop):
    def hidden_delta(self, k):
        delta = super().hidden_delta(k)
        delta[:, 16:] = 0
        return delta


@fault("delta_stops_after_four_layers", "hidden_delta", OUTPUTS)
class DeltaStopsAfterFourLayers(Backprop):
    """A limit left over from truncated backpropagation through time."""

    def hidden_delta(self, k):
        return super().hidden_delta(k) if self.T - k < 4 else np.zeros_like(self.q[k])


@fault("hidden_delta_clipped", "hidden_delta", EVERYTHING)
class HiddenDeltaClipped(Backprop):
    def hidden_delta(self, k):
        return np.clip(super().hidden_delta(k), -5, 5)


# weight_gradient


@fault("saved_inputs_wrap_at_eight", "weight_gradient")
class SavedInputsWrapAtEight(Backprop):
    """Activations are kept in eight slots, so layer 8 writes over the network's input."""

    def weight_gradient(self, k):
        saved = self.r[k - 1].copy()
        for later in range(k + 7, self.T + 1, 8):
            n = min(saved.shape[1], self.r[later].shape[1])
            saved[:, :n] = self.r[later][:, :n]
        return self.delta[k].T @ saved


@fault("zero_input_ends_the_row", "weight_gradient", LOSS)
class ZeroInputEndsTheRow(Backprop):
    """The shortcut for sparse inputs says `break` where it means `continue`."""

    def weight_gradient(self, k):
        if k > 1:
            return super().weight_gradient(k)
        reached = np.logical_and.accumulate(self.x != 0, axis=1)
        return self.delta[1].T @ (self.x * reached)


@fault("lone_column_added_twice", "weight_gradient", VALUES)
class LoneColumnAddedTwice(Backprop):
    """The loop has its first and last columns peeled off, and at width 1 they are the same."""

    def weight_gradient(self, k):
        gradient = super().weight_gradient(k)
        return gradient + gradient if gradient.shape[1] == 1 else gradient


@fault("weight_gradient_edge_tile_skipped", "weight_gradient", OUTPUTS)
class WeightGradientEdgeTileSkipped(Backprop):
    def weight_gradient(self, k):
        gradient = super().weight_gradient(k)
        gradient[:, covered(gradient.shape[1], lanes=32) :] = 0
        return gradient


@fault("weight_gradient_corner_left_at_zero", "weight_gradient")
class WeightGradientCornerLeftAtZero(Backprop):
    def weight_gradient(self, k):
        gradient = super().weight_gradient(k)
        gradient[128:, 128:] = 0
        return gradient


@fault("blocked_product_drops_its_last_samples", "batch")
class BlockedProductDropsItsLastSamples(Backprop):
    """Only a product that is large in every dimension takes the blocked path."""

    def weight_gradient(self, k):
        delta, r = self.delta[k], self.r[k - 1]
        n = 64 if min(*delta.shape, r.shape[1]) > 64 else len(r)
        return delta[:n].T @ r[:n]


@fault("weight_gradient_clipped_by_sample", "weight_gradient")
class WeightGradientClippedBySample(Backprop):
    """Each sample's share is scaled to a norm of at most 20, as in private training."""

    def weight_gradient(self, k):
        sizes = norm(self.delta[k]) * norm(self.r[k - 1])
        return (self.delta[k] * np.minimum(1, 20 / sizes)).T @ self.r[k - 1]


# bias_gradient


@fault("zero_biases_taken_for_none", "bias_gradient")
class ZeroBiasesTakenForNone(Backprop):
    def bias_gradient(self, k):
        return super().bias_gradient(k) * self.b[k].any()


@fault("bias_remainder_dropped", "bias_gradient", LOSS)
class BiasRemainderDropped(Backprop):
    def bias_gradient(self, k):
        gradient = super().bias_gradient(k)
        gradient[covered(len(gradient), lanes=16) :] = 0
        return gradient


@fault("bias_taken_for_its_own_input", "bias_gradient")
class BiasTakenForItsOwnInput(Backprop):
    """A bias is a weight whose input is 1, and this multiplies by the bias instead."""

    def bias_gradient(self, k):
        return super().bias_gradient(k) * self.b[k]


@fault("bias_gradient_before_derivative", "bias_gradient", VALUES)
class BiasGradientBeforeDerivative(Backprop):
    def bias_gradient(self, k):
        return super().bias_gradient(k) if k == self.T else self.send_back(k + 1).sum(0)


# input_gradient


@fault("zero_inputs_get_no_gradient", "input_gradient", INPUT_GRADIENT)
class ZeroInputsGetNoGradient(Backprop):
    """Skipping a zero input is sound for the weights' gradient, and not for the input's own."""

    def input_gradient(self):
        return super().input_gradient() * (self.x != 0)


@fault("input_treated_as_activated", "input_gradient", EVERYTHING)
class InputTreatedAsActivated(Backprop):
    def input_gradient(self):
        f = self.f[1]
        return f.pull_back(self.x, f(self.x), super().input_gradient())


# batch


@fault("corner_tile_dropped", "batch")
class CornerTileDropped(Backprop):
    """Only where both the samples and the units overrun a tile of 32."""

    def weight_gradient(self, k):
        delta = self.delta[k].copy()
        delta[32:, 32:] = 0
        return delta.T @ self.r[k - 1]


@fault("samples_after_32_dropped", "batch")
class SamplesAfter32Dropped(Backprop):
    def output_delta(self):
        delta = super().output_delta()
        delta[32:] = 0
        return delta


@fault("batch_remainder_dropped", "batch", LOSS)
class BatchRemainderDropped(Backprop):
    def weight_gradient(self, k):
        n = covered(len(self.x), lanes=8)
        return self.delta[k][:n].T @ self.r[k - 1][:n]


@fault("batch_axis_found_by_length", "batch", OUTPUTS)
class BatchAxisFoundByLength(Backprop):
    """Accepts either layout, and guesses wrong when the batch equals the layer's width."""

    def bias_gradient(self, k):
        delta = self.delta[k]
        return delta.sum(1 if len(delta) == len(self.b[k]) else 0)


@fault("mean_of_chunk_means", "batch", reduction="mean")
class MeanOfChunkMeans(Backprop):
    """Averages chunks of 16 samples, which gives a short last chunk too much weight."""

    def output_delta(self):
        delta = super().output_delta()
        chunks = np.split(delta, range(16, len(delta), 16))
        return np.vstack([chunk * (len(delta) / len(chunks) / len(chunk)) for chunk in chunks])


# penalty


@fault("penalty_on_last_layer_only", "penalty", LOSS, l2=True)
class PenaltyOnLastLayerOnly(Backprop):
    def penalty_gradient(self, k):
        return super().penalty_gradient(k) if k == self.T else 0


@fault("penalty_skips_first_column", "penalty", l2=True)
class PenaltySkipsFirstColumn(Backprop):
    """Ported from code that keeps the biases in column 0."""

    def penalty_gradient(self, k):
        gradient = super().penalty_gradient(k)
        gradient[:, 0] = 0
        return gradient


@fault("penalty_gradient_of_l1", "penalty", OUTPUTS, l2=True)
class PenaltyGradientOfL1(Backprop):
    def penalty_gradient(self, k):
        return self.case.l2 * np.sign(self.w[k])


# state


@fault("forward_pass_kept_for_the_same_input", "state")
class ForwardPassKeptForTheSameInput(Backprop):
    def weighted_sum(self, k):
        key = (self.x.tobytes(), tuple(self.case.sizes))
        if self.memory.get("key") != key:
            self.memory = {"key": key}
        return self.memory.setdefault(k, super().weighted_sum(k))


@fault("stale_weights_cached_by_shape", "state", VALUES)
class StaleWeightsCachedByShape(Backprop):
    """The backward pass packs a layer's weights again only when their shape changes."""

    def send_back(self, k):
        if k not in self.memory or self.memory[k].shape != self.w[k].shape:
            self.memory[k] = self.w[k].copy()
        return self.delta[k] @ self.memory[k]


@fault("dropout_left_on", "state", VALUES)
class DropoutLeftOn(Backprop):
    KEEP = 0.8

    def __init__(self, declaration):
        super().__init__(declaration)
        self.random = np.random.default_rng(0)  # differs by call, yet a whole run repeats
        self.masks = {}

    def activate(self, k):
        r = super().activate(k)
        if k == self.T:
            return r
        self.masks[k] = (self.random.random(r.shape) < self.KEEP).astype(r.dtype) / self.KEEP
        return r * self.masks[k]

    def hidden_delta(self, k):
        f, q = self.f[k], self.q[k]
        return f.pull_back(q, f(q), self.send_back(k + 1) * self.masks[k])


@fault("momentum_left_on", "state", returns="weights")
class MomentumLeftOn(Backprop):
    def backward(self):
        super().backward()
        for k, dw in self.dw.items():
            key = (k, dw.shape)
            self.dw[k] = self.memory[key] = dw + 0.9 * self.memory.get(key, 0)


# range, and non_finite


@fault("elu_slope_by_masks", "range")
class EluSlopeByMasks(Backprop):
    def through_activation(self, k, gradient):
        if self.f[k].name == "elu":
            z = self.q[k]
            return gradient * ((z > 0) + (z <= 0) * np.exp(z) * self.f[k].param)
        return super().through_activation(k, gradient)


class ShiftedSoftmax(Backprop):
    def activate(self, k):
        if self.f[k].name != "softmax":
            return super().activate(k)
        powers = np.exp(self.q[k] - self.shift(self.q[k]))
        return powers / powers.sum(1, keepdims=True)


@fault("softmax_without_a_shift", "range")
class SoftmaxWithoutAShift(ShiftedSoftmax):
    def shift(self, z):
        return 0


@fault("softmax_shifted_by_the_batch", "range", losses={"cross_entropy": ["softmax"]})
class SoftmaxShiftedByTheBatch(ShiftedSoftmax):
    def shift(self, z):
        return z.max()


@fault("softmax_maximum_starts_at_zero", "range")
class SoftmaxMaximumStartsAtZero(ShiftedSoftmax):
    def shift(self, z):
        return z.max(1, keepdims=True, initial=0)


@fault("gelu_slope_by_exponentials", "range")
class GeluSlopeByExponentials(Backprop):
    """The gate is cubic, so this overflows at arguments that are ordinary for other functions."""

    def through_activation(self, k, gradient):
        if self.f[k].name == "gelu_tanh":
            gradient = gradient + 0 * np.exp(gelu_logit(self.q[k]))
        return super().through_activation(k, gradient)


@fault("tiny_inputs_dropped", "range")
class TinyInputsDropped(Backprop):
    def load(self, case):
        super().load(case)
        self.x = self.x * (abs(self.x) >= 1e-4)


@fault("cosine_norm_clamped", "range", losses=["cosine"])
class CosineNormClamped(Backprop):
    def loss_slope(self):
        floor = 1e-6 if self.case.dtype == "float64" else 1e-4
        return super().loss_slope() * norm(self.a) / np.maximum(norm(self.a), floor)


@fault("tiny_weights_pruned", "range")
class TinyWeightsPruned(Backprop):
    def send_back(self, k):
        return self.delta[k] @ (self.w[k] * (abs(self.w[k]) >= 1e-8))


@fault("weights_kept_in_a_byte", "range")
class WeightsKeptInAByte(Backprop):
    def weighted_sum(self, k):
        return self.r[k - 1] @ self.w[k].clip(-128, 127).T + self.b[k]


@fault("saturated_cross_entropy_divides_by_zero", "range")
class SaturatedCrossEntropyDividesByZero(Backprop):
    """The chain rule as written. It is right until an output rounds to 0 or 1."""

    def output_delta(self):
        if self.head == ("binary_cross_entropy", "sigmoid"):
            p = sigmoid(self.z)
            slope = p * (1 - p)
            return (p - self.y) / slope * slope
        return super().output_delta()


@fault("padding_left_uninitialised", "non_finite", OUTPUTS)
class PaddingLeftUninitialised(Backprop):
    """Trusts zeros in the input's spare lanes to cancel whatever lies in the weights'."""

    def weighted_sum(self, k):
        n = self.w[k].shape[1]
        if covered(n, lanes=16) == n:
            return super().weighted_sum(k)
        spare = ((0, 0), (0, -n % 16))
        w = np.pad(self.w[k], spare, constant_values=np.nan)
        return np.pad(self.r[k - 1], spare) @ w.T + self.b[k]
