"""Sorts a listing's runs into jobs, gives each its limit, and judges it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from hosttune.advice.jobs.cutoffs import FORGEJO
from hosttune.advice.jobs.findings import Finding, findings_for, in_seconds
from hosttune.advice.jobs.listing import Listing, Run
from hosttune.advice.jobs.rules import Limit, Rules, closest, flag_rules, workflow_limits
from hosttune.advice.jobs.stats import (
    Job,
    ended_on,
    inferred_limit,
    limit_in_force,
    lower_limits,
    summarise,
    with_cutoff,
)
from hosttune.errors import Refused, did_you_mean, listed, quoted
from hosttune.quantities import counted

# GitHub can list a run's title as its workflow. More than this for one job are taken for titles.
MOST_WORKFLOWS = 8
# Gitea and Forgejo update a task when its log expires, which is a day after its end at the soonest.
SHORTEST_LOG_RETENTION = 24 * 3600

_LEFT_OUT = {
    "repeated": "repeated",
    "unfinished": "queued or still running",
    "not_run": "skipped or never started",
    "no_end": "with no end time",
    "backwards": "that ended before they started",
    "updated_later": "last updated a day or more after they started, as when a log expires",
}

Key = tuple[str, str]  # a job's name and its workflow


@dataclass(frozen=True)
class Period:
    jobs: list[Job]
    runs: int
    hours: float  # from the first start to the last end

    @property
    def jobs_per_hour(self) -> float | None:
        return self.runs / self.hours if self.hours else None


@dataclass(frozen=True)
class Split:
    at: float
    before: Period
    after: Period


@dataclass(frozen=True)
class Report:
    whole: Period
    split: Split | None
    findings: list[Finding]
    left_out: Counter[str]
    notes: list[str]


def report(
    listing: Listing,
    flags: Mapping[str, int],
    rules: Rules,
    ceiling: float,
    split_at: float | None,
) -> Report:
    groups = _grouped(listing.runs, rules)
    notes = [*_unused_flags(flags, {name for name, _ in groups})]
    stated = _stated_limits(groups, flags, rules, notes)
    groups = _with_true_ends(groups, stated)
    updated_later = len(listing.runs) - sum(map(len, groups.values()))
    left_out = listing.left_out + Counter(updated_later=updated_later)
    notes[:0] = _listing_notes(listing, left_out)
    stated = {key: with_cutoff(runs, stated[key]) for key, runs in groups.items()}
    limits = {key: limit_in_force(runs, stated[key]) for key, runs in groups.items()}
    whole = _period(groups, limits)
    for job in whole.jobs:
        notes += _lower_limit_notes(job, groups[job.key])
    split = None if split_at is None else _split(groups, stated, limits, split_at)
    # After an edit, what counts is how a job runs now.
    latest = {job.key: job for job in whole.jobs + (split.after.jobs if split else [])}
    findings = findings_for(latest.values(), ceiling)
    judged = [*latest.values()]
    if inferred := [job.label for job in judged if job.limit and job.limit.source == "inferred"]:
        notes.append(f"inferred from where unsuccessful runs end: the limit of {listed(inferred)}")
    if unknown := [job.label for job in judged if not job.limit_seconds]:
        notes.append(f"no limit is known for {listed(unknown)}; give --workflows or --limit")
    if doubtful := [job.label for job in judged if _may_be_cut_off(job, ceiling)]:
        raised = f"holds only if {FORGEJO.settings} were raised from {FORGEJO.minutes} min"
        notes.append(f"the limit of {listed(doubtful)} {raised}")
    return Report(whole, split, findings, left_out, notes)


def _may_be_cut_off(job: Job, ceiling: float) -> bool:
    if not job.limit or job.limit.cutoff != FORGEJO or job.p95 <= ceiling * FORGEJO.seconds:
        return False
    return job.longest <= FORGEJO.seconds < (job.limit.seconds or 0)


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _grouped(runs: Sequence[Run], rules: Rules) -> dict[Key, list[Run]]:
    known = rules.workflows
    by_name: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        by_name[run.name][run.workflow].append(run)
    groups: dict[Key, list[Run]] = defaultdict(list)
    for name, workflows in by_name.items():
        named = workflows.keys() - {""}
        apart = named & known if len(named - known) > MOST_WORKFLOWS else named
        for workflow, its_runs in workflows.items():
            groups[name, workflow if len(named) > 1 and workflow in apart else ""] += its_runs
    return dict(groups)


def _stated_limits(
    groups: Mapping[Key, list[Run]],
    flags: Mapping[str, int],
    rules: Rules,
    notes: list[str],
) -> dict[Key, Limit | None]:
    flagged = Rules(rule for name, seconds in flags.items() for rule in flag_rules(name, seconds))
    stated: dict[Key, Limit | None] = {}
    for key, runs in groups.items():
        name = key[0]
        found = workflow_limits(name, max(run.workflow for run in runs), rules)
        limit = found[0] if len(found) == 1 else None
        if given := closest(flagged.fitting(name)):
            seconds = given[-1].limit.seconds
            limit = replace(limit, seconds=seconds, source="flag") if limit else given[-1].limit
        elif len(found) > 1:
            places = listed(sorted(str(limit.place) for limit in found))
            notes.append(f"{name} fits jobs with different limits, at {places}")
        elif limit and not limit.seconds:
            notes.append(f"the limit of {name} cannot be worked out from {limit.place}")
        stated[key] = limit
    return stated


def _with_true_ends(
    groups: Mapping[Key, list[Run]], stated: Mapping[Key, Limit | None]
) -> dict[Key, list[Run]]:
    return {
        key: kept
        for key, runs in groups.items()
        if (kept := [run for run in runs if not _was_updated_later(run, stated[key])])
    }


def _was_updated_later(run: Run, limit: Limit | None) -> bool:
    if not run.ends_at_last_update or run.seconds < SHORTEST_LOG_RETENTION:
        return False
    return not (limit and limit.seconds and run.seconds <= limit.seconds + FORGEJO.late_seconds)


def _period(groups: Mapping[Key, list[Run]], limits: Mapping[Key, Limit | None]) -> Period:
    jobs = [summarise(*key, runs, limits[key]) for key, runs in groups.items()]
    jobs.sort(key=lambda job: (-job.at_limit, -(job.share or 0), job.name, job.workflow))
    runs = [run for its_runs in groups.values() for run in its_runs]
    first = min((run.started for run in runs), default=0)
    last = max((run.started + run.seconds for run in runs), default=0)
    return Period(jobs, len(runs), (last - first) / 3600)


def _split(
    groups: Mapping[Key, list[Run]],
    stated: Mapping[Key, Limit | None],
    limits: Mapping[Key, Limit | None],
    at: float,
) -> Split:
    periods = []
    for is_after in (False, True):
        side = {
            key: kept
            for key, runs in groups.items()
            if (kept := [run for run in runs if (run.started >= at) == is_after])
        }
        if not side:
            raise _one_sided(groups, "after" if is_after else "before")
        own = {
            key: _own_limit(runs, stated[key], limits[key], is_after) for key, runs in side.items()
        }
        periods.append(_period(side, own))
    return Split(at, *periods)


def _own_limit(
    runs: Sequence[Run], stated: Limit | None, overall: Limit | None, is_after: bool
) -> Limit | None:
    """The edit may have been to the limit, and a workflow shows only the one after it."""
    is_later_file = not is_after and stated and stated.source == "workflow"
    in_force = limit_in_force(runs, stated)
    limit = inferred_limit(runs, stated) if is_later_file else in_force
    if limit and limit.source == "inferred":
        return limit
    # The edit may also have moved the forge's cutoff.
    return in_force if any(it and it.source == "forge" for it in (in_force, overall)) else overall


def _one_sided(groups: Mapping[Key, list[Run]], side: str) -> Refused:
    starts = [run.started for runs in groups.values() for run in runs]
    fix = "export more jobs"
    if len(set(starts)) > 1:
        fix += f", or split between {local_time(min(starts))} and {local_time(max(starts))}"
    return Refused(f"no finished job started {side} the time of --split", fix)


def _listing_notes(listing: Listing, left_out: Counter[str]) -> Iterator[str]:
    counts = [f"{left_out[why]:,} {_LEFT_OUT[why]}" for why in sorted(left_out)]
    if counts:
        yield f"left out: {', '.join(counts)}"
    if listing.has_approximate_ends:
        yield "lengths are approximate: a list of tasks has no end times, only each last update"
    if listing.has_local_times:
        yield "times with no zone were read as this machine's local time"
    if not all(run.has_seconds for run in listing.runs):
        yield "some times have no seconds, so lengths are rough and show no limit by themselves"


def _unused_flags(flags: Mapping[str, int], names: set[str]) -> Iterator[str]:
    for typed, seconds in flags.items():
        if typed not in names and not any(map(Rules(flag_rules(typed, seconds)).fitting, names)):
            hint = did_you_mean(typed, sorted(names), "names are as the table shows them")
            yield f"--limit {quoted(typed)} fits no job; {hint}"


def _lower_limit_notes(job: Job, runs: Sequence[Run]) -> Iterator[str]:
    cause = "an earlier limit, or one on a step or the runner, may be the cause"
    lower = lower_limits(runs, job.limit_seconds or math.inf)
    for seconds, count in lower.items():
        ended = f"{count:,} unsuccessful runs ended just after {in_seconds(seconds)}"
        yield f"{job.label}: {ended}; {cause}"
    early = [run for run in runs if run.timed_out and not ended_on(run, job.limit_seconds)]
    if early and not lower:
        runs_of = counted(len(early), "run")
        yield f"{job.label}: the forge says that {runs_of} timed out before the limit; {cause}"
