"""Telling a convention from a bug: whether the results are right under another declaration."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.case import REDUCTIONS, Case
from backcheck.impl.misuse import Misuse
from backcheck.impl.table import LOSSES
from backcheck.oracles.envelope import Envelope, Part
from backcheck.properties.evidence import Evidence
from backcheck.properties.mistakes import OTHER_GELU
from backcheck.properties.trials import Trial, judged

Reading = Callable[[Case], Case]  # the case as the candidate takes it


class Convention(NamedTuple):
    change: str  # to the declaration
    gradients: bool  # whether they fit it
    loss: bool | None  # whether the loss value does; None if the candidate gives none

    @property
    def contradicts(self) -> bool:
        return self.loss is not None and self.loss != self.gradients


@np.errstate(all="ignore")
def convention(evidence: Evidence) -> Convention | None:
    small = evidence.small
    about_gradients = any(part.layer for part in small.wrong)
    if not about_gradients and Part("loss") not in small.wrong:
        return None
    for change, reading in _readings(small):
        gradients, loss = (partial(_fits, reading, layers) for layers in (True, False))
        if evidence.supports(gradients if about_gradients else loss):
            has_loss = Part("loss") in small.answer
            loss_fits = all(map(loss, [small, *evidence.alike])) if has_loss else None
            return Convention(change, about_gradients or evidence.supports(gradients), loss_fits)
    return None


def _fits(reading: Reading, layers: bool, trial: Trial) -> bool:
    try:
        envelope = Envelope(reading(trial.case), trial.envelope.precision)
    except Misuse:  # the other loss does not suit this case
        return False
    parts = {p: v for p, v in trial.answer.items() if (p.field != "loss") == layers}
    return judged(envelope, parts).passed


def _readings(small: Trial) -> Iterator[tuple[str, Reading]]:
    """The fewest changes first."""
    case = small.case
    reductions = [name for name in REDUCTIONS if name != case.reduction]
    losses = [name for name in LOSSES if name != case.loss]

    def other(**changes: Any) -> Reading:
        return lambda case: replace(case, **changes)

    for reduction in reductions:
        yield f'reduction="{reduction}"', other(reduction=reduction)
    for loss, reduction in [*product(losses, [case.reduction]), *product(losses, reductions)]:
        both = f', and reduction="{reduction}"' * (reduction != case.reduction)
        yield (
            f'losses=["{loss}"] for "{case.loss}"{both}',
            other(loss=loss, loss_param=None, reduction=reduction),
        )
    if case.l2:
        yield "l2=False", other(l2=0)
    if case.loss_param is not None:
        yield f'losses=["{case.loss}(1)"] for "{case.loss}"', other(loss_param=None)
    for f in case.functions()[0]:
        name, default = f.function.name, f.function.default
        swap = OTHER_GELU.get(name, name if default else None)
        if swap:
            pinned = f"{swap}({default:g})" if default else swap
            yield f'activations=["{pinned}"] for "{name}"', partial(_swapped, name, swap)
    if case.learning_rate is not None:
        yield 'returns="gradients"', other(learning_rate=None)
    elif rate := _implied_rate(small):
        yield (
            f'returns="weights", and step at case.learning_rate (yours is {rate:g})',
            other(learning_rate=rate),
        )


def _swapped(name: str, swap: str, case: Case) -> Case:
    layers = [
        replace(layer, activation=swap, param=None) if layer.activation == name else layer
        for layer in case.layers
    ]
    return replace(case, layers=layers)


def _implied_rate(trial: Trial) -> float | None:
    part = Part("weights", len(trial.case.layers))
    gradient = trial.envelope.whole(part).expected.ravel()
    step = (trial.case.layers[-1].weights - trial.answer[part]).ravel()
    rate = float(f"{step @ gradient / (gradient @ gradient):.3g}")
    return rate if 1e-20 < rate < 1e20 else None
