"""Words that the findings about memory and disks share."""

import time
from collections.abc import Callable

from hosttune.advice.measure.model import KILLS, Load, Stall
from hosttune.errors import listed
from hosttune.quantities import counted

MOST_NAMED = 3


def disk_rate(bytes_per_second: float) -> str:
    """In the unit that `disk_max` is usually written in."""
    megabytes = bytes_per_second / 1e6
    return f"{megabytes:.{0 if megabytes >= 10 else 1}f}".removesuffix(".0") + " MB/s"


def stretch(since: float, until: float) -> str:
    start, end = time.localtime(since), time.localtime(until)
    end_form = "%H:%M:%S" if start[:3] == end[:3] else "%a %H:%M:%S"
    if start[:3] != end[:3] and start.tm_wday == end.tm_wday:
        end_form += " a week later"
    return f"from {time.strftime('%a %H:%M:%S', start)} to {time.strftime(end_form, end)}"


def group(stall: Stall, lane: str | None, size: Callable[[Load], float | None]) -> str:
    """The lane, and its tenants that stand out by this measure."""
    names = listed(leaders(stall, lane, size), MOST_NAMED)
    if lane is None:
        return f"{names or 'something'}, in no lane,"
    return f"lane {lane} ({names})" if names else f"lane {lane}"


def leaders(stall: Stall, lane: str | None, size: Callable[[Load], float | None]) -> list[str]:
    tenants = stall.during.tenants.items()
    sizes = {owner.name: size(load) or 0 for owner, load in tenants if owner.lane == lane}
    least = max(sizes.values(), default=0) / 4
    return sorted((name for name in sizes if sizes[name] > least), key=lambda n: (-sizes[n], n))


def suffered(stall: Stall) -> str:
    who = group(stall, stall.lane, lambda load: load.amount(stall.resource))
    what = f"waited for {stall.resource} {stall.share:.0%} of the time"
    if stall.resource == KILLS:
        what = f"had {counted(round(stall.amount), 'kill')} for lack of memory"
    others = f" (one of {stall.stretches} such stretches)" if stall.stretches > 1 else ""
    return f"{who} {what} {stretch(stall.since, stall.until)}{others}"


def evidence(stall: Stall) -> dict[str, object]:
    amount = {"kills": round(stall.amount)} if stall.resource == KILLS else {"waiting": stall.share}
    tenants = leaders(stall, stall.lane, lambda load: load.amount(stall.resource))
    return {"since": stall.since, "until": stall.until, **amount, "tenants": tenants}
