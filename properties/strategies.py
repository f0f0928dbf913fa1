"""Hypothesis strategies. They draw a recipe, and the builder makes it valid.

Only small integers and choices are drawn. Hypothesis mixes literals from imported modules into
its floats and wide integers, and one seed would then not give one run.
"""

from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from backcheck.impl.network.case import Case
from backcheck.properties.networks.cases.build import build
from backcheck.properties.networks.cases.recipe import Recipe, Style
from backcheck.properties.networks.declaration import Declaration
from backcheck.properties.networks.keys import everything

_STYLES = (
    Style.PLAIN,
    Style.WIDE,
    Style.SATURATED,
    Style.FAR,
    Style.CLOSE,
    Style.ZEROS,
    Style.EQUAL,
)


@st.composite
def recipes(draw: st.DrawFn, declaration: Declaration) -> Recipe:
    loss = draw(st.sampled_from(list(dict.fromkeys(L for _, L in declaration.endings))))
    output = draw(st.sampled_from([f for f, L in declaration.endings if loss == L]))
    depth = declaration.depth.fit(draw(st.integers(1, 5))) if declaration.hidden_for(output) else 1
    hidden = [draw(st.sampled_from(declaration.hidden_for(output, k))) for k in range(1, depth)]
    recipe = Recipe(
        sizes=tuple(draw(st.integers(1, 6)) for _ in range(depth + 1)),
        samples=draw(st.integers(1, 4)),
        activations=(
            *(hidden[:1] * len(hidden) if declaration.same_activation else hidden),
            output,
        ),
        loss=loss,
        seed=tuple(draw(st.integers(0, 99)) for _ in range(3)),
        style=draw(st.sampled_from(_STYLES)),
        soft=draw(st.booleans()),
    )
    return recipe.fitted(declaration)


def cases(candidate: Any = None, /, **declaration: Any) -> st.SearchStrategy[Case]:
    """Small valid cases: within a candidate's declaration, or within the keys given."""
    declared = everything((candidate.declaration.given if candidate else {}) | declaration)

    def case(recipe: Recipe) -> Case:
        envelope = build(recipe, declared) or reject()  # only a user's formula has no finite case
        return envelope.case

    return recipes(declared).map(case)
