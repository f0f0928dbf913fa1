"""The one builder, from a recipe to a case that is valid by construction.

It works layer by layer on the pre-activations themselves: it scales them into range, and moves
each unit clear of kinks by more than the candidate's rounding could move it back.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from backcheck.impl.case import Case, Layer, count_parameters
from backcheck.impl.dtypes import Array, rounded, to_bits
from backcheck.impl.maths import FLOATS
from backcheck.impl.misuse import Misuse
from backcheck.impl.table import Bound
from backcheck.oracles.envelope import Envelope
from backcheck.oracles.matrix import affine
from backcheck.oracles.noise import Variances
from backcheck.oracles.pointwise import activate
from backcheck.oracles.uncertain import Uncertain
from backcheck.properties import values
from backcheck.properties.compare import tells
from backcheck.properties.declaration import Choice, Declaration
from backcheck.properties.kinks import clear_targets, clear_units, kink_points, margin, put_on_kinks
from backcheck.properties.ranges import (
    EXTREME,
    LARGE_VALUES,
    ORDINARY,
    Scope,
    in_range,
    is_softmax,
    q_limits,
)
from backcheck.properties.targets import draw_targets

LARGE = 2_000_000  # parameters times samples, past which a case is costly

_LEVELS = dict.fromkeys(["large", "apart", "scaled"], LARGE_VALUES) | {"extreme": EXTREME}
_PARAMS = {"leaky_relu": (0.05, 0.6), "elu": (0.3, 2.5), "huber": (0.3, 2.5)}


@dataclass(frozen=True)
class Recipe:
    sizes: tuple[int, ...]
    samples: int
    activations: tuple[Choice, ...]
    loss: Choice
    seed: tuple[int, ...]
    # plain, wide, saturated, far (large inputs and residuals), close (small residuals), initial
    # (zero biases, whole targets), zeros (among the inputs, and a sample twice), kinks (units on
    # and next to them), equal (weights), labels (the first and last classes); calm and positive if
    # those cannot be judged. Beyond ordinary values: large (pre-activations), apart (a softmax's
    # rows), scaled (large and tiny inputs and weights), extreme.
    style: str = "plain"
    soft: bool = False  # targets
    data: tuple[int, ...] | None = None  # the seed of a case whose inputs this one shares

    @property
    def work(self) -> int:
        return count_parameters(self.sizes) * self.samples

    @property
    def level(self) -> int:
        return _LEVELS.get(self.style, ORDINARY)


def fitted(recipe: Recipe, declaration: Declaration) -> Recipe:
    """The recipe with the nearest sizes that the declaration and its own functions allow."""
    T = len(recipe.activations)
    least = [1, *(f.least_units for f in recipe.activations)]
    least[T] = declaration.least_outputs(recipe.activations[-1], recipe.loss)
    sizes = (declaration.span(k, T).fit(max(n, least[k])) for k, n in enumerate(recipe.sizes))
    return replace(recipe, sizes=tuple(sizes), samples=declaration.batch.fit(recipe.samples))


def build(recipe: Recipe, declaration: Declaration) -> Envelope | None:
    """A case, in its envelope, whose gradient can be told from zero. None if none is in range."""
    best, best_layers = None, -1
    for attempt in _attempts(recipe, declaration):
        if best and attempt.level < recipe.level:  # an overflow shows even if no gradient does
            break
        try:
            case = _case(attempt, declaration)
        except Misuse:  # a number overflowed, or a user's formula is not defined there
            continue
        envelope = Envelope(case, declaration.precision)
        if not in_range(envelope, declaration.scope(attempt.level)):
            continue
        if tells(envelope, 1):
            return envelope
        layers = sum(tells(envelope, k) for k in range(2, len(case.layers) + 1))
        if layers > best_layers:
            best, best_layers = envelope, layers
        if layers and (recipe.level or recipe.work > LARGE):
            break
    return best


def _attempts(recipe: Recipe, declaration: Declaration) -> Iterator[Recipe]:
    yield recipe
    gentle = "positive" if recipe.loss.name in declaration.define else "calm"
    styles = [*[recipe.style] * (7 if recipe.level else 3), "plain", gentle, "plain", gentle]
    for n, style in enumerate(styles * 2):
        recipe = replace(recipe, style=style, seed=(*recipe.seed, n))
        if n == len(styles):
            few = tuple(min(size, 3) for size in recipe.sizes)
            recipe = fitted(replace(recipe, sizes=few, samples=1), declaration)
        yield recipe


@np.errstate(all="ignore")
def _case(recipe: Recipe, declaration: Declaration) -> Case:
    rng, dtype = np.random.default_rng(recipe.seed), declaration.precision.dtype
    scope = declaration.scope(recipe.level)
    x = _inputs(np.random.default_rng(recipe.data) if recipe.data else rng, recipe, scope)
    if recipe.style == "initial":
        declaration = replace(declaration, bias=False)
    r, layers = Uncertain(Variances(declaration.precision), x.astype(float)), []
    drawn = {f: _param(rng, f) for f in recipe.activations}
    L = Bound(recipe.loss.function, FLOATS, _param(rng, recipe.loss))
    on_kink = None
    for k, choice in enumerate(recipe.activations, 1):
        f = Bound(choice.function, FLOATS, drawn[choice])
        if not declaration.same_activation:
            drawn[choice] = _param(rng, choice)
        layer, q = _layer(rng, recipe, declaration, k, f, r)
        if recipe.style == "kinks":
            last = k == len(recipe.activations)
            on_kink = put_on_kinks(rng, layer, f, L if last else None, declaration)
            q = affine(r, layer)
        layers.append(layer)
        r = activate(f, q).value
    if not np.isfinite(r.value).all():
        raise Misuse("the outputs are not finite")
    y = draw_targets(rng, L, r.value, recipe.style, recipe.soft, declaration, scope)
    if L.function.kinks and not declaration.one_hot:
        y = clear_targets(L, r.value, margin(r), y, dtype)
    if on_kink is not None and not declaration.one_hot:
        y[:, 0] = on_kink
    if recipe.style == "zeros" and len(y) > 2:
        y[-1] = y[0]
    return Case(
        layers,
        recipe.loss.name,
        x,
        y,
        L.p,
        dtype,
        declaration.reduction,
        l2=round(rng.uniform(0.05, 0.9), 2) if declaration.l2 and rng.random() < 0.6 else 0.0,
        learning_rate=declaration.rates and _rate(rng, *declaration.rates),
        define=declaration.define,
    )


def _inputs(rng: np.random.Generator, recipe: Recipe, scope: Scope) -> Array:
    shape = (recipe.samples, recipe.sizes[0])
    x = rng.normal(size=shape)
    x += np.copysign(0.1, x)  # an input near 0 shows nothing of its weights' gradient
    if recipe.style == "zeros" and x.size > 1:
        x.flat[rng.permutation(x.size)[: max(1, x.size // 3)]] = 0
        if len(x) > 2:
            x[-1] = x[0]
    if recipe.style == "far":  # such as pixels that were never scaled
        x *= rng.uniform(0.3, 1) * scope.limit / abs(x).max()
    if recipe.style == "scaled":
        x = values.scaled_inputs(rng, x, scope)
    x /= max(1, abs(x).max() / (values.NEAR * scope.limit))
    x = np.full(shape, x[0, 0]) if recipe.style == "equal" else x
    return rounded(x, scope.precision.dtype)


def _param(rng: np.random.Generator, choice: Choice) -> float | None:
    if choice.param is not None or choice.name not in _PARAMS:
        return choice.param
    return round(float(rng.uniform(*_PARAMS[choice.name])), 2)


def _rate(rng: np.random.Generator, low: float, high: float) -> float:
    """Large, since a small step drowns in rounding; and short, so that any float holds it."""
    rate = float(to_bits(min(high, max(1, 2 * low)) * rng.uniform(0.4, 0.9), 4))
    return min(max(rate, low), high)


def _layer(
    rng: np.random.Generator,
    recipe: Recipe,
    declaration: Declaration,
    k: int,
    f: Bound,
    r: Uncertain,
) -> tuple[Layer, Uncertain]:
    w, b = _parameters(rng, recipe, declaration, k, f, r.value)
    dtype = declaration.precision.dtype
    layer = Layer(rounded(w, dtype), rounded(b, dtype), f.function.name, f.p)
    del w  # the layer has its own copy, and this one may be most of the memory in use
    for _ in range(5):
        pre_activation, stuck = clear_units(rng, layer, f, r, declaration)
        if not len(stuck) or not declaration.bias:
            return layer, pre_activation
        layer.weights[stuck] /= 2  # gathers a unit's samples, until they fit between two kinks
    return layer, affine(r, layer)


def _parameters(
    rng: np.random.Generator, recipe: Recipe, declaration: Declaration, k: int, f: Bound, r: Array
) -> tuple[Array, Array]:
    n, name, style = recipe.sizes[k], f.function.name, recipe.style
    loss = recipe.loss.name if k == len(recipe.activations) else None
    scope, saturated = declaration.scope(recipe.level), style in ("saturated", "large", "extreme")
    low, high = q_limits(name, loss, n, scope if saturated else declaration.scope())
    most = values.NEAR * scope.limit
    low, high = max(low, -most), min(high, most)

    storage = np.float64 if declaration.precision.dtype == "float64" else np.float32
    w: Array = rng.standard_normal((n, recipe.sizes[k - 1]), storage)
    b = rng.normal(0, 0.5, n) * declaration.bias
    if style == "equal":
        w[:], b[:] = abs(w[0, 0]) + 0.1, b[0]
    if style == "scaled":
        values.scale_weights(rng, w, r, scope)
    raw = r.astype(w.dtype) @ w.T
    spread = max([2.5 if style == "wide" else 1, *(0.6 * abs(z) for z in kink_points(f))])
    gain = np.full(n, min(spread / np.sqrt(np.mean(raw * raw)), 6 / w.shape[1] ** 0.5))
    if style == "scaled":
        gain[:] = 1
        if not (loss or f.function.coupled) and declaration.bias and n > 2:
            b[0] = values.faint_point(f, low, scope)
            gain[0] = min(abs(b[0]), 1) / 8 / max(1, abs(raw[:, 0]).max())
    if saturated:
        stretch = max(6, 1.2 * scope.largest / declaration.scope().exp_limit) if scope.level else 6
        units, levels = _saturate(rng, n, low, high, stretch, loss is not None)
        if scope.level and is_softmax(name, loss) and len(levels) > 2:
            levels[-1] = levels.max() - 1  # a softmax with one clear winner has no gradient
        if declaration.bias:
            b[units], gain[units] = levels, gain[units] / 3
        else:
            gain[units] = np.clip(levels / raw[0, units], -abs(low), abs(low))
    if loss == "cosine" and declaration.bias:  # one output stays well away from 0
        b[0] = 0.7 - (raw[:, 0] * gain[0]).min()

    q = raw * gain + b
    heaviest = np.maximum(np.maximum(w.max(axis=1), -w.min(axis=1)) * abs(gain), abs(b))
    overshoot = np.max([q.max(axis=0) / high, q.min(axis=0) / low, heaviest / most], axis=0)
    fit = 1 / np.maximum(1, overshoot)
    w *= (gain * fit)[:, None]
    b *= fit
    if style == "apart" and is_softmax(name, loss):
        room = most - max(abs(q * fit).max(), abs(w).max(), abs(b).max())
        shared_weights, shared_bias = values.row_shift(rng, r, room, declaration.bias)
        w, b = w + shared_weights, b + shared_bias
    return w, b


def _saturate(
    rng: np.random.Generator, n: int, low: float, high: float, stretch: float, last: bool
) -> tuple[Array, Array]:
    """Some units and their levels: one at each end of the range, and others down to 1 / stretch.

    A guard that sets in too early is wrong only for a while, so the levels leave no wide gap.
    """
    count = min(n if last else n - 1, max(3 - (n < 4), n * 5 // 6))
    ends = rng.permutation([low, high]) * rng.uniform(0.93, 1)
    rungs = stretch ** -((np.arange(n) // 2 + rng.random()) / max(1, (count - 1) // 2))
    between = np.resize(rng.permutation([low, high]), n) * rungs * 0.9
    return rng.permutation(n)[:count], np.concatenate([ends, between])[:count]
