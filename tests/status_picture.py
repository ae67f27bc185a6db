"""Draws docs/status.svg: `hosttune status` on the reference workstation, as a recording."""

import io
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme

from hosttune.advice.status.page import page
from hosttune.advice.status.reading import read_status
from hosttune.cpuset import CpuSet
from hosttune.data.workstation import container, workstation
from hosttune.machine.ports import CPUS, Unit
from hosttune.machine.recorded import RecordedMachine
from hosttune.passes.apply import apply
from hosttune.passes.request import Request

REFERENCE_CONFIG = str(Path(__file__).parents[1] / "etc/hosttune/hosttune.yaml")
# rich's own template fetches a font from the web.
TEMPLATE = """\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">
<title>hosttune status</title>
<style>
.{unique_id}-matrix {{
  font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace;
  font-size: {char_height}px;
}}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix" xml:space="preserve">
{matrix}
</g>
</g>
</svg>
"""
BACKGROUND, TEXT = (30, 32, 36), (220, 222, 226)
RED, GREEN, YELLOW = (255, 110, 110), (120, 210, 130), (235, 200, 90)
THEME = TerminalTheme(BACKGROUND, TEXT, [BACKGROUND, RED, GREEN, YELLOW, *[TEXT] * 4])


def picture(status):
    console = Console(file=io.StringIO(), width=80, record=True, no_color=False)
    for line in page(status, console):
        console.print(line, soft_wrap=True)
    return console.export_svg(
        title="hosttune status", theme=THEME, code_format=TEMPLATE, unique_id="status"
    )


def workstation_status():
    """Applied, then healed once after a workflow re-pinned the builder."""
    recording = workstation()
    recording.containers.append(container("FORGEJO-ACTIONS-TASK-812", "node:22"))
    recording.units["hosttune.timer"] = Unit(next_run="Mon 2026-06-01 09:32:00 UTC")
    recording.units["hosttune-daemon.service"] = Unit()
    machine = RecordedMachine(recording)
    machine.clock.now = lambda: 1_780_305_000 + machine.clock.skipped
    builder = next(c for c in recording.containers if c.name.startswith("buildx"))
    apply(machine, Request(REFERENCE_CONFIG), lambda *_: None)
    machine.containers.pin(builder.id, CPUS, CpuSet.parse("0-15"))
    for seconds in (1200, 60):
        apply(machine, Request(REFERENCE_CONFIG), lambda *_: None)
        machine.clock.sleep(seconds)
    return read_status(machine, REFERENCE_CONFIG)


if __name__ == "__main__":
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        file.write(picture(workstation_status()))
