"""Calling a Python candidate in this process."""

import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from backcheck.candidates import Candidate
from backcheck.oracles.rounding.envelope import Answer
from backcheck.properties.engine.answers import Broken, Unsupported
from backcheck.properties.engine.family import COSTLY
from backcheck.runners.patience import Patience

_OURS = (__file__, Candidate.__call__.__code__.co_filename)
_FRAMES = 4  # of the candidate's traceback


class _Late(BaseException):
    """No `except Exception` in the candidate can swallow this."""


def call(candidate: Candidate, case: Any) -> Answer:
    try:
        result = candidate(case.copy())  # it may keep or change its copy
    except Unsupported:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, MemoryError) and case.work > COSTLY:  # the machine's limit, not a bug
            raise
        what = "".join(traceback.format_exception_only(error)).strip()
        raise Broken("crash", f"It raised {what}", _where(error)) from None
    # The copy is for code that returns the same buffers at every call.
    return {part: array.copy() for part, array in candidate.family.read(case, result).items()}


def ask(candidate: Candidate, patience: Patience, case: Any) -> Answer:
    timeout = patience.for_next_call()
    try:
        with _alarm(timeout):
            return call(candidate, case)
    except _Late as late:
        patience.hung = True
        raise Broken(
            "timeout", f"It gave no answer within {timeout:g} s (timeout).", _where(late)
        ) from None


def _where(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if frame.filename not in _OURS]
    return "".join(traceback.format_list(theirs[-_FRAMES:]))


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Only the main thread can be interrupted. Anyone else's timer is put back afterwards."""
    in_main = threading.current_thread() is threading.main_thread()
    if not (in_main and hasattr(signal, "setitimer")):
        yield
        return

    def ring(number: int, frame: FrameType | None) -> None:
        raise _Late

    started, handler = time.monotonic(), signal.signal(signal.SIGALRM, ring)
    theirs, interval = signal.setitimer(signal.ITIMER_REAL, seconds, 0.5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        if theirs:
            signal.setitimer(
                signal.ITIMER_REAL, max(1e-3, theirs - (time.monotonic() - started)), interval
            )
