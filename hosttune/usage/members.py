"""Which lane each cgroup counts for, as the daemon's passes have found it."""

import posixpath
from collections.abc import Collection, Iterable

from hosttune.change import Tenant
from hosttune.context import Context
from hosttune.layout.model import Layout
from hosttune.ledger import Key
from hosttune.machine.cgroups import ancestors
from hosttune.tenants.globs import lanes_of_unit
from hosttune.tenants.matching import Matcher


class LaneMembers:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._tenants: dict[Key, Tenant] = {}
        self._ran: dict[str, str] = {}  # lanes by cgroup, of all that ran since the last sample

    def follow(self, context: Context, kinds: Collection[str], tenants: Iterable[Tenant]) -> None:
        self.layout = context.layout
        if context.container_ids is None:  # The pass saw every tenant of these kinds.
            self._tenants = {key: t for key, t in self._tenants.items() if key.kind not in kinds}
        for tenant in tenants:
            self._tenants[tenant.key] = tenant
            if tenant.running:
                self._ran[tenant.cgroup] = tenant.lane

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

    def take_ended(self, alive: Collection[str]) -> dict[str, str]:
        """The lanes, by cgroup, of the tenants that have ended since this was last asked."""
        ended = {cgroup: lane for cgroup, lane in self._ran.items() if cgroup not in alive}
        self._ran = {cgroup: lane for cgroup, lane in self.claims().items() if cgroup in alive}
        return ended
