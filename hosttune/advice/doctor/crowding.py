"""Checks for lanes that give less CPU than their tenants expect."""

import shlex

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, Skipped, edit, systemctl
from hosttune.advice.doctor.runners import started_by
from hosttune.advice.doctor.tenants import Tenant, workloads
from hosttune.errors import listed
from hosttune.machine import cgroups, counters
from hosttune.machine.ports import CPUS


def oversubscribed(exam: Exam) -> Answers:
    exam.require_cpusets()
    quotas: dict[str, dict[str, tuple[Tenant, float]]] = {}
    for tenant in workloads(exam):
        holder, quota = _quota(exam, tenant)
        if quota:
            quotas.setdefault(tenant.lane.name, {})[holder.cgroup] = holder, quota
    yield from exam.engine.unread if exam.lanes else ()
    for shares in quotas.values():
        largest_first = sorted(shares.values(), key=lambda share: -share[1])
        total, (largest, _) = sum(quota for _, quota in largest_first), largest_first[0]
        lane, size = largest.lane, len(largest.lane.cpus)
        if round(total, 2) > size:
            parts = listed(f"{tenant.subject} {quota:g}" for tenant, quota in largest_first)
            commands = (
                _set_quota(t, max(int(100 * q * size / total), 1)) for t, q in largest_first
            )
            yield Finding(
                lane.name,
                f"the CPU quotas in lane {lane.name} add up to {total:g} CPUs, and it has {size} "
                f"({parts})",
                "a runtime that sizes its threads by its quota starts more than the lane can run, "
                "and no tenant gets what its quota promises",
                "lower the quotas where they are defined, or widen the lane; this scales them for "
                "now",
                " && ".join(filter(None, commands)) or edit(exam.config_path),
            )
    if not exam.is_live and any(lane.units for lane in exam.lanes):
        raise Skipped("a recording does not hold the quotas of units")


def _quota(exam: Exam, tenant: Tenant) -> tuple[Tenant, float]:
    """The tenant or slice that holds the quota, and the quota in CPUs, which is 0 for none.

    A quota on a slice limits all its members together, so it counts once in their place.
    """
    for parent in reversed([*cgroups.ancestors(tenant.cgroup)]):
        in_lane = exam.lane_around(parent) == tenant.lane
        if in_lane and (quota := counters.quota(exam.files, parent)):
            return Tenant(tenant.lane, parent), quota
    stored = tenant.container.cpu_quota if tenant.container else 0.0
    return tenant, stored or counters.quota(exam.files, tenant.cgroup) or 0.0


def _set_quota(tenant: Tenant, percent: int) -> str:
    if not tenant.container:
        return systemctl("set-property --runtime", tenant.name) + f" CPUQuota={percent}%"
    if tenant.container.legacy_gpu:
        return ""  # `docker update` could cut this container off from its GPU.
    return shlex.join(["docker", "update", "--cpus", f"{percent / 100:g}", tenant.name])


def floating(exam: Exam) -> Answers:
    exam.require_cpusets()
    yield from exam.require_engine()
    for container in exam.running if exam.lanes else ():
        if exam.lanes_of(container) or exam.lane_around(container.cgroup) or started_by(container):
            continue
        cpus = cgroups.effective(exam.files, container.cgroup, CPUS)
        if all(cpus & lane.cpus and not cpus <= lane.cpus for lane in exam.lanes):
            yield Finding(
                container.name,
                f"container {container.name} is in no lane, and runs on CPUs {cpus}",
                "it takes time from every lane, and no cap follows it",
                "name it under a lane's `containers`, or set `other_containers: true` on one lane",
                edit(exam.config_path),
            )
