"""Checks for a CPU affinity that keeps a tenant off part of its lane. No cgroup file shows it."""

import shlex
from dataclasses import replace

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, edit, systemctl
from hosttune.advice.doctor.tenants import Tenant, workloads
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.machine import cgroups, processes
from hosttune.machine.docker_packagings import SNAP, USUAL
from hosttune.machine.ports import CPUS
from hosttune.machine.unit_sources import in_force

# A container's processes descend from these services, and inherit their affinity.
_DOCKER_UNITS = ("containerd.service", USUAL.service, SNAP.service)
_WHY = "a pin cannot widen an affinity, so the tenant loses part of its lane while `check` passes"


def narrow_affinity(exam: Exam) -> Answers:
    host = exam.host
    exam.require_cpusets()
    narrowed: list[tuple[Tenant, CpuSet]] = []
    for tenant in workloads(exam):
        try:
            if usable := _narrowed_cpus(exam, tenant):
                narrowed.append((tenant, usable))
        except Incomplete as error:
            yield error
    yield from exam.engine.unread if exam.lanes else ()
    named = {name: lane for lane in exam.lanes for name in lane.units if name.endswith(".service")}
    suspects = [*named, *(t.name for t, _ in narrowed if not t.container)]
    suspects += _DOCKER_UNITS if any(tenant.container for tenant, _ in narrowed) else ()
    states = host.states(sorted({*suspects})) if exam.machine.units.available else {}
    affinities = {name: state.affinity for name, state in states.items() if state.affinity}

    # CPUAffinity= is reported even if no process shows it now, since it returns at the next start.
    lanes = {t.name: t.lane for t, _ in narrowed if not t.container} | named
    reported = set()
    for name, lane in lanes.items():
        if name in affinities and not lane.cpus <= affinities[name]:
            reported |= {name, exam.named_units[name].id if name in named else name}
            saw = f"{name} has CPUAffinity={affinities[name]}, and lane {lane.name} is {lane.cpus}"
            yield _from_unit(exam, name, saw, name)
    for tenant, usable in narrowed:
        if tenant.name not in reported:
            yield _inherited(exam, tenant, usable, affinities)


def _narrowed_cpus(exam: Exam, tenant: Tenant) -> CpuSet:
    """The CPUs that the tenant's threads can use between them, or none if that is its whole lane.

    The threads are taken together, so that a program which pins one worker to each CPU of its lane
    is not reported.
    """
    granted = cgroups.effective(exam.files, tenant.cgroup, CPUS)
    wanted = (tenant.lane.cpus & granted) - exam.topology.isolated
    usable, unseen = EMPTY, set()
    for thread in processes.threads_in(exam.files, tenant.cgroup):
        if cpus := processes.affinity(exam.files, thread):
            usable |= cpus
        else:
            unseen.add(thread)
        if wanted <= usable:
            return EMPTY
    if unseen and unseen & {*processes.threads_in(exam.files, tenant.cgroup)}:
        raise Incomplete(f"the processes of {tenant.subject} cannot be seen", "run it with sudo")
    return usable


def _inherited(
    exam: Exam, tenant: Tenant, usable: CpuSet, affinities: dict[str, CpuSet]
) -> Finding:
    lane = tenant.lane
    saw = f"{tenant.subject} may run only on {usable} of lane {lane.name} ({lane.cpus})"
    restart = (
        shlex.join(["docker", "restart", tenant.name])
        if tenant.container
        else systemctl("restart", tenant.name)
    )
    for unit in _DOCKER_UNITS if tenant.container else ():
        if usable <= affinities.get(unit, EMPTY):
            saw += f", which it inherits from CPUAffinity={affinities[unit]} in {unit}"
            finding = _from_unit(exam, unit, saw, tenant.name)
            return replace(finding, command=f"{finding.command} && {restart}")
    init = processes.affinity(exam.files, "1")
    if usable <= init and not lane.cpus - exam.topology.isolated <= init:
        saw += f", which it inherits from process 1 ({init})"
        fix = "remove CPUAffinity= from system.conf, or systemd.cpu_affinity= from the kernel's "
        fix += "command line, and reboot"
        return Finding(tenant.name, saw, _WHY, fix, edit("/etc/systemd/system.conf"))
    fix = "restart it without taskset, numactl or an affinity option; `hosttune lint` finds those"
    if tenant.name.endswith(".scope"):  # systemd cannot restart a scope.
        tasks = shlex.quote(f"{cgroups.ROOT}{tenant.cgroup}/cgroup.procs")
        restart = f"sudo xargs -n1 taskset -apc {exam.topology.online} <{tasks}"
    return Finding(tenant.name, saw, _WHY, fix, restart)


def _from_unit(exam: Exam, unit: str, saw: str, subject: str) -> Finding:
    places = [d for d in in_force(exam.sources.directives(unit)) if d.key == "CPUAffinity"]
    where = f" ({places[-1].path}:{places[-1].line})" if places else ""
    fix = f"clear it with an empty CPUAffinity= in a drop-in, and restart {unit}"
    command = f"{systemctl('edit', unit)} && {systemctl('restart', unit)}"
    return Finding(subject, saw + where, _WHY, fix, command, reloads=True)
