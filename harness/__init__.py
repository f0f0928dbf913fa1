"""backcheck tells whether a backward pass is right and, if not, which equation is wrong."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backcheck import properties
    from backcheck.api import check, features
    from backcheck.candidates import candidate
    from backcheck.flat import flatten, unflatten
    from backcheck.impl.network.bridge import reference
    from backcheck.impl.network.case import Case, Layer
    from backcheck.impl.operations.description import index, mask, real
    from backcheck.impl.reading.misuse import Misuse
    from backcheck.impl.result import Result
    from backcheck.kernels.kernel import kernel
    from backcheck.printable import Failure, Report
    from backcheck.properties.engine.answers import Unsupported
    from backcheck.verifying import verify

__all__ = [
    "Case",
    "Failure",
    "Layer",
    "Misuse",
    "Report",
    "Result",
    "Unsupported",
    "candidate",
    "check",
    "features",
    "flatten",
    "index",
    "kernel",
    "mask",
    "properties",
    "real",
    "reference",
    "unflatten",
    "verify",
]

# Loaded on first use, so that `--help` and the pytest plugin do not wait for NumPy.
_HOMES = {
    "api": ("check", "features"),
    "candidates": ("candidate",),
    "flat": ("flatten", "unflatten"),
    "impl.network.bridge": ("reference",),
    "impl.network.case": ("Case", "Layer"),
    "impl.reading.misuse": ("Misuse",),
    "impl.result": ("Result",),
    "impl.operations.description": ("index", "mask", "real"),
    "kernels.kernel": ("kernel",),
    "printable": ("Failure", "Report"),
    "properties.engine.answers": ("Unsupported",),
    "verifying": ("verify",),
}


def __getattr__(name: str) -> Any:
    if name == "properties":
        return import_module("backcheck.properties")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"backcheck.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'backcheck' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
