"""The readings of a time that is over, in a few columns. Each has its worst, and never a mean."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hosttune.advice.measure.model import NOTABLE_RATE
from hosttune.advice.measure.past import Past
from hosttune.advice.measure.rows import KIB

MOST_COLUMNS, COLUMN_SECONDS = 56, 30
SHOWN_WAITING, SHOWN_CORES = 0.05, 0.1
NO_LANE = "no lane"
VARIES = 0.05  # of its highest, by which a clock or a size must move to be drawn
SHARE, CORES, RATE, BYTES = "share", "cores", "bytes_per_second", "bytes"
KHZ, CELSIUS, WATTS = "khz", "celsius", "watts"


class Curve(NamedTuple):
    subject: str
    name: str
    unit: str
    values: Sequence[float | None]  # None where there is no sample, or no such reading


class Grid:
    """Knows the samples of each column."""

    def __init__(self, past: Past, since: float, until: float) -> None:
        self.since, self.until, self.spans = since, until, past.host["seconds"]
        self.count = max(1, min(MOST_COLUMNS, round((until - since) / COLUMN_SECONDS)))
        self.members: list[list[int]] = [[] for _ in range(self.count)]
        for index, (end, span) in enumerate(zip(past.host["time"], self.spans, strict=True)):
            # Without its very ends, or it would also fill the columns that it barely touches.
            for column in range(self.column(end - 0.8 * span), self.column(end - 0.2 * span) + 1):
                self.members[column].append(index)

    def column(self, time: float) -> int:
        share = (time - self.since) / (self.until - self.since)
        return max(0, min(self.count - 1, int(share * self.count)))

    def levels(
        self,
        values: Sequence[float | None],
        scale: float = 1,
        worst: Callable[[list[float]], float] = max,
    ) -> list[float | None]:
        known = ([v for n in own if (v := values[n]) is not None] for own in self.members)
        return [worst(own) * scale if own else None for own in known]

    def rates(self, amounts: Sequence[float | None], scale: float) -> list[float | None]:
        pairs = zip(amounts, self.spans, strict=True)
        return self.levels([amount and amount / span for amount, span in pairs], scale)


def curves(past: Past, grid: Grid) -> list[Curve]:
    """Only those that tell something."""
    return [curve for curve in _every_curve(past, grid) if _tells(curve)]


def _every_curve(past: Past, grid: Grid) -> Iterator[Curve]:
    for lane in past.measurement.lanes:
        own, subject = past.lanes[lane.name or ""], f"lane {lane.name}" if lane.name else NO_LANE
        yield Curve(subject, "CPU used", CORES, grid.rates(own["used"], 0.001))
        waits = {"CPU": "waited", "memory": "memory_waited", "disks": "disk_waited"}
        for what, column in waits.items():
            shares = [share and min(1.0, share) for share in grid.rates(own[column], 0.001)]
            yield Curve(subject, f"waits for {what}", SHARE, shares)
        yield Curve(subject, "reads", RATE, grid.rates(own["read"], KIB))
        yield Curve(subject, "writes", RATE, grid.rates(own["written"], KIB))
        yield Curve(subject, "memory", BYTES, grid.levels(own["memory"], KIB))
        yield Curve(subject, "clock", KHZ, grid.levels(own["khz"], worst=min))
        yield Curve(subject, "cap", KHZ, grid.levels(own["cap_khz"], worst=min))
    yield Curve("host", "temperature", CELSIUS, grid.levels(past.host["celsius"]))
    yield Curve("host", "power", WATTS, grid.levels(past.host["watts"]))
    for number, own in past.cards.items():
        yield Curve(f"gpu {number}", "use", SHARE, grid.levels(own["percent"], 0.01))
        yield Curve(f"gpu {number}", "temperature", CELSIUS, grid.levels(own["celsius"]))
        yield Curve(f"gpu {number}", "power limit", WATTS, grid.levels(own["limit_watts"], 1, min))


def _tells(curve: Curve) -> bool:
    known = [value for value in curve.values if value is not None]
    if not known:
        return False
    if curve.unit == CORES:
        return curve.subject != NO_LANE or max(known) >= SHOWN_CORES
    if curve.unit in (SHARE, RATE):
        return max(known) >= (SHOWN_WAITING if curve.unit == SHARE else NOTABLE_RATE)
    least = 64 << 20 if curve.unit == BYTES else 0
    return curve.name == "cap" or max(known) - min(known) > max(least, VARIES * max(known))
