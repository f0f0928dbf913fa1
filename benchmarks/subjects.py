"""The networks and the correct backward pass that the speed benchmark times."""

import numpy as np

import backcheck

ACTIVATIONS = {
    "identity": (lambda z: z, lambda z, a: 1),
    "sigmoid": (lambda z: 1 / (1 + np.exp(-z)), lambda z, a: a * (1 - a)),
    "tanh": (np.tanh, lambda z, a: 1 - a * a),
    "relu": (lambda z: np.maximum(z, 0), lambda z, a: z > 0),
    "softplus": (lambda z: np.logaddexp(0, z), lambda z, a: 1 / (1 + np.exp(-z))),
}


def backprop(case, scale=1.0):
    """`scale` plants a fault in the hidden delta."""
    zs, outputs = [], [case.x]
    for layer in case.layers:
        zs.append(outputs[-1] @ layer.weights.T + layer.biases)
        outputs.append(ACTIVATIONS[layer.activation][0](zs[-1]))
    error, weights, biases = outputs[-1] - case.y, [], []
    for k, layer in reversed(list(enumerate(case.layers))):
        delta = error * ACTIVATIONS[layer.activation][1](zs[k], outputs[k + 1])
        weights.insert(0, delta.T @ outputs[k])
        biases.insert(0, delta.sum(axis=0))
        error = scale * delta @ layer.weights if k else None
    return backcheck.Result(weights, biases)


def declared(function, dtype="float64"):
    return backcheck.candidate(
        activations=list(ACTIVATIONS), losses=["half_squared_error"], dtype=dtype
    )(function)


right = declared(backprop)
right32 = declared(backprop, "float32")
wrong = declared(lambda case: backprop(case, 1.01))


def network(rng, sizes, samples, dtype="float64", activations=None):
    """As a user would make one, with no help from backcheck's builder."""
    names = activations or rng.choice(list(ACTIVATIONS), len(sizes) - 1).tolist()
    layers = [
        backcheck.Layer(
            rng.standard_normal((n, m), np.float32) / m**0.5, rng.normal(size=n) / 2, name
        )
        for m, n, name in zip(sizes, sizes[1:], names)
    ]
    x, y = rng.normal(size=(samples, sizes[0])), rng.normal(size=(samples, sizes[-1]))
    return backcheck.Case(layers, "half_squared_error", x, y, dtype=dtype)


def small_networks(count, seed, dtype="float64"):
    """1 to 5 layers, widths to 8, batches to 4. Those with no gradient at all are left out."""
    rng, cases = np.random.default_rng(seed), []
    while len(cases) < count:
        case = network(
            rng, rng.integers(1, 9, rng.integers(2, 7)).tolist(), rng.integers(1, 5), dtype
        )
        if backprop(case).weights[-1].any():
            cases.append(case)
    return cases
