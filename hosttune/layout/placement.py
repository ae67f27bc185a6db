"""Which CPUs each lane gets: lists first, then selectors in file order, then the rest."""

from collections.abc import Mapping, Sequence

from hosttune.config.conflicts import overlaps
from hosttune.config.model import GpuKey, LaneConfig
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import BadValue, Problem
from hosttune.layout.selectors import select
from hosttune.topology import Topology


class Placement:
    def __init__(
        self, lanes: Sequence[LaneConfig], topology: Topology, gpu_nodes: Mapping[GpuKey, int]
    ) -> None:
        self.topology = topology
        self.refusals: list[Problem] = []
        self.unknowns: list[Problem] = []  # what this machine cannot settle right now
        self.cpus = {lane.name: self._listed(lane) for lane in lanes}
        self.refusals += overlaps([(lane, self.cpus[lane.name]) for lane in lanes], "CPUs")
        taken = CpuSet.union(self.cpus.values()) | topology.isolated
        self.free = {n: core for n, core in enumerate(topology.cores) if not core.cpus & taken}
        for lane in lanes:
            self._select(lane, gpu_nodes)
        for lane in lanes:
            if lane.rest:
                self._take_rest(lane)

    def _listed(self, lane: LaneConfig) -> CpuSet:
        topology, place = self.topology, lane.extent_place
        if lacking := lane.cpus - topology.present:
            what = f"this machine has no CPU {lacking}"
            self.refusals.append(Problem(what, f"its CPUs are {topology.present}", place))
        if not lane.cores:
            return lane.cpus & topology.present
        cores, unplaced, last = topology.cores, topology.unplaced, lane.cores.highest
        if last >= len(cores) + len(unplaced):
            numbers = CpuSet(range(len(cores)))
            what = f"this machine has no core {lane.cores - numbers}"
            fix = f"its cores are {numbers}; for logical CPUs, write `cpus`"
            self.refusals.append(Problem(what, fix, place))
        elif topology.is_ambiguous(last):
            what = f"CPUs {unplaced} are offline and were never seen, so core numbers are ambiguous"
            fix = "name logical CPUs with `cpus`, or bring those online for one pass"
            self.unknowns.append(Problem(what, fix, place))
        else:
            return CpuSet.union(cores[number].cpus for number in lane.cores)
        return EMPTY

    def _select(self, lane: LaneConfig, gpu_nodes: Mapping[GpuKey, int]) -> None:
        for selector in lane.selectors:
            if selector.near_gpu and selector.near_gpu not in gpu_nodes:
                what = f"GPU {selector.near_gpu} is not there, so no lane can be placed"
                fix = "`nvidia-smi -L` lists NVIDIA's cards, and `lspci -D` every PCI address"
                if selector.near_gpu.by == "uuid":
                    fix += (
                        "; a UUID is unknown until the driver has loaded, and a PCI address is not"
                    )
                self.unknowns.append(Problem(what, fix, selector.place))
                continue
            try:
                numbers = select(selector, self.topology.cores, self.free, gpu_nodes)
            except BadValue as error:
                self.refusals.append(Problem(error.what, error.fix, selector.place))
            else:
                self.cpus[lane.name] |= CpuSet.union(self.free.pop(n).cpus for n in numbers)

    def _take_rest(self, lane: LaneConfig) -> None:
        self.cpus[lane.name] = CpuSet.union(core.cpus for core in self.free.values())
        if not self.free:
            what = "the lane is empty: no whole core is left for rest"
            fix = "make another lane smaller, or remove this one"
            problems = self.unknowns if self.topology.unplaced else self.refusals
            problems.append(Problem(what, fix, lane.extent_place))
