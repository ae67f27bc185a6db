"""The shape of a machine: its cores, the cpufreq policies over them, and its GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hosttune.cpuset import EMPTY, CpuSet

PERFORMANCE, EFFICIENCY = "performance", "efficiency"
NOWHERE = -1
NVIDIA, AMD, INTEL = VENDORS = ("nvidia", "amd", "intel")

INTEL_DRIVERS = ("intel_pstate", "intel_cpufreq")  # one driver, in its active and passive mode


@dataclass(frozen=True)
class Core:
    cpus: CpuSet = EMPTY  # with threads that were seen once and are offline now
    socket: int = 0
    node: int = NOWHERE
    l3: int = NOWHERE
    kind: str = PERFORMANCE


@dataclass(frozen=True)
class Policy:
    """A cpufreq policy with at least one CPU online. Frequencies are in kHz."""

    name: str
    cpus: CpuSet
    driver: str
    floor: int
    peak: int
    steps: tuple[int, ...] = ()
    boost: bool | None = None
    true_peak: bool = True  # False where `peak` is scaled by a ranking, and so is no real clock
    turbo_limit: int = 0  # where intel_pstate's `no_turbo` holds the policy, if that is set

    @property
    def ceiling(self) -> int:
        return min(self.peak, self.turbo_limit or self.peak)

    def settles_on(self, request: int) -> int:
        """What `scaling_max_freq` reads after this request, if nothing else holds it lower."""
        clamped = max(self.floor, min(request, self.ceiling))
        if not self.steps:
            return clamped
        return max((step for step in self.steps if step <= clamped), default=min(self.steps))

    def boosts_past(self, cap: int) -> bool:
        """Hardware boost starts from a table's top step, so a cap there or above binds nothing."""
        if not self.steps or self.boost is False or cap < max(self.steps):
            return False
        peak_is_hidden = self.driver == "acpi-cpufreq" and self.peak == max(self.steps)
        return cap < self.peak or (peak_is_hidden and bool(self.boost))


@dataclass(frozen=True)
class Card:
    """One GPU. Power is in milliwatts and clocks are in kHz, 0 where the driver does not say."""

    number: int = 0
    uuid: str = ""
    pci: str = ""
    name: str = ""
    power_limit: int = 0
    default_limit: int = 0
    min_limit: int = 0
    max_limit: int = 0
    persistence: bool = False
    unsupported: tuple[str, ...] = ()
    error: str = ""
    vendor: str = NVIDIA
    is_asleep: bool = False  # its limits were not read, since that would wake it
    celsius: int | None = None  # only NVIDIA's cards give it here
    memory: int = 0  # in bytes; read only on request
    clock: int = 0  # of its cores, at this moment
    lowest_clock: int = 0
    highest_clock: int = 0
    clock_lock: int = 0  # only a recording knows it, since the driver has no call that reads it

    @property
    def label(self) -> str:
        """How a message names it. Only NVIDIA's cards have an index."""
        return str(self.number) if self.vendor == NVIDIA else self.pci

    @property
    def identity(self) -> str:
        """How the ledger names it."""
        return self.uuid or self.pci


@dataclass(frozen=True)
class Topology:
    present: CpuSet
    online: CpuSet
    cores: tuple[Core, ...]  # in order of their lowest CPU: the index is the core's number
    policies: tuple[Policy, ...] = ()
    nodes: CpuSet = CpuSet([0])
    memory_nodes: CpuSet = CpuSet([0])
    isolated: CpuSet = EMPTY
    smt_off: bool = False

    @property
    def seen(self) -> CpuSet:
        return CpuSet.union(core.cpus for core in self.cores)

    @property
    def unplaced(self) -> CpuSet:
        """Offline CPUs that could each be a core which the numbering has missed."""
        unseen = self.present - self.seen
        cores = len(self.cores)
        only_siblings = len(unseen) <= cores or len(self.present) % cores == 0
        return EMPTY if self.smt_off and only_siblings else unseen

    @property
    def away(self) -> CpuSet:
        """Offline CPUs that may return. Threads that were never on, with SMT off, do not count."""
        return (self.seen | self.unplaced) - self.online

    def clock_groups(self, with_cores: bool = True) -> list[tuple[CpuSet, str]]:
        """The CPUs that clock together, and why."""
        cores = [(core.cpus, "are threads of one core") for core in self.cores if with_cores]
        return cores + [(policy.cpus, "share one cpufreq policy") for policy in self.policies]

    def is_ambiguous(self, number: int) -> bool:
        """Whether this core's number could change once the unplaced CPUs come online."""
        unplaced = self.unplaced
        if not unplaced:
            return False
        return number >= len(self.cores) or unplaced.lowest < self.cores[number].cpus.lowest

    def remembering(self, present: CpuSet, cores: Sequence[Core]) -> "Topology":
        """Add what was seen before, unless it describes other hardware."""
        if present != self.present or self.online == self.present:
            return self
        index = {cpu: number for number, core in enumerate(cores) for cpu in core.cpus}
        merged = list(cores)
        # With whole cores away, the rest can seem to be of another kind or L3 group.
        all_here = all(core.cpus & self.online for core in cores)
        l3_of_group: dict[int, int] = {}
        fresh = []
        for core in self.cores:
            known = {index[cpu] for cpu in core.cpus if cpu in index}
            if not known:
                fresh.append(core)
                continue
            number = known.pop()
            if known or not cores[number].cpus & self.online <= core.cpus:
                return self
            before = core if all_here else cores[number]
            cpus = cores[number].cpus | core.cpus
            merged[number] = replace(core, cpus=cpus, l3=before.l3, kind=before.kind)
            l3_of_group[core.l3] = before.l3
        for core in fresh:
            unused = len(present) + core.l3 if core.l3 != NOWHERE else NOWHERE
            merged.append(replace(core, l3=l3_of_group.get(core.l3, unused)))
        return replace(self, cores=in_order(merged))


def in_order(cores: Sequence[Core]) -> tuple[Core, ...]:
    """Number cores, and L3 groups, from 0 in order of their lowest CPU."""
    numbers = {NOWHERE: NOWHERE}
    return tuple(
        replace(core, l3=numbers.setdefault(core.l3, len(numbers) - 1))
        for core in sorted(cores, key=lambda core: core.cpus.lowest)
    )
