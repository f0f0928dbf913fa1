"""The one error for bad input, and the checks of plain values that raise it."""

import difflib
import math
import numbers
import reprlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class Misuse(ValueError):
    """A bad option, target, declaration, case or file. The message is one line."""


brief = reprlib.repr

# Names from other libraries, whose spelling would not lead to ours.
_ALSO_CALLED = {
    "linear": "identity",
    "none": "identity",
    "logistic": "sigmoid",
    "swish": "silu",
    "mse": "squared_error",
    "sse": "squared_error",
    "mae": "absolute_error",
    "l1": "absolute_error",
    "smooth_l1": "huber",
    "bce": "binary_cross_entropy",
    "log_loss": "binary_cross_entropy",
    "ce": "cross_entropy",
    "nll": "negative_log_likelihood",
    "rope": "rotary",
    "swiglu": "glu",
    "geglu": "glu",
    "sdpa": "attention",
    "flash_attention": "attention",
    "dense": "linear",
    "conv": "conv2d",
    "cross_entropy": "softmax_cross_entropy",
    "double": "float64",
    "float": "float32",
    "half": "float16",
}


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put the file or field in front of any misuse found inside it."""
    try:
        yield
    except Misuse as error:
        raise Misuse(f"{place}: {error}") from None


def one_of(value: object, valid: Collection[str], field: str, noun: str = "name") -> str:
    if isinstance(value, str) and value in valid:
        return value
    word = str(value)[:80].lower()
    word = _ALSO_CALLED[word] if _ALSO_CALLED.get(word) in valid and word not in valid else word
    nearest = difflib.get_close_matches(word, list(valid), 1, cutoff=0.65)
    advice = f"; the nearest is {nearest[0]!r}" if nearest else ""
    if not nearest and 0 < len(valid) <= 16:
        advice = f"; expected one of {', '.join(valid)}"
    raise Misuse(f"{field}: unknown {noun} {brief(value)}{advice}")


def record(
    value: object, field: str, required: Collection[str], optional: Collection[str] = ()
) -> dict[str, Any]:
    """A mapping with all of the required keys and no unknown one."""
    if not isinstance(value, Mapping):
        keys = ", ".join(required or optional)
        raise Misuse(f"{field}: expected an object with {keys}, got {brief(value)}")
    for key in value:
        one_of(key, [*required, *optional], field, "key")
    for key in required:
        if key not in value:
            raise Misuse(f"{field}: the key {key!r} is missing")
    return dict(value)


def real(value: object, field: str, least: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise Misuse(f"{field}: expected a number, got {brief(value)}")
    if not abs(value) < 2**1023:  # type: ignore[operator]
        raise Misuse(f"{field}: expected a finite number, got {brief(value)}")
    if float(value) < least:
        raise Misuse(f"{field}: must be at least {least:g}, got {value}")
    return float(value)


def whole(value: object, field: str, least: int = 1) -> int:
    if isinstance(value, float) and value.is_integer():  # some languages write every number so
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise Misuse(f"{field}: expected a whole number of at least {least}, got {brief(value)}")
    return int(value)


def flag(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise Misuse(f"{field}: expected true or false, got {brief(value)}")
    return value


def version(value: object, field: str = "format", latest: int = 1) -> None:
    if whole(value, field) > latest:
        raise Misuse(f"{field}: version {brief(value)} is later than this release reads ({latest})")


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise Misuse(f"sizes: {count:,} {what} are past the limit of {limit:,}")
