"""The numbers of an operation's inputs, and of its upstream gradient."""

import math

import numpy as np
from numpy.random import Generator

from backcheck.impl.dtypes import Array, rounded
from backcheck.impl.operations.description import Description, Shape
from backcheck.properties.operations.cases.recipe import Picks, Upstream, Values


def reals(rng: Generator, style: Values, shape: Shape, first: bool) -> Array:
    """Around 1 in size. The `first` input is taken for the data, and the rest for weights."""
    z, rows = rng.standard_normal(shape), (*shape[:-1], 1)[: len(shape)]
    match style:
        case Values.PEAKED if shape:
            return _peaked(z)
        case Values.UNEVEN:
            return z * 2 ** rng.uniform(-3, 2.3)
        case Values.OFFSET:
            return z + rng.uniform(-3, 3)
        case Values.FIRST_TIED if not first:
            return z * (rng.random(shape) < 0.7)
        case Values.TIED | Values.FIRST_TIED:
            return rng.choice(
                [-1.0, 0, 1] if rng.random() < 0.6 else [-3.0, -0.5, 0, 2, 3, 6], shape
            )
        case Values.FLAT if first:
            spread = 10 ** rng.uniform(-3.3, -1.7) * (rng.random(rows) < 0.8)
            return z * spread + rng.uniform(-1, 1, rows) * (rng.random() < 0.4)
        case Values.TINY if first or rng.random() < 0.3:
            return z * np.where(
                rng.random(shape) < rng.choice([0.5, 1]), 10 ** rng.uniform(-8, -4), 1
            )
        case Values.LARGE:
            return rng.uniform(-1, 1, shape)
        case Values.NEGATIVE:
            return rng.uniform(0.96, 1, shape) * (-1 if first else 1)
        case Values.APART:
            return rng.uniform(0.96, 1, shape) * (_checkered(rows) if first else 1)
        case Values.DISTANT if first:
            return 1 + z * 2 ** rng.uniform(-12, -4)
        case Values.STRATIFIED if shape:
            ranks = rng.random(shape).argsort(-1)
            return (ranks + rng.uniform(0.35, 0.65, shape)) * 4 / shape[-1] - 2
        case Values.ALTERNATING:
            return np.asarray(
                _checkered(shape) * rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1])
            )
    return z


def _peaked(z: Array) -> Array:
    """Of every three rows, one ends in its maximum and one in its minimum."""
    axis = z.ndim - 1 - int(np.argmax(z.shape[::-1]))
    moved = np.moveaxis(z, axis, -1)
    rows = moved.reshape(-1, z.shape[axis])
    for part, find in ((rows[::3], np.argmax), (rows[1::3], np.argmin)):
        at = np.arange(len(part)), find(part, axis=1)
        part[at], part[:, -1] = part[:, -1].copy(), part[at]
    return np.ascontiguousarray(np.moveaxis(rows.reshape(moved.shape), -1, axis))


def _checkered(shape: Shape) -> Array:
    return np.asarray(1 - 2 * (sum(np.indices(shape, sparse=True)) % 2))


def like(rng: Generator, example: Array, share: float) -> Array:
    """Fresh numbers with the example's spread and signs. A `share` below 1 stays near it."""
    x, z = example.astype(float), rng.standard_normal(example.shape)
    if share < 1:
        return np.asarray(x * (1 + share * np.tanh(z)))
    low, high = x.min(), x.max()
    if low == high:  # as a new norm's weight is, which hides much
        return x * np.exp(z / 2) if low else z / 2
    drawn = rng.permutation(x.ravel()).reshape(x.shape)
    moved = drawn + x.std() * z / 2 if low < 0 < high else drawn * np.exp(z / 4)
    return np.asarray(np.clip(moved, low, high))


def like_indices(rng: Generator, example: Array, picks: Picks) -> Array:
    flat = example.ravel()
    if flat.size > 2 and flat[0] == 0 and (np.diff(flat) >= 0).all():  # offsets, or positions
        return example
    if np.array_equal(np.sort(flat), np.arange(flat.size)) and picks is not Picks.REPEATED:
        return rng.permutation(flat).reshape(example.shape)
    return rng.choice(rng.choice(flat, 2) if picks is Picks.REPEATED else flat, example.shape)


def bounded(rng: Generator, z: Array, description: Description, style: Values) -> Array:
    """Brought within the description. Only ties go to its very ends."""
    (low, high), exact = description.bounds, style is Values.TIED
    if description.targets == "distribution":
        n, d = z.shape  # in 64ths, so that a row sums to 1 exactly in every dtype
        draws = 1 if exact or rng.random() < 0.4 else 64
        return rng.multinomial(draws, rng.dirichlet(np.ones(d), n)) / draws
    if math.isfinite(high - low):
        share = np.clip((z + 1) / 2, 0, 1) if exact else 0.5 + 0.48 * np.tanh(z / 1.3)
        return low + (high - low) * share
    if math.isfinite(low) or math.isfinite(high):
        inward = abs(z) + (0 if exact else 0.05)
        return low + inward if math.isfinite(low) else high - inward
    return z


def conformed(array: Array, description: Description, dtype: str) -> Array:
    """Rounded to the dtype, and within the description even so."""
    if description.targets == "signs":
        array = np.where(array < 0, -1.0, 1.0)
    if description.targets == "distribution":
        array = np.clip(array, 0, 1)
        array[:, -1] = 1 - array[:, :-1].sum(1)
    found = rounded(array, dtype)
    if description.min is None and description.max is None:
        return found
    (low, high), exact = description.bounds, found.astype(float)
    room = min(1, (high - low) / 2)
    inside = rounded(np.clip(exact, low + room, high - room), dtype)
    return np.where((exact < low) | (exact > high), inside, found)


def indices(rng: Generator, picks: Picks, shape: Shape, bound: int, ignored: int | None) -> Array:
    pool = {
        Picks.REPEATED: rng.integers(bound, size=rng.integers(1, 3)),
        Picks.ENDS: [0, bound - 1],
    }
    found = np.asarray(rng.choice(pool.get(picks, bound), shape), np.int64)  # type: ignore[call-overload]
    found.flat[rng.integers(found.size)] = bound - 1 if bound > 6 else found.flat[0]
    if ignored is not None:
        share = {Picks.SOME_IGNORED: 0.4, Picks.MOST_IGNORED: 0.95, Picks.RANDOM: 0.15}.get(
            picks, 0
        )
        found[rng.random(shape) < share] = ignored
        if (found == ignored).all():  # a mean needs one that counts
            found.flat[rng.integers(found.size)] = (ignored + 1) % bound
    return found


def mask(rng: Generator, picks: Picks, shape: Shape) -> Array:
    if picks in (Picks.ALL, Picks.NONE):
        return np.full(shape, picks is Picks.ALL)
    rows, n = (*shape[:-1], 1)[: len(shape)], shape[-1] if shape else 1
    if picks is Picks.REPEATED:
        return np.asarray((rng.random(shape) < 0.8) & (rng.random(rows) < 0.6))
    if picks is Picks.ENDS:
        return np.asarray(
            np.arange(n).reshape(shape[-1:]) <= rng.integers(max(1, n - 1), size=rows)
        )
    found = np.asarray(rng.random(shape) < (0.1 if picks is Picks.MOST_IGNORED else 0.6))
    if n > 1 and picks is not Picks.SOME_IGNORED:  # each row has both, whichever of them hides
        places = rng.integers(n, size=rows)
        np.put_along_axis(found, places, True, -1)
        np.put_along_axis(found, (places + 1) % n, False, -1)
    return found


def upstream(rng: Generator, style: Upstream, shapes: list[Shape], half: bool) -> list[Array]:
    """A single number is kept away from 0 and from 1, either of which would hide something."""
    drawn = [
        rng.standard_normal(shape)
        if math.prod(shape) > 1
        else rng.choice([-1.7, -0.6, 0.6, 1.7]) * rng.uniform(0.8, 1.2, shape)
        for shape in shapes
    ]
    if style is Upstream.SPARSE and len(shapes) > 1 and rng.random() < 0.6:
        used = rng.integers(len(shapes))
        return [g * (k == used) for k, g in enumerate(drawn)]
    return [np.asarray(_styled(rng, style, g, half)) for g in drawn]


def _styled(rng: Generator, style: Upstream, g: Array, half: bool) -> Array:
    match style:
        case Upstream.NEGATIVE:
            return -abs(g)
        case Upstream.LARGE:
            return g * (8 if half else 300)
        case Upstream.HUGE:
            return g * 2.0**18
        case Upstream.TINY:
            return g * 2.0**-27
        case Upstream.CONSTANT:
            return np.full(np.shape(g), 1.1)
        case Upstream.SPARSE:
            kept = np.array(
                rng.random(
                    np.shape(g) if rng.random() < 0.5 else (*np.shape(g)[:-1], 1)[: np.ndim(g)]
                )
                < 0.5
            )
            kept.flat[-1] = True
            return g * kept
    return g
