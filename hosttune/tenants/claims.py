"""All lanes' claims on the cgroup tree. The most specific one wins."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import CONTAINERS, VMS
from hosttune.machine import cgroups
from hosttune.tenants.containers import Containers
from hosttune.tenants.source import Claim
from hosttune.tenants.starts import Starts
from hosttune.tenants.vms import Vms


class Claims:
    def __init__(self, claims: Iterable[Claim], released: Iterable[Claim] = ()) -> None:
        held, free = [*claims], [*released]
        self.all = [*held, *free]
        self.tenants = {claim.cgroup: claim for claim in held if claim.subject}
        # Nothing pins a released tenant, or anything in it.
        self.released = {claim.cgroup for claim in free if claim.subject}
        self._needs: dict[str, CpuSet] = {}
        for claim in self.all:
            own = () if claim.subject else (claim.cgroup,)
            for cgroup in (*own, *cgroups.ancestors(claim.cgroup)):
                self._needs[cgroup] = self.needs(cgroup) | claim.cpus

    def is_around_another(self, cgroup: str) -> bool:
        return any(claim.cgroup.startswith(f"{cgroup}/") for claim in self.all)

    def needs(self, cgroup: str) -> CpuSet:
        """The CPUs that this cgroup must allow for the claims inside it."""
        return self._needs.get(cgroup, EMPTY)


def guests_claims(context: Context) -> Iterator[Claim]:
    """Those of containers and VMs, and of whatever would not start in a narrower slice."""
    yield from context.shared(Starts).claims()
    yield from _containers_claims(context)
    yield from _vms_claims(context)


def released_guests_claims(context: Context) -> Iterator[Claim]:
    for kind, find in ((CONTAINERS, _containers_claims), (VMS, _vms_claims)):
        if kind in context.layout.released:
            yield from with_every_cpu(context, find(before_release(context, kind)))


def with_every_cpu(context: Context, claims: Iterable[Claim]) -> Iterator[Claim]:
    """A slice in which a tenant may only be born needs no more than it had."""
    return (replace(c, cpus=context.topology.online) if c.subject else c for c in claims)


def before_release(context: Context, kind: str) -> Context:
    """The context in which the tenants of this kind are found, even if a pause released them."""
    return context.shared(_unreleased) if kind in context.layout.released else context


def _unreleased(context: Context) -> Context:
    layout = replace(context.layout, lanes=context.layout.unreleased_lanes, released=frozenset())
    return replace(context, layout=layout, readings={})


def _containers_claims(context: Context) -> Iterator[Claim]:
    containers = context.shared(Containers)
    with suppress(Incomplete):  # the ledger stands in, and the containers' own pins report it
        containers.observe_once()
    yield from containers.claims()


def _vms_claims(context: Context) -> Iterator[Claim]:
    if any(VMS in lane.settings for lane in context.layout.lanes):
        vms = context.shared(Vms)
        vms.observe_once()
        yield from vms.claims()
