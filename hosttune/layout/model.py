"""The config, resolved against one machine."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from hosttune.config.model import ContainerRule, slice_name
from hosttune.cpuset import CpuSet
from hosttune.errors import Problem, Refused, did_you_mean, quoted
from hosttune.kinds import ALL_KINDS, CONTAINERS, UNITS


class Lane(NamedTuple):
    name: str
    cpus: CpuSet  # online only
    offline: CpuSet
    cores: CpuSet  # the numbers of the cores that `cpus` touches
    nodes: CpuSet
    memory_nodes: CpuSet  # empty where the config does not set them
    settings: Mapping[str, Any]  # by kind, as in the config
    containers: tuple[ContainerRule, ...]
    other_containers: bool
    units: tuple[str, ...]
    unit_globs: tuple[str, ...] = ()
    former_names: tuple[str, ...] = ()

    @property
    def slice(self) -> str:
        return slice_name(self.name)

    @property
    def slices(self) -> tuple[str, ...]:
        """Its own, and those of its former names."""
        return tuple(dict.fromkeys(map(slice_name, (self.name, *self.former_names))))


class Absence(NamedTuple):
    """Hardware that the config counts on and that is not there, perhaps only for the moment."""

    kinds: frozenset[str]
    problem: Problem


class Layout(NamedTuple):
    digest: str
    lanes: tuple[Lane, ...] = ()
    sections: Mapping[str, Any] = {}  # by kind, as in the config
    absent: tuple[Absence, ...] = ()
    released: frozenset[str] = frozenset()
    switches: Mapping[str, str] = {}  # by kind, a mark of the profiles that have changed it

    def stamp(self, kind: str) -> str:
        """What the ledger remembers of the layout for this kind."""
        return f"{self.digest}+{self.switches[kind]}" if kind in self.switches else self.digest

    @property
    def file_digest(self) -> str:
        """Without the kinds that a release has added."""
        return self.digest.partition("-")[0]

    def is_same_file(self, stamp: str) -> bool:
        """Whether that stamp differs at most by its profiles."""
        return stamp.partition("+")[0] == self.digest

    def is_switched_from(self, stamp: str, kind: str) -> bool:
        """Whether a profile of this kind has switched since. Other kinds may be released."""
        digest, _, switches = stamp.partition("+")
        file_digest, *released = digest.split("-")
        is_same = file_digest == self.file_digest and kind not in {*released, *self.released}
        return is_same and switches != self.switches.get(kind, "")

    def lane(self, name: str) -> Lane | None:
        """A former name finds its lane too."""
        return next((ln for ln in self.lanes if name == ln.name or name in ln.former_names), None)

    def require_lane(self, name: str) -> Lane:
        if lane := self.lane(name):
            return lane
        names = [lane.name for lane in self.lanes]
        fix = did_you_mean(name, names, f"the lanes are {', '.join(names) or 'none'}")
        raise Refused(f"the config has no lane {quoted(name)}", fix)

    def lane_by_cpu(self) -> dict[int, Lane]:
        return {cpu: lane for lane in self.lanes for cpu in lane.cpus}

    def without(self, kinds: Collection[str]) -> "Layout":
        """The same layout with nothing of these kinds, so that a pass releases them."""
        if not kinds:
            return self
        released = self.released | frozenset(kinds)
        return Layout(
            digest=f"{self.digest}-{'-'.join(sorted(kinds))}",
            lanes=tuple(_without(lane, kinds) for lane in self.lanes),
            sections=_less(self.sections, kinds),
            absent=tuple(absence for absence in self.absent if absence.kinds - released),
            released=released,
            switches=_less(self.switches, kinds),
        )


NOTHING = Layout("nothing", released=ALL_KINDS)


def _without(lane: Lane, kinds: Collection[str]) -> Lane:
    lane = lane._replace(settings=_less(lane.settings, kinds))
    if CONTAINERS in kinds:
        lane = lane._replace(containers=(), other_containers=False)
    return lane._replace(units=(), unit_globs=()) if UNITS in kinds else lane


def _less(by_kind: Mapping[str, Any], kinds: Collection[str]) -> dict[str, Any]:
    return {kind: value for kind, value in by_kind.items() if kind not in kinds}
