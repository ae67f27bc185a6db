"""All lanes' claims on the cgroup tree. The most specific one wins."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from hosttune.control import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import VMS
from hosttune.machine import cgroups
from hosttune.machine.ports import Machine
from hosttune.tenants.containers import Containers
from hosttune.tenants.source import Claim


class Claims:
    def __init__(self, claims: Iterable[Claim]) -> None:
        self.all = [*claims]
        self.tenants = {claim.cgroup: claim for claim in self.all if claim.subject}
        self._needs: dict[str, CpuSet] = {}
        for claim in self.all:
            own = () if claim.subject else (claim.cgroup,)
            for cgroup in (*own, *cgroups.ancestors(claim.cgroup)):
                self._needs[cgroup] = self.needs(cgroup) | claim.cpus

    def needs(self, cgroup: str) -> CpuSet:
        """The CPUs that this cgroup must allow for the claims inside it."""
        return self._needs.get(cgroup, EMPTY)


def guests_claims(machine: Machine, context: Context) -> Iterator[Claim]:
    """Those of containers and VMs."""
    containers = Containers.shared(machine, context)
    with suppress(Incomplete):  # the ledger stands in, and the containers' own control reports it
        containers.observe_once()
    yield from containers.claims()
    if any(VMS in lane.settings for lane in context.layout.lanes):
        from hosttune.tenants.vms import Vms

        vms = Vms.shared(machine, context)
        vms.observe_once()
        yield from vms.claims()
