"""Reading JSON as people save it, with errors that name the place."""

import json
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from backcheck.impl.reading.misuse import Misuse, brief, within

PathName = str | PathLike[str]

MAX_DOCUMENT = 2**29  # characters in a case, or in a line of a suite or baseline
MAX_FILE = 2**32


@contextmanager
def opened(path: PathName, limit: int = MAX_FILE) -> Iterator[TextIO]:
    """The file as text, from UTF-8 or UTF-16, with or without a byte-order mark."""
    with within(path):
        try:
            status = Path(path).stat()
            if not stat.S_ISREG(status.st_mode):
                raise Misuse("not a regular file")
            if status.st_size > limit:
                raise Misuse(f"larger than the limit of {limit >> 20} MiB")
            with open(path, "rb") as raw:
                encoding = json.detect_encoding(raw.read(4))
            with open(path, encoding=encoding) as text:
                yield text
        except OSError as error:
            raise Misuse(error.strerror or error) from None
        except UnicodeError as error:
            raise Misuse(f"not UTF-8 or UTF-16 text ({error})") from None


def parsed(text: str, line: int = 1) -> Any:
    """One JSON value, whose text starts on `line` of its file."""
    try:
        return json.loads(text, object_pairs_hook=_once_each)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, column {error.colno}"
        raise Misuse(f"{place}: cut short or not JSON ({error.msg})") from None
    except RecursionError:
        raise Misuse(f"line {line}: nested too deeply") from None
    except ValueError as error:
        raise Misuse(f"line {line}: {error}") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {brief(key)} is given twice")
        found[key] = value
    return found
