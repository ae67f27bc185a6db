"""Which caps, governors and energy preferences a machine's cpufreq cannot honour."""

from collections.abc import Iterator, Mapping, Sequence

from hosttune.config.model import LaneConfig
from hosttune.control import Inquiry, Verdict
from hosttune.cpuset import CpuSet
from hosttune.errors import Problem
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane
from hosttune.ledger import Key
from hosttune.quantities import format_frequency
from hosttune.settings.cpufreq.binding import cannot_bind
from hosttune.settings.cpufreq.config import Clocks, clocks
from hosttune.settings.cpufreq.files import read_modes
from hosttune.settings.cpufreq.model import (
    CAP,
    FLOOR,
    GOVERNOR,
    GOVERNORS,
    PREFERENCE,
    PREFERENCES,
    Modes,
)
from hosttune.topology import PERFORMANCE, Policy, Topology

# The threads of a core share one clock, so a limit on one thread alone would not bind.
_OF_A_CORE = [key for key in Clocks._fields if key not in (GOVERNOR, PREFERENCE)]
_NOUNS = {CAP: "cap", FLOOR: "floor"}


def judge(inquiry: Inquiry) -> Verdict:
    topology, configs = inquiry.topology, {lane.name: lane for lane in inquiry.config.lanes}
    policy_of = {cpu: policy for policy in topology.policies for cpu in policy.cpus}
    refusals, absent = [*_split_groups(inquiry.lanes, configs, topology)], list[Problem]()
    for lane in inquiry.lanes:
        config = configs[lane.name]
        policies = [
            *{policy_of[c].name: policy_of[c] for c in lane.cpus if c in policy_of}.values()
        ]
        for limit in _NOUNS:
            refusals += _below_minimum(limit, config, policies)
            # Boost that was off may have hidden the peak from the pass that first applied the file.
            (absent if inquiry.is_applied else refusals).extend(
                _above_peak(limit, lane, config, policies)
            )
        for policy in policies if clocks(lane).sets_modes else ():
            modes = read_modes(inquiry.machine.files, policy.name)
            keys = (Key(FREQUENCY, setting, policy.name) for setting in (GOVERNOR, PREFERENCE))
            ours = any(key in inquiry.ledger.entries for key in keys)
            for setting, problem in _modes_not_offered(lane, config, modes, ours):
                if _was_offered(inquiry, lane, Key(FREQUENCY, setting, policy.name)):
                    what = f"{problem.what} now that it is {policy.driver}, so this key is skipped"
                    absent.append(problem._replace(what=what))
                else:
                    refusals.append(problem)
        absent += _no_driver(lane, config, CpuSet(c for c in lane.cpus if c not in policy_of))
    return Verdict(refusals, absent)


def unbound_caps(inquiry: Inquiry) -> Iterator[Problem]:
    configs = {lane.name: lane for lane in inquiry.config.lanes}
    for lane in inquiry.lanes:
        if not (cap := clocks(lane).max_frequency):
            continue
        caveats = (cannot_bind(p, cap) for p in inquiry.topology.policies if p.cpus & lane.cpus)
        for caveat in filter(None, dict.fromkeys(caveats)):
            what = f"a cap of {format_frequency(cap)} cannot bind: {caveat.cause}"
            yield Problem(what, caveat.fix, configs[lane.name].places[CAP])


def _no_driver(lane: Lane, config: LaneConfig, cpus: CpuSet) -> Iterator[Problem]:
    for setting, value in clocks(lane)._asdict().items():
        if cpus and value is not None:
            fix = "load one, or remove the key (most virtual machines have none)"
            yield Problem(f"CPUs {cpus} have no cpufreq driver", fix, config.places[setting])


def _was_offered(inquiry: Inquiry, lane: Lane, key: Key) -> bool:
    """A change of the driver's mode must not cost the host its caps and pins."""
    value, ledger = getattr(clocks(lane), key.setting), inquiry.ledger
    was_set = key in ledger.entries and ledger.entries[key].wanted == value
    is_known = value in (GOVERNORS if key.setting == GOVERNOR else PREFERENCES)
    return is_known and (was_set or inquiry.is_applied)


def _split_groups(
    lanes: Sequence[Lane], configs: Mapping[str, LaneConfig], topology: Topology
) -> Iterator[Problem]:
    """CPUs that clock together must be set alike. One problem for each lane and setting."""
    lane_of = {cpu: lane for lane in lanes for cpu in lane.cpus | lane.offline}
    groups: list[tuple[CpuSet, str, Sequence[str]]] = [
        *((core.cpus, "are threads of one core", _OF_A_CORE) for core in topology.cores),
        *(
            (policy.cpus, "share one cpufreq policy", Clocks._fields)
            for policy in topology.policies
        ),
    ]
    reported = set()
    for cpus, bond, settings in groups:
        members = [lane_of.get(cpu) for cpu in cpus]
        if all(member is members[0] for member in members):
            continue
        for setting in settings:
            if len({getattr(clocks(member), setting) for member in members}) == 1:
                continue
            lane = next(
                lane for lane in members if lane and getattr(clocks(lane), setting) is not None
            )
            if (lane.name, setting) not in reported:
                reported.add((lane.name, setting))
                what = f"CPUs {cpus} {bond}, but would not have the same {setting}"
                fix = f"put them in one lane, or give their lanes the same {setting}"
                yield Problem(what, fix, configs[lane.name].places[setting])


def _below_minimum(limit: str, config: LaneConfig, policies: Sequence[Policy]) -> Iterator[Problem]:
    khz, lowest = getattr(clocks(config), limit), max((p.floor for p in policies), default=0)
    if khz and khz < lowest:
        what = f"{format_frequency(khz)} is below the hardware minimum"
        yield Problem(what, f"write {format_frequency(lowest)} or more", config.places[limit])


def _above_peak(
    limit: str, lane: Lane, config: LaneConfig, policies: Sequence[Policy]
) -> Iterator[Problem]:
    khz, peak = getattr(clocks(lane), limit), max((policy.peak for policy in policies), default=0)
    peak_is_known = not lane.offline and all(policy.boost is not False for policy in policies)
    if limit == FLOOR and policies and all(policy.steps for policy in policies):
        # Above a table's top step only the hardware's boost goes, which nothing can ask for.
        peak = max(max(policy.steps) for policy in policies)
    if khz and policies and khz > peak and peak_is_known:
        what = f"{format_frequency(khz)} is above the peak of every core in the lane"
        fix = f"write {format_frequency(peak)} or less, or remove the {_NOUNS[limit]}"
        yield Problem(what, fix, config.places[limit])


def _modes_not_offered(
    lane: Lane, config: LaneConfig, modes: Modes, ours: bool
) -> Iterator[tuple[str, Problem]]:
    """`ours`: hosttune already sets this policy's modes, so its governor proves nothing."""
    own = clocks(lane)
    if own.governor and not modes.takes_governor(own.governor):
        names = dict.fromkeys((*modes.governors, *(GOVERNORS if modes.generic else ())))
        what, fix = f"the driver does not offer {own.governor}", f"it offers {', '.join(names)}"
        yield "governor", Problem(what, fix, config.places["governor"])
    if not own.energy_preference:
        return
    offered = modes.named_preferences
    what = f"the driver does not offer {own.energy_preference}"
    governor = own.governor or ("" if ours else modes.governor)
    if not offered:
        fix = "it offers no energy preferences: remove the key"
    elif own.energy_preference not in offered:
        fix = f"it offers {', '.join(offered)}"
    elif own.energy_preference != PERFORMANCE and modes.locks_preference(governor):
        what += " under the performance governor"
        verb = "write" if own.governor else "add"
        fix = f"it offers only performance there: {verb} `governor: powersave`"
    else:
        return
    yield "energy_preference", Problem(what, fix, config.places["energy_preference"])
