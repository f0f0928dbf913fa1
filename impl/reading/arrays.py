"""Arrays of numbers, from lists, NumPy or a framework."""

import numbers
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array, rounded
from backcheck.impl.reading.misuse import Misuse, brief, real


def read_array(value: Any, rank: int, dtype: str, place: str) -> Array:
    """A vector or a matrix of finite numbers, as a new array of the dtype."""
    value = _without_tensors(value, rank)
    if isinstance(value, list):
        _check_lists(value, rank, place)
    array = np.asarray(value)
    if array.ndim != rank or array.size == 0 or not np.can_cast(array.dtype, float, "same_kind"):
        expected = "a list of numbers" if rank == 1 else "a list of rows of numbers"
        raise Misuse(f"{place}: expected {expected}, got {brief(value)}")
    result = rounded(array, dtype)
    if not np.isfinite(result).all():
        index = np.argwhere(~np.isfinite(result))[0]
        raise Misuse(f"{place}{(index + 1).tolist()}: {array[*index]} is not finite in {dtype}")
    return result


def _without_tensors(value: Any, rank: int) -> Any:
    if isinstance(value, list | tuple) and rank and not set(map(type, value)) <= {int, float}:
        return [_without_tensors(each, rank - 1) for each in value]
    return np.asarray(on_host(value), float)[()] if _is_tensor(value) else value


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def _check_lists(value: list[Any], rank: int, place: str) -> None:
    """NumPy would take true for 1, and would not say where a matrix is ragged."""
    for i, row in enumerate(value if rank == 2 else [value], 1):
        at = f"{place} row {i}" if rank == 2 else place
        if not isinstance(row, list | tuple | np.ndarray):
            raise Misuse(f"{at}: expected a list of numbers, got {brief(row)}")
        if rank == 2 and len(row) != len(value[0]):
            raise Misuse(f"{at}: has {len(row)} numbers, but row 1 has {len(value[0])}")
        if not set(map(type, row)) <= {int, float}:
            for j, entry in enumerate(row, 1):
                real(entry, f"{at}, entry {j}")


def on_host(value: Any) -> Any:
    """A framework's array, or lists that hold some, as what NumPy can read. None becomes NaN."""
    if hasattr(value, "detach"):  # a PyTorch tensor, perhaps in a dtype that NumPy lacks
        narrow = value.is_floating_point() and value.element_size() < 4
        return (value.float() if narrow else value).detach().cpu().numpy()
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list | tuple):
        return value if set(map(type, value)) <= {float} else list(map(on_host, value))
    if isinstance(value, bool):
        raise TypeError("true and false are not numbers")
    return np.nan if value is None else float(value) if isinstance(value, numbers.Real) else value
