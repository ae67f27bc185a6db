"""libvirt's running QEMU domains, found from their pid files. libvirt itself is never asked."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hosttune.cpuset import CpuSet
from hosttune.machine.ports import Files, read_number, read_text
from hosttune.machine.processes import affinity, cgroup_of

# The name of a domain's scope will not do: libvirt shortens it, and drops some characters.
PID_FOLDER = "/run/libvirt/qemu"


class Domain(NamedTuple):
    name: str
    pid: int
    cgroup: str  # the one above its emulator and its vCPUs


def running_domains(files: Files) -> Iterator[Domain]:
    for file in sorted(files.list(PID_FOLDER)):
        if file.endswith(".pid") and (pid := read_number(files, f"{PID_FOLDER}/{file}")):
            own = r".*/(machine-qemu[^/]*\.scope|[^/]*\.libvirt-qemu)(?=/|$)"
            # A pid file can outlive its process, and libvirt keeps its own in the same folder.
            if match := re.match(own, cgroup_of(files, pid)):
                yield Domain(file.removesuffix(".pid"), pid, match[0])


def vcpu_threads(files: Files, domain: Domain) -> list[str]:
    """As paths under /proc. QEMU calls them `CPU 0/KVM` and so on."""
    threads = (f"{domain.pid}/task/{id_}" for id_ in files.list(f"/proc/{domain.pid}/task"))
    return [path for path in threads if read_text(files, f"/proc/{path}/comm").startswith("CPU ")]


def vcpu_affinity(files: Files, domain: Domain) -> CpuSet:
    return CpuSet.union(affinity(files, thread) for thread in vcpu_threads(files, domain))


def record(files: Files) -> dict[str, str]:
    """The files from which a recording finds the same domains."""
    texts = {}
    for domain in running_domains(files):
        texts[f"{PID_FOLDER}/{domain.name}.pid"] = f"{domain.pid}\n"
        texts[f"/proc/{domain.pid}/cgroup"] = f"0::{domain.cgroup}\n"
    return texts
