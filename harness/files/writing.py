"""Writing a file whole or not at all."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from backcheck.impl.documents import PathName
from backcheck.impl.misuse import Misuse


@contextmanager
def replacing(name: PathName) -> Iterator[BinaryIO]:
    """A file that takes the place of `name` only if the block ends without an error."""
    path = Path(os.path.realpath(name))
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        if name == "-":
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
            return
        if Path(name).exists() and not Path(name).is_file():  # a device or a pipe must stay one
            with open(name, "wb") as file:
                yield file
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise Misuse(f"cannot write {name}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write(name: PathName, text: str) -> None:
    with replacing(name) as file:
        file.write(text.encode(errors="backslashreplace"))
