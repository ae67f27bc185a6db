"""One job's runs against its limit."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from hosttune.advice.jobs.cutoffs import GITHUB_UNKNOWN, Cutoff
from hosttune.advice.jobs.listing import Run
from hosttune.advice.jobs.rules import Limit

# Forges round their times to the second, and a stopped job takes a while to clean up.
EARLY_SECONDS = 1
LATE_SECONDS = 60
# An inferred limit needs this many runs that end this soon after one whole minute.
CLUSTER_RUNS = 3
CLUSTER_SECONDS = 15
# GitHub lists a timeout as cancelled, and takes up to this long to stop the job.
CANCELLING_SECONDS = 45
ROUND_LIMIT = 5 * 60
BINS = 12


@dataclass(frozen=True)
class Job:
    name: str
    workflow: str  # empty unless several workflows have a job of this name
    runs: int
    unsuccessful: int
    p50: float
    p95: float
    longest: float
    successful_p95: float | None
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
    successes = sorted(run.seconds for run in runs if not run.failed)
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
        successful_p95=_percentile(successes, 95) if successes else None,
        limit=limit,
        at_limit=sum(_was_stopped(run, limit) for run in failed),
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


def _was_stopped(run: Run, limit: Limit | None) -> bool:
    if limit and limit.cutoff and limit.seconds == limit.cutoff.seconds:
        return _was_cut_off(run, limit.cutoff) or ended_on(run, limit.seconds)
    return ended_on(run, limit.seconds if limit else None)


def _was_cut_off(run: Run, cutoff: Cutoff) -> bool:
    return run.failed and -EARLY_SECONDS <= run.seconds - cutoff.seconds <= cutoff.late_seconds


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
        # A wider window catches more by chance, so it must stand out from the minutes beside it.
        late = [run for run in ended if run.seconds - minute <= _time_to_stop(run, minute)]
        around = sum(len(minutes.get(minute + step, ())) for step in (-60, 0, 60))
        if len(late) >= CLUSTER_RUNS and len(late) > around * 2 / 3:
            found[minute] = late
    return found


def _time_to_stop(run: Run, limit: int) -> float:
    """People choose round limits, so a run may end later after one and still point to it."""
    after_round = min(LATE_SECONDS, limit / 12) if limit % ROUND_LIMIT == 0 else 0
    return max(CANCELLING_SECONDS if run.cancelled else CLUSTER_SECONDS, after_round)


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


def with_cutoff(runs: Sequence[Run], stated: Limit | None) -> Limit | None:
    """The latest run shows where the job runs now. A workflow's labels only suggest it."""
    listed = max(runs, key=lambda run: run.started).cutoff
    written = stated.cutoff if stated else None
    cutoff = (written or listed) if listed in (None, GITHUB_UNKNOWN) else listed
    if cutoff and not cutoff.settings and _is_outlived(runs, cutoff):
        cutoff = None  # The label names some other runner.
    return replace(stated or Limit(None, "default"), cutoff=cutoff) if stated or cutoff else None


def _is_outlived(runs: Sequence[Run], cutoff: Cutoff) -> bool:
    """A runner that is lost can fail long after a cutoff that nobody can move."""
    longer = (run for run in runs if run.seconds > cutoff.seconds)
    return any(
        run.seconds > cutoff.seconds + (cutoff.late_seconds if run.failed else LATE_SECONDS)
        for run in longer
        if run.cutoff in (None, GITHUB_UNKNOWN, cutoff) and (cutoff.settings or not run.failed)
    )


def limit_in_force(runs: Sequence[Run], stated: Limit | None) -> Limit | None:
    """A cutoff that the owner can move counts only where runs end on it."""
    limit = _stated_or_inferred(runs, stated)
    if not limit or not (cutoff := limit.cutoff) or _is_outlived(runs, cutoff):
        return limit
    if limit.seconds and limit.seconds <= cutoff.seconds:
        return limit
    if (limit.seconds and not cutoff.settings) or any(_was_cut_off(run, cutoff) for run in runs):
        overruled = limit.seconds or 0
        return replace(limit, seconds=cutoff.seconds, source="forge", overruled_seconds=overruled)
    return limit


def _stated_or_inferred(runs: Sequence[Run], stated: Limit | None) -> Limit | None:
    """A forge's default counts last, because a setting on the runner or server can replace it."""
    if stated and stated.seconds and stated.source != "default":
        return stated
    if stated and stated.seconds and _contradicts(runs, stated.seconds):
        stated = replace(stated, seconds=None)
    return inferred_limit(runs, stated)


def inferred_limit(runs: Sequence[Run], stated: Limit | None) -> Limit | None:
    """The stated limit, unless the runs show another."""
    seconds = _inferred_seconds(runs)
    if seconds is None or (stated and stated.seconds == seconds):
        return stated
    return replace(stated or Limit(None, "inferred"), seconds=seconds, source="inferred")


def _contradicts(runs: Sequence[Run], limit: float) -> bool:
    declared = (run for run in runs if run.timed_out)
    is_outlived = _longest_success(runs) > limit + LATE_SECONDS
    return is_outlived or not all(ended_on(run, limit) for run in declared)


def _longest_success(runs: Sequence[Run]) -> float:
    return max((run.seconds for run in runs if not run.failed), default=0)
