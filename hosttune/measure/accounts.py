"""The CPU time that each cgroup used in each interval, with no second counted twice."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from hosttune.machine.counters import Counters, is_folder


class Account:
    """One cgroup's use of CPU time, interval by interval.

    For a slice, `used` is only the time that none of its known members accounts for. That is how a
    job which starts and ends between two samples is still counted.
    """

    def __init__(self, cgroup: str, first_interval: int) -> None:
        self.cgroup, self.first_interval = cgroup, first_interval
        self.used = array("f")
        # This is the time spent waiting for a CPU, less the time that a quota held the cgroup back.
        self.crowded = array("f")
        self.waited: float | None = None
        self.throttled = 0.0
        self.carried = 0.0

    def add(self, index: int, used: float, gain: Counters, throttled_below: float) -> None:
        for values in (self.used, self.crowded):
            values.extend([0.0] * (index - self.first_interval - len(values)))
        # A slice and its members are read moments apart, so the slice's own share can dip below
        # zero. That deficit is taken off the next interval, so that the error does not add up.
        self.carried += used
        self.used.append(max(0.0, self.carried))
        self.carried = min(0.0, self.carried)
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
        for cgroup in reversed([*tree]):  # Children are summed before their parents.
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
            for index, seconds in enumerate(account.used, account.first_interval):
                totals[index] += seconds
        return totals

    def crowded(self, accounts: Iterable[Account]) -> float:
        """The seconds that the group waited.

        Its tenants can wait at the same moment, so each interval counts its longest wait and not
        their sum.
        """
        worst = [0.0] * self.intervals
        for account in accounts:
            for index, seconds in enumerate(account.crowded, account.first_interval):
                worst[index] = max(worst[index], seconds)
        return sum(worst)


def _gain(before: Counters | None, now: Counters) -> Counters:
    if before is None or now.used < before.used:  # A new or restarted cgroup counts from zero.
        return now
    waited = (
        None if None in (now.waited, before.waited) else (now.waited or 0) - (before.waited or 0)
    )
    throttled = max(0.0, now.throttled - before.throttled)
    return Counters(now.used - before.used, throttled, waited and max(0.0, waited))
