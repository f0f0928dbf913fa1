"""The protocol's lines: picking a program's declaration and replies out of all that it prints."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import orjson

from backcheck.impl.case import Case, Result
from backcheck.impl.misuse import Misuse, one_of, version
from backcheck.oracles.envelope import FIELDS
from backcheck.properties.answers import Answer, Broken, Unsupported, read
from backcheck.properties.declaration import Declaration
from backcheck.properties.declare import declare

_KEYS = ("id", *FIELDS, "unsupported", "error")

# A message may follow log text that had no newline of its own.
_OPENING = re.compile(rb'\{\s*"')
# However the program's language spells them. Strings are matched too, so as to be left alone.
_NON_FINITE = re.compile(
    rb'("(?:[^"\\]|\\.)*")|[-+]?(?:nan(?:\(\w*\))?|inf(?:inity)?|\d[\d.]{0,40}e\+?(?:3(?:09|[1-9]\d)|[4-9]\d\d|[1-9]\d{3,9})\b)',
    re.IGNORECASE,
)


def dumps(document: Any) -> bytes:
    """One line of JSON, whose floats read back exactly."""
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


def doubles(array: Any) -> Any:
    """A narrower float's shortest digits would read back as another double."""
    return np.ascontiguousarray(array, float) if np.ndim(array) else float(array)


def request(case: Case, id: int) -> bytes:
    return dumps({"id": id, **case.to_dict(doubles)})


def objects(line: bytes) -> Iterator[dict[str, Any]]:
    """The JSON objects that end the line."""
    starts = [opening.start() for opening in islice(_OPENING.finditer(line), 64)]
    for start in dict.fromkeys([*starts[:4], *starts[-4:]]):
        for loads in (orjson.loads, _leniently):
            try:
                yield loads(line[start:])
                break
            except (ValueError, RecursionError):
                continue


def _leniently(text: bytes) -> Any:
    """Numbers that are not finite become null, and a reason may hold any bytes."""
    finite = _NON_FINITE.sub(lambda found: found[1] or b"null", text)
    return json.loads(finite.decode(errors="replace"), strict=False)


def is_reply(message: dict[str, Any], id: int) -> bool:
    """A log may hold JSON too, and even the request itself."""
    says = message.keys() & {"weights", "biases", "unsupported", "error"}
    return (
        message.get("id") == id
        and "layers" not in message
        and bool(says or message.keys() <= {*_KEYS})
    )


def is_stray(message: dict[str, Any]) -> bool:
    """Whether a message that is no reply would be one, with the right id."""
    return bool(message.keys() & {"weights", "unsupported", "error"}) and message.keys() <= {*_KEYS}


def is_garbled(line: bytes, id: int) -> bool:
    """Whether a line that is no reply was meant as the one to request `id`."""
    return (
        b'"weights"' in line
        and b'"layers"' not in line
        and bool(re.match(rb'\s*\{\s*"id"\s*:\s*%d\b' % id, line))
    )


def declaration(message: dict[str, Any]) -> Declaration:
    version(message.pop("backcheck"), "backcheck")
    return declare(message)


def answer(message: dict[str, Any], case: Case, bias: bool) -> Answer:
    if message.get("unsupported") not in (None, False):
        raise Unsupported(message["unsupported"])
    if message.get("error") not in (None, False):
        raise Broken("crash", f"It reported an error: {message['error']}")
    try:
        for key in message:  # a misspelt part would otherwise go unjudged
            one_of(key, _KEYS, "The reply", "key")
    except Misuse as error:
        raise Broken("shape", f"{error}.") from None
    parts = {field: message.get(field) for field in FIELDS}
    if "loss" in message and parts["loss"] is None:
        parts["loss"] = np.nan
    return read(case, Result(**parts), bias)
