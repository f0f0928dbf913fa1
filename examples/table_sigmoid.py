"""A sigmoid read from a table. Declaring its error lets it pass, and a real fault still fails.

backcheck check examples/table_sigmoid.py:table               # passes
backcheck check examples/table_sigmoid.py:table_with_fault    # fails: hidden_delta
"""

import numpy as np

import backcheck

GRID, STEP = np.linspace(-16, 16, 4096, retstep=True)
TABLE = 1 / (1 + np.exp(-GRID))
DECLARATION = {
    "activations": ["sigmoid"],
    "losses": ["half_squared_error"],
    # The nearest entry is at most STEP / 2 away and the slope is at most 1/4, which gives 9.8e-4.
    "activation_error": 1e-3,
}


def sigmoid(z):
    nearest = np.rint((z - GRID[0]) / STEP).clip(0, len(TABLE) - 1)
    return TABLE[nearest.astype(int)]


def backprop(case, hidden_scale):
    a = [case.x]
    for layer in case.layers:
        a.append(sigmoid(a[-1] @ layer.weights.T + layer.biases))

    error, dW, db = a[-1] - case.y, [], []
    for k in reversed(range(len(case.layers))):
        delta = error * a[k + 1] * (1 - a[k + 1])
        dW.insert(0, delta.T @ a[k])
        db.insert(0, delta.sum(axis=0))
        error = hidden_scale * (delta @ case.layers[k].weights)
    return backcheck.Result(weights=dW, biases=db, outputs=a[-1])


@backcheck.candidate(**DECLARATION)
def table(case):
    return backprop(case, hidden_scale=1.0)


@backcheck.candidate(**DECLARATION)
def table_with_fault(case):
    return backprop(case, hidden_scale=1.1)
