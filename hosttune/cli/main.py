"""The entry point. A command's module is imported only when that command runs."""

from functools import partial
from importlib import import_module

import click

from hosttune import __version__
from hosttune.cli.lifetime import exit_code_of

GROUPS = {
    "Everyday": {
        "init": "Print a first config for this machine",
        "edit": "Change the config in a copy, then save and apply it",
        "install": "Put the systemd units in place and start them",
        "status": "Draw the lanes, their tenants and the GPUs",
        "check": "Is the config valid, and does the host match it?",
        "apply": "Make the host match the config",
        "profile": "List the profiles, or switch one by hand",
    },
    "When something is wrong": {
        "doctor": "Find what defeats or undoes the config on this host",
        "history": "Show what changed, when, and who did it",
        "pause": "Leave the host alone for a while",
        "resume": "End a pause",
        "revert": "Put back what hosttune found, and stay paused",
        "uninstall": "Stop and remove the systemd units",
        "snapshot": "Record this machine as one JSON file",
    },
    "Advice": {
        "measure": "Measure use and stalls, now or in the past week",
        "sweep": "Measure what a cap or a power limit costs",
        "lint": "Find hard-coded core lists, caps and GPU limits",
        "jobs": "Find CI jobs that end on or near their time limit",
        "fit": "Estimate whether a model fits on the GPUs",
        "demo": "See hosttune at work on a recorded machine",
    },
    "For scripts": {
        "get": "Print one value of a lane",
        "run": "Run a command inside a lane",
        "daemon": "Correct drift as it happens; systemd runs this",
        "recall": "End every loan of cores; systemd runs this",
    },
}
COMMANDS = {name: text for group in GROUPS.values() for name, text in group.items()}


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"hosttune.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in group.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            ctx.fail(f"{error.option_name} cannot stand here; options follow the command")

    def invoke(self, ctx: click.Context) -> None:
        command = partial(super().invoke, ctx)
        ctx.exit(exit_code_of(command, passing=(click.ClickException, click.exceptions.Exit)))


@click.group("hosttune", cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="hosttune %(version)s")
def cli() -> None:
    """One file divides this host's CPU into lanes; caps, pins and GPU limits follow it."""
