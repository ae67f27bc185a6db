"""What the checks share. Each fact is read once, when it is first asked for."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from hosttune.advice.doctor.findings import Skipped
from hosttune.config.load import load_config
from hosttune.context import Context
from hosttune.engine.store import Store
from hosttune.errors import Incomplete
from hosttune.kinds import ALL_KINDS
from hosttune.layout.model import Lane, Layout
from hosttune.machine import cgroups
from hosttune.machine.host import Host
from hosttune.machine.ports import POWER_LIMIT, Container, Machine, Unit
from hosttune.machine.processes import Processes
from hosttune.machine.side_by_side import side_by_side
from hosttune.machine.unit_sources import UnitSources
from hosttune.passes.inputs import bare_context, in_force, inputs_now, require_placed, wanted_on
from hosttune.settings.cpufreq.clocks import clocks
from hosttune.tenants.matching import Matcher
from hosttune.tenants.units import Units


@dataclass(frozen=True)
class Listing:
    containers: list[Container]  # inspected
    unread: list[Incomplete]
    absence: str = ""  # why there is no engine to ask, where none is needed


class Exam:
    """Raises Refused for a config that is wrong, by itself or on this machine."""

    def __init__(
        self, machine: Machine, host: Host | None, config_path: str, source: bytes | None = None
    ) -> None:
        """A recording has no `host`. `source` stands in for what the file holds now."""
        self.machine, self.files, self._host = machine, machine.files, host
        self.config_path = os.path.abspath(config_path)
        self.store = Store(machine)
        self.ledger = self.store.ledger
        config = load_config(config_path, self.ledger.header.validated, source)
        inputs, context = (
            inputs_now(machine, config, self.ledger),
            bare_context(machine, self.ledger),
        )
        self._context = replace(context, layout=wanted_on(context, inputs, ALL_KINDS))
        self.config, self.topology = in_force(inputs), context.topology
        self.inputs = inputs
        self.card_keys = [card for patch in config.patches for card in patch.cards]

    @property
    def is_live(self) -> bool:
        return self._host is not None

    @property
    def host(self) -> Host:
        return self.require_host()

    def require_host(self) -> Host:
        if self._host is None:
            raise Skipped("a recording does not hold what this reads")
        return self._host

    def require_systemd(self) -> None:
        if not self.machine.units.available:
            raise Skipped("this host does not run systemd")

    def require_cpusets(self) -> None:
        if not cgroups.can_pin(self.files):
            raise Skipped("this host has no cgroup v2 cpusets")

    @property
    def context(self) -> Context:
        """As a pass would have it. Raises Unplaceable."""
        require_placed(self._context.layout)
        return self._context

    @cached_property
    def layout(self) -> Layout:
        """Each lane's `units` include those that its globs match just now."""
        layout = self.context.layout
        if not any(lane.unit_globs for lane in layout.lanes):
            return layout
        source = self.context.shared(Units)
        source.observe_once()
        lanes = (
            replace(
                lane, units=(*lane.units, *(n for n, o in source.matched.items() if o == [lane]))
            )
            for lane in layout.lanes
        )
        return replace(layout, lanes=tuple(lanes))

    @property
    def lanes(self) -> list[Lane]:
        """Those with a CPU online."""
        return [lane for lane in self.layout.lanes if lane.cpus]

    @property
    def names_containers(self) -> bool:
        return any(lane.containers or lane.other_containers for lane in self.config.lanes)

    @property
    def sets_caps(self) -> bool:
        return any(clocks(lane).max_frequency for lane in self.config.lanes)

    @property
    def sets_power_limits(self) -> bool:
        return any(card.value(POWER_LIMIT) for card in self.card_keys)

    @cached_property
    def sources(self) -> UnitSources:
        host = self.require_host()
        self.require_systemd()
        return UnitSources(host)

    @cached_property
    def processes(self) -> Processes:
        return Processes(self.files)

    @cached_property
    def named_units(self) -> Mapping[str, Unit]:
        names = [name for lane in self.layout.lanes for name in lane.units]
        return self.machine.units.show(names) if names and self.machine.units.available else {}

    @cached_property
    def engine(self) -> Listing:
        port = self.machine.containers
        try:
            listing = port.list()
        except Incomplete as error:
            if self.is_live and (self.names_containers or self._any_container_runs()):
                return Listing([], [error])
            return Listing([], [], error.problems[0].what)
        engine = Listing([], [])
        inspected = side_by_side(lambda item: port.inspect(item.id), listing)
        for item, found in zip(listing, inspected, strict=True):
            if isinstance(found, Incomplete):
                engine.unread.append(Incomplete(f"container {item.name} cannot be read: {found}"))
            elif found:
                engine.containers.append(found)
        engine.containers.sort(key=lambda container: container.name)
        return engine

    def _any_container_runs(self) -> bool:
        prefix = self.machine.containers.scope_prefix
        slices = ["system.slice", "machine.slice", *cgroups.lane_slices(self.files)]
        return any(any(cgroups.containers_in(self.files, name, prefix)) for name in slices)

    def require_engine(self) -> Iterator[Incomplete]:
        """For a check that is about containers alone. Yields what could not be read."""
        if self.engine.absence:
            raise Skipped(self.engine.absence)
        yield from self.engine.unread

    @property
    def running(self) -> list[Container]:
        return [container for container in self.engine.containers if container.cgroup]

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.layout)

    def lanes_of(self, container: Container) -> list[Lane]:
        """More than one is a conflict, which a pass reports."""
        name, image, labels = container.name, container.image, container.labels
        return self.matcher.lanes_of(name, image, labels, container.cgroup_parent)

    @cached_property
    def lane_cgroups(self) -> dict[str, Lane]:
        """The cgroups that a pass pins through systemd: the lanes' slices and their units."""
        if not self.machine.units.available:
            return {}
        found = {cgroups.slice_cgroup(name): lane for lane in self.lanes for name in lane.slices}
        found |= {self.named_units[n].cgroup: lane for lane in self.lanes for n in lane.units}
        found.pop("", None)
        return found

    def lane_around(self, cgroup: str) -> Lane | None:
        """The lane of the nearest pinned unit, from this cgroup up."""
        return next(
            filter(None, map(self.lane_cgroups.get, [cgroup, *cgroups.ancestors(cgroup)])), None
        )
