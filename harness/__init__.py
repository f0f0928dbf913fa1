"""backcheck tells whether a backward pass is right and, if not, which equation is wrong."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backcheck import properties
    from backcheck.api import check, features, verify
    from backcheck.candidates import candidate
    from backcheck.flat import flatten, unflatten
    from backcheck.impl.bridge import reference
    from backcheck.impl.case import Case, Layer, Result
    from backcheck.impl.misuse import Misuse
    from backcheck.kernels import kernel
    from backcheck.properties.answers import Unsupported
    from backcheck.report import Failure, Report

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
    "kernel",
    "properties",
    "reference",
    "unflatten",
    "verify",
]

# Loaded on first use, so that `--help` and the pytest plugin do not wait for NumPy.
_HOMES = {
    "api": ("check", "features", "verify"),
    "candidates": ("candidate",),
    "flat": ("flatten", "unflatten"),
    "impl.bridge": ("reference",),
    "impl.case": ("Case", "Layer", "Result"),
    "impl.misuse": ("Misuse",),
    "kernels": ("kernel",),
    "properties.answers": ("Unsupported",),
    "report": ("Failure", "Report"),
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
