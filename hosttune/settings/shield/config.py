"""A lane's keys of the kind `shield`, and the CPUs that they leave open."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hosttune.config import values
from hosttune.config.build import Builder
from hosttune.config.document import Node
from hosttune.config.model import LaneConfig
from hosttune.control import Context, Inquiry, Verdict
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Place, Problem
from hosttune.kinds import SHIELD
from hosttune.layout.model import Lane

EXCLUSIVE, INTERRUPTS = "exclusive", "interrupts"


class Wishes(NamedTuple):
    exclusive: bool = False
    interrupts: Mapping[str, Place] = {}


def wishes(lane: Lane | LaneConfig) -> Wishes:
    own: Wishes = lane.settings.get(SHIELD, Wishes())
    return own


def read_wishes(reader: Builder, fields: Mapping[str, Node]) -> Wishes:
    return Wishes(
        exclusive=bool(reader.value(fields.get("exclusive"), values.boolean)),
        interrupts=reader.texts(fields.get("interrupts"), values.plain_glob),
    )


def exclusive_lanes(lanes: Sequence[Lane]) -> Iterator[Lane]:
    return (lane for lane in lanes if wishes(lane).exclusive)


def closed_cpus(lanes: Sequence[Lane]) -> CpuSet:
    return CpuSet.union(lane.cpus for lane in exclusive_lanes(lanes))


def open_cpus(context: Context) -> CpuSet:
    """Where strangers must stay. It is empty if they may run anywhere."""
    closed = closed_cpus(context.layout.lanes)
    return context.topology.online - closed if closed else EMPTY


def judge(inquiry: Inquiry) -> Verdict:
    """Logins run on the open CPUs, so there must be one that the scheduler uses."""
    topology, exclusive = inquiry.topology, [*exclusive_lanes(inquiry.lanes)]
    closed = CpuSet.union(lane.cpus | lane.offline for lane in exclusive)
    if not closed or topology.online - closed - topology.isolated:
        return Verdict()
    last = next(lane for lane in inquiry.config.lanes if lane.name == exclusive[-1].name)
    place = last.places[EXCLUSIVE]
    if offline := (topology.seen | topology.unplaced) - topology.online - closed:
        what = (
            f"the CPUs outside the exclusive lanes ({offline}) are offline, so no lane is shielded"
        )
        return Verdict(absent=[Problem(what, "bring one online", place)])
    isolated = " that isolcpus has not set apart" * bool(topology.online - closed)
    what = f"the exclusive lanes leave no CPU{isolated} for logins and the rest of the system"
    return Verdict([Problem(what, "keep at least one core outside them", place)])
