"""Exported files as one list of finished runs, each counted once."""

import io
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hosttune.advice.jobs.cutoffs import FORGEJO, Cutoff, of_listed_job
from hosttune.advice.jobs.pages import Row, is_json, read_pages
from hosttune.advice.jobs.rules import plain_name
from hosttune.advice.jobs.table import read_table
from hosttune.advice.jobs.times import (
    DateOrder,
    Moment,
    order_shown_by,
    parse_moment,
    seconds_between,
)
from hosttune.errors import BadValue, Place, Problem, Refused, listed, quoted

LARGEST_LISTING = 64 << 20

_OUTCOMES = {
    status: outcome
    for outcome, statuses in {
        "success": "success succeeded successful passed pass ok neutral",
        "failed": "failure failed fail error errored cancelled canceled aborted killed unstable",
        "timed_out": "timed_out timedout timeout",
        "not_run": "skipped not_built manual stale action_required startup_failure",
        "unfinished": "queued requested waiting pending created scheduled blocked preparing "
        "unknown running in_progress waiting_for_resource waiting_for_callback canceling "
        "cancelling",
    }.items()
    for status in statuses.split()
}
_END_FIELDS = ("completed_at", "completedAt", "finished_at", "finished")
# Go writes a time that is not set as the year 1, and Gitea as the start of 1970 in its own zone.
_UNSET = ("0001-01-01", "1970-01-01", "1969-12-31")
_EMPTY = ("", "-", "null", "none", "n/a", "na", "nat")


@dataclass(frozen=True, slots=True)
class Run:
    name: str
    workflow: str  # its name or its file's name, if the listing has it
    started: float
    seconds: float
    failed: bool
    timed_out: bool  # by the forge's own word
    has_seconds: bool
    cancelled: bool
    ends_at_last_update: bool
    cutoff: Cutoff | None


class Listing:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        self.left_out = Counter[str]()
        self.has_local_times = self.has_approximate_ends = False
        self._ids: set[tuple[str, str, int]] = set()
        self._firsts: dict[tuple[str, int, int], tuple[object, object, object]] = {}

    def add(self, row: Row, order: DateOrder | None = None) -> str | None:
        """Returns why the row was left out, if it was."""
        run = self._run(row, order)
        if isinstance(run, Run) and not self._is_repeat(row, run):
            self.runs.append(run)
            return None
        reason = run if isinstance(run, str) else "repeated"
        self.left_out[reason] += 1
        return reason

    def _run(self, row: Row, order: DateOrder | None) -> Run | str:
        end = self._end_of(row)
        start = row.get("started_at") or row.get("startedAt") or row.get("run_started_at")
        status = str(row.get("conclusion") or row.get("status") or "").lower()
        outcome = _OUTCOMES.get(status) or _OUTCOMES.get("_".join(status.replace("-", " ").split()))
        if outcome in ("unfinished", "not_run"):
            return outcome
        started, ended = _moment(start or row.get("started"), order), _moment(end, order)
        if not started or not ended:
            return "not_run" if not started else "no_end" if outcome else "unfinished"
        if not outcome:
            what = f"the status {quoted(status)} does not say how the job ended"
            raise BadValue(
                what, "write success, failure or cancelled; GitHub has that in `conclusion`"
            )
        seconds = seconds_between(started, ended)
        if seconds < 0:
            return "backwards"
        failed = outcome != "success"
        if failed and _got_no_runner(row):
            return "not_run"
        timed_out = outcome == "timed_out" or row.get("failure_reason") == "job_execution_timeout"
        if not (name := plain_name(str(row.get("name") or ""))):
            raise BadValue("the job has no name", "give it one, or remove it")
        self.has_local_times |= not (started.has_zone and ended.has_zone)
        workflow = plain_name(str(row.get("workflow_name") or row.get("workflow_id") or ""))
        exact = started.has_seconds and ended.has_seconds
        is_task = _is_task(row)
        return Run(
            name,
            workflow,
            started.seconds,
            seconds,
            failed,
            timed_out,
            has_seconds=exact,
            cancelled=status in ("cancelled", "canceled"),
            ends_at_last_update=is_task,
            cutoff=FORGEJO if is_task else of_listed_job(row),
        )

    def _end_of(self, row: Row) -> object:
        if "name" in row:
            for field in _END_FIELDS:
                if field in row:
                    return row[field]
            if _is_task(row):
                self.has_approximate_ends = True
                return row.get("updated_at")
            if "run_id" in row:
                return None  # Gitea leaves out what is empty.
        if row.keys() & {"run_number", "jobs_url", "stopped", "workflowName", "updatedAt"}:
            fix = "export the jobs of each run, as with `gh run view ID --json jobs`"
            raise BadValue("this is a whole workflow run, and not a job", fix)
        what = f"it has no name or no end, only {quoted(listed(row))}"
        raise BadValue(what, "export the jobs with all their fields")

    def _is_repeat(self, row: Row, run: Run) -> bool:
        job_id = row.get("id") or row.get("databaseId")
        start = int(run.started)
        if job_id:
            if (key := (str(job_id), run.name, start)) in self._ids:
                return True
            self._ids.add(key)
        this = (job_id, row.get("run_id"), row.get("run_attempt"))
        first = self._firsts.setdefault((run.name, start, int(run.started + run.seconds)), this)
        if first is this:
            return False
        # When failed jobs are run again, GitHub copies the others into the attempt with new ids.
        is_copy = first[1] == this[1] and first[2] != this[2]
        return is_copy or not (job_id and first[0])


def _is_task(row: Row) -> bool:
    """Forgejo and Gitea list tasks, which have no end."""
    return "run_started_at" in row and row.keys().isdisjoint(("conclusion", *_END_FIELDS))


def _moment(value: object, order: DateOrder | None) -> Moment | None:
    text = str(value or "")
    if text.startswith(_UNSET) or (len(text) < 5 and text.lower() in _EMPTY):
        return None
    return parse_moment(text, order)


def _got_no_runner(row: Row) -> bool:
    """GitHub gives a job that was cancelled in the queue a start: the time it was queued."""
    has_no_runner = row.get("steps") == [] and not row.get("runner_name", True)
    return has_no_runner and row.get("created_at") == row.get("started_at")


def read_listing(paths: Sequence[str]) -> Listing:
    """`-` is the standard input."""
    listing = Listing()
    for path in paths:
        _add_file(listing, path)
    if not listing.runs and not listing.left_out:
        raise Refused(f"there are no jobs in {listed(paths)}", "export them again")
    return listing


def _add_file(listing: Listing, path: str) -> None:
    text = _read_text(path)
    read = _read_json if is_json(text) else _read_csv
    read(listing, text, path)


def _read_text(path: str) -> str:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(LARGEST_LISTING + 1)
        if len(data) > LARGEST_LISTING:
            fix = "export the jobs into several files, and name them all"
            raise Refused(f"{path} is over {LARGEST_LISTING >> 20} MiB", fix)
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        fix = "name a file of exported jobs"
        raise Refused(f"cannot read {path}: {error.strerror}", fix) from None
    except UnicodeError:
        raise Refused(f"{path} is not UTF-8 text", "save it as CSV or JSON in UTF-8") from None


def _read_json(listing: Listing, text: str, file: str) -> None:
    for number, row in enumerate(read_pages(text, file), start=1):
        try:
            listing.add(row)
        except BadValue as error:
            raise Refused(f"{file}, entry {number}: {error.what}", error.fix) from None


def _read_csv(listing: Listing, text: str, file: str) -> None:
    rows = read_table(io.StringIO(text, newline=None), file)
    times = (row[field] for _, row in rows for field in ("started_at", "finished_at"))
    order = next(filter(None, map(order_shown_by, times)), None)
    for line, row in rows:
        try:
            # A forge's clocks can disagree by a moment. In a table, it is a mistake.
            if listing.add(row, order) == "backwards":
                raise BadValue("the job finishes before it starts", "check its dates and zones")
        except BadValue as error:
            raise Refused([Problem(error.what, error.fix, Place(file, line))]) from None
