"""Keeping a case's units and targets clear of kinks, or putting them there on purpose."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array, rounded
from backcheck.impl.network.case import Layer
from backcheck.impl.table import Bound
from backcheck.oracles.network.matrix import affine
from backcheck.oracles.network.pointwise import near_kink
from backcheck.oracles.rounding.precision import Precision
from backcheck.oracles.rounding.uncertain import Uncertain
from backcheck.properties.networks.cases.ranges import is_softmax
from backcheck.properties.networks.declaration import Declaration

_LEAST_MARGIN = 0.01  # leaves finite differences room for their steps
_GRID = np.arange(-128, 129) / 8
_TIE = 1.25  # above most logits, and within every dtype's range


def kink_points(f: Bound) -> Sequence[float]:
    """Where the activation has kinks, to the nearest eighth."""
    found: set[float] = set()
    for test in f.kinks(_GRID):
        found.update(_GRID[:-1][(test[:-1] == 0) | (test[:-1] * test[1:] < 0)])
    return sorted(found)[:4]


def margin(z: Uncertain) -> Array:
    room: Array = 2 * z.reach() + _LEAST_MARGIN
    return room


def clear_units(
    rng: np.random.Generator, layer: Layer, f: Bound, r: Uncertain, declaration: Declaration
) -> tuple[Uncertain, Array]:
    """Shift each unit that is too near a kink, or redraw it if it has no bias.

    Gives the new q, and the units that are still too near.
    """
    q, dtype = affine(r, layer), declaration.precision.dtype
    if not f.function.kinks:
        return q, np.arange(0)
    room = margin(q)
    near = np.flatnonzero(near_kink(f, q.value, room).any(axis=0))
    if not len(near):
        return q, near
    shift = np.copysign(np.median(room), rng.random(len(layer.biases)) - 0.5)
    for _ in range(40):
        if declaration.bias:
            tried = rounded(layer.biases[near] + shift[near], dtype)
            moved = q.value[:, near] - layer.biases[near] + tried
        else:
            tried = rounded(
                rng.permuted(layer.weights[near], axis=1) * rng.uniform(0.6, 1.4), dtype
            )
            tried *= rng.choice([-1, 1], tried.shape).astype(tried.dtype)
            moved = r.value @ tried.T
        clear = ~near_kink(f, moved, room[:, near]).any(axis=0)
        (layer.biases if declaration.bias else layer.weights)[near[clear]] = tried[clear]
        near, shift = near[~clear], shift * -1.25
        if not len(near) or abs(shift[0]) > 12:
            break
    return affine(r, layer), near


def clear_targets(L: Bound, a: Array, room: Array, y: Array, dtype: str) -> Array:
    for _ in range(4):
        near = near_kink(L, a, room, rounded(y, dtype).astype(float))
        if not near.any():
            break
        y = np.where(near, -y if L.function.targets == "signs" else y + 0.25 + 2 * room, y)
    return y


def put_on_kinks(
    rng: np.random.Generator, layer: Layer, f: Bound, L: Bound | None, declaration: Declaration
) -> float | None:
    """Give units no weights, so that q is exactly the bias: a kink, just beside one, or else 0.

    If the loss has a kink, the first output goes there. Gives the target that puts it there.
    """
    kinks = list(rng.permutation(kink_points(f)))
    beside = [z + side * _hair(z, declaration.precision) for z in kinks for side in (1, -1)]
    if f.function.exact_near_zero:
        beside.append(
            max(
                1e-30, 4 * declaration.precision.narrowest.tiny, 64 * declaration.precision.absolute
            )
        )
    points = [*kinks, *rng.permutation(beside)] or [0.0]
    if is_softmax(f.function, L.function if L else None):
        points = [_TIE, _TIE]
    points = points if declaration.bias else [0.0]
    z, target = _kink_of_loss(f, L, declaration.bias) if L else (None, None)
    points = points if z is None else [z, *points]
    count = min(len(points), len(layer.biases) - 1)
    layer.weights[:count] = 0
    layer.biases[:count] = rounded(points[:count], declaration.precision.dtype)
    return target if count else None


def _hair(z: float, precision: Precision) -> float:
    """So far from a kink, code that reads the side from its rounded output still gets it right."""
    u = max(precision.u, FORMATS[precision.dtype].u)
    return max(1e-7, 64 * u) * (1 + abs(z)) + 16 * precision.activation_error


def _kink_of_loss(f: Bound, L: Bound, bias: bool) -> tuple[float | None, float | None]:
    """A pre-activation and a target at which the loss changes its formula, or else is least."""
    if f.function.coupled:
        return None, None
    if L.function.targets == "any" and not L.function.kinks:
        return 0.0, float(f(np.float64(0)) - (L.p or 0))
    for z, y in product([1.0, 0.0] if bias else [0.0], [1.0, -1.0, 0.0, 0.5]):
        suits = L.function.targets == "any" or abs(y) == 1
        if suits and any(test == 0 for test in L.kinks(f(np.float64(z)), np.float64(y))):
            return z, y
    return None, None
