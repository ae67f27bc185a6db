"""The caps that were found, given to the lanes; and where they and the pins disagree."""

from collections import Counter

from hosttune.advice.init.draft import CI, PROTECTED, Draft, DraftLane
from hosttune.advice.init.host import Host
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.quantities import format_frequency, rounded_clock
from hosttune.settings.cpufreq.binding import can_hold


def adopt_caps(draft: Draft, host: Host) -> None:
    # A cap on one thread was meant for its core.
    meant = {
        cpu: cap for group in host.clock_groups if (cap := host.lowest_cap(group)) for cpu in group
    }
    for lane in draft.lanes:
        lane.cap = _cap_of_most(lane, host, meant)
    while odd := _at_odds_with_neighbour(draft, host):
        odd.cap = None
    _point_out_differences(draft, host)
    _point_out_misplaced_caps(draft)


def _cap_of_most(lane: DraftLane, host: Host, meant: dict[int, int]) -> int | None:
    found = Counter(meant[cpu] for cpu in lane.cpus if cpu in meant)
    for cap, count in found.most_common(1):
        if not can_hold(map(host.policy_of.get, lane.cpus), cap):
            return None
        peaks = {cpu: host.policy_of[cpu].ceiling for cpu in lane.cpus}
        # A core that peaks below the cap would read the same with it.
        slower = sum(cpu not in meant and peak <= cap for cpu, peak in peaks.items())
        if 2 * (count + slower) > len(lane.cpus) and cap <= max(peaks.values()):
            return cap
    return None


def _at_odds_with_neighbour(draft: Draft, host: Host) -> DraftLane | None:
    """A capped lane that shares a core or a policy with CPUs which would not have its cap."""
    lane_of = {cpu: lane for lane in draft.lanes for cpu in lane.cpus if lane.cap}
    for group in host.clock_groups:
        if len({lane_of[cpu].cap if cpu in lane_of else None for cpu in group}) > 1:
            return next(lane_of[cpu] for cpu in group if cpu in lane_of)
    return None


def _point_out_differences(draft: Draft, host: Host) -> None:
    lane_of = {cpu: lane for lane in draft.lanes for cpu in lane.cpus}
    differing: dict[tuple[DraftLane | None, int | None], CpuSet] = {}
    for cpu, policy in host.policy_of.items():
        lane, now = lane_of.get(cpu), host.caps.get(cpu)
        cap = lane.cap if lane else None
        if cap != now and not (cap and policy.settles_on(cap) == (now or policy.ceiling)):
            differing[lane, now] = differing.get((lane, now), EMPTY) | CpuSet([cpu])
    any_cap = any(lane.cap for lane in draft.lanes)
    for (lane, now), cpus in differing.items():
        state = f"capped at {rounded_clock(now)}" if now else "uncapped"
        if lane and lane.cap:
            outcome = f"This file caps the whole lane at {rounded_clock(lane.cap)}."
        else:
            outcome = "This file lifts that cap." if any_cap else "This file leaves it as it is."
        who = "The pins and the caps" if lane and lane.pinned else "The caps"
        where = f"of lane {lane.name}" if lane else "in no lane"
        draft.warnings.append(
            f"{who} disagree: CPUs {cpus} {where} are {state}. {outcome} "
            f"{_how_to_keep(host, lane, cpus, now)} {_how_to_drop(lane, any_cap)}"
        )


def _how_to_keep(host: Host, lane: DraftLane | None, cpus: CpuSet, now: int | None) -> str:
    together = host.with_shared_clocks(cpus)
    own_lane = "give them a lane of their own"
    if together != cpus:
        own_lane = f"give CPUs {together}, which share their cores or clocks, a lane of their own"
    if not now:
        return f"To keep them uncapped, {own_lane}."
    if not can_hold(map(host.policy_of.get, together), now):
        return "No lane can hold that cap there; `hosttune sweep` finds one that it can."
    setting = f"`max_frequency: {format_frequency(now)}`"
    advice = f"To keep that cap, {own_lane} with {setting}."
    policies = map(host.policy_of.get, lane.cpus if lane else ())
    if lane and host.clocks_alone(lane.cpus) and can_hold(policies, now):
        advice += f" If it was meant for all of lane {lane.name}, write that there."
    return advice


def _how_to_drop(lane: DraftLane | None, any_cap: bool) -> str:
    if lane and lane.cap:
        return "If the lane's cap is right, apply this file as it is."
    if any_cap:
        return "If the cap is a leftover, apply this file as it is."
    return "If the cap is a leftover, a max_frequency on any lane makes hosttune lift it."


def _point_out_misplaced_caps(draft: Draft) -> None:
    """A cap that stayed behind when the builds moved fits a lane exactly, but the wrong one."""
    builds = draft.named(CI)
    if not builds or not builds.pinned or builds.cap:
        return
    for lane in draft.lanes:
        if lane.cap and (lane.name == PROTECTED or not lane.pinned):
            draft.warnings.append(
                f"The pins and the caps disagree: lane {CI} has no cap, while CPUs {lane.cpus} of "
                f"lane {lane.name} are capped at {rounded_clock(lane.cap)}. If the builds once "
                f"ran there, move max_frequency to lane {CI}. If the cap is meant for lane "
                f"{lane.name}, apply this file as it is."
            )
