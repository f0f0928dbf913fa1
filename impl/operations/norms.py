"""The four norms. Three of them standardise groups of entries, and differ in what a group is."""

from collections.abc import Callable, Iterable

from backcheck.impl.dtypes import Array
from backcheck.impl.maths import Maths
from backcheck.impl.operations.indexed import Pass, each, zeros, zeros_like

Index = tuple[int, ...]


def standardise(
    m: Maths,
    g: Array,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    groups: Iterable[list[Index]],
    axis: int,
) -> Pass:
    """Each group is a list of indices. An entry's place along `axis` picks its weight and bias."""
    w = zeros(x.shape[axis]) + 1 if weight is None else weight
    b = zeros_like(w) if bias is None else bias
    y, dx, dweight, dbias = zeros_like(x), zeros_like(x), zeros_like(w), zeros_like(w)
    for group in groups:
        N = len(group)
        mean = sum(x[i] for i in group) / N  # mean
        variance = sum((x[i] - mean) ** 2 for i in group) / N  # variance
        scale = 1 / m.sqrt(variance + m.number(eps))  # scale
        z = {i: (x[i] - mean) * scale for i in group}  # normalised
        for i in group:
            y[i] = z[i] * w[i[axis]] + b[i[axis]]  # affine

        dz = {i: g[i] * w[i[axis]] for i in group}
        through_mean = sum(dz[i] for i in group) / N
        through_variance = sum(dz[i] * z[i] for i in group) / N
        for i in group:
            dx[i] = scale * (dz[i] - through_mean - z[i] * through_variance)
            dweight[i[axis]] += g[i] * z[i]
            dbias[i[axis]] += g[i]
    return y, {"x": dx, "weight": dweight, "bias": dbias}


def _grouped(x: Array, key: Callable[[Index], object]) -> Iterable[list[Index]]:
    groups: dict[object, list[Index]] = {}
    for i in each(x.shape):
        groups.setdefault(key(i), []).append(i)
    return groups.values()


def layer_norm(
    m: Maths,
    g: Array,
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float,
) -> Pass:
    """A group is one row."""
    return standardise(m, g, x, weight, bias, eps, _grouped(x, lambda i: i[:-1]), axis=-1)


def group_norm(
    m: Maths,
    g: Array,
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int,
    eps: float,
) -> Pass:
    """A group is some adjacent channels of one sample."""
    members = _grouped(x, lambda i: (i[0], i[1] // (x.shape[1] // groups)))
    return standardise(m, g, x, weight, bias, eps, members, axis=1)


def batch_norm(
    m: Maths,
    g: Array,
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    mean: Array | None = None,
    variance: Array | None = None,
    *,
    eps: float,
) -> Pass:
    """A group is one channel of all the samples. In evaluation its mean and variance are given."""
    if mean is None or variance is None:
        return standardise(m, g, x, weight, bias, eps, _grouped(x, lambda i: i[1]), axis=1)

    w = zeros_like(mean) + 1 if weight is None else weight
    b = zeros_like(w) if bias is None else bias
    y, dx, dweight, dbias = zeros_like(x), zeros_like(x), zeros_like(w), zeros_like(w)
    for i in each(x.shape):
        c = i[1]
        scale = 1 / m.sqrt(variance[c] + m.number(eps))  # scale
        z = (x[i] - mean[c]) * scale  # normalised
        y[i] = z * w[c] + b[c]  # affine

        dx[i] = g[i] * w[c] * scale
        dweight[c] += g[i] * z
        dbias[c] += g[i]
    return y, {"x": dx, "weight": dweight, "bias": dbias}


def rms_norm(
    m: Maths, g: Array, x: Array, weight: Array | None = None, *, eps: float, offset: float
) -> Pass:
    D = x.shape[-1]
    w = zeros(D) + 1 if weight is None else weight + m.number(offset)
    y, dx, dweight = zeros_like(x), zeros_like(x), zeros(D)
    for n in each(x.shape[:-1]):
        mean_square = sum(x[*n, j] ** 2 for j in range(D)) / D  # mean_square
        scale = 1 / m.sqrt(mean_square + m.number(eps))  # scale
        z = [x[*n, j] * scale for j in range(D)]  # normalised
        for j in range(D):
            y[*n, j] = z[j] * w[j]  # affine

        dz = [g[*n, j] * w[j] for j in range(D)]
        through_scale = sum(dz[j] * z[j] for j in range(D)) / D
        for j in range(D):
            dx[*n, j] = scale * (dz[j] - z[j] * through_scale)
            dweight[j] += g[*n, j] * z[j]
    return y, {"x": dx, "weight": dweight}
