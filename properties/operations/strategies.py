"""Hypothesis strategies for operations. Only small integers and choices are drawn."""

from hypothesis import reject
from hypothesis import strategies as st

from backcheck.impl.operations.catalogue import BUILTINS, go_together
from backcheck.impl.operations.description import LEADING
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.properties.operations.architectures import Layer
from backcheck.properties.operations.axes import nth
from backcheck.properties.operations.cases.build import Builder
from backcheck.properties.operations.cases.recipe import Picks, Recipe, Upstream, Values
from backcheck.properties.operations.declaration import Declaration

# Each list has its plainest choice first, which is what a failing case shrinks to.
_VALUES = [Values.PLAIN, Values.UNEVEN, Values.OFFSET, Values.TIED, Values.FLAT]

seeds = st.tuples(*[st.integers(0, 99)] * 3)


@st.composite
def envelopes(draw: st.DrawFn, declaration: Declaration) -> OperationEnvelope:
    axes = declaration.axes
    settings = {k: draw(st.sampled_from(v)) for k, v in declaration.settings.items()}
    if declaration.builtin and not go_together(settings):
        reject()
    most = 3 if len(axes.free) > 4 else 5
    sizes = {name: nth(allowed, draw(st.integers(1, most))) for name, allowed in axes.free.items()}
    leading = tuple(
        draw(st.integers(1, 3)) for _ in range(draw(st.sampled_from(axes.ranks or [0])))
    )
    if declaration.by_example:
        fitted = declaration.sizes_of(declaration.context.example, settings)
    else:
        fitted = declaration.fitted(sizes | {LEADING: leading}, settings) or reject()
    recipe = Recipe(
        draw(seeds),
        fitted,
        settings,
        values=draw(st.sampled_from(_VALUES)),
        upstream=draw(st.sampled_from(Upstream)),
        picks=draw(st.sampled_from(Picks)),
    )
    return Builder(declaration).build(recipe) or reject()


@st.composite
def architectures(draw: st.DrawFn) -> list[Layer]:
    layers = []
    for n in range(draw(st.integers(2, 5))):
        builtin, earlier = BUILTINS[draw(st.sampled_from(list(BUILTINS)))], st.integers(0, n)
        settings = {
            k: draw(st.sampled_from([s.default, *s.others])) for k, s in builtin.settings.items()
        }
        sources = n, draw(earlier), draw(earlier)
        layers.append(
            Layer(
                builtin.name, settings, sources, draw(st.none() | earlier), draw(st.integers(0, 1))
            )
        )
    return layers
