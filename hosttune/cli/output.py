"""Results go to stdout, logs to stderr. A quiet pass has neither, so click is imported late."""

import os
from collections.abc import Iterable, Mapping

from hosttune.errors import Level, Problem, printable

JSON_VERSION = 1


COLOURS = {Level.ERROR: "red", Level.WARNING: "yellow"}


def say(line: str = "") -> None:
    import click

    click.echo(printable(line))


def log(level: Level, line: str) -> None:
    import click

    from hosttune.machine.stderr import stderr_is_journal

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
    import json

    import click

    document = {"version": JSON_VERSION, "config_hash": config_hash, **fields}
    click.echo(json.dumps(document, indent=2))
