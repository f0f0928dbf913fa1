"""A network written from scratch in NumPy, and the adapter that checks it.

backcheck check examples/numpy_network.py    # passes
"""

import numpy as np

import backcheck


def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))  # 1 / (1 + exp(-z)) overflows for very negative z


# Each function stands beside its derivative.
ACTIVATIONS = {
    "identity": (lambda z: z, np.ones_like),
    "sigmoid": (sigmoid, lambda z: sigmoid(z) * sigmoid(-z)),
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "softplus": (lambda z: np.logaddexp(0, z), sigmoid),
    "relu": (lambda z: np.maximum(z, 0), lambda z: z > 0),
}
LOSSES = {
    "half_squared_error": (lambda a, y: (a - y) ** 2 / 2, lambda a, y: a - y),
    "absolute_error": (lambda a, y: np.abs(a - y), lambda a, y: np.sign(a - y)),
    "binary_cross_entropy_with_logits": (
        lambda a, y: np.logaddexp(0, a) - y * a,
        lambda a, y: sigmoid(a) - y,
    ),
}


def backprop(layers, loss, x, y):
    """Return dW, db, the loss and the outputs, for layers of (weights, biases, activation)."""
    a, tape = x, []
    for w, b, activation in layers:
        f, f_prime = ACTIVATIONS[activation]
        z = a @ w.T + b
        tape.append((w, a, f_prime(z)))
        a = f(z)

    cost, cost_prime = LOSSES[loss]
    error, dW, db = cost_prime(a, y), [], []
    for w, inputs, slope in reversed(tape):
        delta = error * slope
        dW.insert(0, delta.T @ inputs)
        db.insert(0, delta.sum(axis=0))
        error = delta @ w
    return dW, db, cost(a, y).sum(), a


@backcheck.candidate(activations=list(ACTIVATIONS), losses=list(LOSSES))
def network(case):
    layers = [(layer.weights, layer.biases, layer.activation) for layer in case.layers]
    dW, db, loss, outputs = backprop(layers, case.loss, case.x, case.y)
    return backcheck.Result(weights=dW, biases=db, loss=loss, outputs=outputs)
