import click

from hosttune.advice.jobs.listing import read_listing
from hosttune.advice.jobs.report import Period, local_time, report
from hosttune.advice.jobs.rules import Rules, parse_limit
from hosttune.advice.jobs.stats import Job
from hosttune.advice.jobs.times import parse_when
from hosttune.advice.jobs.workflows import read_rules
from hosttune.cli.figures import plain
from hosttune.cli.jobs_text import lines
from hosttune.cli.options import Parsed, format_option
from hosttune.cli.output import print_json, say
from hosttune.errors import BadValue, Exit, quoted


def parse_ceiling(text: str) -> float:
    try:
        share = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        share = 0
    if not 0.001 <= share <= 1:
        raise BadValue(f"{quoted(text)} is not a share from 0.001 to 1", "write, say, 0.3 or 30%")
    return share


@click.command("jobs")
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--workflows",
    multiple=True,
    metavar="DIR",
    help="Read the limits from this repository, folder of workflows, or file.",
)
@click.option(
    "--limit",
    "limits",
    type=Parsed("limit", parse_limit),
    multiple=True,
    metavar="NAME=DURATION",
    help="A job's limit, such as test=10m. In NAME, * stands for any text.",
)
@click.option(
    "--ceiling",
    type=Parsed("share", parse_ceiling),
    default="0.3",
    show_default=True,
    help="The most of its limit that a job's p95 may take.",
)
@click.option(
    "--split",
    "split_at",
    type=Parsed("when", parse_when),
    help="Compare the runs before and after this time, such as '2026-03-14 09:30'.",
)
@format_option()
def command(
    paths: tuple[str, ...],
    workflows: tuple[str, ...],
    limits: tuple[tuple[str, int], ...],
    ceiling: float,
    split_at: float | None,
    output: str,
) -> Exit:
    """Find the CI jobs that ended on their time limit, or are near it. Exits 1 if there are any.

    Each FILE lists jobs: JSON from GitHub, GitLab, Forgejo or Gitea, or a CSV with the columns
    name, started, finished and status. `-` is the standard input.
    """
    rules = Rules(rule for path in workflows for rule in read_rules(path))
    listing = read_listing(paths)
    result = report(listing, dict(limits), rules, ceiling, split_at)
    if output == "json":
        split = result.split and {
            "at": local_time(result.split.at),
            "before": _period_json(result.split.before),
            "after": _period_json(result.split.after),
        }
        fields = _period_json(result.whole) | {
            "ceiling": ceiling,
            "split": split,
            "findings": result.findings,
            "left_out": dict(sorted(result.left_out.items())),
            "approximate": listing.has_approximate_ends,
            "notes": result.notes,
        }
        print_json(None, plain(fields))
    else:
        for line in lines(result):
            say(line)
    return Exit.FINDINGS if result.findings else Exit.OK


def _period_json(period: Period) -> dict[str, object]:
    return {
        "runs": period.runs,
        "hours": period.hours,
        "jobs_per_hour": period.jobs_per_hour,
        "jobs": [*map(_job_json, period.jobs)],
    }


def _job_json(job: Job) -> dict[str, object]:
    return {
        "name": job.name,
        "workflow": job.workflow or None,
        "runs": job.runs,
        "unsuccessful": job.unsuccessful,
        "p50_s": job.p50,
        "p95_s": job.p95,
        "longest_s": job.longest,
        "limit_s": job.limit_seconds,
        "limit_source": job.limit.source if job.limit and job.limit.seconds else None,
        "share": job.share,
        "at_limit": job.at_limit,
        "histogram": job.histogram,
    }
