"""Recorded containers, units, threads and GPUs."""

import errno
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hosttune.config.values import is_guests_scope
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, KernelRefusal
from hosttune.machine import cgroups, limits, meminfo
from hosttune.machine.container_gpus import NO_CARD
from hosttune.machine.own_files import PROPERTIES, OwnFiles, runtime_drop_in, runtime_drop_ins
from hosttune.machine.ports import (
    CPUS,
    MAX_CLOCK,
    MEMORY_LIMIT,
    PERSISTENCE,
    POWER_LIMIT,
    UNLIMITED,
    Container,
    NoGpuDriver,
    Unit,
)
from hosttune.machine.processes import cgroup_of
from hosttune.machine.recorded.files import RecordedFiles
from hosttune.machine.recorded.format import container_cgroup, unit_cgroup
from hosttune.machine.sysfs import CPU, read_list
from hosttune.machine.unit_sources import UnitSources, in_force, values_of
from hosttune.topology import Card


class RecordedContainers:
    scope_prefix = "docker-"

    def __init__(self, files: RecordedFiles, containers: Sequence[Container] | None) -> None:
        self.files = files
        self.by_id = None if containers is None else {item.id: item for item in containers}

    def begin_pass(self) -> None:
        """A recorded Docker never hangs."""

    def list(self, ids: Collection[str] | None = None) -> Sequence[Container]:
        return [item for item in self._all().values() if ids is None or item.id in ids]

    def inspect(self, container_id: str) -> Container | None:
        container = self._all().get(container_id)
        if container and {*container.gpus} & {*NO_CARD}:  # as earlier releases recorded "no GPU"
            container = replace(container, gpus=(), legacy_gpu=False)
        return replace(container, cgroup=container_cgroup(container)) if container else None

    def pin(self, container_id: str, setting: str, value: CpuSet) -> None:
        if not value:
            return  # to Docker, an empty value means "unchanged"
        fields: dict[str, Any] = {setting: value}
        container = self._all()[container_id] = replace(self._all()[container_id], **fields)
        if cgroup := container_cgroup(container):
            self.files.set_cpuset(cgroup, setting, value)
            # The runtime hands the value to systemd, in place of any that the scope was given.
            drop_in = runtime_drop_ins(cgroup.rpartition("/")[2], setting)[1]
            if drop_in in self.files.texts:
                self.files.remove_tree(drop_in)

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
    def __init__(
        self, files: RecordedFiles, units: Mapping[str, Unit] | None, containers: RecordedContainers
    ) -> None:
        self.files, self.containers = files, containers
        self.by_name = None if units is None else dict(units)

    @property
    def available(self) -> bool:
        return self.by_name is not None

    def list(self, with_scopes: bool = False) -> Sequence[str]:
        types = (".service", ".slice", ".scope") if with_scopes else (".service", ".slice")
        return [name for name in self._all() if name.endswith(types)]

    def show(self, names: Sequence[str]) -> Mapping[str, Unit]:
        return {name: self._unit(name) for name in names}

    def pin(self, name: str, setting: str, value: CpuSet) -> None:
        if is_guests_scope(name) and (cgroup := self._guests_scopes().get(name)):
            text = runtime_drop_in(
                name, setting, f"\n{PROPERTIES[setting]}={value}" if value else ""
            )
            self.files.put(runtime_drop_ins(name, setting)[1], text)
            self._realize(cgroup, setting, value)
            return
        if self._unit(name).load_state != "loaded":
            raise Incomplete(f"Unit {name} not found.")
        self._write_drop_in(name, setting, f"\n{PROPERTIES[setting]}={value}" if value else "")
        self._store(name, setting, value)

    def _store(self, name: str, setting: str, value: CpuSet) -> None:
        unit = self._unit(name)
        fields: dict[str, Any] = {setting: value}
        stored = self._all().get(name, Unit(active_state=unit.active_state))
        self._all()[name] = replace(stored, **fields)
        if cgroup := unit_cgroup(name, unit):
            self._realize(cgroup, setting, value)

    def _realize(self, cgroup: str, setting: str, value: CpuSet) -> None:
        """Before Linux 7.0, a cgroup with processes cannot go back to an empty request."""
        files = self.files
        if value or cgroups.lets_cpusets_empty(files) or not cgroups.populated(files, cgroup):
            files.set_cpuset(cgroup, setting, value)

    def _guests_scopes(self) -> dict[str, str]:
        """The cgroups of the containers and VMs that are units, by name."""
        parts = (cgroup.rpartition("/") for cgroup in cgroups.subtree(self.files, ""))
        return {
            name: f"{parent}/{name}"
            for parent, _, name in parts
            if is_guests_scope(name) and (not parent or parent.endswith(".slice"))
        }

    def limit_memory(self, name: str, sizes: Mapping[str, int]) -> None:
        scope = self._guests_scopes().get(name) if is_guests_scope(name) else None
        for setting, size in sizes.items():
            if scope:
                text = runtime_drop_in(name, setting, limits.for_systemd(size))
                self.files.put(runtime_drop_ins(name, setting)[1], text)
            else:
                self._write_drop_in(name, setting, limits.for_systemd(size))
                self._change(
                    name, **{setting: size % UNLIMITED if setting == MEMORY_LIMIT else size}
                )
            self._put_limit(scope or unit_cgroup(name, self._unit(name)), setting, size)

    def limit_disks(self, name: str, setting: str, rates: Mapping[str, int]) -> None:
        unit = self._unit(name)
        self._write_drop_in(name, setting, "")
        stored = {each: limits.stored_rates(unit, each) for each in limits.DIRECTIONS}
        stored[setting] |= rates
        lines = (
            limits.disk_line(each, disk, rate)
            for each, by_disk in stored.items()
            for disk, rate in by_disk.items()
            if rate != UNLIMITED
        )
        self._change(name, disk_limits=tuple(lines))
        for disk, rate in rates.items():
            self._put_limit(unit_cgroup(name, unit), setting, rate, disk)

    def _change(self, name: str, **fields: Any) -> None:
        stored = self._all().get(name, Unit(active_state=self._unit(name).active_state))
        self._all()[name] = replace(stored, **fields)

    def _put_limit(self, cgroup: str, setting: str, value: int, disk: str = "") -> None:
        if cgroup:
            self.files.set_limit(
                limits.path(cgroup, setting), limits.for_kernel(setting, value, disk)
            )

    def drop_override(self, name: str, setting: str) -> None:
        for path in runtime_drop_ins(name, setting):
            if path in self.files.texts:
                self.files.remove_tree(path)

    def with_own_pins(self) -> Sequence[str]:
        return [name for name, unit in self._all().items() if unit.affinity or unit.numa_mask]

    def reload(self) -> None:
        """What `systemctl daemon-reload` does to the pins of guests, and of units with a file."""
        sources = UnitSources(self.files)
        for name in filter(sources.fragment, [*self._all()]):
            lines = in_force(sources.directives(name))
            for setting in cgroups.FILES:
                values = values_of(PROPERTIES[setting], lines)
                self._store(name, setting, CpuSet.parse_or_empty(" ".join(values)))
        containers = {container_cgroup(c): c for c in (self.containers.by_id or {}).values()}
        total = meminfo.total_bytes(self.files)
        for name, cgroup in self._guests_scopes().items():
            for setting in cgroups.FILES:
                stored = getattr(containers.get(cgroup), setting, EMPTY)
                override = OwnFiles(self.files).override(name, setting)
                self._realize(cgroup, setting, stored if override is None else override)
            for setting in limits.SIZES:
                size = OwnFiles(self.files).stored_size(name, setting, total)
                self._put_limit(cgroup, setting, size)

    def _write_drop_in(self, name: str, setting: str, value: str) -> None:
        """A unit that was recorded without its file has only the stored values."""
        unit = self._unit(name).id
        if UnitSources(self.files).fragment(unit):
            text = runtime_drop_in(unit, setting, value)
            self.files.put(runtime_drop_ins(unit, setting)[0], text)

    def _unit(self, name: str) -> Unit:
        # A slice loads without a file.
        load_state = "loaded" if name.endswith(".slice") else "not-found"
        unit = self._all().get(name, Unit(load_state=load_state, active_state="inactive"))
        cgroup = unit_cgroup(name, unit)
        if cgroup and cgroups.populated(self.files, cgroup):
            unit = replace(unit, active_state="active")
        is_up = unit.active_state not in ("inactive", "failed")
        return replace(unit, id=unit.id or name, cgroup=cgroup if is_up else "")

    def _all(self) -> dict[str, Unit]:
        if self.by_name is None:
            raise Incomplete("systemd is not running: the recording has no units section")
        return self.by_name


class RecordedTasks:
    def __init__(self, files: RecordedFiles) -> None:
        self.files = files

    def set_affinity(self, thread: int, cpus: CpuSet) -> None:
        if cgroup := cgroup_of(self.files, thread).rstrip("/"):
            cpus &= cgroups.effective(self.files, cgroup, CPUS)
        if not cpus & read_list(self.files, f"{CPU}/online"):
            raise KernelRefusal("setting its affinity: Invalid argument", errno.EINVAL)
        self.files.put_affinity(thread, cpus)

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
                if changed := _card_after(cards[number], setting, value):
                    cards[number] = changed
                else:
                    errors[number] = "NVML error 2 (Invalid Argument)"
        return errors

    def _all(self) -> list[Card]:
        if self.cards is None:
            raise NoGpuDriver("GPUs cannot be reached: the recording has no NVIDIA driver")
        return self.cards


def _card_after(card: Card, setting: str, value: int) -> Card | None:
    """None where the driver would refuse the value."""
    if setting == PERSISTENCE:
        return replace(card, persistence=bool(value))
    if setting == POWER_LIMIT and card.min_limit <= value <= card.max_limit:
        return replace(card, power_limit=value)
    if setting == MAX_CLOCK and not value:
        return replace(card, clock_lock=0)
    if setting == MAX_CLOCK and card.lowest_clock <= value <= (card.highest_clock or value):
        return replace(card, clock=min(card.clock, value), clock_lock=value)
    return None
