"""The config edit that moves cores from one lane to another, proven by resolving it."""

from collections.abc import Callable, Iterable, Mapping

from hosttune.config.model import Config, LaneConfig
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import HosttuneError
from hosttune.layout.model import Layout
from hosttune.measure.model import Edit
from hosttune.topology import Topology


class Resizer:
    """Each move builds on the one before, so that all the edits can be made together."""

    def __init__(
        self, config: Config, topology: Topology, resolve: Callable[[Config], Layout]
    ) -> None:
        self.config, self.topology, self.resolve = config, topology, resolve

    def move(self, donor: str, taker: str, choices: Iterable[int]) -> tuple[int, list[Edit]] | None:
        """The first of `choices` that the donor can be left with, in cores, and the edits."""
        layout = self.resolve(self.config)
        now = {lane.name: lane.cpus | lane.offline for lane in layout.lanes}
        cores = [*layout.require_lane(donor).cores]
        # `rest` follows by itself. A third lane's selector may need fixing where it is, or it
        # would take the freed cores first.
        listed = [lane for lane in self.config.lanes if not lane.rest]
        concerned = [lane for lane in listed if lane.name in (donor, taker)]
        with_selectors = [lane for lane in listed if lane in concerned or lane.selectors]
        # The lowest cores tend to be the best binned, and the donor had them for a reason.
        for keep in choices:
            moved = CpuSet.union(self.topology.cores[n].cpus for n in cores[keep:]) & now[donor]
            wanted = now | {donor: now[donor] - moved, taker: now[taker] | moved}
            for edited in (concerned, with_selectors, self.config.lanes):
                new = {lane.name: self._with(lane, wanted[lane.name]) for lane in edited}
                config = self.config._replace(
                    lanes=tuple(new.get(lane.name, lane) for lane in self.config.lanes)
                )
                if self._gives(config, wanted):
                    self.config = config
                    return keep, [*map(_edit, new.values())]
        return None

    def _with(self, lane: LaneConfig, cpus: CpuSet) -> LaneConfig:
        cores = CpuSet(n for n, core in enumerate(self.topology.cores) if core.cpus & cpus)
        is_whole = all(self.topology.cores[n].cpus <= cpus for n in cores)
        lane = lane._replace(cores=EMPTY, cpus=EMPTY, selectors=(), rest=False)
        by_cores = is_whole and "cpus" not in lane.places
        return lane._replace(cores=cores) if by_cores else lane._replace(cpus=cpus)

    def _gives(self, config: Config, wanted: Mapping[str, CpuSet]) -> bool:
        try:
            layout = self.resolve(config)
        except HosttuneError:  # such as one cpufreq policy under two caps
            return False
        return {lane.name: lane.cpus | lane.offline for lane in layout.lanes} == wanted


def _edit(lane: LaneConfig) -> Edit:
    numbers = lane.cores or lane.cpus
    value = f"[{numbers}]" if len(numbers) == 1 else str(numbers)  # a lone number is refused
    return Edit(lane.name, "cores" if lane.cores else "cpus", value, lane.extent_place.line)
