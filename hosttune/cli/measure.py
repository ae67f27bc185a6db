import gc
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import click
from click.core import ParameterSource

from hosttune.advice.measure import times
from hosttune.advice.measure.curves import Grid, curves
from hosttune.advice.measure.findings import findings
from hosttune.advice.measure.model import Finding, Measurement
from hosttune.advice.measure.past import read_past
from hosttune.advice.measure.past_findings import cpu_findings
from hosttune.advice.measure.resize import Resizer
from hosttune.advice.measure.timeline import timeline
from hosttune.advice.measure.verdict import verdict
from hosttune.advice.measure.window import LONGEST_SECONDS, Window
from hosttune.cli.figures import plain
from hosttune.cli.history_events import local_time
from hosttune.cli.measure_plot import plot
from hosttune.cli.measure_text import conclusions, tables
from hosttune.cli.options import Parsed, config_option, format_option, open_machine
from hosttune.cli.output import log, print_json, say
from hosttune.cli.stops import StopSignals
from hosttune.config.load import load_config
from hosttune.config.model import Config
from hosttune.engine.store import Store
from hosttune.errors import BadValue, Exit, Level, Refused, quoted
from hosttune.layout.model import NOTHING, Layout
from hosttune.machine import meminfo
from hosttune.machine.live.instruments import LiveInstruments
from hosttune.machine.live.journalctl import Journalctl
from hosttune.machine.live.week_reader import WeekReader
from hosttune.machine.ports import Machine
from hosttune.passes.inputs import in_force, inputs_now, known_topology, resolve_on
from hosttune.quantities import format_duration, parse_duration
from hosttune.topology import Topology

USUAL_SECONDS = 60
PROGRESS_LINES = 6


class _Lanes(NamedTuple):
    config_path: str
    topology: Topology
    layout: Layout
    config: Config | None
    resizer: Resizer | None


class _Report(NamedTuple):
    seen: Measurement
    about_cpus: Sequence[Finding]
    when: str
    lines: Sequence[str]  # below the tables
    fields: Mapping[str, object]


def _parse_window(text: str) -> int:
    seconds = parse_duration(text)
    if seconds > LONGEST_SECONDS:
        raise BadValue(f"{quoted(text)} is over a day", "write 24h or less")
    return seconds


@click.command("measure")
@click.option(
    "--duration",
    "seconds",
    type=Parsed("duration", _parse_window),
    help="How long to watch: 60s by default, 24h at most.",
)
@click.option(
    "--since", metavar="WHEN", help="Look back, up to a week: 02:30, 'yesterday 22:00', -2h."
)
@click.option("--until", metavar="WHEN", help="With --since, the end: now by default.")
@config_option
@format_option()
def command(
    seconds: int | None, since: str | None, until: str | None, config_path: str, output: str
) -> int:
    """Measure what each lane and tenant uses and waits for, and say what that suggests.

    It only reads. Without a config, it goes tenant by tenant. Ctrl-C reports the window so far.
    With --since it reports on the past, from the samples that the daemon keeps.
    """
    if until is not None and since is None:
        raise Refused("--until needs --since", "write, say, --since 02:30 --until 03:30")
    if until is not None and seconds:
        raise Refused("--until and --duration both name the end", "keep one of them")
    machine, stops = open_machine(None), StopSignals()
    ends = None if since is None else times.window(since, until, seconds, machine.clock.now())
    lanes = _lanes(machine, config_path)
    if not ends:
        report = _watch(machine, lanes, seconds or USUAL_SECONDS, stops)
        return _show(machine, lanes, report, output, stops.exit_code)
    week = WeekReader()
    with week.doubting_values(), _without_collecting():
        return _show(machine, lanes, _look_back(machine, week, lanes, *ends), output, None)


def _show(
    machine: Machine, lanes: _Lanes, report: _Report, output: str, stop_code: int | None
) -> int:
    seen, config = report.seen, lanes.config
    judged = verdict(seen, report.about_cpus, config, meminfo.total_bytes(machine.files))
    found, notes = judged.findings, [*judged.notes]
    if not config:
        notes.insert(
            0, f"there is no {lanes.config_path}, so no lanes; `hosttune edit` makes a first one"
        )
    outcome = Exit.INCOMPLETE if seen.failures else Exit.FINDINGS if found else Exit.OK
    code = stop_code or int(outcome)
    if output == "json":
        fields = {"exit_code": code, **vars(seen), "judged": judged.is_judged, "findings": found}
        del fields["spinners"], fields["stalls"]  # the findings already name those that matter
        fields |= {**report.fields, "notes": notes}
        print_json(config.digest if config else None, plain(fields))
    else:
        heading = tables(seen, report.when, lanes.topology.online)
        for line in (*heading, *report.lines, *conclusions(found, notes)):
            say(line)
    for failure in seen.failures:
        log(Level.ERROR, f"error: {failure}")
    return code


def _lanes(machine: Machine, config_path: str) -> _Lanes:
    ledger = Store(machine).ledger
    topology = known_topology(machine, ledger)
    source = click.get_current_context().get_parameter_source("config_path")
    if source is ParameterSource.DEFAULT and not os.path.lexists(config_path):
        return _Lanes(config_path, topology, NOTHING, None, None)
    resolve = partial(resolve_on, machine, topology=topology, ledger=ledger)
    config = in_force(
        inputs_now(machine, load_config(config_path, ledger.header.validated), ledger)
    )
    return _Lanes(
        config_path, topology, resolve(config), config, Resizer(config, topology, resolve)
    )


def _watch(machine: Machine, lanes: _Lanes, seconds: int, stops: StopSignals) -> _Report:
    instruments = LiveInstruments()
    with instruments.watch_gpus() as gpus:
        window = Window(machine, instruments, gpus, lanes.topology, lanes.layout)
        with stops.listening(), _progress(seconds) as show:
            window.watch(seconds, lambda elapsed: show(elapsed) or not stops.received)
        seen = window.result()
    return _Report(seen, findings(seen, lanes.resizer), f"over {seen.seconds:.0f} s", (), {})


def _look_back(
    machine: Machine, week: WeekReader, lanes: _Lanes, since: float, until: float
) -> _Report:
    past = week.ask(partial(read_past, since=since, until=until))
    line = timeline(past, Journalctl(), since, until, machine.clock.now())
    grid = Grid(past, since, until)
    drawn, seen = curves(past, grid), past.measurement
    return _Report(
        seen=replace(
            seen, notes=[*seen.notes, *line.notes], failures=[*filter(None, [week.damage])]
        ),
        about_cpus=cpu_findings(past, lanes.layout, lanes.resizer),
        when=f"from {local_time(since)} to {local_time(until)}",
        lines=["", *plot(grid, drawn, line.events)],
        fields={
            "since": since,
            "until": until,
            "gaps": line.gaps,
            "events": line.events,
            "plot": drawn,
        },
    )


@contextmanager
def _without_collecting() -> Iterator[None]:
    """A week's rows hold no cycles, and looking for some takes a sixth of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def _progress(seconds: int) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal, and a few lines in a log."""
    label = f"measuring for {format_duration(seconds)}"
    if sys.stderr.isatty():
        with click.progressbar(length=seconds, label=label, file=sys.stderr) as bar:
            yield lambda elapsed: bar.update(round(elapsed) - bar.pos)
        return
    log(Level.INFO, label)
    said = 0

    def show(elapsed: float) -> None:
        nonlocal said
        if said < (part := int(round(elapsed) * PROGRESS_LINES / seconds)) < PROGRESS_LINES:
            said = part
            log(Level.INFO, f"measured {elapsed:.0f} of {seconds} s")

    yield show
