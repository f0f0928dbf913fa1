"""A suite as a C99 header. A user's text enters it only as escaped strings."""

import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from typing import Any

import numpy as np

from backcheck.files.stored import Row
from backcheck.files.writing import replacing
from backcheck.impl.dtypes import Array, to_bits
from backcheck.impl.network.case import Case, Layer
from backcheck.impl.operations.case import OperationCase
from backcheck.impl.reading.documents import PathName
from backcheck.impl.reading.misuse import Misuse
from backcheck.oracles.network.envelope import Part
from backcheck.oracles.operations import parts
from backcheck.oracles.operations.envelope import groups_by_value
from backcheck.oracles.rounding.envelope import Answer

USUAL_BYTES = 960_000  # of the cases in a header for which no number of them is given
_TIED = parts.Part(parts.TIED)


def write_header(path: PathName, rows: Iterable[Row], seed: int | None, format: int) -> int:
    """Gives the number of cases."""
    common, types = (
        files("backcheck").joinpath(f"templates/{name}.h").read_text("utf-8")
        for name in ("suite", "network" if format == 1 else "operation")
    )
    common = common.replace("SEED", str(seed)).replace("FORMAT", str(format))
    top, bottom = common.replace("/* TYPES */\n", types).split("/* CASES */\n")
    n = 0
    with replacing(path) as file:
        file.write(top.encode())
        for n, row in enumerate(rows, 1):
            file.write(_text(f"backcheck_{n}", row).encode())
        cases = "".join(f"    &backcheck_{i},\n" for i in range(1, n + 1))
        file.write(f"#define BACKCHECK_COUNT {n}\n".encode())
        index = f"static const backcheck_case *const backcheck_cases[] = {{\n{cases}}};\n"
        file.write((index + bottom).encode())
    return n


def fitting(rows: list[Row]) -> list[Row]:
    """Those that fit the usual size, and at least one. Half of the room is for the larger cases."""
    entries = [row[0].entries for row in rows]
    sizes = [
        len(_text("backcheck_100", r)) if n < USUAL_BYTES / 100 else USUAL_BYTES
        for r, n in zip(rows, entries)
    ]
    smallest_first = np.argsort(entries, kind="stable").tolist()
    kept = {smallest_first[0]}
    for order, room in ((smallest_first, USUAL_BYTES / 2), (range(len(rows)), USUAL_BYTES)):
        for n in order:
            if sizes[n] < USUAL_BYTES / 10 and sum(sizes[k] for k in kept | {n}) <= room:
                kept.add(n)
    return [rows[n] for n in sorted(kept)]


def _text(name: str, row: Row) -> str:
    case, (expected, tolerance) = row
    writer = _Writer(name, expected, tolerance)
    fields = ",\n    ".join(
        writer.network(case) if isinstance(case, Case) else writer.operation(case)
    )
    return "\n".join(
        [*writer.tables, f"static const backcheck_case {name} = {{\n    {fields}}};\n\n"]
    )


def _number(value: float) -> str:
    """Hexadecimal floats are exact in every compiler."""
    if value == round(value) and abs(value) < 1e6:
        return f"{value:.1f}" if value == 0 and np.signbit(value) else str(round(value))
    return re.sub(r"\.?0*p\+?", "p", float(value).hex())


def _string(text: str) -> str:
    safe = (
        chr(b) if re.match(rb"[\w .()-]", bytes([b])) else f"\\{b:03o}"
        for b in text.encode(errors="replace")
    )
    return f'"{"".join(safe)}"'


class _Writer:
    def __init__(self, name: str, expected: Answer, tolerance: Answer) -> None:
        self.name, self.expected, self.tolerance = name, expected, tolerance
        self.tables: list[str] = []

    def table(self, kind: str, items: Iterable[str], across: int = 1) -> str:
        if not (values := list(items)):
            return "NULL"
        name = f"{self.name}_{len(self.tables)}"
        body = ",\n ".join(",".join(values[i : i + across]) for i in range(0, len(values), across))
        self.tables.append(f"static const {kind} {name}[] = {{{body}}};")
        return name

    def numbers(self, array: Array) -> str:
        return self.table("double", map(_number, np.ravel(array).astype(float).tolist()), 8)

    def band(self, part: Any, name: str, sums: str = "NULL, NULL") -> str:
        if part not in self.expected:
            return _braced(_string(name), part.layer, 0, "NULL, NULL", sums)
        expected = self.expected[part]
        short = to_bits(self.tolerance[part] * (1 + 2**-9), 9)  # up, to two hexadecimal digits
        values = f"{np.size(expected)}, {self.numbers(expected)}, {self.numbers(short)}"
        return _braced(_string(name), part.layer or 0, values, sums)

    def gradient(self, case: OperationCase, part: Any) -> str:
        if _TIED not in self.expected:
            return self.band(part, part.name)
        sums = self.table("backcheck_band", [self.band(_TIED, _TIED.label)])
        groups = self.table("int64_t", map(str, groups_by_value(case, [part.name])), 16)
        return self.band(part, part.name, f"{sums}, {groups}")

    def network(self, case: Case) -> Iterator[str]:
        layers = [self.layer(k, layer) for k, layer in enumerate(case.layers, 1)]
        yield f"{len(layers)}, {len(case.x)}, {self.table('backcheck_layer', layers)}"
        yield ", ".join(map(_string, (case.dtype, case.loss, case.reduction)))
        yield ", ".join(
            _number(each or 0) for each in (case.loss_param, case.l2, case.learning_rate)
        )
        yield f"{self.numbers(case.x)}, {self.numbers(case.y)}"
        yield from (
            self.band(Part(field), field) for field in ("loss", "outputs", "input_gradient")
        )

    def layer(self, k: int, layer: Layer) -> str:
        units, inputs = layer.weights.shape
        function = _string(layer.activation), _number(layer.param or 0)
        bands = (self.band(Part(field, k), field) for field in ("weights", "biases"))
        return _braced(
            inputs, units, *function, *map(self.numbers, (layer.weights, layer.biases)), *bands
        )

    def arrays(self, arrays: Mapping[str, Array]) -> str:
        def item(name: str, x: Array) -> str:
            shape = self.table("int64_t", map(str, x.shape), 16)
            return _braced(_string(name), x.ndim, shape, x.size, self.numbers(x))

        return self.table("backcheck_array", [item(*each) for each in arrays.items()])

    def operation(self, case: OperationCase) -> Iterator[str]:
        outputs = [
            self.band(part, part.label) for part in self.expected if part.field == parts.OUTPUT
        ]
        names = [part.name for part in self.expected if part.is_gradient]
        gradients = [self.gradient(case, part) for part in self.expected if part.is_gradient]
        yield f"{_string(case.operation)}, {_string(case.dtype)}"
        yield f"{len(case.inputs)}, {len(case.settings)}, {len(outputs)}, {len(gradients)}"
        yield self.arrays(case.inputs)
        yield self.table("backcheck_setting", (_setting(*each) for each in case.settings.items()))
        yield self.arrays(dict(zip(parts.upstream_names(len(case.upstreams)), case.upstreams)))
        yield self.arrays({name: case.added_to[name] for name in names} if case.added_to else {})
        yield f"{self.table('backcheck_band', outputs)}, {self.table('backcheck_band', gradients)}"


def _setting(name: str, value: Any) -> str:
    if isinstance(value, str | None):
        return _braced(_string(name), 0, "{0, 0}", "NULL" if value is None else _string(value))
    values = list(value) if isinstance(value, tuple) else [value]
    if len(values) > 2 or not all(isinstance(each, int | float) for each in values):
        raise Misuse(f"settings.{name}: a C header holds text, a number or a pair of numbers")
    pair = _braced(*(_number(float(n)) for n in [*values, 0, 0][:2]))
    return _braced(_string(name), len(values), pair, "NULL")


def _braced(*fields: object) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"
