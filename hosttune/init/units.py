"""Services and slices that are pinned by hand join the lane that has their pin."""

from hosttune.init.draft import DraftLane
from hosttune.init.host import Host
from hosttune.init.lane_finder import LaneFinder
from hosttune.init.tenants import FoundUnit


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
