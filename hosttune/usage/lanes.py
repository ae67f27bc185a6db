"""What each lane and tenant has used since the last sample."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from hosttune.advice.measure.accounts import Gain, own_gains
from hosttune.advice.measure.loads import LoadMeter, divided, restarts
from hosttune.advice.measure.mean_clock import MeanClock
from hosttune.advice.measure.model import REMAINDER, Owner
from hosttune.cpuset import CpuSet
from hosttune.layout.model import Lane, Offer
from hosttune.machine import cgroups, counters
from hosttune.machine.counters import BusyMeter, Counters
from hosttune.machine.ports import CPUS, Machine, read_number
from hosttune.machine.sensors import Clocks
from hosttune.machine.sysfs import policy_path
from hosttune.tenants.loans import LoanMeter, Tally
from hosttune.topology import Policy
from hosttune.usage.members import LaneMembers
from hosttune.usage.period import LanePeriod, Period, TenantPeriod


class LaneMeter:
    def __init__(self, machine: Machine, members: LaneMembers) -> None:
        self.files, self.clock, self.members = machine.files, machine.clock, members
        self._busy = BusyMeter(self.files, self.clock)
        self._loans = LoanMeter(machine)
        self._loads: LoadMeter | None = None
        self._last: Mapping[str, Counters] = {}
        self._owner_of: Mapping[str, Owner] = {}
        self._read_at = 0.0

    def read(self, policies: Sequence[Policy]) -> Period:
        now, busy, tree = self.clock.monotonic(), self._busy.read(), self._tree()
        if not self._loads:  # What was used before the daemon started is not counted.
            self._loads = LoadMeter(self.files, tree)
            self._last, self._read_at, busy = tree, now, dict.fromkeys(busy, 0.0)
        span, gains = now - self._read_at, own_gains(self._last, tree, sum(busy.values()))
        loads = self._loads.read(tree, restarts(self._last, tree))
        self._read_at, self._last = now, tree

        lanes, lane_of = self.members.layout.lanes, self.members.lanes_of(tree)
        owner_of = {cgroup: self.members.owner(cgroup, lane_of.get(cgroup)) for cgroup in gains}
        ended = self.members.take_ended(tree)
        gone = {c: owner for c, owner in self._owner_of.items() if c not in gains} | ended
        left = self._loads.ended(gone, owner_of)
        self._owner_of = owner_of
        on_lane = {lane.name: sum(busy.get(cpu, 0.0) for cpu in lane.cpus) for lane in lanes}
        used = _used(gains, lane_of, {c: str(owner.lane) for c, owner in ended.items()}, on_lane)
        waited, khz = _waited(gains, lane_of), Clocks(self.files, policies).read()
        offers = self.members.layout.offers
        loans = self._loans.read(offers)
        lent = _lent_seconds(offers, loans, on_lane, used)
        has_pressure = any(each.waited is not None for each in tree.values())
        return Period(
            load=divided(self.clock.now(), span, loads, owner_of, left, on_lane),
            has_cgroups=bool(tree),
            used=sum(busy.values()),
            khz=_mean_khz(CpuSet(busy), khz, busy),
            lanes={
                lane.name: LanePeriod(
                    lane=lane,
                    busy=on_lane[lane.name],
                    used=used[lane.name] if tree else None,
                    waited=min(span, waited[lane.name]) if has_pressure else None,
                    khz=_mean_khz(lane.cpus, khz, busy),
                    cap_khz=self._cap(lane, policies),
                    loan=loans.get(lane.name),
                    lent_seconds=lent[lane.name],
                )
                for lane in lanes
            },
            waited_in_no_lane=min(span, waited[None]) if has_pressure else None,
            tenants={
                owner_of[cgroup]: TenantPeriod(cgroup, gain) for cgroup, gain in gains.items()
            },
            strays=self._strays(lanes, owner_of),
        )

    def _tree(self) -> dict[str, Counters]:
        """Parents come before their children."""
        tree = dict(counters.read_tree(self.files))
        # A tenant can lie inside a service or a scope, which the walk does not enter.
        for cgroup in sorted(self.members.claims().keys() - tree.keys()):
            if found := counters.read(self.files, cgroup):
                tree[cgroup] = found
        return tree

    def _cap(self, lane: Lane, policies: Sequence[Policy]) -> int | None:
        """As the kernel has it, on the lane's fastest CPU. None is no cap."""
        own = (policy for policy in policies if policy.cpus & lane.cpus)
        if not (fastest := max(own, key=lambda policy: policy.peak, default=None)):
            return None
        khz = read_number(self.files, policy_path(fastest.name, "scaling_max_freq"))
        return khz if khz and khz < fastest.peak else None

    def _strays(self, lanes: Sequence[Lane], owner_of: Mapping[str, Owner]) -> dict[Owner, CpuSet]:
        """The tenants that the kernel lets run outside their lane."""
        cpus_of = {ln.name: ln.cpus | self.members.layout.borrowable(ln.name) for ln in lanes}
        return {
            owner: cpus
            for cgroup, owner in owner_of.items()
            if owner.lane
            and owner.kind != REMAINDER
            and not (cpus := cgroups.effective(self.files, cgroup, CPUS)) <= cpus_of[owner.lane]
            and cgroups.populated(self.files, cgroup)
        }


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


def _lent_seconds(
    offers: Sequence[Offer],
    loans: Mapping[str, Tally],
    on_lane: Mapping[str, float],
    used: Mapping[str, float],
) -> dict[str, float]:
    """No counter has it, so a borrower is taken to have done all that the loan left room for."""
    lent: dict[str, float] = defaultdict(float)
    for offer in (offer for offer in offers if offer.portions):
        threads = len(offer.cpus) / offer.cores_of(len(offer.portions))
        others = max(0.0, on_lane[offer.lender] - used[offer.lender])
        lent[offer.lender] = min(others, threads * loans[offer.lender].core_seconds)
        lent[offer.borrower] -= lent[offer.lender]
    return lent


def _waited(gains: Mapping[str, Gain], lane_of: Mapping[str, str]) -> dict[str | None, float]:
    """Tenants can wait at the same moment, so a lane has its longest wait and not their sum."""
    # A slice's pressure covers its short jobs, but also any tenants of other lanes.
    mixed = {
        above
        for cgroup, lane in lane_of.items()
        for above in cgroups.ancestors(cgroup)
        if lane_of.get(above) != lane
    }
    waited: dict[str | None, float] = defaultdict(float)
    for cgroup in gains.keys() - mixed:
        lane = lane_of.get(cgroup)
        waited[lane] = max(waited[lane], gains[cgroup].crowded)
    return waited


def _mean_khz(cpus: CpuSet, khz: Mapping[int, int], busy: Mapping[int, float]) -> int | None:
    mean = MeanClock()
    mean.add(cpus, khz, busy)
    return mean.khz
