"""What the installed units run, and on which config."""

import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from hosttune.config import CONFIG_VARIABLE, DEFAULT_CONFIG
from hosttune.errors import Incomplete
from hosttune.install.unit_files import DAEMON, SERVICE, TIMER
from hosttune.machine.ports import Machine, TextFiles, read_text
from hosttune.machine.unit_sources import (
    ENVIRONMENT_FILE,
    Directive,
    UnitSources,
    in_force,
    start_commands,
    variable_in,
)


@dataclass(frozen=True)
class Installed:
    """The command and the config file that `install` wrote into the units."""

    command: Sequence[str]
    config_path: str


def installed_with(directives: Iterable[Directive]) -> Installed | None:
    try:
        words = start_commands(directives)[-1]
        verb = words.index("apply", 1)
    except (IndexError, ValueError):
        return None
    named = [word.removeprefix("--config=") for word in words if word.startswith("--config=")]
    named += (path for option, path in pairwise(words) if option in ("-c", "--config"))
    return Installed(words[:verb], named[-1] if named else DEFAULT_CONFIG)


def effective_config(files: TextFiles, installed_path: str) -> str:
    """The config that the units really apply.

    Units for the default config pass no -c, so their environment file can name another config.
    """
    if installed_path != DEFAULT_CONFIG:
        return installed_path
    return variable_in(files.read(ENVIRONMENT_FILE), CONFIG_VARIABLE) or DEFAULT_CONFIG


def config_of_units(files: TextFiles) -> str | None:
    installed = installed_with(in_force(UnitSources(files).directives(SERVICE)))
    return effective_config(files, installed.config_path) if installed else None


def rival_config_warning(machine: Machine, config_path: str) -> str | None:
    """A warning if the installed units apply another config, and so would undo this pass."""
    if read_text(machine.files, "/proc/self/cgroup").endswith(f"/{SERVICE}"):
        return None
    theirs = config_of_units(machine.files)
    if not theirs or os.path.realpath(theirs) == os.path.realpath(config_path):
        return None
    will_run = {SERVICE, DAEMON} & UnitSources(machine.files).wanted_services()
    with suppress(Incomplete):
        states = machine.units.show([TIMER, DAEMON]).values()
        if not will_run and all(unit.active_state != "active" for unit in states):
            return None
    return (
        f"warning: the installed units apply {theirs}, not {config_path}, so their next pass "
        f"undoes this; `hosttune edit --from {shlex.quote(config_path)}` puts its text in theirs, "
        "and `hosttune pause 1h` holds them off"
    )
