"""What comes back from a candidate."""

from collections.abc import Callable
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.reading.arrays import on_host
from backcheck.impl.reading.misuse import brief
from backcheck.impl.result import Result
from backcheck.oracles.rounding.envelope import Answer

Ask = Callable[[Any], Answer]  # may raise Unsupported or Broken


class Unsupported(Exception):
    """Raised by a candidate to decline a case. Declined cases are counted and reported."""


class Broken(Exception):
    """No numbers to judge: the `equation` is crash, timeout or shape."""

    def __init__(self, equation: str, what: str, log: str = "", part: Any = None) -> None:
        super().__init__(equation, what, log, part)
        self.equation, self.what, self.log, self.part = equation, what, log, part
        self.fatal = False  # the candidate's process must be started again
        self.arrays: Answer | None = None  # the answer, if only some of its shapes were wrong


def checked_result(result: Any) -> Result:
    if not isinstance(result, Result):
        raise Broken("shape", f"It returned {brief(result)}, which is no backcheck.Result.")
    return result


def numbers(value: Any, part: Any) -> Array:
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value
    try:
        array = np.asarray(on_host(value))
        if array.dtype == bool or not np.can_cast(array.dtype, float, "same_kind"):
            raise TypeError(f"they are of type {array.dtype}")
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        what = f"The {part.label}: {brief(value)} is no array of real numbers ({error})."
        raise Broken("shape", what, part=part) from None
    return array if array.dtype in (np.float32, np.float64) else array.astype(float)


def wrong_shape(part: Any, got: tuple[int, ...], expected: tuple[int, ...]) -> Broken:
    return Broken(
        "shape", f"The {part.label}: shape {got}, where {expected} is expected.", part=part
    )


def doubles(array: Any) -> Any:
    """For JSON: a narrower float's shortest digits would read back as another double."""
    return np.ascontiguousarray(array, float) if np.ndim(array) else float(array)
