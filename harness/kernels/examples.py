"""Example arrays in place of descriptions, as `gradcheck` takes them."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array, rounded
from backcheck.impl.operations.description import LEADING, Description, dtype_name, solved
from backcheck.impl.reading.arrays import on_host
from backcheck.impl.reading.misuse import Misuse


@dataclass
class Examples:
    arrays: dict[str, Array] = field(default_factory=dict)
    dtypes: dict[str, str] = field(default_factory=dict)  # of those with real numbers
    constants: dict[int, Any] = field(default_factory=dict)  # arguments that no case varies
    gradients: list[str] = field(default_factory=list)
    device: Any = None

    def __or__(self, other: "Examples") -> "Examples":
        joined = (self.arrays | other.arrays, self.dtypes | other.dtypes, self.constants)
        return Examples(*joined, self.gradients + other.gradients, self.device)

    @property
    def dtype(self) -> str | None:
        """Of the first input that has a gradient."""
        return next((self.dtypes[name] for name in self.gradients), None)

    def descriptions(self, with_dtypes: bool, named_axes: bool = True) -> dict[str, Description]:
        """Axes of one size share a name, so that a failing case can shrink."""
        found = {}
        for name, array in self.arrays.items():
            axes = " ".join(f"n{n}" if n > 1 and named_axes else str(n) for n in array.shape)
            if name in self.dtypes:
                found[name] = Description(axes, dtype=self.dtypes[name] if with_dtypes else None)
            else:
                found[name] = (
                    Description(axes, "mask")
                    if array.dtype == bool
                    else Description(axes, "index", below=1)
                )
        return found

    def axes(
        self, descriptions: Mapping[str, Description], settings: Mapping[str, Any]
    ) -> dict[str, int]:
        shapes = {name: array.shape for name, array in self.arrays.items()}
        sizes = solved(descriptions, shapes, settings)
        return {name: len(size) if name == LEADING else size for name, size in sizes.items()}


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, np.generic)


def are_examples(inputs: Any) -> bool:
    return is_array(inputs) or (isinstance(inputs, list | tuple) and any(map(is_array, inputs)))


def read_examples(values: Sequence[Any], names: Sequence[str]) -> Examples:
    """A tensor that requires no gradient has none, if any other does."""
    found = Examples(
        {},
        {},
        {},
        [],
        next((each.device for each in values if hasattr(each, "requires_grad")), None),
    )
    marked = any(getattr(each, "requires_grad", False) for each in values)
    for n, (value, name) in enumerate(zip(values, names)):
        dtype = dtype_name(value.dtype) if is_array(value) else ""
        array = (
            np.asarray(on_host(value)) if dtype in (*FORMATS, "bool") or "int" in dtype else None
        )
        if array is None or not array.size or not np.isfinite(array).all():
            found.constants[n] = value.detach() if hasattr(value, "detach") else value
        elif dtype in FORMATS:
            found.arrays[name], found.dtypes[name] = rounded(array.astype(float), dtype), dtype
            found.gradients.extend(
                [name] if not marked or getattr(value, "requires_grad", False) else []
            )
        else:
            found.arrays[name] = array.astype(bool if dtype == "bool" else np.int64)
            if dtype not in ("bool", "int64") and hasattr(value, "detach"):
                found.constants[n] = _Cast(value.dtype)
    return found


class _Cast(NamedTuple):
    """An index that the function takes in another type than int64."""

    dtype: Any


def arguments(inputs: Sequence[Any], constants: Mapping[int, Any]) -> list[Any]:
    found = list(inputs)
    for n, value in constants.items():
        if isinstance(value, _Cast):
            found[n] = found[n].to(value.dtype) if hasattr(found[n], "to") else found[n]
        else:
            found.insert(n, value)
    return found


def parameter_names(count: int, *functions: Any) -> list[str]:
    """Those of the first function that names so many. Else they go by position, from 0."""
    for function in functions:
        forward = getattr(function, "forward", function)
        try:
            every = list(inspect.signature(forward).parameters.values())
        except (TypeError, ValueError):
            continue
        has_context = isinstance(function, type) and "setup_context" not in _own_names(function)
        names = [
            p.name
            for p in every[has_context:]
            if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        if len(names) >= count:
            return [f"{name}_" if name == "upstream" else name for name in names[:count]]
    return list(map(str, range(count)))


def _own_names(kind: type) -> set[str]:
    return {
        name
        for each in kind.__mro__
        if not each.__module__.startswith("torch.autograd")
        for name in vars(each)
    }


def check_distinct(names: Sequence[str]) -> None:
    if twice := [name for name, n in Counter(names).items() if n > 1]:
        raise Misuse(f"inputs: {twice[0]!r} names both an input and a module's parameter")
