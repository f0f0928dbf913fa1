"""A tape for a function that cannot be traced: its Jacobian, by finite differences in float64."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.impl.operations.case import OperationCase
from backcheck.oracles.recorders.common import Untraceable
from backcheck.oracles.tape.step import Tape, constant, join, variable

Function = Callable[[Array], Array]

MAX_JACOBIAN = 4_000_000  # entries
_STEP = 2.0**-12  # as a share of the number that is moved
_SHRUNK = 1 - 2.0**-7 / math.pi  # no short number times this is short
_UNSEEN = 4  # roundings, in steps that nothing is known of


class TooLarge(Untraceable):
    """A smaller case could be differenced."""


class Slopes(NamedTuple):
    """Each has a row for each direction, and a column for each output."""

    jacobian: Array
    error: Array
    ahead: Array  # the slope over one step forwards
    bend: Array  # that, less the slope over one step backwards
    jump: Array  # the part of the bend that a shorter step does not lessen, as at a kink


def differenced(
    evaluate: Callable[[OperationCase], list[Array]], case: OperationCase, wanted: Collection[str]
) -> Tape:
    outputs = evaluate(case)
    if not outputs or any(each.dtype != np.float64 for each in outputs):
        raise Untraceable("it gives no float64 results")
    y, names = np.concatenate(outputs, None), [name for name in case.reals if name in wanted]
    x = np.concatenate([case.inputs[name] for name in names], None, dtype=float)
    if x.size * y.size > MAX_JACOBIAN:
        raise TooLarge(f"its Jacobian is past the limit of {MAX_JACOBIAN:,} entries")

    def f(point: Array) -> Array:
        moved = zip(names, _split(point, [case.inputs[name] for name in names]))
        return np.concatenate(evaluate(replace(case, inputs=case.inputs | dict(moved))), None)

    if _is_narrow(f(x * _SHRUNK), y):
        raise Untraceable("it works in float32 or less, even on float64")
    # A step reaches past the dtype's rounding, so as to meet any kink that rounding could cross.
    at = _Point(f, x, y, max(_STEP, 8 * FORMATS[case.dtype].u))

    def tape_of(jacobian: Array, error: Array) -> Tape:
        tape = Tape({name: variable(name, a, name in wanted) for name, a in case.reals.items()}, [])
        point = join([tape.inputs[name].reshape(-1) for name in names])
        matrix = constant(jacobian, (_UNSEEN * (abs(jacobian) + at.slope_sizes), error + at.noise))
        values = constant(y, (_UNSEEN * (at.value_sizes + np.mean(abs(y))), 0))
        flat = values + (point - point.stopped()) @ matrix
        tape.outputs, tape.estimated = list(map(flat.take, _split(flat.positions(), outputs))), True
        return tape

    jacobian, error = at.single.jacobian, at.error_of(at.single, at.noise)
    if at.spans_pole(f, x, y):
        return tape_of(jacobian * np.nan, error)
    if not (members := at.ties()).size:
        return tape_of(jacobian, error)
    # Equal entries that move together stay tied, which shows the whole that they share.
    whole = slopes(f, x, y, members * at.steps)
    # One of three that tie for a median has no slope by itself, and yet may be given the whole.
    tape = tape_of(jacobian, error + members.T @ abs(whole.jacobian - members @ jacobian))
    share, alone = members.T / members.sum(1), members.sum(0)[:, None] == 0
    tape.together = tape_of(
        alone * jacobian + share @ whole.jacobian,
        alone * error + share @ at.error_of(whole, members @ at.noise),
    )
    return tape


class _Point:
    """A function's slopes at x, and the sizes at which the steps inside it may round."""

    def __init__(self, f: Function, x: Array, y: Array, share: float) -> None:
        self.group = np.unique_inverse(x).inverse_indices  # equal entries share a number
        self.steps = share * np.maximum(abs(x), np.median(abs(x)) / 4 or 0.25)
        self.single = slopes(f, x, y, np.diag(self.steps))
        size, self.hidden = abs(self.single.jacobian), _hidden(f, x, y)
        self.typical = size.max(0) + self.hidden  # of an output's slopes
        self.value_sizes = abs(y) + abs(x) @ size + self.hidden
        self.slope_sizes = self.typical + abs(y) / (abs(x).max() or 1) + self._sensitivity(f, x)
        self.slope_sizes += abs(self.single.bend) / self.steps[:, None] * abs(x).max()
        self.noise = 16 * FORMATS["float64"].u * self.value_sizes / self.steps[:, None]

    def _sensitivity(self, f: Function, x: Array) -> Array:
        """How each slope follows relative changes of all the entries, which shows if it cancels."""
        near = x * (1 + _STEP * np.random.default_rng(0).normal(size=x.size)[self.group])
        ahead = np.array([f(near + move) for move in np.diag(self.steps)]) - f(near)
        change: Array = abs(ahead / self.steps[:, None] - self.single.ahead)
        return np.nan_to_num(change / _STEP)

    def error_of(self, found: Slopes, noise: Array) -> Array:
        """Where several kinks meet, a sound slope need not lie between those of the two sides."""
        kinked = (found.jump > abs(found.bend) / 4) & (found.jump > 100 * noise)
        return np.asarray(found.error + kinked * (abs(found.jacobian) + self.typical))

    def spans_pole(self, f: Function, x: Array, y: Array) -> bool:
        """Whether a far shorter step is far steeper. Across a kink it is not."""
        single = self.single
        steepest = abs(single.ahead) + abs(single.ahead - single.bend)
        steepest += self.hidden + 100 * self.noise
        rough = (single.error > steepest / 100).any(1)
        moves, steps = np.diag(self.steps / 64)[rough], self.steps[rough] / 64
        rises = (abs(f(x + move) - y) for move in moves)
        return any((rise > 4 * h * s).any() for rise, h, s in zip(rises, steps, steepest[rough]))

    def ties(self) -> Array:
        """A row for each value that several entries have, which marks those."""
        return np.asarray(self.group == np.flatnonzero(np.bincount(self.group) > 1)[:, None])


def _split(flat: Array, like: list[Array]) -> list[Array]:
    pieces = np.split(flat, np.cumsum([each.size for each in like])[:-1])
    return [piece.reshape(each.shape) for piece, each in zip(pieces, like)]


def _is_narrow(near: Array, y: Array) -> bool:
    """Whether the outputs moved only to numbers that a float32 holds, and not to round ones."""
    moved = near[(near != y) & np.isfinite(near)]
    return bool((moved == moved.astype(np.float32)).all() and (moved % 2**-6).any())


def _hidden(f: Function, x: Array, y: Array) -> Array:
    """The size of what an output may be the remainder of, as log(1 + x²) is of 1 at a tiny x."""
    with suppress(Exception):  # the function may not be defined there
        ordinary = f(np.copysign(np.clip(abs(x), 0.25, 0.75), x))
        return np.reshape(np.minimum(np.nan_to_num(abs(ordinary)), 1), y.shape)
    return np.zeros(y.shape)


def slopes(f: Function, x: Array, y: Array, moves: Array) -> Slopes:
    """Along each row of `moves`, whose entries are one step or zero."""
    steps = moves.max(1, keepdims=True)

    def differences(share: float) -> tuple[Array, Array]:
        ahead, behind = (np.array([f(x + by * move) for move in moves]) for by in (share, -share))
        return (ahead - behind) / (2 * share * steps), (ahead + behind - 2 * y) / (share * steps)

    (wide, wide_bend), (narrow, narrow_bend) = differences(1), differences(1 / 2)
    # A smooth function bends half as much within half the step. At a kink it does not.
    jump = abs(2 * narrow_bend - wide_bend)
    error = abs(narrow - wide) + jump
    error += np.median(error, axis=0)  # two estimates may agree by chance
    return Slopes((4 * narrow - wide) / 3, error, wide + wide_bend / 2, wide_bend, jump)
