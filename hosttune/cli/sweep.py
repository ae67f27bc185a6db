import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from hosttune.advice.sweep import plot, saved
from hosttune.advice.sweep.heat import parse_temperature
from hosttune.advice.sweep.load import Load, parse_metric
from hosttune.advice.sweep.session import Session
from hosttune.advice.sweep.swept_host import require_no_pause
from hosttune.advice.sweep.targets import (
    CardLimit,
    LaneCap,
    Setting,
    Target,
    parse_caps,
    parse_limits,
)
from hosttune.cli.options import (
    Command,
    Parsed,
    config_option,
    format_option,
    lane_argument,
    open_machine,
)
from hosttune.cli.output import print_json, say
from hosttune.cli.sweep_report import Reporter, draw
from hosttune.cli.sweep_text import comparison_lines
from hosttune.config.model import GpuKey
from hosttune.config.values import gpu_key
from hosttune.errors import Exit, Refused
from hosttune.machine.live.instruments import LiveInstruments
from hosttune.machine.ports import Machine
from hosttune.machine.sysfs import read_topology
from hosttune.passes.inputs import load_layout
from hosttune.quantities import parse_duration

WARM_UP_SECONDS, WINDOW_SECONDS = 45, 15
MOST_REPEATS = 100
MOST_COMPARED = 26

plot_option = click.option(
    "--plot",
    "plot_path",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Draw speed against power, as .png, .svg or .pdf. Needs hosttune[plot].",
)


def run_options(function: Command) -> Command:
    options = (
        click.option(
            "--metric",
            type=Parsed("regex", parse_metric),
            help="Take a throughput from the command's output: the last match's group.",
        ),
        click.option(
            "--repeat",
            type=click.IntRange(1, MOST_REPEATS),
            default=1,
            metavar="N",
            help="Run each step this many times, and give the spread.",
        ),
        click.option("--user", metavar="NAME", help="Drop root, and run the load as this user."),
        click.option(
            "--max-temperature",
            "max_celsius",
            type=Parsed("celsius", parse_temperature),
            help="Stop at this: else 5 °C under the sensor's critical value, else 90 °C, "
            "or 100 °C on Zen.",
        ),
        click.option(
            "-o",
            "--output",
            "save_path",
            type=click.Path(readable=False),
            metavar="FILE",
            help="Save the results as JSON, after every run.",
        ),
        plot_option,
        config_option,
        format_option(),
    )
    for option in reversed(options):
        function = option(function)
    return function


def _parse_warm_up(text: str) -> int:
    return 0 if re.fullmatch(r"\s*0+\s*[sS]?\s*", text) else parse_duration(text)


@click.group("sweep")
def command() -> None:
    """Measure what a frequency cap or a GPU power limit costs."""


@command.command("cpu")
@lane_argument
@click.argument("words", metavar="[-- COMMAND...]", nargs=-1)
@click.option(
    "--steps",
    "settings",
    type=Parsed("caps", parse_caps),
    required=True,
    help="The caps to try, such as 3.5GHz,4.5GHz,none.",
)
@click.option(
    "--warm-up",
    type=Parsed("duration", _parse_warm_up),
    help=f"How long stress-ng runs before it counts: {WARM_UP_SECONDS}s by default.",
)
@click.option(
    "--window",
    type=Parsed("duration", parse_duration),
    help=f"How long it then counts: {WINDOW_SECONDS}s by default.",
)
@run_options
def cpu(
    lane_name: str,
    words: tuple[str, ...],
    warm_up: int | None,
    window: int | None,
    metric: re.Pattern[str] | None,
    repeat: int,
    **options: Any,
) -> int:
    """Run a command inside a lane under each cap; with no command, stress-ng on all its threads.

    The config's values come back at the end.
    """
    if words and (warm_up is not None or window is not None):
        raise Refused("--warm-up and --window are for stress-ng", "a command is timed as a whole")
    if metric and not words:
        raise Refused("--metric reads a command's output", "give a command after --")
    warm_up = WARM_UP_SECONDS if warm_up is None else warm_up

    def find_target(machine: Machine) -> Target:
        lane = load_layout(machine, options["config_path"]).require_lane(lane_name)
        return LaneCap(machine, read_topology(machine.files), lane)

    load = Load(words, metric, repeat, warm_up, window or WINDOW_SECONDS)
    return _sweep(find_target, load, **options)


@command.command("gpu")
@click.argument("key", metavar="KEY", type=Parsed("gpu", gpu_key))
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option(
    "--steps",
    "settings",
    type=Parsed("limits", parse_limits),
    required=True,
    help="The power limits to try, such as 400W,500W,600W; also min and default. Or clocks, "
    "such as 1500MHz,2100MHz,none.",
)
@run_options
def gpu(
    key: GpuKey, words: tuple[str, ...], metric: re.Pattern[str] | None, repeat: int, **options: Any
) -> int:
    """Run a command under each power limit, or each ceiling on the clock.

    KEY is all, nvidia, amd, intel, an index, a UUID or a PCI address. The config's values come
    back at the end.
    """
    return _sweep(lambda machine: CardLimit(machine, key), Load(words, metric, repeat), **options)


@command.command("compare")
@click.argument(
    "paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False)
)
@plot_option
@format_option("markdown")
def compare(paths: tuple[str, ...], plot_path: str | None, output: str) -> Exit:
    """Set saved sweeps side by side. It needs no root and no config."""
    if len(paths) > MOST_COMPARED:
        raise Refused(f"{len(paths)} sweeps do not fit side by side", f"name up to {MOST_COMPARED}")
    if plot_path is not None:
        plot.require_plottable(plot_path)
    sweeps = [(path, saved.load(path)) for path in paths]
    if len({sweep.kind for _, sweep in sweeps}) > 1:
        raise Refused("CPU and GPU sweeps have no steps in common", "compare one kind at a time")
    if output == "json":
        print_json(None, {"sweeps": [{"file": p, **saved.document(s)} for p, s in sweeps]})
    else:
        for line in comparison_lines(sweeps, as_markdown=output == "markdown"):
            say(line)
    draw(plot_path, sweeps)
    return Exit.OK


def _sweep(
    find_target: Callable[[Machine], Target],
    load: Load,
    settings: Sequence[Setting],
    user: str | None,
    max_celsius: float | None,
    save_path: str | None,
    plot_path: str | None,
    config_path: str,
    output: str,
) -> int:
    machine, reporter = open_machine(None), Reporter(output, save_path, plot_path)
    require_no_pause(machine)
    target, instruments = find_target(machine), LiveInstruments()
    with target.kept_ready(reporter.log):
        session = Session(
            machine, instruments, reporter, config_path, target, settings, load, user, max_celsius
        )
        with reporter.stops.listening():
            session.run()
            return reporter.finish(session.sweep, session.failures)
