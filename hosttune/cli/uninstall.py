import click

from hosttune.cli.options import fallback_config, fallback_config_option, open_machine
from hosttune.cli.output import log, log_problems
from hosttune.cli.reports import finish
from hosttune.engine.history import record_act
from hosttune.errors import Exit, Incomplete
from hosttune.install.lifecycle import uninstall
from hosttune.passes.emergency import begin_pause, release_everything
from hosttune.passes.pause import revert_pause


@click.command("uninstall")
@click.option("--revert", is_flag=True, help="Also release every cap, pin and limit.")
@click.option("--force", is_flag=True, help="Reload systemd even beside legacy GPU containers.")
@fallback_config_option
def command(revert: bool, force: bool, config_path: str | None) -> Exit:
    """Stop and remove the systemd units. Settings stay as they are, unless --revert is given."""
    machine = open_machine(None)
    config_path = fallback_config(machine, config_path)  # while the units are there to say it
    try:
        uninstall(machine, force, log)
    except Incomplete as error:
        if not revert:
            raise
        # A unit may still be running, so the release has to be held by a pause.
        log_problems(error.problems)
        pause = revert_pause()
        report = begin_pause(machine, pause, config_path, log)
        record_act(machine, log, pause.describe(report.time))
        return finish(report, "text", Exit.INCOMPLETE)
    if not revert:
        return Exit.OK
    report = release_everything(machine, config_path, log)
    return finish(report, "text", report.apply_exit)
