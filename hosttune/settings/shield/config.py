"""The CPUs that the exclusive lanes leave open."""

from collections.abc import Iterator, Sequence

from hosttune.config.model import EXCLUSIVE, INTERRUPTS
from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Problem
from hosttune.kinds import SHIELD
from hosttune.layout.model import Lane
from hosttune.settings.base import Verdict


def exclusive_lanes(lanes: Sequence[Lane]) -> Iterator[Lane]:
    return (lane for lane in lanes if lane.is_exclusive)


def interrupts_of(lane: Lane) -> list[str]:
    return [*(lane.value(INTERRUPTS) or ())]


def closed_cpus(lanes: Sequence[Lane]) -> CpuSet:
    return CpuSet.union(lane.cpus for lane in exclusive_lanes(lanes))


def open_cpus(context: Context) -> CpuSet:
    """Where strangers must stay. It is empty if they may run anywhere."""
    closed = closed_cpus(context.layout.lanes)
    return context.topology.online - closed if closed else EMPTY


def is_asked_for(context: Context) -> bool:
    return any(lane.is_exclusive or interrupts_of(lane) for lane in context.layout.lanes)


def has_kernel_work(context: Context) -> bool:
    """Whether this pass looks at interrupts and kernel threads, which have no cgroup."""
    is_owned = any(not entry.cgroup for _, entry in context.ledger.of_kind(SHIELD))
    return context.container_ids is None and (is_owned or is_asked_for(context))


def judge(context: Context) -> Verdict:
    """Logins run on the open CPUs, so there must be one that the scheduler uses."""
    topology, exclusive = context.topology, [*exclusive_lanes(context.layout.lanes)]
    closed = CpuSet.union(lane.cpus | lane.offline for lane in exclusive)
    if not closed or topology.online - closed - topology.isolated:
        return Verdict()
    place = exclusive[-1].settings[EXCLUSIVE].place
    if offline := topology.away - closed:
        what = (
            f"the CPUs outside the exclusive lanes ({offline}) are offline, so no lane is shielded"
        )
        return Verdict(absent=[Problem(what, "bring one online", place)])
    cpu = "CPU that isolcpus has not set apart" if topology.online - closed else "CPU"
    what = f"the exclusive lanes leave no {cpu} for logins and the rest of the system"
    return Verdict([Problem(what, "keep at least one core outside them", place)])
