"""The reference workstation at work, in simulated time. Its heat is a rough model."""

import os
from collections import Counter
from collections.abc import Mapping

from hosttune.data.workstation import workstation
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, read_number
from hosttune.machine.recorded import RecordedClock, RecordedMachine
from hosttune.machine.recorded.format import Recording, container_cgroup
from hosttune.machine.sysfs import policy_path, read_topology

SENSOR = "/sys/class/hwmon/hwmon0/temp1_input"
_ALL_CORE_KHZ = 5_080_000
_IDLE_CELSIUS, _CELSIUS_A_CPU, _LAG_SECONDS = 42, 1.9, 4


class _Clock(RecordedClock):
    def monotonic(self) -> float:
        return self.skipped


class BusyWorkstation(RecordedMachine):
    def __init__(self, recording: Recording | None = None) -> None:
        super().__init__(recording or workstation())
        self.clock, self.topology = _Clock(), read_topology(self.files)
        self.threads: dict[str, float] = {}  # that want to run, by container or by cgroup
        self.celsius = float(_IDLE_CELSIUS)
        self._used, self._waited = Counter[str](), Counter[str]()  # microseconds, by cgroup
        self._busy = dict.fromkeys(self.topology.present, 0.0)
        for pid in (1, os.getpid()):
            self.files.put(f"/proc/{pid}/stat", f"{pid} (any) S" + " 7" * 30)
        self.work(0)

    def cgroup(self, name: str) -> str:
        found = (c for c in (self.containers.by_id or {}).values() if c.name == name)
        return next(map(container_cgroup, found), name)

    def cap(self, cpu: int) -> int:
        policy = next(policy for policy in self.topology.policies if cpu in policy.cpus)
        return read_number(self.files, policy_path(policy.name, "scaling_max_freq")) or 0

    def work(self, seconds: float) -> None:
        self.clock.sleep(seconds)
        load = dict.fromkeys(self._busy, 0.0)
        for name, threads in self.threads.items():
            cgroup = self.cgroup(name)
            cpus = cgroups.effective(self.files, cgroup, CPUS)
            for cpu in cpus:
                load[cpu] = min(1.0, load[cpu] + threads / len(cpus))
            self._count(cgroup, seconds * min(threads, len(cpus)), seconds * (threads > len(cpus)))
        self._busy = {cpu: busy + seconds * load[cpu] for cpu, busy in self._busy.items()}
        now = self.clock.monotonic()
        rows = (
            f"cpu{cpu} {busy * 100:.0f} 0 0 {(now - busy) * 100:.0f} 0 0 0 0"
            for cpu, busy in self._busy.items()
        )
        self.files.put("/proc/stat", "\n".join(["cpu", *rows]))
        self._heat(load, seconds)

    def _count(self, cgroup: str, used: float, waited: float) -> None:
        for group in (cgroup, *cgroups.ancestors(cgroup)):
            self._used[group] += round(used * 1e6)
            self._waited[group] += round(waited * 1e6)
            folder = cgroups.ROOT + group
            self.files.put(f"{folder}/cpu.stat", f"usage_usec {self._used[group]}\n")
            self.files.put(f"{folder}/cpu.pressure", f"some avg10=0 total={self._waited[group]}\n")

    def _heat(self, load: Mapping[int, float], seconds: float) -> None:
        rise = 0.0
        for policy in self.topology.policies:
            khz = min(self.cap(policy.cpus.lowest), _ALL_CORE_KHZ)
            rise += sum(load[cpu] for cpu in policy.cpus) * (khz / _ALL_CORE_KHZ) ** 3
            self.files.put(policy_path(policy.name, "scaling_cur_freq"), f"{khz}\n")
        steady = _IDLE_CELSIUS + _CELSIUS_A_CPU * rise
        self.celsius += (steady - self.celsius) * seconds / (seconds + _LAG_SECONDS)
        self.files.put(SENSOR, f"{self.celsius * 1000:.0f}\n")
