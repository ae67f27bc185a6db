"""What each tenant and lane asked of memory and disks in one interval. Nothing counts twice."""

import posixpath
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from hosttune.advice.measure.model import (
    NOTABLE_BYTES,
    NOTABLE_RATE,
    REMAINDER,
    Interval,
    Load,
    Owner,
)
from hosttune.machine import load_counters
from hosttune.machine.cgroups import ROOT, ancestors
from hosttune.machine.counters import PASSIVE_UNITS, Counters, is_folder
from hosttune.machine.disk_stacks import DiskStacks, Traffic
from hosttune.machine.load_counters import LoadCounters
from hosttune.machine.ports import Files

Number = TypeVar("Number", int, float)
Name = TypeVar("Name", bound=Hashable)

_HAD_OOM = re.compile(r"^oom [1-9]", re.MULTILINE)


class Ended(NamedTuple):
    owner: Owner
    last: Load | None  # of the interval before; None if it came and went between two readings


class LoadMeter:
    """Measuring starts when this is created."""

    def __init__(self, files: Files, cgroups: Iterable[str]) -> None:
        self.files = files
        self._stacks = DiskStacks(files, ())
        self._last = self._counters(cgroups)
        self._loads = {
            cgroup: Load(memory=each.memory, disks=each.devices)
            for cgroup, each in self._last.items()
        }
        self._loads_before = self._loads
        self._restarted: set[str] = set()

    def read(self, cgroups: Iterable[str], restarted: Iterable[str] = ()) -> dict[str, Load]:
        """Parents must come first. Only the waiting includes that of the cgroups below."""
        last, now = self._last, self._counters(cgroups)
        self._last = now
        self._restarted = {*restarted, *(c for c in now if c in last and _fell(now[c], last[c]))}
        last = {cgroup: each for cgroup, each in last.items() if cgroup not in self._restarted}
        numbers = {number for each in now.values() for number in each.devices or ()}
        if numbers != self._stacks.numbers:
            self._stacks = DiskStacks(self.files, numbers)
        whole = {cgroup: self._gain(now[cgroup], last.get(cgroup)) for cgroup in now}
        own = dict(whole)
        for cgroup, load in whole.items():
            if parent := next((above for above in ancestors(cgroup) if above in own), None):
                own[parent] = _without(own[parent], load)
        loads = {
            cgroup: load._replace(ceiling=self._ceiling(cgroup, load))
            if load.ceiling_hits
            else load
            for cgroup, load in own.items()
        }
        self._loads_before, self._loads = self._loads, loads
        return loads

    def ended(self, gone: Mapping[str, Owner], owner_of: Mapping[str, Owner]) -> dict[str, Ended]:
        """In the interval that was last read. A restart ends a cgroup too, but keeps its path."""
        owners = {cgroup: owner for cgroup, owner in owner_of.items() if cgroup in self._restarted}
        owners.update(gone)
        return {c: Ended(owner, self._loads_before.get(c)) for c, owner in owners.items()}

    def _ceiling(self, cgroup: str, load: Load) -> int:
        if load.ceiling_ooms and is_folder(cgroup):
            # A slice also counts a job that ended at a lower ceiling of its own.
            events = self.files.read(f"{ROOT}{cgroup}/memory.events.local") or ""
            if not _HAD_OOM.search(events):
                return 0
        return load_counters.ceiling_reached(self.files, cgroup)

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


def restarts(before: Mapping[str, Counters], now: Mapping[str, Counters]) -> set[str]:
    """CPU time shows a restart even where nothing was counted for memory or disks."""
    return {c for c, each in now.items() if c in before and each.used < before[c].used}


def _fell(now: LoadCounters, before: LoadCounters) -> bool:
    """A device's counters are left out, since they also fall when it is attached anew."""
    pairs = (
        (now.memory_waited, before.memory_waited),
        (now.disk_waited, before.disk_waited),
        (now.kills, before.kills),
        (now.ceiling_hits, before.ceiling_hits),
    )
    return any(new is not None and old is not None and new < old for new, old in pairs)


def _since(now: Number, before: Number) -> Number:
    return now - before if now >= before else now  # A counter that fell counts from zero.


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
    ended: Mapping[str, Ended],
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
    ended_in = _by_slice(loads, owner_of, ended)
    for cgroup, load in loads.items():
        if cgroup in mixed:
            load = load._replace(memory_waited=None, disk_waited=None)
        shares = [(owner_of[cgroup], load)]
        if cgroup in ended_in:
            shares = _inherited(cgroup, owner_of[cgroup], load, ended_in[cgroup], seconds)
        for owner, share in shares:
            by_owner.setdefault(owner, []).append(share)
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


def _by_slice(
    loads: Collection[str], owner_of: Mapping[str, Owner], ended: Mapping[str, Ended]
) -> dict[str, list[Ended]]:
    by_slice: dict[str, list[Ended]] = {}
    for cgroup, each in ended.items():
        parent = next((above for above in ancestors(cgroup) if above in loads), None)
        if parent and owner_of[parent].kind == REMAINDER:
            by_slice.setdefault(parent, []).append(each)
    return by_slice


def _inherited(
    folder: str, remainder: Owner, load: Load, ended: Sequence[Ended], seconds: float
) -> list[tuple[Owner, Load]]:
    """Who gets a slice's own bytes and kills, which are all that is left of a tenant that ended."""
    movers, victims = set(), set()
    for owner, last in ended:
        is_at_home = owner.lane is not None and owner.lane == remainder.lane
        # A shared slice has others' short jobs too, so a tenant that idled gets nothing of it.
        if is_at_home or last is None or sum(last.traffic) >= NOTABLE_RATE * seconds:
            movers.add(owner)
            victims.add(owner)
        elif load.ceiling_ooms or (last.memory or 0) >= NOTABLE_BYTES:
            victims.add(owner)
    victim = _heir(folder, victims) if victims else remainder
    kills = load._replace(memory=None, memory_waited=None, disk_waited=None, disks=None)
    return [
        (remainder, Load(load.memory_waited, load.disk_waited, load.memory)),
        (_heir(folder, movers) or remainder, Load(disks=load.disks)),
        (victim or (short_jobs(folder, None) if load.kills else remainder), kills),
    ]


def _heir(folder: str, owners: Collection[Owner]) -> Owner | None:
    """None unless they are all of one lane."""
    if len({owner.lane for owner in owners}) != 1:
        return None
    first, *others = owners
    return short_jobs(folder, first.lane) if others else first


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
    # A full slice hits its ceiling all the time, so one that killed says more.
    at_ceiling = [load for load in loads if load.ceiling_ooms] or loads
    return Load(
        memory_waited=_known(folds.waiting, (load.memory_waited for load in loads)),
        disk_waited=_known(folds.waiting, (load.disk_waited for load in loads)),
        memory=_known(folds.memory, (load.memory for load in loads)),
        kills=_known(sum, (load.kills for load in loads)),
        ceiling_hits=sum(load.ceiling_hits for load in loads),
        ceiling_ooms=sum(load.ceiling_ooms for load in loads),
        ceiling=max((load.ceiling for load in at_ceiling), default=0),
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
