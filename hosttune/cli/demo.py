import os
import shlex
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import click

from hosttune.cli.options import open_machine
from hosttune.cli.output import say
from hosttune.cpuset import EMPTY
from hosttune.data import REFERENCE_CONFIG
from hosttune.data.workstation import workstation
from hosttune.errors import Exit, Refused
from hosttune.machine.live.setup import own_command
from hosttune.machine.recorded.format import load_recording, save_recording
from hosttune.passes.apply import apply
from hosttune.passes.request import Request


@click.command("demo")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), required=False)
def command(folder: Path | None) -> None:
    """Show the real pass at work, on a recording of the reference workstation.

    It needs no root and touches nothing. It leaves a config and a recording in FOLDER, or in a
    new temporary folder, to try edits on.
    """
    folder = folder or Path(tempfile.mkdtemp(prefix="hosttune-demo-"))
    config, box = folder / "hosttune.yaml", str(folder / "box.json")
    text = Path(REFERENCE_CONFIG).read_text(encoding="utf-8")
    if config.exists() or os.path.exists(box):
        raise Refused(f"{folder} already holds a config or a recording", "name another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        config.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Refused(
            f"{folder} cannot be written: {error.strerror}", "name another folder"
        ) from None
    save_recording(box, workstation())

    def step(title: str, config_text: str) -> None:
        say()
        click.secho(title, bold=not os.environ.get("NO_COLOR"))
        config.write_text(config_text, encoding="utf-8")
        _apply(str(config), box)

    for line in text.splitlines():
        say(f"    {line}")
    step("1. The first apply derives caps, pins and GPU limits, and moves strangers away.", text)
    step("2. A second pass has nothing to do, and says nothing.", text)
    _recreate(box, "prod-api-1")
    step("3. A deploy recreates prod-api-1, which loses its pin. The next pass heals it.", text)
    moved = text.replace("cores: 0-3", "cores: 0-5")
    step("4. One number changes: protected takes cores 0-5. Vacated cores lose their cap.", moved)
    broken = moved.replace("max_frequency", "max_frequncy").replace("400 W", "400")
    step("5. A malformed edit is refused, and nothing is written.", broken)
    config.write_text(moved, encoding="utf-8")
    say()
    say(f"Your turn: edit {config}, then run")
    program = "hosttune" if shutil.which("hosttune") else shlex.join(own_command())
    for verb in ("apply --dry-run", "apply", "status"):
        say(f"    {program} {verb} {shlex.join(['-c', str(config), '--machine', box])}")


def _apply(config: str, box: str) -> None:
    say("    $ hosttune apply")
    try:
        report = apply(open_machine(box), Request(config), lambda _, line: say(f"    {line}"))
        problems, code = report.errors, report.apply_exit
    except Refused as error:
        problems, code = [str(problem) for problem in error.problems], Exit.REFUSED
    for problem in problems:
        say(f"    {problem}")
    say(f"    (exit {code.value})")


def _recreate(box: str, name: str) -> None:
    recording = load_recording(box)
    containers = [
        replace(item, id=item.id[::-1], cpus=EMPTY) if item.name == name else item
        for item in recording.containers or ()
    ]
    save_recording(box, replace(recording, containers=containers))
