"""The recording's file format."""

import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, Place, Problem, Refused, quoted
from hosttune.machine import cgroups
from hosttune.machine.live.files import read_json, replace_file
from hosttune.machine.ports import CPUS, MEMORY_NODES, Container, Unit
from hosttune.machine.recorded import cgroup_limits, limits
from hosttune.machine.sysfs import CPU
from hosttune.records import expect, from_json, to_json
from hosttune.topology import NVIDIA, Card

VERSION = 1
LARGEST_BYTES = 64 << 20

Shape = TypeVar("Shape")
Section = TypeVar("Section")


@dataclass(frozen=True)
class Recording:
    """A section that is None stands for a host without Docker, systemd or an NVIDIA driver."""

    files: dict[str, str]
    containers: list[Container] | None = None
    units: dict[str, Unit] | None = None
    gpus: list[Card] | None = None

    def with_cgroups(self) -> dict[str, str]:
        return self._implied_files() | self.files

    def dump(self) -> bytes:
        implied = self._implied_files()
        document: dict[str, object] = {"version": VERSION}
        if self.containers is not None:
            document["containers"] = [to_json(_terse(item)) for item in self.containers]
        if self.units is not None:
            document["units"] = {name: to_json(unit) for name, unit in self.units.items()}
        if self.gpus is not None:
            document["gpus"] = [to_json(card) for card in self.gpus]
        files = sorted(self.files.items())
        document["files"] = {path: text for path, text in files if implied.get(path) != text}
        return json.dumps(document, indent=1).encode() + b"\n"

    def _implied_files(self) -> dict[str, str]:
        """The cgroups that the tenants' stored values give. `files` holds only what differs."""
        files = {}
        if self.containers is not None or self.units is not None:
            files[cgroups.CONTROLLERS] = "cpuset io memory\n"
        for cgroup, tenant, has_processes in self.cgroups():
            files[cgroups.request_path(cgroup, CPUS)] = f"{tenant.cpus}\n"
            files[cgroups.request_path(cgroup, MEMORY_NODES)] = f"{tenant.memory_nodes}\n"
            if isinstance(tenant, Unit):
                files |= cgroup_limits.implied(cgroup, tenant)
            for group in (cgroup, *cgroups.ancestors(cgroup)) if has_processes else ():
                files[f"{cgroups.ROOT}{group}/cgroup.events"] = "populated 1\n"
        return files

    def cgroups(self) -> Iterator[tuple[str, Container | Unit, bool]]:
        """Each tenant's cgroup, and whether it holds processes."""
        for container in self.containers or ():
            if container.running:
                yield container_cgroup(container), container, True
        for name, unit in (self.units or {}).items():
            if cgroup := unit_cgroup(name, unit):
                yield cgroup, unit, not name.endswith(".slice")


def container_cgroup(container: Container) -> str:
    if not container.running:
        return ""
    parent = cgroups.slice_cgroup(container.cgroup_parent or cgroups.DEFAULT_SLICE)
    return container.cgroup or f"{parent}/docker-{container.id}.scope"


def unit_cgroup(name: str, unit: Unit) -> str:
    if name.endswith(".slice"):
        return cgroups.slice_cgroup(name)
    parent = cgroups.slice_cgroup(unit.slice or cgroups.DEFAULT_SLICE)
    return unit.cgroup or (f"{parent}/{name}" if unit.active_state == "active" else "")


def _terse(container: Container) -> Container:
    implied = replace(container, cgroup="")
    return implied if container_cgroup(implied) == container.cgroup else container


def load_recording(path: str) -> Recording:
    fix = "mend it, or make one with `hosttune snapshot -o FILE`"
    try:
        return _parse(read_json(path, LARGEST_BYTES))
    except OSError as error:
        problem = Problem(f"the recording cannot be read ({error.strerror})", fix, Place(path))
    except json.JSONDecodeError as error:
        place = Place(path, error.lineno, error.colno)
        problem = Problem(f"the recording is not JSON ({error.msg})", fix, place)
    except ValueError as error:
        problem = Problem(f"{path} is not a recording: {error}", fix)
    raise Refused([problem])


def save_recording(path: str, recording: Recording) -> None:
    try:
        if os.path.isfile(path):
            mode = stat.S_IMODE(os.stat(path).st_mode)
            replace_file(os.path.realpath(path), recording.dump(), mode)
        else:
            with open(path, "wb") as file:
                file.write(recording.dump())
    except OSError as error:
        raise Incomplete(f"{path} cannot be written: {error.strerror}") from None


def _parse(data: object) -> Recording:
    document = expect(data, dict, "it")
    if document.get("version") != VERSION:
        raise ValueError(f"its version is not {VERSION}")
    for name in document.keys() - {"version", "files", "containers", "units", "gpus"}:
        raise ValueError(f"it has an unknown section {quoted(name)}")
    files = expect(document.get("files"), dict, "files")
    for path, text in files.items():
        expect(text, str, quoted(path))
    limits.require_counts(document)
    limits.require_kernel_values(files)
    if not CpuSet.parse_or_empty(files.get(f"{CPU}/online")):
        raise ValueError(f"it lacks {CPU}/online")

    def section(name: str, shape: type[Shape], build: Callable[[Shape], Section]) -> Section | None:
        return build(expect(document[name], shape, name)) if name in document else None

    recording = Recording(
        files=files,
        containers=section("containers", list, lambda items: [*map(_container, items)]),
        units=section("units", dict, lambda units: dict(map(_unit, units.items()))),
        gpus=section("gpus", list, lambda items: [_card(*item) for item in enumerate(items)]),
    )
    containers = recording.containers or ()
    limits.require_unique("containers", "name", (container.name for container in containers))
    limits.require_unique("containers", "id", (container.id for container in containers))
    limits.require_unique("GPUs", "uuid", (card.uuid for card in recording.gpus or () if card.uuid))
    limits.require_paths([*files, *(cgroup for cgroup, _, _ in recording.cgroups())])
    return recording


def _unit(item: tuple[str, object]) -> tuple[str, Unit]:
    name, unit = item[0], from_json(Unit, item[1], typed_by_hand=True)
    limits.require_unit_names(name, unit.id, unit.slice)
    return name, unit


def _container(data: object) -> Container:
    container = from_json(Container, data, typed_by_hand=True)
    limits.require_unit_names(container.cgroup_parent)
    if not container.name:
        raise ValueError("a container has no name")
    return replace(container, id=container.id or hashlib.sha256(ascii(data).encode()).hexdigest())


def _card(number: int, data: object) -> Card:
    card = replace(from_json(Card, data, typed_by_hand=True), number=number)
    if not card.uuid and not card.error:
        raise ValueError(f"GPU {number} has no uuid")
    if card.vendor != NVIDIA or card.is_asleep:
        raise ValueError(f"GPU {number} is not as NVIDIA's driver gives it; others go in `files`")
    return card
