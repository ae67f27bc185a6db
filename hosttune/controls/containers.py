"""Container pins."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from hosttune.change import Change, Outcome, Plan, Remark, Result, Tenant
from hosttune.controls.base import Context, Control, Errors
from hosttune.controls.tenants import (
    SETTINGS,
    ObservedTenant,
    everything,
    judge,
    plan_tenant,
    read_pins,
    require_cpusets,
)
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, NoAnswer, listed
from hosttune.layout.model import Lane
from hosttune.ledger import CONTAINERS, UNITS, Key
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, Container, Machine
from hosttune.tenants.matching import Matcher

TIMER_SECONDS = 120
EXPIRY_SECONDS = 1800
MOST_GONE = 200  # so that a busy CI cannot swell the ledger
WORKERS = 8

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class ContainerPins(Control):
    kind = CONTAINERS

    def __init__(self, machine: Machine, context: Context) -> None:
        super().__init__(machine, context)
        self.owned = dict(context.ledger.of_kind(CONTAINERS))
        self.matcher = Matcher(context.layout)
        self.has_rules = self.matcher.has_rules
        self.needs_engine = False
        self.saw_engine_enforce = False
        self.listed: Sequence[Container] = ()
        self.seen: dict[str, tuple[Container, ObservedTenant, list[Lane]]] = {}
        self.unreadable: dict[str, Incomplete] = {}
        self.late: set[Key] = set()

    def observe(self) -> None:
        members = self._slice_members()
        self.needs_engine = bool(self.has_rules or self.owned or members)
        if not self.needs_engine:
            return
        require_cpusets(self.machine.files)
        self.machine.containers.begin_pass()
        self.listed = self.machine.containers.list(self.context.container_ids)
        known = members | {entry.identity for entry in self.owned.values()}
        concerned = [item for item in self.listed if item.id in known or self._may_match(item)]
        for item, found in zip(concerned, side_by_side(self._inspect, concerned), strict=True):
            if isinstance(found, Incomplete):
                self.unreadable[item.name] = found
            elif found:
                self.seen[found[0].name] = found

    def _slice_members(self) -> set[str]:
        files, layout = self.machine.files, self.context.layout
        if layout.released & {CONTAINERS, UNITS}:
            return set()
        slices = {lane.slice for lane in layout.lanes} & set(cgroups.lane_slices(files))
        return {
            container_id
            for name in slices
            for container_id in cgroups.containers_in(
                files, name, self.machine.containers.scope_prefix
            )
        }

    def _may_match(self, item: Container) -> bool:
        matcher = self.matcher
        return matcher.needs_inspection(item.image) or bool(
            matcher.lanes_of(item.name, item.image, item.labels)
        )

    def _inspect(self, item: Container) -> tuple[Container, ObservedTenant, list[Lane]] | None:
        container = self.machine.containers.inspect(item.id)
        if not container:
            return None
        layout, parent = self.context.layout, container.cgroup_parent
        home = self.matcher.lane_by_parent(parent)
        lanes = self.matcher.lanes_of(container.name, container.image, container.labels, parent)
        if home and layout.released & {CONTAINERS, UNITS}:
            lanes = []
        # The cgroupfs driver takes the slice's name for a plain folder, which sets nothing.
        in_slice = bool(
            home
            and (
                not container.cgroup
                or container.cgroup.startswith(cgroups.slice_cgroup(home.slice))
            )
        )
        seen = ObservedTenant(
            kind=CONTAINERS,
            name=container.name,
            cgroup=container.cgroup,
            pins=read_pins(self.machine.files, container),
            identity=container.id,
            direct=container.legacy_gpu,
            inherits=in_slice,
            young=self.context.now - item.created < TIMER_SECONDS,
            parent=container.cgroup_parent or cgroups.DEFAULT_SLICE,
        )
        return container._replace(labels={}, created=item.created), seen, lanes

    def plan(self) -> Plan:
        plan = Plan()
        self._follow_renames()
        for name, (_, tenant, lanes) in self.seen.items():
            if len(lanes) > 1:
                both = " and ".join(lane.name for lane in lanes)
                message = (
                    f"container {name} matches lanes {both}, so it is left alone; narrow a rule"
                )
                plan.failures.append(Remark(CONTAINERS, message))
                plan.tenants += last_known(self.machine, self.context, [name])
                continue
            plan_tenant(plan, self.context, tenant, lanes[0] if lanes else None)
            if lanes and lanes[0].cpus and tenant.direct:
                _advise_on_stored_pin(plan, tenant, lanes[0])
        plan.failures += _unreadable(self.unreadable)
        plan.tenants += last_known(self.machine, self.context, self.unreadable)
        plan.is_whole = not self.unreadable
        if self.context.container_ids is None:
            self._expire(plan)
        placed = self.unreadable.keys() | {name for name, found in self.seen.items() if found[2]}
        plan.unassigned = [c.name for c in self.listed if c.running and c.name not in placed]
        return plan

    def _follow_renames(self) -> None:
        names = {tenant.identity: name for name, (_, tenant, _) in self.seen.items()}
        entries = self.context.ledger.entries
        moved = {
            key._replace(target=names[entry.identity]): entries.pop(key)
            for key, entry in self.owned.items()
            if names.get(entry.identity, key.target) != key.target
        }
        # compose starts a replacement under another name; its final name has the history.
        entries.update({key: entries.get(key) or entry for key, entry in moved.items()})
        self.owned = dict(self.context.ledger.of_kind(CONTAINERS))

    def _expire(self, plan: Plan) -> None:
        now, names = self.context.now, {container.name for container in self.listed}
        here = self.seen.keys() | self.unreadable.keys()
        gone = {key: e.gone_since or now for key, e in self.owned.items() if key.target not in here}
        for key in self._under_another_engine(gone):
            del gone[key]
            if key.setting == CPUS and not self.has_rules:
                message = (
                    f"container {key.target} still runs, but not under this engine, so it stays "
                    "pinned; run this again with DOCKER_HOST set to its engine's socket"
                )
                plan.failures.append(Remark(CONTAINERS, message))
        for rank, key in enumerate(sorted(gone, key=gone.__getitem__, reverse=True)):
            has_expired = now - gone[key] > EXPIRY_SECONDS or rank >= MOST_GONE
            if has_expired or not self.has_rules or key.target in names:
                plan.forget.add(key)
            else:
                plan.keep[key] = self.owned[key]._replace(gone_since=gone[key])

    def _under_another_engine(self, keys: Iterable[Key]) -> list[Key]:
        ids = {container.id for container in self.listed}
        return [
            key
            for key in keys
            if (entry := self.owned[key]).identity not in ids
            and entry.cgroup
            and not entry.gone_since
            and cgroups.populated(self.machine.files, entry.cgroup)
        ]

    def write(self, changes: Sequence[Change]) -> Errors:
        by_container: dict[str, list[Change]] = {}
        for change in changes:
            by_container.setdefault(change.key.target, []).append(change)
        groups = [*by_container.values()]
        errors = {
            change.key: error
            for group, error in zip(groups, side_by_side(self._write, groups), strict=True)
            for change in (group if error else ())
        }
        self.late |= {key for key, error in errors.items() if isinstance(error, NoAnswer)}
        return {key: str(error) for key, error in errors.items()}

    def _write(self, changes: Sequence[Change]) -> None:
        for change in changes:
            tenant, setting = self.seen[change.key.target][1], change.key.setting
            value = everything(self.context, setting) if tenant.inherits else change.cpus
            path = cgroups.request_path(tenant.cgroup, setting)
            if tenant.direct:
                # Unlike Docker, a cgroup can be given CPUs that are offline just now.
                if change.releases and setting == CPUS:
                    value = self.context.topology.present
                self.machine.files.write(path, str(value))
                continue
            # The engine takes long to do the same. This would hide one that does not do it at all.
            if self.context.engine_enforces and tenant.running and setting == CPUS:
                with suppress(Incomplete):
                    self.machine.files.write(path, str(value))
            self.machine.containers.pin(tenant.identity, setting, value)

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        def outcome(change: Change) -> Outcome:
            container, before, _ = self.seen[change.key.target]
            found, error = self._inspect(container), errors.get(change.key, "")
            if not found:
                return Outcome(change, Result.GONE)
            after = found[1]
            was, now = before.pins[CPUS].requested, after.pins[CPUS].requested
            if before.running and not before.direct and was != now == change.cpus:
                self.saw_engine_enforce = True
            result = judge(self.machine.files, change, after, error, "the engine")
            if after.inherits and not after.running and not error:
                return result._replace(result=Result.DONE, settled=str(change.cpus), detail="")
            has_ended = before.running and not after.running
            return Outcome(change, Result.GONE) if has_ended and result.detail else result

        return [
            Outcome(change, Result.FAILED, "", str(result), isinstance(result, NoAnswer))
            if isinstance(result, Incomplete)
            else result._replace(is_late=change.key in self.late)
            for change, result in zip(changes, side_by_side(outcome, changes), strict=True)
        ]


def last_known(machine: Machine, context: Context, names: Collection[str]) -> Iterator[Tenant]:
    """A container that cannot be asked about is not gone: it is where the ledger last saw it."""
    matcher = Matcher(context.layout) if names else None
    for name in names:
        key = Key(CONTAINERS, CPUS, name)
        entry = context.ledger.entries.get(key)
        if not matcher or not entry or entry.gone_since or not entry.wanted:
            continue
        running_on = entry.cgroup and cgroups.effective(machine.files, entry.cgroup, CPUS)
        cpus = running_on or CpuSet.parse_or_empty(entry.settled)
        # An edit may have renamed its lane, or given it another.
        home = matcher.lane_by_parent(entry.cgroup.rpartition("/")[0])
        named = [home] if home else matcher.lanes_by_name(name)
        is_guess = entry.layout != context.layout.digest and len(named) != 1
        lane = named[0].name if len(named) == 1 else entry.lane
        yield Tenant(key, lane, cpus, bool(running_on), False, entry.cgroup, is_guess)


def _unreadable(errors: Mapping[str, Incomplete]) -> Iterator[Remark]:
    """An engine that hangs is one line, however many containers it has."""
    names_by_error: dict[str, list[str]] = {}
    for name, error in errors.items():
        names_by_error.setdefault(str(error), []).append(name)
    for reason, names in names_by_error.items():
        message = f"container{'s' * (len(names) > 1)} {listed(names)} cannot be read: {reason}"
        yield Remark(CONTAINERS, message, is_late=isinstance(errors[names[0]], NoAnswer))


def side_by_side(
    call: Callable[[Item], Answer], items: Sequence[Item]
) -> list[Answer | Incomplete]:
    """So that one slow container costs only itself."""

    def attempt(item: Item) -> Answer | Incomplete:
        try:
            return call(item)
        except Incomplete as error:
            return error

    if len(items) < 2:
        return [*map(attempt, items)]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(WORKERS) as pool:
        return [*pool.map(attempt, items)]


def _advise_on_stored_pin(plan: Plan, tenant: ObservedTenant, lane: Lane) -> None:
    for setting in SETTINGS:
        key, stored = Key(CONTAINERS, setting, tenant.name), tenant.pins[setting].stored
        wanted = getattr(lane, setting)
        if not stored or not wanted or stored == wanted:
            continue
        note = Remark(
            CONTAINERS,
            f"{tenant.subject} has a legacy-hook GPU, so its stored {setting} ({stored}) cannot be "
            f"changed and will return now and then; recreate it with `cgroup_parent: {lane.slice}` "
            "in place of `cpuset`",
        )
        plan.note_once(key, note)
