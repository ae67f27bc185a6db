"""The CPUs and memory nodes to which a VM's own definition ties it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.machine import cgroups, libvirt, sysfs
from hosttune.machine.ports import CPUS, MEMORY_NODES, Files
from hosttune.machine.processes import affinity

PROXMOX_DEFINITIONS = "/etc/pve/qemu-server"


@dataclass(frozen=True)
class VmPin:
    name: str
    cgroup: str  # where the VM runs, or a stand-in in the slice in which it will start
    setting: str
    wants: CpuSet
    words: str  # what to look for in its definition
    editor: tuple[str, ...]  # the command that opens its definition


def libvirt_pins(files: Files, running: Sequence[libvirt.Domain]) -> Iterator[VmPin]:
    for path, name, cgroup in libvirt.definition_paths(files, running):
        text = files.read(path)
        if text is not None:
            yield from _in_definition(files, name, text, cgroup)
        elif cgroup and f"{name}.xml" in files.list(libvirt.PID_FOLDER):
            yield from _in_threads(files, next(d for d in running if d.name == name))


def proxmox_pins(files: Files) -> Iterator[VmPin]:
    """Proxmox starts such a VM through `taskset`."""
    for file in sorted(files.list(PROXMOX_DEFINITIONS)):
        if match := re.fullmatch(r"([0-9]+)\.conf", file):
            path, name = f"{PROXMOX_DEFINITIONS}/{file}", match[1]
            current = (files.read(path) or "").partition("\n[")[0]  # snapshots follow
            for cpus in re.findall(r"^affinity: *([0-9,-]+)", current, re.MULTILINE):
                cgroup, wants = f"/qemu.slice/{name}.scope", CpuSet.parse_or_empty(cpus)
                yield VmPin(name, cgroup, CPUS, wants, f"affinity: {wants}", ("editor", path))


def _in_definition(files: Files, name: str, text: str, cgroup: str) -> Iterator[VmPin]:
    cgroup = cgroup or f"{_slice_in(text)}/{name}"
    editor = ("virsh", "edit", name)
    for element in libvirt.placing_elements(text):
        tag = element[1:].split()[0]
        attributes = dict(re.findall(r"""(\w+)=['"]([^'"]*)""", element))
        if wants := _parse(attributes.get("cpuset", "")):
            yield VmPin(name, cgroup, CPUS, wants, f"{tag} cpuset {wants}", editor)
        if nodes := _parse(attributes.get("nodeset", "")):
            words = f"numatune nodeset {nodes}"
            yield VmPin(name, cgroup, MEMORY_NODES, nodes, words, editor)
            if tag == "memory" and attributes.get("mode", "strict") == "strict":
                # libvirt starts QEMU on those nodes' CPUs, so that its first pages land there.
                lists = (sysfs.read_list(files, f"{sysfs.NODE}/node{n}/cpulist") for n in nodes)
                yield VmPin(name, cgroup, CPUS, CpuSet.union(lists), words, editor)


def _in_threads(files: Files, domain: libvirt.Domain) -> Iterator[VmPin]:
    """Only root can read a definition, but anyone can see what came of it."""
    threads = libvirt.threads_of(files, domain)
    granted = cgroups.effective(files, domain.cgroup, CPUS)
    editor = ("virsh", "edit", domain.name)
    for wants in sorted({affinity(files, thread) for thread in threads} - {granted}, key=str):
        yield VmPin(domain.name, domain.cgroup, CPUS, wants, f"cpuset {wants}", editor)


def _slice_in(text: str) -> str:
    """libvirt turns the partition /a/b into a-b.slice."""
    match = re.search(r"<partition>/([^<]+)</partition>", text)
    words = match[1].split("/") if match else ["machine"]
    escaped = (word.removesuffix(".partition").replace("-", r"\x2d") for word in words)
    return cgroups.slice_cgroup("-".join(escaped))


def _parse(text: str) -> CpuSet:
    """In libvirt's lists, `^3` takes 3 out again."""
    numbers = EMPTY
    for item in text.replace(" ", "").split(","):
        part = CpuSet.parse_or_empty(item.removeprefix("^"))
        numbers = numbers - part if item.startswith("^") else numbers | part
    return numbers
