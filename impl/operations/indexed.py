"""The loops' arrays: NumPy arrays of any kind of number, indexed from 0 as code is."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array

# Every function gives its outputs, and its gradients by name. `g` is the upstream gradient.
Pass = tuple[Any, dict[str, Array]]


def zeros(*shape: int) -> Array:
    return np.zeros(shape, object)


def zeros_like(x: Array) -> Array:
    return zeros(*x.shape)


def each(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Every index of some axes, such as those that "..." stands for."""
    return np.ndindex(shape)
