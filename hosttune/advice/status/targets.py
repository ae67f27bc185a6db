"""What `status` says about targets: each reading, drawn against its target."""

from collections.abc import Iterator

from hosttune.advice.status.parts import BAD, GOOD, ODD, QUIET, Row, StatusPart
from hosttune.config.model import CPU_TEMPERATURE, POWER_LIMIT, TEMPERATURES, Slowing
from hosttune.machine.ports import Machine
from hosttune.machine.thermometers import cpu_temperatures
from hosttune.passes.holding import target_failures, why_unwatched
from hosttune.passes.pause import released_kinds
from hosttune.passes.report import Report
from hosttune.settings.table import setting_of
from hosttune.targets import lines
from hosttune.targets.choices import Reading, read_choices

_CELLS_BELOW, _CELLS_ABOVE = 16, 4  # of the gauge, on each side of the target
_CELSIUS_A_CELL = 2.5


def status(machine: Machine, report: Report) -> StatusPart:
    if not (report.inputs and report.inputs.config.needs_daemon):
        return StatusPart(fields={"targets": [], "slowed": []})
    inputs, choices = report.inputs, read_choices(machine)
    entries = [e for e in inputs.config.slowing if e.kind not in released_kinds(report.pauses)]
    limits = inputs.targets_through({entry.kind for entry in entries})
    readings = {**choices.readings} if choices.author.is_current(machine) else {}
    if CPU_TEMPERATURE in limits and CPU_TEMPERATURE not in readings:
        celsius = max(filter(None, cpu_temperatures(machine.files)), default=0.0)
        readings[CPU_TEMPERATURE] = Reading(celsius)
    is_watched = not why_unwatched(machine, choices)
    shown = [(name, limit, readings.get(name, Reading())) for name, limit in limits.items()]
    caps = {entry: inputs.slowed.get(entry) for entry in entries}
    failures = [failure.message for failure in target_failures(machine, report)]
    rows = [
        *(_row(*each, is_watched) for each in shown),
        *_slowed_rows(caps),
        *(("not held", BAD, message) for message in failures),
    ]
    fields = {
        "targets": [_fields(*each, is_watched) for each in shown],
        "slowed": [_slowed_fields(entry, cap) for entry, cap in caps.items()],
    }
    caveat = "a target is not held" if limits else "a part of it needs the daemon"
    return StatusPart(rows=rows, fields=fields, caveat=caveat if failures else "")


def _row(name: str, limit: float, reading: Reading, is_watched: bool) -> Row:
    style = GOOD if reading.value <= limit else ODD
    style = BAD if reading.is_out_of_reach or reading.trouble or not is_watched else style
    now = lines.amount(name, reading.value) if reading.value else "no reading"
    return (
        name,
        style,
        f"{_gauge(name, limit, reading.value)} {now}, target {lines.amount(name, limit)}",
    )


def _gauge(name: str, limit: float, value: float) -> str:
    cell = _CELSIUS_A_CELL if name in TEMPERATURES else limit / _CELLS_BELOW
    # Rounded up, so that any reading above the target shows beyond the mark.
    filled = _CELLS_BELOW - int((limit - value) // cell) if value else 0
    cells = "".join("#" if n < filled else "." for n in range(_CELLS_BELOW + _CELLS_ABOVE))
    return f"[{cells[:_CELLS_BELOW]}|{cells[_CELLS_BELOW:]}]"


def _slowed_rows(caps: dict[Slowing, int | None]) -> Iterator[Row]:
    for entry, cap in caps.items():
        describe, lowest = setting_of(entry.key).describe, entry.down_to.value
        limit = f"down to {describe(lowest) if isinstance(lowest, int) else lowest}"
        if cap:
            yield "slowed", ODD, f"{entry.name} to at most {describe(cap)}; it may go {limit}"
        else:
            yield "not slowed", QUIET, f"{entry.name}; it may go {limit}"


def _fields(name: str, limit: float, reading: Reading, is_watched: bool) -> dict[str, object]:
    return {
        "name": name,
        "unit": "celsius" if name in TEMPERATURES else "watts",
        "target": limit,
        "reading": round(reading.value, 1) or None,
        "slowing": reading.is_slowing,
        "out_of_reach": reading.is_out_of_reach,
        "watched": is_watched,
        "error": reading.trouble or None,
    }


def _slowed_fields(entry: Slowing, cap: int | None) -> dict[str, object]:
    is_power = entry.key == POWER_LIMIT
    return {
        "lane": entry.lane or None,
        "gpus": [*map(str, entry.cards)],
        "setting": entry.key,
        "cap_khz": None if is_power else cap,
        "cap_mw": cap if is_power else None,
    }
