"""When a lane is short of CPU, and the edit that would help it."""

import math
from collections.abc import Sequence

from hosttune.advice.measure.model import WAITS, Edit, LaneUse, Measurement
from hosttune.advice.measure.resize import Resizer
from hosttune.errors import listed

SATURATED_SHARE = 0.9
STRANGERS_SHARE = 0.25  # of a lane's CPUs, from which others are blamed for its waiting


def is_saturated(lane: LaneUse) -> bool:
    return bool(lane.busy and lane.busy.p95 >= SATURATED_SHARE and (lane.waiting or 0) >= WAITS)


def cores_needed(lane: LaneUse) -> int:
    """A whole core for each busy thread, with room for twice the usual demand."""
    return max(1, math.ceil(max(lane.used.peak, 2 * lane.used.p95) - 0.05))


def waits(lane: LaneUse) -> str:
    busy = lane.busy.mean if lane.busy else 0
    return (
        f"lane {lane.name} waited for a CPU {lane.waiting:.0%} of the time, "
        f"with its {len(lane.cpus)} CPUs {busy:.0%} busy"
    )


def remedy(lane: LaneUse, measured: Measurement, resizer: Resizer) -> tuple[str, Sequence[Edit]]:
    """The fix in words, and as edits. What costs the other lanes least is tried first."""
    name = str(lane.name)
    others = (lane.busy.mean if lane.busy else 0) - lane.used.mean / len(lane.cpus)
    if lane.loan and lane.loan.cores:
        others -= lane.loan.cores / lane.cores
    if others >= STRANGERS_SHARE:
        taken = f"others took {others:.0%} of its CPUs"
        if any(other.outside & lane.cpus for other in measured.lanes):
            return f"{taken}, and another lane's tenants may run there; see `hosttune check`", ()
        if edit := resizer.make_exclusive(name):
            return f"{taken}, so keep them off", [edit]
    if added := resizer.add_free_cpus(name):
        return f"give it CPUs {added[0]}, which are in no lane", added[1]
    for lender in (other for other in measured.lanes if other.loan and other.loan.cores):
        if edit := resizer.lower_spare(str(lender.name), name):
            return f"let lane {lender.name} keep one core less as a spare", [edit]
    # A lane that is far too large has a finding of its own, and gives its cores there.
    donors = [
        other
        for other in measured.lanes
        if other.cores // 2 < cores_needed(other) < other.cores and (other.waiting or 0) < WAITS
    ]
    for donor in sorted(donors, key=lambda other: cores_needed(other) - other.cores):
        if moved := resizer.move(str(donor.name), name, range(cores_needed(donor), donor.cores)):
            keep, edits = moved
            spare = f"{donor.cores - keep} of the {donor.cores} cores of lane {donor.name}"
            return f"give it {spare}, which peaked at {donor.used.peak:.2f}", edits
    busiest = listed([t.name for t in measured.tenants if t.lane == name and t.used.peak], most=3)
    less = f"run less at once in {busiest or 'it'}"
    is_lent = any(other.loan and other.loan.cores for other in measured.lanes)
    why = "idle cores are lent already" if is_lent else "no lane has cores to spare"
    if edit := resizer.lift_cap(name):
        return f"{why}, so raise or lift its cap, or {less}", [edit]
    return f"{why}, so {less}", ()
