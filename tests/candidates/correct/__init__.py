"""Correct backward passes, each written in a different way. None may raise a false alarm."""

import importlib

import backcheck

NAMES = ("textbook", "sequential", "fused", "mixed", "pytorch", "jax_grad")
# The textbook forms are right on ordinary values, and overflow or divide by zero further out.
TEXTBOOK_LARGEST = {"float64": 30, "float32": 14, "float16": 4, "bfloat16": 5}

ACTIVATIONS = (
    "identity",
    "sigmoid",
    "tanh",
    "sin",
    "exp",
    "softplus",
    "softsign",
    "silu",
    "mish",
    "gelu",
    "gelu_tanh",
    "relu",
    "leaky_relu",
    "elu",
    "selu",
    "relu6",
    "hard_tanh",
    "hard_sigmoid",
    "softmax",
    "log_softmax",
)

LOSSES = (
    "half_squared_error",
    "squared_error",
    "absolute_error",
    "huber",
    "log_cosh",
    "hinge",
    "cosine",
    "binary_cross_entropy",
    "cross_entropy",
    "negative_log_likelihood",
    "binary_cross_entropy_with_logits",
    "cross_entropy_with_logits",
    "poisson",
)


def make(name, dtype, **overrides):
    """Declare one of NAMES as a candidate in `dtype`; `overrides` replace declaration keys."""
    # Imported here because PyTorch and JAX are optional, and take seconds to load.
    module = importlib.import_module(f".{name}", __name__)
    declaration = {
        "activations": list(ACTIVATIONS),
        "losses": list(LOSSES),
        "dtype": dtype,
        "l2": True,
    }
    if name == "sequential":
        declaration["accumulate"] = overrides.get("dtype", dtype)

    # A new function each time, so that two declarations never mark the same object.
    def backward(case):
        return module.backward(case)

    backward.__name__ = backward.__qualname__ = f"{name}_{dtype}"
    return backcheck.candidate(**(declaration | overrides))(backward)
