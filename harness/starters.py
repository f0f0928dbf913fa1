"""The `init` and `operations` commands."""

import json
import textwrap
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from backcheck.impl.operations.catalogue import BUILTINS, Builtin
from backcheck.impl.operations.description import Description
from backcheck.impl.reading.misuse import Misuse, one_of
from backcheck.impl.words import listed, written
from backcheck.repeat import quoted
from backcheck.views.text import fitted, table

_WORKED = "layer_norm"  # the one operation whose mathematics the starters hold
_UNBROKEN = "\N{NO-BREAK SPACE}"
_KEYS = max(len(key) for each in BUILTINS.values() for key in each.settings)  # a column's width
_CHECKS = {
    "python": "backcheck check {}",
    "c": "cc {} -o adapter -lcjson -lm && backcheck check -- ./adapter",
    "js": "backcheck check -- node {}",
    "ctypes": "backcheck check {}",
    "kernel": "backcheck check {}",
}
_NEEDS = {
    "c": " It needs cJSON, which on Debian and Ubuntu is the package libcjson-dev.",
    "ctypes": " It needs a C compiler.",
    "kernel": " It needs PyTorch.",
}


def init(language: str, operation: str | None, output: str | None) -> str:
    """Gives what to tell the user."""
    suffix = language if one_of(language, _CHECKS, "language") in ("c", "js") else "py"
    path = Path(output or f"adapter.{suffix}")
    if operation is None and language in ("python", "c", "js"):
        texts = {path: (files("backcheck") / "templates" / f"adapter.{suffix}").read_text("utf-8")}
    elif language == "c":
        raise Misuse("operation: for an operation in C, run backcheck init ctypes --operation NAME")
    else:
        texts = _starters(
            language, BUILTINS[one_of(operation or _WORKED, BUILTINS, "operation")], path
        )
    for each in texts:
        if each.exists():
            raise Misuse(f"cannot write {each}: File exists")
    for each, text in texts.items():
        try:
            with open(each, "xb") as file:  # never over the user's own work
                file.write(text.encode())
        except OSError as error:
            raise Misuse(f"cannot write {each}: {error.strerror}") from None
    todo = "" if operation in (None, _WORKED) else " Put your call where it says."
    command = _CHECKS[language].format(quoted(str(path)))
    return (
        f"Wrote {listed(list(map(str, texts)))}.{_NEEDS.get(language, '')}{todo} Check it with:"
        f" {command}"
    )


def _starters(language: str, builtin: Builtin, path: Path) -> dict[Path, str]:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("backcheck"), trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["written"] = written
    source = path.with_name(f"{builtin.name}.c")
    if language == "ctypes" and path == source:
        raise Misuse(f"output: {source} is for the C function; give the adapter's name")
    templates = {
        "python": {path: "operation.py"},
        "js": {path: "operation.js"},
        "kernel": {path: "kernel.py"},
        "ctypes": {path: "ctypes.py", source: "ctypes.c"},
    }[language]
    # A file's name is the user's text, and these stand in comments.
    file = "".join(c if c.isalnum() or c in "._-" else "_" for c in path.name)
    fields = _fields(builtin) | {"file": file, "source": source.name}
    return {
        to: environment.get_template(f"{name}.jinja").render(fields).replace(_UNBROKEN, " ")
        for to, name in templates.items()
    }


def _fields(builtin: Builtin) -> dict[str, Any]:
    inputs = {name: each for name, each in builtin.inputs.items() if name not in builtin.extra}
    reals = [name for name, each in inputs.items() if each.kind == "real"]
    settings = {key: [setting.default] for key, setting in builtin.settings.items()}
    declared = {"operation": builtin.name} | ({"settings": settings} if settings else {})
    worked = builtin.name == _WORKED
    described = ", ".join(_shown(name, each) for name, each in inputs.items())
    described = f"The inputs are {described}. The output: {builtin.gives}."
    if settings:
        defaults = (_unbroken(f"{key}={written(value)}") for key, [value] in settings.items())
        described += f" The declared settings: {', '.join(defaults)}."
    return {
        "name": builtin.name,
        "worked": worked,
        "status": "It passes as it is. Replace the mathematics with your own."
        if worked
        else "It holds no mathematics yet, and declines every case until you put your call in.",
        "arguments": list(inputs),
        "reals": reals,
        "gradients": [name for name in reals if name not in builtin.constants],
        "settings": settings,
        "outputs": builtin.outputs,
        "broadcasts": builtin.broadcasts,
        "described": textwrap.wrap(described, 90),
        "declaration": ", ".join(f"{key}={written(value)}" for key, value in declared.items()),
        "message": json.dumps({"backcheck": 1, **declared}),
        "numbers": [*_sizes(inputs, builtin.broadcasts), *_numbers(builtin)],
    }


def _shown(name: str, description: Description) -> str:
    return _unbroken(f"{name} [{description.axes}]")


def _unbroken(text: str) -> str:
    return text.replace(" ", _UNBROKEN)


def _sizes(inputs: dict[str, Description], broadcasts: bool) -> Iterator[tuple[str, str, str]]:
    """For each axis: its type in ctypes, its name, and the Python that gives it."""
    found: dict[str, str] = {}
    for name, description in inputs.items():
        terms = description.terms
        for axis, term in enumerate(terms):
            if term is None and not broadcasts:
                span = f"{axis or ''}:{axis + 1 - len(terms) or ''}"
                found.setdefault(
                    "places" if axis else "rows", f"int(np.prod({name}.shape[{span}]))"
                )
            elif term and term.factor == 1 and not term.over:
                found.setdefault(
                    term.names[0],
                    f"{name}.shape[{axis - len(terms) if None in terms[:axis] else axis}]",
                )
    return (("int64", axis, code) for axis, code in found.items())


def _numbers(builtin: Builtin) -> Iterator[tuple[str, str, str]]:
    """The same for each setting whose default is a number, a flag or a pair."""
    for key, setting in builtin.settings.items():
        code = f'case.settings["{key}"]'
        if isinstance(setting.default, tuple):
            yield from (("int64", f"{key}_{axis}", f"{code}[{n}]") for n, axis in enumerate("hw"))
        elif isinstance(setting.default, int | float):
            yield "double" if isinstance(setting.default, float) else "int64", key, code


def operations() -> str:
    lines = [line for each in BUILTINS.values() for line in (each.name, *table(_rows(each)), "")]
    lines.append('A setting has the first of its values, unless you declare others, or "any".')
    return fitted(lines).replace(_UNBROKEN, " ")


def _rows(builtin: Builtin) -> list[list[str]]:
    inputs = {name: _shown(name, each) for name, each in builtin.inputs.items()}
    rows = {
        "inputs": ", ".join(text for name, text in inputs.items() if name not in builtin.extra),
        "if declared": ", ".join(inputs[name] for name in builtin.extra),
        "optional": ", ".join(builtin.optional),
        "output": builtin.gives,
    }
    for key, setting in builtin.settings.items():
        rows[key] = ", ".join(_unbroken(written(v)) for v in (setting.default, *setting.others))
    return [[key.ljust(_KEYS), text] for key, text in rows.items() if text]
