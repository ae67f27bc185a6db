"""libvirt's running QEMU domains, found from their pid files. libvirt itself is never asked."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hosttune.cpuset import CpuSet
from hosttune.machine.ports import Files, read_number, read_text
from hosttune.machine.processes import affinity, cgroup_of

# The name of a domain's scope will not do: libvirt shortens it, and drops some characters.
PID_FOLDER = "/run/libvirt/qemu"
DEFINITIONS = "/etc/libvirt/qemu"
_PLACING = re.compile(
    r"<(?:vcpu|vcpupin|emulatorpin|iothreadpin|memory|memnode)\s[^<>]*\b(?:cpu|node)set=[^<>]*>"
    r"|<partition>[^<]*</partition>"
)


@dataclass(frozen=True)
class Domain:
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


def threads_of(files: Files, domain: Domain) -> list[str]:
    """As paths under /proc."""
    return [f"{domain.pid}/task/{id_}" for id_ in files.list(f"/proc/{domain.pid}/task")]


def vcpu_threads(files: Files, domain: Domain) -> list[str]:
    """QEMU calls them `CPU 0/KVM` and so on."""
    threads = threads_of(files, domain)
    return [path for path in threads if read_text(files, f"/proc/{path}/comm").startswith("CPU ")]


def vcpu_affinity(files: Files, domain: Domain) -> CpuSet:
    return CpuSet.union(affinity(files, thread) for thread in vcpu_threads(files, domain))


def is_installed(files: Files) -> bool:
    """Some distributions let only root look into its folder in /etc."""
    return any("qemu" in files.list(folder) for folder in ("/etc/libvirt", "/run/libvirt"))


def definition_paths(files: Files, running: Iterable[Domain]) -> Iterator[tuple[str, str, str]]:
    """Each file's path, domain and cgroup. Only root can read these files.

    A running domain can have two: the one in force, and one with no cgroup for its next start.
    """
    for domain in running:
        yield f"{PID_FOLDER}/{domain.name}.xml", domain.name, domain.cgroup
    for file in sorted(files.list(DEFINITIONS)):
        if file.endswith(".xml"):
            yield f"{DEFINITIONS}/{file}", file.removesuffix(".xml"), ""


def placing_elements(definition: str) -> list[str]:
    """Those that say where a domain runs."""
    return _PLACING.findall(definition)


def record(files: Files) -> dict[str, str]:
    """The files from which a recording finds the same domains."""
    texts, running = {}, [*running_domains(files)]
    for domain in running:
        texts[f"{PID_FOLDER}/{domain.name}.pid"] = f"{domain.pid}\n"
        texts[f"/proc/{domain.pid}/cgroup"] = f"0::{domain.cgroup}\n"
    # The rest of a definition is left out, since it may hold a password.
    for path, _, _ in definition_paths(files, running):
        if elements := placing_elements(files.read(path) or ""):
            texts[path] = "\n".join(elements) + "\n"
    if is_installed(files):
        texts[f"{PID_FOLDER}/driver.pid"] = "\n"
    return texts
