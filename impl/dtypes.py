"""The four floating-point formats, and rounding to them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Format(NamedTuple):
    bits: int  # of the significand
    tiny: float  # the smallest normal number
    huge: float  # the largest finite one
    storage: type  # NumPy has no bfloat16, and float32 holds every such number

    @property
    def u(self) -> float:
        """The rounding unit: the largest relative error of one rounding."""
        return 2.0**-self.bits


FORMATS = {
    "float64": Format(53, 2.0**-1022, 1.7976931348623157e308, np.float64),
    "float32": Format(24, 2.0**-126, 3.4028234663852886e38, np.float32),
    "float16": Format(11, 2.0**-14, 65504.0, np.float16),
    "bfloat16": Format(8, 2.0**-126, 3.3895313892515355e38, np.float32),
}


def to_bits(values: Any, bits: int) -> Any:
    """Round to so many significant bits, ties to even."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)


def rounded(values: Any, dtype: str) -> Array:
    """A new array of the nearest numbers in `dtype`; infinite where there is none."""
    with np.errstate(all="ignore"):
        if dtype == "bfloat16":
            values = to_bits(values, FORMATS[dtype].bits)
        return np.array(values, FORMATS[dtype].storage, order="C")
