"""What each cgroup gained in each interval, with every second of CPU time in one account."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from hosttune.machine.counters import Counters, is_folder


class Account:
    """A tenant's gains. For a folder, `used` is only what no tenant under it was seen to use.

    That is how a job which starts and ends between two samples is counted.
    """

    def __init__(self, cgroup: str, first: int) -> None:
        self.cgroup, self.first = cgroup, first
        self.used = array("f")
        self.crowded = array("f")  # waiting for a CPU, less the time that a quota held it
        self.waited: float | None = None
        self.throttled = 0.0
        self.balance = 0.0

    def add(self, index: int, used: float, gain: Counters, throttled_below: float) -> None:
        for values in (self.used, self.crowded):
            values.extend([0.0] * (index - self.first - len(values)))
        # A folder and its tenants are read moments apart, so what is left can dip below zero.
        # Carrying that over keeps the noise from adding up.
        self.balance += used
        self.used.append(max(0.0, self.balance))
        self.balance = min(0.0, self.balance)
        self.crowded.append(max(0.0, (gain.waited or 0.0) - gain.throttled - throttled_below))
        self.throttled += gain.throttled
        if gain.waited is not None:
            self.waited = (self.waited or 0.0) + gain.waited


class Accounts:
    def __init__(self, tree: Mapping[str, Counters]) -> None:
        self.by_cgroup: dict[str, Account] = {}
        self.intervals = 0
        self.last = tree

    def add(self, tree: Mapping[str, Counters], host_used: float) -> None:
        gains = {cgroup: _gain(self.last.get(cgroup), now) for cgroup, now in tree.items()}
        gains[""] = Counters(host_used, waited=None)
        used_below: dict[str, float] = defaultdict(float)
        throttled_below: dict[str, float] = defaultdict(float)
        for cgroup in reversed([*tree]):  # children before their folder
            parent = cgroup.rpartition("/")[0]
            used_below[parent] += gains[cgroup].used
            throttled_below[parent] += gains[cgroup].throttled + throttled_below[cgroup]
        for cgroup, gain in gains.items():
            if cgroup not in self.by_cgroup:
                self.by_cgroup[cgroup] = Account(cgroup, self.intervals)
            own = gain.used - used_below[cgroup]
            self.by_cgroup[cgroup].add(self.intervals, own, gain, throttled_below[cgroup])
        self.intervals += 1
        self.last = tree

    def tenants(self) -> Iterator[Account]:
        return (account for cgroup, account in self.by_cgroup.items() if not is_folder(cgroup))

    def used(self, accounts: Iterable[Account]) -> list[float]:
        totals = [0.0] * self.intervals
        for account in accounts:
            for index, seconds in enumerate(account.used, account.first):
                totals[index] += seconds
        return totals

    def crowded(self, accounts: Iterable[Account]) -> float:
        """Tenants can wait at the same moment, so this takes each interval's worst, not a sum."""
        worst = [0.0] * self.intervals
        for account in accounts:
            for index, seconds in enumerate(account.crowded, account.first):
                worst[index] = max(worst[index], seconds)
        return sum(worst)


def _gain(before: Counters | None, now: Counters) -> Counters:
    if before is None or now.used < before.used:  # new, or restarted: it counts from zero
        return now
    waited = (
        None if None in (now.waited, before.waited) else (now.waited or 0) - (before.waited or 0)
    )
    throttled = max(0.0, now.throttled - before.throttled)
    return Counters(now.used - before.used, throttled, waited and max(0.0, waited))
