"""Takes a sample of the usage after each of the daemon's periods."""

import threading

from hosttune.context import Context
from hosttune.machine.ports import Machine
from hosttune.passes.report import Report
from hosttune.usage.devices import Cards, Power, Sensors, repeat
from hosttune.usage.lanes import LaneMeter
from hosttune.usage.members import LaneMembers
from hosttune.usage.period import Period

SHORTEST_SECONDS = 1  # Over less, the kernel's counters are too coarse for a clock or a power.


class Sampler:
    def __init__(self, machine: Machine, context: Context) -> None:
        self.machine, self.topology = machine, context.topology
        self.sensors = Sensors(machine)
        self.members = LaneMembers(context.layout)
        self.lanes = LaneMeter(machine, self.members)
        self.power = Power(machine)
        self.cards: Cards | None = None
        self._sampled_at: float | None = None
        self._stopped, self._cards_stopped = threading.Event(), threading.Event()
        repeat(self.power.poll, self._stopped)

    def follow(self, context: Context, report: Report, with_cards: bool) -> None:
        self.topology = context.topology
        self.members.follow(context, report.kinds, report.tenants)
        if with_cards and not self.cards:
            self.cards, self._cards_stopped = Cards(self.machine, self.sensors), threading.Event()
            repeat(self.cards.poll, self._cards_stopped)
        elif not with_cards:
            self._cards_stopped.set()
            self.cards = None

    def sample(self) -> Period | None:
        """The first one covers no time."""
        now = self.machine.clock.monotonic()
        if self._sampled_at is not None and now - self._sampled_at < SHORTEST_SECONDS:
            return None
        self._sampled_at = now
        return self.lanes.read(self.topology.policies)._replace(
            celsius=max((each.celsius for each in self.sensors.temperatures()), default=None),
            watts=self.power.take_watts(),
            cards=self.cards.readings() if self.cards else (),
        )

    def stop(self) -> None:
        self._stopped.set()
        self._cards_stopped.set()
