"""Recorded containers, units, threads and GPUs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.machine import cgroups
from hosttune.machine.container_gpus import NO_CARD
from hosttune.machine.ports import PERSISTENCE, Container, NoGpuDriver, Unit
from hosttune.machine.recorded.files import RecordedFiles
from hosttune.machine.recorded.format import container_cgroup, unit_cgroup
from hosttune.topology import Card


class RecordedContainers:
    scope_prefix = "docker-"

    def __init__(self, files: RecordedFiles, containers: Sequence[Container] | None) -> None:
        self.files = files
        self.by_id = None if containers is None else {item.id: item for item in containers}

    def begin_pass(self) -> None:
        """A recorded engine never hangs."""

    def list(self, ids: Collection[str] | None = None) -> Sequence[Container]:
        return [item for item in self._all().values() if ids is None or item.id in ids]

    def inspect(self, container_id: str) -> Container | None:
        container = self._all().get(container_id)
        if container and {*container.gpus} & {*NO_CARD}:  # as earlier releases recorded "no GPU"
            container = container._replace(gpus=(), legacy_gpu=False)
        return container._replace(cgroup=container_cgroup(container)) if container else None

    def pin(self, container_id: str, setting: str, value: CpuSet) -> None:
        if not value:
            return  # to Docker, an empty value means "unchanged"
        fields: dict[str, Any] = {setting: value}
        container = self._all()[container_id] = self._all()[container_id]._replace(**fields)
        if cgroup := container_cgroup(container):
            self.files.put(cgroups.request_path(cgroup, setting), f"{value}\n")

    def cgroup_driver(self) -> str:
        cgroup = next(filter(None, map(container_cgroup, self._all().values())), "")
        return cgroup and ("systemd" if ".scope" in cgroup else "cgroupfs")

    def events(self) -> Iterator[str]:
        raise Incomplete("a recording has no events")

    def _all(self) -> dict[str, Container]:
        if self.by_id is None:
            raise Incomplete("Docker is not running: the recording has no containers section")
        return self.by_id


class RecordedUnits:
    def __init__(self, files: RecordedFiles, units: Mapping[str, Unit] | None) -> None:
        self.files = files
        self.by_name = None if units is None else dict(units)

    @property
    def available(self) -> bool:
        return self.by_name is not None

    def list(self, with_scopes: bool = False) -> Sequence[str]:
        types = (".service", ".slice", *[".scope"] * with_scopes)
        return [name for name in self._all() if name.endswith(types)]

    def show(self, names: Sequence[str]) -> Mapping[str, Unit]:
        return {name: self._unit(name) for name in names}

    def pin(self, name: str, setting: str, value: CpuSet) -> None:
        unit = self._unit(name)
        if unit.load_state != "loaded":
            raise Incomplete(f"Unit {name} not found.")
        fields: dict[str, Any] = {setting: value}
        stored = self._all().get(name, Unit(active_state=unit.active_state))
        self._all()[name] = stored._replace(**fields)
        cgroup = unit_cgroup(name, unit)
        # The kernel does not let a cgroup with processes go back to an empty request.
        if cgroup and (value or not cgroups.populated(self.files, cgroup)):
            self.files.put(cgroups.request_path(cgroup, setting), f"{value}\n")

    def limit_memory(self, name: str, size: int) -> None:
        unit = self._unit(name)
        stored = self._all().get(name, Unit(active_state=unit.active_state))
        self._all()[name] = stored._replace(memory_max=size)
        path = f"{cgroups.ROOT}{unit_cgroup(name, unit)}/memory.max"
        if self.files.read(path) is not None:
            self.files.put(path, f"{size or 'max'}\n")

    def _unit(self, name: str) -> Unit:
        # A slice loads without a file.
        load_state = "loaded" if name.endswith(".slice") else "not-found"
        unit = self._all().get(name, Unit(load_state=load_state, active_state="inactive"))
        cgroup = unit_cgroup(name, unit)
        if cgroup and cgroups.populated(self.files, cgroup):
            unit = unit._replace(active_state="active")
        is_up = unit.active_state not in ("inactive", "failed")
        return unit._replace(id=unit.id or name, cgroup=cgroup if is_up else "")

    def _all(self) -> dict[str, Unit]:
        if self.by_name is None:
            raise Incomplete("systemd is not running: the recording has no units section")
        return self.by_name


class RecordedTasks:
    def __init__(self, files: RecordedFiles) -> None:
        self.files = files

    def set_affinity(self, thread: int, cpus: CpuSet) -> None:
        self.files.put(f"/proc/{thread}/status", f"Cpus_allowed_list:\t{cpus}\n")

    def ask(self, socket_path: str, message: str) -> str:
        raise Incomplete(f"{socket_path} cannot be reached from a recording")

    def watch_births(self, cgroups: Collection[str], on_birth: Callable[[], None]) -> None:
        """Nothing is born in a recording."""


class RecordedGpus:
    def __init__(self, cards: Sequence[Card] | None) -> None:
        self.cards = None if cards is None else [*cards]

    def read(
        self, numbers: Collection[int] | None = None, with_memory: bool = False
    ) -> Sequence[Card]:
        return [card for card in self._all() if numbers is None or card.number in numbers]

    def write(self, settings: Mapping[int, Sequence[tuple[str, int]]]) -> Mapping[int, str]:
        cards, errors = self._all(), {}
        for number, values in settings.items():
            for setting, value in values:
                card = cards[number]
                if setting == PERSISTENCE:
                    cards[number] = card._replace(persistence=bool(value))
                elif card.min_limit <= value <= card.max_limit:
                    cards[number] = card._replace(power_limit=value)
                else:
                    errors[number] = "NVML error 2 (Invalid Argument)"
        return errors

    def _all(self) -> list[Card]:
        if self.cards is None:
            raise NoGpuDriver("GPUs cannot be reached: the recording has no NVIDIA driver")
        return self.cards
