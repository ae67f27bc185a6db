import os
from itertools import filterfalse

import click

from hosttune.cli.options import config_option, machine_option, open_machine
from hosttune.cli.output import log
from hosttune.config import DEFAULT_CONFIG
from hosttune.config.load import load_config
from hosttune.config.model import is_glob
from hosttune.errors import Exit, Incomplete, Level, Refused
from hosttune.kinds import GPUS
from hosttune.machine.live.files import LiveFiles
from hosttune.machine.recorded.format import Recording, load_recording, save_recording
from hosttune.machine.snapshot import record_files, record_machine


@click.command("snapshot")
@click.option(
    "-o",
    "--output",
    "path",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
    required=True,
    help="Where to write it; - is standard output.",
)
@click.option(
    "--sysroot",
    type=click.Path(exists=True, file_okay=False),
    help="Read this captured tree, and nothing else.",
)
@config_option
@machine_option
def command(path: str, sysroot: str | None, config_path: str, machine_path: str | None) -> Exit:
    """Record this machine as one JSON file, for --machine.

    It holds no container environment or command line, and of labels only compose's project and
    service and the keys that the config names.
    """
    if sysroot and machine_path:
        raise Refused("--sysroot and --machine each name a source", "give one of them")
    if path != "-" and os.path.isfile(path) and os.path.getsize(path) and not _is_recording(path):
        raise Refused(f"{path} exists, and is not a recording", "name another file, or remove it")
    recording, gaps = _from_tree(sysroot) if sysroot else _from_machine(machine_path, config_path)
    if path == "-":
        click.echo(recording.dump(), nl=False)
    else:
        save_recording(path, recording)
    for gap, is_needed in gaps.items():
        log(Level.ERROR if is_needed else Level.NOTICE, f"not recorded: {gap}")
    return Exit.INCOMPLETE if any(gaps.values()) else Exit.OK


def _is_recording(path: str) -> bool:
    try:
        load_recording(path)
    except Refused:
        return False
    return True


def _from_tree(sysroot: str) -> tuple[Recording, dict[str, bool]]:
    try:
        return record_files(LiveFiles(sysroot)), {}
    except Incomplete as error:
        fix = "name the folder that holds sys/devices"
        raise Refused(f"under {sysroot}, {error.problems[0].what}", fix) from None


def _from_machine(machine_path: str | None, config_path: str) -> tuple[Recording, dict[str, bool]]:
    """With each gap, whether the config needs what is missing."""
    has_config = config_path != DEFAULT_CONFIG or os.path.exists(config_path)
    config = load_config(config_path) if has_config else None
    lanes = config.lanes if config else ()
    labels = {rule.label for lane in lanes for rule in lane.containers if rule.label}
    units = {unit for lane in lanes for unit in lane.units}
    recording, gaps = record_machine(
        open_machine(machine_path), labels, {*filterfalse(is_glob, units)}
    )
    needed = {
        "containers": any(lane.containers or lane.other_containers for lane in lanes),
        "units": bool(units),
        "gpus": bool(config and GPUS in config.kinds),
    }
    return recording, {why: needed[section] for section, why in gaps.items()}
