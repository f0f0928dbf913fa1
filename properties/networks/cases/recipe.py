"""All that is needed to make a network's case, but for the numbers."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from backcheck.impl.network.case import Case, count_parameters
from backcheck.properties.engine.family import Level, Traits
from backcheck.properties.networks.declaration import Choice, Declaration


class Style(Enum):
    """The kind of numbers."""

    PLAIN = auto()
    WIDE = auto()  # pre-activations of a larger spread
    SATURATED = auto()
    FAR = auto()  # large inputs and residuals
    CLOSE = auto()  # small residuals
    INITIAL = auto()  # zero biases, and whole targets
    ZEROS = auto()  # among the inputs, and a sample twice
    KINKS = auto()  # units on them, and next to them
    EQUAL = auto()  # weights
    LABELS = auto()  # the first class and the last
    CALM = auto()  # for when no other can be judged
    POSITIVE = auto()  # the same, for a user's loss
    LARGE = auto()  # pre-activations up to `largest`
    APART = auto()  # a softmax's rows
    SCALED = auto()  # large and tiny inputs and weights
    FAINT = auto()  # outputs of a tiny norm
    EXTREME = auto()

    @property
    def level(self) -> Level:
        if self is Style.EXTREME:
            return Level.EXTREME
        beyond = (Style.LARGE, Style.APART, Style.SCALED, Style.FAINT)
        return Level.LARGE if self in beyond else Level.ORDINARY

    @property
    def saturates(self) -> bool:
        return self in (Style.SATURATED, Style.LARGE, Style.EXTREME)


@dataclass(frozen=True)
class Recipe:
    sizes: tuple[int, ...]
    samples: int
    activations: tuple[Choice, ...]
    loss: Choice
    seed: tuple[int, ...]
    style: Style = Style.PLAIN
    soft: bool = False  # targets
    data: tuple[int, ...] | None = None  # the seed of a case whose inputs this one shares

    @classmethod
    def of(cls, case: Case, seed: tuple[int, ...]) -> "Recipe":
        """The case's architecture and functions, to be filled with other numbers."""
        f, L = case.functions()
        activations = (Choice(each.function, layer.param) for each, layer in zip(f, case.layers))
        loss = Choice(L.function, case.loss_param)
        return cls(tuple(case.sizes), len(case.x), tuple(activations), loss, seed)

    @property
    def work(self) -> int:
        return count_parameters(self.sizes) * self.samples

    @property
    def level(self) -> Level:
        return self.style.level

    @property
    def traits(self) -> Traits:
        names = frozenset(f.name for f in (*self.activations, self.loss))
        sizes = {"depth": len(self.activations), "units": max(self.sizes), "samples": self.samples}
        return Traits(names, sizes)

    def fitted(self, declaration: Declaration) -> "Recipe":
        """With the nearest sizes that the declaration and its own functions allow."""
        T = len(self.activations)
        least = [1, *(f.function.least_units for f in self.activations)]
        least[T] = declaration.least_outputs(self.activations[-1], self.loss)
        sizes = (declaration.span(k, T).fit(max(n, least[k])) for k, n in enumerate(self.sizes))
        return replace(self, sizes=tuple(sizes), samples=declaration.batch.fit(self.samples))


def traits_of(case: Case) -> Traits:
    names, sizes = Recipe.of(case, ()).traits
    return Traits(names, {**sizes, "l2": int(case.l2 > 0)})
