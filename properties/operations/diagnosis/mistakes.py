"""The mistakes that any backward pass can make, each derived from its tape or its case."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from backcheck.impl.dtypes import Array, rounded
from backcheck.oracles.rounding.envelope import Band
from backcheck.oracles.tape.backward import RULES, Edge, Rule, edges
from backcheck.oracles.tape.step import Step, constant, select
from backcheck.properties.engine.compare import inside
from backcheck.properties.engine.faults import Name
from backcheck.properties.operations.diagnosis import paths, readings
from backcheck.properties.operations.diagnosis.evidence import OperationEvidence
from backcheck.properties.operations.diagnosis.fault import Cause, OperationTrial

Named = tuple[Name, Cause | None]


@np.errstate(all="ignore")
def named(evidence: OperationEvidence, gross: bool) -> Named | None:
    """The most specific that holds. Only a `gross` error is put down to a factor."""
    if not evidence.failing:
        return None
    for name, cause in _specific(evidence):
        if evidence.supports(name.explains) and evidence.is_definite(name.explains):
            return name, cause
    if not gross:
        return None
    found = paths.path(evidence)
    if found is None or "which is" not in found[0].meaning:
        for name in _whole_factors(evidence):
            if evidence.supports(name.explains):
                return name, found and found[0]
    if found is None:
        return None
    cause, explains = found
    return Name("path_scaled" if cause.factor else "path_missing", explains), cause


def _specific(evidence: OperationEvidence) -> Iterator[Named]:
    for words, stand_in in _UPSTREAMS.items():
        yield Name("upstream_ignored", partial(_with_upstream, evidence, stand_in), words), None
    for reading in readings.of_settings(evidence):
        yield (
            Name("setting_ignored", partial(readings.fits, evidence, reading), reading.words),
            None,
        )
    yield Name("gelu_variant", partial(readings.fits, evidence, readings.OTHER_GELU)), None
    yield from _assignments(evidence)


def _first(axes: Callable[[int], range], g: Array) -> Array:
    first = tuple(slice(1) if axis in axes(g.ndim) else slice(None) for axis in range(g.ndim))
    return np.broadcast_to(g[first], g.shape)


_UPSTREAMS: dict[str, Callable[[Array], Array]] = {
    "ones": np.ones_like,
    "its first entry": partial(_first, range),
    "its first row": partial(_first, lambda rank: range(rank - 1)),
    "its first column": partial(_first, lambda rank: range(rank - 1, rank)),
    "its first sample": partial(_first, lambda rank: range(1)),
}


def _with_upstream(
    evidence: OperationEvidence, stand_in: Callable[[Array], Array], trial: OperationTrial
) -> bool:
    case = trial.case
    upstream = [rounded(stand_in(g), case.dtype) for g in case.upstreams]
    changed = replace(case, upstream=upstream if case.several else upstream[0])
    return evidence.fits(evidence.under(trial, changed), trial.answer)


def _whole_factors(evidence: OperationEvidence) -> Iterator[Name]:
    def explains(factor: float, trial: OperationTrial) -> bool:
        envelope = trial.envelope
        for part, array in evidence.matters(trial.answer).items():
            expected, tolerance = envelope.band(part)
            if not inside(
                envelope.as_judged(part, ..., array),
                Band(expected * factor, tolerance * 1.5 * max(1, abs(factor))),
            ):
                return False
        return True

    yield Name("sign_reversed", partial(explains, -1))
    fitter = max(map(paths.Fitter, evidence.failing), key=lambda each: each.error)
    fitted = float(fitter.got @ fitter.true / (fitter.true @ fitter.true))
    if (
        np.mean(np.square(fitter.got - fitted * fitter.true)) < fitter.error / 4
        and abs(fitted) > 1e-3
    ):
        near = (float(f"{fitted:.{digits}g}") for digits in range(1, 18))
        for factor in dict.fromkeys(
            each for each in near if abs(each - fitted) < abs(1 - fitted) / 10
        ):
            yield Name("constant_factor", partial(explains, factor), f"{factor:.6g}")


def _assigned(last: bool, zeros_count: bool, step: Step, g: Step, i: int) -> Step:
    """The rule of a step that reads an entry many times, if only one of those counted."""
    arg = step.args[i]
    if step.op == "matmul":  # over the rows, or the columns, that the other factor brings
        keep = np.zeros(g.shape[-2 if i else -1])
        keep[-1 if last else 0] = 1
        return RULES["matmul"](step, g * (keep[:, None] if i else keep), i)
    share = g if step.op == "take" else RULES[step.op](step, g, i)
    positions = step.param if step.op == "take" else np.broadcast_to(arg.positions(), share.shape)
    order = np.flatnonzero(np.ones(share.size) if zeros_count else share.value)[
        :: -1 if last else 1
    ]
    counts = np.zeros(share.size, bool)
    counts[order[np.unique(positions.ravel()[order], return_index=True)[1]]] = True
    kept = select(constant(counts.reshape(share.shape)), share, 0)
    return RULES["take"](step, kept, i) if step.op == "take" else kept


def _gathering(trial: OperationTrial) -> dict[tuple[str, str, int], list[Edge]]:
    """The edges along which several entries may feed one, by their line."""
    tape, found = trial.envelope.tape, dict[tuple[str, str, int], list[Edge]]()
    assert tape
    for step, leading in edges(
        tape.outputs, [tape.inputs[name] for name in trial.envelope.wanted]
    ).items():
        for i in leading if step.origin else []:
            broadcast = (
                step.op in ("add", "multiply", "expand") and step.args[i].shape != step.shape
            )
            if broadcast or step.op in ("take", "matmul"):
                found.setdefault((step.origin.where, step.op, i), []).append((step, i))  # type: ignore[union-attr]
    return found


def _assignments(evidence: OperationEvidence) -> Iterator[Named]:
    fitter = max(map(paths.Fitter, evidence.failing), key=lambda each: each.error)

    def explains(keys: list[tuple[str, str, int]], rule: Rule, trial: OperationTrial) -> bool:
        found = _gathering(trial)
        replaced = {edge: rule for key in keys for edge in found.get(key, [])}
        return evidence.fits(evidence.under(trial, replaced=replaced), trial.answer)

    found = _gathering(fitter.trial)
    choices = [[key] for key in found] + [
        [key for key in found if key[0] == where] for where in {k[0] for k in found}
    ]
    for keys in sorted(choices, key=lambda keys: (len(keys), keys)):
        group = [edge for key in keys for edge in found[key]]
        for last, zeros_count in ((True, True), (False, True), (True, False), (False, False)):
            if not zeros_count and keys[0][1] != "take":
                continue
            rule = partial(_assigned, last, zeros_count)
            if (
                np.mean(np.square(fitter.got - fitter.gradient(dict.fromkeys(group, rule))))
                < fitter.error / 4
            ):
                origins = tuple(dict.fromkeys(step.origin for step, _ in group if step.origin))
                name = Name(
                    "assigned_not_added", partial(explains, keys, rule), "last" if last else "first"
                )
                yield name, Cause(origins[:1], 0.0)
