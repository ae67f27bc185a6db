"""The kernel's files that hold a setting."""

from typing import NamedTuple

from hosttune.lint import notations, settings
from hosttune.lint.notations import LIST
from hosttune.lint.settings import Setting


class KernelFile(NamedTuple):
    """The setting has the file's name."""

    setting: Setting
    folder: str = ""  # A pattern for what precedes a name that other files have too.
    part: str = ""  # A pattern whose group is the value, if the content holds several things.


# A folder that is computed, or the current one, may be the right one.
_PSTATE = r"(?:^|\0/|pstate/)"
_IRQ = r"(?:^|\0/|/irq/(?:\S*/)?)"
_SCHEMATA = r"\b{}: *\d+=([^;\s]+)"

FILES = [
    KernelFile(settings.CPUSET_FILE),
    KernelFile(Setting("scaling_max_freq", notations.FREQUENCY, settings.CAP)),
    KernelFile(Setting("scaling_min_freq", notations.FLOOR, settings.FLOOR)),
    KernelFile(settings.TUNED_KEYS["max_perf_pct"], _PSTATE),
    KernelFile(settings.TUNED_KEYS["min_perf_pct"], _PSTATE),
    KernelFile(settings.TUNED_KEYS["no_turbo"], _PSTATE),
    KernelFile(settings.TUNED_KEYS["boost"], r"cpufreq/(?:policy[^/]*/|\0/)?"),
    KernelFile(Setting("smp_affinity_list", LIST, settings.INTERRUPTS), _IRQ),
    KernelFile(Setting("smp_affinity", notations.KERNEL_MASK, settings.INTERRUPTS), _IRQ),
    KernelFile(Setting("default_smp_affinity", notations.KERNEL_MASK, settings.EXCLUSIVE), _IRQ),
    KernelFile(Setting("cpumask", notations.KERNEL_MASK, settings.EXCLUSIVE), r"workqueue/\S*?"),
    KernelFile(Setting("power1_cap", notations.MICROWATTS, settings.POWER_LIMIT)),
    # Sensors on the mainboard have this file too, so it counts only on an Intel card's path.
    KernelFile(Setting("power1_max", notations.MICROWATTS, settings.POWER_LIMIT), r"/drm/\S*/"),
    KernelFile(
        Setting("schemata", notations.CACHE_WAYS, settings.CACHE),
        r"resctrl/\S*?",
        _SCHEMATA.format("L3(?:CODE|DATA)?"),
    ),
    KernelFile(
        Setting("schemata", notations.BANDWIDTH, settings.BANDWIDTH),
        r"resctrl/\S*?",
        _SCHEMATA.format("MB"),
    ),
    KernelFile(Setting("cpus_list", LIST, settings.CACHE), r"resctrl/\S*?"),
]
