"""Decides the loans on a thread of its own, so that no pass can hold up a recall.

A pass writes each loan, and gives a recalled core its own cap back. Only the borrowers' way out
is written here.
"""

import sys
import threading
import time
from collections.abc import Callable, Sequence

from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.daemon.loan_watch import LoanWatch
from hosttune.daemon.work import is_working
from hosttune.errors import Incomplete, Level, Log
from hosttune.kinds import LOAN_KINDS
from hosttune.layout.model import Offer
from hosttune.machine.author import Author
from hosttune.machine.counters import BusyMeter
from hosttune.machine.instruments import GpuUsage
from hosttune.machine.ports import Machine
from hosttune.machine.processes import cgroup_of
from hosttune.passes.pause import active_pauses
from hosttune.tenants.loans import Loans, Tally, read_loans, terms_of, write_loans
from hosttune.tenants.recall import take_back
from hosttune.topology import Topology

# Between two looks at a lender. With fewer, a recall nears 100 ms. More cost over 1% of a core.
QUICK_SECONDS = 0.06
SLOW_SECONDS = 1.0  # between two looks at a borrower
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 5.0, 600.0  # after loans that could not be written
_SWITCH_SECONDS = 0.0002  # After each file, this thread waits so long for a pass that computes.


class Lending:
    def __init__(self, machine: Machine, log: Log, on_change: Callable[[], None]) -> None:
        self.machine, self.log, self.on_change = machine, log, on_change
        self.lent = EMPTY
        self._watches: dict[str, LoanWatch] = {}  # by lender
        self._topology: Topology | None = None
        self._terms = self._failure = ""
        self._is_barred = False
        self._retry_at = self._looked_slowly_at = 0.0
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._busy: BusyMeter | None = None
        self._author = Author.this_process(machine)
        # If this thread hangs, the daemon's loop hangs on the lock, and the watchdog fires.
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def is_alert(self) -> bool:
        return any(watch.is_alert for watch in self._watches.values())

    @property
    def pause_seconds(self) -> float:
        return QUICK_SECONDS if self.is_alert else SLOW_SECONDS

    def follow(self, context: Context) -> None:
        """After a pass that has read the config."""
        layout, now = context.layout, self.machine.clock.monotonic()
        if not (layout.offers or self._watches):
            return
        with self._lock:
            terms, self._topology = terms_of(layout.digest, context.topology), context.topology
            # Where a cap or a ceiling cannot be set, it cannot follow a core either.
            self._is_barred = any(map(context.ledger.failures.get, LOAN_KINDS))
            if self._is_barred and self.lent:
                self._back_off()
            if terms != self._terms or self._is_barred or not layout.offers:
                self._end()
            if not self._watches:
                self._busy = BusyMeter(self.machine.files, self.machine.clock)
                self._looked_slowly_at = now
            self._terms = terms
            self._watches = {offer.lender: self._watch(context, offer) for offer in layout.offers}

    def _watch(self, context: Context, offer: Offer) -> LoanWatch:
        if not (watch := self._watches.get(offer.lender)):
            tally = read_loans(self.machine).tallies.get(offer.lender, Tally())
            watch = LoanWatch(self.machine.files, offer, tally, self.machine.clock.monotonic())
        watch.follow(context, offer)
        return watch

    def see_cards(self, cards: Sequence[GpuUsage]) -> None:
        """A card that does not answer may well be serving."""
        files = self.machine.files
        users = [[cgroup_of(files, pid) for pid in card.pids] for card in cards if is_working(card)]
        is_unsure = any(card.error for card in cards)
        for watch in self._watches.values():
            busy = sum(any(map(watch.lender.holds, own)) for own in users)
            watch.busy_cards = max(busy, watch.busy_cards if is_unsure else 0)

    def start(self) -> None:
        """If there is a lender, and no thread yet."""
        if self._watches and not (self._thread and self._thread.is_alive()):
            sys.setswitchinterval(_SWITCH_SECONDS)
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread:
            self._thread.join()

    def _run(self) -> None:
        try:
            while self._watches and not self._stopped.is_set():
                if self.is_alert:
                    time.sleep(QUICK_SECONDS)  # half the cost of waiting for an event
                else:
                    self._stopped.wait(SLOW_SECONDS)
                self.look()
        finally:
            with self._lock:
                self._end()

    def look(self) -> None:
        with self._lock:
            self._look(self.machine.clock.monotonic())

    def _look(self, now: float) -> None:
        recalls = {watch: watch.loan.recalls for watch in self._watches.values()}
        if not sum(watch.see_lender(now) for watch in recalls):
            return
        self._announce()
        recalled = [watch for watch, before in recalls.items() if watch.loan.recalls > before]
        for watch in recalled:
            watch.count_cost(now)
        is_slow_turn = now - self._looked_slowly_at >= SLOW_SECONDS
        if is_slow_turn:
            self._look_slowly(now)
        if recalled or (is_slow_turn and self.lent):
            self._publish(self.lent)

    def _look_slowly(self, now: float) -> None:
        seconds, self._looked_slowly_at = now - self._looked_slowly_at, now
        busy = self._busy.read() if self._busy else {}
        for watch in self._watches.values():
            watch.see_borrower(busy, seconds)
        is_barred = self._is_barred or now < self._retry_at
        is_recalled_by_hand = self.lent and not read_loans(self.machine).cpus
        if self.is_alert and (is_barred or is_recalled_by_hand or active_pauses(self.machine)):
            self._end()

    def _back_off(self) -> None:
        """A CPU that is just going offline fails once. A broken driver fails every time."""
        now = self.machine.clock.monotonic()
        if now - self._retry_at > LAST_RETRY_SECONDS:
            self._retry_seconds = FIRST_RETRY_SECONDS
        self._retry_at = now + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, LAST_RETRY_SECONDS)

    def _end(self) -> None:
        for watch in self._watches.values():
            watch.end()
        self._announce()

    def _announce(self) -> None:
        before, lent = self.lent, CpuSet.union(watch.cpus for watch in self._watches.values())
        if lent == before or not self._topology:
            return
        self.lent = lent if self._publish(lent) else EMPTY
        if before - self.lent:
            take_back(self.machine, self._topology, self.lent)  # the pass reports what fails
        if self.lent != lent:
            self._back_off()
            self._end()
        self.on_change()

    def _publish(self, lent: CpuSet) -> bool:
        tallies = {lane: watch.tally for lane, watch in self._watches.items()}
        try:
            write_loans(
                self.machine, Loans(lent, self._terms, self._author.now(self.machine), tallies)
            )
            self._failure = ""
        except Incomplete as error:
            if str(error) != self._failure:
                self.log(Level.ERROR, f"no core is lent: {error}")
            self._failure = str(error)
        return not self._failure
