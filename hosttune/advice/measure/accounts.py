"""The CPU time that each cgroup used in each interval, with no second counted twice."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from hosttune.machine.cgroups import ancestors
from hosttune.machine.counters import Counters, is_folder


@dataclass(frozen=True)
class Gain:
    """What a cgroup added in one interval, in seconds."""

    used: float  # without what the cgroups below it used
    throttled: float
    waited: float | None
    crowded: float  # the time spent waiting for a CPU, less the time that a quota held it back


def own_gains(
    before: Mapping[str, Counters], now: Mapping[str, Counters], host_used: float
) -> dict[str, Gain]:
    """`now` lists parents before their children. The cgroup "" gets the time that is left over."""
    totals = {cgroup: counters.since(before.get(cgroup)) for cgroup, counters in now.items()}
    totals[""] = Counters(host_used, waited=None)
    used_below: dict[str, float] = defaultdict(float)
    throttled_below: dict[str, float] = defaultdict(float)
    for cgroup in reversed([*now]):
        parent = next((above for above in ancestors(cgroup) if above in now), "")
        used_below[parent] += totals[cgroup].used
        throttled_below[parent] += totals[cgroup].throttled + throttled_below[cgroup]
    return {
        cgroup: Gain(
            used=total.used - used_below[cgroup],
            throttled=total.throttled,
            waited=total.waited,
            crowded=max(0.0, (total.waited or 0.0) - total.throttled - throttled_below[cgroup]),
        )
        for cgroup, total in totals.items()
    }


class Account:
    """One cgroup's use of CPU time, interval by interval.

    For a slice, `used` is only the time that none of its known members accounts for. That is how a
    job which starts and ends between two samples is still counted.
    """

    def __init__(self, cgroup: str, first_interval: int) -> None:
        self.cgroup, self.first_interval = cgroup, first_interval
        self.used = array("f")
        self.crowded = array("f")
        self.waited: float | None = None
        self.throttled = 0.0
        self.carried = 0.0

    def add(self, index: int, gain: Gain) -> None:
        for values in (self.used, self.crowded):
            values.extend([0.0] * (index - self.first_interval - len(values)))
        # A slice and its members are read moments apart, so the slice's own share can dip below
        # zero. That deficit is taken off the next interval, so that the error does not add up.
        self.carried += gain.used
        self.used.append(max(0.0, self.carried))
        self.carried = min(0.0, self.carried)
        self.crowded.append(gain.crowded)
        self.throttled += gain.throttled
        if gain.waited is not None:
            self.waited = (self.waited or 0.0) + gain.waited


class Accounts:
    def __init__(self, tree: Mapping[str, Counters]) -> None:
        self.by_cgroup: dict[str, Account] = {}
        self.intervals = 0
        self.last = tree

    def add(self, tree: Mapping[str, Counters], host_used: float) -> None:
        for cgroup, gain in own_gains(self.last, tree, host_used).items():
            if cgroup not in self.by_cgroup:
                self.by_cgroup[cgroup] = Account(cgroup, self.intervals)
            self.by_cgroup[cgroup].add(self.intervals, gain)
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


def limited_to_cpus(seconds: Sequence[float], spans: Sequence[float], cpus: int) -> list[float]:
    """Holds each interval to what this many CPUs can give, and carries the excess forward.

    A cgroup is read a moment after the clock, so an interval can be given time of the next one.
    """
    held, excess = [], 0.0
    for used, span in zip(seconds, spans, strict=True):
        held.append(min(used + excess, span * cpus))
        excess += used - held[-1]
    return held
