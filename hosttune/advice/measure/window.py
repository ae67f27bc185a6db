"""One window of samples, and its sums by lane and tenant."""

import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from hosttune.advice.measure.accounts import Account, Accounts, limited_to_cpus
from hosttune.advice.measure.hardware import HardwareMeter
from hosttune.advice.measure.load_window import LoadWindow, Totals
from hosttune.advice.measure.loads import restarts
from hosttune.advice.measure.model import (
    REMAINDER,
    WAITS,
    LaneUse,
    LoanUse,
    Measurement,
    Owner,
    Spinner,
    Spread,
    TenantUse,
    has_load,
)
from hosttune.advice.measure.owners import Owners
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.layout.model import Lane, Layout
from hosttune.machine import cgroups, counters
from hosttune.machine.cpufreq import read_platform
from hosttune.machine.instruments import GpuWatch, Instruments, ThreadTime
from hosttune.machine.ports import CPUS, Machine
from hosttune.settings.cpufreq.binding import outside_limits, ran_past
from hosttune.settings.cpufreq.clocks import clocks
from hosttune.tenants.loans import LoanMeter
from hosttune.topology import Topology

LONGEST_SECONDS = 86400
FEWEST_SAMPLES, MOST_SAMPLES = 10, 3600
CGROUPS_A_SECOND = 60  # so that a crowded host costs no more to watch
SLOW_EVERY = 5  # samples between readings of memory, disks, temperatures and GPUs' processes
SPINS = 0.95
IDLE_CORES = 0.005  # shows as 0.00

_HOST = ""  # the group of all CPUs; no lane has this name


class Window:
    def __init__(
        self,
        machine: Machine,
        instruments: Instruments,
        gpus: GpuWatch,
        topology: Topology,
        layout: Layout,
    ) -> None:
        if not counters.has_counters(machine.files):
            fix = "boot with systemd.unified_cgroup_hierarchy=1"
            raise Incomplete("measuring needs cgroup v2, which this host does not use", fix)
        self.machine, self.instruments, self.gpus, self.layout = machine, instruments, gpus, layout
        self.topology = topology
        self.owners = Owners(machine, layout)
        self._allowed: dict[str, CpuSet] = {}  # by cgroup: its CPUs when first or last seen
        self._note_new_cgroups(self._tree())  # Docker's first answer is slow, so it comes first.
        groups = {_HOST: topology.online} | {lane.name: lane.cpus for lane in layout.lanes}
        self.hardware = HardwareMeter(machine, topology.policies, groups)
        self.accounts = Accounts(self._tree())
        names = [lane.name for lane in layout.lanes]
        self.loads = LoadWindow(machine, self.accounts.last, names, self.owners.owner)
        self.loans = LoanMeter(machine)
        self._suspects: dict[str, Sequence[ThreadTime]] = {}

    def watch(self, seconds: int, progress: Callable[[float], bool]) -> None:
        """Ends early, after one sample at least, when `progress` returns False."""
        affordable = seconds * CGROUPS_A_SECOND // max(1, len(self.accounts.last))
        samples = min(seconds, MOST_SAMPLES, max(FEWEST_SAMPLES, affordable))
        clock, interval = self.machine.clock, seconds / samples
        due = self.hardware.started
        while self.hardware.seconds < seconds - interval / 2:
            # After a stall, go on from now: a burst of short intervals would show false peaks.
            due = max(due + interval, clock.monotonic() + interval / 2)
            while (left := due - clock.monotonic()) > 0.001:
                if not progress(clock.monotonic() - self.hardware.started) and self.hardware.spans:
                    return
                clock.sleep(min(left, 2.0))
            self._sample()
        progress(self.hardware.seconds)

    def _sample(self) -> None:
        is_slow_turn = self.accounts.intervals % SLOW_EVERY == 0
        self.hardware.sample()
        tree = self._tree()
        new = tree.keys() - self.accounts.by_cgroup.keys()
        restarted = restarts(self.accounts.last, tree)
        self.accounts.add(tree, self.hardware.busy[_HOST][-1])
        if self.accounts.intervals == 1:
            # A thread that spins all through the window is in a tenant that is busy already.
            busy = [a for a in self.accounts.tenants() if a.used[0] > self.hardware.spans[0] / 2]
            self._suspects = {account.cgroup: self._threads(account.cgroup) for account in busy}
        cards = self.gpus.sample(with_pids=is_slow_turn)
        self.hardware.add(self.instruments.temperatures() if is_slow_turn else (), cards)
        self.owners.note_gpu_users(cards)
        self._note_new_cgroups(new - self._allowed.keys())
        self.loads.notice(new, restarted)
        if self.accounts.intervals % SLOW_EVERY == 0:
            self.loads.sample(tree)

    def _note_new_cgroups(self, found: Collection[str]) -> None:
        self.owners.identify_containers(found)
        self._allowed |= {c: cgroups.effective(self.machine.files, c, CPUS) for c in found}

    def result(self) -> Measurement:
        hardware, accounts = self.hardware, self.accounts
        if accounts.intervals % SLOW_EVERY:
            self.loads.sample(accounts.last)
        spinners, self._tallies = [*self._spinners()], self.loans.read(self.layout.offers)
        at_the_end = {c: cgroups.effective(self.machine.files, c, CPUS) for c in accounts.last}
        for cgroup, cpus in at_the_end.items():
            self._allowed[cgroup] |= cpus
        owner_of = {cgroup: self.owners.owner(cgroup) for cgroup in accounts.by_cgroup}
        for offer in (o for o in self.layout.offers if self._tallies[o.lender].core_seconds):
            own = self.layout.require_lane(offer.borrower).cpus
            for cgroup, owner in owner_of.items():  # a loan may have begun and ended in between
                if owner.lane == offer.borrower and own <= self._allowed.get(cgroup, EMPTY):
                    self._allowed[cgroup] = self._allowed.get(cgroup, EMPTY) | offer.cpus
        by_owner: dict[Owner, list[Account]] = {}  # a recreated container has several
        for cgroup, account in accounts.by_cgroup.items():
            by_owner.setdefault(owner_of[cgroup], []).append(account)
        tenants = [self._tenant(owner, own, at_the_end) for owner, own in by_owner.items()]
        tenants = [t for t in tenants if t.kind != REMAINDER or t.used.peak or has_load(t)]
        return Measurement(
            seconds=hardware.seconds,
            samples=accounts.intervals,
            used=Spread.of(accounts.used(accounts.by_cgroup.values()), hardware.spans),
            clock_khz=hardware.clock_khz(_HOST),
            package_watts=hardware.package_watts,
            celsius=hardware.celsius,
            lanes=[self._lane(lane, owner_of) for lane in (*self.layout.lanes, None)],
            tenants=sorted(tenants, key=lambda tenant: (-tenant.used.mean, tenant.name)),
            gpus=hardware.gpus(),
            spinners=spinners,
            notes=[*self._notes()],
            failures=self.owners.failures,
            stalls=[*self.loads.stalls()],
        )

    def _tenant(
        self, owner: Owner, own: Sequence[Account], allowed: Mapping[str, CpuSet]
    ) -> TenantUse:
        files, cgroup = self.machine.files, own[-1].cgroup
        used = Spread.of(self._used(own, self._reach(own)), self.hardware.spans)
        use = TenantUse(
            owner.name, owner.kind, owner.lane, cgroup or "/", used, None, None, None, None
        )
        load, seconds = self.loads.tenants.get(owner, Totals()), self.hardware.seconds
        use = replace(use, memory=load.memory(seconds), disk=load.disk(seconds))
        if owner.kind == REMAINDER:
            return use
        waits = [account.waited for account in own if account.waited is not None]
        use = replace(
            use,
            waiting=self._share(sum(waits)) if waits else None,
            throttled=self._share(sum(account.throttled for account in own)),
            cpus=allowed.get(cgroup) or None,
            quota=counters.quota(files, cgroup),
        )
        # An inspection for each container would cost more than all the sampling.
        matters = use.crowded >= WAITS or cgroup in self._suspects
        return replace(use, gpus=(self.owners.gpus if matters else self.owners.gpus_in_use)(cgroup))

    def _lane(self, lane: Lane | None, owner_of: dict[str, Owner]) -> LaneUse:
        name, hardware, accounts = lane.name if lane else None, self.hardware, self.accounts
        own = [a for cgroup, a in accounts.by_cgroup.items() if owner_of[cgroup].lane == name]
        # A folder's pressure covers its short jobs, but also any tenants of other lanes.
        shared = {
            f for c, owner in owner_of.items() if owner.lane != name for f in cgroups.ancestors(c)
        }
        has_pressure = any(account.waited is not None for account in accounts.by_cgroup.values())
        waited = accounts.crowded(account for account in own if account.cgroup not in shared)
        reach = self._reach(own)
        used = self._used(own, reach)
        waiting = self._share(waited) if has_pressure else None
        use = LaneUse(name, 0, EMPTY, Spread.of(used, hardware.spans), waiting, None, None)
        load = self.loads.lanes[name]
        use = replace(use, memory=load.memory(hardware.seconds), disk=load.disk(hardware.seconds))
        if not lane or not lane.cpus:
            return use
        busy = limited_to_cpus(hardware.busy[lane.name], hardware.spans, len(lane.cpus))
        if reach <= lane.cpus and sum(busy) < sum(used):
            busy = [*map(max, busy, used)]  # They were busy at least while its own tenants ran.
        tally, may_borrow = self._tallies.get(lane.name), self.layout.borrowable(lane.name)
        capacities = [span * len(lane.cpus) for span in hardware.spans]
        return replace(
            use,
            cores=len(lane.cores),
            cpus=lane.cpus,
            busy=Spread.of(busy, capacities),
            clock_khz=hardware.clock_khz(lane.name),
            outside=reach - lane.cpus - may_borrow,
            loan=LoanUse.of(tally, hardware.seconds) if tally else None,
            may_borrow=may_borrow,
        )

    def _reach(self, own: Sequence[Account]) -> CpuSet:
        """The CPUs on which these cgroups may have done their work."""
        least = IDLE_CORES * self.hardware.seconds
        return CpuSet.union(
            self._allowed.get(account.cgroup, EMPTY) for account in own if sum(account.used) > least
        )

    def _used(self, own: Sequence[Account], reach: CpuSet) -> list[float]:
        cpus = reach or self.topology.online
        return limited_to_cpus(self.accounts.used(own), self.hardware.spans, len(cpus))

    def _spinners(self) -> Iterator[Spinner]:
        for cgroup, first in self._suspects.items():
            before = {(thread.pid, thread.thread): thread for thread in first}
            container = self.owners.container(cgroup)
            for now in self._threads(cgroup):
                then = before.get((now.pid, now.thread))
                if not then or now.read_at - then.read_at < 1:
                    continue
                share = (now.seconds - then.seconds) / (now.read_at - then.read_at)
                if share >= SPINS:
                    names = f"{now.command} {container.image if container else ''}"
                    yield Spinner(
                        tenant=self.owners.owner(cgroup).name,
                        pid=now.pid,
                        thread=now.thread,
                        # Only the program: its arguments may hold a secret.
                        program=posixpath.basename(now.command.partition(" ")[0]),
                        share=min(1.0, share),
                        gpus=self.owners.gpus(cgroup, now.pid),
                        is_sglang="sglang" in names.lower(),
                    )

    def _notes(self) -> Iterator[str]:
        for lane in self.layout.lanes:
            cap = clocks(lane).max_frequency
            if cap and (excess := ran_past(cap, self.hardware.clock_khz(lane.name))):
                yield (
                    f"lane {lane.name} {excess}: if `hosttune check` finds no drift, the cap does "
                    "not bind, as on processors that run all cores at one clock"
                )
        platform = read_platform(self.machine.files, self.topology)
        yield from outside_limits(self.topology.policies, platform)
        if self.hardware.energy.is_unreadable:
            yield "package power is missing: only root can read the energy counters"
        if all(account.waited is None for account in self.accounts.by_cgroup.values()):
            yield "waiting is missing, so no lane is judged: the kernel counts it with psi=1"
        if self.gpus.error:
            yield f"GPU readings are missing: {self.gpus.error}"
        for card in self.hardware.gpus():
            if card.error:
                yield f"readings of GPU {card.number} are missing: {card.error}"

    def _share(self, seconds: float) -> float:
        return min(1.0, seconds / self.hardware.seconds)

    def _tree(self) -> dict[str, counters.Counters]:
        return dict(counters.read_tree(self.machine.files))

    def _threads(self, cgroup: str) -> Sequence[ThreadTime]:
        return self.instruments.threads([*counters.processes(self.machine.files, cgroup)])
