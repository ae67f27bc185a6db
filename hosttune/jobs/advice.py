"""What to say about a job that ended on its limit, or is near it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from hosttune.jobs.rules import Limit
from hosttune.jobs.stats import Job
from hosttune.quantities import counted


class Finding(NamedTuple):
    kind: str  # at_limit or near_limit
    name: str
    workflow: str | None
    message: str
    fix: str
    suggested_limit_s: int


def findings_for(jobs: Iterable[Job], ceiling: float) -> list[Finding]:
    """Jobs whose limit is one line of a file all get the longest that any of them needs."""
    needs = [
        (job, _minutes(job, ceiling)) for job in jobs if job.at_limit or _is_near(job, ceiling)
    ]
    longest = {_line(job): minutes for job, minutes in sorted(needs, key=lambda need: need[1])}
    return [_finding(job, ceiling, longest[_line(job)]) for job, _ in needs]


def _line(job: Job) -> object:
    return job.limit.place if job.limit and job.limit.spelling else job.key


def _is_near(job: Job, ceiling: float) -> bool:
    return job.share is not None and round(job.share, 6) > ceiling


def _minutes(job: Job, ceiling: float) -> int:
    # A run that was stopped needed at least as long as it got.
    needed = max(job.p95, job.limit_seconds or job.longest) if job.at_limit else job.p95
    return max(1, math.ceil(round(needed / ceiling / 60, 6)))


def _finding(job: Job, ceiling: float, minutes: int) -> Finding:
    limit, is_near = job.limit_seconds, _is_near(job, ceiling)
    fix = _edit(job.limit, minutes)
    if not job.at_limit:
        how = "over" if job.p95 > (limit or 0) else "near"
        message = f"{job.label} is {how} {_its_limit(job)}: its p95 of {length(job.p95)} is "
        message += f"{job.share:.2f} of it, over the ceiling of {ceiling:g}"
    else:
        count = f"{job.at_limit:,} of {counted(job.runs, 'run')}"
        ended = f"probably timed out on {_its_limit(job)}" if limit else "timed out, says the forge"
        message = f"{job.label}: {count} {ended}"
        if limit and not is_near:
            fix = f"its other runs are far shorter, so look for a hang; if there is none, {fix}"
        else:
            fix += "; then look again, since a stopped run hides how long it needed"
    kind = "at_limit" if job.at_limit else "near_limit"
    return Finding(kind, job.name, job.workflow or None, message, fix, minutes * 60)


def _edit(limit: Limit | None, minutes: int) -> str:
    if not limit or not limit.place or not limit.spelling:
        return f"raise its limit to {minutes} min"
    edit = f"write `{limit.spelling.format(minutes)}` ({limit.place.file}:{limit.place.line})"
    if limit.source == "inferred":
        return f"{edit}, and raise any lower limit on a step, the runner or the project"
    return edit


def _its_limit(job: Job) -> str:
    assert job.limit and job.limit.seconds
    sort = f"{job.limit.source} " if job.limit.source in ("inferred", "default") else ""
    return f"its {sort}limit of {length(job.limit.seconds)}"


def length(seconds: float) -> str:
    """Always in seconds, because 300 and 301 tell a story that `5 min` hides."""
    return f"{seconds:.0f} s"
