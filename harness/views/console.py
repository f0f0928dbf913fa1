"""Printing, and writing a report's files."""

import errno
import json
import os
import re
import sys
from collections.abc import Sequence

import click

from backcheck.files.writing import write
from backcheck.impl.reading.misuse import Misuse
from backcheck.report import EXIT_CODES, Outcome
from backcheck.views.terminal import lines_of
from backcheck.views.text import encoding_of, fitted

_COLOURS = {"PASS": "green", "FAIL": "red", "WRONG": "red", "INCONCLUSIVE": "yellow"}


def show(lines: Sequence[str], err: bool = False) -> None:
    """click drops the colours when the stream is no terminal."""
    text = fitted(lines, encoding_of(sys.stderr if err else sys.stdout))
    verdicts = re.compile(r"^(PASS|FAIL|INCONCLUSIVE)\b|\bWRONG$", re.MULTILINE)
    _echo(verdicts.sub(lambda word: click.style(word[0], _COLOURS[word[0]], bold=True), text), err)


def _echo(text: str, err: bool = False) -> None:
    """A reader that has left, as `head` does, changes neither the verdict nor the files."""
    try:
        click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)
    except OSError as error:
        # Python would try the unwritten text again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # the second is Windows's word for it
            raise Misuse(f"cannot print: {error.strerror}") from None


def publish(report: Outcome, json_file: str | None, verbose: bool = False) -> int:
    """Print the report, write its JSON if that is asked for, and give the exit code."""
    show(lines_of(report, verbose), err=json_file == "-")
    if json_file == "-":
        _echo(json.dumps(report.to_dict()))
    elif json_file:
        write(json_file, json.dumps(report.to_dict()) + "\n")
    return EXIT_CODES[report.verdict]
