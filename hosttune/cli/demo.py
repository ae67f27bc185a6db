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
from hosttune.daemon.simulation import Simulation
from hosttune.data import DEMO_CONFIG
from hosttune.data.busy_workstation import BusyWorkstation
from hosttune.data.workstation import workstation
from hosttune.errors import Exit, Refused
from hosttune.machine import cgroups
from hosttune.machine.live.setup import own_command
from hosttune.machine.ports import CPUS
from hosttune.machine.recorded.format import load_recording, save_recording
from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from hosttune.quantities import rounded_clock

_MEMORY = {"/proc/meminfo": f"MemTotal: {128 << 20} kB\n"}
_BUILDER, _SERVER, _STRANGER = "buildx_buildkit_ci0", "sglang", "node-exporter"


@click.command("demo")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), required=False)
def command(folder: Path | None) -> None:
    """Show the real pass at work, on a recording of the reference workstation.

    It needs no root and touches nothing. It leaves a config and a recording in FOLDER, or in a
    new temporary folder, to try edits on.
    """
    folder = folder or Path(tempfile.mkdtemp(prefix="hosttune-demo-"))
    config, box = folder / "hosttune.yaml", str(folder / "box.json")
    text = Path(DEMO_CONFIG).read_text(encoding="utf-8")
    if config.exists() or os.path.exists(box):
        raise Refused(f"{folder} already holds a config or a recording", "name another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        config.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Refused(
            f"{folder} cannot be written: {error.strerror}", "name another folder"
        ) from None
    recording = workstation()
    save_recording(box, replace(recording, files=recording.files | _MEMORY))

    def step(title: str, config_text: str) -> None:
        _heading(title)
        config.write_text(config_text, encoding="utf-8")
        _apply(str(config), box)

    for line in text.splitlines():
        say(f"    {line}")
    step("1. The first apply derives caps, pins and GPU limits, and moves strangers away.", text)
    step("2. A second pass has nothing to do, and says nothing.", text)
    _recreate(box, "prod-api-1")
    step("3. A deploy recreates prod-api-1, which loses its pin. The next pass heals it.", text)
    _day_at_work(str(config), box)
    moved = text.replace("cores: 0-3", "cores: 0-5")
    step("7. One number changes: protected takes cores 0-5. Vacated cores lose their cap.", moved)
    broken = moved.replace("max_frequency", "max_frequncy").replace("400 W", "400")
    step("8. A malformed edit is refused, and nothing is written.", broken)
    config.write_text(moved, encoding="utf-8")
    say()
    say("No daemon runs on the recording now, so `status` says that nothing is held or lent.")
    say(f"Your turn: edit {config}, then run")
    program = "hosttune" if shutil.which("hosttune") else shlex.join(own_command())
    for verb in ("apply --dry-run", "apply", "status"):
        say(f"    {program} {verb} {shlex.join(['-c', str(config), '--machine', box])}")


def _heading(title: str) -> None:
    say()
    click.secho(title, bold=not os.environ.get("NO_COLOR"))


def _day_at_work(config: str, box: str) -> None:
    """The recording stays as it was, since a loan must not outlast its daemon."""
    machine = BusyWorkstation(load_recording(box))
    simulation = Simulation(machine, config, lambda _, line: say(f"    {line}"))

    def after(seconds: float, threads: dict[str, float]) -> None:
        machine.threads |= threads
        simulation.run(seconds)
        say(f"    after {seconds:g} s, at {machine.celsius:.0f} °C:")
        for name in (_SERVER, _BUILDER, _STRANGER):
            cpus = cgroups.effective(machine.files, machine.cgroup(name), CPUS)
            fastest = rounded_clock(max(map(machine.cap, cpus)))
            say(f"      {name:20} may run on CPUs {cpus}, at up to {fastest}")

    _heading("4. A build starts, in simulated time. The daemon lends it production's idle cores.")
    after(10, {_BUILDER: 48, _SERVER: 0.2})
    _heading("5. The build heats the CPU. Its cap falls, on the lent cores too, until 72 °C holds.")
    after(60, {})
    _heading("6. Requests arrive. Production has all its cores back, at their full clock.")
    after(0.1, {_SERVER: 3})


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
