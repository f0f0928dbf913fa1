"""Constants and bookkeeping. The implementations share no arithmetic."""

import math

import ml_dtypes
import numpy as np

import backcheck

TYPES = {
    "float64": np.float64,
    "float32": np.float32,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
}

SELU_SCALE = 1.0507009873554805
SELU_ALPHA = 1.6732632423543772
GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715


def wide(dtype):
    """The default type of running sums."""
    return np.float64 if dtype == np.float64 else np.float32


def widen(array):
    return array.astype(wide(array.dtype), copy=False)


def divisors(case):
    """What the reduction divides by: one number for the samples and one for the outputs."""
    samples, outputs = case.y.shape
    return (
        samples if case.reduction in ("mean", "mean_all") else 1,
        outputs if case.reduction in ("mean_outputs", "mean_all") else 1,
    )


def result(case, weights, biases, loss, outputs, input_gradient):
    """Hand the arrays back in the form in which the case's arrived."""

    def export(array):
        # One stray constant promotes an array, and the candidate would be too accurate to test.
        assert array.dtype == TYPES[case.dtype], f"computed in {array.dtype}, not {case.dtype}"
        return array.astype(np.float32) if case.dtype == "bfloat16" else array

    return backcheck.Result(
        weights=[export(w) for w in weights],
        biases=[export(b) for b in biases],
        loss=float(export(loss)),
        outputs=export(outputs),
        input_gradient=export(input_gradient),
    )
