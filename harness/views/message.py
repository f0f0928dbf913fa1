"""A fault in words: what broke, the numbers that show it, what it needs and what was right."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from backcheck.impl.dtypes import Array
from backcheck.impl.words import listed, number, plain
from backcheck.properties.engine.answers import Broken
from backcheck.properties.engine.compare import excess, relative_error
from backcheck.properties.engine.faults import LOWER_PRECISION, Fault, Onset
from backcheck.report import Finding
from backcheck.views.text import allowed, exact, table

SPELT_OUT = 40  # numbers in a case, up to which it is printed
_ROWS, _LOG_LINES = 4, 10
_ERROR = re.compile(r"[\w.]*(Error|Exception)\b")
_SLIGHT = 1e-3  # a relative error that a constant or an epsilon may explain
_OPENINGS = {
    "non_finite": "The answer holds a NaN, an infinity or a null, where the true one is finite.",
    "state": "The answer depends on earlier calls, or on chance.",
    "forward": "The forward pass is wrong.",
}


class Message(ABC):
    """A family says what is particular to it."""

    openings: dict[str, str]  # for each of its own equations

    def __init__(self, fault: Fault) -> None:
        self.fault, self.trial, self.case = fault, fault.trial, fault.trial.case

    @abstractmethod
    def shown_part(self) -> Any:
        """Of those that are wrong."""

    @abstractmethod
    def mistake(self) -> Iterator[str]:
        """What the results equal, or else what they should."""

    @abstractmethod
    def case_rows(self) -> list[list[str]]: ...

    @abstractmethod
    def what_was_right(self) -> Iterator[str]: ...

    @abstractmethod
    def own_advice(self) -> Iterator[str]: ...

    def finding(self) -> Finding:
        fault = self.fault
        blocks = [
            list(self.opening()),
            _log(self.trial.broken),
            self.numbers() if self.trial.wrong else [],
            table(self.case_rows()) if self.case.entries <= SPELT_OUT else [],
            list(self.advice()),
            [" ".join(self.closing())],
        ]
        message = "\n\n".join(filter(None, map("\n".join, blocks)))
        case = self.trial.family.stored(self.trial.envelope)
        found = Finding(fault.equation, fault.layer, fault.mistake, message, case)
        found.size, found.trial, found.unshrunk = self.size, self.trial, fault.unshrunk
        return found

    @cached_property
    def size(self) -> float | None:
        if not self.trial.wrong or self.trial.non_finite:
            return None
        part, envelope = self.shown_part(), self.trial.envelope
        got = envelope.as_judged(part, ..., self.trial.answer[part])
        return relative_error(np.asarray(got, float), envelope.whole(part))

    def opening(self) -> Iterator[str]:
        fault, broken = self.fault, self.trial.broken
        if fault.onset:
            yield self._range(fault.onset)
        if broken:
            yield plain(broken.what[:500])
        elif fault.onset:
            return
        elif fault.digits and self.size and self.size < 10.0 ** (2 - fault.digits):
            yield f"Your results are right to about {fault.digits} digits, and no further."
            return
        elif fault.digits and not fault.names:
            yield f"Small entries are wrong, as in code that keeps about {fault.digits} digits."
        elif not fault.names or fault.equation == "state":
            yield self.what_is_wrong()
        yield from self.mistake()
        if others := [name.id for name in fault.names[1:]]:
            yield f"The same numbers would come from {listed(others)}."

    def what_is_wrong(self) -> str:
        return (_OPENINGS | self.openings)[self.fault.equation]

    def _range(self, onset: Onset) -> str:
        effect = "fails" if self.trial.broken else "is wrong" if self.size else "is not finite"
        if onset.large:
            where = f"an input, a weight or a function's argument reaches about {onset.at:.3g}"
        else:
            where = f"an input or a weight is below about {onset.at:.2g}"
        trouble = f"the answer {effect} once {where} in size"
        return f"The equations are right on ordinary values, but {trouble}."

    @np.errstate(all="ignore")
    def numbers(self) -> list[str]:
        part, envelope, rows = self.shown_part(), self.trial.envelope, []
        for block in envelope.blocks(part):  # a large part is shown by its first wrong block
            got = np.asarray(envelope.as_judged(part, block, self.trial.answer[part]))
            band = envelope.band(part, block)
            ratios = np.nan_to_num(excess(got, band), nan=np.inf, posinf=np.inf)
            worst_first = np.argsort(-ratios, axis=None, kind="stable")
            for flat in sorted(worst_first[: min(_ROWS, int(np.sum(ratios > 1)))]):
                index = tuple(map(int, np.unravel_index(flat, ratios.shape)))
                place = (index[0] + block.start, *index[1:]) if isinstance(block, slice) else index
                yours, expected = _told_apart(got[index], band.expected[index])
                rows.append([part.entry(place), yours, expected, allowed(band.tolerance[index])])
            if rows:
                break
        return [*table([["entry", "yours", "expected", "allowed"], *rows]), *self.footnotes()]

    def footnotes(self) -> Iterator[str]:
        if self.size is not None:
            yield f"  The relative error is {self.size:.2g}."

    def advice(self) -> Iterator[str]:
        fault = self.fault
        if fault.onset:
            yield _range_advice(fault.onset, fault.largest)
        elif fault.digits:
            yield (
                "The likely causes are a short constant, an epsilon or a clip, a step in a narrower"
                " type, or numbers printed with too few digits. If that is meant, declare"
                f" compute={fault.digits}. Any real mistake of that size would then pass too."
            )
        elif fault.convention and not fault.convention.contradicts:
            yield f"If that is your convention, change the declaration: {fault.convention.change}."
        elif fault.mistake == LOWER_PRECISION:
            [name] = fault.names
            keys = ["dtype", "compute"] if name.as_dtype else ["compute"]
            changes = ", or ".join(f'{key}="{name.detail}"' for key in keys)
            yield f"If that is meant, change the declaration: {changes}."
        elif (
            self.size is not None and self.size < _SLIGHT and not fault.kind
        ):  # from one case alone
            yield "An error so small may come from a short constant or an epsilon: see `compute`."
        else:
            yield from self.own_advice()

    def closing(self) -> Iterator[str]:
        fault = self.fault
        if fault.conditions:
            yield f"Only happens with {plain(listed(fault.conditions))}."
        if self.trial.answer and fault.equation not in ("state", "range"):
            yield from self.what_was_right()
        if fault.narrow_sums:
            dtype = self.case.dtype
            yield f'If your sums are kept in {dtype}, declare accumulate="{dtype}".'
            yield "A real mistake of this size in a long sum would then pass too."
        yield from map(plain, fault.remarks)


def spelt_out(array: Array, dtype: str) -> str:
    if np.ndim(array):
        return f"[{', '.join(spelt_out(each, dtype) for each in array)}]"
    return exact(float(array), dtype) if np.result_type(array).kind == "f" else str(array)


def finding_at_exit(broken: Broken, last: Any) -> Finding:
    closing = "No one case is to blame: the one named above is only the last that it was asked."
    message = "\n\n".join(filter(None, [broken.what, "\n".join(_log(broken)), closing]))
    return Finding(broken.equation, None, None, message, last)


def _log(broken: Broken | None) -> list[str]:
    every = broken.log.rstrip().splitlines() if broken else []
    earlier, lines = every[:-_LOG_LINES], every[-_LOG_LINES:]
    # Node and Java name an error before its stack, which may push it out of the last lines.
    if not any(map(_ERROR.match, lines)) and (errors := list(filter(_ERROR.match, earlier))):
        lines = [errors[-1], "...", *lines]
    return [f"  | {plain(line[-300:].expandtabs(4))}" for line in lines]


def _told_apart(a: float, b: float) -> tuple[str, str]:
    digits = next((n for n in range(4, 17) if number(a, n) != number(b, n)), 17)
    return number(a, min(17, digits + 2)), number(b, min(17, digits + 2))


def _range_advice(onset: Onset, largest: float | None) -> str:
    if not onset.large:
        return "Look for a threshold, an epsilon or an underflow. No `largest` accepts this."
    advice = "Look for an exponential that overflows, a missing shift, or a clip."
    if largest:
        advice += f" If the code is not meant for such values, declare largest={largest:g}."
    return advice
