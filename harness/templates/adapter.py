"""A backcheck adapter around a small correct network. It passes as it is:

    backcheck check adapter.py

Replace the network with calls to your own, and declare what yours supports.
"""

from collections.abc import Callable

import numpy as np

import backcheck

# ---- Your network: replace this ----------------------------------------------------------------

# Each activation stands beside its derivative, which is written in terms of its output a.
Function = Callable[[np.ndarray], np.ndarray]
ACTIVATIONS: dict[str, tuple[Function, Function]] = {
    "identity": (lambda z: z, np.ones_like),
    "sigmoid": (lambda z: np.exp(-np.logaddexp(0, -z)), lambda a: a * (1 - a)),
    "tanh": (np.tanh, lambda a: 1 - a**2),
    "relu": (lambda z: np.maximum(z, 0), lambda a: a > 0),
}

Layer = tuple[np.ndarray, np.ndarray, str]  # weights, biases, activation


def forward(layers: list[Layer], x: np.ndarray) -> list[np.ndarray]:
    """Return the input and then each layer's outputs, with one row a sample."""
    a = [x]
    for weights, biases, activation in layers:
        f, _ = ACTIVATIONS[activation]
        a.append(f(a[-1] @ weights.T + biases))
    return a


def backward(
    layers: list[Layer], a: list[np.ndarray], y: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the gradients of half the squared error, summed over the samples."""
    error, dW, db = a[-1] - y, [], []
    for k in reversed(range(len(layers))):
        weights, _, activation = layers[k]
        _, slope = ACTIVATIONS[activation]
        delta = error * slope(a[k + 1])
        dW.append(delta.T @ a[k])
        db.append(delta.sum(axis=0))
        error = delta @ weights
    return dW[::-1], db[::-1]


# ---- The adapter -------------------------------------------------------------------------------


# backcheck sends only what is declared. Other keys describe other code, for example
# dtype="float32", reduction="mean", batch=[1, 1], or returns="weights" for a training step.
@backcheck.candidate(
    activations=["identity", "sigmoid", "tanh", "relu"],
    losses=["half_squared_error"],
)
def network(case: backcheck.Case) -> backcheck.Result:
    # weights[i, j] leads from unit j of the layer before to unit i, and dW has the same layout.
    layers = [(layer.weights, layer.biases, layer.activation) for layer in case.layers]
    a = forward(layers, case.x)
    dW, db = backward(layers, a, case.y)
    # The loss and the outputs are optional. They tell a forward fault from a backward one.
    loss = float(np.sum((a[-1] - case.y) ** 2) / 2)
    return backcheck.Result(weights=dW, biases=db, loss=loss, outputs=a[-1])
