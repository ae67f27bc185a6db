"""Results go to stdout, logs to stderr."""

import json
import os
from collections.abc import Iterable, Mapping

import click

from hosttune.errors import Level, Problem, printable
from hosttune.machine.stderr import stderr_is_journal

JSON_VERSION = 1
COLOURS = {Level.ERROR: "red", Level.WARNING: "yellow"}


def say(line: str = "") -> None:
    click.echo(printable(line))


def log(level: Level, line: str) -> None:
    line = printable(line)
    if stderr_is_journal():
        line = f"<{level.value}>{line}"
    elif level in COLOURS and not os.environ.get("NO_COLOR"):
        line = click.style(line, fg=COLOURS[level])
    click.echo(line, err=True)


def log_problems(problems: Iterable[Problem]) -> None:
    for problem in problems:
        log(Level.ERROR, str(problem) if problem.place else f"error: {problem}")


def print_json(config_hash: str | None, fields: Mapping[str, object]) -> None:
    document = {"version": JSON_VERSION, "config_hash": config_hash, **fields}
    click.echo(json.dumps(document, indent=2))
