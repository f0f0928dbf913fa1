"""For a fault that has no name: where its wrong entries lie, and what is cleared."""

from collections.abc import Iterator

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.words import listed
from backcheck.oracles.operations.parts import GRADIENT, OUTPUT, Part
from backcheck.oracles.tape.backward import edges
from backcheck.properties.engine.compare import excess
from backcheck.properties.operations.diagnosis.fault import OperationTrial

_CHANCE = 1e-3  # that wrong entries lie in a region by luck, below which it is worth saying
_LINES = 6


@np.errstate(all="ignore")
def where_wrong(trial: OperationTrial) -> Iterator[str]:
    """On a case that has not been shrunk."""
    envelope = trial.envelope
    for part in [part for part in trial.wrong if part.field in (OUTPUT, GRADIENT)][:3]:
        band = envelope.screen(part)
        wrong = ~(
            excess(envelope.as_judged(part, ..., trial.answer[part]), envelope.band(part)) <= 1
        )
        regions = [
            words
            for words, region in (
                *_strips(wrong),
                *_special(trial, part, abs(band.expected) <= band.tolerance),
            )
            if not (wrong & ~region).any()
            and _is_telling(wrong, np.broadcast_to(region, wrong.shape))
        ]
        if regions:
            shape = list(wrong.shape)
            yield f"At the shape {shape}, the {part.label} was wrong only {listed(regions[:3])}."
            return


def _is_telling(wrong: Array, region: Array) -> bool:
    share, filled = region.mean(), wrong.sum() / region.sum()
    return bool(
        share < 1
        and filled > 0.4
        and (1 - wrong.sum() / (region.sum() + 1)) ** np.sum(~region) < _CHANCE * 30
    )


def _strips(wrong: Array) -> Iterator[tuple[str, Array]]:
    for axis, n in enumerate(wrong.shape):
        hit = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(n, -1).any(1))
        noun = {1: "column", 2: "row"}.get(wrong.ndim - axis, "") if wrong.ndim > 1 else ""
        one, many = (
            (noun, f"{noun}s")
            if noun
            else ("entry", "entries")
            if wrong.ndim == 1
            else (f"place along axis {axis + 1}", f"places along axis {axis + 1}")
        )
        places = np.arange(n).reshape(-1, *[1] * (wrong.ndim - axis - 1))
        if hit[0] == n - 1 > 0:
            yield (
                f"in the last {one}" + (f", after the first {n - 1}" if hit[0] % 8 == 0 else ""),
                places == n - 1,
            )
        elif hit[0] > 0:
            yield f"after the first {f'{hit[0]} {many}' if hit[0] > 1 else one}", places >= hit[0]
        elif hit[-1] < n - 1:
            yield f"in the first {f'{hit[-1] + 1} {many}' if hit[-1] else one}", places <= hit[-1]


def _special(trial: OperationTrial, part: Part, zero: Array) -> Iterator[tuple[str, Array]]:
    case, declaration = trial.case, trial.family.declaration
    for name, array in case.inputs.items():
        if array.dtype == bool:
            regions = {
                f"under the mask, where {name} is false": ~array,
                f"where {name} is true": array,
            }
            regions[f"under the mask, in rows where {name} is all false"] = (
                ~array.any(-1)[..., None] if array.ndim else ~array
            )
        elif array.dtype.kind == "i":
            ignored = case.settings.get("ignore_index", declaration.inputs[name].ignore)
            counts = np.bincount(
                array[(array >= 0) & (array < zero.size)], minlength=len(np.atleast_1d(zero))
            )
            regions = {f"in the rows that {name} ignores": np.asarray(array == ignored)[..., None]}
            regions[f"in the rows that {name} picks more than once"] = counts[:, None] > 1
        else:
            signs = {"negative": array < 0, "positive": array > 0, "zero": array == 0}
            regions = {
                f"where {name} is {sign}": region
                for sign, region in signs.items()
                if array.shape == zero.shape
            }
        for words, region in regions.items():
            if np.ndim(region) <= zero.ndim and all(
                a in (1, b) for a, b in zip(region.shape[::-1], zero.shape[::-1])
            ):
                yield words, region
    yield "where it should be zero", zero


def what_is_left(trial: OperationTrial, wrong: list[str]) -> Iterator[str]:
    """A step's way back is cleared if a right gradient comes along it."""
    tape = trial.envelope.tape
    right = [name for name in trial.envelope.wanted if name not in wrong]
    if tape is None or not (right and wrong):
        return
    cleared = edges(tape.outputs, [tape.inputs[name] for name in right])
    suspect = edges(tape.outputs, [tape.inputs[name] for name in wrong])
    left = {
        s.origin.where: 0
        for s, leading in suspect.items()
        if s.origin and set(leading) - set(cleared.get(s, ()))
    }
    clear = list({s.origin.where: 0 for s in cleared if s.origin and s.origin.where not in left})
    if clear:
        yield f"That clears {_some(clear)}."
    if left:
        yield f"The fault lies on the way back through {_some(list(left))}."


def _some(lines: list[str]) -> str:
    return listed(
        lines
        if len(lines) <= _LINES
        else [*lines[-_LINES + 1 :], f"{len(lines) - _LINES + 1} more"]
    )
