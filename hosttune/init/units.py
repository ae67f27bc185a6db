"""Services and slices that are pinned by hand join the lane that has their pin."""

from hosttune.init.draft import DraftLane
from hosttune.init.host import Host
from hosttune.init.seating import Seating
from hosttune.init.tenants import FoundUnit


def place_units(seating: Seating, host: Host) -> None:
    """The containers must be placed first, since they can keep a slice out."""
    lanes = [(unit, seating.lane_of_pin(unit)) for unit in host.units]
    for unit, lane in lanes:
        if lane:
            seating.note(unit, lane)
    for unit, lane in lanes:
        if not lane:
            seating.point_out_stray_pin(unit)
        elif seating.parents_allow(unit, lane) and _holds_only_its_own(seating, unit, lane):
            lane.units[unit.name] = "has CPUAffinity= now" if unit.affinity else "pinned here now"
            if unit.affinity:
                seating.draft.tenant_warnings.append(
                    f"{unit.subject} has CPUAffinity={unit.affinity}, which keeps narrowing it "
                    f"when lane {lane.name} moves. Apply this file, then remove that directive and "
                    f"restart the service. `systemctl cat {unit.name}` shows where it is set."
                )


def _holds_only_its_own(seating: Seating, unit: FoundUnit, lane: DraftLane) -> bool:
    """Where it would hold a tenant of another lane, that is pointed out."""
    for other, tenant in seating.inside.get(unit.name, {}).items():
        if other is not lane:
            seating.draft.tenant_warnings.append(
                f"{unit.subject} is left out of lane {lane.name}, and keeps its pin: it holds "
                f"{tenant}, which belongs in lane {other.name}. Start that in its lane's slice, "
                f"then add {unit.name} to `units`."
            )
            return False
    return True
