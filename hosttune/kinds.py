"""The kinds of setting, as `--only` and `--release` name them."""

from dataclasses import dataclass

FREQUENCY, CONTAINERS, UNITS, GPUS = "frequency", "containers", "units", "gpus"
VMS, SHIELD, MEMORY, DISKS, CACHE = "vms", "shield", "memory", "disks", "cache"
LOANS = "loans"


@dataclass(frozen=True)
class Kind:
    """What a pass must know of a kind without importing its settings."""

    folder: str  # under hosttune/settings
    turn: int  # within a phase of the pass, kinds write in this order
    needs_lanes: bool = True  # nothing of it can be set while the lanes cannot be placed
    places_tenants: bool = False
    in_every_lane: bool = False  # every lane has a slice, so every lane names such a kind
    # It works around the tenants, so it runs when they change or are released.
    follows_tenants: bool = False
    limits_tenants: bool = False  # a new tenant needs it too
    follows_loans: bool = False  # a loan of a core changes what is wanted of it
    outlasts_reboot: bool = False
    has_events: bool = False  # the daemon hears of new targets, and passes over just those
    has_births: bool = False  # the daemon passes over it when a cgroup appears
    is_slow: bool = False  # a slow kind is read first in a pass, and less often by the daemon


TABLE = {
    FREQUENCY: Kind("cpufreq", turn=1, follows_loans=True),
    CONTAINERS: Kind(
        "cpusets",
        turn=3,
        places_tenants=True,
        in_every_lane=True,
        outlasts_reboot=True,
        has_events=True,
    ),
    UNITS: Kind("cpusets", turn=2, places_tenants=True, in_every_lane=True, has_births=True),
    VMS: Kind("cpusets", turn=4, places_tenants=True, has_births=True),
    SHIELD: Kind("shield", turn=5, follows_tenants=True, has_births=True),
    MEMORY: Kind("memory", turn=6, limits_tenants=True),
    DISKS: Kind("disks", turn=7, limits_tenants=True),
    CACHE: Kind("cache", turn=9, follows_loans=True),
    LOANS: Kind("cpusets", turn=0, follows_loans=True),
    GPUS: Kind("gpus", turn=8, needs_lanes=False, is_slow=True),
}

KINDS = tuple(TABLE)
ALL_KINDS = frozenset(TABLE)
LANE_KINDS = frozenset(name for name, kind in TABLE.items() if kind.needs_lanes)
TENANT_KINDS = frozenset(name for name, kind in TABLE.items() if kind.places_tenants)
IMPLIED_KINDS = frozenset(name for name, kind in TABLE.items() if kind.in_every_lane)
FOLLOWING_KINDS = frozenset(name for name, kind in TABLE.items() if kind.follows_tenants)
LIMITING_KINDS = frozenset(name for name, kind in TABLE.items() if kind.limits_tenants)
LOAN_KINDS = frozenset(name for name, kind in TABLE.items() if kind.follows_loans)
BIRTH_KINDS = frozenset(name for name, kind in TABLE.items() if kind.has_births)
EVENT_KINDS = frozenset(name for name, kind in TABLE.items() if kind.has_events)
SLOW_KINDS = frozenset(name for name, kind in TABLE.items() if kind.is_slow)
