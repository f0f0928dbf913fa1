"""Telling which framework a function is written in."""

import sys
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from backcheck.impl.reading.misuse import Misuse, one_of

KERNELS = ("torch", "jax")
_PACKAGES = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "numpy": "numpy", "scipy": "numpy"}


def hints(value: Any, depth: int = 3) -> Iterator[str]:
    """The frameworks that it belongs to or mentions, the nearest first."""
    kind = value if isinstance(value, type) else type(value)
    homes = (
        [value.__name__]
        if isinstance(value, ModuleType)
        else [each.__module__ for each in kind.__mro__]
    )
    if callable(value):
        homes.append(getattr(value, "__module__", None) or "")
    found = [
        _PACKAGES[name] for home in homes if (name := str(home).partition(".")[0]) in _PACKAGES
    ]
    yield from found
    for inner in _mentioned(value) if depth and not found else ():
        yield from hints(inner, depth - 1)


def _mentioned(value: Any) -> Iterator[Any]:
    if isinstance(value, partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, FunctionType):
        yield from (
            value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__
        )
        for cell in value.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # it is not yet assigned
                continue
    elif callable(value) and not isinstance(value, type):
        yield type(value).__call__


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def of_kernel(given: Any, *clues: Any) -> str:
    if given is not None:
        return one_of(given, KERNELS, "framework")
    loaded = [name for name in KERNELS if name in sys.modules]
    for found in (*({name for name in hints(clue) if name in KERNELS} for clue in clues), loaded):
        if len(found) == 1:
            return next(iter(found))
    raise Misuse('function: nothing tells its framework, so give framework="torch" or "jax"')


def of_plain(function: Any, likely: list[str]) -> list[str]:
    """In the order to try them. NumPy's functions are also used beside the others'."""
    found = list(hints(function))
    ordered = [name for name in found if name != "numpy"] + ([] if found else likely)
    return list(
        dict.fromkeys(
            [*ordered, "numpy", *likely, *(name for name in KERNELS if name in sys.modules)]
        )
    )
