"""What `status` and a release say about pins."""

from collections.abc import Iterable, Iterator, Mapping

from hosttune.change import Remark
from hosttune.control import Context, Situation
from hosttune.errors import listed
from hosttune.kinds import CONTAINERS
from hosttune.ledger import Entry, Key
from hosttune.machine.cgroups import containers_in
from hosttune.machine.if_present import containers_if_any
from hosttune.machine.ports import Container
from hosttune.settings.cpusets.pins import Pins
from hosttune.settings.cpusets.planning import away
from hosttune.tenants.containers import Containers
from hosttune.views import MOST_NAMES, StatusPart


def containers_in_no_lane(situation: Situation) -> StatusPart:
    names, trouble = _unassigned(situation)
    return StatusPart(
        rows=[("in no lane", "", listed(names, MOST_NAMES))] if names else [],
        fields={"unassigned": names},
        notes=[f"containers are not shown: {trouble}"] if trouble else [],
    )


def _unassigned(situation: Situation) -> tuple[list[str] | None, str]:
    """None where containers cannot be listed, with the reason if the pass has not given it."""
    for control, plan in situation.plans.items():
        source = control.source if isinstance(control, Pins) else None
        if isinstance(source, Containers) and source.is_in_use:
            is_unknown = plan.failures and not source.listed
            return None if is_unknown else _outside_named_slices(situation, source.unassigned()), ""
    if not situation.placed:
        return None, ""
    listing, trouble = containers_if_any(situation.machine)
    return None if listing is None else _outside_named_slices(situation, listing), trouble


def _outside_named_slices(situation: Situation, containers: Iterable[Container]) -> list[str]:
    machine, lanes = situation.machine, situation.context.layout.lanes
    inside = {
        container_id
        for name in (name for lane in lanes for name in lane.units if name.endswith(".slice"))
        for container_id in containers_in(machine.files, name, machine.containers.scope_prefix)
    }
    return sorted(each.name for each in containers if each.running and each.id not in inside)


def narrowed_containers(context: Context, entries: Mapping[Key, Entry]) -> Iterator[Remark]:
    names = [key.target for key, entry in entries.items() if not (entry.wanted or entry.pending)]
    if names and (offline := away(context.topology)):
        yield Remark(
            CONTAINERS,
            f"containers {listed(dict.fromkeys(names), 100)} are not released to CPUs {offline}: "
            "Docker cannot be given offline CPUs; bring them online, and run this command again",
        )
