"""Each primitive's backward rule. The rules make steps too, so a gradient has its own gradient."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from backcheck.oracles.tape.step import (
    WITHOUT_GRADIENT,
    Step,
    aligned,
    apply,
    constant,
    ordered,
    select,
)

Edge = tuple[Step, int]  # a step, and which of its arguments
Rule = Callable[[Step, Step, int], Step]  # of the step, its gradient, and an argument's index

# Each takes the argument z and the value y.
SLOPES: dict[str, Callable[[Step, Step], Step]] = {
    "exp": lambda z, y: y,
    "expm1": lambda z, y: y + 1,
    "log": lambda z, y: z**-1,
    "log1p": lambda z, y: apply("power", z + 1, param=-1.0),
    "sin": lambda z, y: z.call("cos"),
    "cos": lambda z, y: -z.call("sin"),
    "atan": lambda z, y: (z**2 + 1) ** -1,
    "sinh": lambda z, y: z.call("cosh"),
    "cosh": lambda z, y: z.call("sinh"),
    "erf": lambda z, y: (-(z**2)).call("exp") * (2 / math.sqrt(math.pi)),
    "sigmoid": lambda z, y: z.call("sigmoid′"),
    "tanh": lambda z, y: z.call("tanh′"),
    "softplus": lambda z, y: z.call("softplus′"),
    "sigmoid′": lambda z, y: y * (1 - 2 * z.call("sigmoid")),
    "tanh′": lambda z, y: -2 * y * z.call("tanh"),
    "softplus′": lambda z, y: z.call("sigmoid′"),
}


def _times(g: Step, slope: Step) -> Step:
    return apply("multiply", *aligned(g, slope), param=True)


def _join(step: Step, g: Step, i: int) -> Step:
    start = sum(arg.shape[step.param] for arg in step.args[:i])
    return g[(slice(None),) * step.param + (slice(start, start + step.args[i].shape[step.param]),)]


def _select(step: Step, g: Step, i: int) -> Step:
    return select(step.args[0], g, 0) if i == 1 else select(step.args[0], 0, g)


def _matmul(step: Step, g: Step, i: int) -> Step:
    a, b = step.args
    return g @ b.swap() if i == 0 else a.swap() @ g


def _power(step: Step, g: Step, i: int) -> Step:
    return _times(g * step.param, step.args[0] ** (step.param - 1))


RULES: dict[str, Rule] = {
    "reshape": lambda step, g, i: g.reshape(*step.args[0].shape),
    "permute": lambda step, g, i: g.permute(*np.argsort(step.param).tolist()),
    "expand": lambda step, g, i: g,
    "take": lambda step, g, i: g.scatter(step.param, step.args[0].shape),
    "join": _join,
    "scatter": lambda step, g, i: g.take(step.param[0]),
    "sum": lambda step, g, i: g.expand(*step.args[0].shape),
    "max": lambda step, g, i: _times(g, apply("shares", step.args[0], param=step.param)),
    "matmul": _matmul,
    "add": lambda step, g, i: g * step.param[i],
    "scale": lambda step, g, i: g * step.param,
    "multiply": lambda step, g, i: _times(g, step.args[1 - i]),
    "power": _power,
    "function": lambda step, g, i: _times(g, SLOPES[step.param](step.args[0], step)),
    "select": _select,
    "opaque": lambda step, g, i: apply("opaque", *step.args, g, param=step.param.pullback(i)),
}


def edges(outputs: Sequence[Step], inputs: Sequence[Step]) -> dict[Step, list[int]]:
    """The steps between the inputs and the outputs, each with the arguments that lead back."""
    live, found = set(inputs), {}
    for step in ordered(outputs):
        if step.op not in WITHOUT_GRADIENT:
            first = 1 if step.op == "select" else 0  # its mask has no gradient
            if leading := [i for i, arg in enumerate(step.args) if arg in live and i >= first]:
                live.add(step)
                found[step] = leading
    return found


@np.errstate(all="ignore")
def gradients(
    outputs: Sequence[Step],
    upstream: Sequence[Step],
    inputs: Sequence[Step],
    replaced: Mapping[Edge, Rule] = {},
) -> list[Step]:
    """Of Σ upstream · outputs. A mistake is a rule that is `replaced` on some edges."""
    arriving: dict[Step, list[Step]] = defaultdict(list)
    for output, g in zip(outputs, upstream):
        arriving[output].append(g)
    for step, leading in reversed(edges(outputs, inputs).items()):
        if step in arriving:
            g = _total(arriving.pop(step))
            for i in leading:
                share = replaced.get((step, i), RULES[step.op])(step, g, i)
                arriving[step.args[i]].append(_summed_to(share, step.args[i].shape))
    return [_total(arriving.get(each) or [constant(np.zeros(each.shape))]) for each in inputs]


def _total(shares: list[Step]) -> Step:
    return shares[0] if len(shares) == 1 else apply("add", *shares, param=(1,) * len(shares))


def _summed_to(g: Step, shape: tuple[int, ...]) -> Step:
    """Over the axes along which the argument was broadcast."""
    if g.shape == shape:
        return g
    return g.sum([axis for axis, n in enumerate(shape) if n != g.shape[axis]], keepdims=True)
