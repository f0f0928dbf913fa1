"""The one builder, from a recipe to a case that is valid by construction.

It works layer by layer on the pre-activations themselves: it scales them into range, and moves
each unit clear of kinks by more than the candidate's rounding could move it back.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backcheck.impl.dtypes import Array, rounded, to_bits
from backcheck.impl.maths import FLOATS
from backcheck.impl.network.case import Case, Layer
from backcheck.impl.reading.misuse import Misuse
from backcheck.impl.table import Bound
from backcheck.oracles.network.envelope import NetworkEnvelope
from backcheck.oracles.network.matrix import affine
from backcheck.oracles.network.pointwise import activate
from backcheck.oracles.rounding.noise import Variances
from backcheck.oracles.rounding.uncertain import Uncertain
from backcheck.properties.engine.family import COSTLY
from backcheck.properties.networks.cases import values
from backcheck.properties.networks.cases.kinks import (
    clear_targets,
    clear_units,
    margin,
    put_on_kinks,
)
from backcheck.properties.networks.cases.ranges import (
    Scope,
    in_range,
)
from backcheck.properties.networks.cases.recipe import Recipe, Style
from backcheck.properties.networks.cases.targets import draw_targets
from backcheck.properties.networks.declaration import Choice, Declaration
from backcheck.properties.networks.sharpness import distinguishes_from_zero


def build(recipe: Recipe, declaration: Declaration) -> NetworkEnvelope | None:
    """A case, in its envelope, whose gradient can be told from zero. None if none is in range."""
    best, best_layers = None, -1
    for attempt in _attempts(recipe, declaration):
        if best and attempt.level < recipe.level:  # an overflow shows even if no gradient does
            break
        try:
            case = _case(attempt, declaration)
        except Misuse:  # a number overflowed, or a user's formula is not defined there
            continue
        envelope = NetworkEnvelope(case, declaration.precision)
        if not in_range(envelope, declaration.scope(attempt.level)):
            continue
        if distinguishes_from_zero(envelope, 1):
            return envelope
        layers = sum(distinguishes_from_zero(envelope, k) for k in range(2, len(case.layers) + 1))
        if layers > best_layers:
            best, best_layers = envelope, layers
        if layers and (recipe.level or recipe.work > COSTLY):
            break
    return best


def _attempts(recipe: Recipe, declaration: Declaration) -> Iterator[Recipe]:
    yield recipe
    gentle = Style.POSITIVE if recipe.loss.function.formula else Style.CALM
    own = [recipe.style] * (7 if recipe.level else 3)
    styles = [*own, Style.PLAIN, gentle, Style.PLAIN, gentle]
    for n, style in enumerate(styles * 2):
        recipe = replace(recipe, style=style, seed=(*recipe.seed, n))
        if n == len(styles):
            few = tuple(min(size, 3) for size in recipe.sizes)
            recipe = replace(recipe, sizes=few, samples=1).fitted(declaration)
        yield recipe


@np.errstate(all="ignore")
def _case(recipe: Recipe, declaration: Declaration) -> Case:
    rng, dtype = np.random.default_rng(recipe.seed), declaration.precision.dtype
    scope = declaration.scope(recipe.level)
    x = _inputs(np.random.default_rng(recipe.data) if recipe.data else rng, recipe, scope)
    if recipe.style is Style.INITIAL:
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
        if recipe.style is Style.KINKS:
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
    if recipe.style is Style.ZEROS and len(y) > 2:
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
    if recipe.style is Style.ZEROS and x.size > 1:
        x.flat[rng.permutation(x.size)[: max(1, x.size // 3)]] = 0
        if len(x) > 2:
            x[-1] = x[0]
    if recipe.style is Style.FAR:  # such as pixels that were never scaled
        x *= rng.uniform(0.3, 1) * scope.limit / abs(x).max()
    if recipe.style is Style.SCALED:
        x = values.scaled_inputs(rng, x, scope)
    x /= max(1, abs(x).max() / (values.NEAR * scope.limit))
    x = np.full(shape, x[0, 0]) if recipe.style is Style.EQUAL else x
    return rounded(x, scope.precision.dtype)


def _param(rng: np.random.Generator, choice: Choice) -> float | None:
    if choice.param is not None or choice.function.default is None:
        return choice.param
    return round(float(rng.uniform(*choice.function.usual)), 2)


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
    w, b = values.parameters(rng, recipe, declaration, k, f, r.value)
    dtype = declaration.precision.dtype
    layer = Layer(rounded(w, dtype), rounded(b, dtype), f.function.name, f.p)
    del w  # the layer has its own copy, and this one may be most of the memory in use
    for _ in range(5):
        pre_activation, stuck = clear_units(rng, layer, f, r, declaration)
        if not len(stuck) or not declaration.bias:
            return layer, pre_activation
        layer.weights[stuck] /= 2  # gathers a unit's samples, until they fit between two kinks
    return layer, affine(r, layer)
