"""Cgroups whose cpusets another program rewrites. The shield does not fight it."""

from collections.abc import Callable
from dataclasses import dataclass

from hosttune.cpuset import CpuSet
from hosttune.machine import cgroups, kubelet
from hosttune.machine.ports import CPUS, Files

_INCUS_PREFIX = "/lxc.payload."


def _own_cpus(files: Files, cgroup: str) -> CpuSet:
    return cgroups.effective(files, cgroup, CPUS)


@dataclass(frozen=True)
class Manager:
    name: str
    guests: Callable[[Files, str], list[str]]  # the cgroups that it gives cpusets
    # These may hold {name}, {open} and {closed}.
    fix: str
    command: str
    reach: Callable[[Files, str], CpuSet] = _own_cpus  # where a guest may run


def _incus_like(name: str, program: str) -> Manager:
    # A lone number would be read as a count of CPUs, so `open` is always given as ranges.
    command = f"sudo {program} config set {{name}} limits.cpu={{open}}"
    return Manager(name, lambda _, cgroup: [cgroup], "set its limits.cpu to {open}", command)


INCUS, LXD = _incus_like("Incus", "incus"), _incus_like("LXD", "lxc")
PROXMOX = Manager(
    "Proxmox",
    cgroups.children,
    "add the line `lxc.cgroup2.cpuset.cpus: {open}` to its config, and restart it",
    "sudoedit /etc/pve/lxc/{name}.conf",
)

_KUBELET_KEYS = '`reservedSystemCPUs: "{closed}"` and the option `strict-cpu-reservation: "true"`'
_KUBELET_FLAGS = (
    "`reserved-cpus={closed}` and `cpu-manager-policy-options=strict-cpu-reservation=true`"
)
# By distribution, the edit and the file that takes it.
_KUBELET_EDITS = {
    kubelet.KUBEADM: (f"set {_KUBELET_KEYS}", "/var/lib/kubelet/config.yaml"),
    kubelet.K0S: (
        f"set {_KUBELET_KEYS} in this node's entry under `workerProfiles`, on the controller",
        "/etc/k0s/k0s.yaml",
    ),
    kubelet.K3S: (f"add {_KUBELET_FLAGS} to `kubelet-arg`", "/etc/rancher/k3s/config.yaml"),
    kubelet.RKE2: (f"add {_KUBELET_FLAGS} to `kubelet-arg`", "/etc/rancher/rke2/config.yaml"),
    kubelet.MICROK8S: (
        f"add {_KUBELET_FLAGS}, each with `--` in front",
        "/var/snap/microk8s/current/args/kubelet",
    ),
}


def _kubelet(found: kubelet.Kubelet) -> Manager:
    def reach(files: Files, cgroup: str) -> CpuSet:
        running = (_own_cpus(files, each) for each in kubelet.containers_in(files, cgroup))
        return CpuSet.union(running) | found.shared_cpus & _own_cpus(files, cgroup)

    edit, path = _KUBELET_EDITS[found.distribution]
    state = found.state_path.replace("{", "{{").replace("}", "}}")
    fix = (
        f"{edit} (the option needs Kubernetes 1.33, or the gate `CPUManagerPolicyAlphaOptions` on "
        "1.32), or change the CPU manager's policy to `none`; either way, drain the node and "
        f"delete {state} before the restart, or the kubelet will not start"
    )
    return Manager("the kubelet", lambda _, cgroup: [cgroup], fix, f"sudoedit {path}", reach)


def manager_of(files: Files, cgroup: str) -> Manager | None:
    if cgroup == "/lxc" and "pve" in files.list("/etc"):
        return PROXMOX
    if cgroup.startswith(_INCUS_PREFIX):
        if "incus" in files.list("/var/lib"):
            return INCUS
        return LXD if "lxd" in (*files.list("/var/lib"), *files.list("/var/snap")) else None
    if cgroup in kubelet.CGROUPS and (found := kubelet.find_static(files)):
        return _kubelet(found)
    return None


def guest_name(cgroup: str) -> str:
    return cgroup.removeprefix(_INCUS_PREFIX).rpartition("/")[2]
