"""Finds the lane that has a tenant's pin, and checks that the slices above the tenant allow it."""

from hosttune.config.model import slice_name
from hosttune.errors import listed
from hosttune.init.draft import Draft, DraftLane
from hosttune.init.tenants import Found


class LaneFinder:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._by_slice = {slice_name(lane.name): lane for lane in draft.lanes}
        self._by_cpus = {lane.cpus: lane for lane in draft.lanes}
        self._by_cpu = {cpu: lane for lane in draft.lanes for cpu in lane.cpus}
        # For each slice, this holds the lanes that its members belong in, with one member of each
        # as an example for warnings.
        self.lanes_inside: dict[str, dict[DraftLane, str]] = {}

    def named(self, name: str) -> DraftLane | None:
        return self._by_slice.get(slice_name(name))

    def lane_of_pin(self, found: Found) -> DraftLane | None:
        return self._by_cpus.get(found.pin)

    def point_out_stray_pin(self, found: Found) -> None:
        names = [*dict.fromkeys(self._by_cpu[c].name for c in found.pin if c in self._by_cpu)]
        where = f"overlap lane {listed(names)} without matching" if names else "are in no lane"
        self.draft.tenant_warnings.append(
            f"{found.subject} is pinned to CPUs {found.pin}, which {where}. It is left out, and "
            "keeps its pin until you add it to a lane."
        )

    def record_member(self, found: Found, lane: DraftLane) -> None:
        for parent in found.parents:
            self.lanes_inside.setdefault(parent, {}).setdefault(lane, found.name)

    def parents_allow(self, found: Found, lane: DraftLane) -> bool:
        """Whether every slice above the tenant allows the lane's CPUs.

        If not, it adds a warning.
        """
        for parent, allowed in found.parents.items():
            if allowed and not lane.cpus <= allowed:
                self.draft.tenant_warnings.append(
                    f"{found.subject} is left out of lane {lane.name}: {parent} allows it only "
                    f"CPUs {allowed}. Widen that slice, or start it in its lane's slice."
                )
                return False
        return True
