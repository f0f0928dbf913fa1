"""Three Triton kernels of liger-kernel 0.8.7, on the CPU under Triton's interpreter.

    make -C examples triton
    backcheck check examples/liger.py:layer_norm --cases 60       # passes
    backcheck check examples/liger.py:cross_entropy --cases 60    # fails: layout
    backcheck check examples/liger.py:linear_twice --cases 60     # fails: state
    backcheck check examples/liger.py:linear_once --cases 60      # fails: gradient of weight

With transposed logits, the cross-entropy returns the logits themselves as their gradient.

The fused linear cross-entropy has two faults. It scales its saved gradients in place, so a second
backward pass scales them twice. And with a frozen x, it gives the weight no gradient.
"""

import os
import sys
from functools import partial
from pathlib import Path

os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import
sys.path.append(str(Path(__file__).parent / "site-packages"))

import torch.nn.functional as F
import triton.language as tl
from liger_kernel import ops

import backcheck

ops.layer_norm.rsqrt = lambda x: tl.rsqrt(x)  # the interpreter has no libdevice

AXES = {"n": [1, 5]}  # the interpreter is slow, and runs one row at a time


def plain_layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


layer_norm = backcheck.kernel(
    ops.LigerLayerNormFunction,
    plain_layer_norm,
    inputs={"x": "n d", "weight": "d", "bias": "d"},
    axes=AXES,
    settings={"eps": [1e-5]},
    dtype="float32",
)


def liger_cross_entropy(logits, labels):
    return ops.LigerCrossEntropyFunction.apply(logits, labels, None)[0]


cross_entropy = backcheck.kernel(
    liger_cross_entropy,
    "softmax_cross_entropy",
    axes=AXES,
    dtype="float32",
    overwrites=["logits"],  # with their gradient, to save memory
)


def liger_linear_cross_entropy(x, weight, labels):
    return ops.LigerFusedLinearCrossEntropyFunction.apply(x, weight, labels)[0]


def plain_linear_cross_entropy(x, weight, labels):
    return F.cross_entropy(x @ weight.T, labels)


linear = partial(
    backcheck.kernel,
    liger_linear_cross_entropy,
    plain_linear_cross_entropy,
    inputs={"x": "n d", "weight": "v d", "labels": backcheck.index("n", below="v")},
    axes=AXES,
    dtype="float32",
)
linear_twice = linear()
# A fault of state ends a run. With an input declared as overwritten, there is no second pass.
linear_once = linear(overwrites=["x"])
