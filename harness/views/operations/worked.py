"""An operation's case worked through: each line forward, and then the gradient on its way back."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.operations.case import UPSTREAM, OperationCase
from backcheck.impl.words import number, plain
from backcheck.oracles.operations.envelope import OperationEnvelope
from backcheck.oracles.operations.parts import GRADIENT, OUTPUT, Part, upstream_names
from backcheck.oracles.rounding.envelope import Answer
from backcheck.oracles.tape.backward import RULES, edges, gradients
from backcheck.oracles.tape.step import MOVES, Origin, Role, Step, Tape, constant, ordered
from backcheck.properties.engine.compare import excess, inside, most
from backcheck.properties.operations.cases.recipe import setting_text
from backcheck.views.text import allowed, exact, table

_ENTRIES, _LINES = 12, 60  # that are written out, unless all is asked for


def lines_of(tape: Tape) -> list[tuple[Origin, Step]]:
    """Each line that works on the inputs, in order, with the step that is its result."""
    steps = [step for step in ordered(tape.outputs) if step.origin and step.role is not Role.FIXED]
    runs = groupby(steps, lambda step: step.origin and step.origin._replace(call="", site=0))
    found = [(origin, list(run)) for origin, run in runs if origin]
    return [
        (origin, run[-1])
        for origin, run in found
        if any(step.op not in MOVES or step.op == "take" for step in run)
    ]


@np.errstate(all="ignore")
def worked(
    envelope: OperationEnvelope,
    yours: Answer | None = None,
    oracles: Mapping[str, Answer] | None = None,
    notation: str = "general",
    full: bool = False,
) -> list[str]:
    """With a candidate's numbers and the oracles' set alongside."""
    case, tape = envelope.case, envelope.tape
    text = [f"{case.operation}: {case.summary}"]
    if case.settings:
        text.append(", ".join(setting_text(*each) for each in case.settings.items()))
    text += ["", "inputs", *table(list(_given(case, full)))]
    if tape is None:
        return [*text, "", "There are no steps to show, since the forward pass failed."]
    text += _steps(tape, case.upstreams, full)
    yours = yours or {}
    parts = [part for part in envelope.shapes if part.field in (OUTPUT, GRADIENT)]
    if envelope.settled:  # any other part is shown only if it is what fails the case
        others = [part for part in yours if part not in parts]
        parts += [part for part in others if not inside(yours[part], envelope.as_returned(part))]
    for part in parts:
        added = ", added to its buffer" if case.added_to and part.is_gradient else ""
        text += ["", part.label + added]
        text += _compared(envelope, part, {"yours": yours, **(oracles or {})}, full)
    return text


def _given(case: OperationCase, full: bool) -> Iterator[list[str]]:
    """With every digit, so that the case can be typed in again."""

    def written(name: str, array: Array) -> str:
        if array.dtype.kind != "f":
            return _array(array, full, str)
        return _array(array, full, partial(exact, dtype=case.dtype_of(name)))

    upstream = dict(zip(upstream_names(len(case.upstreams)), case.upstreams))
    for name, array in (case.inputs | upstream).items():
        layout = case.layouts.get(UPSTREAM if name in upstream else name)
        notes = ", ".join(filter(None, [layout, "frozen" if name in case.frozen else None]))
        yield [name, written(name, array) + (f" ({notes})" if notes else "")]
    for name, array in (case.added_to or {}).items():
        yield [f"buffer of {name}", written(name, array)]


def _steps(tape: Tape, upstream: list[Array], full: bool) -> Iterator[str]:
    if not (lines := lines_of(tape)):
        return
    if len(lines) > _LINES and not full:
        yield from ("", f"The {len(lines)} steps are left out; --full has them.")
        return
    yield from ("", "forward: the result of each step")
    for origin, step in lines:
        yield from (_heading(origin), f"    = {_array(step.value, full)}")
    yield from ("", "backward: the gradient that arrives at each result")
    arriving = _arriving(tape, upstream)
    for origin, step in reversed(lines):
        if step in arriving:
            yield from (_heading(origin), f"    ← {_array(arriving[step], full)}")


def _heading(origin: Origin) -> str:
    module = f"  # in {origin.module}" if origin.module else ""
    return plain(f"  {origin.where}   {origin.source}{module}"[:300]).rstrip()


def _arriving(tape: Tape, upstream: list[Array]) -> dict[Step, Array]:
    found, inputs = {}, [step for step in tape.inputs.values() if step.role is Role.VARIES]

    def noting(step: Step, g: Step, i: int) -> Step:
        found[step] = g.value
        return RULES[step.op](step, g, i)

    every = [(step, i) for step, leading in edges(tape.outputs, inputs).items() for i in leading]
    gradients(tape.outputs, list(map(constant, upstream)), inputs, dict.fromkeys(every, noting))
    return found


def _short(value: float) -> str:
    return number(value, 6)


def _array(array: Array, full: bool, write: Callable[[Any], str] = _short) -> str:
    def nested(each: Array) -> str:
        return f"[{', '.join(map(nested, each))}]" if np.ndim(each) else write(each.item())

    if full or array.size <= _ENTRIES:
        return nested(array)
    return f"{list(array.shape)} numbers: {nested(array.ravel()[:4])[1:-1]}, ..."


def _compared(
    envelope: OperationEnvelope, part: Part, answers: Mapping[str, Answer], full: bool
) -> Iterator[str]:
    """Every entry, or else the worst few."""
    if not envelope.settled:
        yield "  Rounding could change the function's course here, so there is no tolerance."
        return
    band = envelope.as_returned(part)
    given = {name: answer[part] for name, answer in answers.items() if part in answer}
    ratios = (
        np.nan_to_num(excess(given["yours"], band), nan=np.inf)
        if "yours" in given
        else 0 * band.expected
    )
    rows = [["entry", "expected", "allowed", *given, ""]]
    for flat in sorted(np.argsort(-ratios, axis=None, kind="stable")[: None if full else _ENTRIES]):
        at = tuple(map(int, np.unravel_index(flat, np.shape(ratios))))
        numbers = [number(each[at]) for each in (band.expected, *given.values())]
        rows.append(
            [
                part.entry(at),
                numbers[0],
                allowed(band.tolerance[at]),
                *numbers[1:],
                "WRONG" if ratios[at] > 1 else "",
            ]
        )
    yield from table(rows)
    if len(rows) <= np.size(ratios):
        wrong = (
            f", of which {int(np.sum(ratios > 1))} are wrong"
            if most(np.asarray(ratios)) > 1
            else ""
        )
        yield f"  ... of {np.size(ratios)} entries{wrong}"
