"""Daemons that manage the same settings."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, systemctl
from hosttune.advice.doctor.gpus import limited_vendor_ids
from hosttune.machine.unit_sources import in_force, start_commands
from hosttune.settings.cpufreq.clocks import UNSET, clocks


@dataclass(frozen=True)
class Rival:
    name: str
    units: tuple[str, ...]
    does: str
    matters: Callable[[Exam], bool]
    verb: str = "disable"  # one that D-Bus or another unit starts on demand must be masked


def _sets_frequency(exam: Exam) -> bool:
    return any(clocks(lane) != UNSET for lane in exam.config.lanes)


def _profiles_reach_cpus(exam: Exam) -> bool:
    """It has drivers for amd-pstate and intel_pstate, which --block-driver switches off."""
    directives = in_force(exam.sources.directives("power-profiles-daemon.service"))
    arguments = (word for command in start_commands(directives) for word in command)
    words = [part for word in arguments for part in word.split("=")]
    blocked = {word for before, word in pairwise(words) if before == "--block-driver"}
    drivers = {policy.driver for policy in exam.topology.policies}
    in_use = {"amd_pstate" if name.startswith("amd") else "intel_pstate" for name in drivers}
    return _sets_frequency(exam) and not (blocked and in_use <= blocked)


def _lact_has_a_card(exam: Exam) -> bool:
    """It names each card that it manages by PCI ids, of which the vendor's comes first."""
    if not exam.sets_power_limits:
        return False
    config = exam.host.read("/etc/lact/config.yaml")
    return config is None or any(f"{id}:" in config.lower() for id in limited_vendor_ids(exam))


RIVALS = (
    Rival(
        "tuned",
        ("tuned.service",),
        "its profiles set the governor, the energy preference, boost and the P-state limits",
        _sets_frequency,
        "mask",
    ),
    Rival(
        "TLP",
        ("tlp.service",),
        "at boot and on resume it sets the energy preference, and any cap or governor in tlp.conf",
        _sets_frequency,
    ),
    Rival(
        "power-profiles-daemon",
        ("power-profiles-daemon.service",),
        "each change of profile rewrites the governor and the energy preference of every CPU",
        _profiles_reach_cpus,
        "mask",
    ),
    Rival(
        "auto-cpufreq",
        ("auto-cpufreq.service", "snap.auto-cpufreq.service.service"),
        "it sets the governor and boost, and resets every cap that its own config does not name",
        _sets_frequency,
    ),
    Rival(
        "LACT",
        ("lactd.service",),
        "it sets the power limit of each card that it manages, to the default if it has no other",
        _lact_has_a_card,
    ),
)
RIVAL_UNITS = frozenset(unit for rival in RIVALS for unit in rival.units)


def rival_daemon(exam: Exam) -> Answers:
    sources = exam.sources
    # A masked unit has an empty file, and may still be running.
    present = [(rival, unit) for rival in RIVALS for unit in rival.units if sources.fragment(unit)]
    states = exam.host.states([unit for _, unit in present])
    for rival, unit in present:
        state = states[unit]
        if (state.active or state.enabled) and rival.matters(exam):
            yield Finding(
                unit,
                f"{rival.name} ({unit}) "
                + ("is running" if state.active else "is enabled, and starts at the next boot"),
                f"{rival.does}, so it and hosttune undo each other",
                "switch it off, and put what you need of it in the config with `hosttune edit`",
                systemctl(f"{rival.verb} --now", unit),
                reloads=True,
            )
