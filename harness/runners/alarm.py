"""Interrupting Python code in this process when its time is up."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType

_AGAIN = 0.5  # seconds, for code that has swallowed the interruption


class Late(BaseException):
    """No `except Exception` in the candidate can swallow this."""


def alarm(seconds: float) -> AbstractContextManager[None]:
    """Only the main thread can be interrupted."""
    if threading.current_thread() is not threading.main_thread():
        return nullcontext()
    return _by_timer(seconds) if hasattr(signal, "setitimer") else _by_thread(seconds)


@contextmanager
def _by_timer(seconds: float) -> Iterator[None]:
    """It rings even while C code holds the interpreter. Anyone else's timer is put back."""
    if sys.platform == "win32":  # so that mypy reads no further there
        raise NotImplementedError

    def ring(number: int, frame: FrameType | None) -> None:
        raise Late

    started, handler = time.monotonic(), signal.signal(signal.SIGALRM, ring)
    theirs, interval = signal.setitimer(signal.ITIMER_REAL, seconds, _AGAIN)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        if theirs:
            signal.setitimer(
                signal.ITIMER_REAL, max(1e-3, theirs - (time.monotonic() - started)), interval
            )


@contextmanager
def _by_thread(seconds: float) -> Iterator[None]:
    """Windows has no timer signal, and only Ctrl-C's wakes a sleep there."""
    done, late = threading.Event(), threading.Event()

    def watch() -> None:
        while not done.wait(_AGAIN if late.is_set() else min(seconds, threading.TIMEOUT_MAX)):
            late.set()
            signal.raise_signal(signal.SIGINT)

    def ring(number: int, frame: FrameType | None) -> None:
        if not late.is_set():
            raise KeyboardInterrupt
        if not done.is_set():
            raise Late

    watcher, handler = threading.Thread(target=watch), signal.signal(signal.SIGINT, ring)
    try:
        watcher.start()
        yield
    finally:
        done.set()
        watcher.join()
        signal.signal(signal.SIGINT, handler or signal.SIG_DFL)
