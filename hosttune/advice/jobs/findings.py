"""What to say about a job that ended on its limit, or is near it."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from hosttune.advice.jobs.cutoffs import GITHUB_HOSTED, GITHUB_UNKNOWN, Cutoff
from hosttune.advice.jobs.rules import Limit
from hosttune.advice.jobs.stats import Job
from hosttune.quantities import counted

_LOOK_FOR_A_HANG = "its other runs are far shorter, so look for a hang"


@dataclass(frozen=True)
class Finding:
    kind: str  # at_limit or near_limit
    name: str
    workflow: str | None
    message: str
    fix: str
    suggested_limit_s: int


def findings_for(jobs: Collection[Job], ceiling: float) -> list[Finding]:
    """Jobs whose limit is one line of a file all get the longest that any of them needs."""
    needs = sorted(((job, _minutes(job, ceiling)) for job in jobs), key=lambda need: need[1])
    longest = {_line(job): minutes for job, minutes in needs}
    found = (job for job in jobs if job.at_limit or _is_near(job, ceiling))
    return [_finding(job, ceiling, longest[_line(job)]) for job in found]


def _line(job: Job) -> object:
    return job.limit.place if job.limit and job.limit.spelling else job.key


def _is_near(job: Job, ceiling: float) -> bool:
    return job.share is not None and round(job.share, 6) > ceiling


def _may_hang(job: Job, ceiling: float) -> bool:
    if not job.at_limit or not job.limit_seconds:
        return False
    # Among fewer than 20 runs, the p95 is the hung run itself.
    is_rare = job.at_limit < job.runs - job.unsuccessful
    is_short = (job.successful_p95 or 0) <= ceiling * job.limit_seconds
    return not _is_near(job, ceiling) or (is_rare and is_short)


def _fixed_cutoff(job: Job) -> Cutoff | None:
    cutoff = job.limit.cutoff if job.limit else None
    return cutoff if cutoff and not cutoff.settings else None


def _cannot_be_raised(job: Job) -> bool:
    cutoff = _fixed_cutoff(job)
    return cutoff is not None and job.limit_seconds == cutoff.seconds


def _minutes(job: Job, ceiling: float) -> int:
    needed = job.p95
    if _cannot_be_raised(job) and _may_hang(job, ceiling):
        needed = job.successful_p95 or job.p95
    elif job.at_limit:  # A run that was stopped needed at least as long as it got.
        needed = max(job.p95, job.limit_seconds or job.longest)
    return max(1, math.ceil(round(needed / ceiling / 60, 6)))


def _finding(job: Job, ceiling: float, wanted_minutes: int) -> Finding:
    limit, cutoff = job.limit_seconds, _fixed_cutoff(job)
    if not job.at_limit:
        how = "over" if job.p95 > (limit or 0) else "near"
        message = f"{job.label} is {how} {_its_limit(job)}: its p95 of {in_seconds(job.p95)} is "
        message += f"{job.share:.2f} of it, over the ceiling of {ceiling:g}"
    else:
        count = f"{job.at_limit:,} of {counted(job.runs, 'run')}"
        ended = f"probably timed out on {_its_limit(job)}" if limit else "timed out, says the forge"
        message = f"{job.label}: {count} {ended}"
    minutes = min(wanted_minutes, cutoff.minutes) if cutoff else wanted_minutes
    fix = _fix(job, minutes, may_hang=_may_hang(job, ceiling))
    kind = "at_limit" if job.at_limit else "near_limit"
    return Finding(kind, job.name, job.workflow or None, message, fix, minutes * 60)


def _fix(job: Job, minutes: int, *, may_hang: bool) -> str:
    cutoff = _fixed_cutoff(job)
    if cutoff and _cannot_be_raised(job):
        stops = f"{cutoff.runner} stops a job at {cutoff.minutes} min, whatever its file says"
        if not may_hang:
            return f"{stops}, so split the job, shorten it, or give it another kind of runner"
        if minutes == cutoff.minutes:
            return f"{_LOOK_FOR_A_HANG}; {stops}"
        lower = _edit(job.limit, minutes, "lower")
        return f"{_LOOK_FOR_A_HANG}; {stops}, so to end a hang sooner, {lower}"
    fix = _raising(job.limit, minutes)
    if may_hang:
        return f"{_LOOK_FOR_A_HANG}; if there is none, {fix}"
    if job.at_limit:
        return f"{fix}; then look again, since a stopped run hides how long it needed"
    return fix


def _raising(limit: Limit | None, minutes: int) -> str:
    edit = _edit(limit, minutes, "raise")
    if not limit or not (cutoff := limit.cutoff):
        return edit
    if cutoff.settings and minutes > cutoff.minutes:
        settings = f"raise {cutoff.settings}, both {cutoff.minutes} min by default,"
        if limit.overruled_seconds >= minutes * 60:
            return f"{settings} to {minutes} min"
        return f"{edit}, and {settings} to match"
    if not cutoff.settings and minutes == cutoff.minutes:
        return f"{edit}, which is the most that {cutoff.runner} allows"
    if cutoff == GITHUB_UNKNOWN and minutes > GITHUB_HOSTED.minutes:
        stops = f"{GITHUB_HOSTED.runner} stops a job at {GITHUB_HOSTED.minutes} min"
        return f"{edit}, if the runner is your own: {stops}"
    return edit


def _edit(limit: Limit | None, minutes: int, verb: str) -> str:
    if not limit or not limit.place or not limit.spelling:
        return f"{verb} its limit to {minutes} min"
    edit = f"write `{limit.spelling.format(minutes)}` ({limit.place.file}:{limit.place.line})"
    if limit.source == "inferred" and verb == "raise":
        return f"{edit}, and raise any lower limit on a step, the runner or the project"
    return edit


def _its_limit(job: Job) -> str:
    assert job.limit and job.limit.seconds
    if job.limit.source == "forge":
        return f"the forge's limit of {in_seconds(job.limit.seconds)}"
    sort = f"{job.limit.source} " if job.limit.source in ("inferred", "default") else ""
    return f"its {sort}limit of {in_seconds(job.limit.seconds)}"


def in_seconds(seconds: float) -> str:
    """Always in seconds, because 300 and 301 tell a story that `5 min` hides."""
    return f"{seconds:.0f} s"
