"""The config edits that give a lane more CPU, each proven by resolving it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from hosttune.advice.measure.model import Edit
from hosttune.config import loans
from hosttune.config.model import CAP, EXCLUSIVE, Config, LaneConfig, Lend, Want
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import HosttuneError
from hosttune.layout.model import Layout
from hosttune.settings.cpufreq.clocks import clocks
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
        now, cores = _extents(layout), [*layout.require_lane(donor).cores]
        # The lowest cores tend to be the best binned, and the donor had them for a reason.
        for keep in choices:
            moved = CpuSet.union(self.topology.cores[n].cpus for n in cores[keep:]) & now[donor]
            changed = {donor: now[donor] - moved, taker: now[taker] | moved}
            if moved and (edits := self._reshape(now, changed)):
                return keep, edits
        return None

    def lend(self, donor: str, taker: str) -> Edit | None:
        """None if it lends already, or cannot."""
        lane = self._lane(donor)
        place = lane.places.get("lend", lane.places[""])
        lender = replace(lane, lend=Lend(taker, 1, place), places={**lane.places, "lend": place})
        config, now = self._replacing({donor: lender}), _extents(self.resolve(self.config))
        if lane.lend or any(loans.conflicts(config.lanes)) or not self._gives(config, now):
            return None
        if not all(offer.portions for offer in self.resolve(config).offers):
            return None
        self.config = config
        return Edit(donor, "lend", f"{{to: {taker}}}", place.line)

    def lower_spare(self, donor: str, taker: str) -> Edit | None:
        """None unless it lends to the taker, and keeps more than one spare."""
        lane = next((lane for lane in self.config.lanes if lane.name == donor), None)
        if not (lane and lane.lend and lane.lend.to == taker and lane.lend.spare > 1):
            return None
        value = f"{{to: {taker}, spare: {lane.lend.spare - 1}}}"
        return Edit(donor, "lend", value, lane.places["lend"].line)

    def add_free_cpus(self, taker: str) -> tuple[CpuSet, list[Edit]] | None:
        """The CPUs that are in no lane, and the edit that gives them to this one."""
        now = _extents(self.resolve(self.config))
        free = self.topology.online - self.topology.isolated - CpuSet.union(now.values())
        edits = self._reshape(now, {taker: now[taker] | free}) if free else []
        return (free, edits) if edits else None

    def make_exclusive(self, name: str) -> Edit | None:
        """None if it is exclusive already, or cannot be."""
        lane = self._lane(name)
        closed = {**lane.settings, EXCLUSIVE: Want(True, lane.places[""])}
        config = self._replacing({name: replace(lane, settings=closed)})
        if lane.value(EXCLUSIVE) or not self._gives(config, _extents(self.resolve(self.config))):
            return None
        self.config = config
        return Edit(name, EXCLUSIVE, "true", lane.places.get(EXCLUSIVE, lane.places[""]).line)

    def lift_cap(self, name: str) -> Edit | None:
        """None if no cap holds the lane back."""
        lane, layout = self._lane(name), self.resolve(self.config)
        cap, cpus = clocks(lane).max_frequency, layout.require_lane(name).cpus
        if not cap or all(p.ceiling <= cap for p in self.topology.policies if p.cpus & cpus):
            return None
        others = {key: want for key, want in lane.settings.items() if key != CAP}
        config = self._replacing({name: replace(lane, settings=others)})
        if not self._gives(config, _extents(layout)):
            return None
        self.config = config
        return Edit(name, CAP, "none", lane.settings[CAP].place.line)

    def _reshape(self, now: Mapping[str, CpuSet], changed: Mapping[str, CpuSet]) -> list[Edit]:
        """The fewest edits that change just these lanes. There are none if that cannot be done."""
        wanted = {**now, **changed}
        # `rest` follows by itself. A third lane's selector may need fixing where it is, or it
        # would take the freed cores first.
        listed = [lane for lane in self.config.lanes if not lane.rest]
        concerned = [lane for lane in listed if lane.name in changed]
        with_selectors = [lane for lane in listed if lane in concerned or lane.selectors]
        for edited in (concerned, with_selectors, self.config.lanes):
            new = {lane.name: self._with(lane, wanted[lane.name]) for lane in edited}
            if self._gives(config := self._replacing(new), wanted):
                self.config = config
                return [*map(_edit, new.values())]
        return []

    def _lane(self, name: str) -> LaneConfig:
        return next(lane for lane in self.config.lanes if lane.name == name)

    def _replacing(self, new: Mapping[str, LaneConfig]) -> Config:
        return replace(self.config, lanes=tuple(new.get(ln.name, ln) for ln in self.config.lanes))

    def _with(self, lane: LaneConfig, cpus: CpuSet) -> LaneConfig:
        cores = CpuSet(n for n, core in enumerate(self.topology.cores) if core.cpus & cpus)
        is_whole = all(self.topology.cores[n].cpus <= cpus for n in cores)
        lane = replace(lane, cores=EMPTY, cpus=EMPTY, selectors=(), rest=False)
        by_cores = is_whole and "cpus" not in lane.places
        return replace(lane, cores=cores) if by_cores else replace(lane, cpus=cpus)

    def _gives(self, config: Config, wanted: Mapping[str, CpuSet]) -> bool:
        try:
            layout = self.resolve(config)
        except HosttuneError:  # such as one cpufreq policy under two caps
            return False
        return _extents(layout) == wanted


def _extents(layout: Layout) -> dict[str, CpuSet]:
    return {lane.name: lane.cpus | lane.offline for lane in layout.lanes}


def _edit(lane: LaneConfig) -> Edit:
    numbers = lane.cores or lane.cpus
    value = f"[{numbers}]" if len(numbers) == 1 else str(numbers)  # a lone number is refused
    return Edit(lane.name, "cores" if lane.cores else "cpus", value, lane.extent_place.line)
