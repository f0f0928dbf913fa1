"""Suites and baselines: JSON Lines with a header, one case a line, and a count at the end."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backcheck.families import family_of
from backcheck.files.writing import json_line, replacing
from backcheck.impl.network.case import Case
from backcheck.impl.reading.documents import MAX_DOCUMENT, PathName, opened, parsed
from backcheck.impl.reading.misuse import Misuse, brief, record, version, within
from backcheck.oracles.rounding.envelope import Answer
from backcheck.properties.engine.answers import Broken, doubles
from backcheck.properties.engine.family import Family

Row = tuple[Any, list[Answer]]  # a case, and an answer for each column


class Kind(NamedTuple):
    name: str
    columns: tuple[str, ...]  # the results that stand beside each case


SUITE = Kind("suite", ("expected", "tolerance"))
BASELINE = Kind("baseline", ("answer",))


def read_rows(path: PathName, kind: Kind) -> list[Row]:
    rows: list[Row] = []
    with opened(path) as text:
        lines = _documents(iter(partial(text.readline, MAX_DOCUMENT + 1), ""))
        number, header = next(lines, (1, None))
        with within(f"line {number}"):
            family = _header(header, kind)
        for number, document in lines:
            with within(f"line {number}"):
                if isinstance(document, dict) and "count" in document:
                    _check_end(document, len(rows), next(lines, None))
                    return rows
                rows.append(_row(document, kind, family))
        raise Misuse(f"line {number}: cut short, since the closing count is missing")


def _documents(lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_DOCUMENT:
            raise Misuse(f"line {number}: longer than the limit of {MAX_DOCUMENT >> 20} MiB")
        if line.strip():
            yield number, parsed(line.rstrip(), number)


def _header(document: Any, kind: Kind) -> Family[Any, Any]:
    if not isinstance(document, dict) or document.get("kind") != kind.name:
        opening = f'{{"format": ..., "kind": "{kind.name}", ...}}'
        raise Misuse(f"not a {kind.name}, which starts with {opening}")
    version(document.get("format"), latest=2)
    header = record(document, "header", ["format", "kind", "declaration"], ["seed"])
    family = family_of(header["declaration"])
    version(header["format"], latest=family.format)
    return family


def _check_end(document: Any, rows: int, after: object) -> None:
    if record(document, "last line", ["count"])["count"] != rows:
        raise Misuse(f"counts {brief(document['count'])} cases, but there are {rows}")
    if not rows:
        raise Misuse("there are no cases")
    if after is not None:
        raise Misuse("more follows the closing count")


def _row(document: Any, kind: Kind, family: Family[Any, Any]) -> Row:
    given = record(document, "row", ["case", *kind.columns])
    case = Case.from_dict(given["case"])
    if getattr(case, "operation", None) != family.declaration.given.get("operation"):
        raise Misuse("case: it is not of the kind that the header declares")
    answers = [_answer(family, case, given[column], column) for column in kind.columns]
    if answers[0].keys() != answers[-1].keys():
        raise Misuse(f"{' and '.join(kind.columns)} have different parts")
    return case, answers


def _answer(family: Family[Any, Any], case: Any, document: Any, column: str) -> Answer:
    try:
        answer = family.parse(case, document, column)
    except Broken as broken:
        raise Misuse(f"{column}: {broken.what}") from None
    for part, array in answer.items():
        if not np.isfinite(array).all() or (column == "tolerance" and (array < 0).any()):
            rule = "must be finite numbers, and no tolerance negative"
            raise Misuse(f"{column}: the {part.label} {rule}")
    return answer


@contextmanager
def row_writer(
    path: PathName, kind: Kind, family: Family[Any, Any], seed: int | None
) -> Iterator[Callable[..., None]]:
    """Gives a function that takes a case and an answer for each column."""
    written = 0

    def add(case: Any, *answers: Answer) -> None:
        nonlocal written
        written += 1
        results = dict(zip(kind.columns, map(family.write, answers)))
        file.write(json_line({"case": case.to_dict(doubles), **results}))

    header = {
        "format": family.format,
        "kind": kind.name,
        "seed": seed,
        "declaration": family.declaration.given,
    }
    with replacing(path) as file:
        file.write(f"{json.dumps(header, separators=(',', ':'))}\n".encode())  # any seed fits
        yield add
        file.write(json_line({"count": written}))
