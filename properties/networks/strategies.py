"""Hypothesis strategies for networks. They draw a recipe, and the builder makes it valid.

Only small integers and choices are drawn. Hypothesis mixes literals from imported modules into
its floats and wide integers, and one seed would then not give one run.
"""

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.network.envelope import NetworkEnvelope
from backcheck.properties.networks.cases import edits
from backcheck.properties.networks.cases.build import build
from backcheck.properties.networks.cases.ranges import in_range
from backcheck.properties.networks.cases.recipe import Recipe, Style
from backcheck.properties.networks.declaration import Declaration

# Each list has its plainest choice first, which is what a failing case shrinks to.
_STYLES = [Style.PLAIN, Style.WIDE, Style.SATURATED, Style.FAR, Style.CLOSE, Style.ZEROS]
_STYLES += [Style.EQUAL, Style.INITIAL, Style.KINKS]
_GRID = [1, 0, -1, 0.5, -0.5, 2, -2, 0.25, 1.5, -1.5, 3, -3, 6]  # with every built-in kink
_WIDE = [9, 17, 33]
_BY_HAND = 60  # numbers in a case, up to which Hypothesis may draw each of them


def now_and_then(times: int) -> st.SearchStrategy[bool]:
    """True about once in so many times."""
    return st.sampled_from([False] * (times - 1) + [True])


@st.composite
def recipes(draw: st.DrawFn, declaration: Declaration) -> Recipe:
    loss = draw(st.sampled_from(list(dict.fromkeys(L for _, L in declaration.endings))))
    output = draw(st.sampled_from([f for f, L in declaration.endings if loss == L]))
    depth = declaration.depth.fit(draw(st.integers(1, 5))) if declaration.hidden_for(output) else 1
    hidden = [draw(st.sampled_from(declaration.hidden_for(output, k))) for k in range(1, depth)]
    if declaration.same_activation:
        hidden = hidden[:1] * len(hidden)
    sizes = [draw(st.integers(1, 6)) for _ in range(depth + 1)]
    if draw(now_and_then(40)):  # JAX compiles each such network anew
        sizes[draw(st.integers(0, min(depth, 99)))] = draw(st.sampled_from(_WIDE))
    recipe = Recipe(
        sizes=tuple(sizes),
        samples=draw(st.integers(1, 4)),
        activations=(*hidden, output),
        loss=loss,
        seed=tuple(draw(st.integers(0, 99)) for _ in range(3)),
        style=draw(st.sampled_from(_STYLES)),
        soft=draw(st.booleans()),
    )
    return recipe.fitted(declaration)


@st.composite
def envelopes(draw: st.DrawFn, declaration: Declaration) -> NetworkEnvelope:
    """A built case, or one of its shape whose numbers are each drawn, and so shrink one by one."""
    built = build(draw(recipes(declaration)), declaration) or reject()  # only for a user's formula
    if built.case.entries > _BY_HAND or draw(st.booleans()):
        return built
    drawn = {
        n: np.reshape([draw(st.sampled_from(_GRID)) for _ in array.flat], array.shape)
        for n, (kind, array) in enumerate(edits.arrays(built.case))
        if kind != "biases" or declaration.bias
    }
    try:
        case = edits.with_arrays(built.case, declaration, drawn)
    except Misuse:
        return built
    envelope = NetworkEnvelope(case, declaration.precision)
    return envelope if in_range(envelope, declaration.scope()) else built
