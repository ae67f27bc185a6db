"""Which caps, governors and energy preferences a machine's cpufreq cannot honour."""

from collections.abc import Iterator, Mapping, Sequence

from hosttune.config.model import LaneConfig
from hosttune.cpuset import CpuSet
from hosttune.errors import Problem
from hosttune.layout.model import Lane
from hosttune.quantities import format_frequency
from hosttune.topology import GOVERNORS, PERFORMANCE, PREFERENCES, Modes, Policy, Topology

SETTINGS = ("max_frequency", "governor", "energy_preference")


def split_groups(
    lanes: Sequence[Lane], configs: Mapping[str, LaneConfig], topology: Topology
) -> Iterator[Problem]:
    """CPUs that clock together must be set alike. One problem for each lane and setting."""
    lane_of = {cpu: lane for lane in lanes for cpu in lane.cpus | lane.offline}
    groups: list[tuple[CpuSet, str, Sequence[str]]] = [
        *((core.cpus, "are threads of one core", SETTINGS[:1]) for core in topology.cores),
        *((policy.cpus, "share one cpufreq policy", SETTINGS) for policy in topology.policies),
    ]
    reported = set()
    for cpus, bond, settings in groups:
        members = [lane_of.get(cpu) for cpu in cpus]
        if all(member is members[0] for member in members):
            continue
        for setting in settings:
            if len({getattr(member, setting, None) for member in members}) == 1:
                continue
            lane = next(lane for lane in members if lane and getattr(lane, setting))
            if (lane.name, setting) not in reported:
                reported.add((lane.name, setting))
                what = f"CPUs {cpus} {bond}, but would not have the same {setting}"
                fix = f"put them in one lane, or give their lanes the same {setting}"
                yield Problem(what, fix, configs[lane.name].places[setting])


def cap_out_of_range(
    lane: Lane, config: LaneConfig, policies: Sequence[Policy]
) -> Iterator[Problem]:
    cap = lane.max_frequency
    if not cap or not policies:
        return
    floor, peak = max(p.floor for p in policies), max(p.peak for p in policies)
    peak_is_known = not lane.offline and all(policy.boost is not False for policy in policies)
    place = config.places["max_frequency"]
    if cap < floor:
        what = f"{format_frequency(cap)} is below the hardware minimum"
        yield Problem(what, f"write {format_frequency(floor)} or more", place)
    elif cap > peak and peak_is_known:
        what = f"{format_frequency(cap)} is above the peak of every core in the lane"
        yield Problem(what, f"write {format_frequency(peak)} or less, or remove the cap", place)


def modes_not_offered(
    lane: Lane, config: LaneConfig, modes: Modes, ours: bool
) -> Iterator[tuple[str, Problem]]:
    """`ours`: hosttune already sets this policy's modes, so its governor proves nothing."""
    if lane.governor and not modes.takes_governor(lane.governor):
        names = dict.fromkeys((*modes.governors, *(GOVERNORS if modes.generic else ())))
        what, fix = f"the driver does not offer {lane.governor}", f"it offers {', '.join(names)}"
        yield "governor", Problem(what, fix, config.places["governor"])
    if not lane.energy_preference:
        return
    offered = modes.named_preferences
    what = f"the driver does not offer {lane.energy_preference}"
    governor = lane.governor or ("" if ours else modes.governor)
    if not offered:
        fix = "it offers no energy preferences: remove the key"
    elif lane.energy_preference not in offered:
        fix = f"it offers {', '.join(offered)}"
    elif lane.energy_preference != PERFORMANCE and modes.locks_preference(governor):
        what += " under the performance governor"
        verb = "write" if lane.governor else "add"
        fix = f"it offers only performance there: {verb} `governor: powersave`"
    else:
        return
    yield "energy_preference", Problem(what, fix, config.places["energy_preference"])


def some_driver_offers(lane: Lane, setting: str) -> bool:
    return getattr(lane, setting) in (GOVERNORS if setting == "governor" else PREFERENCES)
