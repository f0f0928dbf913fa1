"""A suite as a C99 header. Only checked names and numbers enter it, never a user's free text."""

from collections.abc import Iterable, Iterator
from importlib.resources import files

from backcheck.files.stored import Row
from backcheck.files.writing import replacing
from backcheck.impl.dtypes import Array
from backcheck.impl.reading.documents import PathName
from backcheck.oracles.network.envelope import Part


def write_header(path: PathName, rows: Iterable[Row], seed: int | None) -> int:
    """Gives the number of cases."""
    top, bottom = (
        files("backcheck").joinpath("templates/suite.h").read_text("utf-8").split("/* CASES */\n")
    )
    n = 0
    with replacing(path) as file:
        file.write(top.replace("SEED", str(seed)).encode())
        for n, row in enumerate(rows, 1):
            file.writelines(f"{line}\n".encode() for line in _case(f"backcheck_{n}", row))
        cases = "".join(f"    &backcheck_{i},\n" for i in range(1, n + 1))
        file.write(f"#define BACKCHECK_COUNT {n}\n".encode())
        index = f"static const backcheck_case *const backcheck_cases[] = {{\n{cases}}};\n"
        file.write((index + bottom).encode())
    return n


def _case(name: str, row: Row) -> Iterator[str]:
    case, (expected, tolerance) = row
    arrays: list[str] = []

    def numbers(array: Array) -> str:
        """Hexadecimal floats are exact in every compiler."""
        values = [float(value).hex() for value in array.ravel()]
        body = ",\n    ".join(", ".join(values[i : i + 4]) for i in range(0, len(values), 4))
        arrays.append(f"static const double {name}_{len(arrays)}[] = {{\n    {body}}};")
        return f"{name}_{len(arrays) - 1}"

    def band(part: Part) -> str:
        if part not in expected:
            return f'{{"{part.field}", {part.layer}, 0, NULL, NULL}}'
        values = f"{expected[part].size}, {numbers(expected[part])}, {numbers(tolerance[part])}"
        return f'{{"{part.field}", {part.layer or 0}, {values}}}'

    layers = [
        f'    {{{case.sizes[k - 1]}, {case.sizes[k]}, "{layer.activation}",'
        f" {(layer.param or 0.0).hex()}, {numbers(layer.weights)}, {numbers(layer.biases)},\n"
        f"     {band(Part('weights', k))},\n     {band(Part('biases', k))}}},"
        for k, layer in enumerate(case.layers, 1)
    ]
    scalars = ", ".join(
        (each or 0.0).hex() for each in (case.loss_param, case.l2, case.learning_rate)
    )
    fields = [
        f"{len(case.layers)}, {len(case.x)}, {name}_layers",
        f'"{case.dtype}", "{case.loss}", "{case.reduction}"',
        f"{scalars}, {numbers(case.x)}, {numbers(case.y)}",
        *(band(Part(field)) for field in ("loss", "outputs", "input_gradient")),
    ]
    yield from arrays
    yield "\n".join([f"static const backcheck_layer {name}_layers[] = {{", *layers, "};"])
    yield f"static const backcheck_case {name} = {{\n    " + ",\n    ".join(fields) + "};\n"
