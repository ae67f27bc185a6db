"""A slice's pin must not take another lane's tenants along."""

from collections.abc import Sequence

from hosttune.change import Change
from hosttune.control import Reasons, Situation
from hosttune.errors import listed
from hosttune.kinds import CONTAINERS, UNITS
from hosttune.ledger import Key
from hosttune.machine.cgroups import DEFAULT_SLICE, slice_cgroup

# Where Docker and Podman start a container that names no slice.
_ENGINES_SLICES = (DEFAULT_SLICE, "machine.slice")


def harmful_moves(situation: Situation, moves: Sequence[Change]) -> Reasons:
    reasons: dict[Key, str] = {}
    named = {unit for lane in situation.context.layout.lanes for unit in lane.units}
    for change in moves:
        kind, _, name = change.key
        is_slice = kind == UNITS and name in named and name.endswith(".slice")
        if is_slice and not change.releases and (reason := _captives(situation, change)):
            # Its memory nodes wait with its CPUs: half a pin is in no lane either.
            for other in moves:
                if other.key[::2] == change.key[::2]:
                    reasons.setdefault(other.key, reason)
    return reasons


def _captives(situation: Situation, pin: Change) -> str:
    """A cgroup gets no more than its parent, so a slice takes other lanes' tenants along."""
    lanes = {lane.name: lane for lane in situation.context.layout.lanes}
    inside, captives = slice_cgroup(pin.key.target) + "/", []
    for tenant in situation.tenants:
        if tenant.lane == pin.lane or not tenant.cgroup.startswith(inside):
            continue
        lane = lanes.get(tenant.lane)
        if not lane or not getattr(lane, pin.key.setting) <= pin.cpus:
            captives.append(tenant)
    if not captives:
        return _unknown_captives(situation, pin)
    owners = " and ".join(dict.fromkeys(tenant.lane for tenant in captives))
    who = f"{listed(tenant.subject for tenant in captives)} of lane {owners}"
    fix = f"take {pin.key.target} out of lane {pin.lane}, or start them in their own lane's slice"
    return f"{who} would be held by {pin.key.target}; {fix}"


def _unknown_captives(situation: Situation, pin: Change) -> str:
    """While the engine is down, only a ledger written under this config knows the containers."""
    layout, ledger = situation.context.layout, situation.context.ledger
    at_risk = [
        lane.name
        for lane in layout.lanes
        if (lane.containers or lane.other_containers)
        and not getattr(lane, pin.key.setting) <= pin.cpus
    ]
    if (
        pin.key.target not in _ENGINES_SLICES
        or not at_risk
        or situation.sees_all_tenants(CONTAINERS)
        or any(entry.layout == layout.digest for _, entry in ledger.of_kind(CONTAINERS))
    ):
        return ""
    return (
        f"it may hold containers of lane {' and '.join(at_risk)}, which cannot be listed now; "
        "a pass pins it once the container engine answers"
    )
