"""A candidate's process: requests in, replies out, its log kept, and nothing left behind.

It imports nothing heavy, so that the child can start while this process loads NumPy. Each pipe has
a thread, since Windows cannot wait on pipes, and neither side may ever block on a full one.
"""

import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, Queue, SimpleQueue
from threading import Thread
from typing import IO, Any, TypeVar

from backcheck.impl.reading.misuse import Misuse
from backcheck.runners.group import Group

Reply = TypeVar("Reply")
Sink = Callable[[bytes], None]

LOG_BYTES = 4096
_CHUNK = 2**16  # what a pipe holds
_BACKLOG = 64  # chunks, after which a flood waits in its pipe
_POLL = 0.05  # a grandchild may hold the pipes open after the child has died
_LAG = 0.002  # of the log's thread behind the reply's
_DRAIN = 1.0  # for the pipes to close, which a descendant that left the group can prevent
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
        self.output, self._log = bytearray(), bytearray()
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._heard: Queue[tuple[Sink, bytes]] = Queue(_BACKLOG)
        self._open = 0  # pipes that are still being read
        process = _started(*self.command)
        self._group, self.process = Group(process.pid), process
        _in_background(_write, process.stdin, self._requests)
        for pipe, sink in ((process.stdout, self.output.extend), (process.stderr, self.log)):
            _in_background(_read, pipe, sink, self._heard)
            self._open += 1

    def log(self, text: bytes | bytearray) -> None:
        self._log += text[-LOG_BYTES:]
        del self._log[:-LOG_BYTES]

    def recent_log(self) -> str:
        for _ in range(_BACKLOG):
            if not self._listen(_LAG):
                break
        return self._log.decode(errors="replace").replace("\r\n", "\n")

    def exchange(self, request: bytes, take: Callable[[], Reply | None], timeout: float) -> Reply:
        """Send the request, and read until `take` finds the reply in `self.output`."""
        assert self.process
        deadline = time.monotonic() + timeout
        self._requests.put(request)
        while True:
            if ended := self.process.poll() is not None:
                self._drain()
            else:
                self._listen(_POLL if self._open else _LAG)
            if (reply := take()) is not None:
                return reply
            if ended:
                raise Silent("crash", f"It {_ending(self.process.returncode)} without a reply.")
            if time.monotonic() > deadline:
                raise Silent("timeout", f"It gave no reply within {timeout:g} s (--timeout).")

    def _listen(self, wait: float) -> bool:
        """Take in one chunk, or a pipe's end, if either comes in time."""
        try:
            sink, chunk = self._heard.get(timeout=wait)
        except Empty:
            return False
        if chunk:
            sink(chunk)
        else:
            self._open -= 1
        return True

    def _drain(self) -> None:
        """End all that could still write, and take in what was written."""
        self._group.kill()
        deadline = time.monotonic() + _DRAIN
        while self._open and time.monotonic() < deadline:
            self._listen(_POLL)
        self._open = 0

    def finish(self, timeout: float) -> str | None:
        """End its input, and say how it ended if that was with an error."""
        assert self.process
        self._requests.put(None)
        deadline = time.monotonic() + min(timeout, _GRACE)
        while self.process.poll() is None and time.monotonic() < deadline:
            self._listen(_LAG)
            self.log(self.output)
            self.output.clear()
        code = self.process.returncode
        self._drain()
        return _ending(code) if code else None

    def stop(self) -> None:
        if (process := self.process) is None:
            return
        self._requests.put(None)
        self._drain()
        process.kill()  # in case it could not be put in a group
        process.wait()
        self.process = None


def _started(program: str, *arguments: str) -> "subprocess.Popen[bytes]":
    # By itself, Windows finds no .cmd file, and looks beside this Python before it looks on PATH.
    command, pipe = [shutil.which(program) or program, *arguments], subprocess.PIPE
    try:
        return subprocess.Popen(command, 0, None, pipe, pipe, pipe, start_new_session=True)
    except OSError as error:
        raise Misuse(f"cannot run {program}: {error.strerror}") from None


def _in_background(function: Callable[..., None], *arguments: Any) -> None:
    Thread(target=function, args=arguments, daemon=True).start()


def _write(pipe: IO[bytes], requests: SimpleQueue[bytes | None]) -> None:
    with suppress(OSError), pipe:  # the child may have stopped reading
        while (request := requests.get()) is not None:
            unsent = memoryview(request)
            while unsent:
                unsent = unsent[pipe.write(unsent) :]


def _read(pipe: IO[bytes], sink: Sink, heard: Queue[tuple[Sink, bytes]]) -> None:
    with suppress(OSError), pipe:
        while chunk := pipe.read(_CHUNK):
            heard.put((sink, chunk))
    heard.put((sink, b""))


def _ending(code: int) -> str:
    if code >= 2**31:  # how Windows tells of a crash: 0xC0000005 is a bad address
        return f"exited with status 0x{code:X}"
    if code >= 0:
        return f"exited with status {code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
