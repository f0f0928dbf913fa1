"""An operation's settings: plain values that a file can hold."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.reading.misuse import Misuse, brief, flag, one_of, real, whole
from backcheck.impl.table import ACTIVATIONS

Check = Callable[[Any, str], Any]  # gives the value in its one form


class Setting(NamedTuple):
    default: Any
    others: tuple[Any, ...]  # what "any" draws beside the default
    check: Check


def plain_setting(value: Any, place: str, room: int = 3) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple) and room:
        return tuple(plain_setting(each, place, room - 1) for each in value)
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise Misuse(f"{place}: {brief(value)} does not fit in 64 bits")
    if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        raise Misuse(f"{place}: {brief(value)} cannot be written in UTF-8")
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise Misuse(
        f"{place}: expected a finite number, text, true, false or null, got {brief(value)}"
    )


def same(a: Any, b: Any) -> bool:
    """True is not 1."""
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def optional(check: Check) -> Check:
    return lambda value, place: None if value is None else check(value, place)


def number(least: float = -math.inf, most: float = math.inf) -> Check:
    def check(value: Any, place: str) -> float:
        if real(value, place, least) > most:
            raise Misuse(f"{place}: must be at most {most:g}, got {value}")
        return float(value)

    return check


def count(least: int) -> Check:
    return lambda value, place: _bounded(whole(value, place, least), place)


def pair(least: int) -> Check:
    def check(value: Any, place: str) -> tuple[int, ...]:
        both = value if isinstance(value, list | tuple) else (value, value)
        if len(both) != 2:
            raise Misuse(f"{place}: expected a number or a pair, got {brief(value)}")
        return tuple(count(least)(each, place) for each in both)

    return check


def choice(*names: str) -> Check:
    return lambda value, place: one_of(value, names, place)


def causal(value: Any, place: str) -> bool | str:
    return choice("bottom_right")(value, place) if isinstance(value, str) else flag(value, place)


def _bounded(n: int, place: str) -> int:
    if abs(n) > 10**6:
        raise Misuse(f"{place}: {brief(n)} is past the limit of 1,000,000")
    return n


elementwise = choice(*(name for name, f in ACTIVATIONS.items() if not f.coupled))
