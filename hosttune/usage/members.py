"""Which lane each cgroup counts for, as the daemon's passes have found it."""

import posixpath
from collections.abc import Collection, Iterable

from hosttune.advice.measure.loads import short_jobs
from hosttune.advice.measure.model import CONTAINER, UNIT, Owner
from hosttune.change import Tenant
from hosttune.context import Context
from hosttune.kinds import CONTAINERS
from hosttune.layout.model import Layout
from hosttune.ledger import Key
from hosttune.machine import counters
from hosttune.machine.cgroups import ancestors
from hosttune.tenants.containers import Containers
from hosttune.tenants.globs import lanes_of_unit
from hosttune.tenants.matching import Matcher


class LaneMembers:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._tenants: dict[Key, Tenant] = {}
        self._ran: dict[str, Owner] = {}  # by cgroup, all that ran since the last sample
        self._container_names: dict[str, str] = {}  # by id, also of those in no lane

    def follow(self, context: Context, kinds: Collection[str], tenants: Iterable[Tenant]) -> None:
        self.layout = context.layout
        if context.container_ids is None:  # The pass saw every tenant of these kinds.
            self._tenants = {key: t for key, t in self._tenants.items() if key.kind not in kinds}
        for tenant in tenants:
            self._tenants[tenant.key] = tenant
            if tenant.running:
                self._ran[tenant.cgroup] = _owner(tenant)
        # Only what the pass has listed, so that a sample never waits for Docker.
        listed = context.readings[Containers].listed if Containers in context.readings else ()
        if listed and context.container_ids is None:
            self._container_names = {}
        self._container_names |= {container.id: container.name for container in listed}

    def claims(self) -> dict[str, str]:
        """The lane of the cgroup of each tenant that was last seen running."""
        return {t.cgroup: t.lane for t in self._tenants.values() if t.running}

    def lanes_of(self, cgroups: Iterable[str]) -> dict[str, str]:
        """Parents must come before their children. A cgroup in no lane is left out."""
        claims, matcher = self.claims(), Matcher(self.layout)
        names = {lane.name for lane in self.layout.lanes}
        lanes: dict[str, str] = {}
        for cgroup in cgroups:
            inherited = next((lanes[above] for above in ancestors(cgroup) if above in lanes), "")
            lane = claims.get(cgroup) or self._of_slice(cgroup, matcher) or inherited
            if lane in names:
                lanes[cgroup] = lane
        return lanes

    def _of_slice(self, cgroup: str, matcher: Matcher) -> str:
        """A pass lists no slice that also holds another lane's tenants."""
        if not cgroup.endswith(".slice"):
            return ""
        home = matcher.lane_by_parent(cgroup)
        lanes = [home] if home else lanes_of_unit(posixpath.basename(cgroup), self.layout.lanes)
        return lanes[0].name if len(lanes) == 1 else ""

    def owner(self, cgroup: str, lane: str | None) -> Owner:
        if counters.is_folder(cgroup):
            return short_jobs(cgroup, lane)
        if scope := counters.container_of(cgroup):
            name = self._ran[cgroup].name if cgroup in self._ran else scope[1][:12]
            return Owner(self._container_names.get(scope[1], name), CONTAINER, lane)
        return Owner(posixpath.basename(cgroup), UNIT, lane)

    def take_ended(self, alive: Collection[str]) -> dict[str, Owner]:
        """By cgroup, the tenants that have ended since this was last asked."""
        ended = {cgroup: owner for cgroup, owner in self._ran.items() if cgroup not in alive}
        running = (t for t in self._tenants.values() if t.running and t.cgroup in alive)
        self._ran = {tenant.cgroup: _owner(tenant) for tenant in running}
        return ended


def _owner(tenant: Tenant) -> Owner:
    if tenant.key.kind == CONTAINERS:
        return Owner(tenant.key.target, CONTAINER, tenant.lane)
    if counters.is_folder(tenant.cgroup):
        return short_jobs(tenant.cgroup, tenant.lane)
    return Owner(posixpath.basename(tenant.cgroup), UNIT, tenant.lane)
