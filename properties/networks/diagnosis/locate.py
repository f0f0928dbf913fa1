"""Which equation breaks first, from the candidate's own numbers.

With one sample the bias gradient is δ itself, and dW = δ · r is a second witness of it. If the two
agree with each other, the weight gradient's equation holds and δ is what is wrong.
"""

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.oracles.network.envelope import Part
from backcheck.oracles.rounding.envelope import Band
from backcheck.oracles.rounding.noise import LEAST_SPREAD, SPREADS
from backcheck.properties.engine.compare import inside
from backcheck.properties.engine.family import Symptom
from backcheck.properties.networks.aliases import NetworkTrial


@np.errstate(all="ignore")
def symptoms(trial: NetworkTrial) -> list[Symptom]:
    """What is wrong, leaving out whatever follows from something wrong before it."""
    if trial.broken:
        return [Symptom(trial.broken.equation, trial.broken.part and trial.broken.part.layer)]
    if trial.non_finite:
        return [Symptom("non_finite", trial.non_finite[0].layer)]
    if Part("outputs") in trial.wrong:
        return [Symptom("forward", _first_wrong_layer(trial))]
    found = _backward(trial)
    if found and found[0].equation == "forward":
        return found
    return [Symptom("loss"), *found] if Part("loss") in trial.wrong else found


def _backward(trial: NetworkTrial) -> list[Symptom]:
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


def _delta_is_wrong(trial: NetworkTrial, k: int, weights: bool, biases: bool) -> bool:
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


def _gradient(trial: NetworkTrial, field: str, k: int) -> Array:
    """The candidate's gradient of the data alone, less the penalty's share."""
    part = Part(field, k)
    got = np.asarray(trial.envelope.as_judged(part, ..., trial.answer[part]), float)
    return got - trial.case.l2 * trial.case.layers[k - 1].weights if field == "weights" else got


def _is_outer_product(trial: NetworkTrial, k: int, delta: Array | None) -> bool:
    """Whether the candidate's dW is δ · r with the true r: for its own δ, or else for any."""
    case, layer, envelope = trial.case, trial.case.layers[k - 1], trial.envelope
    dW = _gradient(trial, "weights", k)
    r_value, r_doubt = envelope.r(k - 1)[0], 2 * envelope.tolerance("r", k - 1)[0]
    if delta is None:
        j = abs(r_value).argmax()
        delta = np.nan_to_num(dW[:, j] / r_value[j])
        r_doubt = r_doubt + abs(r_value) * np.nan_to_num(r_doubt[j] / abs(r_value[j]))
    size = 2 * abs(dW) + 2 * case.l2 * abs(layer.weights.astype(float))
    if case.learning_rate:
        before = abs(layer.weights.astype(float)) + np.outer(abs(layer.biases), abs(r_value))
        size = size + 2 * (abs(dW) + before / case.learning_rate)
    flushed = FORMATS[case.dtype].tiny * (1 + abs(r_value))
    allowed = np.outer(abs(delta), r_doubt) + SPREADS * envelope.precision.spread * size + flushed
    return inside(dW, Band(np.outer(delta, r_value), allowed))


def _has_witnesses(trial: NetworkTrial) -> bool:
    return len(trial.case.x) == 1 and Part("biases", 1) in trial.answer


def _wrong_witness(trial: NetworkTrial) -> int | None:
    """The first layer whose output r is wrong, as dW / db of the next layer reveals it."""
    if not _has_witnesses(trial):
        return None
    for k in range(2, len(trial.case.layers) + 1):
        delta, dW = _gradient(trial, "biases", k), _gradient(trial, "weights", k)
        if not _is_outer_product(trial, k, delta) and delta.any():
            i = abs(delta).argmax()
            doubt = 1e3 * trial.envelope.precision.spread * abs(dW).max()
            same_r_in_each_row = inside(
                dW, Band(np.outer(delta, dW[i] / delta[i]), doubt + LEAST_SPREAD)
            )
            # If the inputs themselves seem wrong, dW and db just disagree everywhere.
            first_agrees = _is_outer_product(trial, 1, _gradient(trial, "biases", 1))
            return k - 1 if same_r_in_each_row and first_agrees else None
    return None


def _first_wrong_layer(trial: NetworkTrial) -> int | None:
    T = len(trial.case.layers)
    return _wrong_witness(trial) or (T if T == 1 or _has_witnesses(trial) else None)
