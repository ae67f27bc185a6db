import click

from hosttune.cli.options import config_option, open_machine
from hosttune.cli.output import log
from hosttune.install.lifecycle import install


@click.command("install")
@config_option
@click.option("--force", is_flag=True, help="Reload systemd even beside legacy GPU containers.")
def command(config_path: str, force: bool) -> None:
    """Put the systemd units in place, run a first pass, and start the timer and the daemon."""
    install(open_machine(None), config_path, force, log)
