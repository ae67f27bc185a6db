"""Reads how many seconds of CPU time each cgroup and each CPU has used."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hosttune.machine.cgroups import CONTROLLERS, ROOT
from hosttune.machine.ports import Clock, Files, read_text
from hosttune.machine.processes import members_of

# systemd gives these a cgroup, though they run no service. A host has dozens.
PASSIVE_UNITS = (".mount", ".socket", ".swap")

TICKS_A_SECOND = 100  # This is USER_HZ, which the kernel's ABI fixes.
_ROUNDING_SECONDS = 2 / TICKS_A_SECOND  # The idle time is the sum of two rounded figures.
_CGROUPFS_PARENT = "/docker"  # Docker's cgroupfs driver puts its containers here.

_USAGE = re.compile(r"usage_usec (\d+)")
_THROTTLED = re.compile(r"throttled_usec (\d+)")
_WAITED = re.compile(r"some .*total=(\d+)")
_CONTROL_FILE = re.compile(
    r"(cgroup|cpu|cpuset|dmem|hugetlb|io|irq|memory|misc|pids|rdma)\.(?!.*(service|scope|slice)$)"
)
_CONTAINER = re.compile(r"/([a-z]+-|cri-containerd-)?([0-9a-f]{64})(?:\.scope)?$")


class Counters(NamedTuple):
    used: float = 0.0
    throttled: float = 0.0  # the time that a quota held it back, summed over all CPUs
    waited: float | None = 0.0  # the time spent waiting for a CPU; None if the kernel lacks PSI

    def since(self, before: "Counters | None") -> "Counters":
        if before is None or self.used < before.used:  # A new or restarted cgroup counts from zero.
            return self
        throttled, waited = max(0.0, self.throttled - before.throttled), None
        if self.waited is not None and before.waited is not None:
            waited = max(0.0, self.waited - before.waited)
        return Counters(self.used - before.used, throttled, waited)


def has_counters(files: Files) -> bool:
    return files.read(CONTROLLERS) is not None


def is_folder(cgroup: str) -> bool:
    """Whether the cgroup only groups other cgroups, as a slice does, and is no tenant itself."""
    return not cgroup or cgroup.endswith(".slice") or cgroup == _CGROUPFS_PARENT


def read_tree(files: Files, folder: str = "") -> Iterator[tuple[str, Counters]]:
    """The counters of every slice and tenant below `folder`.

    A cgroup's counters include those of its children, even of children that have ended.
    """
    for name in files.list(ROOT + folder):
        cgroup = f"{folder}/{name}"
        if not _CONTROL_FILE.match(name) and (counters := read(files, cgroup)):
            yield cgroup, counters
            if is_folder(cgroup):
                yield from read_tree(files, cgroup)


def container_of(cgroup: str) -> tuple[str, str] | None:
    """The scope's prefix, which tells Docker from Podman, and the container's id.

    None for other cgroups.
    """
    match = _CONTAINER.search(cgroup)
    return (match[1] or "docker-", match[2]) if match else None


def quota(files: Files, cgroup: str) -> float | None:
    """How many CPUs' worth of time the cgroup may use, or None if it has no quota."""
    allowed, _, period = read_text(files, f"{ROOT}{cgroup}/cpu.max").partition(" ")
    return int(allowed) / int(period) if allowed.isdecimal() and period.isdecimal() else None


def processes(files: Files, cgroup: str) -> list[int]:
    """The ids of the processes in this cgroup, and in every cgroup below it."""
    return [int(pid) for pid in members_of(files, cgroup, "cgroup.procs")]


class BusyMeter:
    """How long each online CPU was busy, whoever used it.

    The kernel counts busy time in timer ticks, and a virtual machine on a crowded host loses many
    of them. Idle time comes from a clock, so a CPU was busy at least whenever it was not idle.
    """

    def __init__(self, files: Files, clock: Clock) -> None:
        self.files, self.clock = files, clock
        self._last = dict(self._times())
        self._read_at = clock.monotonic()

    def read(self) -> dict[int, float]:
        """Seconds by CPU, since the last reading."""
        shortest_span = self.clock.monotonic() - self._read_at - _ROUNDING_SECONDS
        last, self._last = self._last, dict(self._times())
        self._read_at = self.clock.monotonic()
        return {
            cpu: max(0.0, busy - last[cpu][0], shortest_span - (idle - last[cpu][1]))
            for cpu, (busy, idle) in self._last.items()
            if cpu in last
        }

    def _times(self) -> Iterator[tuple[int, tuple[float, float]]]:
        for line in read_text(self.files, "/proc/stat").split("\n")[1:]:
            if not line.startswith("cpu"):
                return
            name, *ticks = line.split()[:8]
            user, nice, system, idle, iowait, irq, softirq = map(int, ticks)
            busy = user + nice + system + irq + softirq
            yield int(name[3:]), (busy / TICKS_A_SECOND, (idle + iowait) / TICKS_A_SECOND)


def used(files: Files, cgroup: str) -> float | None:
    return _seconds(_USAGE, files.read(f"{ROOT}{cgroup}/cpu.stat") or "")


def read(files: Files, cgroup: str) -> Counters | None:
    stat = files.read(f"{ROOT}{cgroup}/cpu.stat") or ""
    if (seconds := _seconds(_USAGE, stat)) is None:
        return None
    pressure = files.read(f"{ROOT}{cgroup}/cpu.pressure") or ""
    return Counters(seconds, _seconds(_THROTTLED, stat) or 0.0, _seconds(_WAITED, pressure))


def _seconds(pattern: re.Pattern[str], text: str) -> float | None:
    match = pattern.search(text)
    return int(match[1]) / 1e6 if match else None
