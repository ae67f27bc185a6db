"""Cgroups whose cpusets another program rewrites. The shield does not fight it."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from hosttune.machine import cgroups
from hosttune.machine.ports import Files

KUBELET_STATE = "/var/lib/kubelet/cpu_manager_state"
_INCUS_PREFIX = "/lxc.payload."


class Manager(NamedTuple):
    name: str
    guests: Callable[[Files, str], list[str]]  # the cgroups that it gives cpusets
    # These may hold {name}, {open} and {closed}.
    fix: str
    command: str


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
KUBELET = Manager(
    "the kubelet",
    lambda _, cgroup: [cgroup],
    'set `reservedSystemCPUs: "{closed}"` and the option `strict-cpu-reservation: "true"` '
    "(Kubernetes 1.32 or newer), or set `cpuManagerPolicy: none`",
    "sudoedit /var/lib/kubelet/config.yaml",
)


def manager_of(files: Files, cgroup: str) -> Manager | None:
    if cgroup == "/lxc" and "pve" in files.list("/etc"):
        return PROXMOX
    if cgroup.startswith(_INCUS_PREFIX):
        if "incus" in files.list("/var/lib"):
            return INCUS
        return LXD if "lxd" in (*files.list("/var/lib"), *files.list("/var/snap")) else None
    if cgroup in ("/kubepods.slice", "/kubepods") and _kubelet_hands_out_cpus(files):
        return KUBELET
    return None


def guest_name(cgroup: str) -> str:
    return cgroup.removeprefix(_INCUS_PREFIX).rpartition("/")[2]


def _kubelet_hands_out_cpus(files: Files) -> bool:
    with suppress(ValueError, TypeError, KeyError):
        return bool(json.loads(files.read(KUBELET_STATE) or "")["policyName"] == "static")
    return False
