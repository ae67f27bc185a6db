import click

from hosttune.cli.options import (
    Parsed,
    fallback_config,
    fallback_config_option,
    format_option,
    kinds_option,
    machine_option,
    open_machine,
)
from hosttune.cli.output import log
from hosttune.cli.reports import finish
from hosttune.engine.history import record_act
from hosttune.errors import Exit, Level
from hosttune.passes.emergency import begin_pause
from hosttune.passes.pause import is_reverted, operator_pause
from hosttune.quantities import parse_duration


@click.command("pause")
@click.argument("seconds", metavar="DURATION", type=Parsed("duration", parse_duration))
@kinds_option("--release", default=frozenset(), text="Lift these, and go on holding the others.")
@fallback_config_option
@machine_option
@format_option()
def command(
    seconds: int,
    release: frozenset[str],
    config_path: str | None,
    machine_path: str | None,
    output: str,
) -> Exit:
    """Leave the host alone for DURATION, such as 30m or 2h. A reboot ends it too."""
    machine = open_machine(machine_path)
    pause = operator_pause(machine, seconds, release)
    report = begin_pause(machine, pause, fallback_config(machine, config_path), log)
    if is_reverted(report.pauses):
        what = "a pause does not end a revert, so this changes nothing"
        log(Level.WARNING, f"{what}; {report.pauses[0].describe(report.time)}")
    else:
        record_act(machine, log, pause.describe(pause.until - seconds))
    return finish(report, output, report.apply_exit)
