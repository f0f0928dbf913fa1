"""What an input of an operation is like: its axes, and the values that it may hold."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

from backcheck.impl.dtypes import FORMATS
from backcheck.impl.reading import misuse
from backcheck.impl.reading.misuse import Misuse, brief, one_of, record, whole, within

LEADING = "..."
MAX_AXES = 16

Shape = tuple[int, ...]
Sizes = dict[str, Any]  # each axis's size; under "...", the sizes that it stands for


class Term(NamedTuple):
    """One axis: `factor` times the sizes of `names`, over a setting."""

    factor: int
    names: tuple[str, ...]
    over: str | None = None

    def size(self, sizes: Mapping[str, Any]) -> int:
        product: int = self.factor * math.prod(sizes[name] for name in self.names)
        return product // int(sizes[self.over]) if self.over else product


@dataclass(frozen=True)
class Description:
    axes: str
    kind: str = "real"
    min: float | None = None
    max: float | None = None
    dtype: str | None = None
    below: str | int | None = None  # an index's bound
    ignore: int | None = None
    targets: str | None = None  # the rule that a loss's targets keep

    def __post_init__(self) -> None:
        if not isinstance(self.axes, str):
            raise Misuse(f'expected axes as text, such as "... d", got {brief(self.axes)}')
        one_of(self.kind, ["real", "index", "mask"], "kind")
        if len(self.terms) > MAX_AXES or self.terms.count(None) > 1:
            raise Misuse(f'{brief(self.axes)}: at most {MAX_AXES} axes, and one "..."')
        low, high = self.bounds
        if not low < high:
            raise Misuse(f"min must be below max, got {low:g} and {high:g}")
        if self.dtype is not None:
            one_of(self.dtype, FORMATS, "dtype")
        if self.kind == "index":
            _term(str(self.below) if self.below is not None else "below?")
        if self.ignore is not None:
            whole(self.ignore, "ignore", -(2**62))
        if self.targets is not None:
            one_of(self.targets, ["signs", "distribution"], "targets")

    @classmethod
    def of(cls, value: Any) -> "Description":
        if isinstance(value, Mapping):
            return cls(**record(value, "description", ["axes"], [f.name for f in fields(cls)]))
        return value if isinstance(value, Description) else cls(value)

    def to_json(self) -> Any:
        given = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) != f.default}
        return given if len(given) > 1 else self.axes

    @cached_property
    def terms(self) -> list[Term | None]:
        """None stands for "..."."""
        words = re.sub(r"\s*([*/])\s*", r"\1", self.axes.replace(",", " ")).split()
        return [None if word == LEADING else _term(word) for word in words]

    @cached_property
    def bounds(self) -> tuple[float, float]:
        low = -math.inf if self.min is None else misuse.real(self.min, "min")
        return low, math.inf if self.max is None else misuse.real(self.max, "max")

    @property
    def names(self) -> list[str]:
        terms = [*self.terms, _term(str(self.below))] if self.kind == "index" else self.terms
        return [name for term in terms for name in (term.names if term else [LEADING])]

    def shape(self, sizes: Mapping[str, Any]) -> Shape:
        return tuple(n for t in self.terms for n in ([t.size(sizes)] if t else sizes[LEADING]))

    def bound(self, sizes: Mapping[str, Any]) -> int:
        return _term(str(self.below)).size(sizes)

    def leading(self, shape: Shape) -> slice:
        """Which of an array's axes "..." stands for."""
        if None not in self.terms:
            return slice(0, 0)
        start = self.terms.index(None)
        return slice(start, len(shape) - (len(self.terms) - start - 1))


def real(
    axes: str, *, min: float | None = None, max: float | None = None, dtype: str | None = None
) -> Description:
    """Floating-point numbers, within bounds or in another dtype than the declared one."""
    with within("real"):
        return Description(axes, "real", min, max, dtype and dtype_name(dtype))


def index(axes: str, *, below: str | int, ignore: int | None = None) -> Description:
    """Whole numbers from 0 to below an axis's size. Some may be `ignore` instead."""
    with within("index"):
        return Description(axes, "index", below=below, ignore=ignore)


def mask(axes: str) -> Description:
    """True and false."""
    with within("mask"):
        return Description(axes, "mask")


def dtype_name(dtype: Any) -> Any:
    """As text, even if it is NumPy's, PyTorch's or JAX's own."""
    if isinstance(dtype, str) or dtype is None:
        return dtype
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def _term(word: str) -> Term:
    piece = r"(?:[1-9]\d{0,8}|[^\W\d]\w*)"
    if not re.fullmatch(rf"{piece}(\*{piece})*(/[^\W\d]\w*)?", word):
        raise Misuse(f'{brief(word)} is no axis: write a name, a size, "3*d" or "..."')
    product, _, over = word.partition("/")
    pieces = product.split("*")
    factor = math.prod(int(each) for each in pieces if each.isdigit())
    return Term(factor, tuple(each for each in pieces if not each.isdigit()), over or None)


def axis_names(descriptions: Iterable[Description]) -> list[str]:
    return list(dict.fromkeys(name for each in descriptions for name in each.names))


def solved(
    descriptions: Mapping[str, Description], shapes: Mapping[str, Shape], known: Mapping[str, Any]
) -> Sizes:
    """The sizes of the axes that the shapes tell. `known` has the settings."""
    sizes, pairs = dict(known), list[tuple[Term, int]]()
    for name, shape in shapes.items():
        terms, at = descriptions[name].terms, descriptions[name].leading(shape)
        named = [*shape[: at.start], *shape[max(at.start, at.stop) :]]
        if at.stop < at.start or len(named) != len(terms) - terms.count(None):
            raise Misuse(f"{name}: has shape {shape}, which is not {descriptions[name].axes!r}")
        if None in terms:
            sizes[LEADING] = _widest(sizes.get(LEADING, ()), shape[at])
        pairs += zip(filter(None, terms), named)
    for term, n in sorted(pairs, key=lambda pair: len(pair[0].names)):
        for unknown in [name for name in term.names if name not in sizes]:
            others = dict.fromkeys(term.names, 1) | sizes
            sizes[unknown] = max(
                1, n * sizes.get(term.over or "", 1) // term._replace(over=None).size(others)
            )
    return {name: size for name, size in sizes.items() if name not in known}


def _widest(a: Shape, b: Shape) -> Shape:
    rank = max(len(a), len(b))
    return tuple(map(max, (1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b))
