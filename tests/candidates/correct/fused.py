"""Numerically stable forms, which stay finite and right at huge pre-activations.

Every loss with a logarithm is fused with the output activation, the weights are held as
(in, out), and the reduction is applied last. At a kink it takes the mean of the two slopes.

Fractions are rounded with `like` first, since a Python float promotes bfloat16 to float32.
"""

import math

import numpy as np
from scipy import special

from ._common import GELU_CUBIC, GELU_SCALE, SELU_ALPHA, SELU_SCALE, TYPES, divisors, result, widen


def like(array, value):
    return array.dtype.type(value)


def row_sums(terms):
    return widen(terms).sum(axis=1, keepdims=True).astype(terms.dtype)


def total(terms):
    """Left in the accumulator, since a sum may overflow the dtype where its mean does not."""
    return widen(terms).sum()


def dot(left, right):
    return np.vdot(widen(left), widen(right))


def clip(z, low, high):
    return np.minimum(np.maximum(z, like(z, low)), like(z, high))


def step(z):
    return (1 + np.sign(z)) / 2


def window(z, low, high):
    return step(z - low) - step(z - high)


def sigmoid(z):
    return (1 + np.tanh(z / 2)) / 2


def sigmoid_prime(z):
    e = np.exp(-abs(z))
    return e / np.square(1 + e)


def softplus(z):
    return np.logaddexp(z, like(z, 0))


def log_softmax(z):
    shifted = z - z.max(axis=1, keepdims=True)
    return shifted - np.log(row_sums(np.exp(shifted)))


def softmax(z):
    return np.exp(log_softmax(z))


def normal_cdf(z):
    return special.erfc(widen(z * like(z, -math.sqrt(0.5)))).astype(z.dtype) / 2


def gelu_prime(z):
    return normal_cdf(z) + z * np.exp(-z * z / 2) * like(z, 1 / math.sqrt(2 * math.pi))


def gelu_logit(z):
    """The logit of gelu_tanh's gate, and z times its derivative."""
    z = clip(z, -30, 30)  # The gate has saturated in every dtype, and z³ still fits in float16.
    linear, cubic = like(z, 2 * GELU_SCALE) * z, like(z, GELU_CUBIC) * z * z
    return linear * (1 + cubic), linear * (1 + 3 * cubic)


def gelu_tanh_prime(z):
    logit, growth = gelu_logit(z)
    return sigmoid(logit) + growth * sigmoid_prime(logit)


def tanh_prime(z):
    return 4 * sigmoid_prime(2 * z)


def mish_prime(z):
    s = softplus(z)
    return np.tanh(s) + z * tanh_prime(s) * sigmoid(z)


def elu(z, alpha):
    return np.maximum(z, 0) + like(z, alpha) * np.expm1(np.minimum(z, 0))


def elu_prime(z, alpha):
    return step(z) + step(-z) * like(z, alpha) * np.exp(np.minimum(z, 0))


# Each is f(z, param), and the function of (∂l/∂a, z, param) that gives ∂l/∂z.
ACTIVATIONS = {
    "identity": (lambda z, p: z, lambda g, z, p: g),
    "sigmoid": (lambda z, p: sigmoid(z), lambda g, z, p: g * sigmoid_prime(z)),
    "tanh": (lambda z, p: np.tanh(z), lambda g, z, p: g * tanh_prime(z)),
    "sin": (lambda z, p: np.sin(z), lambda g, z, p: g * np.cos(z)),
    "exp": (lambda z, p: np.exp(z), lambda g, z, p: g * np.exp(z)),
    "softplus": (lambda z, p: softplus(z), lambda g, z, p: g * sigmoid(z)),
    "softsign": (lambda z, p: z / (1 + abs(z)), lambda g, z, p: g / (1 + abs(z)) / (1 + abs(z))),
    "silu": (lambda z, p: z * sigmoid(z), lambda g, z, p: g * (sigmoid(z) + z * sigmoid_prime(z))),
    "mish": (lambda z, p: z * np.tanh(softplus(z)), lambda g, z, p: g * mish_prime(z)),
    "gelu": (lambda z, p: z * normal_cdf(z), lambda g, z, p: g * gelu_prime(z)),
    "gelu_tanh": (
        lambda z, p: z * sigmoid(gelu_logit(z)[0]),
        lambda g, z, p: g * gelu_tanh_prime(z),
    ),
    "relu": (lambda z, p: np.maximum(z, 0), lambda g, z, p: g * step(z)),
    "leaky_relu": (
        lambda z, p: np.maximum(z, 0) + like(z, p) * np.minimum(z, 0),
        lambda g, z, p: g * (step(z) + like(z, p) * step(-z)),
    ),
    "elu": (elu, lambda g, z, p: g * elu_prime(z, p)),
    "selu": (
        lambda z, p: like(z, SELU_SCALE) * elu(z, SELU_ALPHA),
        lambda g, z, p: g * like(z, SELU_SCALE) * elu_prime(z, SELU_ALPHA),
    ),
    "relu6": (lambda z, p: clip(z, 0, 6), lambda g, z, p: g * window(z, 0, 6)),
    "hard_tanh": (lambda z, p: clip(z, -1, 1), lambda g, z, p: g * window(z, -1, 1)),
    "hard_sigmoid": (lambda z, p: clip(z + 3, 0, 6) / 6, lambda g, z, p: g * window(z, -3, 3) / 6),
    "softmax": (
        lambda z, p: softmax(z),
        lambda g, z, p: g * softmax(z) - softmax(z) * row_sums(g * softmax(z)),
    ),
    "log_softmax": (lambda z, p: log_softmax(z), lambda g, z, p: g - softmax(z) * row_sums(g)),
}


def huber(a, y, p):
    clipped = clip(a - y, -p, p)
    return dot(clipped, a - y - clipped / 2), clipped


def log_cosh(a, y, p):
    return total(np.logaddexp(a - y, y - a) - like(a, math.log(2))), np.tanh(a - y)


def normalise(v):
    """Unit rows, and the norm as two factors, so that no square overflows or underflows."""
    largest = abs(v).max(axis=1, keepdims=True)
    length = np.sqrt(row_sums(np.square(v / largest)))
    return v / largest / length, largest, length


def cosine(a, y, p):
    (u, largest, length), v = normalise(a), normalise(y)[0]
    cos = row_sums(u * v)
    return total(1 - cos), (cos * u - v) / length / largest


def sigmoid_binary_cross_entropy(z, y):
    return total(y * softplus(-z) + (1 - y) * softplus(z)), sigmoid(z) - y


def softmax_cross_entropy(z, y):
    log_a = log_softmax(z)
    return -dot(y, log_a), np.exp(log_a) - y


def softmax_binary_cross_entropy(z, y):
    """Only the top output can be near 1, so its complement is taken from the other logits."""
    top = np.arange(z.shape[1]) == z.argmax(axis=1)[:, None]
    log_a = log_softmax(z)
    a = np.exp(log_a)
    rest = np.where(top, like(z, 0), a)
    log_rest = np.where(top, like(z, -math.inf), log_a)
    second = log_rest.max(axis=1, keepdims=True)
    log_complement = second + np.log(row_sums(np.exp(log_rest - second)))
    loss = -dot(y, log_a) - dot(1 - y, np.where(top, log_complement, np.log1p(-rest)))

    odds = (1 - y) * rest / (1 - rest)
    from_rest = odds - a * row_sums(odds)
    shares = softmax(np.where(top, like(z, -math.inf), z))
    from_top = ((1 - y) * a)[top][:, None] * (top.astype(z.dtype) - shares)
    return loss, a * row_sums(y) - y + from_rest + from_top


def softplus_poisson(z, y):
    # Far to the left, softplus and its derivative both equal exp(z), and underflow together.
    far = np.exp(z) < like(z, 2.0**-13 if z.itemsize == 2 else 2.0**-60)
    a, slope = softplus(z), np.exp(-softplus(-z))
    log_a, log_slope = np.where(far, z, np.log(a)), np.where(far, like(z, 1), slope / a)
    return total(a) - dot(y, log_a), slope - y * log_slope


# Of (a, y, param): the summed loss and ∂L/∂a.
LOSSES = {
    "half_squared_error": lambda a, y, p: (dot(a - y, a - y) / 2, a - y),
    "squared_error": lambda a, y, p: (dot(a - y, a - y), 2 * (a - y)),
    "absolute_error": lambda a, y, p: (total(abs(a - y)), np.sign(a - y)),
    "huber": huber,
    "log_cosh": log_cosh,
    "hinge": lambda a, y, p: (total(np.maximum(1 - y * a, 0)), -y * step(1 - y * a)),
    "cosine": cosine,
}

# Of (z, y): the summed loss and ∂L/∂z.
FUSED = {
    ("binary_cross_entropy", "sigmoid"): sigmoid_binary_cross_entropy,
    ("binary_cross_entropy", "softmax"): softmax_binary_cross_entropy,
    ("binary_cross_entropy_with_logits", "identity"): sigmoid_binary_cross_entropy,
    ("cross_entropy", "sigmoid"): lambda z, y: (dot(y, softplus(-z)), -y * sigmoid(-z)),
    ("cross_entropy", "softmax"): softmax_cross_entropy,
    ("cross_entropy_with_logits", "identity"): softmax_cross_entropy,
    ("negative_log_likelihood", "log_softmax"): softmax_cross_entropy,
    ("poisson", "exp"): lambda z, y: (total(np.exp(z)) - dot(y, z), np.exp(z) - y),
    ("poisson", "softplus"): softplus_poisson,
}


def chain(layer, gradient, z):
    return ACTIVATIONS[layer.activation][1](gradient, z, layer.param)


def loss_and_delta(case, z, a):
    last, y = case.layers[-1], case.y.astype(z.dtype)
    if case.loss not in LOSSES:
        return FUSED[case.loss, last.activation](z, y)
    loss, gradient = LOSSES[case.loss](a, y, case.loss_param)
    return loss, chain(last, gradient, z)


@np.errstate(all="ignore")
def backward(case):
    dtype = TYPES[case.dtype]
    weights = [layer.weights.T.astype(dtype, order="C") for layer in case.layers]
    zs, activations = [], [case.x.astype(dtype)]
    for layer, w in zip(case.layers, weights):
        zs.append((widen(activations[-1]) @ widen(w) + widen(layer.biases)).astype(dtype))
        activations.append(ACTIVATIONS[layer.activation][0](zs[-1], layer.param))

    loss, delta = loss_and_delta(case, zs[-1], activations[-1])
    dw, db = [], []
    for k in reversed(range(len(weights))):
        dw.insert(0, widen(activations[k]).T @ widen(delta))
        db.insert(0, widen(delta).sum(axis=0))
        gradient = widen(delta) @ widen(weights[k]).T
        if k:
            delta = chain(case.layers[k - 1], gradient.astype(dtype), zs[k - 1])

    count = math.prod(divisors(case))
    dw = [((g / count).astype(dtype) + dtype(case.l2) * w).T for g, w in zip(dw, weights)]
    db = [(g / count).astype(dtype) for g in db]
    penalty = case.l2 / 2 * sum(dot(w, w) for w in weights) if case.l2 else 0
    loss = dtype(loss / count + penalty)
    return result(case, dw, db, loss, activations[-1], (gradient / count).astype(dtype))
