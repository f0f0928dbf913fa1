"""The lines of an operation, as a page lists them."""

from typing import Any

from backcheck.impl.words import plain
from backcheck.oracles.tape.step import Tape
from backcheck.views.operations.worked import lines_of

_MOST = 80


def listing(tape: Tape, faulty: list[str]) -> list[dict[str, Any]]:
    """Each line once, in the order in which it first runs. The faulty ones are never left out."""
    sources = {origin.where: origin.source for origin, _ in lines_of(tape)}
    return [
        {"where": plain(where), "source": plain(source), "faulty": where in faulty}
        for n, (where, source) in enumerate(sources.items())
        if n < _MOST or where in faulty
    ]
