"""The command that repeats a run, in each place where one can be started."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any


def in_shell(words: Sequence[str], options: Mapping[str, Any], program: Sequence[str] = ()) -> str:
    words = list(words)
    for key, value in _given(options).items():
        words.append(f"--{key.replace('_', '-')}")
        if value is not True:
            words.append(str(value))
    return " ".join(map(quoted, [*words, "--", *program] if program else words))


def quoted(word: str) -> str:
    return quoted_for_windows(word) if os.name == "nt" else shlex.quote(word)


def quoted_for_windows(word: str) -> str:
    """Double quotes are the ones that cmd, PowerShell and Git Bash all know."""
    if re.fullmatch(r"[\w+=:./-]+", word):
        return word
    doubled = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word)  # only there does a backslash escape
    return '"' + doubled.replace('"', '\\"') + '"'


def in_python(name: str, seed: int | None, options: Mapping[str, Any]) -> str:
    keywords = (f"{key}={value!r}" for key, value in _given({"seed": seed, **options}).items())
    return f"backcheck.check({name}, {', '.join(keywords)})"


def in_pytest(plugin: Mapping[str, Any], seed: int | None) -> str | None:
    """None outside a test."""
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
    if not (plugin and test):
        return None
    # A test's id counts from pytest's root, and a command from the folder where it was typed.
    path, mark, rest = test.partition("::")
    path = str(plugin["root"] / path)
    with suppress(ValueError):  # on another drive
        path = os.path.relpath(path, plugin["folder"])
    test = path + mark + rest
    return in_shell(["pytest", test], {"backcheck_seed": seed, "backcheck_cases": plugin["cases"]})


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in options.items() if value is not None and value is not False
    }
