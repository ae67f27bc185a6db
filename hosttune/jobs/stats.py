"""One job's runs against its limit."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from hosttune.jobs.listing import Run
from hosttune.jobs.rules import Limit

# Forges round their times to the second, and a stopped job takes a while to clean up.
EARLY_SECONDS = 1
LATE_SECONDS = 60
# An inferred limit needs this many runs that end this soon after one whole minute.
CLUSTER_RUNS = 3
CLUSTER_SECONDS = 15
BINS = 12


class Job(NamedTuple):
    name: str
    workflow: str  # empty unless several workflows have a job of this name
    runs: int
    unsuccessful: int
    p50: float
    p95: float
    longest: float
    limit: Limit | None
    at_limit: int
    histogram: list[int]  # equal steps from nothing to the longest run

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.workflow

    @property
    def limit_seconds(self) -> float | None:
        return self.limit.seconds if self.limit else None

    @property
    def share(self) -> float | None:
        return self.p95 / self.limit_seconds if self.limit_seconds else None

    @property
    def label(self) -> str:
        return f"{self.name} in {self.workflow}" if self.workflow else self.name


def summarise(name: str, workflow: str, runs: Sequence[Run], limit: Limit | None) -> Job:
    lengths = sorted(run.seconds for run in runs)
    failed = [run for run in runs if run.failed]
    step = lengths[-1] / BINS or 1
    edges = [0, *(bisect_left(lengths, step * index) for index in range(1, BINS)), len(lengths)]
    return Job(
        name,
        workflow,
        runs=len(runs),
        unsuccessful=len(failed),
        p50=_percentile(lengths, 50),
        p95=_percentile(lengths, 95),
        longest=lengths[-1],
        limit=limit,
        at_limit=sum(ended_on(run, limit.seconds if limit else None) for run in failed),
        histogram=[end - start for start, end in pairwise(edges)],
    )


def _percentile(ordered: Sequence[float], percent: int) -> float:
    """By nearest rank, so that it is the length of a real run."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def ended_on(run: Run, limit: float | None) -> bool:
    if limit is None:
        return run.timed_out
    late = run.seconds - limit
    return late >= -EARLY_SECONDS and (run.timed_out or late < min(LATE_SECONDS, limit))


def _clusters(runs: Sequence[Run]) -> dict[int, list[Run]]:
    """The whole minutes, in seconds, just after which unsuccessful runs pile up."""
    minutes = defaultdict(list)
    for run in runs:
        if run.failed and run.has_seconds and run.seconds >= 60:
            minutes[int(run.seconds // 60) * 60].append(run)
    found = {}
    for minute, ended in minutes.items():
        soon = [run for run in ended if run.seconds - minute <= CLUSTER_SECONDS]
        # Where failures are spread over the whole minute, some fall at its start by chance.
        if len(soon) >= CLUSTER_RUNS and len(soon) > len(ended) / 2:
            found[minute] = soon
    return found


def _inferred_seconds(runs: Sequence[Run]) -> int | None:
    """If the limit was changed, the one that stopped a run last."""
    longest_success = _longest_success(runs)
    last_hits = {
        minute: max(run.started for run in ended)
        for minute, ended in _clusters(runs).items()
        if longest_success <= _percentile(sorted(run.seconds for run in ended), 50)
    }
    return max(last_hits, key=last_hits.__getitem__, default=None)


def lower_limits(runs: Sequence[Run], limit: float) -> dict[int, int]:
    """Whole minutes below the limit that seem to have stopped runs, and how many.

    A limit that was raised shows like this: no success was longer until the last of them.
    """
    if not (clusters := _clusters(runs)):
        return {}
    successes = sorted((run.started, run.seconds) for run in runs if not run.failed)
    records = [0, *accumulate((seconds for _, seconds in successes), max)]
    return {
        minute: len(ended)
        for minute, ended in sorted(clusters.items())
        if minute < limit - CLUSTER_SECONDS
        and records[bisect_left(successes, (max(run.started for run in ended),))] <= minute
    }


def limit_in_force(runs: Sequence[Run], stated: Limit | None) -> Limit | None:
    """A forge's default counts last, because a setting on the runner or server can replace it."""
    if stated and stated.seconds and stated.source != "default":
        return stated
    if stated and stated.seconds and _contradicts(runs, stated.seconds):
        stated = stated._replace(seconds=None)
    return inferred_limit(runs, stated)


def inferred_limit(runs: Sequence[Run], stated: Limit | None) -> Limit | None:
    """The stated limit, unless the runs show another."""
    seconds = _inferred_seconds(runs)
    if seconds is None or (stated and stated.seconds == seconds):
        return stated
    return (stated or Limit(None, "inferred"))._replace(seconds=seconds, source="inferred")


def _contradicts(runs: Sequence[Run], limit: float) -> bool:
    declared = (run for run in runs if run.timed_out)
    is_outlived = _longest_success(runs) > limit + LATE_SECONDS
    return is_outlived or not all(ended_on(run, limit) for run in declared)


def _longest_success(runs: Sequence[Run]) -> float:
    return max((run.seconds for run in runs if not run.failed), default=0)
