"""Loading the oracles that need PyTorch or JAX, which are extras."""

from collections.abc import Callable
from importlib import import_module

from backcheck.impl.result import Result

Oracle = Callable[..., Result]

FRAMEWORKS = {"torch": "torch_autograd", "jax": "jax_grad"}


def load(extra: str) -> Oracle:
    name = FRAMEWORKS[extra]
    oracle: Oracle = getattr(import_module(f"backcheck.oracles.{name}"), name)
    return oracle


def frameworks() -> tuple[dict[str, Oracle], list[str]]:
    """The oracles that can be imported, and what to do about each of the others."""
    found, advice = {}, []
    for extra in FRAMEWORKS:
        try:
            found[extra] = load(extra)
        except ImportError:
            advice.append(f"The {extra} oracle is missing. Install it: pip install {extra}")
    return found, advice
