"""A kubelet whose `static` policy hands out CPUs, in whichever distribution it came."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from hosttune.cpuset import CpuSet
from hosttune.errors import BadValue
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, Files, read_text

CGROUPS = ("/kubepods.slice", "/kubepods")
KUBEADM, K0S, K3S, RKE2, MICROK8S = "kubeadm", "k0s", "k3s", "rke2", "microk8s"

_STATE = "cpu_manager_state"
_USUAL_FOLDER = "/var/lib/kubelet"
_FOLDERS = {
    K0S: "/var/lib/k0s/kubelet",
    MICROK8S: "/var/snap/microk8s/common/var/lib/kubelet",
    K3S: "/var/lib/rancher/k3s/agent/kubelet",
    RKE2: "/var/lib/rancher/rke2/agent/kubelet",
    KUBEADM: _USUAL_FOLDER,
}
_SERVICES = {
    K0S: ("k0sworker", "k0scontroller"),
    MICROK8S: ("snap.microk8s.daemon-kubelite",),
    K3S: ("k3s", "k3s-agent"),
    RKE2: ("rke2-server", "rke2-agent"),
    KUBEADM: ("kubelet",),
}
# The policy pins neither the process that holds a pod's namespaces, nor CRI-O's monitors.
_IDLE_PROGRAMS = {"pause", "conmon"}


@dataclass(frozen=True)
class Kubelet:
    distribution: str
    state_path: str
    shared_cpus: CpuSet  # what the next container gets, unless it has CPUs to itself


def find_static(files: Files) -> Kubelet | None:
    running = [name for name in _SERVICES if any(_running_services(files, name))]
    places = [(name, folder) for name in running for folder in _root_options(files, name)]
    places += ((name, _FOLDERS[name]) for name in running)
    places.append((running[0] if running else _installed(files), _USUAL_FOLDER))
    for name, folder in (*places, *_FOLDERS.items()):
        with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError, BadValue):
            state = json.loads(files.read(path := f"{folder}/{_STATE}") or "")
            if state["policyName"] == "static":
                return Kubelet(name, path, CpuSet.parse_or_empty(state.get("defaultCpuSet")))
            if name in running:
                break  # any other file is left over from an earlier kubelet
    return None


def _running_services(files: Files, distribution: str) -> Iterator[str]:
    services = (f"/{cgroups.DEFAULT_SLICE}/{name}.service" for name in _SERVICES[distribution])
    return (cgroup for cgroup in services if cgroups.populated(files, cgroup))


def _root_options(files: Files, distribution: str) -> Iterator[str]:
    for service in _running_services(files, distribution):
        for pid in _processes(files, service):
            words = read_text(files, f"/proc/{pid}/cmdline")
            yield from filter(str.isprintable, re.findall("root-dir[=\0](/[^\0 ]*)", words))


def _installed(files: Files) -> str:
    """Rancher's distributions keep the state where kubeadm does."""
    names = (*files.list("/etc/rancher"), *files.list("/var/lib/rancher"))
    return next((name for name in (RKE2, K3S) if name in names), KUBEADM)


def _processes(files: Files, cgroup: str) -> list[str]:
    return read_text(files, f"{cgroups.ROOT}{cgroup}/cgroup.procs").split()


def containers_in(files: Files, cgroup: str) -> Iterator[str]:
    """The innermost cgroups that have work to do. The policy pins nothing above them."""
    children = [c for c in cgroups.children(files, cgroup) if cgroups.populated(files, c)]
    if not children and cgroups.populated(files, cgroup):
        yield cgroup
    unpinned = [child for child in children if not cgroups.requested(files, child, CPUS)]
    for child in children:
        programs = {read_text(files, f"/proc/{pid}/comm") for pid in _processes(files, child)}
        if programs := programs - {""}:
            is_idle = programs <= _IDLE_PROGRAMS
        else:  # they cannot be seen, but a pod has one pause container beside its pinned ones
            is_alone = unpinned == [child] and len(children) > 1
            is_idle = is_alone and not cgroups.children(files, child)
        if not is_idle:
            yield from containers_in(files, child)


def record(files: Files) -> dict[str, str]:
    """The files from which a recording finds the same kubelet, without the names of its pods."""
    tops = [cgroup for cgroup in CGROUPS if files.list(cgroups.ROOT + cgroup)]
    if not (kubelet := find_static(files) if tops else None):
        return {}
    state = {"policyName": "static", "defaultCpuSet": str(kubelet.shared_cpus)}
    is_usual = kubelet.state_path == f"{_USUAL_FOLDER}/{_STATE}"
    folder = _USUAL_FOLDER if is_usual else _FOLDERS[kubelet.distribution]
    texts = {f"{folder}/{_STATE}": json.dumps(state) + "\n"}
    if kubelet.distribution in (K3S, RKE2):
        texts[f"/etc/rancher/{kubelet.distribution}/config.yaml"] = "\n"
    for container in (each for top in tops for each in containers_in(files, top)):
        for cgroup in (container, *cgroups.ancestors(container)):
            texts[cgroups.request_path(cgroup, CPUS)] = (
                f"{cgroups.requested(files, cgroup, CPUS)}\n"
            )
            texts[f"{cgroups.ROOT}{cgroup}/cgroup.events"] = "populated 1\n"
    return texts
