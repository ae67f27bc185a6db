"""Puts tenants into the lanes that have their pins, where the slices above them allow it."""

from hosttune.advice.init.draft import PROTECTED, Draft, DraftLane
from hosttune.advice.init.host import Host
from hosttune.advice.init.tenants import Found, FoundUnit
from hosttune.config.model import slice_name
from hosttune.errors import listed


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
        """Whether every slice above the tenant allows the lane's CPUs. If not, it warns."""
        for parent, allowed in found.parents.items():
            if allowed and not lane.cpus <= allowed:
                self.draft.tenant_warnings.append(
                    f"{found.subject} is left out of lane {lane.name}: {parent} allows it only "
                    f"CPUs {allowed}. Widen that slice, or start it in its lane's slice."
                )
                return False
        return True


def place_units(finder: LaneFinder, host: Host) -> None:
    """Call this after placing the containers, since those of another lane keep a slice out."""
    lanes = [(unit, finder.lane_of_pin(unit)) for unit in host.units]
    for unit, lane in lanes:
        if lane:
            finder.record_member(unit, lane)
    for unit, lane in lanes:
        if not lane:
            finder.point_out_stray_pin(unit)
        elif finder.parents_allow(unit, lane) and _holds_only_its_own(finder, unit, lane):
            lane.units[unit.name] = "has CPUAffinity= now" if unit.affinity else "pinned here now"
            if unit.affinity:
                finder.draft.tenant_warnings.append(
                    f"{unit.subject} has CPUAffinity={unit.affinity}, which keeps narrowing it "
                    f"when lane {lane.name} moves. Apply this file, then remove that directive and "
                    f"restart the service. `systemctl cat {unit.name}` shows where it is set."
                )


def _holds_only_its_own(finder: LaneFinder, unit: FoundUnit, lane: DraftLane) -> bool:
    """Whether the unit holds no tenant of another lane. If it holds one, this adds a warning."""
    for other, tenant in finder.lanes_inside.get(unit.name, {}).items():
        if other is not lane:
            finder.draft.tenant_warnings.append(
                f"{unit.subject} is left out of lane {lane.name}, and keeps its pin: it holds "
                f"{tenant}, which belongs in lane {other.name}. Start that in its lane's slice, "
                f"then add {unit.name} to `units`."
            )
            return False
    return True


def propose_services(finder: LaneFinder, host: Host) -> None:
    """Offers each unpinned service to the lane of its role, or else to `protected`."""
    for service in host.unpinned_services:
        preferred = finder.named(service.role.lane if service.role else PROTECTED)
        for lane in filter(None, [preferred, *finder.draft.lanes]):
            if all(lane.cpus <= allowed for allowed in service.parents.values() if allowed):
                lane.proposed_units.append(service.name)
                break
