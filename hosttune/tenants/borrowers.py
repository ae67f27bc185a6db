"""The cgroups that a loan widens. It is written past Docker, libvirt and systemd.

They all store only the lane's own CPUs, so whatever they write later ends the loan.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from hosttune.context import Context
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import LOANS, SHIELD, TENANT_KINDS, UNITS
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key, Ledger, entries_in
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, LEDGER_PATH, SPARE_LEDGER_PATH, Machine
from hosttune.tenants.affinities import PassingAffinities
from hosttune.tenants.source import ObservedTenant
from hosttune.topology import Topology

BORROWED = "borrowed_cpus"


def key_of(cgroup: str) -> Key:
    return Key(LOANS, BORROWED, cgroup)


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
    for group in (cgroup, *cgroups.ancestors(cgroup)):
        entry = context.ledger.entries.get(key_of(group))
        if entry and (own := own_part(entry, cpus)) != cpus:
            return own
    return cpus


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


def own_part(entry: Entry, cpus: CpuSet) -> CpuSet:
    """Any pin that the entry's loan cannot have made is the cgroup's own."""
    own = CpuSet.parse_or_empty(entry.found)
    return own if own and own <= cpus <= own | entry.lendable else cpus


def take_back(machine: Machine, topology: Topology, still_lent: CpuSet) -> dict[Key, Incomplete]:
    """Narrows the borrowers at once: it needs no lock, no config and no other program.

    A pass that widens one meanwhile looks at the loans again afterwards, and so the loans must be
    written before this is called.
    """
    files, narrower, errors = machine.files, {}, {}
    for key, entry in _widened(machine).items():
        cpus = cgroups.requested(files, key.target, CPUS)
        if (left := own_part(entry, cpus) | cpus & still_lent) != cpus:
            narrower[key] = left
    with PassingAffinities.kept(machine, topology, [key.target for key in narrower]):
        for key, left in narrower.items():
            try:
                files.write(cgroups.request_path(key.target, CPUS), str(left))
            except Incomplete as error:
                errors[key] = error
    return errors


def _widened(machine: Machine) -> Mapping[Key, Entry]:
    with suppress(Incomplete, ValueError):  # the pass that follows rebuilds the ledger
        data = machine.state.read(SPARE_LEDGER_PATH) or machine.state.read(LEDGER_PATH)
        return entries_in(data or b"", LOANS)
    return {}
