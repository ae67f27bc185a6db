"""cgroup v2, where the kernel says what a tenant really runs on."""

import posixpath
import re
from collections.abc import Iterator

from hosttune.config.model import SLICE_ROOT
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.machine.ports import CPUS, MEMORY_NODES, Files, Unit, read_text
from hosttune.machine.sysfs import read_list, read_release

ROOT = "/sys/fs/cgroup"
CONTROLLERS = f"{ROOT}/cgroup.controllers"
DEFAULT_SLICE = "system.slice"  # of services, and of Docker's containers
MACHINE_SLICE = "machine.slice"  # of VMs, and of Podman's containers
_UNIT_ENDS = (".slice", ".service", ".scope")
FILES = {CPUS: "cpuset.cpus", MEMORY_NODES: "cpuset.mems"}


def can_pin(files: Files) -> bool:
    return "cpuset" in read_text(files, CONTROLLERS).split()


def forgets_affinities(files: Files) -> bool:
    """Whether a change of a cpuset overwrites its threads' own affinities for good."""
    release = read_release(files)
    return release is not None and release < (6, 2)


def lets_cpusets_empty(files: Files) -> bool:
    """Whether a cgroup with processes can go back to no pin, which is what a reload asks for."""
    release = read_release(files)
    return release is not None and release >= (7, 0)


def subtree(files: Files, cgroup: str) -> Iterator[str]:
    """The cgroup and all below it, parents first."""
    yield cgroup
    for child in children(files, cgroup):
        yield from subtree(files, child)


def own_threads(files: Files, cgroup: str) -> list[str]:
    """Without those of the cgroups below it."""
    return [*filter(str.isdecimal, read_text(files, f"{ROOT}{cgroup}/cgroup.threads").split())]


def request_path(cgroup: str, setting: str) -> str:
    return f"{ROOT}{cgroup}/{FILES[setting]}"


def requested(files: Files, cgroup: str, setting: str) -> CpuSet:
    return read_list(files, request_path(cgroup, setting))


def effective(files: Files, cgroup: str, setting: str) -> CpuSet:
    """Empty where the cgroup is gone."""
    numbers = read_list(files, request_path(cgroup, setting) + ".effective")
    if numbers or not cgroup or not files.list(ROOT + cgroup):
        return numbers
    # Without the controller, a cgroup has no cpuset files and runs where its parent does.
    return effective(files, cgroup.rpartition("/")[0], setting)


def container_scopes(files: Files, cgroup: str = "") -> Iterator[tuple[str, str]]:
    """The cgroup and the id of each Docker or Podman container, in whatever slice it is."""
    for name in files.list(ROOT + cgroup):
        if name.endswith(".slice"):
            yield from container_scopes(files, f"{cgroup}/{name}")
        elif match := re.fullmatch(r"(?:docker|libpod)-([0-9a-f]+)\.scope", name):
            yield f"{cgroup}/{name}", match[1]


def children(files: Files, cgroup: str) -> list[str]:
    """Only a folder has entries, which tells a child from one of the cgroup's own files."""
    paths = (f"{cgroup}/{name}" for name in sorted(files.list(ROOT + cgroup)))
    return [path for path in paths if path.endswith(_UNIT_ENDS) or files.list(ROOT + path)]


def ancestors(cgroup: str) -> Iterator[str]:
    """Nearest first, without the root."""
    while cgroup := cgroup.rpartition("/")[0]:
        yield cgroup


def confining_parent(files: Files, cgroup: str, setting: str, wanted: CpuSet) -> tuple[str, CpuSet]:
    """The name and the request of the nearest ancestor that does not allow all of `wanted`."""
    for parent in ancestors(cgroup):
        allowed = requested(files, parent, setting)
        if allowed and not wanted <= allowed:
            return posixpath.basename(parent), allowed
    return "", EMPTY


def populated(files: Files, cgroup: str) -> bool:
    return "populated 1" in read_text(files, f"{ROOT}{cgroup}/cgroup.events")


def slice_cgroup(name: str) -> str:
    """`a-b.slice` lives in `a.slice`."""
    words = name.removesuffix(".slice").split("-")
    return "".join(f"/{'-'.join(words[: n + 1])}.slice" for n in range(len(words)))


def place_of(unit: Unit) -> str:
    """Its cgroup, or the one that it will have once it starts."""
    if unit.id.endswith(".slice"):
        return slice_cgroup(unit.id)
    return unit.cgroup or f"{slice_cgroup(unit.slice or DEFAULT_SLICE)}/{unit.id}"


def usual_place(name: str) -> str:
    """The cgroup of a unit of that name, unless it asks for another slice."""
    return slice_cgroup(name) if name.endswith(".slice") else f"/{DEFAULT_SLICE}/{name}"


def lane_slices(files: Files) -> list[str]:
    """Every `hosttune-*.slice` that has a cgroup, whether or not a lane owns it."""
    return sorted(name for name in files.list(f"{ROOT}/{SLICE_ROOT}") if name.endswith(".slice"))


def containers_in(files: Files, slice_name: str, prefix: str) -> Iterator[str]:
    """The ids of the containers in a slice, or in the slices under it."""
    for name in files.list(ROOT + slice_cgroup(slice_name)):
        if name.endswith(".slice"):
            yield from containers_in(files, name, prefix)
        elif name.startswith(prefix) and name.endswith(".scope") and "-conmon-" not in name:
            yield name.removeprefix(prefix).removesuffix(".scope")
