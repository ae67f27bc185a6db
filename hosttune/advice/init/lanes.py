"""Decides which lanes the config has.

Lanes copy the pins and then the caps that the machine already has. With neither, the best cores are
set apart from the rest.
"""

from collections.abc import Sequence

from hosttune.advice.init.draft import CI, PROTECTED, Draft, DraftLane
from hosttune.advice.init.host import Host
from hosttune.advice.init.pins import adopt_pins
from hosttune.advice.init.protected import point_out_far_memory, protect_the_best
from hosttune.cpuset import EMPTY, CpuSet


def draft_lanes(host: Host) -> Draft:
    draft = Draft(warnings=[*host.warnings], tenant_warnings=[*host.tenant_warnings])
    for name, cpus in host.slices.items():
        if cpus and not cpus & draft.taken:
            draft.lanes.append(DraftLane(name, cpus, "Its slice is set so now.", pinned=True))
    adopt_pins(draft, host)
    _divide_the_rest(draft, host)
    has_room = True
    for name in host.slices:
        if draft.named(name):
            continue
        has_room = has_room and _add_lane_for_slice(draft, host, name)
        if not has_room:
            draft.tenant_warnings.append(
                f"hosttune-{name}.slice holds processes, and no CPU is left for its lane. "
                "Correct their cgroup_parent."
            )
    point_out_far_memory(draft, host)
    return draft


def _divide_the_rest(draft: Draft, host: Host) -> None:
    topology, taken = host.topology, draft.taken
    touched = host.with_siblings(taken)
    isolated = host.with_siblings(topology.isolated)
    if topology.online <= isolated:
        isolated = EMPTY
    by_cap: dict[int, CpuSet] = {}
    for group in host.clock_groups:
        cap = host.lowest_cap(group)
        by_cap[cap] = by_cap.get(cap, EMPTY) | (group - taken)
    parts = {cap: cpus - isolated - touched for cap, cpus in sorted(by_cap.items())}
    parts = {cap: cpus for cap, cpus in parts.items() if cpus}
    if not draft.lanes and len(parts) == 1:
        protect_the_best(draft, host, *parts.values())
        parts = {}
    uncapped = parts.pop(0, EMPTY)
    for cpus in parts.values():
        name = draft.free_name(CI, "capped")
        draft.lanes.append(DraftLane(name, cpus, "These cores are capped now."))
    if uncapped:
        name = draft.free_name(PROTECTED, CI, "spare")
        draft.lanes.append(DraftLane(name, uncapped, "No pin or cap names these cores now."))
    # A pass lifts the cap of a CPU that is in no lane, so every capped CPU needs a lane.
    for cap, cpus in sorted(by_cap.items()):
        if cap and (left := cpus - draft.taken):
            reason = "Isolated, or siblings of pinned CPUs. The lane is here to keep their cap."
            draft.lanes.append(DraftLane(draft.free_name("aside"), left, reason))


def _add_lane_for_slice(draft: Draft, host: Host, name: str) -> bool:
    """Finds CPUs for a lane called `name`, and returns False if there are none to spare.

    Every pass fails while a hosttune slice holds processes and has no lane.
    """
    reason = f"hosttune-{name}.slice holds processes, so the lane must exist. Check its size."
    cores = [core.cpus for core in host.topology.cores]
    threads = [CpuSet([cpu]) for cpu in host.topology.online]
    donors = sorted(draft.lanes, key=lambda lane: (lane.pinned, -len(lane.cpus)))
    spare = next((lane for lane in donors if lane.name not in host.slices), None)
    if part := _split_off(donors, host.clock_groups) or _split_off(donors, cores):
        draft.lanes.append(DraftLane(name, part, reason))
    elif spare:
        spare.name, spare.reason = name, reason
    elif part := _split_off(donors, threads) or _one_free_cpu(draft, host):
        draft.lanes.append(DraftLane(name, part, reason))
    else:
        return False
    return True


def _one_free_cpu(draft: Draft, host: Host) -> CpuSet:
    free = host.topology.online - draft.taken
    return CpuSet([free.lowest]) if free else EMPTY


def _split_off(donors: Sequence[DraftLane], groups: Sequence[CpuSet]) -> CpuSet:
    """Removes one group of CPUs from the first lane that has several, and returns that group."""
    for lane in donors:
        parts = [group & lane.cpus for group in groups if group & lane.cpus]
        if len(parts) > 1:
            lane.cpus -= parts[-1]
            return parts[-1]
    return EMPTY
