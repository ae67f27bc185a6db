from collections.abc import Iterator

import click

from hosttune.cli.annotations import annotation
from hosttune.cli.options import (
    at_option,
    config_option,
    format_option,
    machine_option,
    only_option,
    open_machine,
)
from hosttune.cli.output import say
from hosttune.cli.reports import finish, pause_lines
from hosttune.config.load import load_config
from hosttune.engine.results import folded
from hosttune.errors import Exit, Refused
from hosttune.passes.holding import target_failures
from hosttune.passes.inputs import validate_on
from hosttune.passes.preview import preview
from hosttune.passes.report import Report
from hosttune.passes.request import Request


@click.command("check")
@config_option
@machine_option
@only_option
@click.option("--config-only", is_flag=True, help="Look at no machine, unless --machine gives one.")
@at_option
@format_option("github")
def command(
    config_path: str,
    machine_path: str | None,
    kinds: frozenset[str],
    config_only: bool,
    at: float | None,
    output: str,
) -> Exit:
    """Is the config valid, and does the host match it? Reads only.

    Exits 0 if so, 1 for drift or a pause, 2 for a bad config, 3 if something cannot be read
    or a target is not held.
    """
    try:
        if config_only:
            config = load_config(config_path)
            if machine_path is not None:
                validate_on(open_machine(machine_path), config)
            report = Report(pauses=(), now=0)
            report.config_hash = config.digest
        else:
            machine = open_machine(machine_path)
            report, _ = preview(machine, Request(config_path, kinds, at=at))
            report.failures += target_failures(machine, report)
    except Refused as error:
        # Runners read annotations from stderr too, and a refusal leaves stdout empty.
        for problem in error.problems if output == "github" else ():
            click.echo(annotation("error", problem.message, problem.place), err=True)
        raise
    for level, line in _findings(report):
        if output == "github":
            click.echo(annotation(level, line))
        elif output == "text":
            say(line if level == "error" else f"note: {line}")
    for failure in report.errors if output == "github" else ():
        click.echo(annotation("error", failure))
    return finish(report, output, report.check_exit)


def _findings(report: Report) -> Iterator[tuple[str, str]]:
    yield from (("error", pause) for pause in pause_lines(report))
    for text, lines in folded(line for line in report.lines if not line.result).items():
        yield (
            ("notice", f"{text}; the next pass pins it")
            if lines[0].change.young
            else ("error", text)
        )
    yield from (("notice", note) for note in report.notes)
