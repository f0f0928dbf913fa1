"""The layers of c/layers.c, which add to their gradients. It needs a C compiler.

backcheck check examples/c_layers.py:layer_norm    # passes
backcheck check examples/c_layers.py:attention     # passes

With `dx[j] =` for `dx[j] +=`, or `dq[j] =` for `dq[j] +=`, they fail: accumulation.
"""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import backcheck

with tempfile.TemporaryDirectory() as folder:
    source, built = Path(__file__).parent / "c/layers.c", f"{folder}/layers.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", built, "-lm"], check=True)
    library = ctypes.CDLL(built)


def pointers(*arrays):
    return [array.ctypes for array in arrays]


@backcheck.candidate(
    operation="layer_norm", settings={"eps": [1e-5]}, axes={"...": 1}, dtype="float32", adds=True
)
def layer_norm(case):
    x, weight, bias = case.inputs.values()
    y, (mean, scale) = np.empty_like(x), np.empty((2, len(x)), np.float32)
    eps = ctypes.c_float(case.settings["eps"])
    library.layer_norm(*pointers(y, mean, scale, x, weight, bias), *x.shape, eps)
    library.layer_norm_backward(
        *pointers(*case.buffers.values(), case.upstream, mean, scale, x, weight), *x.shape
    )
    return backcheck.Result(outputs=y, gradients=case.buffers)


@backcheck.candidate(
    operation="attention",
    settings={"causal": [True]},
    axes={"g": "h", "s": "t", "e": "d"},  # q, k and v have one shape
    dtype="float32",
    adds=True,
)
def attention(case):
    q, k, v = case.inputs.values()
    b, h, t, d = q.shape
    y, p = np.empty_like(q), np.empty((b, h, t, t), np.float32)
    library.attention(*pointers(y, p, q, k, v), b * h, t, d)
    library.attention_backward(
        *pointers(*case.buffers.values(), case.upstream, p, q, k, v), b * h, t, d
    )
    return backcheck.Result(outputs=y, gradients=case.buffers)
