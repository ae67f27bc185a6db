"""What a cpufreq driver offers."""

from typing import NamedTuple

from hosttune.topology import PERFORMANCE

POWERSAVE = "powersave"
GOVERNORS = (PERFORMANCE, POWERSAVE, "schedutil", "ondemand", "conservative", "userspace")
PREFERENCES = (PERFORMANCE, "balance_performance", "balance_power", "power")

CAP, FLOOR = "max_frequency", "min_frequency"
GOVERNOR, PREFERENCE = "governor", "energy_preference"


class Modes(NamedTuple):
    """A policy's governor and energy preference, and the values that its driver lists."""

    governor: str
    governors: tuple[str, ...]
    preference: str
    preferences: tuple[str, ...]
    generic: bool = False  # the kernel's governors set the clock, and not the driver's own two

    def takes_governor(self, name: str) -> bool:
        """Only loaded governors are listed. Writing another's name loads its module."""
        return name in self.governors or (self.generic and name in GOVERNORS)

    @property
    def named_preferences(self) -> tuple[str, ...]:
        """Under the performance governor, amd-pstate lists only the one that it then allows."""
        listed = tuple(name for name in self.preferences if name != "default")
        return PREFERENCES if listed == (PERFORMANCE,) else listed

    def locks_preference(self, governor: str) -> bool:
        """A driver's own performance governor sets the preference, and allows no other."""
        return governor == PERFORMANCE and not self.generic


class Platform(NamedTuple):
    """What decides, beyond a policy's own files, whether its limit is the real one."""

    release: tuple[int, int] | None = None  # the kernel's version, such as (6, 12)
    has_cppc: bool | None = None  # whether /proc/cpuinfo lists the flag cppc
    max_perf_pct: int = 100
    lowest_peak: int = 0  # set where peaks are scaled by a ranking
