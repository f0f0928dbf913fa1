"""Mixed precision, as GPU kernels do it.

Tensors are stored in the dtype. A kernel loads them into float32 (float64 for float64), sums in
blocks or lanes, and rounds once as it stores, flushing subnormal results to zero. Derivatives come
from the stored outputs where they can. At a kink a clamped unit has slope 0.
"""

import math

import ml_dtypes
import numpy as np
from scipy import special

from ._common import GELU_CUBIC, GELU_SCALE, SELU_ALPHA, SELU_SCALE, TYPES, divisors, result, widen

BLOCK = 32
LANES = 8
SMALLEST_NORMAL = {dtype: float(ml_dtypes.finfo(dtype).tiny) for dtype in TYPES.values()}


def store(values, dtype):
    """Round to the dtype. The tensor stays in the wide type, as the next kernel would load it."""
    assert values.dtype == widen(dtype(0)).dtype, f"a {dtype} kernel computed in {values.dtype}"
    rounded = widen(values.astype(dtype))
    return np.where(abs(rounded) < SMALLEST_NORMAL[dtype], 0, rounded)


def gemm(left, right, accumulator=0):
    for start in range(0, len(right), BLOCK):
        accumulator = accumulator + left[:, start : start + BLOCK] @ right[start : start + BLOCK]
    return accumulator


def row_sums(terms):
    """Each lane sums a stride of the row, and then the lanes are folded in halves."""
    rows, n = terms.shape
    padded = np.zeros((rows, n + -n % LANES), terms.dtype)
    padded[:, :n] = terms
    lanes = padded.reshape(rows, -1, LANES).sum(axis=1)
    while (half := lanes.shape[1] // 2) > 0:
        lanes = lanes[:, :half] + lanes[:, half:]
    return lanes


def total(terms):
    return row_sums(row_sums(terms).T)[0, 0]


def sigmoid(z):
    return 1 / (1 + np.exp2(z * -math.log2(math.e)))


def softplus(z):
    return np.where(z > 40, z, np.log1p(np.exp(z)))


def softmax(z):
    e = np.exp(z - z.max(axis=1, keepdims=True))
    return e * (1 / row_sums(e))


def log_softmax(z):
    shifted = z - z.max(axis=1, keepdims=True)
    return shifted - np.log(row_sums(np.exp(shifted)))


def mish_gate(z):
    """tanh(softplus(z)) from a single exponential."""
    e = np.exp(np.minimum(z, 40))
    n = e * (e + 2)
    return n / (n + 2)


def mish_prime(z):
    t = mish_gate(z)
    return t + z * sigmoid(z) * (1 - t) * (1 + t)


def normal_cdf(z):
    return 0.5 * (1 + special.erf(z * math.sqrt(0.5)))


def gelu_gate(z):
    return sigmoid(2 * GELU_SCALE * z * (1 + GELU_CUBIC * z * z))


def gelu_tanh_prime(z, a):
    gate = gelu_gate(z)
    return gate + a * (1 - gate) * 2 * GELU_SCALE * (1 + 3 * GELU_CUBIC * z * z)


def elu(z, alpha):
    return np.where(z > 0, z, alpha * (np.exp(z) - 1))


ACTIVATIONS = {
    "identity": lambda z, p: z,
    "sigmoid": lambda z, p: sigmoid(z),
    "tanh": lambda z, p: 2 * sigmoid(2 * z) - 1,
    "sin": lambda z, p: np.sin(z),
    "exp": lambda z, p: np.exp(z),
    "softplus": lambda z, p: softplus(z),
    "softsign": lambda z, p: z * (1 / (1 + abs(z))),
    "silu": lambda z, p: z * sigmoid(z),
    "mish": lambda z, p: z * mish_gate(z),
    "gelu": lambda z, p: z * normal_cdf(z),
    "gelu_tanh": lambda z, p: z * gelu_gate(z),
    "relu": lambda z, p: np.maximum(z, 0),
    "leaky_relu": lambda z, p: np.where(z > 0, z, p * z),
    "elu": elu,
    "selu": lambda z, p: SELU_SCALE * elu(z, SELU_ALPHA),
    "relu6": lambda z, p: z.clip(0, 6),
    "hard_tanh": lambda z, p: z.clip(-1, 1),
    "hard_sigmoid": lambda z, p: (z * (1 / 6) + 0.5).clip(0, 1),
    "softmax": lambda z, p: softmax(z),
    "log_softmax": lambda z, p: log_softmax(z),
}

# From g = ∂l/∂a to ∂l/∂z. With a param, only z tells the side of the kink, as it may be negative.
CHAINS = {
    "identity": lambda g, z, a, p: g,
    "sigmoid": lambda g, z, a, p: g * a * (1 - a),
    "tanh": lambda g, z, a, p: g * (1 - a) * (1 + a),
    "sin": lambda g, z, a, p: g * np.cos(z),
    "exp": lambda g, z, a, p: g * a,
    "softplus": lambda g, z, a, p: g * -np.expm1(-a),
    "softsign": lambda g, z, a, p: g * (1 - abs(a)) ** 2,
    "silu": lambda g, z, a, p: g * (sigmoid(z) + a * sigmoid(-z)),
    "mish": lambda g, z, a, p: g * mish_prime(z),
    "gelu": lambda g, z, a, p: g * (normal_cdf(z) + z * np.exp(-z * z / 2) / math.sqrt(math.tau)),
    "gelu_tanh": lambda g, z, a, p: g * gelu_tanh_prime(z, a),
    "relu": lambda g, z, a, p: np.where(a > 0, g, 0),
    "leaky_relu": lambda g, z, a, p: np.where(z > 0, g, p * g),
    "elu": lambda g, z, a, p: np.where(z > 0, g, g * (a + p)),
    "selu": lambda g, z, a, p: g * np.where(a > 0, SELU_SCALE, a + SELU_SCALE * SELU_ALPHA),
    "relu6": lambda g, z, a, p: np.where((a > 0) & (a < 6), g, 0),
    "hard_tanh": lambda g, z, a, p: np.where(abs(a) < 1, g, 0),
    "hard_sigmoid": lambda g, z, a, p: np.where((a > 0) & (a < 1), g * (1 / 6), 0),
    "softmax": lambda g, z, a, p: a * (g - row_sums(g * a)),
    "log_softmax": lambda g, z, a, p: g - np.exp(a) * row_sums(g),
}


def huber(a, y, p):
    d = a - y
    return np.where(abs(d) < p, 0.5 * d * d, p * abs(d) - 0.5 * p * p), d.clip(-p, p)


def log_cosh(a, y, p):
    d = a - y
    return abs(d) + softplus(-2 * abs(d)) - math.log(2), np.tanh(d)


def cosine(a, y, p):
    aa, ay = row_sums(a * a), row_sums(a * y)
    inverse_norms = 1 / np.sqrt(aa) / np.sqrt(row_sums(y * y))
    return 1 - ay * inverse_norms, (a * (ay / aa) - y) * inverse_norms


def binary_terms(z, y):
    return np.maximum(z, 0) - y * z + softplus(-abs(z))


def softmax_binary_cross_entropy(z, a, y):
    a = softmax(z)  # The stored output has too few digits for 1 - a.
    weighted = (1 - y) * a / (1 - a) - y
    return -y * log_softmax(z) - (1 - y) * np.log1p(-a), weighted - a * row_sums(weighted)


def softplus_poisson(z, a, y):
    a = softplus(z)  # The stored output may have been flushed to zero.
    return a - y * np.log(a), sigmoid(z) * (1 - y / a)


# Of (a, y, param): the terms of the loss and ∂L/∂a.
LOSSES = {
    "half_squared_error": lambda a, y, p: (0.5 * (a - y) ** 2, a - y),
    "squared_error": lambda a, y, p: ((a - y) ** 2, 2 * (a - y)),
    "absolute_error": lambda a, y, p: (abs(a - y), np.sign(a - y)),
    "huber": huber,
    "log_cosh": log_cosh,
    "hinge": lambda a, y, p: (np.maximum(1 - y * a, 0), np.where(y * a < 1, -y, 0)),
    "cosine": cosine,
    "negative_log_likelihood": lambda a, y, p: (-y * a, -y),
    "binary_cross_entropy_with_logits": lambda a, y, p: (binary_terms(a, y), sigmoid(a) - y),
    "cross_entropy_with_logits": lambda a, y, p: (-y * log_softmax(a), softmax(a) - y),
}

# Of (z, a, y): the terms of the loss and ∂L/∂z, where ∂L/∂a could overflow when stored.
FUSED = {
    ("binary_cross_entropy", "sigmoid"): lambda z, a, y: (binary_terms(z, y), a - y),
    ("binary_cross_entropy", "softmax"): softmax_binary_cross_entropy,
    ("cross_entropy", "sigmoid"): lambda z, a, y: (y * softplus(-z), y * (a - 1)),
    ("cross_entropy", "softmax"): lambda z, a, y: (-y * log_softmax(z), a - y),
    ("poisson", "exp"): lambda z, a, y: (a - y * z, a - y),
    ("poisson", "softplus"): softplus_poisson,
}


def chain(layer, gradient, z, a, dtype):
    return store(CHAINS[layer.activation](gradient, z, a, layer.param), dtype)


def loss_and_delta(case, z, a, dtype):
    last, y, scale = case.layers[-1], widen(case.y), 1 / math.prod(divisors(case))
    if case.loss in LOSSES:
        terms, gradient = LOSSES[case.loss](a, y, case.loss_param)
        return scale * total(terms), chain(last, store(scale * gradient, dtype), z, a, dtype)
    terms, delta = FUSED[case.loss, last.activation](z, a, y)
    return scale * total(terms), store(scale * delta, dtype)


@np.errstate(all="ignore")
def backward(case):
    dtype = TYPES[case.dtype]
    weights = [widen(layer.weights) for layer in case.layers]
    zs, activations = [], [widen(case.x)]
    for layer, w in zip(case.layers, weights):
        zs.append(store(gemm(activations[-1], w.T, widen(layer.biases)), dtype))
        activations.append(store(ACTIVATIONS[layer.activation](zs[-1], layer.param), dtype))

    loss, delta = loss_and_delta(case, zs[-1], activations[-1], dtype)
    if case.l2:
        loss += case.l2 / 2 * sum(total(w * w) for w in weights)

    dw, db = [], []
    for k in reversed(range(len(weights))):
        dw.insert(0, store(gemm(delta.T, activations[k], case.l2 * weights[k]), dtype))
        db.insert(0, store(row_sums(delta.T)[:, 0], dtype))
        gradient = store(gemm(delta, weights[k]), dtype)
        if k:
            delta = chain(case.layers[k - 1], gradient, zs[k - 1], activations[k], dtype)

    dw, db = ([tensor.astype(dtype) for tensor in part] for part in (dw, db))
    rest = (tensor.astype(dtype) for tensor in (store(loss, dtype), activations[-1], gradient))
    return result(case, dw, db, *rest)
