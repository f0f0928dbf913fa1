"""Telling a convention from a bug: whether the results are right under another declaration."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from backcheck.impl.network.case import REDUCTIONS, Case
from backcheck.impl.reading.misuse import Misuse
from backcheck.impl.table import LOSSES
from backcheck.oracles.network.envelope import NetworkEnvelope, Part
from backcheck.properties.engine.faults import Convention
from backcheck.properties.engine.trials import is_right
from backcheck.properties.networks.aliases import NetworkTrial
from backcheck.properties.networks.diagnosis.evidence import NetworkEvidence
from backcheck.properties.networks.diagnosis.mistakes import OTHER_GELU

Reading = Callable[[Case], Case]  # the case as the candidate takes it


@np.errstate(all="ignore")
def convention(evidence: NetworkEvidence) -> Convention | None:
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


def _fits(reading: Reading, layers: bool, trial: NetworkTrial) -> bool:
    try:
        envelope = NetworkEnvelope(reading(trial.case), trial.envelope.precision)
    except Misuse:  # the other loss does not suit this case
        return False
    parts = {p: v for p, v in trial.answer.items() if (p.field != "loss") == layers}
    return is_right(envelope, parts)


def _readings(small: NetworkTrial) -> Iterator[tuple[str, Reading]]:
    """The fewest changes first."""
    case = small.case
    reductions = [name for name in REDUCTIONS if name != case.reduction]
    losses = [name for name in LOSSES if name != case.loss]

    def other(**changes: Any) -> Reading:
        return lambda case: replace(case, **changes)

    for reduction in reductions:
        yield f'reduction="{reduction}"', other(reduction=reduction)
    for loss, reduction in [*product(losses, [case.reduction]), *product(losses, reductions)]:
        both = "" if reduction == case.reduction else f', and reduction="{reduction}"'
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


def _implied_rate(trial: NetworkTrial) -> float | None:
    part = Part("weights", len(trial.case.layers))
    gradient = trial.envelope.whole(part).expected.ravel()
    step = (trial.case.layers[-1].weights - trial.answer[part]).ravel()
    rate = float(f"{step @ gradient / (gradient @ gradient):.3g}")
    return rate if 1e-20 < rate < 1e20 else None
