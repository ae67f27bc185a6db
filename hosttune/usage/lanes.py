"""Each lane's usage. Totals are sums of gains, so they never fall when a tenant ends."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hosttune.advice.measure.accounts import Gain, own_gains
from hosttune.advice.measure.hardware import MeanClock
from hosttune.cpuset import CpuSet
from hosttune.layout.model import Lane
from hosttune.machine import cgroups, counters
from hosttune.machine.counters import BusyMeter, Counters
from hosttune.machine.ports import CPUS, Machine
from hosttune.machine.sensors import Clocks
from hosttune.topology import Policy
from hosttune.usage.members import LaneMembers


@dataclass(frozen=True)
class LaneUsage:
    """A reading that the host cannot give is None."""

    busy_seconds: float
    cpu_seconds: float | None
    stranger_seconds: float | None
    waiting_seconds: float | None
    memory_bytes: int | None
    clock_hertz: float | None
    out_of_place: int | None


class Total:
    """A count that never falls.

    Its gains are differences of figures that were read moments apart, so one can be below zero. It
    is then taken off the next gain, and forgotten after that, or it could hide later use.
    """

    def __init__(self) -> None:
        self.value = self._deficit = 0.0

    def add(self, gain: float) -> float:
        self.value += max(0.0, gain - self._deficit)
        self._deficit = max(0.0, -gain)
        return self.value


class LaneMeter:
    def __init__(self, machine: Machine, members: LaneMembers) -> None:
        self.files, self.clock, self.members = machine.files, machine.clock, members
        self.seconds = 0.0  # the time that the totals cover
        self._totals: dict[str, dict[str, Total]] = {}
        self._busy = BusyMeter(self.files, self.clock)
        self._last: Mapping[str, Counters] | None = None
        self._read_at = 0.0

    def read(self, policies: Sequence[Policy]) -> dict[str, LaneUsage]:
        now, busy, tree = self.clock.monotonic(), self._busy.read(), self._tree()
        if self._last is None:  # What was used before the daemon started is not counted.
            self._last, self._read_at, busy = tree, now, dict.fromkeys(busy, 0.0)
        span, gains = now - self._read_at, own_gains(self._last, tree, sum(busy.values()))
        self.seconds, self._read_at, self._last = self.seconds + span, now, tree

        lanes, lane_of = self.members.layout.lanes, self.members.lanes_of(tree)
        on_lane = {lane.name: sum(busy.get(cpu, 0.0) for cpu in lane.cpus) for lane in lanes}
        used = _used(gains, lane_of, self.members.take_ended(tree), on_lane)
        waited, memory = _waited(gains, lane_of), self._memory(tree, lane_of)
        strays, khz = self._strays(lanes, lane_of), Clocks(self.files, policies).read()
        has_pressure = any(each.waited is not None for each in tree.values())
        self._totals = {name: self._totals.get(name) or defaultdict(Total) for name in on_lane}

        def usage(lane: Lane) -> LaneUsage:
            name, totals = lane.name, self._totals[lane.name]
            return LaneUsage(
                busy_seconds=totals["busy"].add(on_lane[name]),
                cpu_seconds=totals["own"].add(used[name]) if tree else None,
                stranger_seconds=totals["other"].add(on_lane[name] - used[name]) if tree else None,
                waiting_seconds=totals["wait"].add(min(span, waited[name]))
                if has_pressure
                else None,
                memory_bytes=None if memory is None else max(0, memory[name]),
                clock_hertz=_mean_hertz(lane.cpus, khz, busy),
                out_of_place=strays[name] if tree else None,
            )

        return {lane.name: usage(lane) for lane in lanes}

    def _tree(self) -> dict[str, Counters]:
        """Parents come before their children."""
        tree = dict(counters.read_tree(self.files))
        # A tenant can lie inside a service or a scope, which the walk does not enter.
        for cgroup in sorted(self.members.claims().keys() - tree.keys()):
            if found := counters.read(self.files, cgroup):
                tree[cgroup] = found
        return tree

    def _memory(
        self, tree: Mapping[str, Counters], lane_of: Mapping[str, str]
    ) -> Counter[str] | None:
        """A cgroup's figure includes its children, so it is read only where the lane changes."""
        if not any(counters.memory(self.files, cgroup) is not None for cgroup in tree):
            return None
        held: Counter[str] = Counter()
        for cgroup, lane in lane_of.items():
            around = next((lane_of[up] for up in cgroups.ancestors(cgroup) if up in lane_of), "")
            if lane != around:
                size = counters.memory(self.files, cgroup) or 0
                held[lane] += size
                held[around] -= size
        return held

    def _strays(self, lanes: Sequence[Lane], lane_of: Mapping[str, str]) -> Counter[str]:
        """How many of each lane's tenants the kernel lets run outside it."""
        cpus_of = {lane.name: lane.cpus for lane in lanes}
        return Counter(
            lane
            for cgroup, lane in lane_of.items()
            if not counters.is_folder(cgroup)
            and not cgroups.effective(self.files, cgroup, CPUS) <= cpus_of[lane]
            and cgroups.populated(self.files, cgroup)
        )


def _used(
    gains: Mapping[str, Gain],
    lane_of: Mapping[str, str],
    ended: Mapping[str, str],
    on_lane: Mapping[str, float],
) -> dict[str, float]:
    """The seconds that each lane's tenants used.

    The kernel keeps the last seconds of a tenant that has ended only in its slice's sum. They are
    given back to the tenant's lane, as far as that lane's CPUs were busy with nothing else known.
    """
    used: dict[str, float] = defaultdict(float)
    for cgroup, lane in lane_of.items():
        used[lane] += gains[cgroup].used
    left = {cgroup: max(0.0, gain.used) for cgroup, gain in gains.items()}
    for cgroup, lane in ended.items():
        parent = next((above for above in cgroups.ancestors(cgroup) if above in gains), "")
        if lane in on_lane and lane_of.get(parent) != lane:
            seconds = min(left[parent], max(0.0, on_lane[lane] - used[lane]))
            left[parent] -= seconds
            used[lane] += seconds
            used[lane_of.get(parent, "")] -= seconds
    return used


def _waited(gains: Mapping[str, Gain], lane_of: Mapping[str, str]) -> dict[str, float]:
    """Tenants can wait at the same moment, so a lane has its longest wait and not their sum."""
    # A slice's pressure covers its short jobs, but also any tenants of other lanes.
    mixed = {
        above
        for cgroup, lane in lane_of.items()
        for above in cgroups.ancestors(cgroup)
        if lane_of.get(above) != lane
    }
    waited: dict[str, float] = defaultdict(float)
    for cgroup, lane in lane_of.items():
        if cgroup not in mixed:
            waited[lane] = max(waited[lane], gains[cgroup].crowded)
    return waited


def _mean_hertz(cpus: CpuSet, khz: Mapping[int, int], busy: Mapping[int, float]) -> float | None:
    mean = MeanClock()
    mean.add(cpus, khz, busy)
    return mean.khz and mean.khz * 1000
