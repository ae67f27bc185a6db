"""Lanes that copy the pins of containers, services and slices."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from hosttune.advice.init.draft import Draft, DraftLane
from hosttune.advice.init.host import Host
from hosttune.advice.init.roles import COMPOSE_PROJECT
from hosttune.advice.init.tenants import Found, FoundUnit
from hosttune.cpuset import CpuSet
from hosttune.errors import listed

# Comparing pins in pairs takes quadratic time, so only this many of the commonest are compared.
MOST_COMPARED = 64

Pins = Mapping[CpuSet, Sequence[Found]]


def adopt_pins(draft: Draft, host: Host) -> None:
    containers = [f for f in host.containers or () if f.running and f.slice_lane not in host.slices]
    services = [unit for unit in host.units if not unit.is_slice]
    slices = _slices_fit_for_a_lane(host, containers)
    # Where pins overlap, running tenants win. Slices come next, since a slice's pin is only a
    # default for its members, and stopped services come last.
    claims: list[Sequence[Found]] = [
        [*containers, *(unit for unit in services if unit.running)],
        slices,
        [unit for unit in services if not unit.running],
    ]
    chosen, taken = [], draft.taken
    for claimants in claims:
        for pin in _by_merit(_by_pin(claimants)):
            if not pin & taken:
                chosen.append(pin)
                taken |= pin
    members = _by_pin(found for claimants in claims for found in claimants)
    everyone = _by_pin([*containers, *host.units])
    for pin in sorted(chosen, key=lambda pin: pin.lowest):
        reason = f"Pinned here now: {listed([found.name for found in members[pin]])}."
        lane = DraftLane(_name(draft, members[pin]), pin, reason, pinned=True)
        nodes, *other_nodes = {found.memory_nodes for found in everyone[pin]}
        if not other_nodes and nodes <= host.topology.memory_nodes:
            lane.memory_nodes = nodes
        draft.lanes.append(lane)
        if siblings := (host.with_siblings(pin) & host.topology.online) - pin:
            draft.warnings.append(
                f"Lane {lane.name} copies a pin that splits cores: whatever runs on CPUs "
                f"{siblings} shares them. Write `cores` to give it every thread."
            )


def _slices_fit_for_a_lane(host: Host, containers: Sequence[Found]) -> list[FoundUnit]:
    """The pinned slices whose members could all share one lane, each with its members' role."""
    inside: dict[str, list[Found]] = {}
    for found in (*containers, *host.units):
        for parent in found.parents:
            inside.setdefault(parent, []).append(found)
    fit = []
    for unit in (unit for unit in host.units if unit.is_slice):
        tenants = inside.get(unit.name, [])
        roles = {found.role.lane: found.role for found in tenants if found.role and not found.pin}
        if len(roles) <= 1 and all(found.pin == unit.pin for found in tenants if found.pin):
            fit.append(replace(unit, role=next(iter(roles.values()), unit.role)))
    return fit


def _by_pin(tenants: Iterable[Found]) -> Pins:
    pins: dict[CpuSet, list[Found]] = {}
    for found in tenants:
        if found.pin:
            pins.setdefault(found.pin, []).append(found)
    return pins


def _by_merit(pins: Pins) -> list[CpuSet]:
    """Sorts the pins so that those which serve many tenants, and conflict with few, come first."""

    def merit(pin: CpuSet) -> tuple[int, int, int]:
        overlapping = sum(len(theirs) for other, theirs in pins.items() if other.mask & pin.mask)
        return overlapping - 2 * len(pins[pin]), -len(pin), pin.lowest

    popular = sorted(pins, key=lambda pin: (-len(pins[pin]), len(pin), pin.lowest))
    return [*sorted(popular[:MOST_COMPARED], key=merit), *popular[MOST_COMPARED:]]


def _name(draft: Draft, members: Sequence[Found]) -> str:
    roles = Counter(found.role.lane for found in members if found.role)
    first = members[0]
    if isinstance(first, FoundUnit):
        own_name = first.name.rpartition(".")[0]
    else:
        own_name = first.container.labels.get(COMPOSE_PROJECT) or first.name
    return draft.free_name(*(role for role, _ in roles.most_common(1)), own_name)
