"""cpufreq's files under /sys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hosttune.cpuset import CpuSet
from hosttune.machine.ports import Files, read_number, read_text
from hosttune.machine.sysfs import (
    CPU,
    CPUFREQ,
    INTEL_PSTATE,
    numbered,
    policy_path,
    read_cpuinfo,
    read_release,
)
from hosttune.topology import INTEL_DRIVERS, PERFORMANCE, Policy, Topology

POWERSAVE = "powersave"
GOVERNORS = (PERFORMANCE, POWERSAVE, "schedutil", "ondemand", "conservative", "userspace")
PREFERENCES = (PERFORMANCE, "balance_performance", "balance_power", "power")

BOOST_FILE = "boost"
MAIN_SWITCH, NO_TURBO = f"{CPUFREQ}/{BOOST_FILE}", f"{INTEL_PSTATE}/no_turbo"
MAX_PERF_PCT = f"{INTEL_PSTATE}/max_perf_pct"
CAP_FILE = "scaling_max_freq"
FLOOR_FILE = "scaling_min_freq"
GOVERNOR_FILE = "scaling_governor"
PREFERENCE_FILE = "energy_performance_preference"
GOVERNORS_FILE = "scaling_available_governors"
PREFERENCES_FILE = "energy_performance_available_preferences"
UNCAPPED = 2**31 - 1  # the kernel's untouched request; cpuinfo_max_freq falls with boost off

_GENERIC_DRIVERS = ("intel_cpufreq", "amd-pstate", "acpi-cpufreq", "cppc_cpufreq")
_POLICY_FILES = (
    "related_cpus",
    "affected_cpus",
    "scaling_driver",
    "cpuinfo_min_freq",
    "cpuinfo_max_freq",
    FLOOR_FILE,
    CAP_FILE,
    "scaling_available_frequencies",
    "scaling_boost_frequencies",
    "stats/time_in_state",
    "boost",
    "bios_limit",
    "base_frequency",
    GOVERNOR_FILE,
    GOVERNORS_FILE,
    PREFERENCE_FILE,
    PREFERENCES_FILE,
    "amd_pstate_prefcore_ranking",
    "amd_pstate_max_freq",
)


@dataclass(frozen=True)
class Modes:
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


@dataclass(frozen=True)
class Platform:
    """What decides, beyond a policy's own files, whether its limit is the real one."""

    release: tuple[int, int] | None = None  # the kernel's version, such as (6, 12)
    has_cppc: bool | None = None  # whether /proc/cpuinfo lists the flag cppc
    max_perf_pct: int = 100
    lowest_peak: int = 0  # set where peaks are scaled by a ranking


def read_floor(files: Files, policy: str) -> int | None:
    return read_number(files, policy_path(policy, FLOOR_FILE))


def read_cap(files: Files, policy: str) -> int | None:
    return read_number(files, policy_path(policy, CAP_FILE))


def read_limits(files: Files, policies: Sequence[Policy]) -> dict[str, int]:
    """By policy, each limit that is below what the policy reads when uncapped."""
    readings = ((policy, read_cap(files, policy.name)) for policy in policies)
    return {p.name: khz for p, khz in readings if khz and khz < p.settles_on(UNCAPPED)}


def read_platform(files: Files, topology: Topology) -> Platform:
    """Reads only what matters under this driver."""
    driver = next((policy.driver for policy in topology.policies), "")
    if driver in INTEL_DRIVERS:
        percent = read_number(files, MAX_PERF_PCT)
        return Platform(max_perf_pct=100 if percent is None else percent)
    fast = CpuSet.union(core.cpus for core in topology.cores if core.kind == PERFORMANCE)
    scaled = (p.peak for p in topology.policies if not p.true_peak and p.cpus & fast)
    release = read_release(files) if driver.startswith("amd-pstate") else None
    # /proc/cpuinfo is slow to read on a large machine, and the flag matters only on old kernels.
    flags = read_cpuinfo(files, "flags").split() if release and release < (6, 11) else []
    return Platform(release, "cppc" in flags if flags else None, lowest_peak=min(scaled, default=0))


def read_firmware_limit(files: Files, policy: str) -> int | None:
    return read_number(files, policy_path(policy, "bios_limit"))


def read_modes(files: Files, policy: str) -> Modes:
    def text(file: str) -> str:
        return read_text(files, policy_path(policy, file))

    governors = tuple(text(GOVERNORS_FILE).split())
    modes = Modes(
        governor=text(GOVERNOR_FILE),
        governors=governors,
        preference=text(PREFERENCE_FILE),
        preferences=tuple(text(PREFERENCES_FILE).split()),
        # A driver that sets the clock itself lists exactly these two.
        generic=bool({*governors} - {PERFORMANCE, POWERSAVE})
        or text("scaling_driver") in _GENERIC_DRIVERS,
    )
    # On Meteor and Arrow Lake, the value that the performance governor sets has no name.
    if modes.preference == "default" and modes.locks_preference(modes.governor):
        return replace(modes, preference=PERFORMANCE)
    return modes


def snapshot_paths(files: Files) -> Iterator[str]:
    yield from (f"{CPUFREQ}/boost", f"{CPU}/amd_pstate/status")
    yield from (f"{INTEL_PSTATE}/{name}" for name in ("status", "no_turbo", "max_perf_pct"))
    for number in numbered(files, CPUFREQ, "policy"):
        yield from (policy_path(f"policy{number}", name) for name in _POLICY_FILES)
