"""One of a framework's own steps, which has the framework's derivative."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from backcheck.impl.dtypes import Array
from backcheck.impl.reading.misuse import Misuse


@dataclass(frozen=True)
class Opaque:
    name: str
    function: Any  # of the framework's arrays
    run: Callable[..., Array]  # calls such a function on NumPy's, in their dtype
    pull: Callable[[Any, int], Any]  # gives its gradient in an argument, of (*arguments, upstream)

    def __call__(self, *arrays: Array) -> Array:
        try:
            return self.run(self.function, *arrays)
        except (RuntimeError, TypeError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise Misuse(f"the step {self.name} has no derivative in float64: {reason}") from None

    def pullback(self, i: int) -> "Opaque":
        return replace(self, function=self.pull(self.function, i))
