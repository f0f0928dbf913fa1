"""A layer's weights and biases in each style, and inputs of many sizes."""

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.table import Bound
from backcheck.properties.networks.cases.kinks import kink_points
from backcheck.properties.networks.cases.ranges import Scope, faintest, is_softmax, q_limits
from backcheck.properties.networks.cases.recipe import Recipe, Style
from backcheck.properties.networks.declaration import Declaration

NEAR = 0.97  # of a limit, which leaves room for rounding to the dtype


def parameters(
    rng: np.random.Generator, recipe: Recipe, declaration: Declaration, k: int, f: Bound, r: Array
) -> tuple[Array, Array]:
    n, style = recipe.sizes[k], recipe.style
    loss = recipe.loss.function if k == len(recipe.activations) else None
    scope, saturated = declaration.scope(recipe.level), style.saturates
    low, high = q_limits(f.function, loss, n, scope if saturated else declaration.scope())
    most = NEAR * scope.limit
    low, high = max(low, -most), min(high, most)

    storage = np.float64 if declaration.precision.dtype == "float64" else np.float32
    w: Array = rng.standard_normal((n, recipe.sizes[k - 1]), storage)
    b = rng.normal(0, 0.5, n) * (1 if declaration.bias else 0)
    if style is Style.EQUAL:
        w[:], b[:] = abs(w[0, 0]) + 0.1, b[0]
    if style is Style.SCALED:
        _scale_weights(rng, w, r, scope)
    raw = r.astype(w.dtype) @ w.T
    spread = max([2.5 if style is Style.WIDE else 1, *(0.6 * abs(z) for z in kink_points(f))])
    gain = np.full(n, min(spread / np.sqrt(np.mean(raw * raw)), 6 / w.shape[1] ** 0.5))
    if style is Style.SCALED:
        gain[:] = 1
        if not (loss or f.function.coupled) and declaration.bias and n > 2:
            b[0] = _faint_point(f, low, scope)
            gain[0] = min(abs(b[0]), 1) / 8 / max(1, abs(raw[:, 0]).max())
    if saturated:
        stretch = max(6, 1.2 * scope.largest / declaration.scope().exp_limit) if scope.level else 6
        units, levels = _saturate(rng, n, low, high, stretch, loss is not None)
        if scope.level and is_softmax(f.function, loss) and len(levels) > 2:
            levels[-1] = levels.max() - 1  # a softmax with one clear winner has no gradient
        if declaration.bias:
            b[units], gain[units] = levels, gain[units] / 3
        else:
            gain[units] = np.clip(levels / raw[0, units], -abs(low), abs(low))
    if loss and loss.normalises and declaration.bias:  # one output stays well away from 0
        b[0] = 0.7 - (raw[:, 0] * gain[0]).min()

    q = raw * gain + b
    heaviest = np.maximum(np.maximum(w.max(axis=1), -w.min(axis=1)) * abs(gain), abs(b))
    overshoot = np.max([q.max(axis=0) / high, q.min(axis=0) / low, heaviest / most], axis=0)
    fit = 1 / np.maximum(1, overshoot)
    if style is Style.FAINT and loss:
        fit *= faintest(f.function, loss, scope.precision)
    w *= (gain * fit)[:, None]
    b *= fit
    if style is Style.APART and is_softmax(f.function, loss):
        room = most - max(abs(q * fit).max(), abs(w).max(), abs(b).max())
        shared_weights, shared_bias = _row_shift(rng, r, room, declaration.bias)
        w, b = w + shared_weights, b + shared_bias
    return w, b


def _saturate(
    rng: np.random.Generator, n: int, low: float, high: float, stretch: float, last: bool
) -> tuple[Array, Array]:
    """Some units and their levels: one at each end of the range, and others down to 1 / stretch.

    A guard that sets in too early is wrong only for a while, so the levels leave no wide gap.
    """
    count = min(n if last else n - 1, max(2 if n < 4 else 3, n * 5 // 6))
    ends = rng.permutation([low, high]) * rng.uniform(0.93, 1)
    rungs = stretch ** -((np.arange(n) // 2 + rng.random()) / max(1, (count - 1) // 2))
    between = np.resize(rng.permutation([low, high]), n) * rungs * 0.9
    return rng.permutation(n)[:count], np.concatenate([ends, between])[:count]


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


def _scale_weights(rng: np.random.Generator, w: Array, r: Array, scope: Scope) -> None:
    """Large where the layer's input is small, small where it is large, and one column tiny."""
    size = abs(r).max(axis=0)
    w /= np.where(size < 0.1 / scope.largest, 1, size) * len(size) ** 0.5
    heaviest = np.unravel_index(abs(w).argmax(), w.shape)
    if size[heaviest[1]] * scope.largest < 4:
        w[heaviest] = np.copysign(scope.largest, w[heaviest])
    np.clip(w, -NEAR * scope.largest, NEAR * scope.largest, out=w)
    if len(size) > 2:
        w[:, size.argmax() if rng.random() < 0.2 else np.argsort(size)[-2]] *= tiny(rng, scope)


def _faint_point(f: Bound, low: float, scope: Scope) -> float:
    """An argument at which the activation is small, so that a large weight may follow it."""
    z = np.geomspace(0.04 if f.function.kinks else 1e-3, -low, 40)
    z = np.concatenate([z, -z])
    return float(z[np.nanargmin(abs(np.log(abs(f(z)) * scope.largest / 2)))])


def _row_shift(rng: np.random.Generator, r: Array, room: float, bias: bool) -> tuple[Array, float]:
    """Weights and a bias to add to every unit, which move the samples' rows to −room and +room."""
    direction = np.sign(r[0] - r[-1]) if len(r) > 1 else np.sign(r[0])
    along, side = r @ direction, rng.choice([-1, 1])
    if not bias:
        return side * direction * room / max(1, abs(along).max()), 0.0
    slope = 2 * room / max(2, np.ptp(along)) if len(r) > 1 else 0
    shift = side * room - slope * (along.max() if side > 0 else along.min())
    fit = room / max(room, abs(shift))
    return fit * slope * direction, fit * shift
