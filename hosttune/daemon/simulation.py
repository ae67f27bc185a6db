"""The real daemon on the simulated workstation, with no thread and no waiting. `demo` shows it."""

from collections.abc import Sequence

from hosttune.daemon.loop import PERIOD_SECONDS, Daemon
from hosttune.data.busy_workstation import BusyWorkstation
from hosttune.errors import Log
from hosttune.machine.instruments import GpuUsage


class StillCards:
    """Stands in for NVIDIA's driver."""

    error = ""

    def __init__(self) -> None:
        self.cards: Sequence[GpuUsage] = (GpuUsage(0, percent=0), GpuUsage(1, percent=0))

    def sample(self, with_pids: bool = False) -> Sequence[GpuUsage]:
        return self.cards

    def close(self) -> None:
        pass


class Simulation:
    def __init__(self, machine: BusyWorkstation, config_path: str, log: Log) -> None:
        self.machine, self.driver = machine, StillCards()
        self.daemon = Daemon(machine, config_path, log, lambda _: None, lambda: self.driver)
        self._next_pass = 0.0
        self._run_passes()

    def run(self, seconds: float) -> None:
        end = self.machine.clock.monotonic() + seconds
        while (left := end - self.machine.clock.monotonic()) > 0.001:
            self.machine.work(min(left, self.daemon.lending.pause_seconds))
            self.daemon.lending.look()
            self._run_passes()

    def _run_passes(self) -> None:
        daemon, now = self.daemon, self.machine.clock.monotonic()
        daemon.write_loans(daemon.take_messages(0))
        if now >= self._next_pass:
            self._next_pass = now + PERIOD_SECONDS
            daemon.periodic_pass()
        daemon.keep_targets()
