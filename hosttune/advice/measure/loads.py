"""What each tenant and lane asked of memory and disks in one interval. Nothing counts twice."""

import posixpath
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from hosttune.advice.measure.model import REMAINDER, Interval, Load, Owner
from hosttune.machine import load_counters
from hosttune.machine.cgroups import ancestors
from hosttune.machine.counters import PASSIVE_UNITS
from hosttune.machine.disk_stacks import DiskStacks, Traffic
from hosttune.machine.load_counters import LoadCounters
from hosttune.machine.ports import Files

Number = TypeVar("Number", int, float)
Name = TypeVar("Name", bound=Hashable)


class LoadMeter:
    """Measuring starts when this is created."""

    def __init__(self, files: Files, cgroups: Iterable[str]) -> None:
        self.files = files
        self._stacks = DiskStacks(files, ())
        self._last = self._counters(cgroups)

    def read(self, cgroups: Iterable[str]) -> dict[str, Load]:
        """Parents must come first. Only the waiting includes that of the cgroups below."""
        last, now = self._last, self._counters(cgroups)
        self._last = now
        numbers = {number for each in now.values() for number in each.devices or ()}
        if numbers != self._stacks.numbers:
            self._stacks = DiskStacks(self.files, numbers)
        whole = {cgroup: self._gain(now[cgroup], last.get(cgroup)) for cgroup in now}
        own = dict(whole)
        for cgroup, load in whole.items():
            if parent := next((above for above in ancestors(cgroup) if above in own), None):
                own[parent] = _without(own[parent], load)
        return {
            cgroup: load._replace(ceiling=load_counters.ceiling_reached(self.files, cgroup))
            if load.ceiling_hits
            else load
            for cgroup, load in own.items()
        }

    def _counters(self, cgroups: Iterable[str]) -> dict[str, LoadCounters]:
        active = (cgroup for cgroup in cgroups if not cgroup.endswith(PASSIVE_UNITS))
        return {cgroup: load_counters.read(self.files, cgroup) for cgroup in active}

    def _gain(self, now: LoadCounters, before: LoadCounters | None) -> Load:
        before = before or LoadCounters()
        moved = {}
        for number, total in (now.devices or {}).items():
            if total != (earlier := (before.devices or {}).get(number, Traffic())):
                moved[number] = Traffic(*map(_since, total, earlier))
        return Load(
            memory_waited=_gained(now.memory_waited, before.memory_waited),
            disk_waited=_gained(now.disk_waited, before.disk_waited),
            memory=now.memory,
            kills=_gained(now.kills, before.kills),
            ceiling_hits=_since(now.ceiling_hits, before.ceiling_hits),
            ceiling_ooms=_since(now.ceiling_ooms, before.ceiling_ooms),
            disks=None if now.devices is None else moved and self._stacks.by_disk(moved),
        )


def _since(now: Number, before: Number) -> Number:
    return now - before if now >= before else now  # A restarted cgroup counts from zero.


def _gained(now: Number | None, before: Number | None) -> Number | None:
    return None if now is None else _since(now, before or type(now)())


def _without(load: Load, child: Load) -> Load:
    disks = load.disks
    if disks and child.disks:
        disks = {name: each.less(child.disks.get(name, Traffic())) for name, each in disks.items()}
    return Load(
        memory_waited=load.memory_waited,
        disk_waited=load.disk_waited,
        memory=load.memory and max(0, load.memory - (child.memory or 0)),
        kills=load.kills and max(0, load.kills - (child.kills or 0)),
        ceiling_hits=max(0, load.ceiling_hits - child.ceiling_hits),
        ceiling_ooms=max(0, load.ceiling_ooms - child.ceiling_ooms),
        disks=disks,
    )


def divided(
    time: float,
    seconds: float,
    loads: Mapping[str, Load],
    owner_of: Mapping[str, Owner],
    ended: Mapping[str, Owner],
    lanes: Iterable[str],
) -> Interval:
    """`ended` has the cgroups that have gone since the interval began."""
    # A slice's pressure covers its short jobs, but also any tenants of other lanes.
    mixed = {
        above
        for cgroup in loads
        for above in ancestors(cgroup)
        if above in loads and owner_of[above].lane != owner_of[cgroup].lane
    }
    by_owner: dict[Owner, list[Load]] = {}
    heirs = _heirs(loads, owner_of, ended)
    for cgroup, load in loads.items():
        if cgroup in mixed:
            load = load._replace(memory_waited=None, disk_waited=None)
        if cgroup in heirs:
            left = load._replace(memory=None, memory_waited=None, disk_waited=None)
            by_owner.setdefault(heirs[cgroup], []).append(left)
            load = Load(load.memory_waited, load.disk_waited, load.memory)
        by_owner.setdefault(owner_of[cgroup], []).append(load)
    tenants = {owner: together(own) for owner, own in by_owner.items()}
    host = together([*tenants.values()])
    return Interval(
        time=time,
        seconds=seconds,
        lanes={name: _of_lane(name, tenants, host) for name in (*lanes, None)},
        # A slice waits whenever one of its tenants does, so that says nothing of its short jobs.
        tenants={
            owner: load._replace(memory_waited=None, disk_waited=None)
            if owner.kind == REMAINDER
            else load
            for owner, load in tenants.items()
        },
    )


def _heirs(
    loads: Collection[str], owner_of: Mapping[str, Owner], ended: Mapping[str, Owner]
) -> dict[str, Owner]:
    """Who gets a slice's own bytes and kills, which are all that is left of a tenant that ended."""
    by_slice: dict[str, set[Owner]] = {}
    for cgroup, owner in ended.items():
        parent = next((above for above in ancestors(cgroup) if above in loads), None)
        if parent and owner_of[parent].kind == REMAINDER:
            by_slice.setdefault(parent, set()).add(owner)
    heirs = {}
    for cgroup, (first, *others) in by_slice.items():
        if all(other.lane == first.lane for other in others):
            heirs[cgroup] = short_jobs(cgroup, first.lane) if others else first
    return heirs


def short_jobs(folder: str, lane: str | None) -> Owner:
    name = f"short jobs in {posixpath.basename(folder)}" if folder else "kernel"
    return Owner(name, REMAINDER, lane)


def _of_lane(name: str | None, tenants: Mapping[Owner, Load], host: Load) -> Load:
    """An empty lane has zeros for whatever the host can count."""
    own = {owner: load for owner, load in tenants.items() if owner.lane == name}
    is_empty = all(owner.kind == REMAINDER for owner in own)
    zeros = Load(
        memory_waited=host.memory_waited and 0.0,
        disk_waited=host.disk_waited and 0.0,
        memory=host.memory and 0,
        kills=host.kills and 0,
        disks={} if is_empty and host.disks is not None else None,
    )
    return together([zeros, *own.values()])


class _Folds(NamedTuple):
    waiting: Callable[[Sequence[float]], float]
    memory: Callable[[Sequence[int]], int]


def together(loads: Sequence[Load]) -> Load:
    """Of one interval. Tenants can wait at the same moment, so the longest wait counts."""
    return _folded(loads, _Folds(waiting=max, memory=sum))


def in_turn(loads: Sequence[Load]) -> Load:
    """Of several intervals, with the most memory that any of them held."""
    return _folded(loads, _Folds(waiting=sum, memory=max))


def _folded(loads: Sequence[Load], folds: _Folds) -> Load:
    if len(loads) == 1:
        return loads[0]
    disks: dict[str, Traffic] = {}
    for load in loads:
        for name, traffic in load.disks.items() if load.disks else ():
            disks[name] = disks.get(name, Traffic()).plus(traffic)
    return Load(
        memory_waited=_known(folds.waiting, (load.memory_waited for load in loads)),
        disk_waited=_known(folds.waiting, (load.disk_waited for load in loads)),
        memory=_known(folds.memory, (load.memory for load in loads)),
        kills=_known(sum, (load.kills for load in loads)),
        ceiling_hits=sum(load.ceiling_hits for load in loads),
        ceiling_ooms=sum(load.ceiling_ooms for load in loads),
        ceiling=max((load.ceiling for load in loads), default=0),
        disks=disks if any(load.disks is not None for load in loads) else None,
    )


def _known(
    fold: Callable[[Sequence[Number]], Number], values: Iterable[Number | None]
) -> Number | None:
    known = [value for value in values if value is not None]
    return fold(known) if known else None


def busiest(
    figures: Mapping[Name, Sequence[float]], lane_of: Callable[[Name], object], most: int
) -> list[Name]:
    """The first of each lane by each figure, then the second, and so on. A zero ranks nowhere."""
    rankings: dict[tuple[int, object], list[tuple[float, Name]]] = {}
    for name, own in figures.items():
        for index, value in enumerate(own):
            if value:
                rankings.setdefault((index, lane_of(name)), []).append((value, name))
    ranked = (
        sorted(rankings[key], key=lambda pair: -pair[0])[:most]
        for key in sorted(rankings, key=lambda key: key[0])
    )
    return [*dict.fromkeys(pair[1] for rank in zip_longest(*ranked) for pair in rank if pair)][
        :most
    ]


def load_figures(load: Load) -> tuple[float, ...]:
    """For `busiest`, the most telling first."""
    read, written = load.traffic
    waits = (round(waited or 0, 2) for waited in (load.disk_waited, load.memory_waited))
    return load.kills or 0, *waits, written >> 16, read >> 16, (load.memory or 0) >> 24
