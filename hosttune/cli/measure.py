import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import click
from click.core import ParameterSource

from hosttune.advice.measure.findings import findings, remarks, why_not_judged
from hosttune.advice.measure.resize import Resizer
from hosttune.advice.measure.window import LONGEST_SECONDS, Window
from hosttune.cli.figures import plain
from hosttune.cli.measure_text import lines
from hosttune.cli.options import Parsed, config_option, format_option, open_machine
from hosttune.cli.output import log, print_json, say
from hosttune.cli.stops import StopSignals
from hosttune.config.load import load_config
from hosttune.engine.store import Store
from hosttune.errors import BadValue, Exit, Level, quoted
from hosttune.layout.model import NOTHING
from hosttune.machine.live.instruments import LiveInstruments
from hosttune.passes.inputs import in_force, inputs_now, known_topology, resolve_on
from hosttune.quantities import format_duration, parse_duration

PROGRESS_LINES = 6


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
    default="60s",
    help="How long to watch: 60s by default, 24h at most.",
)
@config_option
@format_option()
def command(seconds: int, config_path: str, output: str) -> int:
    """Measure what each lane and tenant uses, and say what that suggests. It only reads.

    Without a config, it goes tenant by tenant. Ctrl-C reports the window so far.
    """
    machine, instruments, stops = open_machine(None), LiveInstruments(), StopSignals()
    ledger = Store(machine).ledger
    topology = known_topology(machine, ledger)
    resolve = partial(resolve_on, machine, topology=topology, ledger=ledger)
    source = click.get_current_context().get_parameter_source("config_path")
    config, notes = None, []
    if source is ParameterSource.DEFAULT and not os.path.lexists(config_path):
        notes.append(f"there is no {config_path}, so no lanes; `hosttune edit` makes a first one")
    else:
        config = load_config(config_path, ledger.header.validated)
        config = in_force(inputs_now(machine, config, ledger))
    layout = resolve(config) if config else NOTHING

    with instruments.watch_gpus() as gpus:
        window = Window(machine, instruments, gpus, topology, layout)
        with stops.listening(), _progress(seconds) as show:
            window.watch(seconds, lambda elapsed: show(elapsed) or not stops.received)
        seen = window.result()

    found = findings(seen, Resizer(config, topology, resolve) if config else None)
    doubt = why_not_judged(seen)
    if doubt:
        notes.append(doubt)
    notes += [*remarks(seen), *seen.notes]
    verdict = Exit.INCOMPLETE if seen.failures else Exit.FINDINGS if found else Exit.OK
    code = stops.exit_code or int(verdict)
    if output == "json":
        fields = {"exit_code": code, **vars(seen), "judged": not doubt, "findings": found}
        del fields["spinners"]  # the findings already name the spinners that matter
        print_json(config.digest if config else None, plain(fields | {"notes": notes}))
    else:
        for line in lines(seen, found, notes, topology.online):
            say(line)
    for failure in seen.failures:
        log(Level.ERROR, f"error: {failure}")
    return code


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
