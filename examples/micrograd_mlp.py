"""micrograd's own MLP: relu in the hidden layers, and a linear output.

backcheck check examples/micrograd_mlp.py    # passes
"""

from micrograd.nn import MLP

import backcheck


@backcheck.candidate(
    activations=["relu"],
    losses={"half_squared_error": ["identity"]},
    # Every scalar is an object and the backward pass recurses, so the networks stay small.
    depth=[1, 5],
    batch=[1, 4],
    width=[2, 17],  # a hidden layer of one unit raises TypeError
)
def mlp(case):
    model = MLP(case.x.shape[1], [len(layer.biases) for layer in case.layers])
    # micrograd lists its parameters in the order of flatten: unit by unit, the bias last.
    for parameter, value in zip(model.parameters(), backcheck.flatten(case), strict=True):
        parameter.data = float(value)

    total = 0.0
    for x, y in zip(case.x.tolist(), case.y.tolist(), strict=True):
        outputs = model(x) if len(y) > 1 else [model(x)]  # a single output comes without a list
        loss = 0.5 * sum((a - target) ** 2 for a, target in zip(outputs, y, strict=True))
        loss.backward()  # adds to each parameter's grad, which sums over the samples
        total += loss.data

    gradient = [parameter.grad for parameter in model.parameters()]
    return backcheck.Result(*backcheck.unflatten(gradient, case), loss=total)
