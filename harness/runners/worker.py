"""The process in which the command line runs a Python candidate.

There it can print, hang in C or die, and harm neither the run nor its report. Messages are
pickles behind their length, on private copies of the standard streams.
"""

import importlib
import importlib.util
import os
import pickle
import sys
import traceback
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from backcheck.candidates import Candidate, marked
from backcheck.families import users_definition
from backcheck.impl.reading.misuse import Misuse, one_of, within
from backcheck.oracles.operations.definitions import Undefined
from backcheck.oracles.recorders.differences import TooLarge
from backcheck.properties.engine.answers import Broken, Unsupported
from backcheck.runners.function import call
from backcheck.runners.remote import Served

HEADER = 8


def framed(message: Any) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(HEADER) + body


def load(target: str) -> tuple[str, Candidate]:
    """FILE.py, FILE.py:NAME or MODULE:NAME."""
    source, name = (
        (target, "") if target.endswith(".py") or ":" not in target else target.rsplit(":", 1)
    )
    with within(source):
        members = vars(_module(source))
        candidates = {id(each): key for key, each in members.items() if isinstance(each, Candidate)}
        if not candidates and name not in members:
            raise Misuse("no candidate found: mark a function with @backcheck.candidate(...)")
        if not name and len(candidates) > 1:
            raise Misuse(
                f"choose one of its candidates with :NAME ({', '.join(candidates.values())})"
            )
        if name not in members:
            name = one_of(name or next(iter(candidates.values())), candidates.values(), "candidate")
        return name, marked(members[name])


def _module(source: str) -> ModuleType:
    path = Path(source)
    if path.suffix == ".py" and not path.is_file():
        raise Misuse("no such file")
    if path.suffix != ".py" and (path.is_file() or os.path.dirname(source)):
        raise Misuse("not a Python file; a program goes after --")
    sys.dont_write_bytecode, sys.argv = True, [source]
    sys.path[:0] = [str(path.resolve().parent), os.getcwd()]
    try:
        return _run_file(path) if path.suffix == ".py" else importlib.import_module(source)
    except Misuse:
        raise
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(path.resolve())
        ]
        place = f"line {lines[-1]}: " if lines else ""
        raise Misuse(f"{place}importing it raised {type(error).__name__}: {error}") from None


def _run_file(path: Path) -> ModuleType:
    name = "_target" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def serve(target: str) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for stream in (sys.stdout, sys.stderr):  # as the log is read; and printing δ is no crash
        cast(TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")

    def send(message: Any) -> None:
        replies.write(framed(message))
        replies.flush()

    try:
        name, candidate = load(target)
    except Misuse as error:
        return send(error)
    declaration, definition = candidate.declaration, users_definition(candidate.family)
    context, foreign = getattr(declaration, "context", None), definition and definition.foreign
    send((name, declaration.given, candidate.compiles, context, foreign))
    served = definition and Served(definition)
    while requests.read(HEADER):
        job, *arguments = pickle.load(requests)
        try:
            work = partial(call, candidate) if job == "call" else getattr(served, job)
            send([work(*arguments)])
        except Unsupported as reason:
            send(Unsupported(str(reason)))
        except (Broken, Misuse, Undefined, TooLarge) as error:
            send(error)
        except MemoryError:
            return send(MemoryError())


if __name__ == "__main__":
    serve(sys.argv[1])
