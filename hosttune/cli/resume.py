import click

from hosttune.cli.options import (
    fallback_config,
    fallback_config_option,
    format_option,
    machine_option,
    open_machine,
)
from hosttune.cli.output import log
from hosttune.cli.reports import finish, warn_of_refusal
from hosttune.errors import Exit, Level
from hosttune.passes.emergency import end_pause
from hosttune.passes.pause import active_pauses
from hosttune.passes.report import Report


@click.command("resume")
@fallback_config_option
@machine_option
@format_option()
def command(config_path: str | None, machine_path: str | None, output: str) -> Exit:
    """End a pause or a revert, and put the config back at once."""
    machine = open_machine(machine_path)
    report = end_pause(machine, fallback_config(machine, config_path), log)
    if not (was_paused := report is not None):
        log(Level.NOTICE, "there was no pause")
    report = report or Report(active_pauses(machine), machine.clock.now())
    warn_of_refusal(report)
    return finish(report, output, report.apply_exit, {"was_paused": was_paused})
