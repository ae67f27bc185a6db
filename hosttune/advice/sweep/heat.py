"""The temperature at which a sweep stops."""

import re
from collections.abc import Sequence

from hosttune.errors import BadValue, Incomplete, Level, Log, quoted
from hosttune.machine.instruments import Temperature

MARGIN_CELSIUS = 5
DEFAULT_CELSIUS = 90
# Under load, Zen speeds up until it reaches its own limit, which is 89 to 95 °C by model.
ZEN_SLOWS_CELSIUS, ZEN_STOP_CELSIUS = 89, 100
LOWEST_CELSIUS, HIGHEST_CELSIUS = 20, 125


def parse_temperature(text: str) -> float:
    match = re.fullmatch(r"\s*([0-9]{1,3}(?:\.[0-9]{0,9})?)\s*°?\s*c?\s*", text.lower())
    if not match or not LOWEST_CELSIUS <= float(match[1]) <= HIGHEST_CELSIUS:
        fix = f"write degrees Celsius from {LOWEST_CELSIUS} to {HIGHEST_CELSIUS}, such as 85"
        raise BadValue(f"{quoted(text)} is not a temperature to stop at", fix)
    return float(match[1])


def slows_from(readings: Sequence[Temperature]) -> int | None:
    """The temperature from which the processor may lower its clock, where a sweep runs on."""
    return ZEN_SLOWS_CELSIUS if any(reading.is_zen for reading in readings) else None


class HeatGuard:
    def __init__(self, limit: float | None, log: Log) -> None:
        self.limit, self.log = limit, log
        self.has_warned = False

    def check(self, readings: Sequence[Temperature], unwatched: str = "") -> None:
        """`unwatched` names a swept device that gave no reading."""
        if unwatched and not self.has_warned:
            self.has_warned = True
            what = (
                f"no temperature sensor answers for {unwatched}, so its heat cannot stop the sweep"
            )
            self.log(Level.WARNING, f"warning: {what}")
        for reading in readings:
            celsius, critical = reading.celsius, reading.critical
            default = ZEN_STOP_CELSIUS if reading.is_zen else DEFAULT_CELSIUS
            limit = self.limit or (critical - MARGIN_CELSIUS if critical else default)
            if celsius >= limit:
                what = f"{reading.sensor} is at {celsius:.0f} °C, and the limit is {limit:g} °C"
                raise Incomplete(what, "--max-temperature sets it")
