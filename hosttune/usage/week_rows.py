"""One period as rows of the week's file: every lane, and the busiest tenants."""

from collections.abc import Iterator, Mapping

from hosttune.advice.measure import rows
from hosttune.advice.measure.accounts import Gain
from hosttune.advice.measure.loads import busiest, load_figures
from hosttune.advice.measure.model import REMAINDER, Load, Owner
from hosttune.advice.measure.rows import NO_LANE, milliseconds
from hosttune.machine import counters
from hosttune.machine.cgroups import ancestors
from hosttune.machine.instruments import GpuUsage
from hosttune.machine.ports import Files
from hosttune.machine.processes import cgroup_of
from hosttune.usage.period import Period, TenantPeriod

KEPT_TENANTS = 20

Row = dict[str, object]

_ENDED = TenantPeriod("", Gain(0.0, 0.0, None, 0.0))


def sample_of(period: Period, files: Files) -> object:
    host = {
        "time": round(period.load.time, 2),
        "seconds": round(period.load.seconds, 2),
        "used": milliseconds(period.used),
        "khz": period.khz,
        "watts": _whole(period.watts),
        "celsius": _whole(period.celsius),
    }
    return host, [*_lanes(period)], [*_tenants(period, files)], [*map(_card, period.cards)]


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def _lanes(period: Period) -> Iterator[Row]:
    for name, each in period.lanes.items():
        yield rows.of_lane(period.load.lanes[name]) | {
            "lane": name,
            "used": milliseconds(each.used),
            "waited": milliseconds(each.waited),
            "busy": milliseconds(each.busy),
            "cpus": str(each.lane.cpus),
            "cores": len(each.lane.cores),
            "khz": each.khz,
            "cap_khz": each.cap_khz,
            "lent": each.loan and milliseconds(each.loan.core_seconds),
            "recalls": each.loan and each.loan.recalls,
            "recall_waited": each.loan and milliseconds(each.loan.waited),
        }
    yield rows.of_lane(period.load.lanes[None]) | {
        "lane": NO_LANE,
        "used": milliseconds(period.used - sum(each.used or 0 for each in period.lanes.values())),
        "waited": milliseconds(period.waited_in_no_lane),
    }


def _tenants(period: Period, files: Files) -> Iterator[tuple[Row, Row]]:
    loads, figures = period.load.tenants, {}
    for owner in {**period.tenants, **loads}:
        gain = period.tenants.get(owner, _ENDED).gain
        *telling, memory = load_figures(loads.get(owner, Load()))
        waited = 0.0 if owner.kind == REMAINDER else gain.waited or 0.0
        figures[owner] = (*telling, round(waited, 1), round(max(0.0, gain.used), 1), memory)
    cards = _cards_by_cgroup(period, files)
    for owner in busiest(figures, lambda owner: owner.lane, KEPT_TENANTS):
        cgroup, gain = period.tenants.get(owner, _ENDED)
        is_tenant = bool(cgroup) and owner.kind != REMAINDER
        yield (
            _identity(owner, cgroup),
            rows.of_tenant(loads.get(owner, Load()))
            | {
                "used": milliseconds(gain.used),
                "waited": milliseconds(gain.waited) if is_tenant else None,
                "throttled": milliseconds(gain.throttled) if is_tenant else None,
                "cpus": str(period.strays[owner]) if owner in period.strays else None,
                "quota": counters.quota(files, cgroup) if is_tenant else None,
                "gpus": ",".join(cards[cgroup]) if is_tenant and cgroup in cards else None,
            },
        )


def _identity(owner: Owner, cgroup: str) -> Row:
    # A cgroup's name may be any bytes, and SQLite takes only UTF-8.
    name, cgroup = (
        text.encode(errors="backslashreplace").decode() for text in (owner.name, cgroup)
    )
    return {"name": name, "kind": owner.kind, "lane": owner.lane or NO_LANE, "cgroup": cgroup}


def _cards_by_cgroup(period: Period, files: Files) -> Mapping[str, list[str]]:
    found: dict[str, list[str]] = {}
    for card in period.cards:
        own = {cgroup_of(files, pid) for pid in card.pids}
        for cgroup in own.union(*map(ancestors, own)):
            found.setdefault(cgroup, []).append(str(card.number))
    return found


def _card(card: GpuUsage) -> Row:
    return {
        "number": card.number,
        "name": card.name,
        "percent": _whole(card.percent),
        "watts": _whole(card.watts),
        "limit_watts": _whole(card.limit_watts),
        "khz": _whole(card.mhz and card.mhz * 1000),
        "celsius": _whole(card.celsius),
        "error": card.error or None,
    }
