import click

from hosttune.cli.options import format_option, machine_option, open_machine, unread_config_option
from hosttune.cli.output import log, print_json
from hosttune.engine.chronicle import record_act
from hosttune.engine.emergency import end_pause
from hosttune.errors import Level


@click.command("resume")
@unread_config_option
@machine_option
@format_option()
def command(machine_path: str | None, output: str) -> None:
    """End a pause or a revert. The next pass puts the config back."""
    machine = open_machine(machine_path)
    resumed = "resumed: the next pass puts the config back, and `hosttune apply` runs one now"
    if was_paused := end_pause(machine):
        record_act(machine, log, resumed)
    else:
        log(Level.NOTICE, "there was no pause")
    if output == "json":
        print_json(None, {"was_paused": was_paused})
