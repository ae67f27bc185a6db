import os
import shlex

import click

from hosttune.cli.options import machine_option, open_machine
from hosttune.cli.output import log
from hosttune.config import DEFAULT_CONFIG
from hosttune.errors import Incomplete, Level, Refused
from hosttune.init import first_config


@click.command("init")
@click.option(
    "-o",
    "--output",
    "path",
    type=click.Path(readable=False, allow_dash=True),
    default="-",
    metavar="FILE",
    help="Write it to this new file, and never over an old one.",
)
@machine_option
def command(path: str, machine_path: str | None) -> None:
    """Print a commented first config for this machine. It changes no setting.

    Pins, caps and GPU limits that are already set are adopted. Any other is only a comment.
    """
    config = first_config(open_machine(machine_path))
    if path == "-":
        click.echo(config.text, nl=False)
    else:
        _create(path, config.text)
    for warning in config.warnings:
        log(Level.WARNING, f"check: {warning}")
    if path != "-":
        options = ["-c", path] * (path != DEFAULT_CONFIG)
        options += ["--machine", machine_path] if machine_path else []
        trial = shlex.join(["hosttune", "apply", "--dry-run", *options])
        log(Level.NOTICE, f"wrote {path}; read it, then try it with `{trial}`")


def _create(path: str, text: str) -> None:
    if os.path.lexists(path):
        raise Refused(f"{path} exists, and init never overwrites", "name a new file, or omit -o")
    created = False
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "x", encoding="utf-8") as file:
            created = True
            file.write(text)
    except OSError as error:
        if created:  # half a config could still be a valid one
            os.unlink(path)
        fix = "name a place where you can write, or omit -o"
        raise Incomplete(f"{path} cannot be written: {error.strerror}", fix) from None
