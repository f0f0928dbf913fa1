"""A candidate's process: requests in, replies out, its log kept, and nothing left behind.

It imports nothing heavy, so that the child can start while this process loads NumPy.
"""

import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from backcheck.impl.reading.misuse import Misuse

Reply = TypeVar("Reply")

LOG_BYTES = 4096
_CHUNK = 2**20
_POLL = 0.05  # a grandchild may hold the pipes open after the child has died
_GRACE = 10.0  # to exit at the end of the input; a leak checker takes some seconds there


class Silent(Exception):
    """No reply came: the `equation` is crash, timeout or shape."""

    def __init__(self, equation: str, what: str) -> None:
        super().__init__(what)
        self.equation, self.what = equation, what


class Child:
    def __init__(self, command: Sequence[str]) -> None:
        self.command = list(command)
        self.process: subprocess.Popen[bytes] | None = None

    @classmethod
    def python(cls, target: str) -> "Child":
        return cls([sys.executable, "-P", "-u", "-m", "backcheck.runners.worker", target])

    def start(self) -> None:
        pipe = subprocess.PIPE
        self.output, self._log = bytearray(), bytearray()
        try:  # in a session of its own, so that its descendants can be ended with it
            process = subprocess.Popen(
                self.command, 0, None, pipe, pipe, pipe, start_new_session=True
            )
        except OSError as error:
            raise Misuse(f"cannot run {self.command[0]}: {error.strerror}") from None
        assert process.stdin and process.stdout and process.stderr
        self.process, self._pipes = process, (process.stdin, process.stdout, process.stderr)
        self._selector = selectors.DefaultSelector()
        os.set_blocking(process.stdin.fileno(), False)
        self._selector.register(process.stdout, selectors.EVENT_READ, self.output.extend)
        self._selector.register(process.stderr, selectors.EVENT_READ, self.log)

    def log(self, text: bytes | bytearray) -> None:
        self._log += text[-LOG_BYTES:]
        del self._log[:-LOG_BYTES]

    def recent_log(self) -> str:
        self._pump(0, memoryview(b""))
        return self._log.decode(errors="replace")

    def exchange(self, request: bytes, take: Callable[[], Reply | None], timeout: float) -> Reply:
        """Send the request, and read until `take` finds the reply in `self.output`."""
        assert self.process
        unsent, deadline = memoryview(request), time.monotonic() + timeout
        reply = None
        while True:
            ended = self.process.poll() is not None
            heard, unsent = self._pump(0 if ended else _POLL, unsent)
            reply = take() if reply is None else reply
            if reply is not None and not unsent:
                return reply
            late = time.monotonic() > deadline
            if ended and (late or not heard):
                raise Silent("crash", f"It {_ending(self.process.returncode)} without a reply.")
            if late:
                raise Silent("timeout", f"It gave no reply within {timeout:g} s (--timeout).")

    def _pump(self, wait: float, unsent: memoryview) -> tuple[bool, memoryview]:
        """Write and read whatever can be, so that neither side ever blocks on a full pipe."""
        stdin, heard = self._pipes[0], False
        if unsent:
            try:
                unsent = unsent[os.write(stdin.fileno(), unsent[:_CHUNK]) :]
            except BlockingIOError:
                pass
            except BrokenPipeError:
                unsent = unsent[:0]
        if unsent:
            self._selector.register(stdin, selectors.EVENT_WRITE)
        events = self._selector.select(wait)
        if unsent:
            self._selector.unregister(stdin)
        for key, _ in events:
            if key.data and (data := os.read(key.fd, _CHUNK)):
                key.data(data)
                heard = True
            elif key.data:
                self._selector.unregister(key.fileobj)
        return heard, unsent

    def finish(self, timeout: float) -> str | None:
        """End its input, and say how it ended if that was with an error."""
        assert self.process
        self._pipes[0].close()
        deadline = time.monotonic() + min(timeout, _GRACE)
        while self.process.poll() is None and time.monotonic() < deadline:
            self._pump(0.001, memoryview(b""))
            self.log(self.output)
            self.output.clear()
        return _ending(self.process.returncode) if self.process.returncode else None

    def stop(self) -> None:
        if (process := self.process) is None:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        for each in (self._selector, *self._pipes):
            each.close()
        self.process = None


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
