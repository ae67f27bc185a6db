"""Kills in a lane with a ceiling on memory, for the log, the history and the metrics.

The kernel's counters say whether there were any, and its log says who was killed.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from hosttune.change import Subject, tenant_subject
from hosttune.engine.history import record_event
from hosttune.engine.journal_fields import Event
from hosttune.errors import Incomplete, Level, Log, printable
from hosttune.kinds import MEMORY, TENANT_KINDS
from hosttune.ledger import Entry, Key, Ledger
from hosttune.machine import cgroups, oom
from hosttune.machine.counters import container_of
from hosttune.machine.ports import MEMORY_LIMIT, Machine

KILL = "kill"


class Kills:
    """Made before a pass, which forgets the tenants that a kill has ended."""

    def __init__(self, machine: Machine, ledger: Ledger) -> None:
        self.machine, self.ledger = machine, ledger
        self.entries = dict(ledger.entries) if ledger.kill_counters else {}

    def record(self, log: Log) -> None:
        files, ledger = self.machine.files, self.ledger
        before, limited = ledger.kill_counters, _lanes_by_cgroup(ledger.entries)
        if not (before or limited):
            return
        self.entries |= ledger.entries
        total, now = oom.count(files, oom.HOST), self.machine.clock.now()
        if total == before.get(oom.HOST):
            counters = {c: before[c] if c in before else oom.count(files, c) for c in limited}
        else:
            counters = {c: oom.count(files, c) for c in _lanes_by_cgroup(self.entries)}
            if before:
                self._tell(log, self._logged(total - before.get(oom.HOST, 0), now), counters)
            ledger.header = replace(ledger.header, kills_read_at=now)
        kept = {cgroup: counters[cgroup] for cgroup in limited}
        ledger.kill_counters = kept and kept | {oom.HOST: total}

    def _logged(self, number: int, now: float) -> list[oom.Kill]:
        with suppress(Incomplete):  # the counters still tell of them
            since = self.ledger.header.kills_read_at
            lines = (
                text for time, text in self.machine.journal.kernel_log() if since < time <= now
            )
            return oom.kills_in(lines)[-number:] if number > 0 else []
        return []

    def _tell(self, log: Log, kills: list[oom.Kill], counters: dict[str, int]) -> None:
        lanes, named = _lanes_by_cgroup(self.entries), Counter[str]()
        for kill in kills:
            around = (kill.cgroup, *cgroups.ancestors(kill.cgroup))
            if cgroup := next(filter(lanes.get, around), ""):
                named[cgroup] += 1
                why = (
                    "at a memory ceiling" if kill.is_at_ceiling else "as the host ran out of memory"
                )
                process = f"{printable(kill.command)} (pid {kill.pid})"
                self._say(log, self._victim(kill.cgroup), lanes[cgroup], process, why, 1)
        for cgroup, before in self.ledger.kill_counters.items():
            if (unnamed := counters.get(cgroup, 0) - before - named[cgroup]) > 0:
                whom = "a process" if unnamed == 1 else f"{unnamed} processes"
                why = "for lack of memory"
                self._say(log, self._victim(cgroup), lanes[cgroup], whom, why, unnamed)

    def _say(self, log: Log, victim: Subject, lane: str, whom: str, why: str, number: int) -> None:
        text = f"{victim}: the kernel killed {whom} {why} (lane {lane})"
        event = Event(
            text, kind=MEMORY, target=victim.name, setting=KILL, lane=lane, old=whom, new="killed"
        )
        record_event(self.machine, log, Level.WARNING, event)
        self.ledger.kills[lane] = self.ledger.kills.get(lane, 0) + number

    def _victim(self, cgroup: str) -> Subject:
        """The container, VM or unit around that cgroup. No pass may have seen a short job."""
        tenants = [(key, e) for key, e in self.entries.items() if key.kind in TENANT_KINDS]
        for group in (cgroup, *cgroups.ancestors(cgroup)):
            name, container_id = group.rpartition("/")[2], (container_of(group) or ("", ""))[1]
            for key, entry in tenants:
                if entry.cgroup == group or entry.identity == container_id != "":
                    return tenant_subject(key.kind, key.target)
            if container_id:
                return Subject("container", container_id[:12])
            if name.endswith((".service", ".scope", ".slice")):
                return Subject("unit", printable(name))
        return Subject("cgroup", printable(cgroup))


def _lanes_by_cgroup(entries: dict[Key, Entry]) -> dict[str, str]:
    return {e.cgroup: e.lane for k, e in entries.items() if k.setting == MEMORY_LIMIT and e.cgroup}
