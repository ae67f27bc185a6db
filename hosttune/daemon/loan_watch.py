"""Reads one lender and its borrower, and keeps their loan."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.layout.model import Offer
from hosttune.machine import cgroups, counters
from hosttune.machine.counters import Counters
from hosttune.machine.ports import Files
from hosttune.policy.lending import Loan, Seen, advance, cores_in_use
from hosttune.tenants.borrowers import pinned_cgroups
from hosttune.tenants.loans import Tally

WAITING_SECONDS = 0.3  # between two readings of the lender's pressure
_SHORTEST_SECONDS = 0.02  # the kernel counts use in ticks, of up to 10 ms
_FULL_SHARE, _WAITS = 0.9, 0.1  # from these on, the borrower is short of CPU


class Tenants:
    """What a lane's tenants have used and waited since each was last asked."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.cgroups: Sequence[str] = ()
        self._used: Mapping[str, float | None] = {}
        self._counters: Mapping[str, Counters | None] = {}

    def follow(self, groups: Iterable[str]) -> None:
        """A cgroup's counters include those below it."""
        found = {*groups}
        self.cgroups = [group for group in found if found.isdisjoint(cgroups.ancestors(group))]

    def holds(self, cgroup: str) -> bool:
        return any(group in self.cgroups for group in (cgroup, *cgroups.ancestors(cgroup)))

    def used(self) -> float:
        last, self._used = self._used, {c: counters.used(self.files, c) for c in self.cgroups}
        # One that has started or restarted since counts from zero.
        pairs = ((now, last[c] or 0.0) for c, now in self._used.items() if now and c in last)
        return sum(now - before if now >= before else now for now, before in pairs)

    def waited(self) -> float | None:
        """The longest wait of any, but for its own quota. None if the kernel counts none."""
        last = self._counters
        self._counters = {c: counters.read(self.files, c) for c in self.cgroups}
        gains = [now.since(last[c]) for c, now in self._counters.items() if now and c in last]
        if gains and all(gain.waited is None for gain in gains):
            return None
        return max([0.0, *((gain.waited or 0.0) - gain.throttled for gain in gains)])

    def forget_waiting(self) -> None:
        self._counters = {}


class LoanWatch:
    def __init__(self, files: Files, offer: Offer, tally: Tally, now: float) -> None:
        self.offer, self.tally, self.loan = offer, tally, Loan()
        self.lender, self.borrower = Tenants(files), Tenants(files)
        self.busy_cards = 0
        self._borrowers_own = EMPTY
        self._is_short = self._is_needed = False
        self._looked_at = self._decided_at = self._waiting_read_at = now
        self._decided_on = self._peak = 0.0  # the lender's use at the last decision, and since

    @property
    def cpus(self) -> CpuSet:
        return self.offer.cpus_of(self.loan.portions)

    @property
    def is_alert(self) -> bool:
        """The lender's bursts are watched for a while before anything is lent."""
        return bool(self.loan.portions or self._is_short)

    def follow(self, context: Context, offer: Offer) -> None:
        self.offer = offer
        lender, borrower = map(context.layout.require_lane, (offer.lender, offer.borrower))
        self.lender.follow(pinned_cgroups(context.ledger, lender))
        self.borrower.follow(pinned_cgroups(context.ledger, borrower))
        self._borrowers_own = borrower.cpus

    def end(self) -> None:
        """For a reason that says nothing about the lender."""
        self.loan = replace(self.loan, portions=0, short_seconds=0.0)
        self._is_short = False

    def see_borrower(self, busy: Mapping[int, float], seconds: float) -> None:
        own = self._borrowers_own
        cpus = own | self.cpus
        load = sum(busy.get(cpu, 0.0) for cpu in cpus) / seconds
        self._is_needed, self._is_short = load > len(own) + 0.5, False
        has_more = self.loan.portions < len(self.offer.portions)
        if own and has_more and load >= _FULL_SHARE * len(cpus):
            waited = self.borrower.waited()
            self._is_short = waited is None or waited >= _WAITS * seconds
        else:
            self.borrower.forget_waiting()

    def see_lender(self, now: float) -> bool:
        """False where nothing had to be decided, which is what keeps most looks cheap."""
        if (seconds := now - self._looked_at) < _SHORTEST_SECONDS:
            return False
        # Serving keeps about one core busy for each card that works.
        use = max(self.lender.used() / seconds, self.busy_cards)
        self._looked_at, self._peak = now, max(self._peak, use)
        has_risen = cores_in_use(use) > cores_in_use(self._decided_on)
        if is_due := has_risen or now - self._decided_at >= WAITING_SECONDS:
            self._decide(now)
        return is_due

    def _decide(self, now: float) -> None:
        seconds, waited, span = now - self._decided_at, 0.0, now - self._waiting_read_at
        if span >= WAITING_SECONDS:
            waited, self._waiting_read_at = self.lender.waited() or 0.0, now
        waiting = waited / max(span, WAITING_SECONDS)
        seen = Seen(seconds, self._peak, waiting, self._is_short, self._is_needed)
        self._decided_at, self._decided_on, self._peak = now, self._peak, 0.0
        before, self.loan = self.loan, advance(self.loan, self.offer, seen)
        if before.portions:
            is_recalled = self.loan.recalls > before.recalls
            self.tally = Tally(
                self.tally.core_seconds + seconds * self.offer.cores_of(before.portions),
                self.tally.recalls + is_recalled,
                self.tally.waited + (waited if is_recalled else 0.0),
            )

    def count_cost(self, now: float) -> None:
        """After a recall: what the lender has waited until the borrower was gone."""
        waited, self._waiting_read_at = self.lender.waited() or 0.0, now
        self.tally = replace(self.tally, waited=self.tally.waited + waited)
