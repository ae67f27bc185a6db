"""The one table of the kinds of setting. A kind's code is imported only when it is asked for."""

from collections.abc import Collection
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hosttune.kind import Kind

FREQUENCY, CONTAINERS, UNITS, GPUS = "frequency", "containers", "units", "gpus"
VMS, SHIELD, MEMORY, CACHE = "vms", "shield", "memory", "cache"


class Row(NamedTuple):
    """What the engine must know of a kind before, or without, importing it."""

    code: str  # the module under hosttune.settings, and the value in it
    turn: int  # within a phase of the pass, kinds write in this order
    needs_lanes: bool = True  # nothing of it can be set while the lanes cannot be placed
    places_tenants: bool = False
    in_every_lane: bool = False  # every lane has a slice, so every lane names such a kind
    # It works around the tenants, so it runs when they change and is released when they are.
    follows_tenants: bool = False
    outlasts_reboot: bool = False
    has_events: bool = False  # the daemon hears of new targets, and passes over just those
    has_births: bool = False  # the daemon passes over it when a cgroup appears
    is_slow: bool = False  # a slow kind is read first in a pass, and less often by the daemon


TABLE = {
    FREQUENCY: Row("cpufreq:KIND", turn=1),
    CONTAINERS: Row(
        "cpusets:CONTAINER_PINS",
        turn=3,
        places_tenants=True,
        in_every_lane=True,
        outlasts_reboot=True,
        has_events=True,
    ),
    UNITS: Row(
        "cpusets:UNIT_PINS", turn=2, places_tenants=True, in_every_lane=True, has_births=True
    ),
    VMS: Row("cpusets:VM_PINS", turn=4, places_tenants=True, has_births=True),
    SHIELD: Row("shield:KIND", turn=5, follows_tenants=True, has_births=True),
    MEMORY: Row("memory:KIND", turn=6),
    CACHE: Row("cache:KIND", turn=8),
    GPUS: Row("gpus:KIND", turn=7, needs_lanes=False, is_slow=True),
}

KINDS = tuple(TABLE)
ALL_KINDS = frozenset(TABLE)
LANE_KINDS = frozenset(name for name, row in TABLE.items() if row.needs_lanes)
TENANT_KINDS = frozenset(name for name, row in TABLE.items() if row.places_tenants)
IMPLIED_KINDS = frozenset(name for name, row in TABLE.items() if row.in_every_lane)
FOLLOWING_KINDS = frozenset(name for name, row in TABLE.items() if row.follows_tenants)
BIRTH_KINDS = frozenset(name for name, row in TABLE.items() if row.has_births)
EVENT_KINDS = frozenset(name for name, row in TABLE.items() if row.has_events)
SLOW_KINDS = frozenset(name for name, row in TABLE.items() if row.is_slow)


def load(name: str) -> "Kind":
    module, _, value = TABLE[name].code.partition(":")
    kind: Kind = getattr(import_module(f"hosttune.settings.{module}"), value)
    return kind


def load_all(names: Collection[str] = KINDS) -> "list[Kind]":
    """In the table's order."""
    return [load(name) for name in TABLE if name in names]
