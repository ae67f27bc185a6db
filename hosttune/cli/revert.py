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
from hosttune.engine.chronicle import record_act
from hosttune.engine.emergency import begin_pause
from hosttune.engine.pause import revert_pause
from hosttune.errors import Exit


@click.command("revert")
@fallback_config_option
@machine_option
@format_option()
def command(config_path: str | None, machine_path: str | None, output: str) -> Exit:
    """Release everything that hosttune set, and stay paused until `resume` or a reboot."""
    machine, pause = open_machine(machine_path), revert_pause()
    report = begin_pause(machine, pause, fallback_config(machine, config_path), log)
    record_act(machine, log, pause.describe(report.time))
    return finish(report, output, report.apply_exit)
