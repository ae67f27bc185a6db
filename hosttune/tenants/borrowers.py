"""The cgroups that a loan widens. It is written past Docker, libvirt and systemd.

They all store only the lane's own CPUs, so whatever they write later ends the loan.
"""

from collections.abc import Iterator
from dataclasses import replace

from hosttune.context import Context
from hosttune.cpuset import CpuSet
from hosttune.kinds import LOANS, SHIELD, TENANT_KINDS, UNITS
from hosttune.layout.model import Lane
from hosttune.ledger import Ledger
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS
from hosttune.tenants.recall import Widening, read_widenings
from hosttune.tenants.source import ObservedTenant


def pinned_cgroups(ledger: Ledger, lane: Lane) -> Iterator[str]:
    """Where the lane's tenants run, or will run. The ledger knows, so nobody is asked."""
    for key, entry in ledger.entries.items():
        if key.setting != CPUS or entry.lane != lane.name or entry.gone_since:
            continue
        # The shield pins the children of a mixed slice. The slice itself holds other lanes too.
        is_child = key.kind == SHIELD and CpuSet.parse_or_empty(entry.wanted) <= lane.cpus
        if entry.wanted and (key.kind in TENANT_KINDS or is_child):
            if entry.cgroup:
                yield entry.cgroup
            elif key.kind == UNITS:
                yield cgroups.usual_place(key.target)


def without_loan(context: Context, cgroup: str, lane: Lane | None, cpus: CpuSet) -> CpuSet:
    """What was read from a cgroup of that lane, less the CPUs that it has only borrowed."""
    if lane and lane.borrowed and lane.cpus <= cpus <= lane.cpus | lane.borrowed:
        return lane.cpus
    widened = context.shared(widenings)
    found = (widened.get(group) for group in (cgroup, *cgroups.ancestors(cgroup)) if widened)
    return next((each.own for each in found if each and each.explains(cpus)), cpus)


def as_unlent(context: Context, tenant: ObservedTenant, lane: Lane | None) -> ObservedTenant:
    """So that its pin is judged as if there were no loan."""
    pin, cgroup = tenant.pins[CPUS], tenant.cgroup
    if not (pin.requested or tenant.inherits):  # what it has is that of a slice of no lane
        return tenant
    requested = without_loan(context, cgroup, lane, pin.requested)
    effective = without_loan(context, cgroup, lane, pin.effective)
    if (requested, effective) == (pin.requested, pin.effective):
        return tenant
    pins = {**tenant.pins, CPUS: replace(pin, requested=requested, effective=effective)}
    return replace(tenant, pins=pins)


def widenings(context: Context) -> dict[str, Widening]:
    """A pass shares this, and keeps it up as it writes."""
    may_have_any = context.layout.offers or any(context.ledger.of_kind(LOANS))
    return read_widenings(context.machine) if may_have_any else {}
