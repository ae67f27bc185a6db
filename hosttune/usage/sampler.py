"""Takes a sample of the usage after each of the daemon's periods, and publishes it."""

import threading
from collections.abc import Collection, Iterable

from hosttune.change import Tenant
from hosttune.control import Context
from hosttune.engine.metrics import SAMPLE_PATH, Sample, exposition, publish, store_sample
from hosttune.engine.pause import active_pauses
from hosttune.engine.report import Log
from hosttune.engine.store import Store
from hosttune.errors import Incomplete, Level
from hosttune.machine.live.instruments import LiveInstruments
from hosttune.machine.ports import Machine
from hosttune.usage import series
from hosttune.usage.devices import Cards, Power, repeat
from hosttune.usage.lanes import LaneMeter
from hosttune.usage.roster import Roster

SHORTEST_SECONDS = 1  # Over less, the kernel's counters are too coarse for a clock or a power.


class Sampler:
    def __init__(self, machine: Machine, log: Log, context: Context) -> None:
        self.machine, self.log, self.topology = machine, log, context.topology
        self.instruments = LiveInstruments()
        self.roster = Roster(context.layout)
        self.lanes = LaneMeter(machine, self.roster)
        self.power, self.cards = Power(machine), Cards(machine, self.instruments)
        self._last: Sample | None = None
        self._failure = ""  # what the log has already
        self._stopped = threading.Event()
        for device in (self.power, self.cards):
            repeat(device.look, self._stopped)

    def follow(self, context: Context, kinds: Collection[str], tenants: Iterable[Tenant]) -> None:
        self.topology = context.topology
        self.roster.follow(context, kinds, tenants)

    def sample(self) -> None:
        time, monotonic = self.machine.clock.now(), self.machine.clock.monotonic()
        if self._last and monotonic - self._last.monotonic < SHORTEST_SECONDS:
            return
        lanes = self.lanes.read(self.topology.policies)
        celsius = max((each.celsius for each in self.instruments.temperatures()), default=None)
        families = [
            *series.of_lanes(lanes),
            *series.of_host(self.lanes.seconds, celsius, self.power.take_watts()),
            *series.of_gpus(self.cards.readings()),
        ]
        self._last = Sample(time, monotonic, exposition(families).decode())
        self._publish(self._last)

    def stop(self, leaves_stamp: bool) -> None:
        """Withdraws the figures. The time of the last sample tells an alert that they are gone."""
        self._stopped.set()
        self._publish(self._last._replace(text="") if self._last and leaves_stamp else None)

    def _publish(self, sample: Sample | None) -> None:
        machine = self.machine
        try:
            with machine.state.lock():
                if sample:
                    store_sample(machine, sample)
                else:
                    machine.state.remove(SAMPLE_PATH)
                publish(machine, Store(machine).ledger, active_pauses(machine))
            self._failure = ""
        except Incomplete as error:
            if str(error) != self._failure:
                self.log(Level.ERROR, f"the usage metrics are not current: {error}")
            self._failure = str(error)
