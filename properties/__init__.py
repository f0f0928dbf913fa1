"""Making cases, comparing answers, and searching for the smallest case that shows a fault."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backcheck.properties.strategies import cases

__all__ = ["cases"]


def __getattr__(name: str) -> Any:
    # A check does not use Hypothesis, and should not wait for its import.
    if name == "cases":
        from backcheck.properties.strategies import cases

        return cases
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
