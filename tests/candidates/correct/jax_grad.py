"""JAX's autodiff on its own operations, in the dtype, on the CPU, with its slopes at kinks.

Each new shape costs a compilation, so each operation is compiled apart, on a few padded shapes,
and their pullbacks are chained here. Between operations the arrays are unpadded NumPy.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import nn

from ._common import TYPES, divisors, result, wide

SIZES = (16, 272, 1024)
TILE_ROWS = 16
TILE_WIDTH = 272


def bucket(n):
    return next((size for size in SIZES if n <= size), n + -n % 4096)


def pad(array, shape=None):
    padded = np.zeros(shape or [bucket(n) for n in array.shape], array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def crop(array, shape):
    return np.asarray(array)[tuple(map(slice, shape))]


def upcast(array):
    """Autodiff turns a broadcast into a sum in the same type, so broadcasts must be wide too."""
    return array.astype(wide(array.dtype))


@jax.jit
def dense(x, w, b, l2):
    """The pre-activations and the layer's penalty. Zero padding adds nothing to either."""
    z = jnp.matmul(x, w.T, preferred_element_type=wide(x.dtype)) + upcast(b)
    return z.astype(x.dtype), jnp.sum(l2 / 2 * upcast(w) * upcast(w))


@jax.jit
def dense_pullback(x, w, b, l2, delta):
    (_, penalty), pullback = jax.vjp(lambda *inputs: dense(*inputs, l2), x, w, b)
    return pullback((delta, jnp.ones_like(penalty)))


def over_units(f, z, mask):
    return jnp.where(mask, f(upcast(z), where=mask), 0).astype(z.dtype)


ELEMENTWISE = {
    "identity": lambda z, p: z,
    "sigmoid": lambda z, p: nn.sigmoid(z),
    "tanh": lambda z, p: nn.tanh(z),
    "sin": lambda z, p: jnp.sin(z),
    "exp": lambda z, p: jnp.exp(z),
    "softplus": lambda z, p: nn.softplus(z),
    "softsign": lambda z, p: nn.soft_sign(z),
    "silu": lambda z, p: nn.silu(z),
    "mish": lambda z, p: nn.mish(z),
    "gelu": lambda z, p: nn.gelu(z, approximate=False),
    "gelu_tanh": lambda z, p: nn.gelu(z, approximate=True),
    "relu": lambda z, p: nn.relu(z),
    "leaky_relu": nn.leaky_relu,
    "elu": nn.elu,
    "selu": lambda z, p: nn.selu(z),
    "relu6": lambda z, p: nn.relu6(z),
    "hard_tanh": lambda z, p: nn.hard_tanh(z),
    "hard_sigmoid": lambda z, p: nn.hard_sigmoid(z),
}

OVER_UNITS = {"softmax": nn.softmax, "log_softmax": nn.log_softmax}


@functools.partial(jax.jit, static_argnums=0)
def activation(name, param, mask, z, gradient):
    """Both a and ∂l/∂z, so that the two passes share one compilation."""
    if name in OVER_UNITS:
        a, pullback = jax.vjp(lambda z: over_units(OVER_UNITS[name], z, mask), z)
    else:
        a, pullback = jax.vjp(lambda z: ELEMENTWISE[name](z, param), z)
    return a, *pullback(gradient)


def huber(a, y, p, mask):
    quadratic = jnp.minimum(abs(a - y), p)
    return 0.5 * quadratic**2 + p * (abs(a - y) - quadratic)


def cosine(a, y, p, mask):
    a, y = upcast(a), upcast(y)
    cos = jnp.sum(a * y, axis=1) / (jnp.linalg.norm(a, axis=1) * jnp.linalg.norm(y, axis=1))
    return jnp.zeros_like(a).at[:, 0].set(1 - cos)


def sigmoid_binary_cross_entropy(z, y, p, mask):
    return -y * nn.log_sigmoid(z) - (1 - y) * nn.log_sigmoid(-z)


def softmax_cross_entropy(z, y, p, mask):
    return -y * over_units(nn.log_softmax, z, mask)


def softmax_binary_cross_entropy(z, y, p, mask):
    complement = jnp.log1p(-over_units(nn.softmax, z, mask))
    return softmax_cross_entropy(z, y, p, mask) - (1 - y) * complement


# The terms of the loss, from the outputs.
LOSSES = {
    "half_squared_error": lambda a, y, p, mask: 0.5 * (a - y) ** 2,
    "squared_error": lambda a, y, p, mask: (a - y) ** 2,
    "absolute_error": lambda a, y, p, mask: abs(a - y),
    "huber": huber,
    "log_cosh": lambda a, y, p, mask: jnp.logaddexp(a - y, y - a) - math.log(2),
    "hinge": lambda a, y, p, mask: jnp.maximum(0, 1 - y * a),
    "cosine": cosine,
    "negative_log_likelihood": lambda a, y, p, mask: -y * a,
    "binary_cross_entropy_with_logits": sigmoid_binary_cross_entropy,
    "cross_entropy_with_logits": softmax_cross_entropy,
    "poisson": lambda a, y, p, mask: a - y * jnp.log(a),
}

# The same from the last pre-activations.
FROM_LOGITS = {
    ("binary_cross_entropy", "sigmoid"): sigmoid_binary_cross_entropy,
    ("binary_cross_entropy", "softmax"): softmax_binary_cross_entropy,
    ("cross_entropy", "sigmoid"): lambda z, y, p, mask: -y * nn.log_sigmoid(z),
    ("cross_entropy", "softmax"): softmax_cross_entropy,
}


@functools.partial(jax.jit, static_argnums=0)
def loss_terms(loss, param, scale, mask, a, y):
    terms, pullback = jax.vjp(lambda a: scale * upcast(loss(a, y, param, mask)), a)
    return terms, *pullback(jnp.broadcast_to(mask, a.shape).astype(terms.dtype))


def by_tiles(operation, left, right):
    """Apply an operation on independent rows, a fixed number of rows at a time."""
    rows, n = left.shape
    width = max(bucket(n), TILE_WIDTH)
    shape, mask = (-(-rows // TILE_ROWS), TILE_ROWS, width), np.arange(width) < n
    tiles = [pad(array, (shape[0] * TILE_ROWS, width)).reshape(shape) for array in (left, right)]
    parts = zip(*(operation(mask, *pair) for pair in zip(*tiles)))
    return [crop(np.concatenate(part), left.shape) for part in parts]


def activate(layer, z, gradient):
    operation = functools.partial(activation, layer.activation, z.dtype.type(layer.param or 0))
    if layer.activation in OVER_UNITS:
        return by_tiles(operation, z, gradient)
    # Independent units can be packed into full rows, so one shape serves every width.
    size = z.size + -z.size % TILE_WIDTH
    packed = [pad(array.ravel(), [size]).reshape(-1, TILE_WIDTH) for array in (z, gradient)]
    return [part.ravel()[: z.size].reshape(z.shape) for part in by_tiles(operation, *packed)]


def loss_and_delta(case, z, a):
    dtype, last = z.dtype.type, case.layers[-1]
    fused = FROM_LOGITS.get((case.loss, last.activation))
    param, scale = dtype(case.loss_param or 0), wide(dtype)(1 / math.prod(divisors(case)))
    operation = functools.partial(loss_terms, fused or LOSSES[case.loss], param, scale)
    terms, gradient = by_tiles(operation, z if fused else a, case.y.astype(dtype))
    return terms.sum(), gradient if fused else activate(last, z, gradient)[1]


def differentiate(case):
    dtype = TYPES[case.dtype]
    a, l2, tape, penalties = case.x.astype(dtype), wide(dtype)(case.l2), [], []
    for layer in case.layers:
        inputs = [a, layer.weights.astype(dtype), layer.biases.astype(dtype)]
        z, penalty = dense(*map(pad, inputs), l2)
        z = crop(z, (len(a), len(layer.biases)))
        a = activate(layer, z, np.zeros_like(z))[0]
        tape.append((inputs, z))
        penalties.append(np.asarray(penalty))

    loss, delta = loss_and_delta(case, z, a)
    dw, db = [], []
    for k, (inputs, _) in reversed(list(enumerate(tape))):
        padded = dense_pullback(*map(pad, inputs), l2, pad(delta))
        gradient, w, b = (crop(part, array.shape) for part, array in zip(padded, inputs))
        dw.insert(0, w)
        db.insert(0, b)
        if k:
            delta = activate(case.layers[k - 1], tape[k - 1][1], gradient)[1]
    return result(case, dw, db, dtype(loss + sum(penalties)), a, gradient)


@np.errstate(all="ignore")
def backward(case):
    with jax.enable_x64(case.dtype == "float64"), jax.default_device(jax.devices("cpu")[0]):
        return differentiate(case)
