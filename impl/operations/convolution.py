"""Convolution and pooling, which both read a window of the input for each output."""

from collections.abc import Iterator

from backcheck.impl.dtypes import Array
from backcheck.impl.maths import Maths
from backcheck.impl.operations.indexed import Pass, each, zeros, zeros_like

Pair = tuple[int, ...]


def window(
    x: Array, i: int, j: int, size: Pair, stride: Pair, padding: Pair, dilation: Pair = (1, 1)
) -> Iterator[tuple[int, int, int, int]]:
    """Each place (a, b) in the window of output (i, j), with the place (h, w) of x under it."""
    H, W = x.shape[2:]
    for a, b in each(size):
        h = i * stride[0] + a * dilation[0] - padding[0]
        w = j * stride[1] + b * dilation[1] - padding[1]
        if 0 <= h < H and 0 <= w < W:  # the rest is padding
            yield a, b, h, w


def conv2d(
    m: Maths,
    g: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Pass:
    O, C, *size = weight.shape
    y, dx, dweight, dbias = zeros_like(g), zeros_like(x), zeros_like(weight), zeros(O)
    for n, o, i, j in each(g.shape):
        first = o // (O // groups) * C  # of the input channels in this output's group
        for a, b, h, w in window(x, i, j, tuple(size), stride, padding, dilation):
            for c in range(C):
                y[n, o, i, j] += weight[o, c, a, b] * x[n, first + c, h, w]  # product

                dx[n, first + c, h, w] += g[n, o, i, j] * weight[o, c, a, b]
                dweight[o, c, a, b] += g[n, o, i, j] * x[n, first + c, h, w]
        if bias is not None:
            y[n, o, i, j] += bias[o]  # shift

            dbias[o] += g[n, o, i, j]
    return y, {"x": dx, "weight": dweight, "bias": dbias}


def max_pool2d(m: Maths, g: Array, x: Array, *, size: Pair, stride: Pair, padding: Pair) -> Pass:
    y, dx = zeros_like(g), zeros_like(x)
    for n, c, i, j in each(g.shape):
        places = [(n, c, h, w) for _, _, h, w in window(x, i, j, size, stride, padding)]
        winner = max(places, key=x.__getitem__)  # at a tie, any shares of the gradient would do
        y[n, c, i, j] = x[winner]  # maximum

        dx[winner] += g[n, c, i, j]
    return y, {"x": dx}


def avg_pool2d(
    m: Maths, g: Array, x: Array, *, size: Pair, stride: Pair, padding: Pair, count_padding: bool
) -> Pass:
    y, dx = zeros_like(g), zeros_like(x)
    for n, c, i, j in each(g.shape):
        places = [(h, w) for _, _, h, w in window(x, i, j, size, stride, padding)]
        count = size[0] * size[1] if count_padding else len(places)
        y[n, c, i, j] = sum(x[n, c, h, w] for h, w in places) / count  # average

        for h, w in places:
            dx[n, c, h, w] += g[n, c, i, j] / count
    return y, {"x": dx}
