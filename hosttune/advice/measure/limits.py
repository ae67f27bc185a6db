"""What the config says about a lane's memory and disks, and the edits that change it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hosttune.advice.measure.model import Edit
from hosttune.config.model import CAP, EXCLUSIVE, Config, LaneConfig

RESERVED, MEMORY_MAX, DISK_MAX = "memory_reserved", "memory_max", "disk_max"
READ, WRITE = "read", "write"


@dataclass(frozen=True)
class Limits:
    """0 is no limit. A lane that the config no longer has gets no edits."""

    lane: LaneConfig | None = None
    reserved: int = 0
    memory_max: int = 0
    disk_max: Mapping[str, int] = field(default_factory=dict)

    @property
    def is_protected(self) -> bool:
        """No finding advises a limit on such a lane."""
        lane = self.lane
        return bool(self.reserved or (lane and (lane.value(EXCLUSIVE) or lane.lend)))

    @property
    def is_background(self) -> bool:
        """The config gives it what is left over, or holds it back."""
        if not self.lane or self.is_protected:
            return False
        return bool(self.lane.rest or self.lane.value(CAP) or self.memory_max or self.disk_max)

    def gives_way_to(self, other: "Limits") -> bool:
        return self.is_background and not other.is_background

    def is_protected_from(self, victim: "Limits") -> bool:
        """No finding advises a limit on this lane for the sake of that one."""
        return self.is_protected or bool(self.lane and victim.gives_way_to(self))

    def edit(self, key: str, value: str) -> list[Edit]:
        if not self.lane:
            return []
        # A profile that is on has its own line. Each part of `disk_max` is a setting.
        wants = self.lane.settings.items()
        places = (want.place for name, want in wants if name.partition(".")[0] == key)
        return [Edit(self.lane.name, key, value, next(places, self.lane.places[""]).line)]


def limits_by_lane(config: Config | None) -> dict[str, Limits]:
    """A former name finds its lane too."""
    return {
        name: Limits(lane, lane.value(RESERVED) or 0, lane.value(MEMORY_MAX) or 0, _disk_max(lane))
        for lane in (config.lanes if config else ())
        for name in (*lane.former_names, lane.name)
    }


def _disk_max(lane: LaneConfig) -> dict[str, int]:
    return {way: rate for way in (READ, WRITE) if (rate := lane.value(f"{DISK_MAX}.{way}"))}
