"""Suites and baselines: JSON Lines with a header, one case a line, and a count at the end."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import numpy as np

from backcheck.files.writing import replacing
from backcheck.impl.case import Case, Result
from backcheck.impl.documents import MAX_DOCUMENT, PathName, opened, parsed
from backcheck.impl.misuse import Misuse, brief, record, version, within
from backcheck.oracles.envelope import FIELDS, Envelope
from backcheck.properties.answers import Answer, Broken, as_result, label, read
from backcheck.properties.declaration import Declaration
from backcheck.properties.declare import declare
from backcheck.properties.trials import Trial
from backcheck.report import Finding
from backcheck.runners.protocol import doubles, dumps
from backcheck.views.text import outside


class Stored(ABC):
    kind: ClassVar[str]
    columns: ClassVar[tuple[str, ...]]  # the results that stand beside each case

    def __init__(self, path: PathName) -> None:
        self.path = path
        self.rows: list[tuple[Case, list[Answer]]] = []
        with opened(path) as text:
            lines = _documents(iter(partial(text.readline, MAX_DOCUMENT + 1), ""))
            number, header = next(lines, (1, None))
            with within(f"line {number}"):
                self.bias = self._header(header).bias
            for number, document in lines:
                with within(f"line {number}"):
                    if isinstance(document, dict) and "count" in document:
                        self._end(document, next(lines, None))
                        return
                    self.rows.append(self._row(document))
            raise Misuse(f"line {number}: cut short, since the closing count is missing")

    def _header(self, document: Any) -> Declaration:
        if not isinstance(document, dict) or document.get("kind") != self.kind:
            raise Misuse(
                f'not a {self.kind}, which starts with {{"format": 1, "kind": "{self.kind}", ...}}'
            )
        version(document.get("format"))
        return declare(
            record(document, "header", ["format", "kind", "declaration"], ["seed"])["declaration"]
        )

    def _end(self, document: Any, after: object) -> None:
        if record(document, "last line", ["count"])["count"] != len(self.rows):
            raise Misuse(f"counts {brief(document['count'])} cases, but there are {len(self.rows)}")
        if not self.rows:
            raise Misuse("there are no cases")
        if after is not None:
            raise Misuse("more follows the closing count")

    def _row(self, document: Any) -> tuple[Case, list[Answer]]:
        given = record(document, "row", ["case", *self.columns])
        case = Case.from_dict(given["case"])
        answers = [self._answer(case, given[column], column) for column in self.columns]
        if answers[0].keys() != answers[-1].keys():
            raise Misuse(f"{' and '.join(self.columns)} have different parts")
        return case, answers

    def _answer(self, case: Case, document: Any, column: str) -> Answer:
        try:
            answer = read(case, Result(**record(document, column, ["weights"], FIELDS)), self.bias)
        except Broken as broken:
            raise Misuse(f"{column}: {broken.what}") from None
        for part, array in answer.items():
            if not np.isfinite(array).all() or (column == "tolerance" and (array < 0).any()):
                raise Misuse(
                    f"{column}: the {label(part)} must be finite numbers, and no tolerance negative"
                )
        return answer

    def makers(self, declaration: Declaration) -> Iterator[Callable[[], Envelope | None]]:
        for n, (case, _) in enumerate(self.rows, 1):
            if key := declaration.objection(case):
                raise Misuse(f"{self.path}: case {n} is {outside(key, case)}")
        return (partial(Envelope, case, declaration.precision) for case, _ in self.rows)

    @abstractmethod
    def compare(self, index: int, trial: Trial) -> None:
        """Set the candidate's answer beside what is stored for the case."""

    @abstractmethod
    def findings(self, diagnosed: bool) -> list[Finding]:
        """`diagnosed` says whether the run has failures of its own."""

    @classmethod
    @contextmanager
    def writer(
        cls, path: PathName, declaration: Declaration, seed: int | None
    ) -> Iterator[Callable[..., None]]:
        """Gives a function that takes a case and an answer for each column."""
        written = 0

        def add(case: Case, *answers: Answer) -> None:
            nonlocal written
            written += 1
            results = dict(zip(cls.columns, map(_document, answers)))
            file.write(dumps({"case": case.to_dict(doubles), **results}))

        header = {"format": 1, "kind": cls.kind, "seed": seed, "declaration": declaration.given}
        with replacing(path) as file:
            file.write(f"{json.dumps(header, separators=(',', ':'))}\n".encode())  # any seed fits
            yield add
            file.write(dumps({"count": written}))


def _document(answer: Answer) -> dict[str, Any]:
    result = as_result({part: doubles(array) for part, array in answer.items()})
    return {field: value for field, value in vars(result).items() if value is not None}


def _documents(lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_DOCUMENT:
            raise Misuse(f"line {number}: longer than the limit of {MAX_DOCUMENT >> 20} MiB")
        if line.strip():
            yield number, parsed(line.rstrip(), number)
