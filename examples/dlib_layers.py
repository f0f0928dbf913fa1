"""dlib 19.24 on the CPU, through the C functions of c/dlib.cpp.

    make -C examples dlib
    backcheck check examples/dlib_layers.py:conv2d        # passes
    backcheck check examples/dlib_layers.py:layer_norm    # fails: gradient of x

`cpu::layer_normalize_gradient` takes the weight at the row's index, not at the column's. That is
right while the weights are equal, as they are at first, and there are no more rows than weights.
"""

import ctypes
from pathlib import Path

import numpy as np

import backcheck

library = ctypes.CDLL(str(Path(__file__).parent / "c/dlib.so"))


class Array(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("shape", ctypes.c_long * 4))


def call(function, case, *settings):
    y = np.empty_like(case.upstream)
    arrays = [*case.inputs.values(), case.upstream, y, *case.buffers.values()]
    # To dlib a weight [d] is [1, d, 1, 1], and x [n, d] is [n, d, 1, 1].
    shapes = [(*np.atleast_2d(array).shape, 1, 1)[:4] for array in arrays]
    function(*(Array(a.ctypes.data, shape) for a, shape in zip(arrays, shapes)), *settings)
    return backcheck.Result(outputs=y, gradients=case.buffers)


@backcheck.candidate(
    operation="layer_norm", settings={"eps": [1e-5]}, axes={"...": 1}, dtype="float32"
)
def layer_norm(case):
    rows, d = case.inputs["x"].shape
    if rows > d:  # the answer would depend on whatever lies there, and fail as `state`
        raise backcheck.Unsupported("dlib would read past the end of the weights")
    return call(library.layer_norm, case, ctypes.c_double(case.settings["eps"]))


@backcheck.candidate(
    operation="conv2d",
    inputs=["x", "weight"],
    settings={"stride": "any", "padding": "any"},
    dtype="float32",
    adds=True,
)
def conv2d(case):
    stride, padding = case.settings["stride"], case.settings["padding"]
    if any(np.greater_equal(padding, case.inputs["weight"].shape[2:])):
        raise backcheck.Unsupported("dlib's padding must be smaller than its filter")
    return call(library.conv2d, case, *stride, *padding)
