"""What the limits on memory and on disks share. Each is set on every holder of a lane's work.

systemd stores a limit where it safely can, so that the limit outlasts a reload and a restart. Else
the cgroup is written. Docker and libvirt are never told, so nothing that they store changes.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from hosttune.change import CONFIG, DRIFT, HARDWARE, NEW, Change, Effect, Phase, Remark, Target
from hosttune.config.values import is_guests_scope
from hosttune.context import Context
from hosttune.errors import Incomplete, NoAnswer, listed
from hosttune.kinds import CONTAINERS
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups, limits
from hosttune.machine.own_files import OwnFiles
from hosttune.machine.ports import Files, Unit, read_text
from hosttune.settings.base import Setting
from hosttune.tenants.holders import Holder, Holders
from hosttune.tenants.source import PINS

Amounts = tuple[int, ...]  # one for each of the setting's parts

_FROM_FILES = "-"  # as what was found: whatever the unit's own files give it by then


class Reading(NamedTuple):
    """Of one part."""

    in_force: int | None  # None while there is no cgroup
    stored: int | None  # None where systemd is not told
    in_files: int  # what the unit's own files give it
    is_overridden: bool = False  # a runtime drop-in outranks those files

    @property
    def asked(self) -> int:
        """What its manager last asked for, as far as can be told."""
        return next(
            each for each in (self.stored, self.in_force, self.in_files) if each is not None
        )

    @property
    def value(self) -> int:
        return self.asked if self.in_force is None else self.in_force


@dataclass(frozen=True, kw_only=True)
class Limited(Target[Amounts]):
    holder: Holder
    readings: tuple[Reading, ...]
    own: Amounts  # what it would have without hosttune
    disk: str = ""
    follows_use: bool = False  # its wanted value moves with the lane's use of memory


Limiting = Change[Limited, Amounts]


class ShownUnits:
    """systemd is asked about each unit once in a pass, however many settings need it."""

    def __init__(self, context: Context) -> None:
        self.port, self.by_name = context.machine.units, dict[str, Unit]()

    def fetch(self, holders: Iterable[Holder], again: bool = False) -> None:
        names = {
            each.unit: None for each in holders if each.unit and not is_guests_scope(each.unit)
        }
        if missing := [name for name in names if again or name not in self.by_name]:
            self.by_name |= self.port.show(missing)


class CgroupLimit(Setting[Limited, Amounts]):
    parts: tuple[str, ...]
    controller: str
    phase = Phase.TIGHTEN

    @cached_property
    def lanes(self) -> dict[str, Lane]:
        """Those that want this setting."""
        return {lane.name: lane for lane in self.context.layout.lanes if lane.value(self.names[0])}

    @cached_property
    def owned(self) -> dict[Key, Entry]:
        return {k: e for k, e in self.context.ledger.of_kind(self.kind) if self.owns(k)}

    @cached_property
    def units(self) -> ShownUnits:
        return self.context.shared(ShownUnits)

    @cached_property
    def own_files(self) -> OwnFiles:
        return OwnFiles(self.files)

    @cached_property
    def holders(self) -> list[Holder]:
        """Of the lanes that want it. The ledger stands in for tenants that cannot be seen."""
        if not self.lanes:
            return []
        seen, layout = self.context.shared(Holders), self.context.layout
        found = {each.cgroup: each for each in seen.all}
        for holder in (self._remembered(key)[0] for key in self.owned):
            if seen.may_lack(holder) and (lane := layout.lane(holder.lane)):
                found.setdefault(holder.cgroup, holder._replace(lane=lane.name))
        return [each for each in found.values() if each.lane in self.lanes and self._exists(each)]

    @abstractmethod
    def wanted_targets(self) -> Iterable[Limited]: ...

    @abstractmethod
    def readings(self, holder: Holder, disk: str) -> tuple[Reading, ...]: ...

    @abstractmethod
    def caveats(self, lane: Lane) -> Iterable[str]:
        """Each goes on from "KEY of lane NAME"."""

    def targets(self) -> Iterator[Limited]:
        self._require_support()
        earlier = {key: self._remembered(key) for key in self.owned}
        self.units.fetch([*self.holders, *(holder for holder, _ in earlier.values())])
        wanted = {target.key: target for target in self.wanted_targets()}
        yield from (each for each in wanted.values() if each.wanted or each.key in earlier)
        for key, (holder, disk) in earlier.items():
            if key not in wanted and self._exists(holder):
                yield self.target(holder, disk)
            elif key not in wanted:
                self.plan.forget.add(key)

    def _require_support(self) -> None:
        key = self.names[0].partition(".")[0]
        if self.lanes and not self.machine.units.available:
            raise Incomplete(f"{key} needs systemd, which this machine does not run")
        if self.lanes and self.controller not in read_text(self.files, cgroups.CONTROLLERS).split():
            fix = f"boot with cgroup v2, and with cgroup_enable={self.controller} if it is off"
            raise Incomplete(f"{key} needs the {self.controller} controller of cgroup v2", fix)

    def _remembered(self, key: Key) -> tuple[Holder, str]:
        disk, _, name = (
            key.target.partition(" ") if self.controller == "io" else ("", "", key.target)
        )
        return Holder.remembered(name, self.owned[key]), disk

    def _exists(self, holder: Holder) -> bool:
        if holder.is_guest:
            return cgroups.populated(self.files, holder.cgroup)
        return bool(holder.unit or self.files.list(cgroups.ROOT + holder.cgroup))

    def key(self, holder: Holder, disk: str = "") -> Key:
        return Key(self.kind, self.names[0], f"{disk} {holder.name}".lstrip())

    def loaded_unit(self, holder: Holder) -> Unit | None:
        """systemd stores nothing for a unit whose file is masked or removed."""
        unit = self.units.by_name.get(holder.unit)
        return unit if unit and unit.load_state == "loaded" else None

    def target(self, holder: Holder, disk: str = "") -> Limited:
        """As the host has it, with nothing wanted."""
        key, readings = self.key(holder, disk), self.readings(holder, disk)
        return Limited(
            key=key,
            value=tuple(reading.value for reading in readings),
            subject=holder.subject,
            lane=holder.lane,
            cgroup=holder.cgroup,
            holder=holder,
            readings=readings,
            own=self._own(readings, self.owned.get(key) or self.former_entry(holder, disk))
            if holder.is_tenant
            else tuple(reading.in_files for reading in readings),
            disk=disk,
        )

    def former_entry(self, holder: Holder, disk: str) -> Entry | None:
        """Of the same limit while it was stored by systemd and is not now, or the other way."""
        return None

    def _own(self, readings: Sequence[Reading], entry: Entry | None) -> Amounts:
        """What hosttune has not given a tenant is its own, as after `docker update`."""
        if entry is None:
            return tuple(reading.asked for reading in readings)
        given = [amounts for text in (entry.wanted, entry.settled) if (amounts := self.parse(text))]
        found = self._found(readings, entry.found)
        return tuple(
            found[n] if entry.pending or any(each.asked == g[n] for g in given) else each.asked
            for n, each in enumerate(readings)
        )

    def wanting(self, target: Limited, lanes_own: Amounts, wanted: Amounts) -> Limited:
        """A tenant whose own limit does as well as the lane's is left alone."""
        if target.holder.is_tenant and target.own == wanted != lanes_own:
            return target
        lane = self.lanes.get(target.lane)
        only_heat = bool(lane and lane.settings[self.names[0]].only_heat)
        return replace(target, wanted=wanted, only_heat=only_heat)

    def to_text(self, value: Amounts) -> str:
        return " ".join(map(str, value))

    def parse(self, text: str) -> Amounts | None:
        words = text.split()
        is_whole = len(words) == len(self.parts) and all(map(str.isdecimal, words))
        return tuple(map(int, words)) if is_whole else None

    def holds(self, target: Limited, value: Amounts) -> bool:
        return all(
            {reading.in_force, reading.stored} <= {None, amount}
            and (bool(target.wanted) or amount != reading.in_files or not reading.is_overridden)
            for reading, amount in zip(target.readings, value, strict=True)
        )

    def found(self, target: Limited, entry: Entry) -> Amounts:
        return target.own if target.holder.is_tenant else self._found(target.readings, entry.found)

    def _found(self, readings: Sequence[Reading], text: str) -> Amounts:
        words = [*text.split(), *[_FROM_FILES] * len(readings)]
        pairs = zip(words, readings, strict=False)
        return tuple(int(word) if word.isdecimal() else each.in_files for word, each in pairs)

    def lifted(self, target: Limited, found: Amounts | None) -> Amounts:
        return target.own

    def refine(self, change: Limiting) -> Limiting:
        target, holder = change.target, change.target.holder
        old = tuple(
            each.asked if each.in_force in (None, amount) else each.value
            for each, amount in zip(target.readings, change.goal.value, strict=True)
        )
        change = replace(
            change,
            entry=self._entry(change),
            old=self.describe(old),
            # A pin has Docker write the container's own limits again, and only a unit's limit makes
            # systemd switch the controller on.
            phase=Phase.CLOSE if holder.is_guest or not holder.unit else self.phase,
        )
        if change.effect is Effect.NONE:
            is_undone = not change.releases and self._is_repinned(holder)
            return replace(change, effect=Effect.HIDDEN, cause=NEW) if is_undone else change
        cause = self._cause(change)
        is_step = target.follows_use and change.cause == HARDWARE and change.before and cause == NEW
        is_leftover = change.releases and old == change.goal.value  # only a drop-in is left
        return replace(
            change,
            cause=cause,
            effect=Effect.HIDDEN if is_step or is_leftover else change.effect,
            young=holder.young and cause == NEW,
            # A restart or a reload gives a guest its own limits back, and neither is a rival.
            contested=not (holder.is_guest and target.value == self._last_own(change)),
        )

    def _last_own(self, change: Limiting) -> Amounts:
        return self._found(change.target.readings, change.before.found if change.before else "")

    def _entry(self, change: Limiting) -> Entry:
        target, entry = change.target, change.entry
        if target.holder.is_tenant:
            found = target.own
            entry = replace(entry, tenant=str(target.subject))
        elif not change.before and entry.found == self.to_text(target.value):
            found = tuple(reading.asked for reading in target.readings)
        else:
            return entry
        pairs = zip(found, target.readings, strict=True)
        words = (_FROM_FILES if amount == each.in_files else str(amount) for amount, each in pairs)
        return replace(entry, found=" ".join(words))

    def _is_repinned(self, holder: Holder) -> bool:
        pins = (Key(CONTAINERS, setting, holder.subject.name) for setting in PINS)
        return holder.subject.noun == "container" and any(k in self.context.planned for k in pins)

    def _cause(self, change: Limiting) -> str:
        """The engine blames the hardware for whatever changes while the config does not."""
        target, before = change.target, change.before
        if change.cause != HARDWARE:
            return change.cause
        lane = self.lanes.get(target.lane)
        is_lanes_slice = lane and target.holder.unit in lane.slices  # so it is never new
        if target.disk:
            names = (key.target.partition(" ")[2] for key in self.owned)
            return HARDWARE if is_lanes_slice or target.holder.name in names else NEW
        if not before and is_lanes_slice:
            return CONFIG  # an earlier pass had to defer it
        if not before or change.releases:
            return NEW
        if (last := self.parse(before.wanted)) is None:
            return CONFIG  # an earlier release wanted less of it
        return NEW if self.holds(target, last) else DRIFT

    def before_reading(self, changes: Sequence[Limiting]) -> None:
        vars(self).pop("own_files", None)
        self._unread: Incomplete | None = None
        try:
            self.units.fetch((change.target.holder for change in changes), again=True)
        except Incomplete as error:
            self._unread = error

    def read(self, change: Limiting) -> Limited | None:
        target = change.target
        if not self._exists(target.holder):
            return None
        if self._unread and target.holder.unit:
            raise self._unread
        readings = self.readings(target.holder, target.disk)
        return replace(target, readings=readings, value=tuple(each.value for each in readings))

    def write_cgroup(self, change: Limiting, amounts: Mapping[str, int]) -> None:
        for part, amount in amounts.items():
            text = limits.for_kernel(part, amount, change.target.disk)
            self.files.write(limits.path(change.target.cgroup, part), text)

    def finish(self) -> None:
        planned = {**self.plan.keep, **{each.key: each.entry for each in self.plan.changes}}
        for lane in self.lanes.values():
            caveats = [*self.caveats(lane)]
            mixed = [n for n, own in self.context.shared(Holders).mixed.items() if own == lane.name]
            if mixed:
                caveats.append(
                    f"does not cover {listed(mixed)}, where other lanes have tenants too"
                )
            own_slice = cgroups.slice_cgroup(lane.slice)
            key = min((key for key, e in planned.items() if e.cgroup == own_slice), default=None)
            if caveats and key:
                note = f"{self.names[0]} of lane {lane.name} {'. It '.join(caveats)}"
                self.plan.note_once(key, Remark(self.kind, note))
        self._report_unseen()

    def _report_unseen(self) -> None:
        errors = self.context.shared(Holders).errors if self.lanes else {}
        for noun, error in errors.items():
            # Early in a boot, Docker is not up yet and no container runs.
            if noun != "container" or any(cgroups.container_scopes(self.files)):
                message = f"{self.kind}: a new {noun} may lack its lane's limits: {error}"
                self.plan.failures.append(
                    Remark(self.kind, message, is_late=isinstance(error, NoAnswer))
                )

    def outside(self, lane: Lane) -> list[Holder]:
        return [each for each in self.holders if each.lane == lane.name and each.is_tenant]

    def apart(self, lane: Lane) -> Iterator[str]:
        """The caveat of a limit that each holder has for itself."""
        if names := [str(each.subject) for each in self.outside(lane)]:
            yield (
                f"is not shared with {listed(names)}: each has that much for itself, unless it "
                f"is started in {lane.slice}"
            )

    @classmethod
    def watched_files(cls, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        return [limits.path(entry.cgroup, cls.parts[0])] if entry.cgroup else []
