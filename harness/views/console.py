"""Printing, and writing a report's files."""

import json
import re
import sys
from collections.abc import Sequence

import click

from backcheck.files.writing import write
from backcheck.report import EXIT_CODES, Report
from backcheck.views.terminal import lines_of
from backcheck.views.text import fitted

_COLOURS = {"PASS": "green", "FAIL": "red", "WRONG": "red", "INCONCLUSIVE": "yellow"}


def show(lines: Sequence[str], err: bool = False) -> None:
    """click drops the colours when the stream is no terminal."""
    text = fitted(lines, (sys.stderr if err else sys.stdout).encoding or "ascii")
    verdicts = re.compile(r"^(PASS|FAIL|INCONCLUSIVE)\b|\bWRONG$", re.MULTILINE)
    click.echo(
        verdicts.sub(lambda word: click.style(word[0], _COLOURS[word[0]], bold=True), text), err=err
    )


def publish(report: Report, json_file: str | None) -> int:
    """Print the report, write its JSON if that is asked for, and give the exit code."""
    show(lines_of(report), err=json_file == "-")
    if json_file == "-":
        click.echo(json.dumps(report.to_dict()))
    elif json_file:
        write(json_file, json.dumps(report.to_dict()) + "\n")
    return EXIT_CODES[report.verdict]
