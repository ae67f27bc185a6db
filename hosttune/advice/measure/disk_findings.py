"""Who kept the disks busy while a lane waited for them, and the limit that would help."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hosttune.advice.measure import wording
from hosttune.advice.measure.limits import DISK_MAX, READ, WRITE, Limits
from hosttune.advice.measure.model import NOTABLE_RATE, Edit, Finding, Interval, Load, Stall
from hosttune.advice.measure.wording import disk_rate
from hosttune.machine.disk_stacks import JOINER, Traffic, share_a_disk
from hosttune.quantities import format_disk_rate

AT_LIMIT = (0.8, 1.25)  # of a limit, the rates at which it was what held a lane back
_VERBS = {READ: "read", WRITE: "wrote"}


class Rival(NamedTuple):
    lane: str | None
    disk: str
    peaks: Mapping[str, float]  # in bytes a second, for each direction that matters


def judge(stall: Stall, limits: Mapping[str, Limits]) -> Finding | str:
    """A remark, where no other lane is to blame."""
    suffered, own = wording.suffered(stall), stall.during.lanes[stall.lane]
    own_limit = limits.get(stall.lane, Limits()).disk_max
    if any(_at_limit(_peaks(stall, stall.lane, disk), own_limit) for disk in own.disks or ()):
        return f"{suffered}, held back by its own {DISK_MAX}"
    if not (rival := _rival(stall)):
        if own.disks is None:
            return f"{suffered}, and no other lane was seen to use them"
        read, written = (disk_rate(size / stall.during.seconds) for size in own.traffic)
        return f"{suffered}, and no other lane used them more: it read {read} and wrote {written}"
    rates = " and ".join(f"{_VERBS[way]} up to {disk_rate(r)}" for way, r in rival.peaks.items())
    message = (
        f"{suffered}, while {wording.group(stall, rival.lane, _moved)} {rates} on {rival.disk}"
    )
    rival_limits = limits.get(rival.lane or "", Limits())
    if rival_limits.is_protected_from(limits.get(stall.lane, Limits())):
        return message
    fix, edits = _remedy(rival, rival_limits)
    evidence = {
        **wording.evidence(stall),
        "busy_lane": rival.lane,
        "busy_tenants": wording.leaders(stall, rival.lane, _moved),
        "disk": rival.disk,
        "peak_bytes_per_second": {way: round(rate) for way, rate in rival.peaks.items()},
    }
    return Finding("disk_stall", stall.lane, message, evidence, fix, edits)


def _moved(load: Load) -> int:
    return sum(load.traffic)


def _rival(stall: Stall) -> Rival | None:
    """The lane that moved most on a disk of the waiting one, if that is more than it moved."""
    during = stall.during
    own = during.lanes[stall.lane].disks or {}
    moved = {}
    for lane, load in during.lanes.items():
        for disk, traffic in (load.disks or {}).items() if lane != stall.lane else ():
            shared = [sum(each) for name, each in own.items() if share_a_disk(name, disk)]
            least = max(sum(shared), NOTABLE_RATE * during.seconds)
            if (shared or not own) and sum(traffic) > least:
                moved[lane, disk] = sum(traffic)
    if not moved:
        return None
    lane, disk = max(moved, key=moved.__getitem__)
    return Rival(lane, disk, _peaks(stall, lane, disk))


def _peaks(stall: Stall, lane: str | None, disk: str) -> dict[str, float]:
    """The first and last intervals may be mostly calm, so a mean would advise too tight a limit."""

    def traffic(interval: Interval) -> Traffic:
        return (interval.lanes.get(lane, Load()).disks or {}).get(disk, Traffic())

    whole = traffic(stall.during)
    return {
        way: max(traffic(each)[index] / each.seconds for each in stall.intervals)
        for index, way in enumerate((READ, WRITE))
        if whole[index] >= sum(whole) / 4
    }


def _at_limit(peaks: Mapping[str, float], limit: Mapping[str, int]) -> list[str]:
    low, high = AT_LIMIT
    return [way for way in peaks if way in limit and low <= peaks[way] / limit[way] <= high]


def _remedy(rival: Rival, limits: Limits) -> tuple[str, Sequence[Edit]]:
    now, name = limits.disk_max, rival.lane
    # In the lab, half of a flood stalled others nearly as much as the whole.
    lower = {way: max(NOTABLE_RATE, float(f"{r / 4:.2g}")) for way, r in rival.peaks.items()}
    rates = {way: format_disk_rate(round(r)) for way, r in sorted({**now, **lower}.items())}
    value = "{" + ", ".join(f"{way}: {rate}" for way, rate in rates.items()) + "}"
    if not limits.lane:
        return (
            f"put that work in a lane with `{DISK_MAX}: {value}`, which is a quarter of that rate",
            (),
        )
    if any(way in now and rate > AT_LIMIT[1] * now[way] for way, rate in rival.peaks.items()):
        return (
            f"lane {name} now has a lower {DISK_MAX}; if it had that then, see `hosttune status`, "
            "since each tenant outside the lane's slice has an allowance of its own"
        ), ()
    fix = f"limit lane {name} to a quarter of that rate, and measure again"
    if JOINER in rival.disk:
        fix += "; the limit is for each disk, so on a stripe divide it by their number"
    if WRITE in lower:
        fix += (
            "; if the two lanes write to one ext4, first move the database to a file system of its "
            "own, or the limit stalls its fsync (`hosttune doctor` checks that)"
        )
    return fix, limits.edit(DISK_MAX, value)
