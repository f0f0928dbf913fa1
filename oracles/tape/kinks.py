"""The freedom that kinks and ties leave.

Where a test could go either way, its outcome is set to ½ and may be anything from 0 to 1. Slack is
how far that can move each later step, at worst.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.oracles.rounding.noise import SPREADS, Variances
from backcheck.oracles.tape.errors import sampled_variance
from backcheck.oracles.tape.linear import ELEMENTWISE, Values, carried, slope
from backcheck.oracles.tape.step import Role, Step


def undecided(step: Step, values: Values, error: Any, noise: Variances) -> Array | None:
    """Where rounding, or a free choice of slope, may turn a `positive` or a `shares` step."""
    [arg] = step.args
    if arg.role is Role.FIXED or (error is None and arg.role is not Role.VARIES):
        return None
    z, reach = values[arg], 0 if error is None else SPREADS * noise.spread(error)
    if step.op == "positive":
        near = abs(z) <= (reach + SPREADS * noise.u if step.param[1] else reach)
        if near.any():
            near = near & ~((z == 0) & _pinned(arg, values))
    else:
        least = np.max(z - reach, step.param, keepdims=True)
        near = (z + reach >= least) & np.isfinite(z)
        near &= near.sum(step.param, keepdims=True) > 1
    return np.asarray(near) if near.any() else None


def _pinned(step: Step, values: Values, depth: int = 6) -> Any:
    """The entries that no input moves, as where a clamp has put its bound."""
    if step.role is Role.FIXED or not depth:
        return step.role is Role.FIXED
    if step.op == "select":
        yes, no = (_pinned(arg, values, depth - 1) for arg in step.args[1:])
        return np.where(values[step.args[0]] > 0, yes, no)
    if step.op in ("add", "scale"):
        return reduce(np.logical_and, [_pinned(arg, values, depth - 1) for arg in step.args])
    return False


def chosen(open_: Mapping[Step, Array], rng: np.random.Generator | None) -> dict[Step, Array]:
    """An outcome for each open test: a valid one at random, or else the middle of its range."""
    outcomes = {}
    for step, near in open_.items():
        shares: Any = 0.5 if rng is None else rng.uniform(0.1, 0.9, step.shape)
        if rng and step.op == "shares":
            shares = shares / np.sum(shares * near, step.param, keepdims=True)
        outcomes[step] = np.where(near, shares, step.value)
    return outcomes


class Slack(NamedTuple):
    # While a test's outcome stays with its own entry, its effects keep their signs. So the two
    # sides of a kink add up to a slope between them, and not to anything from 0 to their sum.
    signed: dict[Step, Array]
    rest: Any  # None is none

    def total(self) -> Any:
        parts = [*map(np.abs, self.signed.values()), *([] if self.rest is None else [self.rest])]
        return sum(parts[1:], parts[0]) if parts else None


_NONE = Slack({}, None)


def slack(steps: Sequence[Step], values: Values, open_: Mapping[Step, Array]) -> dict[Step, Slack]:
    found: dict[Step, Slack] = {}
    for step in steps:
        if step in open_:
            found[step] = Slack({step: open_[step] / 2}, None)
        elif step.op not in ("positive", "shares") and not found.keys().isdisjoint(step.args):
            found[step] = _carried(step, values, [found.get(arg, _NONE) for arg in step.args])
    return found


def _carried(step: Step, values: Values, given: list[Slack]) -> Slack:
    if step.op == "opaque":
        totals = (each.total() for each in given)
        spreads = [0 * values[arg] if t is None else t for arg, t in zip(step.args, totals)]
        return Slack({}, SPREADS * np.sqrt(sampled_variance(step, values, spreads)))
    if step.op == "reshape":
        signed = {test: each.reshape(step.shape) for test, each in given[0].signed.items()}
        return Slack(signed, carried(step, values, [given[0].rest], np.abs))
    keeps_signs = step.op in ELEMENTWISE
    signed, rests = {}, []
    for i, (arg, each) in enumerate(zip(step.args, given)):
        if not (keeps_signs and arg.shape == step.shape):
            rests.append(each.total())
            continue
        rests.append(each.rest)
        for test, effect in each.signed.items():
            signed[test] = signed.get(test, 0) + np.nan_to_num(slope(step, i, values) * effect)
    rest = _finite(carried(step, values, rests, np.abs))
    if (both := _second_order(step, given)) is not None:
        rest = np.broadcast_to(both, step.shape) + (0 if rest is None else rest)
    return Slack(signed, rest)


def _second_order(step: Step, given: list[Slack]) -> Any:
    """What one factor's slack makes of the other's."""
    if step.op not in ("multiply", "matmul", "select"):
        return None
    a, *others = (each.total() for each in given)
    others = [each for each in others if each is not None]
    if a is None or not others:
        return None
    return a @ others[0] if step.op == "matmul" else a * sum(others)


def _finite(array: Any) -> Any:
    """No slack times an infinite slope, as beside a mask, is none."""
    return None if array is None else np.where(np.isnan(array), 0, array)
