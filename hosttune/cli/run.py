import sys
from typing import Any

import click

from hosttune.cli.options import config_option, lane_argument, open_machine
from hosttune.cli.output import log, log_problems
from hosttune.errors import HosttuneError, Level
from hosttune.machine.live.process import become, find_user, replace_with
from hosttune.passes.inputs import load_layout
from hosttune.run.into_lane import enter_lane

# As env, nice and docker run have them.
OWN_FAILURE, CANNOT_RUN, NOT_FOUND = 125, 126, 127


class RunCommand(click.Command):
    """Every other status belongs to the command that is run."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            ctx.exit(OWN_FAILURE)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HosttuneError as error:
            log_problems(error.problems)
        except Exception:
            sys.excepthook(*sys.exc_info())
        return OWN_FAILURE


@click.command("run", cls=RunCommand)
@lane_argument
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--user", metavar="NAME", help="Drop root, and run the command as this user.")
@config_option
def command(lane_name: str, words: tuple[str, ...], user: str | None, config_path: str) -> int:
    """Run a command inside a lane's slice, with this terminal, its signals and its exit status.

    hosttune's own failures exit 125.
    """
    machine = open_machine(None)
    lane = load_layout(machine, config_path).require_lane(lane_name)
    account = None if user is None else find_user(user)
    enter_lane(machine, lane, log)
    if account:
        become(account)
    try:
        replace_with(words)
    except (OSError, ValueError) as error:
        log(Level.ERROR, f"error: {words[0]} cannot be run: {getattr(error, 'strerror', error)}")
        return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN
