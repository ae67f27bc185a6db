"""A report on CI jobs as text."""

import math
from collections.abc import Collection, Iterator, Sequence

from hosttune.advice.jobs.findings import in_seconds
from hosttune.advice.jobs.report import Period, Report, Split, local_time
from hosttune.advice.jobs.stats import Job
from hosttune.cli.figures import MISSING, Rows, columns, figure
from hosttune.errors import printable
from hosttune.quantities import counted, format_duration

BARS = "·▁▂▃▄▅▆▇█"
WIDEST_NAME = 80
HEADINGS = ["runs", "p50", "p95", "limit", "share", "at limit", "0 to longest", "longest"]


def lines(report: Report) -> Iterator[str]:
    if not report.whole.jobs:
        yield "No job in the listing has finished."
    elif report.split:
        yield from _comparison(report.whole, report.split)
    else:
        yield _pace(report.whole)
        yield ""
        rows = [[job.label, *_cells(job)] for job in report.whole.jobs]
        yield from _table([["job", *HEADINGS], *rows])
    for finding in report.findings:
        yield ""
        yield f"finding: {finding.message}"
        yield f"  fix: {finding.fix}"
    if report.notes:
        yield ""
    yield from (f"note: {note}" for note in report.notes)


def _comparison(whole: Period, split: Split) -> Iterator[str]:
    change = _change(split.before.jobs_per_hour, split.after.jobs_per_hour)
    yield f"Split at {local_time(split.at)}"
    yield f"before: {_pace(split.before)}"
    yield f"after:  {_pace(split.after)}" + (f" ({change})" if change else "")
    yield ""
    befores, afters = ({job.key: job for job in side.jobs} for side in (split.before, split.after))
    rows = [["job", "", *HEADINGS, "p50 change"]]
    for job in whole.jobs:
        before, after = befores.get(job.key), afters.get(job.key)
        change = _change(before.p50, after.p50) if before and after else ""
        rows += [[job.label, "before", *_cells(before), ""], ["", "after", *_cells(after), change]]
    yield from _table(rows, left=(0, 1))


def _table(rows: Rows, left: Collection[int] = (0,)) -> Iterator[str]:
    """A very long name stays whole and pushes its own row aside, so that it pads no other."""
    names = [printable(row[0]) for row in rows]
    fitting = [name if len(name) <= WIDEST_NAME else "" for name in names]
    aligned = columns([[name, *row[1:]] for name, row in zip(fitting, rows, strict=True)], left)
    for name, line in zip(names, aligned, strict=True):
        yield line if len(name) <= WIDEST_NAME else f"{name}  {line.lstrip()}"


def _pace(period: Period) -> str:
    pace = figure(period.jobs_per_hour, "{:.1f}" if (period.jobs_per_hour or 0) >= 1 else "{:.2g}")
    span = format_duration(period.hours * 3600)
    return f"{counted(period.runs, 'run')} in {span}, {pace} jobs per hour"


def _change(before: float | None, after: float | None) -> str:
    return f"{after / before - 1:+.0%}" if before and after else ""


def _cells(job: Job | None) -> list[str]:
    if not job:
        return ["0", *[""] * (len(HEADINGS) - 1)]
    limit = MISSING
    if job.limit and job.limit.seconds:
        is_stated = job.limit.source in ("flag", "workflow")
        limit = ("" if is_stated else f"{job.limit.source} ") + in_seconds(job.limit.seconds)
    return [
        f"{job.runs:,}",
        in_seconds(job.p50),
        in_seconds(job.p95),
        limit,
        figure(job.share, "{:.2f}"),
        f"{job.at_limit:,}" if job.limit_seconds or job.at_limit else MISSING,
        _bars(job.histogram),
        in_seconds(job.longest),
    ]


def _bars(counts: Sequence[int]) -> str:
    """Rounded up, so that a single run still shows."""
    return "".join(BARS[math.ceil(count * (len(BARS) - 1) / max(counts))] for count in counts)
