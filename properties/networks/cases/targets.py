"""Targets that suit a loss."""

import numpy as np

from backcheck.impl.dtypes import FORMATS, Array
from backcheck.impl.table import Bound
from backcheck.properties.networks.cases.ranges import Scope, has_exponential_residual
from backcheck.properties.networks.cases.recipe import Style
from backcheck.properties.networks.declaration import Declaration

_GRAIN = 128  # soft targets are multiples of 1/128, which sum exactly in every dtype


def one_hot(classes: Array, n: int, kind: str) -> Array:
    """With one output there is no row to be hot in, and the class is the target itself."""
    hot = classes[:, None] == (np.arange(n) if n > 1 else 1)
    certain = n == 1 and kind == "distribution"
    return np.where(hot | certain, 1.0, -1.0 if kind == "signs" else 0.0)


def draw_targets(
    rng: np.random.Generator,
    L: Bound,
    a: Array,
    style: Style,
    soft: bool,
    declaration: Declaration,
    scope: Scope,
) -> Array:
    kind, (samples, n), precision = L.function.targets, a.shape, scope.precision
    confidently_wrong = style.saturates
    if declaration.one_hot or (kind == "distribution" and not soft):
        classes = rng.integers(max(n, 2), size=(samples,))
        if confidently_wrong:
            classes[0] = a[0].argmin()
        if style is Style.LABELS:
            classes[-1], classes[0] = 0, max(n, 2) - 1
        return one_hot(classes, n, kind)
    if kind == "distribution":
        y: Array = rng.multinomial(_GRAIN, rng.dirichlet(np.ones(n), samples)) / _GRAIN
        if confidently_wrong:
            y[0] = np.roll(y[0], a[0].argmin() - y[0].argmax())
        return y
    if kind == "signs":
        return rng.choice([-1.0, 1.0], a.shape)
    if kind == "unit":
        y = rng.random(a.shape) if soft else rng.integers(2, size=a.shape).astype(float)
        if confidently_wrong and not soft:
            y[0] = a[0] < (0.5 if L.function.logarithmic else 0)
        return y
    far = 1.0
    flushes = style is Style.SCALED and precision.half  # a tiny gradient, unless y is far off
    if style is Style.FAR or flushes:
        far = 12.0 if precision.half else 10 ** rng.uniform(1.2, 3.3)
    elif style is Style.SCALED and soft:  # with large weights, these give the largest deltas
        far = scope.largest
    if declaration.bounded:
        far = min(far, scope.largest / 8)
    if kind == "counts":
        y = far * (rng.uniform(0, 4, a.shape) if soft else rng.poisson(1.5, a.shape))
        if confidently_wrong:
            y.flat[a.argmin()] = 2
        if style is Style.ZEROS:
            y[:, ::2] = 0
        return y
    if style is Style.POSITIVE:  # the likeliest domain of a formula that is not defined everywhere
        return rng.uniform(0.1, 0.9, a.shape)
    y = rng.normal(size=a.shape)
    if kind == "non_zero":
        return y + np.copysign(0.25, y)
    if style is Style.INITIAL:  # class labels, as 0 and 1 or as −1 and 1
        y = np.where(y > 0, 1.0, rng.choice([0.0, -1.0]))
    elif style is Style.CLOSE:  # nearly converged, yet well above rounding
        y = a + y * min(
            0.25,
            max(10 ** rng.uniform(-6, -2), 2000 * max(precision.u, FORMATS[precision.dtype].u)),
        )
    else:
        y = a + y / 4 if style is Style.CALM else y * far
    if style is Style.ZEROS:
        y[:, ::2] = 0
    if not has_exponential_residual(L.function):
        return y
    limit = scope.exp_limit * 0.95
    if style is Style.LARGE:
        y = a + np.copysign(limit / 2 ** rng.integers(3, size=a.shape), y)
        y[0, :2] = (a[0, :2] + rng.permutation([-limit, limit]))[:n]
    return np.clip(y, a - limit, a + limit)


def refitted(y: Array, kind: str, labels: bool) -> Array:
    """The nearest valid targets, after the outputs or the loss have changed."""
    y = y.astype(float)
    if labels:
        return one_hot(y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0] > 0, y.shape[1], kind)
    if kind == "distribution":
        y = np.clip(y, 0, 1) / np.maximum(1, abs(y).sum(axis=1, keepdims=True))
        shares: Array = np.floor(y * _GRAIN) / _GRAIN
        shares[np.arange(len(y)), shares.argmax(axis=1)] += 1 - shares.sum(axis=1)
        return shares
    valid: dict[str, Array] = {
        "signs": np.where(y > 0, 1.0, -1.0),
        "unit": np.clip(y, 0, 1),
        "counts": abs(y),
        "non_zero": np.where(y.any(axis=1, keepdims=True), y, 1.0),
    }
    return valid.get(kind, y)
