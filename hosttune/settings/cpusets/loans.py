"""The lane key `lend`: each of a borrower's cgroups gets the CPUs that are on loan."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from hosttune.change import LOAN, Change, Effect, Goal, Phase, Subject, Target
from hosttune.config.model import SLICE_ROOT
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, Problem, plural
from hosttune.kinds import LOANS
from hosttune.layout.model import Lane, Offer
from hosttune.layout.offers import whole_cores
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS
from hosttune.settings.base import Loss, Metric, Setting, Verdict
from hosttune.tenants import affinities, direct_pins
from hosttune.tenants.borrowers import pinned_cgroups, widenings, without_loan
from hosttune.tenants.loans import read_loans
from hosttune.tenants.recall import Widening, narrow, take_back, write_widenings

BORROWED = "borrowed_cpus"


@dataclass(frozen=True, kw_only=True)
class Borrower(Target[CpuSet]):
    own: CpuSet


Lending = Change[Borrower, CpuSet]


class Borrowers(Setting[Borrower, CpuSet]):
    kind, names, lifts_to_found = LOANS, (BORROWED,), True
    looks_again = True  # a new job borrows once it has its pin
    metrics = (Metric("lane_lendable_cores", "The most cores that a lane may lend."),)

    def targets(self) -> Iterator[Borrower]:
        layout, ledger = self.context.layout, self.context.ledger
        self.widened = self.context.shared(widenings)
        known = {*self.widened, *(key.target for key, _ in ledger.of_kind(LOANS))}
        lanes: dict[str, Lane | None] = dict.fromkeys(sorted(known))
        for lane in (lane for lane in layout.lanes if lane.borrowed):
            groups = (each for c in pinned_cgroups(ledger, lane) for each in direct_pins.layers(c))
            lanes |= dict.fromkeys(groups, lane)
        targets = (self._target(cgroup, lane) for cgroup, lane in lanes.items())
        yield from (each for each in targets if each.wanted or each.cgroup in known)
        if layout.offers:  # a slice or a service that starts must be seen, and borrow, at once
            self.cgroups_to_watch = ("", f"/{SLICE_ROOT}", *self._homes_of_units())

    def _homes_of_units(self) -> Iterator[str]:
        layout = self.context.layout
        names = {name for offer in layout.offers for name in (offer.lender, offer.borrower)}
        for lane in (lane for lane in layout.lanes if lane.name in names and lane.units):
            groups = pinned_cgroups(self.context.ledger, lane)
            yield from (each.rpartition("/")[0] for each in groups if each.endswith(".service"))

    def _target(self, cgroup: str, lane: Lane | None) -> Borrower:
        """One with no pin follows its parent, and one with a narrower pin keeps that."""
        value = cgroups.requested(self.files, cgroup, CPUS)
        own = without_loan(self.context, cgroup, lane, value)
        wanted = own | lane.borrowed if lane and own == lane.cpus else None
        if wanted and value - wanted:  # it gains only in a later pass, once it has left those
            wanted &= value
        return Borrower(
            key=Key(LOANS, BORROWED, cgroup),
            value=value,
            wanted=wanted,
            own=own,
            subject=Subject("cgroup", cgroup),
            lane=lane.name if lane else "",
            cgroup=cgroup,
        )

    def parse(self, text: str) -> CpuSet:
        return CpuSet.parse_or_empty(text)

    def goal(self, target: Borrower, before: Entry | None) -> Goal[CpuSet]:
        return Goal(target.wanted or target.own, is_release=not target.wanted)

    def refine(self, change: Lending) -> Lending:
        target, new = change.target, change.goal.value
        is_noted = target.cgroup in self.widened
        needs_note = change.effect is Effect.NONE and is_noted == change.releases
        return replace(
            change,
            entry=replace(change.entry, found=str(target.own)),
            effect=Effect.HIDDEN if needs_note else change.effect,
            cause=LOAN,
            cpus=(new - target.value) | (target.value - new),
            phase=Phase.CLOSE if new - target.value else Phase.PREPARE,
            goes_last=bool(new - target.value),  # any new property makes systemd write its own pin
        )

    def write_all(self, changes: Sequence[Lending]) -> Mapping[Key, Incomplete]:
        """The daemon recalls without the lock, so this looks at the loans before and after."""
        keys = {change.target.cgroup: change.key for change in changes}
        for target in (change.target for change in changes if change.target.wanted):
            added = self.context.layout.borrowable(target.lane)
            self.widened[target.cgroup] = Widening(target.own, added)
        self._unnoted, self._lent = self._note(), self._still_lent()
        with affinities.kept(self.context, self.plan, changes):
            errors = {**super().write_all(changes)}
        if (lent := self._still_lent()) != self._lent:
            late = take_back(self.machine, self.context.topology, lent)
            errors |= {keys[cgroup]: error for cgroup, error in late.items() if cgroup in keys}
        if left := [c.target.cgroup for c in changes if c.releases and c.key not in errors]:
            for cgroup in left:
                self.widened.pop(cgroup, None)
            self._note()  # if this fails, the next pass tries again
        return errors

    def _note(self) -> Incomplete | None:
        try:
            write_widenings(self.machine, self.widened)
        except Incomplete as error:
            return error
        return None

    def _still_lent(self) -> CpuSet:
        return self.context.layout.lent & read_loans(self.machine).cpus

    def write(self, change: Lending) -> None:
        cgroup, cpus = change.target.cgroup, change.goal.value & self._lent
        if not (widening := self.widened.get(cgroup)):
            return
        if change.phase is Phase.PREPARE:
            narrow(self.machine, cgroup, widening, cpus)
        elif self._unnoted:  # no recall would find it
            raise self._unnoted
        elif widening.explains(cgroups.requested(self.files, cgroup, CPUS)):
            self.files.write(cgroups.request_path(cgroup, CPUS), str(widening.own | cpus))

    def read(self, change: Lending) -> Borrower | None:
        now = cgroups.requested(self.files, change.target.cgroup, CPUS)
        return replace(change.target, value=now) if now else None

    def mismatch(self, change: Lending, after: Borrower) -> str:
        is_widening = change.phase is Phase.CLOSE
        missing = change.cpus & self._still_lent() - after.value if is_widening else EMPTY
        left = EMPTY if is_widening else change.cpus & after.value
        return f"it reads {after.value} after the write" if missing or left else ""

    def judge(self) -> Verdict:
        return Verdict.of(map(self._judge, self.context.layout.offers))

    def _judge(self, offer: Offer) -> Verdict:
        lane = self.context.layout.require_lane(offer.lender)
        if offer.portions or not lane.cpus:
            return Verdict()
        if offer.spare >= offer.cores:
            what = f"it has {offer.cores} {plural('core', offer.cores)}, and keeps as many spare"
            fix = f"write `spare: {offer.cores - 1}`" if offer.cores > 1 else "give it more cores"
        elif not whole_cores(lane, self.context.topology):
            what = "it has no whole core that the scheduler uses"
            fix = "name its cores with `cores`, outside isolcpus"
        else:
            what = "its cores share a clock with those that it must keep"
            fix = f"give lanes {lane.name} and {offer.borrower} the same caps, or lower `spare`"
        problems = [Problem(f"lane {lane.name} has nothing to lend: {what}", fix, offer.place)]
        return Verdict(absent=problems) if lane.offline else Verdict(problems)

    def figures(self) -> Iterable[tuple[Metric, str, float]]:
        offers = self.context.layout.offers
        return ((self.metrics[0], o.lender, o.cores_of(len(o.portions))) for o in offers)

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        return loss.named


SETTINGS = (Borrowers,)
