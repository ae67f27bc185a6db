"""The config as values. Each keeps its place in the file, for refusals that come later."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from hosttune.cpuset import CpuSet
from hosttune.errors import Place
from hosttune.kinds import FOLLOWING_KINDS, IMPLIED_KINDS
from hosttune.topology import Card

if TYPE_CHECKING:
    from hosttune.config.profiles import Profile

LOCAL = "local"
SLICE_ROOT = "hosttune.slice"


def slice_name(lane: str) -> str:
    # systemd nests slices at dashes.
    return f"hosttune-{lane.replace('-', '_')}.slice"


def is_glob(name: str) -> bool:
    return any(char in name for char in "*?[")


class GpuKey(NamedTuple):
    by: str  # all, vendor, index, uuid or pci
    value: str

    def __str__(self) -> str:
        return self.value

    def names(self, card: Card) -> bool:
        return self.value in ("all", card.vendor, card.label, card.uuid, card.pci)


class Selector(NamedTuple):
    place: Place
    numa: CpuSet | None
    socket: CpuSet | None
    l3: CpuSet | None
    kind: str | None
    near_gpu: GpuKey | None
    take: int | None


class ContainerRule(NamedTuple):
    by: str  # name, label or image
    glob: str
    label: str = ""

    def __str__(self) -> str:
        if self.by == "label":
            return f"label: {self.label}" + (f"={self.glob}" if self.glob != "*" else "")
        return self.glob if self.by == "name" else f"image: {self.glob}"


class LaneConfig(NamedTuple):
    name: str
    places: Mapping[str, Place]  # by key; "" is the lane's name
    cores: CpuSet
    selectors: tuple[Selector, ...]
    rest: bool
    cpus: CpuSet
    containers: Mapping[ContainerRule, Place]
    other_containers: bool
    units: Mapping[str, Place]
    memory_nodes: CpuSet | str | None
    settings: Mapping[str, Any]  # by kind, the value that it made of its keys
    former_names: Mapping[str, Place] = {}

    @property
    def extent_place(self) -> Place:
        return self.places.get("cores") or self.places.get("cpus") or self.places[""]


class Config(NamedTuple):
    digest: str
    lanes: tuple[LaneConfig, ...]
    sections: Mapping[str, Any]  # by kind, the value that it made of its key at the top
    metrics: bool
    profiles: "tuple[Profile, ...]" = ()
    # Once profiles are laid over the file: the lanes as it has them, and who has changed each kind.
    plain_lanes: tuple[LaneConfig, ...] = ()
    switches: Mapping[str, str] = {}

    @property
    def kinds(self) -> frozenset[str]:
        """Those that it names."""
        of_lanes = (kind for lane in self.lanes for kind in (*lane.settings, *IMPLIED_KINDS))
        # A named slice may hold another lane's tenants, and must then be pinned around them.
        has_slices = any(unit.endswith(".slice") for lane in self.lanes for unit in lane.units)
        following = FOLLOWING_KINDS if has_slices else ()
        return frozenset({*self.sections, *of_lanes, *following, *self.profile_kinds})

    @property
    def profile_kinds(self) -> frozenset[str]:
        return frozenset(kind for profile in self.profiles for kind in profile.kinds)
