"""A tape for a function that cannot be traced: its Jacobian, by finite differences in float64."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.impl.operations.case import OperationCase
from backcheck.oracles.recorders.common import Untraceable
from backcheck.oracles.tape.step import Tape, constant, join, variable

MAX_JACOBIAN = 4_000_000  # entries
_STEP = 2.0**-12  # as a share of the number that is moved
_UNSEEN = 4  # roundings, in steps that nothing is known of


class TooLarge(Untraceable):
    """A smaller case could be differenced."""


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

    if ((near := f(x * (1 + _STEP / 3))) == near.astype(np.float32)).all() and (near % 2**-6).any():
        raise Untraceable("it works in float32 or less, even on float64")
    # A step reaches past the dtype's rounding, so as to meet any kink that rounding could cross.
    jacobian, curvature, error = slopes(f, x, y, max(_STEP, 8 * FORMATS[case.dtype].u))
    size = abs(jacobian)
    unseen = size.max(0) + abs(y) / (abs(x).max() or 1) + curvature * abs(x).max()
    matrix = constant(jacobian, (_UNSEEN * (size + unseen), error))
    values = constant(y, (_UNSEEN * (abs(y) + np.mean(abs(y)) + abs(x) @ size), 0))

    tape = Tape({name: variable(name, a, name in wanted) for name, a in case.reals.items()}, [])
    point = join([tape.inputs[name].reshape(-1) for name in names])
    flat = values + (point - point.stopped()) @ matrix
    tape.outputs, tape.estimated = list(map(flat.take, _split(flat.positions(), outputs))), True
    return tape


def _split(flat: Array, like: list[Array]) -> list[Array]:
    pieces = np.split(flat, np.cumsum([each.size for each in like])[:-1])
    return [piece.reshape(each.shape) for piece, each in zip(pieces, like)]


def slopes(
    f: Callable[[Array], Array], x: Array, y: Array, share: float
) -> tuple[Array, Array, Array]:
    """With the size of the second derivatives and of the error. Each has a row for each of x."""
    steps = share * np.maximum(abs(x), np.median(abs(x)) / 4 or 0.25)

    def differences(h: Array) -> tuple[Array, Array]:
        ahead, behind = (np.array([f(x + move) for move in np.diag(each)]) for each in (h, -h))
        return (ahead - behind) / (2 * h[:, None]), (ahead + behind - 2 * y) / h[:, None]

    (wide, wide_bend), (narrow, narrow_bend) = differences(steps), differences(steps / 2)
    jacobian = (4 * narrow - wide) / 3
    # A smooth function bends half as much within half the step. At a kink it does not.
    error = abs(narrow - wide) + abs(2 * narrow_bend - wide_bend)
    error += np.median(error, axis=0)  # two estimates may agree by chance
    error += 16 * FORMATS["float64"].u * (abs(y) + abs(x) @ abs(jacobian)) / steps[:, None]
    return jacobian, abs(wide_bend) / steps[:, None], error
