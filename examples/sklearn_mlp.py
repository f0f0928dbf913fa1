"""scikit-learn's multi-layer perceptrons, through their private `_backprop` (version 1.9).

    backcheck check examples/sklearn_mlp.py:classifier             # passes
    backcheck check examples/sklearn_mlp.py:regressor              # passes
    backcheck check examples/sklearn_mlp.py:regressor_with_loss    # fails: loss

MLPRegressor differentiates a loss summed over the outputs, and reports one averaged over them.
"""

from sklearn.neural_network import MLPClassifier, MLPRegressor

import backcheck

NAMES = {"sigmoid": "logistic"}
COMMON = {
    "activations": ["identity", "sigmoid", "tanh", "relu"],
    "same_activation": "hidden",
    "reduction": "mean",
    "l2": True,
}


def backprop(model, case):
    names = [NAMES.get(layer.activation, layer.activation) for layer in case.layers]
    depth = len(names)
    model.activation = names[0] if depth > 1 else "identity"
    model.out_activation_ = names[-1]
    model.n_layers_ = depth + 1
    model.coefs_ = [layer.weights.T for layer in case.layers]  # stored as (in, out)
    model.intercepts_ = [layer.biases for layer in case.layers]
    model.alpha = case.l2 * len(case.x)  # scikit-learn divides its penalty by the samples

    activations, deltas, dW, db = ([None] * depth for _ in range(4))
    loss, dW, db = model._backprop(case.x, case.y, None, [case.x, *activations], deltas, dW, db)
    return [gradient.T for gradient in dW], db, loss


@backcheck.candidate(
    losses={"cross_entropy": ["softmax"], "binary_cross_entropy": ["sigmoid"]}, **COMMON
)
def classifier(case):
    dW, db, _ = backprop(MLPClassifier(), case)  # its loss clips the probabilities on purpose
    return backcheck.Result(weights=dW, biases=db)


@backcheck.candidate(losses={"half_squared_error": ["identity"]}, **COMMON)
def regressor(case):
    dW, db, _ = backprop(MLPRegressor(), case)
    return backcheck.Result(weights=dW, biases=db)


@backcheck.candidate(losses={"half_squared_error": ["identity"]}, **COMMON)
def regressor_with_loss(case):
    dW, db, loss = backprop(MLPRegressor(), case)
    return backcheck.Result(weights=dW, biases=db, loss=loss)
