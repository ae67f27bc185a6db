"""What the shield must know of the container engine: whose a scope is, and what Docker needs."""

import math
from collections.abc import Iterable, Iterator

from hosttune.change import Plan, Remark
from hosttune.control import Context
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import SHIELD
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups, counters
from hosttune.machine.docker_packagings import SNAP, USUAL
from hosttune.machine.if_present import has_docker
from hosttune.machine.ports import Container, Machine
from hosttune.machine.side_by_side import side_by_side
from hosttune.tenants.containers import Containers
from hosttune.tenants.source import Claim

# Its entry holds the largest `--cpus` of any container, and that container's name.
QUOTA = Key(SHIELD, "cpu_quota", "largest")
# `compose down` removes a container, and the `up` that follows must not be refused.
QUOTA_MEMORY_SECONDS = 86400
DOCKER_CGROUPS = [f"/{cgroups.DEFAULT_SLICE}/{each.service}" for each in (USUAL, SNAP)]


class Engine:
    def __init__(self, machine: Machine, context: Context, open_cpus: CpuSet) -> None:
        self.machine, self.context, self.open = machine, context, open_cpus
        self.source = Containers.shared(machine, context)
        self.containers: dict[str, Container | None] = {
            found[0].id: found[0] for found in self.source.found.values()
        }
        self.tenant_ids = {found[0].id for found in self.source.found.values() if found[2]}
        self.is_up, self.quota = not self.source.has_failed, None
        self.is_listed = False
        if open_cpus:
            if not self.source.is_in_use:
                machine.containers.begin_pass()
            self._read_all()
            self.quota = self._largest_quota()

    def _read_all(self) -> None:
        ids = self.context.container_ids
        if ids is None and self.is_up:
            try:
                port = self.machine.containers
                listing = self.source.listed if self.source.is_in_use else port.list()
                ids, self.is_listed = frozenset(item.id for item in listing), True
            except Incomplete:
                self.is_up = False
        self._inspect(ids or ())

    def _inspect(self, ids: Iterable[str]) -> None:
        new = [id_ for id_ in ids if id_ not in self.containers] if self.is_up else []
        matcher = self.source.matcher
        for id_, found in zip(new, side_by_side(self.machine.containers.inspect, new), strict=True):
            if isinstance(found, Incomplete):
                self.is_listed = False
                continue
            self.containers[id_] = found and found._replace(labels={})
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
        listed = (item for item in self.source.listed if item.id == container_id)
        container = self.containers.get(container_id) or next(listed, None)
        return container.name if container else ""

    def _largest_quota(self) -> Entry | None:
        """None on a host without Docker. An entry without `found` means that it is not known."""
        if self.machine.containers.scope_prefix != "docker-":
            return None
        before, now = self.context.ledger.entries.get(QUOTA), self.context.now
        if not before and not self.is_listed:
            return (
                Entry() if self.context.container_ids is None and has_docker(self.machine) else None
            )
        quotas = {c.name: math.ceil(c.cpu_quota) for c in self.containers.values() if c}
        name = max(quotas, key=quotas.__getitem__, default="")
        seen = Entry(found=str(min(quotas.get(name, 0), 8192)), identity=name)
        if not before or _cpus(seen) >= _cpus(before):
            return seen if self.is_listed or (before and before.found and quotas) else before
        if not self.is_listed:
            return before
        gone_since = before.gone_since or now
        is_over = before.identity in quotas or now - gone_since > QUOTA_MEMORY_SECONDS
        return seen if is_over else before._replace(gone_since=gone_since)

    @property
    def spares_docker(self) -> bool:
        """dockerd refuses a container whose `--cpus` is more than dockerd itself may use."""
        return bool(self.quota and (not self.quota.found or _cpus(self.quota) > len(self.open)))

    def claims(self) -> Iterator[Claim]:
        for cgroup in DOCKER_CGROUPS if self.spares_docker else ():
            yield Claim(cgroup, "", self.context.topology.online)

    def why_spared(self) -> str:
        if not self.quota or not self.quota.found:
            return "its containers' `--cpus` cannot be read while it is stopped; start it once"
        return (
            f"it would refuse container {self.quota.identity}, whose `--cpus` is more than the "
            f"{len(self.open)} open CPUs; lower that to {len(self.open)} or less"
        )

    def complete(self, plan: Plan) -> None:
        if not self.quota:
            plan.forget.add(QUOTA)
            return
        before = self.context.ledger.entries.get(QUOTA)
        plan.keep[QUOTA] = self.quota._replace(
            noted=bool(before and before.noted and self.spares_docker)
        )
        if self.spares_docker:
            message = f"Docker's daemon may still use every CPU, because {self.why_spared()}"
            plan.note_once(QUOTA, Remark(SHIELD, message))


def _cpus(quota: Entry) -> int:
    return int(quota.found) if quota.found.isdecimal() else 0
