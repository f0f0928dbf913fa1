"""A candidate from one custom kernel, set into a network of the framework's own operations."""

from typing import Any

import numpy as np

from backcheck.candidates import Candidate, candidate
from backcheck.impl.case import Case, Layer, Result
from backcheck.impl.formula import definitions, tables
from backcheck.impl.misuse import Misuse, brief, one_of
from backcheck.oracles.frameworks import FRAMEWORKS, Oracle, load


def kernel(
    function: Any,
    stands_for: str,
    *,
    device: Any = "cpu",
    framework: str | None = None,
    **declaration: Any,
) -> Candidate:
    """Check a `torch.autograd.Function` or a `jax.custom_vjp` that stands for a named function.

    It is called as `f(z)` for an activation, `f(a, y)` for a loss, and `f(x, weights, biases)`
    for "linear". A parameter comes last, unless it is pinned, as in "leaky_relu(0.2)".
    """
    activations, losses = tables(definitions(declaration.get("define", {})))
    name, pinned, _ = str(stands_for).partition("(")
    one_of(name, ["linear", *activations, *losses], "stands_for")
    if name in losses:
        outputs = losses[name].outputs or ["identity"]
        keys: dict[str, Any] = {
            "activations": ["identity", "tanh"],
            "losses": {stands_for: outputs},
        }
    else:
        hidden = ["identity", "tanh" if name == "linear" else stands_for]
        keys = {"activations": hidden, "losses": ["half_squared_error"]}

    if "sizes" not in declaration:
        keys["depth"] = [1, 2]  # the kernel's own shapes matter, and JAX compiles every layer anew
    network = load(one_of(framework or _framework(function), FRAMEWORKS, "framework"))
    if declaration.get("returns") == "weights":
        raise Misuse("returns: a kernel gives gradients, and takes no training step")
    _try_device(network, device)
    apply = getattr(function, "apply", function) if isinstance(function, type) else function
    operation = (lambda *arguments: apply(*arguments[:-1])) if pinned else apply

    def run(case: Case) -> Result:
        return network(case, case.dtype, device, {name: operation})

    run.__name__ = getattr(function, "__name__", name)
    return candidate(**keys | declaration)(run)


def _try_device(network: Oracle, device: Any) -> None:
    """Without the kernel, so that a missing device is not taken for its crash."""
    case = Case(
        [Layer(np.ones((1, 1)), np.ones(1), "identity")], "squared_error", *np.ones((2, 1, 1))
    )
    try:
        network(case, "float32", device)
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise Misuse(f"device: {brief(device)}: {str(error).splitlines()[0]}") from None


def _framework(function: Any) -> str:
    ancestors = (function if isinstance(function, type) else type(function)).__mro__
    for package in (each.__module__.partition(".")[0] for each in ancestors):
        if package in FRAMEWORKS:
            return package
    raise Misuse(
        "function: for anything but a torch.autograd.Function or a jax.custom_vjp,"
        ' give framework="torch" or "jax"'
    )
