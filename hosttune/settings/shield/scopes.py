"""What the shield must know of the container engine: whose a scope is."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from hosttune.context import Context
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import CONTAINERS
from hosttune.machine import counters
from hosttune.machine.ports import Container
from hosttune.machine.side_by_side import side_by_side
from hosttune.tenants.claims import before_release
from hosttune.tenants.containers import Containers


class Scopes:
    def __init__(self, context: Context, open_cpus: CpuSet) -> None:
        self.machine = machine = context.machine
        self.source = before_release(context, CONTAINERS).shared(Containers)
        self.containers: dict[str, Container | None] = {
            found[0].id: found[0] for found in self.source.found.values()
        }
        self.tenant_ids = {found[0].id for found in self.source.found.values() if found[2]}
        self.is_up, self.is_listed = not self.source.has_failed, False
        self.listed = self.source.listed
        if open_cpus and not self.source.is_in_use:
            machine.containers.begin_pass()
        if open_cpus and self.is_up and context.container_ids is None:
            with suppress(Incomplete):
                self.listed = self.listed if self.source.is_in_use else machine.containers.list()
                self.is_listed = True
            self.is_up = self.is_listed

    def _inspect(self, ids: Iterable[str]) -> None:
        new = [id_ for id_ in ids if id_ not in self.containers] if self.is_up else []
        matcher = self.source.matcher
        for id_, found in zip(new, side_by_side(self.machine.containers.inspect, new), strict=True):
            if isinstance(found, Incomplete):
                continue
            self.containers[id_] = found and replace(found, labels={})
            if found and matcher.lanes_of(found.name, found.image, found.labels):
                self.tenant_ids.add(id_)

    def learn(self, new_cgroups: Iterable[str]) -> None:
        """For scopes that are new to the shield. A container may be younger than the listing."""
        listed = {item.id for item in self.source.listed if not self.source.may_match(item)}
        self._inspect(id_ for id_ in map(self._id_in, new_cgroups) if id_ and id_ not in listed)

    def _id_in(self, cgroup: str) -> str:
        """Empty unless the cgroup is that of a container of this engine."""
        scope = counters.container_of(cgroup)
        return scope[1] if scope and scope[0] == self.machine.containers.scope_prefix else ""

    def may_be_tenant(self, cgroup: str) -> bool:
        """Production must never be pushed off its lane just because the engine gave no answer."""
        id_ = self._id_in(cgroup)
        if not id_ or not self.source.matcher.has_rules:
            return False
        if id_ in self.containers:
            return id_ in self.tenant_ids
        item = next((item for item in self.source.listed if item.id == id_), None)
        return not item or self.source.may_match(item)

    def name_of(self, container_id: str) -> str:
        listed = (item for item in self.listed if item.id == container_id)
        container = self.containers.get(container_id) or next(listed, None)
        return container.name if container else ""
