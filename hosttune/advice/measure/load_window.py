"""Memory and disks over the window that `measure` watches."""

from collections.abc import Callable, Collection, Iterator, Sequence

from hosttune.advice.measure.loads import LoadMeter, busiest, divided, in_turn, load_figures
from hosttune.advice.measure.model import (
    DISKS,
    KILLS,
    MEMORY,
    DiskUse,
    Interval,
    Load,
    MemoryUse,
    Owner,
    Stall,
)
from hosttune.advice.measure.stalls import Activity, find_stalls
from hosttune.machine.ports import Machine

KEPT_TENANTS = 20  # of each interval, to name in a finding


class Totals:
    """Of one lane or tenant."""

    def __init__(self) -> None:
        self.load = Load()
        self._held_seconds = self._byte_seconds = self._worst_memory = self._worst_disk = 0.0

    def add(self, load: Load, seconds: float) -> None:
        self.load = in_turn([self.load, load])
        self._worst_memory = max(self._worst_memory, (load.memory_waited or 0) / seconds)
        self._worst_disk = max(self._worst_disk, (load.disk_waited or 0) / seconds)
        if load.memory is not None:
            self._held_seconds += seconds
            self._byte_seconds += load.memory * seconds

    def memory(self, seconds: float) -> MemoryUse:
        mean = self._byte_seconds / self._held_seconds if self._held_seconds else None
        return MemoryUse.of(self.load, seconds, self._worst_memory, mean)

    def disk(self, seconds: float) -> DiskUse:
        return DiskUse.of(self.load, seconds, self._worst_disk)


class LoadWindow:
    def __init__(
        self,
        machine: Machine,
        cgroups: Collection[str],
        lanes: Sequence[str],
        owner: Callable[[str], Owner],
    ) -> None:
        self.clock, self.lane_names, self.owner = machine.clock, lanes, owner
        self.lanes = {name: Totals() for name in (*lanes, None)}
        self.tenants: dict[Owner, Totals] = {}
        self.intervals: list[Interval] = []
        self._meter = LoadMeter(machine.files, cgroups)
        self._read_at = self.clock.monotonic()
        self._owner_of = {cgroup: owner(cgroup) for cgroup in cgroups}
        self._restarted: set[str] = set()

    def notice(self, cgroups: Collection[str], restarted: Collection[str]) -> None:
        """One that has ended by the next sample still gets its bytes."""
        self._owner_of |= {c: self.owner(c) for c in cgroups if c not in self._owner_of}
        self._restarted.update(restarted)

    def sample(self, cgroups: Collection[str]) -> None:
        now, known = self.clock.monotonic(), self._owner_of
        loads, self._restarted = self._meter.read(cgroups, self._restarted), set()
        seconds, self._read_at = now - self._read_at, now
        self._owner_of = {cgroup: known.pop(cgroup) for cgroup in cgroups}
        ended = self._meter.ended(known, self._owner_of)
        each = divided(self.clock.now(), seconds, loads, self._owner_of, ended, self.lane_names)
        for name, load in each.lanes.items():
            self.lanes[name].add(load, seconds)
        for owner, load in each.tenants.items():
            self.tenants.setdefault(owner, Totals()).add(load, seconds)
        figures = {owner: load_figures(load) for owner, load in each.tenants.items()}
        kept = busiest(figures, lambda owner: owner.lane, KEPT_TENANTS)
        self.intervals.append(each._replace(tenants={owner: each.tenants[owner] for owner in kept}))

    def stalls(self) -> Iterator[Stall]:
        intervals = self.intervals
        amounts = {
            (name, resource): [each.lanes[name].amount(resource) for each in intervals]
            for name in self.lane_names
            for resource in (KILLS, MEMORY, DISKS)
        }
        times, spans = [each.time for each in intervals], [each.seconds for each in intervals]
        activity = {
            name: Activity(
                moved=[sum(each.lanes[name].traffic) for each in intervals],
                held=[each.lanes[name].memory for each in intervals],
                ceiling_hits=[each.lanes[name].ceiling_hits for each in intervals],
            )
            for name in self.lanes
        }
        return find_stalls(
            times, spans, amounts, activity, lambda chosen: [intervals[n] for n in chosen]
        )
