"""Candidates in a process of their own, which is started again whenever it hangs or dies."""

import pickle
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from backcheck.families import family_of, with_definition
from backcheck.impl.reading.misuse import Misuse, brief, within
from backcheck.oracles.rounding.envelope import Answer
from backcheck.properties.engine.answers import Broken
from backcheck.properties.engine.family import Family
from backcheck.runners import protocol
from backcheck.runners.child import Child, Reply, Silent
from backcheck.runners.patience import Patience
from backcheck.runners.remote import Remote
from backcheck.runners.worker import HEADER, framed

_END = re.compile(rb"\}[ \t\r]{0,32}\n")
_TO_DECLARE = 5.0  # seconds, at least
_SECOND_THOUGHTS = 1.0  # seconds for a sound reply to follow a line that looked like a broken one


class Process(ABC):
    name: str
    family: Family[Any, Any]

    def __init__(self, child: Child, timeout: float | None) -> None:
        self.child, self.patience = child, Patience(timeout)
        self.greet()

    @abstractmethod
    def greet(self) -> None:
        """Read the declaration."""

    @abstractmethod
    def exchange(self, case: Any, timeout: float) -> Answer: ...

    def ask(self, case: Any) -> Answer:
        return self._alive(lambda timeout: self.exchange(case, timeout))

    def _alive(self, exchange: Callable[[float], Reply]) -> Reply:
        if self.child.process is None:
            try:
                self.child.start()
                self.greet()
            except Misuse as error:
                raise self._ended(Silent("crash", f"It would not start again: {error}")) from None
        try:
            return exchange(self.patience.for_next_call())
        except Silent as silent:
            raise self._ended(silent) from None
        except Broken as broken:
            broken.log = self.child.recent_log() + broken.log
            raise

    def finish(self) -> Broken | None:
        """End the process. An error there, as from a leak checker, is a crash."""
        ending = self.child.process and self.child.finish(self.patience.usual)
        if ending:
            return self._ended(Silent("crash", f"At the end of its input, it {ending}."))
        self.child.stop()
        return None

    def _ended(self, silent: Silent) -> Broken:
        broken = Broken(silent.equation, silent.what, self._last_words())
        broken.fatal = True
        self.patience.hung |= silent.equation == "timeout"
        self.child.stop()
        return broken

    def _last_words(self) -> str:
        return self.child.recent_log() if self.child.process else ""

    def _unready(self, silent: Silent) -> str:
        last = self._last_words().strip().splitlines()[-1:]
        return silent.what + "".join(f" Its last line: {line[-200:]}" for line in last)


class Python(Process):
    def greet(self) -> None:
        try:  # importing a framework can take far longer than a call
            greeting = self._exchange(b"", self.patience.to_start(60))
        except Silent as silent:
            raise Misuse(
                f"{self.child.command[-1]}: the import failed. {self._unready(silent)}"
            ) from None
        self.name, given, self.patience.compiles, context, foreign = greeting
        self.family = family_of(given, context)
        if foreign is not None:
            self.family = with_definition(self.family, Remote(self._request, foreign))

    def exchange(self, case: Any, timeout: float) -> Answer:
        answer: Answer = self._exchange(framed(("call", case)), timeout)[0]
        return answer

    def _request(self, *job: Any) -> Any:
        return self._alive(lambda timeout: self._exchange(framed(job), timeout)[0])

    def _exchange(self, request: bytes, timeout: float) -> Any:
        message = self.child.exchange(request, self._take, timeout)
        if isinstance(message, Exception):
            raise message
        return message

    def _take(self) -> Any:
        output = self.child.output
        if len(output) < HEADER + int.from_bytes(output[:HEADER]):
            return None
        message = pickle.loads(memoryview(output)[HEADER:])
        output.clear()
        return message


class Program(Process):
    id, replied = 0, False

    def greet(self) -> None:
        program, *arguments = self.child.command
        self.name = "-".join(Path(word).name for word in [program, *arguments])
        self.searched = 0  # bytes of the output known to end no message
        timeout = max(self.patience.usual, _TO_DECLARE)
        try:
            message = self._await(b"", lambda message: "backcheck" in message, 2**20, timeout)
        except Silent as silent:
            raise Misuse(
                f'{program} printed no declaration, the line {{"backcheck": 1, ...}}. Is it'
                f" flushing its standard output after each line? {self._unready(silent)}"
            ) from None
        with within(program):
            self.family = protocol.family(message)

    def exchange(self, case: Any, timeout: float) -> Answer:
        self.id += 1
        longest = 2**20 + 400 * case.entries
        advice = "" if self.replied else " Is it flushing its standard output after each line?"

        def wanted(message: dict[str, Any]) -> bool:
            nonlocal advice
            if protocol.is_stray(message):  # it may be a log, so the true reply gets its full time
                advice = f' It printed one with "id": {brief(message.get("id"))}, not {self.id}.'
            return protocol.is_reply(message, self.id)

        try:
            message = self._await(protocol.request(case, self.id), wanted, longest, timeout)
        except Silent as silent:
            if silent.equation == "timeout":
                silent.what += advice
            raise
        self.replied = True
        return protocol.answer(message, case, self.family)

    def _await(
        self, request: bytes, wanted: Callable[[dict[str, Any]], bool], longest: int, timeout: float
    ) -> dict[str, Any]:
        output, garbled = self.child.output, list[float]()

        def take() -> dict[str, Any] | None:
            # Only a line that ends in a brace can hold a message. All others go to the log at once.
            while found := _END.search(output, self.searched):
                start = output.rfind(b"\n", 0, found.start()) + 1
                self.child.log(output[:start])
                line = bytes(output[start : found.end()])
                del output[: found.end()]
                self.searched = 0
                for message in filter(wanted, protocol.objects(line)):
                    return message
                self.child.log(line)
                if request and protocol.is_garbled(line, self.id):
                    garbled.append(time.monotonic())
            done = max(output.rfind(b"\n", self.searched) + 1, len(output) - longest)
            self.child.log(output[:done])
            del output[:done]
            self.searched = max(0, len(output) - 64)
            if garbled and time.monotonic() > garbled[0] + min(_SECOND_THOUGHTS, timeout / 2):
                raise Silent("shape", f'Its reply is not one line of JSON with "id": {self.id}.')
            return None

        return self.child.exchange(request, take, timeout)

    def _last_words(self) -> str:
        self.child.log(self.child.output)
        return super()._last_words()
