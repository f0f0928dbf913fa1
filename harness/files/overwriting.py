"""An output replaces only an empty file or an earlier output of its own kind."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from backcheck.files.writing import is_stream
from backcheck.impl.reading.documents import MAX_DOCUMENT, opened, parsed
from backcheck.impl.reading.misuse import Misuse

_HEAD = 4096  # characters, within which each kind of file says what it is
_OPENINGS = {
    "HTML report": r"<!doctype html>\s*<html[^>]*>(\s*<meta[^>]*>)*\s*<title>backcheck: ",
    "JUnit report": r'<\?xml[^>]*>\s*<testsuites>\s*<testsuite name="backcheck\.',
    "C header": r"/\* A backcheck suite, format ",
    "suite": r'\{\s*"format":\s*\d+,\s*"kind":\s*"suite"',
    "baseline": r'\{\s*"format":\s*\d+,\s*"kind":\s*"baseline"',
}
_PRINTABLE = ("JSON report", "suite", "C header")


def check_outputs(outputs: Mapping[str, str | None]) -> None:
    """Refuse, before any work, what could not or must not be written. Each name is by its kind."""
    taken = set()
    for kind, name in outputs.items():
        if name == "-" and kind not in _PRINTABLE:
            raise Misuse(f"give a file for the {kind}; it cannot go to standard output")
        if not name or is_stream(name):
            continue
        path = Path(os.path.realpath(name))
        if reason := "this run uses it for another output" if path in taken else _bar(path, kind):
            raise Misuse(f"cannot write {name}: {reason}")
        taken.add(path)


def _bar(path: Path, kind: str) -> str | None:
    folder = next(each for each in path.parents or [path] if os.path.exists(each))
    if os.path.isdir(path):
        return "it is a folder"
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        return f"{folder} is not a writable folder"
    if not os.path.exists(path):
        return None
    if not os.access(path, os.W_OK):
        return "it is read-only"
    if path.stat().st_size and (held := _kind_of(path)) != kind:
        what = f"it is a {held}" if held else f"it holds something that is no {kind}"
        return f"{what}. Choose another name, or remove it"
    return None


def _kind_of(path: Path) -> str | None:
    try:
        with opened(path) as text:
            head = text.read(_HEAD).lstrip()
            for kind, opening in _OPENINGS.items():
                if re.match(opening, head):
                    return kind
            document = parsed(head + text.read(MAX_DOCUMENT)) if head.startswith("{") else {}
    except Misuse:
        return None
    return "JSON report" if {"format", "verdict", "failures"} <= document.keys() else None
