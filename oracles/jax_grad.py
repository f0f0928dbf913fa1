"""The network built from JAX's own operations, and differentiated by `jax.grad`.

JAX compiles anew for each shape. So small cases of built-in functions are padded to one shape and
masked, and choose their functions at run time. Other cases are compiled at their true shape.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import nn

from backcheck.impl.formula import tables
from backcheck.impl.maths import Maths, Number
from backcheck.impl.network.case import Case
from backcheck.impl.result import Result

Operation = Callable[..., Any]

DEPTH, WIDTH, SAMPLES = 6, 8, 4  # of the padded network

# Each takes z, the parameter p, and the mask of the units that are real.
ACTIVATIONS: dict[str, Operation] = {
    "identity": lambda z, p, real: z,
    "sigmoid": lambda z, p, real: nn.sigmoid(z),
    "tanh": lambda z, p, real: jnp.tanh(z),
    "sin": lambda z, p, real: jnp.sin(z),
    "exp": lambda z, p, real: jnp.exp(z),
    "softplus": lambda z, p, real: nn.softplus(z),
    "softsign": lambda z, p, real: nn.soft_sign(z),
    "silu": lambda z, p, real: nn.silu(z),
    "mish": lambda z, p, real: nn.mish(z),
    "gelu": lambda z, p, real: nn.gelu(z, approximate=False),
    "gelu_tanh": lambda z, p, real: nn.gelu(z, approximate=True),
    "relu": lambda z, p, real: nn.relu(z),
    "leaky_relu": lambda z, p, real: nn.leaky_relu(z, p),
    "elu": lambda z, p, real: nn.elu(z, p),
    "selu": lambda z, p, real: nn.selu(z),
    "relu6": lambda z, p, real: nn.relu6(z),
    "hard_tanh": lambda z, p, real: nn.hard_tanh(z),
    "hard_sigmoid": lambda z, p, real: nn.hard_sigmoid(z),
    "softmax": lambda z, p, real: nn.softmax(z, where=real),
    "log_softmax": lambda z, p, real: jnp.where(real, nn.log_softmax(z, where=real), 0),
}


def _huber(a: Any, y: Any, p: Any, real: Any) -> Any:
    d = jnp.abs(a - y)
    return jnp.where(d <= p, d * d / 2, p * (d - p / 2))


def _cosine(a: Any, y: Any, p: Any, real: Any) -> Any:
    a, y = (each / jnp.linalg.norm(each * real, axis=-1, keepdims=True) for each in (a, y))
    return jnp.eye(1, a.shape[-1], dtype=a.dtype) - a * y  # the 1 goes to the first output


_LOSSES: dict[str, Operation] = {
    "half_squared_error": lambda a, y, p, real: jnp.square(a - y) / 2,
    "squared_error": lambda a, y, p, real: jnp.square(a - y),
    "absolute_error": lambda a, y, p, real: jnp.abs(a - y),
    "huber": _huber,
    "log_cosh": lambda a, y, p, real: jnp.logaddexp(a - y, y - a) - float(np.log(2)),
    "hinge": lambda a, y, p, real: nn.relu(1 - y * a),
    "cosine": _cosine,
    "binary_cross_entropy": lambda a, y, p, real: -y * jnp.log(a) - (1 - y) * jnp.log1p(-a),
    "cross_entropy": lambda a, y, p, real: -y * jnp.log(a),
    "negative_log_likelihood": lambda a, y, p, real: -y * a,
    "binary_cross_entropy_with_logits": lambda a, y, p, real: (
        -y * nn.log_sigmoid(a) - (1 - y) * nn.log_sigmoid(-a)
    ),
    "cross_entropy_with_logits": lambda a, y, p, real: -y * ACTIVATIONS["log_softmax"](a, p, real),
    "poisson": lambda a, y, p, real: a - y * jnp.log(a),
}


def _softmax_binary(q: Any, y: Any, p: Any, real: Any) -> Any:
    others = real[..., None, :] & ~jnp.eye(q.shape[-1], dtype=bool)
    log_total = nn.logsumexp(q, -1, keepdims=True, where=real)
    log_rest = nn.logsumexp(jnp.where(others, q[:, None], -jnp.inf), -1)
    return log_total - y * q - (1 - y) * log_rest


# Cross-entropies of q_T, as a JAX user would write them to survive saturation.
_FROM_LOGITS: dict[Any, Operation] = {
    ("sigmoid", "binary_cross_entropy"): _LOSSES["binary_cross_entropy_with_logits"],
    ("softmax", "cross_entropy"): _LOSSES["cross_entropy_with_logits"],
    ("softmax", "binary_cross_entropy"): _softmax_binary,
    ("sigmoid", "cross_entropy"): lambda q, y, p, real: -y * nn.log_sigmoid(q),
}
_ENDINGS = _LOSSES | _FROM_LOGITS


class _Arrays(Maths):
    """JAX's operations, for users' formulas."""

    def elementary(self, name: str) -> Operation:
        operation: Operation = jax.lax.erfc if name == "erfc" else getattr(jnp, name)
        return operation

    def number(self, value: float) -> Number:
        return value

    def constant(self, z: Number) -> Number:
        return jax.lax.stop_gradient(z)

    def if_positive(self, test: Number, yes: Number, no: Number) -> Number:
        return jnp.where(test > 0, yes, no)


def objective(case: Case, x: Any, weights: Any, biases: Any) -> tuple[Any, Any]:
    """The loss and the outputs."""

    def call(name: Any, param: float | None, *arguments: Any) -> Any:
        if name in case.define:
            activations, losses = tables(case.define)
            return (activations | losses)[name].value(_Arrays(), *arguments, None)
        all_real = jnp.ones(arguments[0].shape, bool)
        return (ACTIVATIONS | _ENDINGS)[name](*arguments, param, all_real)

    r = q = x
    for layer, w, b in zip(case.layers, weights, biases):
        q = _linear(r, w, b)
        r = call(layer.activation, layer.param, q)
    pair, y = tuple(case.names[-2:]), jnp.asarray(case.y, x.dtype)
    if pair in _FROM_LOGITS:
        terms = call(pair, None, q, y)
    else:
        terms = call(case.loss, case.loss_param, r, y)
    return terms.sum() / case.divisor + _penalty(case.l2, weights), r


def _linear(r: Any, w: Any, b: Any) -> Any:
    # Accelerators multiply float32 in fewer bits unless told otherwise.
    return jnp.matmul(r, w.T, precision="highest") + b


def _penalty(l2: Any, weights: Any) -> Any:
    return l2 / 2 * jnp.stack([jnp.square(w).sum() for w in weights]).sum()


def jax_grad(case: Case, dtype: str = "float64") -> Result:
    small = len(case.layers) <= DEPTH and max(case.sizes) <= WIDTH and len(case.x) <= SAMPLES
    with jax.enable_x64(dtype == "float64" or jax.enable_x64.value), jax.default_device("cpu"):
        if small and dtype == "float64" and not case.define:
            return _padded(case)
        weights = [each.weights.astype(jnp.dtype(dtype)) for each in case.layers]
        biases = [each.biases.astype(jnp.dtype(dtype)) for each in case.layers]
        loss = partial(objective, case)
        quickly = {"xla_backend_optimization_level": 0}  # it runs once, so compiling takes longest
        run = jax.jit(jax.value_and_grad(loss, (0, 1, 2), has_aux=True), compiler_options=quickly)
        found = run(case.x.astype(jnp.dtype(dtype)), weights, biases)
        (total, outputs), (dx, dw, db) = jax.device_get(found)
    return Result(dw, db, total, outputs, dx)


@jax.jit
@partial(jax.value_and_grad, argnums=(0, 1, 2), has_aux=True)
def _padded_gradient(x: Any, w: Any, b: Any, rest: dict[str, Any]) -> tuple[Any, Any]:
    def layer(r: Any, given: Any) -> tuple[Any, Any]:
        w_k, b_k, which, p, real = given
        q = _linear(r, w_k, b_k)
        return jnp.where(real, jax.lax.switch(which, list(ACTIVATIONS.values()), q, p, real), 0), q

    r, q = jax.lax.scan(layer, x, (w, b, rest["activations"], rest["params"], rest["units"]))
    real = rest["units"][-1]
    a = jnp.where(rest["loss"] < len(_LOSSES), r, q[rest["last"]])
    a = jnp.where(real, a, 0.5)  # any loss is finite there
    terms = jax.lax.switch(rest["loss"], list(_ENDINGS.values()), a, rest["y"], rest["p"], real)
    total = jnp.where(real & rest["samples"], terms, 0).sum()
    return total / rest["divisor"] + _penalty(rest["l2"], w * rest["penalised"]), r


def _padded(case: Case) -> Result:
    """Spare layers pass their input on, spare units are zero, and spare samples repeat others."""
    T, N, n = len(case.layers), len(case.x), case.sizes
    w, b = np.zeros((DEPTH, WIDTH, WIDTH)), np.zeros((DEPTH, WIDTH))
    x, y = np.zeros((2, SAMPLES, WIDTH))
    w[T:] = np.eye(WIDTH)
    for k, layer in enumerate(case.layers):
        w[k, : n[k + 1], : n[k]], b[k, : n[k + 1]] = layer.weights, layer.biases
    x[:, : n[0]], y[:, : n[T]] = (each[np.arange(SAMPLES) % N] for each in (case.x, case.y))
    spare, pair = [0] * (DEPTH - T), tuple(case.names[-2:])
    rest = {
        "activations": np.array([*map(list(ACTIVATIONS).index, case.names[:-1]), *spare]),
        "params": np.array([*(each.param or 0 for each in case.layers), *spare], float),
        "units": np.arange(WIDTH) < np.array([*n[1:], *[n[T]] * (DEPTH - T)])[:, None, None],
        "penalised": np.arange(DEPTH)[:, None, None] < T,
        "samples": np.arange(SAMPLES)[:, None] < N,
        "loss": list(_ENDINGS).index(pair if pair in _FROM_LOGITS else case.loss),
        "last": T - 1,
        "p": case.loss_param or 0.0,
        "y": y,
        "divisor": case.divisor,
        "l2": case.l2,
    }
    (loss, outputs), (dx, dw, db) = jax.device_get(_padded_gradient(x, w, b, rest))
    weights = [dw[k, : n[k + 1], : n[k]] for k in range(T)]
    biases = [db[k, : n[k + 1]] for k in range(T)]
    return Result(weights, biases, loss, outputs[:N, : n[T]], dx[:N, : n[0]])
