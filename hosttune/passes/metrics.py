"""The ledger, and the daemon's last sample of usage, as a Prometheus textfile."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

from hosttune.config.model import POWER_LIMIT, TEMPERATURES
from hosttune.errors import Incomplete
from hosttune.kinds import LOANS
from hosttune.ledger import LARGEST_BYTES, Figures, Ledger
from hosttune.machine.ports import RUN_FOLDER, STATE_FOLDER, Machine
from hosttune.passes.pause import Pause
from hosttune.policy.steps import Inputs
from hosttune.records import from_json, parse_json, to_json
from hosttune.targets.choices import read_choices
from hosttune.tenants.loans import read_loans

METRICS_PATH = f"{STATE_FOLDER}/hosttune.prom"
# Every pass rewrites the textfile, so the daemon leaves its sample where all of them find it.
SAMPLE_PATH = f"{RUN_FOLDER}/usage.json"
FRESH_SECONDS = 120


@dataclass(frozen=True)
class Sample:
    time: float = 0.0
    monotonic: float = 0.0  # gives its age, however the clock is set
    text: str = ""  # its series, as in the textfile; empty once the daemon has stopped


def store_sample(machine: Machine, sample: Sample) -> None:
    machine.state.write(SAMPLE_PATH, json.dumps(to_json(sample)).encode())


def target_figures(inputs: Inputs) -> Figures:
    figures: Figures = {}
    for name, limit in inputs.targets.items():
        figures.setdefault("celsius" if name in TEMPERATURES else "watts", {})[name] = limit
    for entry, cap in inputs.slowed.items():
        unit, scale = ("watts", 0.001) if entry.key == POWER_LIMIT else ("hertz", 1000.0)
        figures.setdefault(f"cap_{unit}", {})[entry.name] = cap * scale
    return figures


def publish(machine: Machine, ledger: Ledger, pauses: Sequence[Pause]) -> None:
    if not ledger.header.metrics:
        if machine.state.read(METRICS_PATH) is not None:
            machine.state.remove(METRICS_PATH)  # stale figures would read as a dead timer
        return
    library = import_module("hosttune.passes.exposition")  # prometheus_client is slow to import
    families, text = [*library.of_ledger(ledger, pauses, machine.clock.now())], ""
    if ledger.targets:
        choices = read_choices(machine)
        readings = choices.readings if choices.author.is_current(machine) else {}
        families += library.of_targets(ledger.targets, readings)
    if lendable := ledger.figures.get(LOANS, {}).get("lane_lendable_cores"):
        families += library.of_loans(lendable, read_loans(machine).tallies)
    if sample := _last_sample(machine):
        what = "When the daemon last sampled the usage."
        families.append(library.family("usage_timestamp_seconds", what, [], {(): sample.time}))
        # Old figures would read as an idle host, so only the time of an old sample is given.
        is_fresh = 0 <= machine.clock.monotonic() - sample.monotonic < FRESH_SECONDS
        text = sample.text if is_fresh else ""
    machine.state.write(METRICS_PATH, library.exposition(families) + text.encode(errors="replace"))


def _last_sample(machine: Machine) -> Sample | None:
    try:
        return from_json(Sample, parse_json(machine.state.read(SAMPLE_PATH) or b"", LARGEST_BYTES))
    except (Incomplete, ValueError):  # The daemon has not run, or its next sample will mend this.
        return None
