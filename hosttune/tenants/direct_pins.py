"""Pins that go straight into a cgroup, past Docker and libvirt.

After a reload, systemd writes what it stores into every scope, even if that is nothing. It may put
that off until a unit in the same slice starts or changes. Older kernels refuse to empty a cpuset
that is in use, and so keep such a pin. From Linux 7.0 it is lost.
"""

from hosttune.config.values import is_guests_scope
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.machine import cgroups
from hosttune.machine.counters import container_of
from hosttune.machine.own_files import OwnFiles
from hosttune.machine.ports import CPUS, Files, Machine
from hosttune.machine.sysfs import CPU, read_list

# libvirt keeps a VM's threads below this cgroup of its scope, where systemd never writes.
_LIBVIRTS_OWN = "libvirt"


def write(
    machine: Machine, cgroup: str, setting: str, value: CpuSet, tells_systemd: bool = False
) -> None:
    """Where it does no harm, the pin is also put where a reload will leave it."""
    files = machine.files
    files.write(cgroups.request_path(cgroup, setting), str(value))
    if not _is_reloaded(files, cgroup):
        return
    inner = cgroups.request_path(f"{cgroup}/{_LIBVIRTS_OWN}", setting)
    if not container_of(cgroup):
        if files.read(inner) is not None:
            files.write(inner, str(value))
    elif tells_systemd and machine.units.available and _has_no_gpu(machine, cgroup):
        machine.units.pin(_name(cgroup), setting, value)


def _has_no_gpu(machine: Machine, cgroup: str) -> bool:
    """A new property makes systemd write the scope's device rules again. In doubt, it has one."""
    prefix, id_ = container_of(cgroup) or ("", "")
    is_known = prefix == machine.containers.scope_prefix
    try:
        container = machine.containers.inspect(id_) if is_known else None
    except Incomplete:
        return False
    return container is not None and not (container.gpus or container.legacy_gpu)


def layers(cgroup: str) -> list[str]:
    """A tenant's cgroups that can each hold its pin. crun runs a container below its scope."""
    scope = cgroup.removesuffix("/container")
    if container_of(scope):
        return [*dict.fromkeys((scope, cgroup))]
    return [cgroup, f"{cgroup}/{_LIBVIRTS_OWN}"] if is_guests_scope(_name(cgroup)) else [cgroup]


def holder(files: Files, cgroup: str, setting: str = CPUS) -> str:
    """The cgroup that shows the pin. After a reload, that of a VM is only in libvirt's own."""
    inner = f"{cgroup}/{_LIBVIRTS_OWN}"
    is_emptied = _is_reloaded(files, cgroup) and not cgroups.requested(files, cgroup, setting)
    return inner if is_emptied and cgroups.requested(files, inner, setting) else cgroup


def after_reload(files: Files, cgroup: str) -> CpuSet:
    """Where the threads of a cgroup that was pinned this way may run once systemd has reloaded."""
    if not _is_reloaded(files, cgroup):
        return cgroups.effective(files, cgroup, CPUS)
    own, name = OwnFiles(files), _name(cgroup)
    above = cgroups.effective(files, cgroup.rpartition("/")[0], CPUS)
    cpus = above or read_list(files, f"{CPU}/online")
    cpus = (own.override(name, CPUS) or own.pin(name, CPUS)) & cpus or cpus
    return cgroups.requested(files, f"{cgroup}/{_LIBVIRTS_OWN}", CPUS) & cpus or cpus


def _is_reloaded(files: Files, cgroup: str) -> bool:
    parent = cgroup.rpartition("/")[0]
    is_systemds = is_guests_scope(_name(cgroup)) and (not parent or parent.endswith(".slice"))
    return is_systemds and cgroups.lets_cpusets_empty(files)


def _name(cgroup: str) -> str:
    return cgroup.rpartition("/")[2]
