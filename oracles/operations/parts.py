"""The arrays of an operation's result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from backcheck.impl.words import subscript

OUTPUT, GRADIENT = "outputs", "gradients"
AGAIN = "again"  # a gradient from a second backward pass through the same graph
KEPT = "kept"  # an input or an upstream gradient after the call, given only if it changed
TANGENT, SECOND = "tangent", "second_order"
TIED = "tied"  # the gradients summed over entries of equal value, which no tie may change

_LABELS = {
    OUTPUT: "output{}",
    GRADIENT: "gradient of{}",
    AGAIN: "second backward pass's gradient of{}",
    KEPT: "content of{}",
    TANGENT: "tangent of the output{}",
    SECOND: "second-order gradient of{}",
    TIED: "sum of the gradients over equal entries{}",
}
_SYMBOLS = {
    OUTPUT: "output{}",
    KEPT: "{}",
    TANGENT: "tangent{}",
    SECOND: "dd{}",
    TIED: "tied_sum{}",
}


class Part(NamedTuple):
    field: str
    name: Any = ""  # an input's; or an output's number from 1, if there are several

    @property
    def is_gradient(self) -> bool:
        return self.field == GRADIENT

    @property
    def layer(self) -> None:
        return None

    @property
    def label(self) -> str:
        return _LABELS[self.field].format(f" {self.name}".rstrip())

    def entry(self, index: Sequence[int] = (), case: Any = None) -> str:
        symbol = _SYMBOLS.get(self.field, "d{}")
        name = f"({self.name})" if "." in str(self.name) and self.field != KEPT else self.name
        return symbol.format(name) + subscript(index)


def numbered(field: str, n: int) -> list[Part]:
    """One for each of n outputs."""
    return [Part(field, i + 1 if n > 1 else "") for i in range(n)]


def upstream_names(n: int) -> list[str]:
    return [f"upstream{part.name}" for part in numbered(OUTPUT, n)]
