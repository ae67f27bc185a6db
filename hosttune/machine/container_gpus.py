"""Which GPUs a container has, and whether it is a legacy GPU container.

NVIDIA's legacy hook opens a container's device nodes behind the back of runc and systemd. When
either writes the container's device rules again, as `docker update` and `systemctl daemon-reload`
make them do, the GPU is gone until the container restarts. CDI is safe, and so is a container
that also lists every node it needs with `--device`.

A container's GPUs are named "all", by UUID, by PCI address or by number. A legacy container's
numbers are NVML's indices. Any other's are the N of /dev/nvidiaN, which need not be the same.
AMD and Intel cards are named by their node in /dev/dri, or as "dri" for the whole folder.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hosttune.config.model import GpuKey
from hosttune.machine import cgroups, hwmon_gpus, pci
from hosttune.machine.ports import Container, Files, read_text

ALL, ALL_OF_DRI = "all", "dri"
NO_CARD = ("", "void", "none")  # as values of NVIDIA_VISIBLE_DEVICES

_CONTROL_NODES = {"/dev/nvidiactl", "/dev/nvidia-uvm"}


@dataclass(frozen=True)
class Access:
    gpus: tuple[str, ...]
    is_legacy: bool


def read(files: Files, details: Mapping[str, Any], runs_hooks: bool) -> Access:
    """From Docker's inspection. Podman `runs_hooks` for any container, whatever its runtime."""
    host = details["HostConfig"]
    requests = [request for request in host.get("DeviceRequests") or () if _asks_for_gpu(request)]
    hooked = [name for r in requests if r.get("Driver") != "cdi" for name in _requested(r)]
    by_cdi = [name for r in requests if r.get("Driver") == "cdi" for name in _requested(r)]
    # Under `default-runtime: nvidia` every container has that runtime, so it proves nothing alone.
    runtime = host.get("Runtime") or ""
    has_hook = runs_hooks or ("nvidia" in runtime and "cdi" not in runtime)
    if has_hook and not hooked and not by_cdi:
        hooked = visible_devices((details.get("Config") or {}).get("Env") or ())
    nodes = {device.get("PathOnHost") or "" for device in host.get("Devices") or ()}
    if hooked and not _has_own_nodes(files, hooked, nodes):
        return Access((*hooked, *by_cdi), is_legacy=True)
    named = (_by_index(files, name) or name for name in (*hooked, *by_cdi))
    minors = sorted(
        match[1] for node in nodes if (match := re.fullmatch(r"/dev/nvidia(\d+)", node))
    )
    of_dri = sorted(
        match[1] or ALL_OF_DRI
        for node in nodes
        if (match := re.fullmatch(r"/dev/dri(?:/(renderD\d+)?)?", node))
    )
    return Access((*(tuple(named) or minors), *of_dri), is_legacy=False)


def visible_devices(environment: Sequence[str]) -> list[str]:
    variables = dict(item.partition("=")[::2] for item in environment)
    # Images from before the variable existed get every card.
    is_old_image = variables.get("CUDA_VERSION") and not variables.get("NVIDIA_REQUIRE_CUDA")
    names = variables.get("NVIDIA_VISIBLE_DEVICES", ALL if is_old_image else "").split(",")
    names = [name.strip().rpartition("=")[2] for name in names]
    return [] if {"void", "none"} & {*names} else [*filter(None, names)]


def is_cut_off_by_reload(container: Container) -> bool:
    """Under the cgroupfs driver, systemd has no scope whose device rules it could write again."""
    has_scope = ".scope" in container.cgroup or not container.cgroup
    return container.running and container.legacy_gpu and has_scope


def may_use_gpu(files: Files, cgroup: str) -> bool:
    """For a container that Docker cannot be asked about. What cannot be seen counts as a yes."""
    procs = (f"{cgroups.ROOT}{cgroup}{child}/cgroup.procs" for child in ("", "/container"))
    for pid in " ".join(read_text(files, path) for path in procs).split()[:1]:
        devices = files.list(f"/proc/{pid}/root/dev")
        environment = read_text(files, f"/proc/{pid}/environ").split("\0")
        return not devices or "nvidiactl" in devices or bool(visible_devices(environment))
    return cgroups.populated(files, cgroup)


def addresses(files: Files, container: Container) -> Iterator[tuple[str, str | None]]:
    """Each of its GPUs by name, with its PCI address if /sys and /proc can tell."""
    for name in container.gpus:
        if name == ALL:
            yield from ((name, address) for address in pci.nvidia_cards(files))
        elif name == ALL_OF_DRI or name.startswith("renderD"):
            yield from ((address, address) for address in _behind_dri(files, name))
        elif name.isdecimal() and not container.legacy_gpu:
            by_minor = {minor: address for address, minor in pci.minors(files).items()}
            yield name, by_minor.get(name)
        else:
            yield name, _address(files, name)


def _behind_dri(files: Files, name: str) -> list[str]:
    return [
        device.address
        for device in hwmon_gpus.find(files)
        if name in (ALL_OF_DRI, *hwmon_gpus.render_nodes(files, device.address))
    ]


def _address(files: Files, name: str) -> str | None:
    # MIG-GPU-UUID/1/0 is the older way to name a slice of a card. The newer does not say which.
    if card := re.match("(?:MIG-)?(GPU-[0-9a-f-]+)", name):
        return pci.address_of(files, GpuKey("uuid", card[1]))
    return _by_index(files, name) or (name if name in pci.nvidia_cards(files) else None)


def _by_index(files: Files, name: str) -> str | None:
    match = re.fullmatch(r"(\d+)(?::\d+)?", name)  # 0:1 is a MIG slice of card 0
    return pci.address_of(files, GpuKey("index", match[1])) if match else None


def _has_own_nodes(files: Files, cards: Sequence[str], nodes: set[str]) -> bool:
    # A MIG slice needs nodes of its own, and nothing here says which.
    if not nodes >= _CONTROL_NODES or any(":" in name or "MIG" in name for name in cards):
        return False
    minors = pci.minors(files)
    if ALL in cards:
        needed: list[str | None] = [*minors.values()] or [None]
    else:
        needed = [minors.get(_address(files, name) or "", name) for name in cards]
    return all(f"/dev/nvidia{minor}" in nodes for minor in needed)


def _asks_for_gpu(request: Mapping[str, Any]) -> bool:
    return (
        request.get("Driver") == "nvidia"
        or any("gpu" in group for group in request.get("Capabilities") or ())
        or any(name.startswith("nvidia.com/") for name in request.get("DeviceIDs") or ())
    )


def _requested(request: Mapping[str, Any]) -> list[str]:
    if names := request.get("DeviceIDs"):
        return [name.rpartition("=")[2] for name in names]
    count = request.get("Count") or 0
    return [ALL] if count < 0 else [*map(str, range(min(count, 1024)))]
