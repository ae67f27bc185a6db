import click

from hosttune.cli.options import (
    at_option,
    config_option,
    format_option,
    machine_option,
    only_option,
    open_machine,
)
from hosttune.cli.output import log, say
from hosttune.cli.reports import finish_apply, warn_of_other_config
from hosttune.engine.results import folded
from hosttune.errors import Exit, Level, Refused
from hosttune.passes.apply import apply
from hosttune.passes.preview import preview
from hosttune.passes.request import Request


@click.command("apply")
@config_option
@machine_option
@only_option
@click.option("--dry-run", is_flag=True, help="Print the changes, and make none.")
@at_option
@format_option()
def command(
    config_path: str,
    machine_path: str | None,
    kinds: frozenset[str],
    dry_run: bool,
    at: float | None,
    output: str,
) -> Exit:
    """Make the host match the config. With nothing to change, print nothing."""
    if at is not None and not dry_run and machine_path is None:
        fix = "add --dry-run to look, or switch by hand with `hosttune profile on NAME`"
        raise Refused("--at cannot change the real host, whose next pass would undo it", fix)
    machine, request = open_machine(machine_path), Request(config_path, kinds, at=at)
    if dry_run:
        report, _ = preview(machine, request, foresee=True)
        for text in folded(ln for ln in report.lines if output == "text" and not ln.result):
            say(text)
        for note in report.notes:
            log(Level.NOTICE, f"note: {note}")
    else:
        report = apply(machine, request, log)
        warn_of_other_config(machine, config_path, report)
    return finish_apply(report, output)
