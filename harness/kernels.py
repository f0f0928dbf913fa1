"""A candidate from one custom kernel, set into a network of the framework's own operations."""

import sys
from functools import partial
from typing import Any

import numpy as np

from backcheck.candidates import Candidate
from backcheck.impl.formula import definitions, tables
from backcheck.impl.network.case import Case, Layer
from backcheck.impl.reading.misuse import Misuse, brief, one_of
from backcheck.impl.result import Result
from backcheck.oracles.frameworks import FRAMEWORKS, Oracle, load
from backcheck.properties.networks.family import Networks
from backcheck.properties.networks.keys import declare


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
    framework = one_of(framework or _framework(function), FRAMEWORKS, "framework")
    network = load(framework)
    if declaration.get("returns") == "weights":
        raise Misuse("returns: a kernel gives gradients, and takes no training step")
    apply = getattr(function, "apply", function) if isinstance(function, type) else function
    operation = (lambda *arguments: apply(*arguments[:-1])) if pinned else apply
    if name in losses:
        operation = partial(_with_varied_upstream, operation, losses[name].coupled)

    def run(case: Case) -> Result:
        return network(case, case.dtype, device, {name: operation})

    run.__name__ = getattr(function, "__name__", name)
    declared = declare(keys | declaration)
    _try_device(network, device, declared.precision.dtype)
    return Candidate(run, Networks(declared), compiles=True)


def _with_varied_upstream(loss: Any, coupled: bool, a: Any, *rest: Any) -> Any:
    """The loss's terms, whose upstream gradient is multiplied on the way in and divided again."""
    shape = loss(_constant(a), *rest).shape
    rows, columns = a.shape
    each_entry = tuple(shape) == (rows, columns) and not coupled
    each_row = len(shape) > 0 and shape[0] == rows
    places = np.arange(rows if each_row else 1)[:, None] + np.arange(columns if each_entry else 1)
    factors = np.array([-2, 1, 2, -1])[(places + rows + columns) % 4]  # these round nothing
    outer = (
        factors
        if each_entry
        else factors.reshape([-1 if each_row else 1, *[1] * len(shape)][: len(shape)])
    )
    return _gradient_times(loss(_gradient_times(a, 1 / factors), *rest), outer)


def _gradient_times(z: Any, factors: Any) -> Any:
    factors = z.new_tensor(factors) if hasattr(z, "detach") else factors.astype(z.dtype)
    return _constant(z) + (z - _constant(z)) * factors


def _constant(z: Any) -> Any:
    return z.detach() if hasattr(z, "detach") else sys.modules["jax"].lax.stop_gradient(z)


def _try_device(network: Oracle, device: Any, dtype: str) -> None:
    """Without the kernel, so that a missing device is not taken for its crash."""
    case = Case(
        [Layer(np.ones((1, 1)), np.ones(1), "identity")], "squared_error", *np.ones((2, 1, 1))
    )
    try:
        network(case, dtype, device)
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise Misuse(
            f"device: {brief(device)} cannot run {dtype}: {str(error).splitlines()[0]}"
        ) from None


def _framework(function: Any) -> str:
    ancestors = (function if isinstance(function, type) else type(function)).__mro__
    for package in (each.__module__.partition(".")[0] for each in ancestors):
        if package in FRAMEWORKS:
            return package
    raise Misuse(
        "function: for anything but a torch.autograd.Function or a jax.custom_vjp,"
        ' give framework="torch" or "jax"'
    )
