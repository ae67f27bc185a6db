"""What `status` says about the containers that are in no lane."""

from collections.abc import Iterable, Sequence

from hosttune.advice.status.parts import MOST_NAMES, StatusPart
from hosttune.change import AnyChange
from hosttune.engine.survey import Survey
from hosttune.errors import listed
from hosttune.machine.cgroups import containers_in
from hosttune.machine.if_present import containers_if_any
from hosttune.machine.ports import Container
from hosttune.tenants.containers import Containers


def status(survey: Survey, differences: Sequence[AnyChange]) -> StatusPart:
    names, trouble = _unassigned(survey)
    return StatusPart(
        rows=[("in no lane", "", listed(names, MOST_NAMES))] if names else [],
        fields={"unassigned": names},
        notes=[f"containers are not shown: {trouble}"] if trouble else [],
    )


def _unassigned(survey: Survey) -> tuple[list[str] | None, str]:
    """None where containers cannot be listed, with the reason if the pass has not given it."""
    source = survey.context.shared(Containers)
    if source.is_in_use:
        is_unknown = source.has_failed and not source.listed
        return None if is_unknown else _outside_named_slices(survey, source.unassigned()), ""
    if not survey.context.layout.is_placed:
        return None, ""
    listing, trouble = containers_if_any(survey.context.machine)
    return None if listing is None else _outside_named_slices(survey, listing), trouble


def _outside_named_slices(survey: Survey, containers: Iterable[Container]) -> list[str]:
    machine, lanes = survey.context.machine, survey.context.layout.lanes
    inside = {
        container_id
        for name in (name for lane in lanes for name in lane.units if name.endswith(".slice"))
        for container_id in containers_in(machine.files, name, machine.containers.scope_prefix)
    }
    return sorted(each.name for each in containers if each.running and each.id not in inside)
