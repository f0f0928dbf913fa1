"""The sizes of the planned cases. Few are large at a time, so that plain loops stay quick."""

import random
from typing import NamedTuple

from backcheck.properties.engine.dealing import EDGES
from backcheck.properties.networks.cases.recipe import Style
from backcheck.properties.networks.declaration import Declaration

DEPTHS = (5, 6, 7, 8, 8, 9, 10, 12, 16)
# Widths with room for units all along the range, and on each side of each kink.
ROOMY = {Style.SATURATED: (11, 14), Style.LARGE: (9, 12), Style.KINKS: (7, 10)}
# Tiles of 128 leave a corner where two dimensions both pass that size.
CORNERS = ("last layer", "first layer", "inner layer", "batch and units", "batch and inputs")
# All three dimensions of a product pass 64. At 128, a scalar autograd would take a minute.
CUBES = ("batch and first layer", "batch and inner layer")


class Shape(NamedTuple):
    kind: str
    size: int = 0

    @property
    def is_corner(self) -> bool:
        return self.kind in (*CORNERS, *CUBES)

    @property
    def is_plain(self) -> bool:
        """In another style, a corner's few units might be dead, or a deep gradient lost."""
        return self.is_corner or (self.kind == "depth" and self.size > 4)


def shapes_of(declaration: Declaration, dealt: int) -> list[Shape]:
    shapes = [Shape(kind, n) for kind in ("inputs", "width", "outputs", "batch") for n in EDGES]
    shapes += [Shape("depth", n) for n in DEPTHS]
    shapes += [Shape("square", n) for n in (2, 2, 3, 3, 4, 5, 8, 16, 17, 33)]
    shapes += [Shape("broad", n) for n in (9, 17, 33, 33, 65)]
    shapes += [Shape(kind, 133) for kind in CORNERS]
    shapes += [Shape(kind, 66) for kind in CUBES]
    shapes += [Shape("tiled", n) for n in (9, 17, 33, 65)]
    shapes += [Shape("different")] * 8 + [Shape("narrow")] * 8 + [Shape("tiny")] * 20
    for kind in ("depth", "width", "batch", "inputs", "outputs"):
        high = getattr(declaration, kind).high
        if high and high <= (64 if kind == "depth" else 4096):
            shapes.append(Shape(kind, high))
    return shapes + [Shape("small")] * (dealt - len(shapes))


def dimensions(
    rng: random.Random, shape: Shape, style: Style, declaration: Declaration
) -> tuple[list[int], int]:
    """The sizes, and the number of samples."""
    kind, n = shape
    depth = rng.choice([1, 2, 2, 3, 3, 4] if kind == "small" else [2, 2, 3])
    depth = declaration.depth.fit(n if kind == "depth" else 1 if kind == "tiny" else depth)
    # A unit that is saturated or on a kink needs ordinary neighbours to carry the gradient.
    least = 3 if style in (Style.SATURATED, Style.KINKS, Style.EXTREME) or depth > 4 else 1
    sizes = [rng.randint(least, 6) for _ in range(depth + 1)]
    if style in ROOMY and depth < 5:
        sizes[1:-1] = [rng.randint(*ROOMY[style]) for _ in sizes[1:-1]]
    samples = rng.choice([1, 1, 2, 3, 4, 5])
    if kind in ("inputs", "width", "outputs"):
        level = rng.randint(1, max(1, depth - 1)) if kind == "width" else depth
        sizes[0 if kind == "inputs" else level] = n
        samples = min(samples, 2) if n > 60 else samples
    elif kind == "batch":
        samples, sizes[-1] = n, min(sizes[-1], 2 if n > 200 else 3)
    elif kind == "square":
        sizes, samples = [n] * (depth + 1), n if n < 9 else rng.randint(1, 3)
    elif kind == "broad":
        sizes[:2] = n + rng.randint(0, 2), n + rng.randint(0, 2)
        samples = max(1, int(600 / n**1.3))
    elif kind == "tiled":
        sizes[:2], samples = [n if n < 60 else 2, n], n
    elif shape.is_corner:
        a, b, few = n + rng.randint(0, 3), n + rng.randint(0, 3), rng.randint(2, 3)
        samples, *layout = {
            "last layer": (2, a, b),
            "first layer": (2, a, b, few),
            "inner layer": (2, few, a, b, few),
            "batch and units": (a, few, b, few),
            "batch and inputs": (a, b, few),
            "batch and first layer": (n, a, b, few),
            "batch and inner layer": (n, few, a, b, few),
        }[kind]
        depth = min(max(len(layout) - 1, declaration.depth.low), declaration.depth.high or 1000)
        sizes = [*layout, *[few] * depth][: depth + 1]
    elif kind == "different":
        samples, *sizes = rng.sample(range(2, depth + 8), depth + 2)
    elif kind == "narrow":
        sizes[rng.randint(1, max(1, depth - 1))] = 1
    elif kind == "tiny":
        sizes = [*(rng.randint(1, 2) for _ in range(depth)), max(least, rng.randint(1, 4))]
        samples = 1
    return sizes, samples
