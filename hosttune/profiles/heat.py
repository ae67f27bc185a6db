"""The temperatures that profiles watch, and the hysteresis between their two thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass

from hosttune.config.model import Heat
from hosttune.config.when import CPU
from hosttune.errors import Incomplete
from hosttune.machine import thermometers
from hosttune.machine.ports import Machine

LEAST_SECONDS = 60  # or a cap that cools the CPU at once would come and go every few seconds


@dataclass(frozen=True)
class Reading:
    celsius: float | None = None  # of the hottest sensor that answered
    trouble: str = ""
    has_sensor: bool = True


def read_heat(machine: Machine, device: str) -> Reading:
    try:
        values = _temperatures(machine, device)
    except Incomplete as error:
        return Reading(trouble=str(error))
    if not values:
        return Reading(trouble=f"this machine has no {device} temperature sensor", has_sensor=False)
    trouble = f"a {device} temperature sensor gives no value" if None in values else ""
    return Reading(max((value for value in values if value is not None), default=None), trouble)


def _temperatures(machine: Machine, device: str) -> Sequence[float | None]:
    if device == CPU:
        return thermometers.cpu_temperatures(machine.files)
    return thermometers.gpu_temperatures(machine)


def hot_since(heat: Heat, since: float, reading: Reading, now: float) -> float:
    """0 while it is cool. A sensor that gives no value may be the hottest, so it ends nothing."""
    if reading.celsius is None:
        return since
    if reading.celsius > heat.above:
        return since or now
    # A start that lies in the future shows only that the clock was set back.
    is_over = reading.celsius < heat.below and abs(now - since) >= LEAST_SECONDS
    return 0.0 if is_over and not reading.trouble else since
