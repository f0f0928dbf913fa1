"""Which equation breaks first, from the candidate's own numbers.

With one sample the bias gradient is δ itself, and dW = δ · r is a second witness of it. If the two
agree with each other, the weight gradient's equation holds and δ is what is wrong.
"""

from typing import NamedTuple

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.oracles.envelope import Part
from backcheck.oracles.noise import SPREADS
from backcheck.properties.trials import Trial

EQUATIONS = (
    *("crash", "timeout", "shape", "non_finite", "state", "forward", "loss", "output_delta"),
    *("hidden_delta", "weight_gradient", "bias_gradient", "input_gradient", "batch", "penalty"),
    *("range", "baseline"),
)
GRADIENTS = {"delta", "weight_gradient", "bias_gradient", "input_gradient"}


class Symptom(NamedTuple):
    equation: str
    layer: int | None = None

    @property
    def family(self) -> str:
        """What stays the same while a case shrinks: a hidden layer may become the output."""
        return "delta" if self.equation.endswith("_delta") else self.equation


@np.errstate(all="ignore")
def symptoms(trial: Trial) -> list[Symptom]:
    """What is wrong, leaving out whatever follows from something wrong before it."""
    if trial.broken:
        return [Symptom(trial.broken.equation, trial.broken.layer)]
    for part in trial.wrong:
        if not np.isfinite(trial.answer[part]).all():
            return [Symptom("non_finite", part.layer)]
    if Part("outputs") in trial.wrong:
        return [Symptom("forward", _first_wrong_layer(trial))]
    found = _backward(trial)
    if found and found[0].equation == "forward":
        return found
    return [Symptom("loss")] * (Part("loss") in trial.wrong) + found


def _backward(trial: Trial) -> list[Symptom]:
    T, found = len(trial.case.layers), dict[str, int | None]()
    for k in range(T, 0, -1):
        weights, biases = (Part(field, k) in trial.wrong for field in ("weights", "biases"))
        if not (weights or biases):
            continue
        if k == T and weights and biases and (j := _wrong_witness(trial)):
            return [Symptom("forward", j)]
        if _delta_is_wrong(trial, k, weights, biases):
            found["output_delta" if k == T else "hidden_delta"] = k
            break
        if weights:
            found.setdefault("weight_gradient", k)
        if biases:
            found.setdefault("bias_gradient", k)
    else:
        if Part("input_gradient") in trial.wrong:
            found["input_gradient"] = None
    return [Symptom(*each) for each in found.items()]


def _delta_is_wrong(trial: Trial, k: int, weights: bool, biases: bool) -> bool:
    single, has_biases = len(trial.case.x) == 1, Part("biases", k) in trial.answer
    if has_biases and single and _is_outer_product(trial, k, _gradient(trial, "biases", k)):
        return True
    below = Part("weights", k - 1) if k > 1 else Part("input_gradient")
    sent_back_right = below in trial.answer and below not in trial.wrong
    if has_biases:
        return weights and biases and not (sent_back_right and single)
    if sent_back_right:
        return False
    return not single or _is_outer_product(trial, k, None)


def _gradient(trial: Trial, field: str, k: int) -> Array:
    """The candidate's gradient of the data alone, less the penalty's share."""
    part = Part(field, k)
    got = np.asarray(trial.envelope.as_judged(part, ..., trial.answer[part]), float)
    return got - trial.case.l2 * trial.case.layers[k - 1].weights if field == "weights" else got


def _is_outer_product(trial: Trial, k: int, delta: Array | None) -> bool:
    """Whether the candidate's dW is δ · r with the true r: for its own δ, or else for any."""
    case, layer, r = trial.case, trial.case.layers[k - 1], trial.envelope.quick.r[k - 1]
    dW, r_value, r_doubt = _gradient(trial, "weights", k), r.value[0], 2 * r.tolerance()[0]
    if delta is None:
        j = abs(r_value).argmax()
        delta = np.nan_to_num(dW[:, j] / r_value[j])
        r_doubt = r_doubt + abs(r_value) * np.nan_to_num(r_doubt[j] / abs(r_value[j]))
    size = 2 * abs(dW) + 2 * case.l2 * abs(layer.weights.astype(float))
    if case.learning_rate:
        before = abs(layer.weights.astype(float)) + np.outer(abs(layer.biases), abs(r_value))
        size = size + 2 * (abs(dW) + before / case.learning_rate)
    flushed = FORMATS[case.dtype].tiny * (1 + abs(r_value))
    allowed = np.outer(abs(delta), r_doubt) + SPREADS * r.noise.u * size + flushed
    return bool((abs(dW - np.outer(delta, r_value)) <= allowed).all())


def _has_witnesses(trial: Trial) -> bool:
    return len(trial.case.x) == 1 and Part("biases", 1) in trial.answer


def _wrong_witness(trial: Trial) -> int | None:
    """The first layer whose output r is wrong, as dW / db of the next layer reveals it."""
    if not _has_witnesses(trial):
        return None
    for k in range(2, len(trial.case.layers) + 1):
        delta, dW = _gradient(trial, "biases", k), _gradient(trial, "weights", k)
        if not _is_outer_product(trial, k, delta) and delta.any():
            i = abs(delta).argmax()
            doubt = 1e3 * trial.envelope.quick.noise.u * abs(dW).max()
            same_r_in_each_row = abs(dW - np.outer(delta, dW[i] / delta[i])).max() <= doubt
            # If the inputs themselves seem wrong, dW and db just disagree everywhere.
            first_agrees = _is_outer_product(trial, 1, _gradient(trial, "biases", 1))
            return k - 1 if same_r_in_each_row and first_agrees else None
    return None


def _first_wrong_layer(trial: Trial) -> int | None:
    T = len(trial.case.layers)
    return _wrong_witness(trial) or (T if T == 1 or _has_witnesses(trial) else None)
