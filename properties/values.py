"""Inputs and layers with large and tiny numbers, for the styles that test a candidate's range."""

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.table import Bound
from backcheck.properties.ranges import Scope

NEAR = 0.97  # of a limit, which leaves room for rounding to the dtype


def tiny(rng: np.random.Generator, scope: Scope) -> float:
    """Below any likely threshold, yet a product of two is still a normal number."""
    if scope.precision.half:
        return 8e-5
    return float(scope.precision.narrowest.tiny ** rng.uniform(0.3, 0.4)) + 1e-30


def scaled_inputs(rng: np.random.Generator, x: Array, scope: Scope) -> Array:
    """Each column is large, small enough to need a large weight, tiny or ordinary."""
    x = np.copysign(rng.uniform(0.8, 1, x.shape), x)
    least = tiny(rng, scope)
    if rng.random() < 0.2:
        return x * least
    scales = [NEAR * scope.largest, 1 / scope.largest, least, max(least, 1e-5), 1]
    scaled: Array = x * np.resize(rng.permutation(scales), x.shape[1])
    return scaled


def scale_weights(rng: np.random.Generator, w: Array, r: Array, scope: Scope) -> None:
    """Large where the layer's input is small, small where it is large, and one column tiny."""
    size = abs(r).max(axis=0)
    w /= np.where(size < 0.1 / scope.largest, 1, size) * len(size) ** 0.5
    heaviest = np.unravel_index(abs(w).argmax(), w.shape)
    if size[heaviest[1]] * scope.largest < 4:
        w[heaviest] = np.copysign(scope.largest, w[heaviest])
    np.clip(w, -NEAR * scope.largest, NEAR * scope.largest, out=w)
    if len(size) > 2:
        w[:, size.argmax() if rng.random() < 0.2 else np.argsort(size)[-2]] *= tiny(rng, scope)


def faint_point(f: Bound, low: float, scope: Scope) -> float:
    """An argument at which the activation is small, so that a large weight may follow it."""
    z = np.geomspace(0.04 if f.function.kinks else 1e-3, -low, 40)
    z = np.concatenate([z, -z])
    return float(z[np.nanargmin(abs(np.log(abs(f(z)) * scope.largest / 2)))])


def row_shift(rng: np.random.Generator, r: Array, room: float, bias: bool) -> tuple[Array, float]:
    """Weights and a bias to add to every unit, which move the samples' rows to −room and +room."""
    direction = np.sign(r[0] - r[-1]) if len(r) > 1 else np.sign(r[0])
    along, side = r @ direction, rng.choice([-1, 1])
    if not bias:
        return side * direction * room / max(1, abs(along).max()), 0.0
    slope = 2 * room / max(2, np.ptp(along)) * (len(r) > 1)
    shift = side * room - slope * (along.max() if side > 0 else along.min())
    fit = room / max(room, abs(shift))
    return fit * slope * direction, fit * shift
