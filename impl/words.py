"""Small pieces of the sentences that errors and reports are made of."""

from collections.abc import Sequence
from typing import Any


def plain(text: object) -> str:
    """A user's text on one line, with nothing in it that a terminal or XML would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def count(n: int, noun: str) -> str:
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def number(value: float, digits: int = 9) -> str:
    return f"{float(value) + 0.0:.{digits}g}"


def subscript(index: Sequence[int]) -> str:
    """Counted from 1."""
    return f"[{','.join(str(i + 1) for i in index)}]" if len(index) else ""


def outside(key: str, case: Any) -> str:
    if key == "operation" and not hasattr(case, key):
        return "a network's, and the candidate is now checked as an operation"
    if key == "operation":
        return f"one of {case.operation}, which is not the candidate's operation"
    summary = case.summary if case.summary.endswith(case.dtype) else f"{case.summary}, {case.dtype}"
    return f"outside the candidate's declared {key} ({summary})"


def written(value: Any) -> str:
    """As Python, with the double quotes that the manual has."""
    return repr(value).replace("'", '"')
