import click

from hosttune.cli.options import (
    fallback_config,
    fallback_config_option,
    format_option,
    machine_option,
    open_machine,
)
from hosttune.cli.output import log
from hosttune.cli.reports import finish
from hosttune.engine.history import record_act
from hosttune.errors import Exit
from hosttune.passes.emergency import begin_pause
from hosttune.passes.pause import revert_pause


@click.command("revert")
@fallback_config_option
@machine_option
@format_option()
def command(config_path: str | None, machine_path: str | None, output: str) -> Exit:
    """Put back what hosttune found, and stay paused until `resume` or a reboot."""
    machine, pause = open_machine(machine_path), revert_pause()
    report = begin_pause(machine, pause, fallback_config(machine, config_path), log)
    record_act(machine, log, pause.describe(report.time))
    return finish(report, output, report.apply_exit)
