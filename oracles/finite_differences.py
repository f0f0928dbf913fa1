"""Gradients from values of the loss alone: central differences, extrapolated twice."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.impl.maths import FLOATS
from backcheck.impl.network.case import Case
from backcheck.impl.network.fused import FUSED
from backcheck.impl.result import Result
from backcheck.impl.table import Bound

STEPS = 2.0**-13 * np.array([4, 2, 1, -4, -2, -1])
MAX_WORK = 2e7  # numbers in the stack of nudged networks
_ROUNDING = 16 * FORMATS["float64"].u


class Abstain(Exception):
    """An oracle cannot judge this case, and will not guess."""


class Estimate(NamedTuple):
    result: Result
    error: Result  # the size of each entry's error
    deltas: list[Array]  # ∂l/∂q of the reduced loss, one matrix a layer
    delta_errors: list[Array]


class _Pass(NamedTuple):
    loss: Array
    outputs: Array
    sides: list[Array]  # of every kink, for each unit
    size: Array  # of the numbers that the loss was rounded among


@np.errstate(all="ignore")
def finite_differences(case: Case) -> Estimate:
    T, samples = len(case.layers), len(case.x)
    arrays = [case.x, *(each.weights for each in case.layers)]
    arrays += [each.biases[None] for each in case.layers]
    arrays += [np.zeros((samples, n)) for n in case.sizes[1:]]  # added to q, to give the deltas
    point = np.concatenate([each.ravel() for each in arrays]).astype(float)
    if len(STEPS) * len(point) ** 2 > MAX_WORK:
        raise Abstain("the network is too large to nudge every number")
    ends = np.cumsum([each.size for each in arrays])[:-1]

    def split(flat: Array) -> list[Array]:
        pieces = zip(np.split(flat, ends, axis=-1), arrays)
        return [piece.reshape(*flat.shape[:-1], *each.shape) for piece, each in pieces]

    # A step in a weight moves q by the step times the input, so large inputs get small steps.
    steps = STEPS / 2 ** np.ceil(np.log2(max(1, float(abs(case.x).max()) / 4)))
    centre, gradient, error = _differentiate(lambda flat: _forward(case, split(flat)), point, steps)

    def result(parts: list[Array], loss: float, outputs: Array) -> Result:
        biases = [each[0] for each in parts[T + 1 : 2 * T + 1]]
        return Result(parts[1 : T + 1], biases, loss, outputs, parts[0])

    slopes, errors = split(gradient), split(error)
    return Estimate(
        result(slopes, float(centre.loss), centre.outputs),
        result(errors, 0.0, 0 * centre.outputs),
        slopes[-T:],
        errors[-T:],
    )


def _differentiate(
    run: Callable[[Array], _Pass], point: Array, steps: Array
) -> tuple[_Pass, Array, Array]:
    centre, nudged = run(point), run(point + steps[:, None, None] * np.eye(len(point)))
    if any(
        (moved != side).any() or not side.all() for side, moved in zip(centre.sides, nudged.sides)
    ):
        raise Abstain("a step crosses a kink")
    central = (nudged.loss[:3] - nudged.loss[3:]) / (2 * steps[:3, None])
    once = (4 * central[1:] - central[:-1]) / 3
    twice = (16 * once[1] - once[0]) / 15
    rounding = _ROUNDING * (centre.size + abs(twice) @ abs(point)) / steps[2]
    # The two extrapolations can agree by chance, so the correction itself counts a little too.
    error = 2 * abs(once[1] - once[0]) + abs(central[2] - central[1]) / 1000 + 2 * rounding
    if not error.max() < 1e-4 * max(1, abs(twice).max()):
        raise Abstain("the steps do not agree")
    return centre, twice, error


def _forward(case: Case, arrays: list[Array]) -> _Pass:
    """The loss of a stack of networks."""
    (activations, L), T, y = case.functions(), len(case.layers), case.y.astype(float)
    r, weights, biases = arrays[0], arrays[1 : T + 1], arrays[T + 1 : 2 * T + 1]
    tests = []
    for f, w, b, offset in zip(activations, weights, biases, arrays[-T:]):
        q = r @ w.swapaxes(-1, -2) + b + offset
        r = f(q)
        # Where the curvature jumps, extrapolation is as unsound as at a kink.
        tests += f.kinks(q) + f.joins(q)
    tests += L.kinks(r, y) + L.joins(r, y)
    fused = FUSED.get((case.layers[-1].activation, case.loss))
    terms = Bound(fused, FLOATS)(q, y) if fused else L(r, y)
    penalty = case.l2 / 2 * sum((w * w).sum(axis=(-1, -2)) for w in weights)
    loss, size = (
        each.sum(axis=(-1, -2)) / case.divisor + penalty for each in (terms, abs(terms) + 1)
    )
    return _Pass(loss, r, [np.sign(test) for test in tests], size)
