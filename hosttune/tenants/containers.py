"""Containers as tenants."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property

from hosttune.change import Plan, Remark, Tenant
from hosttune.context import Context
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, NoAnswer, listed, plural
from hosttune.kinds import CONTAINERS, UNITS
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.machine.docker_parents import DockerParents
from hosttune.machine.ports import CPUS, Container
from hosttune.machine.side_by_side import Answer, Item, side_by_side
from hosttune.tenants.borrowers import without_loan
from hosttune.tenants.matching import Matcher
from hosttune.tenants.rules import Candidate, Matches, Rules
from hosttune.tenants.source import (
    PINS,
    Claim,
    ObservedTenant,
    Placement,
    Source,
    read_pins,
    require_cpusets,
)

TIMER_SECONDS = 120
# A container may be made while a pass runs. If it seems any later, the clock was set back.
PASS_SECONDS = 30
EXPIRY_SECONDS = 1800
COMPOSE_SERVICE = "com.docker.compose.service"
MOST_GONE = 200  # so that a busy CI cannot swell the ledger


class Containers(Source):
    kind, manager = CONTAINERS, "the engine"
    stores_for_good = is_slow = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.owned = dict(context.ledger.of_kind(CONTAINERS))
        self.matcher = Matcher(context.layout)
        self.listed: Sequence[Container] = ()
        self.found: dict[str, tuple[Container, ObservedTenant, list[Lane]]] = {}
        self.unreadable: dict[str, Incomplete] = {}
        self.renamed: set[Key] = set()  # the keys of names that containers no longer have
        self.left_alone: list[Tenant] = []
        self.elsewhere: set[Key] = set()  # still running, under another engine
        self.rules = Rules(context, CONTAINERS, ())

    def observe(self) -> None:
        members = self._slice_members()
        self.is_in_use = bool(self.matcher.has_rules or self.owned or members)
        if not self.is_in_use:
            return
        require_cpusets(self.machine.files)
        self.machine.containers.begin_pass()
        ids = self.context.container_ids
        self.listed = self.machine.containers.list(ids) if ids is None or ids else ()
        known = members | {entry.identity for entry in self.owned.values()}
        names = {key.target for key in self.owned}  # a container may have been made afresh
        concerned = [
            item
            for item in self.listed
            if item.id in known or item.name in names or self.may_match(item)
        ]
        for item, found in zip(concerned, side_by_side(self._inspect, concerned), strict=True):
            if isinstance(found, Incomplete):
                self.unreadable[item.name] = found
            elif found:
                self.found[found[0].name] = found
        self._follow_renames()
        self.rules = Rules(self.context, CONTAINERS, self._matches())
        for name, (container, tenant, lanes) in self.found.items():
            lanes = self.rules.settle(_candidate(container), lanes, self.matcher.names(container))
            self.found[name] = container, tenant, lanes
        self.left_alone = [*self._last_known(self.unreadable)]
        if self.context.container_ids is None:
            self.elsewhere = self._under_another_engine()

    def _slice_members(self) -> set[str]:
        files, layout = self.machine.files, self.context.layout
        if layout.released & {CONTAINERS, UNITS}:
            return set()
        slices = {name for lane in layout.lanes for name in lane.slices}
        slices &= set(cgroups.lane_slices(files))
        return {
            container_id
            for name in slices
            # With every slice empty, a pass never has to import the engine's client.
            if cgroups.populated(files, cgroups.slice_cgroup(name))
            for container_id in cgroups.containers_in(
                files, name, self.machine.containers.scope_prefix
            )
        }

    def may_match(self, item: Container) -> bool:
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
                or container.cgroup.startswith(tuple(map(cgroups.slice_cgroup, home.slices)))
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
            young=-PASS_SECONDS < self.context.now - item.created < TIMER_SECONDS,
            parent=container.cgroup_parent or cgroups.DEFAULT_SLICE,
        )
        return replace(container, labels=item.labels, created=item.created), seen, lanes

    def _follow_renames(self) -> None:
        """The ledger is keyed by name, so the plan works on a copy that has today's names."""
        names = {tenant.identity: name for name, (_, tenant, _) in self.found.items()}
        moved = {
            key: key._replace(target=names[entry.identity])
            for key, entry in self.owned.items()
            if names.get(entry.identity, key.target) != key.target
        }
        if not moved:
            return
        ledger = copy(self.context.ledger)
        ledger.entries = {key: e for key, e in ledger.entries.items() if key not in moved}
        for old, new in moved.items():
            # compose starts a replacement under another name; its final name has the history.
            own = self.owned[old]
            ledger.entries[new] = ledger.entries.get(new, own)
            if own.found != ledger.entries[new].wanted:  # or it is only a copy of hosttune's pin
                ledger.entries[new] = replace(ledger.entries[new], found=own.found)
        self.context = replace(self.context, ledger=ledger)
        self.owned = dict(ledger.of_kind(CONTAINERS))
        self.renamed = {*moved, *moved.values()}

    def _matches(self) -> Iterator[Matches]:
        matched = [list[Candidate]() for _ in self.matcher.rules]
        for item in self.listed:
            item = self.found[item.name][0] if item.name in self.found else item
            for number in self.matcher.rules_of(item):
                matched[number].append(_candidate(item))
        for (rule, lane), candidates in zip(self.matcher.rules, matched, strict=True):
            yield Matches(str(rule), lane, candidates)

    def _missing(self) -> dict[Key, Entry]:
        here = self.found.keys() | self.unreadable.keys()
        return {key: entry for key, entry in self.owned.items() if key.target not in here}

    def _under_another_engine(self) -> set[Key]:
        ids = {container.id for container in self.listed}
        return {
            key
            for key, entry in self._missing().items()
            if entry.identity not in ids
            and entry.cgroup
            and not entry.gone_since
            and cgroups.populated(self.machine.files, entry.cgroup)
        }

    def _last_known(self, names: Collection[str]) -> Iterator[Tenant]:
        """A container that cannot be asked about is taken to be where the ledger last saw it."""
        for name in names:
            key = Key(CONTAINERS, CPUS, name)
            entry = self.owned.get(key)
            if not entry or entry.gone_since or not entry.wanted:
                continue
            running_on = entry.cgroup and cgroups.effective(self.machine.files, entry.cgroup, CPUS)
            cpus = running_on or CpuSet.parse_or_empty(entry.settled)
            cpus = without_loan(self.context, entry.cgroup, None, cpus)
            # An edit may have renamed its lane, or given it another.
            home = self.matcher.lane_by_parent(entry.cgroup.rpartition("/")[0])
            named = [home] if home else self.matcher.lanes_by_name(name)
            is_guess = entry.layout != self.context.layout.digest and len(named) != 1
            lane = named[0].name if len(named) == 1 else entry.lane
            yield Tenant(key, lane, cpus, bool(running_on), False, entry.cgroup, is_guess)

    def remembered(self) -> list[Tenant]:
        return [*self._last_known(dict.fromkeys(key.target for key in self.owned))]

    def claims(self) -> Iterator[Claim]:
        layout = self.context.layout
        ruling = [lane for lane in layout.lanes if lane.containers or lane.other_containers]
        for home in self._homes() if ruling else ():
            yield from (Claim(home, lane.name, lane.cpus) for lane in ruling)
        for container, tenant, lanes in self.found.values():
            for lane in lanes:
                if tenant.cgroup:
                    yield Claim(_scope(tenant.cgroup), lane.name, lane.cpus, tenant.subject)
                else:
                    yield Claim(self._birthplace(container.cgroup_parent), lane.name, lane.cpus)
        # The engine may be down, or this pass may have asked it about only a few containers.
        unseen = {key: entry for key, entry in self.owned.items() if key.target not in self.found}
        for known in self._last_known({key.target for key in unseen}):
            cpus = owner.cpus if (owner := layout.lane(known.lane)) else known.cpus
            if known.cgroup:
                yield Claim(_scope(known.cgroup), known.lane, cpus, known.subject)
        for entry in unseen.values():
            if entry.wanted and entry.parent and (owner := layout.lane(entry.lane)):
                yield Claim(self._birthplace(entry.parent), owner.name, owner.cpus)

    def _birthplace(self, own_parent: str = "") -> str:
        """The cgroup in which a container with this `cgroup_parent` starts."""
        if self.machine.containers.scope_prefix != "libpod-":
            return self._docker_parents.cgroup(own_parent)
        parent = own_parent or cgroups.MACHINE_SLICE
        return cgroups.slice_cgroup(parent) if parent.endswith(".slice") else parent

    @cached_property
    def _docker_parents(self) -> DockerParents:
        def ask_driver() -> str:
            with suppress(Incomplete):
                return "" if self.has_failed else self.machine.containers.cgroup_driver()
            return ""

        return DockerParents(self.machine.files, ask_driver)

    def _homes(self) -> Iterator[str]:
        """The cgroups that may hold a container of any lane with rules."""
        yield self._birthplace()
        if self.has_failed:
            # Nobody can say whose these are, so a slice with one must not get its first pin now.
            pinned = {entry.cgroup for entry in self.context.ledger.entries.values()}
            for scope, _ in cgroups.container_scopes(self.machine.files):
                if pinned.isdisjoint((scope, *cgroups.ancestors(scope))):
                    yield scope.rpartition("/")[0]

    def placements(self) -> Sequence[Placement]:
        return [(tenant, lanes[0] if lanes else None) for _, tenant, lanes in self.found.values()]

    def complete(self, plan: Plan) -> None:
        self.rules.complete(plan, self._unnamed)
        for tenant, lane in self.placements():
            if lane and lane.cpus and tenant.direct:
                _advise_on_stored_pin(plan, tenant, lane)
        plan.failures += _unreadable(self.unreadable)
        plan.tenants += self.left_alone
        plan.is_whole = not self.unreadable
        for key in self.renamed - plan.keep.keys():
            if key in self.owned:
                plan.keep[key] = self.owned[key]
            else:
                plan.forget.add(key)
        if self.context.container_ids is None:
            self._expire(plan)

    def _unnamed(self) -> list[Candidate]:
        return [_candidate(item) for item in self.listed if not self.matcher.names(item)]

    def _expire(self, plan: Plan) -> None:
        now, names = self.context.now, {container.name for container in self.listed}
        for key in sorted(self.elsewhere):
            if key.setting == CPUS and not self.matcher.has_rules:
                message = (
                    f"container {key.target} still runs, but not under this engine, so it stays "
                    "pinned; run this again with DOCKER_HOST set to its engine's socket"
                )
                plan.failures.append(Remark(CONTAINERS, message))
        lifted = (key for key in self.context.ledger.lifted if key.kind == CONTAINERS)
        plan.forget |= {k for k in lifted if self.is_in_use and k.target not in names} - {
            *self.owned
        }
        missing = self._missing().items()
        gone = {key: e.gone_since or now for key, e in missing if key not in self.elsewhere}
        for rank, key in enumerate(sorted(gone, key=gone.__getitem__, reverse=True)):
            has_expired = now - gone[key] > EXPIRY_SECONDS or rank >= MOST_GONE
            if has_expired or not self.matcher.has_rules or key.target in names:
                plan.forget.add(key)
            else:
                plan.keep[key] = replace(self.owned[key], gone_since=gone[key])

    def unassigned(self) -> list[Container]:
        """The containers that no rule and no lane's slice has placed."""
        placed = self.unreadable.keys() | {name for name, found in self.found.items() if found[2]}
        return [container for container in self.listed if container.name not in placed]

    def pin(self, tenant: ObservedTenant, setting: str, value: CpuSet, releases: bool) -> None:
        self.machine.containers.pin(tenant.identity, setting, value)

    def read_again(self, names: Sequence[str]) -> Mapping[str, ObservedTenant | Incomplete | None]:
        def again(name: str) -> ObservedTenant | None:
            found = self._inspect(self.found[name][0])
            return found[1] if found else None

        return dict(zip(names, side_by_side(again, names), strict=True))

    def each(
        self, call: Callable[[Item], Answer], items: Sequence[Item]
    ) -> list[Answer | Incomplete]:
        return side_by_side(call, items)


def _candidate(container: Container) -> Candidate:
    labels = [f"label: {key}={value}" for key, value in container.labels.items()]
    image, service = f"image: {container.image}", container.labels.get(COMPOSE_SERVICE)
    # compose names a project after its folder, and an image that it builds after the project.
    traits = [image, f"service: {service}"] if service else [image]
    return Candidate(container.name, container.running, [image, *labels], traits)


def _scope(cgroup: str) -> str:
    """crun runs a container one level below its scope."""
    return cgroup.removesuffix("/container")


def _unreadable(errors: Mapping[str, Incomplete]) -> Iterator[Remark]:
    """An engine that hangs is one line, however many containers it has."""
    names_by_error: dict[str, list[str]] = {}
    for name, error in errors.items():
        names_by_error.setdefault(str(error), []).append(name)
    for reason, names in names_by_error.items():
        message = f"{plural('container', len(names))} {listed(names)} cannot be read: {reason}"
        yield Remark(CONTAINERS, message, is_late=isinstance(errors[names[0]], NoAnswer))


def _advise_on_stored_pin(plan: Plan, tenant: ObservedTenant, lane: Lane) -> None:
    for setting in PINS:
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
