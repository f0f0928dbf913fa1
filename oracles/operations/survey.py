"""One look along a tape: how large its numbers are, and where rounding may change its course."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.rounding.noise import Variances
from backcheck.oracles.tape.errors import Roundings
from backcheck.oracles.tape.kinks import undecided
from backcheck.oracles.tape.step import MOVES, Role, Step

_MASKING = -9000.0  # a constant below this stands for −∞
_UNSURE = 0.2  # the spread of a divisor, as a share of it, past which its errors are not small
_CANCELS = 0.02  # rounding units of a divisor that is multiplied out: |mean| / spread is 0.1 / √u


class Sizes:
    """Of the values alone."""

    def __init__(self, steps: Sequence[Step], last_forward: int) -> None:
        self.rough = False  # some entries are not finite, or too large to square
        self.peak = 0.0  # of every step
        self.largest = 0.0  # of the inputs, and of the arguments of functions
        self.exponent = 0.0  # of those arguments alone
        self._masks = False
        for step in steps:
            if step.op not in MOVES and step.op not in ("positive", "shares", "max"):
                self.peak = max(self.peak, self._size(step))
            if step.serial > last_forward:
                continue
            if step.op == "power" and abs(step.param) == 0.5 and step.role is Role.VARIES:
                least = np.min(step.args[0].value, initial=1, where=step.args[0].value > 0)
                self.peak = max(self.peak, least**-1.5)  # as in the usual slope of a norm's scale
            elif step.op == "input":
                self.largest = max(self.largest, self._size(step))
            elif step.role is not Role.FIXED and (step.op == "max" or step.op == "function"):
                self._meet_function(step)
        self.largest = max(self.largest, self.exponent)

    def _meet_function(self, step: Step) -> None:
        [z] = step.args
        shifted = z.op == "add" and step.param == "exp" and not z.value.max() > 1e-9
        if step.param not in ("log", "log1p"):  # after a shift, the scores span twice their size
            self.exponent = max(self.exponent, self._size(z) / (2 if shifted else 1))

    def _size(self, step: Step) -> float:
        value = step.value
        low = float(np.minimum.reduce(value, None, initial=0))
        high = float(np.maximum.reduce(value, None, initial=0))
        if low <= _MASKING and step.role is Role.FIXED:
            self._masks = True
        if step.op == "scale" and abs(step.param) >= -_MASKING and step.role is not Role.VARIES:
            self._masks = True
        if not (low > -1e150 and high < 1e150):
            self.rough = True
        elif not (self._masks and low <= _MASKING / 16):
            return max(-low, high)
        counted = np.isfinite(value) & ((value > _MASKING / 16) | (not self._masks))
        return float(np.max(abs(value), where=counted, initial=0))


class Doubts:
    """Watches the errors on their way along the tape."""

    def __init__(self, roundings: Roundings, noise: Variances) -> None:
        self.roundings, self.noise = roundings, noise
        self.open: dict[Step, Array] = {}  # the tests that may go either way
        self.unsure = False  # rounding may bring a divisor, a root or a logarithm near its pole
        self.cancels = False  # or it would, if a variance were taken in one pass
        self.needs_care = False  # and so much that the envelope allows for no such variance
        self.on_pole = False  # one of them lies exactly there, and what it gives is masked

    def __call__(self, step: Step, errors: list[Any]) -> None:
        if step.op in ("positive", "shares"):
            if (near := undecided(step, self.roundings.values, errors[0], self.noise)) is not None:
                self.open[step] = near
        elif _has_pole(step) and step.role is not Role.FIXED:
            self._meet_pole(step, errors[0])

    def _meet_pole(self, step: Step, error: Any) -> None:
        [arg], values = step.args, self.roundings.values
        distance = abs(values[arg] + 1 if step.param == "log1p" else values[arg])
        least: Any = self.noise.precision.tiny
        if error is not None:
            least = np.maximum(least, self.noise.spread(error) / _UNSURE)
        self.unsure |= bool(((distance < least) & (distance > 0)).any())
        self.on_pole |= not distance.all()
        if (expanded := self.roundings.expanded(arg)) is not None:
            self.cancels |= bool(
                (self.noise.u * (abs(expanded) - distance) > _CANCELS * distance).any()
            )


def _has_pole(step: Step) -> bool:
    if step.op == "power":
        return bool(step.param < 1 and not math.isclose(step.param, 0))
    return step.op == "function" and step.param in ("log", "log1p")
