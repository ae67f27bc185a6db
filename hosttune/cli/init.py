import os
import shlex

import click

from hosttune.advice.init import first_config
from hosttune.cli.options import machine_option, open_machine
from hosttune.cli.output import log
from hosttune.config import DEFAULT_CONFIG
from hosttune.errors import Incomplete, Level, Refused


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

    Pins, caps and GPU limits that are already set are adopted. Any other is only a comment,
    and so are your own running services.
    """
    config = first_config(open_machine(machine_path))
    if path == "-":
        click.echo(config.text, nl=False)
    else:
        _create(path, config.text)
    for warning in config.warnings:
        log(Level.WARNING, f"check: {warning}")
    if path != "-":
        log(Level.NOTICE, f"wrote {path}; {_next_step(path, machine_path)}")


def _next_step(path: str, machine_path: str | None) -> str:
    if machine_path:
        trial = shlex.join(
            ["hosttune", "apply", "--dry-run", "-c", path, "--machine", machine_path]
        )
        return f"read it, then try it with `{trial}`"
    if path == DEFAULT_CONFIG:
        return "change it with `hosttune edit`"
    adopt = shlex.join(["hosttune", "edit", "--from", path])
    return f"read it; `{adopt}` then shows what it would change, and asks"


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
