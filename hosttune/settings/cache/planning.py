"""What must change in resctrl. CPUs join a group before the tenants move, and leave it after."""

from zlib import crc32

from hosttune.change import CONFIG, Change, Effect, Phase, Plan, Remark
from hosttune.control import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import listed
from hosttune.kinds import CACHE
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine import resctrl
from hosttune.machine.ports import CPUS
from hosttune.settings.cache import shares
from hosttune.settings.cache.caveats import caveats
from hosttune.settings.cache.config import MAX_BANDWIDTH, MAX_CACHE, NONE, limits_of
from hosttune.settings.cache.reading import PREFIX, Group, Reading, group_name

_KEYS = (MAX_CACHE, MAX_BANDWIDTH)


class Planner:
    def __init__(self, context: Context, reading: Reading) -> None:
        self.context, self.reading, self.mount = context, reading, reading.mount
        self.result = Plan()
        lanes = [
            lane
            for lane in context.layout.lanes
            if any(shares.offers(self.mount, key) for key in limits_of(lane).texts())
        ]
        self.schemata = shares.schemata_by_lane(lanes, self.mount, context.topology)
        # Where the processor's slots run short, a lane that has a group keeps it.
        lanes.sort(key=lambda lane: group_name(lane.name) not in reading.own)
        self.slots = max(0, self.mount.most_groups - 1 - len(reading.others))
        self.lanes, self.crowded_out = lanes[: self.slots], lanes[self.slots :]
        held = CpuSet.union(reading.held.values())
        self.cpus = {lane.name: lane.cpus - held for lane in self.lanes}
        self.claimed = CpuSet.union(self.cpus.values())

    def plan(self) -> Plan:
        wanted = {group_name(lane.name) for lane in self.lanes}
        has_room = len(wanted | self.reading.own.keys()) <= self.slots
        for name, group in self.reading.own.items():
            if name not in wanted:
                self._remove(name, group, Phase.LIFT if has_room else Phase.PREPARE)
        for lane in self.lanes:
            self._plan_lane(lane)
        for lane in self.crowded_out:
            self._fail(
                f"lane {lane.name} is not limited: the processor has no room for its group beside "
                f"{listed(self.reading.others)}; remove one of those from {resctrl.ROOT}"
            )
        planned = self.result.keep.keys() | {change.key for change in self.result.changes}
        self.result.forget = {key for key, _ in self.context.ledger.of_kind(CACHE)} - planned
        return self.result

    def cpus_after(self, change: Change) -> CpuSet:
        leaving = EMPTY if change.phase is Phase.LIFT else self._leaving(change.key.target)
        return self.cpus[change.lane] | leaving

    def _leaving(self, name: str) -> CpuSet:
        """The group's CPUs that no limited lane has now."""
        group = self.reading.own.get(name)
        return group.cpus - self.claimed if group else EMPTY

    def _plan_lane(self, lane: Lane) -> None:
        name = group_name(lane.name)
        group = self.reading.own.get(name)
        for setting in _KEYS:
            self._plan_values(lane, Key(CACHE, setting, name), group)
        self._plan_cpus(lane, Key(CACHE, CPUS, name), group)
        for other, held in self.reading.held.items():
            if held & lane.cpus:
                self._fail(
                    f"CPUs {held & lane.cpus} of lane {lane.name} are not limited: they are in "
                    f"{resctrl.path(other, '')}, another tool's group; take them out of it"
                )
        schemata, topology = self.schemata[lane.name], self.context.topology
        for setting, note in caveats(lane, schemata, self.reading, topology):
            self.result.note_once(Key(CACHE, setting, name), Remark(CACHE, note))

    def _plan_values(self, lane: Lane, key: Key, group: Group | None) -> None:
        setting, mount = key.setting, self.mount
        if not (wanted := shares.part(self.schemata[lane.name], setting, mount)):
            return
        ceiling = limits_of(lane).texts().get(setting, NONE)
        entry = self._entry(key, lane, f"{ceiling} {_digest(resctrl.format_schemata(wanted))}")
        found = shares.part(group.schemata if group else mount.default, setting, mount)
        if group and found == wanted:
            self.result.keep[key] = entry._replace(settled=entry.wanted)
            return
        old, new = (shares.describe(values, setting, mount) for values in (found, wanted))
        if group and old == new:  # they differ in a resource that no key limits, or in order
            old = resctrl.format_schemata(found).replace("\n", " ")
        effect = Effect.HIDDEN if found == wanted else Effect.VISIBLE
        self.result.changes.append(self._change(key, entry, old, new)._replace(effect=effect))

    def _plan_cpus(self, lane: Lane, key: Key, group: Group | None) -> None:
        found, wanted = group.cpus if group else EMPTY, self.cpus[lane.name]
        leaving, entry = self._leaving(key.target), self._entry(key, lane, _digest(str(wanted)))
        if found == wanted:
            self.result.keep[key] = entry._replace(settled=entry.wanted)
        elif found != wanted | leaving:
            change = self._change(key, entry, found, wanted | leaving)
            if leaving:  # only half way, so the ledger must still know the cause next time
                unknown = entry._replace(wanted=_digest(""), layout="")
                change = change._replace(entry=self.context.ledger.entries.get(key, unknown))
            self.result.changes.append(change)
        if leaving:
            change = self._change(key, entry, wanted | leaving, wanted)
            self.result.changes.append(change._replace(phase=Phase.LIFT, cpus=leaving))

    def _remove(self, name: str, group: Group, phase: Phase) -> None:
        olds = {key: shares.describe(group.schemata, key, self.mount) for key in _KEYS}
        olds = {key: old for key, old in olds.items() if old != NONE}
        for setting, old in (olds | {CPUS: str(group.cpus or "an empty list")}).items():
            key = Key(CACHE, setting, name)
            entry = self.context.entry(key, "", "", name.removeprefix(PREFIX))
            change = self._change(key, entry, old, NONE)
            self.result.changes.append(
                change._replace(phase=phase, cpus=self._leaving(name), forget=True)
            )

    def _entry(self, key: Key, lane: Lane, wanted: str) -> Entry:
        return self.context.entry(key, "", wanted, lane.name)

    def _change(self, key: Key, entry: Entry, old: object, new: object) -> Change:
        cause = self.context.cause(key, entry.wanted) if entry.wanted else CONFIG
        subject, phase = f"group {key.target}", Phase.TIGHTEN
        return Change(
            key, subject, entry.lane, str(old or NONE), str(new or NONE), phase, cause, entry
        )

    def _fail(self, message: str) -> None:
        self.result.failures.append(Remark(CACHE, message))


def _digest(text: str) -> str:
    """The ledger only has to tell whether a value is the one that it saw, and these can be long."""
    return f"{crc32(text.encode()):08x}"
