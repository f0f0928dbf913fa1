"""A tanh network with a common mistake in one line. It still learns, which hides the mistake.

backcheck check examples/numpy_faulty.py    # fails: hidden_delta, derivative_of_activation
"""

import numpy as np

import backcheck


def tanh_prime(z):
    return 1 - np.tanh(z) ** 2


def backprop(weights, biases, x, y):
    a = [x]
    for w, b in zip(weights, biases, strict=True):
        z = a[-1] @ w.T + b
        a.append(np.tanh(z))

    deltas = [(a[-1] - y) * tanh_prime(z)]
    for k in range(len(weights) - 1, 0, -1):
        # The mistake: tanh_prime takes the pre-activation, and a[k] has been through tanh.
        deltas.insert(0, (deltas[0] @ weights[k]) * tanh_prime(a[k]))
    return [d.T @ a[k] for k, d in enumerate(deltas)], [d.sum(axis=0) for d in deltas]


@backcheck.candidate(activations=["tanh"], losses=["half_squared_error"])
def network(case):
    weights = [layer.weights for layer in case.layers]
    biases = [layer.biases for layer in case.layers]
    dW, db = backprop(weights, biases, case.x, case.y)
    return backcheck.Result(weights=dW, biases=db)
