"""The one guard: a CPU changes hands only once its old owner can leave.

While a tenant is stuck on CPUs that an edit gives away, its lane keeps them, and so does every lane
that was to get them. The pass then works from that layout. Caps, slices, the shield and cache
ceilings follow it like any other, which also takes back what a failed move has left behind.

Within one layout, a tenant moves only onto CPUs that have its limits, and keeps its limits on the
CPUs that it has not left.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from hosttune.change import (
    DRIFT,
    LOAN,
    AnyChange,
    Effect,
    Goal,
    Outcome,
    Phase,
    Remark,
    Result,
    Target,
    Tenant,
)
from hosttune.config.model import SLICE_ROOT
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.engine.survey import Survey
from hosttune.errors import listed
from hosttune.kinds import FOLLOWING_KINDS, LANE_KINDS, LOAN_KINDS, LOANS, TENANT_KINDS, UNITS
from hosttune.layout.model import Layout
from hosttune.layout.resolve import with_cpus
from hosttune.ledger import Key, Ledger
from hosttune.settings.base import CpuLimit
from hosttune.settings.table import all_settings


@dataclass(frozen=True)
class Leaver:
    """A tenant on CPUs that its lane is to give up."""

    tenant: Tenant
    lane: str  # under its present name, if the lane is still there
    cpus: CpuSet


def present_names(layout: Layout, ledger: Ledger) -> dict[str, str]:
    """By each lane in force, its name in this layout. A new name on its CPUs is a renaming."""
    names = {name: lane.name for name in ledger.lanes if (lane := layout.lane(name))}
    for name, before in ledger.lanes.items():
        new = [ln for ln in layout.lanes if ln.cpus & before.cpus and ln.name not in names.values()]
        if name not in names:
            heir = max(new, key=lambda lane: len(lane.cpus & before.cpus), default=None)
            names[name] = heir.name if heir else name
    return names


def cpus_in_force(layout: Layout, ledger: Ledger) -> dict[str, CpuSet]:
    names = present_names(layout, ledger)
    return {names[old]: lane.cpus | lane.offline for old, lane in ledger.lanes.items()}


class Guard:
    """Of one survey. It reads the tenants only if some lane is to give up a CPU or a limit."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.context, self.layout = survey, survey.context, survey.context.layout
        self._before = cpus_in_force(self.layout, self.context.ledger)
        self._untried: list[Outcome] = []  # why the stuck ones' own moves are not even tried

    # Single changes that must wait.

    def deferred(self, changes: Sequence[AnyChange], earlier: Sequence[Outcome]) -> list[Outcome]:
        """Given what became of the earlier phases."""
        moves = [c for c in changes if c.phase is Phase.MOVE and c.effect is not Effect.VERIFY]
        lifts = [change for change in changes if change.phase is Phase.LIFT]
        reasons = dict([*self._early_moves(moves), *self._early_lifts(lifts, earlier)][::-1])
        reasons |= self._early_loans(changes, earlier)
        reasons |= {outcome.change.key: outcome.detail for outcome in self.blocked(changes)}
        return [_deferred(c, reasons[c.key]) for c in changes if c.key in reasons]

    def blocked(self, changes: Sequence[AnyChange]) -> list[Outcome]:
        """Those that would do harm whatever else the pass does."""
        read = self.survey.kinds - self.survey.unread_kinds
        return [
            _deferred(c, c.blocked) for c in changes if c.blocked and c.unblocked_by not in read
        ]

    @cached_property
    def _limits(self) -> list[CpuLimit[Any, Any]]:
        """Even those of a kind that `--only` leaves alone."""
        settings = all_settings(self.survey.named_kinds)
        return [each(self.context) for each in settings if issubclass(each, CpuLimit)]

    def _early_moves(self, moves: Sequence[AnyChange]) -> Iterator[tuple[Key, str]]:
        where = {tenant.key: tenant.cpus for plan in self.survey.plans for tenant in plan.tenants}
        for move in moves:
            lane, cpus = self.layout.lane(move.lane), where.get(move.key)
            is_confined = cpus and not self.context.topology.online <= cpus
            if (
                lane
                and cpus
                and is_confined
                and any(limit.is_unready(lane, cpus, move.cpus) for limit in self._limits)
            ):
                yield move.key, f"the CPUs of lane {move.lane} are not capped yet"

    def _early_loans(
        self, changes: Sequence[AnyChange], earlier: Sequence[Outcome]
    ) -> Iterator[tuple[Key, str]]:
        """A lent core has the borrower's limits before it comes, and until it has left."""
        failed = [o.change for o in earlier if o.is_stopped and o.change.key.kind in LOAN_KINDS]
        for change in changes:
            lane = self.layout.lane(change.lane)
            if change.key.kind == LOANS and change.phase is Phase.CLOSE and lane:
                if failed or any(x.is_unready(lane, lane.cpus, change.cpus) for x in self._limits):
                    yield change.key, f"CPUs {change.cpus} lack the limits of lane {lane.name}"
            elif change.phase is Phase.LIFT:
                for loan in (c for c in failed if c.key.kind == LOANS and c.phase is Phase.PREPARE):
                    if loan.cpus & change.cpus:
                        yield change.key, f"{loan.target.subject} has not given them back"

    def _early_lifts(
        self, lifts: Sequence[AnyChange], earlier: Sequence[Outcome]
    ) -> Iterator[tuple[Key, str]]:
        for outcome in earlier:  # a child of a lane's mixed slice is no tenant, but counts as one
            stuck = outcome.change
            if stuck.key.kind in FOLLOWING_KINDS and stuck.lane and outcome.result is Result.FAILED:
                cpus, reason = CpuSet.parse_or_empty(outcome.settled), _not_moved(stuck.target)
                yield from ((lift.key, reason) for lift in lifts if lift.cpus & cpus)
        for limit in self._limits if lifts else ():
            # Undoing someone else's limit takes nothing from a tenant that hosttune gave it.
            # The end of a loan has its own guard, which need not ask Docker.
            own = [c for c in lifts if limit.owns(c.key) and c.cause not in (DRIFT, LOAN)]
            if not any(limit.frees(lift, lane) for lift in own for lane in self.layout.lanes):
                continue
            for tenant, cpus in self._strays(limit, earlier):
                # Where the ledger's lane may be out of date, the tenant could be in any lane now.
                lane = self.layout.lane(tenant.lane)
                lanes = self.layout.lanes if tenant.is_remembered else filter(None, [lane])
                for lane in lanes:
                    freeing = (c for c in own if c.cpus & cpus and limit.frees(c, lane))
                    yield from ((lift.key, _not_moved(tenant)) for lift in freeing)

    def _strays(
        self, limit: CpuLimit[Any, Any], earlier: Sequence[Outcome]
    ) -> Iterator[tuple[Tenant, CpuSet]]:
        """The tenants that were under this limit, each with its CPUs outside its lane."""
        online, moves = self.context.topology.online, {o.change.key: o for o in earlier}
        before = self.context.ledger.lanes.values()
        limited = CpuSet.union(lane.cpus for lane in before if {*lane.keys} & {*limit.names})
        for tenant in self.survey.tenants:
            lane, move = self.layout.lane(tenant.lane), moves.get(tenant.key)
            if move and move.result in (Result.DONE, Result.GONE):
                continue
            cpus = tenant.cpus | CpuSet.parse_or_empty(move.settled if move else "")
            # One that runs everywhere was never under the limit, unless every CPU had it.
            if online <= limited or not online <= cpus:
                yield tenant, cpus - lane.cpus if lane and not tenant.is_remembered else cpus

    # Lanes that must wait.

    @cached_property
    def _leavers(self) -> dict[Key, Leaver]:
        context, layout = self.context, self.layout
        now = {lane.name: lane.cpus for lane in layout.lanes}
        online, kinds = context.topology.online, TENANT_KINDS - layout.released
        given_up = {n: cpus & online - now.get(n, EMPTY) for n, cpus in self._before.items()}
        is_whole = layout.is_placed and context.container_ids is None
        if not (is_whole and kinds and self.survey.kinds & LANE_KINDS and any(given_up.values())):
            return {}
        names, leavers = present_names(layout, context.ledger), {}
        for tenant in self.survey.tenants:
            entry = context.ledger.entries.get(tenant.key)
            goes_with_slice = tenant.key.kind != UNITS and f"/{SLICE_ROOT}/" in tenant.cgroup
            if not entry or tenant.in_place or goes_with_slice or tenant.key.kind not in kinds:
                continue
            # A stuck tenant's entry keeps the name that its lane had before an edit that waits.
            there = (name for name, cpus in self._before.items() if cpus & tenant.cpus)
            lane = names.get(entry.lane) or next(there, entry.lane)
            own = EMPTY if tenant.is_remembered else now.get(tenant.lane, EMPTY)
            if cpus := tenant.cpus & given_up.get(lane, EMPTY) - own:
                leavers[tenant.key] = Leaver(tenant, lane, cpus)
        return leavers

    @cached_property
    def _moves(self) -> list[AnyChange]:
        return [change for change in self.survey.changes if change.key in self._leavers]

    def known_stuck(self) -> list[Leaver]:
        """Those that cannot be seen, that this pass leaves alone, or that may not move."""
        if not self._leavers:
            return []
        doomed = self.survey.foreseen(self.survey.changes)[0]
        self._untried = self.blocked(self._moves)
        self._untried += (outcome for outcome in doomed if outcome.change.key in self._leavers)
        free = {move.key for move in self._moves} - {o.change.key for o in self._untried}
        return [leaver for key, leaver in self._leavers.items() if key not in free]

    def retries(self) -> list[AnyChange]:
        """The moves that failed last time. They go first, or each pass would have to turn back.

        Where it can, a tenant only gives up CPUs, since its new ones are not ready for it.
        """
        visible = [change for change in self.survey.changes if change.effect is Effect.VISIBLE]
        changing = tuple(f"{change.entry.cgroup}/" for change in visible if change.entry.cgroup)
        retries = []
        for move in (move for move in self._moves if move.effect is Effect.VISIBLE):
            cpus = move.cpus & self._leavers[move.key].tenant.cpus or move.cpus
            needs_parent = move.entry.cgroup.startswith(changing) and cpus == move.cpus
            if self.context.ledger.entries[move.key].pending and not needs_parent:
                entry = replace(move.entry, wanted=str(cpus))
                retries.append(
                    replace(move, goal=Goal(cpus), cpus=cpus, new=str(cpus), entry=entry)
                )
        unsafe = dict(self._early_moves(retries))
        return [move for move in retries if move.key not in unsafe]

    def stuck_after(self, phase: Phase, outcomes: Sequence[Outcome]) -> list[Leaver]:
        if phase is Phase.TIGHTEN:  # better to know now than after half the moves
            outcomes = self._untried = self.deferred(self._moves, outcomes)
        stopped = {outcome.change.key for outcome in outcomes if outcome.is_stopped}
        return [leaver for key, leaver in self._leavers.items() if key in stopped]

    def waiting(self, stuck: Sequence[Leaver]) -> Survey:
        """A survey of the layout that is safe meanwhile."""
        layout = with_cpus(self.layout, self._kept_cpus(stuck), self.context.topology)
        waiting = self.survey.with_layout(replace(layout, is_waiting=True))
        # Their entries stay as they are, so that the next pass knows what has failed.
        keys = {leaver.tenant.key for leaver in stuck}
        for plan in waiting.plans:
            plan.changes = [change for change in plan.changes if change.key not in keys]
            plan.keep = {key: entry for key, entry in plan.keep.items() if key not in keys}
        return waiting

    def what_waits(self, waiting: Survey, stuck: Sequence[Leaver]) -> Iterable[Outcome]:
        yield from self._untried
        wanted = {key: e.wanted for plan in waiting.plans for key, e in plan.keep.items()}
        wanted |= {change.key: change.entry.wanted for change in waiting.changes}
        own = {leaver.tenant.key for leaver in stuck}
        for change in self.survey.changes:
            is_kernels = change.key.kind in FOLLOWING_KINDS and not change.entry.cgroup  # dozens
            is_made = wanted.get(change.key) == change.entry.wanted or change.cause == LOAN
            if change.effect is Effect.VISIBLE and not (is_kernels or is_made or change.key in own):
                near = next((leaver for leaver in stuck if leaver.cpus & change.cpus), stuck[0])
                is_same = near.cpus & change.cpus and not change.target.subject
                yield _deferred(change, _not_moved(near.tenant, "them" if is_same else near.cpus))

    def summary(self, stuck: Sequence[Leaver]) -> Remark:
        kept = self._kept_cpus(stuck).items()
        lanes = " and ".join(f"lane {name} on CPUs {cpus}" for name, cpus in kept if cpus)
        names = listed(str(leaver.tenant.subject) for leaver in stuck)
        text = f"the edit waits, with {lanes}, until these can be moved: {names}"
        return Remark(min(self.survey.kinds & LANE_KINDS), text)

    def _kept_cpus(self, stuck: Sequence[Leaver]) -> dict[str, CpuSet]:
        kept = {leaver.lane: self._before[leaver.lane] for leaver in stuck}
        while True:
            taken = CpuSet.union(kept.values())
            blocked = [ln for ln in self.layout.lanes if ln.name not in kept and ln.cpus & taken]
            more = {
                lane.name: self._before[lane.name] for lane in blocked if lane.name in self._before
            }
            if not more:
                return kept | {lane.name: lane.cpus - taken for lane in blocked}
            kept |= more


def _deferred(change: AnyChange, reason: str) -> Outcome:
    return Outcome(change, Result.DEFERRED, detail=reason)


def _not_moved(stuck: Tenant | Target[Any], cpus: object = "them") -> str:
    return f"{stuck.subject} of lane {stuck.lane} was not moved off {cpus}"
