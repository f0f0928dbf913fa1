"""The command that repeats a run, in each place where one can be started."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any


def in_shell(words: Sequence[str], options: Mapping[str, Any], program: Sequence[str] = ()) -> str:
    words = list(words)
    for key, value in _given(options).items():
        words.append(f"--{key.replace('_', '-')}")
        if value is not True:
            words.append(str(value))
    return shlex.join([*words, "--", *program] if program else words)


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
    test = os.path.relpath(plugin["root"] / path, plugin["folder"]) + mark + rest
    return in_shell(["pytest", test], {"backcheck_seed": seed, "backcheck_cases": plugin["cases"]})


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in options.items() if value is not None and value is not False
    }
