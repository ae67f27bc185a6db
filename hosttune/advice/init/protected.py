"""Chooses the cores of `protected` on an untuned machine: fast, near memory, and on one socket."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from hosttune.advice.init.draft import CI, PROTECTED, Draft, DraftLane
from hosttune.advice.init.host import Host
from hosttune.cpuset import CpuSet
from hosttune.topology import EFFICIENCY, NOWHERE, PERFORMANCE, Core


def protect_the_best(draft: Draft, host: Host, cpus: CpuSet) -> None:
    cores = [replace(c, cpus=c.cpus & cpus) for c in host.topology.cores if c.cpus & cpus]
    if len(cores) == 1:
        draft.lanes.append(DraftLane("shared", cpus, "One core cannot be divided."))
        return
    fast = [core for core in cores if core.kind == PERFORMANCE]
    is_hybrid = 0 < len(fast) < len(cores)
    count = max(1, len(cores) // 4)
    if is_hybrid:
        count = min(max(_most_on_one_socket(host, fast), min(count, len(fast))), len(cores) // 2)
    best = CpuSet.union(core.cpus for core in _best(host, cores, count))
    # The lane grows to whole cpufreq policies, so that capping the other lane does not slow it.
    widened = host.with_shared_clocks(best) & cpus
    best = best if widened == cpus else widened
    draft.lanes.append(DraftLane(PROTECTED, best, _reason(host, cores, is_hybrid)))
    draft.lanes.append(DraftLane(CI, cpus - best, "Builds, and other work that can wait."))


def point_out_far_memory(draft: Draft, host: Host) -> None:
    lane = draft.named(PROTECTED)
    if not lane:
        return
    cores = [core for core in host.topology.cores if core.cpus & lane.cpus]
    if far := CpuSet.union(core.cpus & lane.cpus for core in cores if _lacks_memory(host, core)):
        draft.warnings.append(
            f"CPUs {far} of lane {lane.name} have no local memory, which slows whatever runs "
            f"there. If it can do with other or fewer cores, keep the lane on the NUMA nodes that "
            f"have memory: {host.topology.memory_nodes}."
        )
    sockets = CpuSet(core.socket for core in cores)
    if len(sockets) > 1 and not lane.pinned and not _is_one_node(cores):
        draft.warnings.append(
            f"Lane {lane.name} spans sockets {sockets}, so some of its memory is far from each "
            "core. If it can do with fewer cores, keep the lane on one socket."
        )


def _best(host: Host, cores: Sequence[Core], count: int) -> list[Core]:
    def rank(core: Core) -> int:
        return host.ranking.ranks.get(core.cpus.lowest, 0)

    # Among cores of equal rank, this order keeps the lane in as few caches and nodes as it can.
    by_rank = sorted(cores, key=lambda core: (-rank(core), core.socket, core.l3, core.node))
    flaws = {core: (core.kind == EFFICIENCY, _lacks_memory(host, core)) for core in cores}

    def starting_on(socket: int) -> list[Core]:
        return sorted(by_rank, key=lambda core: (flaws[core], core.socket != socket))[:count]

    def cost(choice: list[Core]) -> tuple[int, int]:
        return len({core.socket for core in choice}), -sum(map(rank, choice))

    return min(map(starting_on, sorted({core.socket for core in cores})), key=cost)


def _most_on_one_socket(host: Host, cores: Sequence[Core]) -> int:
    """The most of these cores that one socket offers, preferring cores with local memory."""
    near = [core for core in cores if not _lacks_memory(host, core)] or cores
    return len(near) if _is_one_node(near) else max(Counter(c.socket for c in near).values())


def _is_one_node(cores: Sequence[Core]) -> bool:
    """Sockets on one node count as one, since virtual machines and Arm boards report many."""
    return len({core.node for core in cores}) == 1


def _lacks_memory(host: Host, core: Core) -> bool:
    return core.node != NOWHERE and core.node not in host.topology.memory_nodes


def _reason(host: Host, cores: Sequence[Core], is_hybrid: bool) -> str:
    near = " with local memory" if len({_lacks_memory(host, core) for core in cores}) > 1 else ""
    if is_hybrid:
        return "Performance cores, for what must answer quickly."
    if source := host.ranking.source:
        reason = f"The best-binned cores{near} by {source}, for what must answer quickly."
        if len({core.socket for core in cores}) > 1:
            reason += " Staying on one socket counts for more than rank."
        return reason
    return f"For what must answer quickly. All cores rank alike, so these are the first{near}."
