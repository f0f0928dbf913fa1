"""Writing a file whole or not at all."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from backcheck.impl.reading.documents import PathName
from backcheck.impl.reading.misuse import Misuse

# These may lead to a regular file, which the shell has opened and which must stay the same one.
_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def is_stream(name: PathName) -> bool:
    """Whether it is standard output, a device or a pipe, which is written to and not replaced."""
    if name == "-" or str(name).startswith(_DESCRIPTORS):
        return True
    return os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name))


@contextmanager
def replacing(name: PathName) -> Iterator[BinaryIO]:
    """A file that takes the place of `name` only if the block ends without an error."""
    try:
        if name == "-":
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif is_stream(name):
            with open(name, "ab") as file:
                yield file
        else:
            with _draft_of(Path(os.path.realpath(name))) as file:
                yield file
    except OSError as error:
        raise Misuse(f"cannot write {name}: {error.strerror}") from None


@contextmanager
def _draft_of(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):  # first, so that a private file is never readable
                _copy_permissions(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown"):  # Windows has no owners
        with suppress(PermissionError):  # not everyone may
            os.chown(new, status.st_uid, status.st_gid)
    shutil.copymode(old, new)


def write(name: PathName, text: str) -> None:
    with replacing(name) as file:
        file.write(text.encode(errors="backslashreplace"))


def json_line(document: Any) -> bytes:
    """One line of JSON, whose floats read back exactly."""
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
