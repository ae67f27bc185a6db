import click

from hosttune.cli.options import config_option, open_machine
from hosttune.cli.output import log
from hosttune.cli.reports import finish_apply
from hosttune.errors import Exit
from hosttune.passes.apply import end_loans


@click.command("recall")
@config_option
def command(config_path: str) -> Exit:
    """End every loan of cores. systemd runs this when the daemon stops, however it stops.

    A daemon that still runs lends them again. To keep it from that, use `pause`.
    """
    return finish_apply(end_loans(open_machine(None), config_path, log), "text")
