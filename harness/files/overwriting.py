"""Refusing, before any work, an output that would destroy something of the user's."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from backcheck.impl.misuse import Misuse

_SOURCE = {
    *(".py", ".ipynb", ".js", ".mjs", ".cjs", ".ts", ".c", ".h", ".cc", ".cpp", ".hpp", ".cu"),
    *(".rs", ".go", ".java", ".kt", ".cs", ".jl", ".m", ".r", ".f90", ".swift", ".zig", ".sh"),
}
_OURS = re.compile(rb'"kind": ?"(suite|baseline)"|A backcheck (suite)')


def check_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str | None]) -> None:
    """`outputs` has each file's name under its kind. Only JSON and a suite may go to "-"."""
    taken = {os.path.realpath(name) for name in inputs if name}
    for kind, name in outputs.items():
        if not name or name == os.devnull:
            continue
        if name == "-":
            if kind not in ("json", "suite"):
                raise Misuse(f"{kind}: give a file; it cannot go to standard output")
        elif os.path.isdir(name):
            raise Misuse(f"cannot write {name}: it is a folder")
        elif os.path.realpath(name) in taken:
            raise Misuse(f"cannot write {name}: this run uses it for something else")
        elif (held := _holds(Path(name))) not in (None, kind):
            raise Misuse(f"cannot write {name}: it is a {held}. Choose another name, or remove it")
        taken.add(os.path.realpath(name))


def _holds(path: Path) -> str | None:
    start = b""
    if os.path.isfile(path):  # a pipe must not be read
        with suppress(OSError), path.open("rb") as file:
            start = file.read(64)
    if ours := _OURS.search(start):
        return (ours[1] or ours[2]).decode()
    return "source file" if start and path.suffix.lower() in _SOURCE else None
