"""Options that several commands share."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import click

from hosttune.config import CONFIG_VARIABLE, DEFAULT_CONFIG
from hosttune.config.load import load_config
from hosttune.config.model import Config
from hosttune.errors import BadValue, Refused, did_you_mean, quoted
from hosttune.install.installed import config_of_units
from hosttune.kinds import ALL_KINDS, KINDS
from hosttune.machine import live
from hosttune.machine.ports import Machine
from hosttune.machine.recorded import RecordedMachine
from hosttune.machine.recorded.format import load_recording, save_recording
from hosttune.profiles.calendar import parse_moment

Command = TypeVar("Command", bound=Callable[..., Any])


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in later clicks
    """A value that one of hosttune's own parsers reads."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self.parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except BadValue as error:
            self.fail(str(error), param, ctx)


def parse_kinds(text: str) -> frozenset[str]:
    kinds = frozenset(text.lower().replace(",", " ").split())
    for word in sorted(kinds - ALL_KINDS) if kinds else [""]:
        fix = did_you_mean(word, KINDS, f"the kinds are {', '.join(KINDS)}")
        raise BadValue(f"{quoted(word)} is not a kind", fix)
    return kinds


def kinds_option(*names: str, default: frozenset[str], text: str) -> Callable[[Command], Command]:
    return click.option(
        *names,
        type=Parsed("kinds", parse_kinds),
        multiple=True,
        callback=lambda _, __, lists: frozenset().union(*lists) or default,
        help=f"{text} Kinds, with commas: {', '.join(KINDS)}.",
    )


bare_config_option = partial(
    click.option,
    "-c",
    "--config",
    "config_path",
    type=click.Path(readable=False),
    metavar="FILE",
    envvar=CONFIG_VARIABLE,
)
config_option = bare_config_option(
    default=DEFAULT_CONFIG, help=f"The config: else ${CONFIG_VARIABLE}, else {DEFAULT_CONFIG}."
)
unread_config_option = click.option(
    "-c",
    "--config",
    metavar="FILE",
    expose_value=False,
    help="Accepted and never read.",
)
fallback_config_option = click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(readable=False),
    metavar="FILE",
    envvar=CONFIG_VARIABLE,
    help="The config, where one is needed: else that of the installed units.",
)
machine_option = click.option(
    "--machine",
    "machine_path",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Work on this recording, and never touch the real host.",
)
only_option = kinds_option("--only", "kinds", default=ALL_KINDS, text="Only these.")
at_option = click.option(
    "--at",
    type=Parsed("time", parse_moment),
    help='Go by the profiles of this local time, such as "2027-01-04 10:00".',
)


def format_option(*extra: str) -> Callable[[Command], Command]:
    choices = click.Choice(["text", "json", *extra], case_sensitive=False)
    return click.option("--format", "output", type=choices, default="text", help="How to print.")


def open_machine(recording_path: str | None) -> Machine:
    if recording_path is None:
        return live.LiveMachine()
    return RecordedMachine(load_recording(recording_path), partial(save_recording, recording_path))


def fallback_config(machine: Machine, named: str | None) -> str:
    return named or config_of_units(machine.files) or DEFAULT_CONFIG


def complete_lane(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return complete_from_config(ctx, typed, lambda config: (lane.name for lane in config.lanes))


def complete_from_config(
    ctx: click.Context, typed: str, names: Callable[[Config], Iterable[str]]
) -> list[str]:
    try:
        config = load_config(ctx.params.get("config_path") or DEFAULT_CONFIG)
    except Refused:
        return []
    return [name for name in names(config) if name.startswith(typed)]


lane_argument = click.argument("lane_name", metavar="LANE", shell_complete=complete_lane)
