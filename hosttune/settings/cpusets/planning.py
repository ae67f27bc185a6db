"""What must change for a tenant to be in its lane, or to be released from it."""

from hosttune.change import CONFIG, DRIFT, NEW, Change, Effect, Phase, Plan, Tenant
from hosttune.control import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.kinds import CONTAINERS, VMS
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS
from hosttune.tenants.source import SETTINGS, ObservedTenant, Pin
from hosttune.topology import Topology


def everything(context: Context, setting: str) -> CpuSet:
    return context.topology.online if setting == CPUS else context.topology.memory_nodes


def away(topology: Topology) -> CpuSet:
    """Offline CPUs that may return. Threads that were never on, with SMT off, do not count."""
    return (topology.seen | topology.unplaced) - topology.online


def plan_tenant(plan: Plan, context: Context, tenant: ObservedTenant, lane: Lane | None) -> None:
    if lane and not lane.cpus:
        return
    changes_before = len(plan.changes)
    for setting in SETTINGS:
        key = Key(tenant.kind, setting, tenant.name)
        if lane and (wanted := getattr(lane, setting)):
            _plan_pin(plan, context, key, tenant, lane, wanted)
        elif entry := context.ledger.entries.get(key):
            _plan_release(plan, context, key, tenant, entry)
    if lane:
        pin = tenant.pins[CPUS]
        cpus = pin.effective | (EMPTY if tenant.direct or tenant.inherits else pin.stored)
        in_place = len(plan.changes) == changes_before
        key = Key(tenant.kind, CPUS, tenant.name)
        cgroup = tenant.cgroup or f"{cgroups.slice_cgroup(tenant.parent)}/{tenant.name}"
        plan.tenants.append(Tenant(key, lane.name, cpus, tenant.running, in_place, cgroup))


def _plan_pin(
    plan: Plan, context: Context, key: Key, tenant: ObservedTenant, lane: Lane, wanted: CpuSet
) -> None:
    pin, every = tenant.pins[key.setting], everything(context, key.setting)
    before = context.ledger.entries.get(key)
    entry = _entry(context, key, tenant, str(wanted), lane.name)
    own_is_right = _own_pin_is_right(tenant, pin, wanted, every)
    if before and before.pending and _lacks_engine_update(tenant, pin):
        own_is_right = False
    if own_is_right and (pin.effective == wanted or not tenant.running):
        plan.keep[key] = entry._replace(settled=str(wanted))
        return
    # A slice is always there, so only an edit can make it a tenant.
    is_slice = tenant.kind != CONTAINERS and tenant.name.endswith(".slice")
    cause = context.cause(key, str(wanted), CONFIG if is_slice else NEW)
    is_another = bool(before and before.identity != tenant.identity)
    if before and is_another and before.lane != lane.name and before.layout == entry.layout:
        cause = NEW
    elif is_another and tenant.kind == VMS and cause == DRIFT:
        cause = NEW  # every start of a VM is unpinned
    plan.changes.append(
        Change(
            key=key,
            subject=tenant.subject,
            lane=lane.name,
            old=_describe(pin, wanted),
            new=str(wanted),
            phase=Phase.MOVE,
            cause=cause,
            entry=entry,
            cpus=wanted,
            effect=Effect.VERIFY if own_is_right else Effect.VISIBLE,
            young=tenant.young and cause == NEW,
            contested=bool(pin.stored or pin.requested) or not is_another,
        )
    )


def _own_pin_is_right(tenant: ObservedTenant, pin: Pin, wanted: CpuSet, every: CpuSet) -> bool:
    stored = EMPTY if tenant.direct else pin.stored
    if tenant.inherits:
        return stored <= every and all(wanted <= own for own in (stored, pin.requested) if own)
    if stored and stored != wanted:
        return False
    if not tenant.running:
        return bool(stored) or tenant.direct or wanted == every
    if pin.requested:
        return pin.requested == wanted
    # What a tenant merely inherits would be lost when its parent moves.
    return wanted == every or bool(stored and pin.effective == wanted)


def _lacks_engine_update(tenant: ObservedTenant, pin: Pin) -> bool:
    """The daemon writes a cgroup ahead of the engine, whose own update can then fail."""
    goes_through_engine = tenant.kind == CONTAINERS and not (tenant.direct or tenant.inherits)
    return goes_through_engine and bool(pin.requested) and not pin.stored


def _plan_release(
    plan: Plan, context: Context, key: Key, tenant: ObservedTenant, before: Entry
) -> None:
    pin, every = tenant.pins[key.setting], everything(context, key.setting)
    own = pin.requested if tenant.direct else pin.stored or pin.requested
    entry = _entry(context, key, tenant, "", before.lane)
    # Docker can be given online CPUs only, so the entry waits for those that are away.
    is_dockers = key[:2] == (CONTAINERS, CPUS) and not tenant.direct
    waits = is_dockers and bool(away(context.topology))
    was_released = not before.wanted and not before.pending
    if was_released and not tenant.direct:
        pin = pin._replace(requested=EMPTY)  # what is in its cgroup now may be the shield's
    if before.identity != tenant.identity or (was_released and str(own) != before.settled):
        plan.forget.add(key)  # whatever pin it has now is not ours
    elif not is_released(tenant, pin, every):
        old, cause = _describe(pin, every), context.cause(key, "released")
        plan.changes.append(
            Change(
                key,
                tenant.subject,
                before.lane,
                old,
                str(every),
                Phase.MOVE,
                before.pending if not before.wanted and before.pending else cause,
                entry,
                every,
                forget=not waits,
            )
        )
    elif waits and own:
        plan.keep[key] = entry._replace(settled=str(own))
    else:
        plan.forget.add(key)


def is_released(tenant: ObservedTenant, pin: Pin, every: CpuSet) -> bool:
    if tenant.kind != CONTAINERS and pin.stored:
        return False  # systemd, unlike Docker, can forget a pin
    stored = EMPTY if tenant.direct else pin.stored
    return all(every <= own for own in (stored, pin.requested) if own)


def _entry(context: Context, key: Key, tenant: ObservedTenant, wanted: str, lane: str) -> Entry:
    entry = context.entry(key, str(tenant.pins[key.setting].stored), wanted, lane)
    is_stored_by_docker = tenant.kind == CONTAINERS and not tenant.direct
    boot = "" if is_stored_by_docker else entry.boot
    has_own_slice = tenant.kind == CONTAINERS and tenant.parent != cgroups.DEFAULT_SLICE
    parent = tenant.parent if has_own_slice and tenant.parent.isprintable() else ""
    return entry._replace(identity=tenant.identity, cgroup=tenant.cgroup, parent=parent, boot=boot)


def _describe(pin: Pin, wanted: CpuSet) -> str:
    if not pin.effective:
        return str(pin.stored) or "unpinned"
    if pin.effective != wanted:
        return str(pin.effective)
    if pin.requested and pin.requested != wanted:
        return str(pin.requested)  # it names CPUs that are offline, or that a parent withholds
    if pin.stored == wanted:
        return "unpinned"  # its cgroup asks for nothing, and only inherits the right CPUs
    return f"{pin.effective} (stored: {pin.stored or 'nothing'})"
