"""Finds the tenant's name, the lane and the GPUs of each cgroup that was measured."""

import posixpath
from collections.abc import Iterable, Sequence
from contextlib import suppress

from hosttune.advice.measure.loads import short_jobs
from hosttune.advice.measure.model import CONTAINER, UNIT, Owner
from hosttune.errors import Incomplete
from hosttune.layout.model import Layout
from hosttune.machine import container_gpus, counters, libvirt, pci
from hosttune.machine.cgroups import ancestors
from hosttune.machine.instruments import GpuUsage
from hosttune.machine.ports import Container, Machine
from hosttune.machine.processes import cgroup_of
from hosttune.tenants.globs import lanes_of_unit, lanes_of_vm
from hosttune.tenants.matching import Matcher


class Owners:
    def __init__(self, machine: Machine, layout: Layout) -> None:
        self.machine, self.layout = machine, layout
        self.failures: list[str] = []
        self._containers: dict[str, Container | None] = {}
        self._lane_of_unit = {unit: lane.name for lane in layout.lanes for unit in lane.units}
        self._matcher = Matcher(layout)
        self._cards: dict[int, str] = {}
        self._cards_of_pid: dict[int, set[int]] = {}
        self._cards_of_cgroup: dict[str, set[int]] = {}
        if self._lane_of_unit and machine.units.available:
            # Without systemd's answer, only a unit that the config names by an alias loses its
            # lane.
            with suppress(Incomplete):
                for name, unit in machine.units.show([*self._lane_of_unit]).items():
                    self._lane_of_unit.setdefault(unit.id, self._lane_of_unit[name])

    def identify_containers(self, cgroups: Iterable[str]) -> None:
        """Asks Docker about new containers now, since they may be gone by the end."""
        found = filter(None, map(counters.container_of, cgroups))
        new = [
            id_
            for prefix, id_ in found
            if id_ not in self._containers and prefix == self.machine.containers.scope_prefix
        ]
        self._containers.update(dict.fromkeys(new))
        if not new or self.failures:
            return
        docker = self.machine.containers
        try:
            for listed in docker.list(new if len(new) <= 20 else None):
                is_unnamed = self._matcher.needs_inspection(listed.image)
                whole = docker.inspect(listed.id) if is_unnamed else None
                self._containers[listed.id] = whole or listed
        except Incomplete as error:
            self.failures.append(f"containers are shown by id, and no rule places them: {error}")

    def note_gpu_users(self, cards: Sequence[GpuUsage]) -> None:
        for card in cards:
            self._cards[card.number] = card.uuid or self._cards.get(card.number, "")
            for pid in card.pids:
                self._cards_of_pid.setdefault(pid, set()).add(card.number)
                cgroup = cgroup_of(self.machine.files, pid)
                for group in (cgroup, *ancestors(cgroup)):
                    self._cards_of_cgroup.setdefault(group, set()).add(card.number)

    def owner(self, cgroup: str) -> Owner:
        name, folder = posixpath.basename(cgroup), posixpath.dirname(cgroup)
        if container := self.container(cgroup):
            lanes = self._matcher.lanes_of(
                container.name, container.image, container.labels, folder
            )
            lane = lanes[0].name if len(lanes) == 1 else self._lane_by_unit(cgroup)
            return Owner(container.name, CONTAINER, lane)
        is_folder = counters.is_folder(cgroup)
        home = self._matcher.lane_by_parent(cgroup if is_folder else folder)
        lane = home.name if home else self._lane_by_unit(cgroup)
        if is_folder:
            return short_jobs(cgroup, lane)
        if scope := counters.container_of(cgroup):
            return Owner(scope[1][:12], CONTAINER, lane)
        if "machine-qemu" in name and not home:
            domains = (d for d in libvirt.running_domains(self.machine.files) if d.cgroup == cgroup)
            lanes = [ln for domain in domains for ln in lanes_of_vm(domain.name, self.layout.lanes)]
            lane = lanes[0].name if len(lanes) == 1 else lane
        return Owner(name, UNIT, lane)

    def _lane_by_unit(self, cgroup: str) -> str | None:
        """The lane of the nearest unit that the config names, from this cgroup up."""
        for name in map(posixpath.basename, (cgroup, *ancestors(cgroup))):
            if name not in self._lane_of_unit:
                lanes = lanes_of_unit(name, self.layout.lanes)
                self._lane_of_unit[name] = lanes[0].name if len(lanes) == 1 else ""
            if lane := self._lane_of_unit[name]:
                return lane
        return None

    def container(self, cgroup: str) -> Container | None:
        scope = counters.container_of(cgroup)
        return self._containers.get(scope[1]) if scope else None

    def gpus_in_use(self, cgroup: str, pid: int = 0) -> tuple[int, ...]:
        """The GPUs on which the driver has seen this process, or else any process of the cgroup."""
        cards = self._cards_of_pid.get(pid) or self._cards_of_cgroup.get(cgroup) or set()
        return tuple(sorted(cards))

    def gpus(self, cgroup: str, pid: int = 0) -> tuple[int, ...]:
        """The GPUs that the tenant was seen to use, or else those that its container was given."""
        in_use, container = self.gpus_in_use(cgroup, pid), self.container(cgroup)
        if in_use or not container or not self._cards or self.failures:
            return in_use
        try:
            container = self.machine.containers.inspect(container.id) or container
        except Incomplete as error:
            self.failures.append(f"the GPUs of container {container.name} are unknown: {error}")
            return ()
        files, given = self.machine.files, {*container.gpus} & {"all"}
        index_at = {address: str(n) for n, address in enumerate(pci.nvidia_cards(files))}
        given |= {
            index_at.get(at or "", name) for name, at in container_gpus.addresses(files, container)
        }
        # `all` and an index are NVIDIA's. Another vendor's card has its PCI address for a UUID.
        names = {n: {u} if ":" in u else {"all", str(n), u} for n, u in self._cards.items()}
        return tuple(n for n in sorted(names) if given & names[n])
