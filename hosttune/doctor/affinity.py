"""A process's affinity narrows its cpuset, and shows in no cgroup file."""

import shlex

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.doctor.exam import Exam
from hosttune.doctor.findings import Answers, Finding, edit, systemctl
from hosttune.doctor.tenants import Tenant, workloads
from hosttune.errors import Incomplete
from hosttune.machine import cgroups, processes
from hosttune.machine.docker_packagings import SNAP, USUAL
from hosttune.machine.ports import CPUS
from hosttune.machine.unit_sources import in_force

# A container's first process descends from these.
_ENGINE_UNITS = ("containerd.service", USUAL.service, SNAP.service)
_WHY = "a pin cannot widen an affinity, so the tenant loses part of its lane while `check` passes"


def narrow_affinity(exam: Exam) -> Answers:
    host = exam.host
    exam.require_cpusets()
    narrowed: list[tuple[Tenant, CpuSet]] = []
    for tenant in workloads(exam):
        try:
            if reach := _narrow_reach(exam, tenant):
                narrowed.append((tenant, reach))
        except Incomplete as error:
            yield error
    yield from exam.engine.unread if exam.lanes else ()
    named = {name: lane for lane in exam.lanes for name in lane.units if name.endswith(".service")}
    suspects = [*named, *(t.name for t, _ in narrowed if not t.container)]
    suspects += _ENGINE_UNITS if any(tenant.container for tenant, _ in narrowed) else ()
    states = host.states(sorted({*suspects})) if exam.machine.units.available else {}
    affinities = {name: state.affinity for name, state in states.items() if state.affinity}

    # The setting counts even where the unit is stopped, or the kernel has overruled it for now.
    lanes = {t.name: t.lane for t, _ in narrowed if not t.container} | named
    told = set()
    for name, lane in lanes.items():
        if name in affinities and not lane.cpus <= affinities[name]:
            told |= {name, exam.named_units[name].id if name in named else name}
            saw = f"{name} has CPUAffinity={affinities[name]}, and lane {lane.name} is {lane.cpus}"
            yield _from_unit(exam, name, saw, name)
    for tenant, reach in narrowed:
        if tenant.name not in told:
            yield _inherited(exam, tenant, reach, affinities)


def _narrow_reach(exam: Exam, tenant: Tenant) -> CpuSet:
    """Where all its threads together may run, if that leaves out some of its lane.

    So a program that pins each of its workers to one of the lane's CPUs is not narrowed.
    """
    granted = cgroups.effective(exam.files, tenant.cgroup, CPUS)
    wanted = (tenant.lane.cpus & granted) - exam.topology.isolated
    reach, unseen = EMPTY, set()
    for thread in processes.threads_in(exam.files, tenant.cgroup):
        if cpus := processes.affinity(exam.files, thread):
            reach |= cpus
        else:
            unseen.add(thread)
        if wanted <= reach:
            return EMPTY
    if unseen and unseen & {*processes.threads_in(exam.files, tenant.cgroup)}:
        raise Incomplete(f"the processes of {tenant.subject} cannot be seen", "run it with sudo")
    return reach


def _inherited(exam: Exam, tenant: Tenant, reach: CpuSet, affinities: dict[str, CpuSet]) -> Finding:
    lane = tenant.lane
    saw = f"{tenant.subject} may run only on {reach} of lane {lane.name} ({lane.cpus})"
    restart = (
        shlex.join(["docker", "restart", tenant.name])
        if tenant.container
        else systemctl("restart", tenant.name)
    )
    for unit in _ENGINE_UNITS if tenant.container else ():
        if reach <= affinities.get(unit, EMPTY):
            saw += f", which it inherits from CPUAffinity={affinities[unit]} in {unit}"
            finding = _from_unit(exam, unit, saw, tenant.name)
            return finding._replace(command=f"{finding.command} && {restart}")
    init = processes.affinity(exam.files, "1")
    if reach <= init and not lane.cpus - exam.topology.isolated <= init:
        saw += f", which it inherits from process 1 ({init})"
        fix = "remove CPUAffinity= from system.conf, or systemd.cpu_affinity= from the kernel's "
        fix += "command line, and reboot"
        return Finding(tenant.name, saw, _WHY, fix, edit("/etc/systemd/system.conf"))
    fix = "restart it without taskset, numactl or an affinity option; `hosttune lint` finds those"
    if tenant.name.endswith(".scope"):  # nothing can start a scope again
        tasks = shlex.quote(f"{cgroups.ROOT}{tenant.cgroup}/cgroup.procs")
        restart = f"sudo xargs -n1 taskset -apc {exam.topology.online} <{tasks}"
    return Finding(tenant.name, saw, _WHY, fix, restart)


def _from_unit(exam: Exam, unit: str, saw: str, subject: str) -> Finding:
    places = [d for d in in_force(exam.sources.directives(unit)) if d.key == "CPUAffinity"]
    where = f" ({places[-1].path}:{places[-1].line})" if places else ""
    fix = f"clear it with an empty CPUAffinity= in a drop-in, and restart {unit}"
    command = f"{systemctl('edit', unit)} && {systemctl('restart', unit)}"
    return Finding(subject, saw + where, _WHY, fix, command, reloads=True)
