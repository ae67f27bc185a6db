"""The cgroups that hold a lane's work: its slices, and each of its tenants outside them."""

from collections.abc import Iterator
from typing import NamedTuple

from hosttune.change import Subject
from hosttune.config.values import is_guests_scope
from hosttune.context import Context
from hosttune.errors import Incomplete
from hosttune.kinds import CONTAINERS, UNITS, VMS
from hosttune.ledger import Entry
from hosttune.machine import cgroups
from hosttune.tenants.claims import before_release, guests_claims
from hosttune.tenants.containers import Containers
from hosttune.tenants.source import ObservedTenant, Source
from hosttune.tenants.units import Units
from hosttune.tenants.vms import Vms


class Holder(NamedTuple):
    cgroup: str  # where it is, or will be when it starts
    subject: Subject
    lane: str
    unit: str = ""  # empty where systemd lacks it, or must not be told anything about it
    is_tenant: bool = False  # the limits that it has of its own stay in force
    young: bool = False

    @property
    def name(self) -> str:
        """In the ledger."""
        return self.unit or self.cgroup

    @property
    def is_guest(self) -> bool:
        return self.subject.noun in ("container", "vm")

    @classmethod
    def of_slice(cls, name: str, lane: str) -> "Holder":
        return cls(cgroups.slice_cgroup(name), Subject("unit", name), lane, name)

    @classmethod
    def remembered(cls, name: str, entry: Entry) -> "Holder":
        unit = "" if name.startswith("/") else name
        cgroup = entry.cgroup or (cgroups.slice_cgroup(unit) if unit else name)
        noun, _, tenant = entry.tenant.partition(" ")
        subject = Subject(noun, tenant) if tenant else subject_of(cgroup)
        return cls(cgroup, subject, entry.lane, unit, is_tenant=bool(tenant))


def subject_of(cgroup: str) -> Subject:
    name = cgroup.rpartition("/")[2]
    return Subject("unit", name) if name.endswith(".slice") else Subject("cgroup", cgroup)


class Holders:
    """A release of the pins takes no tenant out of its lane."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.mixed: dict[str, str] = {}  # the lane of each named slice that other lanes use too
        self.errors: dict[str, Incomplete] = {}  # by the noun of the tenants that are not all known
        slices = [Holder.of_slice(n, ln.name) for ln in context.layout.lanes for n in ln.slices]
        tenants = [*self._units(), *self._containers(), *self._vms()]
        taken = {(each.lane, each.cgroup) for each in (*slices, *tenants)}
        self.all = slices + [
            each
            for each in tenants
            if taken.isdisjoint((each.lane, above) for above in cgroups.ancestors(each.cgroup))
        ]

    def may_lack(self, holder: Holder) -> bool:
        """Whether this tenant may be missing only because the pass has not seen it."""
        is_narrow = self.context.container_ids is not None and holder.subject.noun == "container"
        return holder.is_tenant and (is_narrow or holder.subject.noun in self.errors)

    def _placed(self, source: Source, noun: str) -> list[tuple[ObservedTenant, str]]:
        try:
            source.observe_once()
        except Incomplete as error:
            self.errors[noun] = error
            return []
        return [(tenant, lane.name) for tenant, lane in source.placements() if lane]

    def _units(self) -> Iterator[Holder]:
        context = before_release(self.context, UNITS)
        if not any(lane.units or lane.unit_globs for lane in context.layout.lanes):
            return
        source = context.shared(Units)
        own_slices = {name for lane in context.layout.lanes for name in lane.slices}
        for tenant, lane in self._placed(source, "unit"):
            if (unit := source.units[tenant.name]).id not in own_slices:
                yield Holder(cgroups.place_of(unit), tenant.subject, lane, unit.id, is_tenant=True)
        # To the pins, a slice is mixed too if something in it only needs more CPUs to start.
        claims = [*source.claims(), *guests_claims(context)] if source.mixed else []
        for name, owner in source.mixed.items():
            holder = Holder.of_slice(name, owner.name)._replace(is_tenant=True)
            inside = (
                c for c in claims if holder.cgroup in (c.cgroup, *cgroups.ancestors(c.cgroup))
            )
            if {claim.lane for claim in inside} <= {owner.name, ""}:
                yield holder
            else:
                self.mixed[name] = owner.name

    def _containers(self) -> Iterator[Holder]:
        context = before_release(self.context, CONTAINERS)
        if not any(lane.containers or lane.other_containers for lane in context.layout.lanes):
            return
        source = context.shared(Containers)
        for tenant, lane in self._placed(source, "container"):
            if tenant.cgroup:
                yield _guest(tenant, lane)
        for error in source.unreadable.values():
            self.errors["container"] = error

    def _vms(self) -> Iterator[Holder]:
        context = before_release(self.context, VMS)
        if any(lane.value(VMS) for lane in context.layout.lanes):
            yield from (_guest(*each) for each in self._placed(context.shared(Vms), "vm"))


def _guest(tenant: ObservedTenant, lane: str) -> Holder:
    """Any property makes systemd write a scope's device rules again. A direct pin avoids that."""
    cgroup = tenant.cgroup.removesuffix("/container")  # crun runs it one level below its scope
    parent, _, name = cgroup.rpartition("/")
    is_unit = is_guests_scope(name) and (not parent or parent.endswith(".slice"))
    unit = name if is_unit and not tenant.direct else ""
    return Holder(cgroup, tenant.subject, lane, unit, is_tenant=True, young=tenant.young)
