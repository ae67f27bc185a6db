"""Who runs in which lane."""

import posixpath
from dataclasses import dataclass

from hosttune.advice.doctor.exam import Exam
from hosttune.layout.model import Lane
from hosttune.machine.ports import Container
from hosttune.machine.processes import workloads_in


@dataclass(frozen=True)
class Tenant:
    lane: Lane
    cgroup: str
    container: Container | None = None

    @property
    def name(self) -> str:
        return self.container.name if self.container else posixpath.basename(self.cgroup)

    @property
    def subject(self) -> str:
        return f"container {self.name}" if self.container else self.name


def pinned_tenants(exam: Exam) -> list[Tenant]:
    """The lanes' slices, and the running units and containers that the config pins."""
    tenants = [Tenant(lane, cgroup) for cgroup, lane in exam.lane_cgroups.items()]
    for container in exam.running if exam.lanes else ():
        lanes = exam.lanes_of(container)
        if len(lanes) == 1 and lanes[0].cpus:
            tenants.append(Tenant(lanes[0], container.cgroup, container))
    return tenants


def workloads(exam: Exam) -> list[Tenant]:
    """The pinned tenants, with each slice replaced by the services, scopes and containers in it."""
    pinned = pinned_tenants(exam)
    containers = {container.cgroup: container for container in exam.running} if pinned else {}
    found = {}
    for tenant in pinned:
        if tenant.cgroup.endswith(".slice"):
            for cgroup in workloads_in(exam.files, tenant.cgroup):
                lane = exam.lane_around(cgroup) or tenant.lane
                found[cgroup] = Tenant(lane, cgroup, containers.get(cgroup))
    for tenant in pinned:
        if not tenant.cgroup.endswith(".slice"):
            # crun runs a container one level below its scope, which is no second tenant.
            found.pop(posixpath.dirname(tenant.cgroup), None)
            found[tenant.cgroup] = tenant
    return [*found.values()]
