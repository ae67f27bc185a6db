"""Can the kernel, and the cgroups above a tenant, give it its lane?"""

import posixpath

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, Skipped, edit, sudo, systemctl
from hosttune.advice.doctor.tenants import Tenant, pinned_tenants
from hosttune.cpuset import CpuSet
from hosttune.errors import listed
from hosttune.layout.model import Lane
from hosttune.machine import cgroups
from hosttune.machine.docker_packagings import USUAL, installed_packaging
from hosttune.machine.ports import CPUS, MEMORY_NODES

PROPERTIES = {CPUS: "AllowedCPUs", MEMORY_NODES: "AllowedMemoryNodes"}

_NOUNS = {CPUS: "CPUs", MEMORY_NODES: "memory nodes"}


def cgroup_v2(exam: Exam) -> Answers:
    controllers = exam.files.read(cgroups.CONTROLLERS)
    if controllers is None and not exam.is_live:
        raise Skipped("the recording holds no cgroups")
    has_tenants = exam.names_containers or any(lane.units for lane in exam.config.lanes)
    if has_tenants and not cgroups.can_pin(exam.files):
        yield Finding(
            cgroups.ROOT,
            f"{cgroups.ROOT} is not cgroup v2"
            if controllers is None
            else "there is no cgroup v2 cpuset controller",
            "no container or unit can be pinned, so the caps do not follow the tenants",
            "put systemd.unified_cgroup_hierarchy=1 on the kernel's command line, take any "
            "cgroup_disable=cpuset off it, and reboot",
            edit("/etc/default/grub"),
        )


def docker_driver(exam: Exam) -> Answers:
    exam.require_systemd()
    exam.require_cpusets()
    yield from exam.require_engine()
    containers = exam.engine.containers
    in_slices = [c.name for c in containers if exam.matcher.lane_by_parent(c.cgroup_parent)]
    if not (exam.names_containers or in_slices) or (exam.engine.unread and not containers):
        return
    driver = exam.machine.containers.cgroup_driver()
    if not driver:
        raise Skipped("no running container shows the driver")
    # cgroupfs is NVIDIA's own remedy for legacy GPU containers, so there it is a choice.
    if driver == "systemd" or (not in_slices and any(c.legacy_gpu for c in exam.running)):
        return
    docker = installed_packaging(exam.machine.units) or USUAL
    yield Finding(
        "docker",
        f"the engine's cgroup driver is {driver}"
        + (f", and a lane's slice is named by {listed(in_slices)}" if in_slices else ""),
        "a cgroup_parent that names a lane's slice then sets nothing: a container runs anywhere "
        "until a pass pins it, and a short job ends first",
        f'set "exec-opts": ["native.cgroupdriver=systemd"] in {docker.settings}, and restart '
        f"{docker.service}",
        f"{edit(docker.settings)} && {systemctl('restart', docker.service)}",
    )


def parent_slice(exam: Exam) -> Answers:
    exam.require_cpusets()
    held: dict[tuple[str, str, str, CpuSet], list[Tenant]] = {}
    for tenant in pinned_tenants(exam):
        for setting in PROPERTIES:
            if found := _narrow_parent(exam, tenant, setting):
                held.setdefault((tenant.lane.name, setting, *found), []).append(tenant)
    yield from exam.engine.unread if exam.lanes else ()
    for (_, setting, parent, allowed), tenants in held.items():
        yield _narrow_parent_finding(exam, setting, parent, allowed, tenants)


def _narrow_parent(exam: Exam, tenant: Tenant, setting: str) -> tuple[str, CpuSet] | None:
    """A parent that a pass pins counts as it will be: its drift is for `check` to report."""
    wanted: CpuSet = getattr(tenant.lane, setting)
    for parent in cgroups.ancestors(tenant.cgroup):
        lane = exam.lane_cgroups.get(parent)
        if lane and lane != tenant.lane and _is_named_slice(lane, parent):
            continue  # it is mixed, so a pass gives it the CPUs of every lane in it
        allowed = (lane and getattr(lane, setting)) or cgroups.requested(
            exam.files, parent, setting
        )
        if allowed and not wanted <= allowed:
            return parent, allowed
        if lane and getattr(lane, setting) and lane == tenant.lane:
            return None  # what holds that one is said once, of it
    return None


def _is_named_slice(lane: Lane, cgroup: str) -> bool:
    return cgroup.endswith(".slice") and posixpath.basename(cgroup) in lane.units


def _narrow_parent_finding(
    exam: Exam, setting: str, cgroup: str, allowed: CpuSet, tenants: list[Tenant]
) -> Finding:
    lane, parent = tenants[0].lane, posixpath.basename(cgroup)
    wanted: CpuSet = getattr(lane, setting)
    owner = exam.lane_cgroups.get(cgroup)
    saw = (
        f"{parent} allows only {_NOUNS[setting]} {allowed}, and holds "
        f"{listed(tenant.subject for tenant in tenants)} of lane {lane.name} ({wanted})"
    )
    why = (
        f"a cgroup gets no more than its parent: they run on {wanted & allowed or allowed}, "
        "whatever their own pin says"
    )
    move = f"start them in {lane.slice} (cgroup_parent, or Slice=)"
    if owner and getattr(owner, setting):
        is_named = parent in owner.units
        other = f"take {parent} out of lane {owner.name}" if is_named else "move their rule"
        return Finding(parent, saw, why, f"{move}, or {other}", edit(exam.config_path))
    # Emptying the property would leave a slice with processes pinned.
    every = exam.topology.present if setting == CPUS else exam.topology.memory_nodes
    command = systemctl("set-property", parent) + f" {PROPERTIES[setting]}={every}"
    if not parent.endswith(".slice"):
        command = f"echo {every} | {sudo('tee', cgroups.request_path(cgroup, setting))}"
    is_ours = cgroup.startswith("/hosttune.slice")
    return Finding(parent, saw, why, "widen it" if is_ours else f"widen it, or {move}", command)
