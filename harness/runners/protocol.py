"""The protocol's lines: picking a program's declaration and replies out of all that it prints."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import orjson

from backcheck.families import family_without_code
from backcheck.files.writing import json_line
from backcheck.impl.reading.misuse import Misuse, version
from backcheck.oracles.network.envelope import FIELDS
from backcheck.oracles.rounding.envelope import Answer
from backcheck.properties.engine.answers import Broken, Unsupported, doubles
from backcheck.properties.engine.family import Family

_ABOUT = ("id", "unsupported", "error")
_KEYS = (*_ABOUT, *FIELDS, "gradients")
_FOR_GRADIENTS = ("gradient", "grads", "grad", "buffers")  # as a log, these would end in a timeout

# A message may follow log text that had no newline of its own.
_OPENING = re.compile(rb'\{\s*"')
# However the program's language spells them. Strings are matched too, so as to be left alone.
_NON_FINITE = re.compile(
    rb'("(?:[^"\\]|\\.)*")|[-+]?(?:nan(?:\(\w*\))?|inf(?:inity)?|\d[\d.]{0,40}e\+?(?:3(?:09|[1-9]\d)|[4-9]\d\d|[1-9]\d{3,9})\b)',
    re.IGNORECASE,
)


def request(case: Any, id: int) -> bytes:
    document = case.to_dict(doubles)
    if "operation" in document:
        del document["format"]
    return json_line({"id": id, **document})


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
    says = message.keys() & {"weights", "biases", "gradients", "unsupported", "error"}
    misspelt = any(isinstance(message.get(key), dict) for key in _FOR_GRADIENTS)
    return (
        message.get("id") == id
        and message.keys().isdisjoint({"layers", "upstream"})
        and bool(says or misspelt or message.keys() <= {*_KEYS})
    )


def is_stray(message: dict[str, Any]) -> bool:
    """Whether a message that is no reply would be one, with the right id."""
    return bool(
        message.keys() & {"weights", "gradients", "unsupported", "error"}
    ) and message.keys() <= {*_KEYS}


def is_garbled(line: bytes, id: int) -> bool:
    """Whether a line that is no reply was meant as the one to request `id`."""
    return (
        (b'"weights"' in line or b'"gradients"' in line)
        and not (b'"layers"' in line or b'"upstream"' in line)
        and bool(re.match(rb'\s*\{\s*"id"\s*:\s*%d\b' % id, line))
    )


def family(message: dict[str, Any]) -> Family[Any, Any]:
    version(message.pop("backcheck"), "backcheck")
    return family_without_code(message)


def answer(message: dict[str, Any], case: Any, family: Family[Any, Any]) -> Answer:
    if message.get("unsupported") not in (None, False):
        raise Unsupported(message["unsupported"])
    if message.get("error") not in (None, False):
        raise Broken("crash", f"It reported an error: {message['error']}")
    parts = {key: value for key, value in message.items() if key not in _ABOUT}
    try:
        return family.parse(case, parts, "The reply")
    except Misuse as error:  # a misspelt part would otherwise go unjudged
        raise Broken("shape", f"{error}.") from None
