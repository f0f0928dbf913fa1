"""What the recorders share."""

import linecache
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from backcheck.impl.dtypes import FORMATS
from backcheck.oracles.tape.step import Origin

# A user's function, given its inputs and its settings by name.
Call = Callable[[Mapping[str, Any], Mapping[str, Any]], Any]


class Untraceable(Exception):
    """The function does something that a tape cannot follow."""


class Frame(NamedTuple):
    code: CodeType
    line: int
    instruction: int


def outputs_of(returned: Any, is_real: Callable[[Any], bool]) -> list[Any]:
    """The arrays of real numbers in whatever a function returned."""
    if isinstance(returned, Mapping):
        returned = list(returned.values())
    if isinstance(returned, list | tuple):
        return [found for each in returned for found in outputs_of(each, is_real)]
    return [returned] if is_real(returned) else []


def coarser(a: str, b: str) -> str:
    return b if b in FORMATS and FORMATS[b].u > FORMATS[a].u else a


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """NumPy's and PyTorch's global generators start from the seed, and are put back afterwards."""
    if seed is None:
        yield
        return
    generators = _torch_generators()
    states, state = [each.get_state() for each in generators], np.random.get_state()
    np.random.seed(seed)
    for each in generators:
        each.manual_seed(seed)
    try:
        yield
    finally:
        np.random.set_state(state)
        for each, before in zip(generators, states):
            each.set_state(before)


def _torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    return [torch.default_generator, *torch.cuda.default_generators] if torch else []


def running() -> Iterator[FrameType]:
    """The frames of the function that is being recorded, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not (frame.f_code.co_name == "record" and owner(frame.f_code) == "us"):
        yield frame
        frame = frame.f_back


def origin_in(frames: Iterable[Frame], call: str, module: str = "") -> Origin:
    """The innermost line that is the user's own, or else a library's."""
    found = None
    for frame in frames:
        whose = owner(frame.code)
        if whose == "user":
            found = frame
            break
        if whose == "library" or (whose == "framework" and frame.code.co_name == "forward"):
            found = found or frame
    if found is None:
        return Origin(call, "", call, module)
    return Origin(*_line(found.code.co_filename, found.line), call, module, found.instruction)


@cache
def _line(path: str, number: int) -> tuple[str, str]:
    return f"{os.path.basename(path)}:{number}", linecache.getline(path, number).strip()


_PACKAGE = Path(sys.modules["backcheck"].__file__ or "").parent
_OURS = (str(_PACKAGE) + os.sep, str(Path(__file__).parents[1]) + os.sep)


@cache
def owner(code: CodeType) -> str:
    """Whose it is: "us", "framework", "library", "python" or "user"."""
    path = code.co_filename
    if path.startswith(_OURS):
        return "us"
    _, installed, inside = path.partition("-packages" + os.sep)
    if installed:
        is_framework = inside.partition(os.sep)[0] in ("torch", "jax", "numpy")
        return "framework" if is_framework else "library"
    return "python" if path.startswith((sysconfig.get_path("stdlib"), "<frozen")) else "user"
