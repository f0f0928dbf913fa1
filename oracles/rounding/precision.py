"""The precision that a candidate declares: how it stores, computes and sums."""

import math
from dataclasses import dataclass
from typing import Any

from backcheck.impl.dtypes import FORMATS, Format
from backcheck.impl.reading.misuse import Misuse, one_of, real, whole

# TF32 has 11 bits, but tensor cores cut a float32 off there instead of rounding it.
COMPUTE = FORMATS | {"tf32": FORMATS["float32"]._replace(bits=10)}


@dataclass(frozen=True)
class Precision:
    dtype: str = "float64"
    accumulate: str = "float64"
    activation_error: float = 0.0
    compute: str = "float64"
    digits: float | None = None  # significant ones, if the code keeps fewer than its format

    @classmethod
    def of(
        cls, dtype: Any, accumulate: Any = None, activation_error: Any = 0, compute: Any = None
    ) -> "Precision":
        one_of(dtype, FORMATS, "dtype")
        digits = None if isinstance(compute, str | None) else min(whole(compute, "compute"), 99)
        compute = one_of(compute, COMPUTE, "compute") if isinstance(compute, str) else dtype
        default = "float64" if compute == "float64" else "float32"
        accumulate = one_of(default if accumulate is None else accumulate, FORMATS, "accumulate")
        if FORMATS[accumulate].bits < min(FORMATS[dtype].bits, COMPUTE[compute].bits):
            raise Misuse(f"accumulate: {accumulate} is narrower than the dtype, {dtype}")
        return cls(
            dtype, accumulate, real(activation_error, "activation_error", 0), compute, digits
        )

    def computing_in(self, compute: str) -> "Precision":
        return Precision.of(self.dtype, None, self.activation_error, compute)

    @property
    def u(self) -> float:
        """The relative error of one step."""
        return max(COMPUTE[self.compute].u, self.epsilon)

    @property
    def spread(self) -> float:
        """The same, together with the rounding of the expected value, which is in float64."""
        return math.hypot(self.u, FORMATS["float64"].u)

    @property
    def epsilon(self) -> float:
        """Half a unit in the last of the declared digits."""
        return 5 * 10.0**-self.digits if self.digits else 0.0

    @property
    def absolute(self) -> float:
        """The absolute error of an activation. An epsilon under a logarithm acts as one."""
        return self.activation_error + self.epsilon

    @property
    def rounds_inputs(self) -> bool:
        return self.u > FORMATS[self.dtype].u

    @property
    def rounds_results(self) -> bool:
        """Whether storing a result loses more than a step does."""
        return self.u < FORMATS[self.dtype].u

    @property
    def narrowest(self) -> Format:
        """The format with the least range that the numbers pass through."""
        return min(FORMATS[self.dtype], COMPUTE[self.compute], key=lambda each: each.huge)

    @property
    def tiny(self) -> float:
        """A step may flush what is smaller to zero."""
        return (COMPUTE[self.compute] if self.rounds_results else self.narrowest).tiny

    @property
    def half(self) -> bool:
        return self.narrowest is FORMATS["float16"]

    @property
    def ordinary(self) -> float:
        """The largest ordinary input, weight or argument."""
        return 12.0 if self.half else 60.0

    @property
    def ordinary_exponent(self) -> float:
        """The same under an exponential. Textbook forms compute e^2z, and may square it."""
        return 5.0 if self.half else 19.0

    @property
    def largest(self) -> float:
        """The default of the declaration's `largest`: well past the overflow of e^z."""
        return 30.0 if self.half else 1000.0 if self.narrowest is FORMATS["float64"] else 150.0
