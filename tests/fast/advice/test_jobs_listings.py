"""`hosttune jobs` reads listings as people save them."""

import json
import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hosttune.advice.jobs import listing
from hosttune.advice.jobs.times import parse_moment
from tests.fast.box import cli

BEGIN, END = "2026-03-14T09:30:00Z", "2026-03-14T09:35:01Z"
HEADER = "name,started,finished,status\n"
TABLE = f"{HEADER}tést,{BEGIN},{END},failure\n"
GITHUB = {
    "id": 7,
    "run_id": 1,
    "run_attempt": 1,
    "name": "tést",
    "status": "completed",
    "conclusion": "cancelled",
    "started_at": BEGIN,
    "completed_at": END,
    "steps": [{"name": "}] a step", "status": "completed", "started_at": BEGIN}],
}
GH_CLI = {
    "databaseId": 7,
    "name": "tést",
    "status": "completed",
    "conclusion": "failure",
    "startedAt": BEGIN,
    "completedAt": END,
}
GITLAB = {
    "id": 7,
    "name": "tést",
    "status": "failed",
    "started_at": "2026-03-14T10:30:00.250+01:00",
    "finished_at": "2026-03-14T09:35:01.250Z",
    "pipeline": {"id": 3, "status": "failed"},
}
TASK = {
    "id": 7,
    "name": "tést",
    "status": "failure",
    "run_number": 4,
    "workflow_id": "ci.yml",
    "run_started_at": "2026-03-14T04:30:00-05:00",
    "updated_at": END,
}


def page(*jobs, **options):
    return json.dumps({"total_count": len(jobs), "jobs": jobs}, **options)


@pytest.fixture
def jobs(tmp_path):
    """Runs on files with these contents. Gives the JSON, or the message of a refusal."""

    def run(*contents, code=0):
        paths = [tmp_path / f"file{n}" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        result = cli("jobs", *paths, "--format", "json")
        assert result.exit_code == code, result.stdout + result.stderr
        return result.stderr if code == 2 else json.loads(result.stdout)

    return run


def lengths(found):
    return [(job["name"], job["runs"], job["p50_s"]) for job in found["jobs"]]


ONE_RUN = {
    "github": page(GITHUB),
    "gh run view": json.dumps({"jobs": [GH_CLI]}),
    "gitlab": json.dumps([GITLAB]),
    "tasks": json.dumps({"workflow_runs": [TASK], "total_count": 1}),
    "pages together": page(GITHUB) + page() + page(GITHUB, indent=2) + '\r\n{"jobs":null}',
    "arrays together": json.dumps([GITLAB]) * 2 + "[]",
    "slurped pages": f"[{page(GITHUB)}, {page()}]",
    "a job on each line": f"{json.dumps(GITHUB)}\n" * 2,
    "a run with its jobs": json.dumps({"name": "CI", "jobs": [GH_CLI]}),
    "a long run with its jobs": json.dumps({"title": "x" * 90_000, "jobs": [GH_CLI] * 300}),
    "a long job": page(GITHUB | {"steps": GITHUB["steps"] * 2000}),
    "marks of joined files": f"\ufeff{page(GITHUB)}" * 2,
    "from powershell": page(GITHUB).encode("utf-16"),
    "csv": TABLE,
    "semicolons": "\ufeff" + TABLE.replace(",", ";").replace("\n", "\r\n"),
    "tabs and cr": TABLE.replace(",", "\t").replace("\n", "\r"),
    "letter case": f'Status , Job Name,Started At,FINISHED\nFailed, "tést", {BEGIN} ,{END}',
    "title and empty rows": f"sep=,\n[CI] jobs, March\n,,,\n\n{TABLE},,,\n\n",
    "tables together": f"\ufeffJobs,March\n{TABLE}" * 2,
    "another order": f"{TABLE}status,name,finished,started\nfailure,tést,{END},{BEGIN}\n",
    "conclusion": f"name,startedAt,completedAt,status,conclusion\ntést,{BEGIN},{END},completed,ok",
    "day first": f"{HEADER}tést,04/03/2026 23:58:00,05/03/2026 00:03:01,ok\n"
    "x,14/03/2026 09:00:00,,running",
    "month first": f"{HEADER}tést,3/4/2026 11:58:00 PM,3/5/2026 12:03:01 AM,ok\n"
    "x,3/14/2026 9:00:00 AM,,running",
}


@pytest.mark.parametrize("name", ONE_RUN)
def test_each_form_gives_the_same_run(jobs, name):
    found = jobs(ONE_RUN[name])
    assert lengths(found) == [("tést", 1, 301)]
    assert found["approximate"] == (name == "tasks")


def test_overlapping_exports_count_a_run_once(jobs):
    running = GITHUB | {"status": "in_progress", "conclusion": None, "completed_at": None}
    copy_in_a_retry = GITHUB | {"id": 8, "run_attempt": 2}
    twin_in_another_run = GITHUB | {"id": 9, "run_id": 2}
    files = page(running), page(GITHUB, copy_in_a_retry, twin_in_another_run), page(GH_CLI), TABLE
    found = jobs(*files)
    assert lengths(found) == [("tést", 2, 301)]
    assert found["left_out"] == {"repeated": 3, "unfinished": 1}


def test_jobs_that_did_not_run_or_finish_are_left_out(jobs):
    never = "0001-01-01T00:00:00Z"
    found = jobs(
        page(
            GITHUB | {"conclusion": "skipped"},
            GITHUB | {"steps": [], "runner_name": "", "created_at": BEGIN},
            GITHUB | {"started_at": END, "completed_at": BEGIN},
            GITHUB | {"started_at": "1970-01-01T01:00:00+01:00"},
            GH_CLI | {"status": "queued", "conclusion": "", "completedAt": never},
            GH_CLI | {"completedAt": never},
            GITLAB | {"status": "canceled", "started_at": None},
            GITLAB | {"status": "manual", "started_at": None, "finished_at": None},
            TASK | {"status": "running"},
        ),
        f"{HEADER}a,,,Queued\nb,{BEGIN},-,In Progress\n",
    )
    assert (found["jobs"], found["jobs_per_hour"]) == ([], None)
    assert found["left_out"] == {"backwards": 1, "no_end": 1, "not_run": 5, "unfinished": 4}


def test_a_long_listing_is_read_whole_or_refused_at_its_fault(jobs):
    rows = [GITHUB | {"id": n + 1, "pad": "é" * (n % 97)} for n in range(3000)]
    text = page(*rows, indent=1)
    assert jobs(text, code=1)["runs"] == 3000
    broken = text.replace('"id": 2900,', '"id": ?,')
    line = broken[: broken.index("?")].count("\n") + 1
    assert f"file0:{line}:10: not a JSON listing" in jobs(broken, code=2)


@pytest.mark.parametrize("content", [page(GITHUB), TABLE], ids=["json", "csv"])
def test_the_size_limit_holds_for_each_file(jobs, monkeypatch, content):
    monkeypatch.setattr(listing, "LARGEST_LISTING", len(content.encode()))
    assert jobs(content, content)["runs"] == 1
    assert "several files" in jobs(content + "\n", code=2)


def test_an_endless_listing_is_refused():
    result = cli("jobs", "/dev/zero")
    assert (result.exit_code, "over 64 MiB" in result.stderr) == (2, True)


def test_times_without_seconds_infer_no_limit(jobs):
    rows = "".join(f"a,2026-03-14 0{n}:00,2026-03-14 0{n}:05,failed\n" for n in range(5))
    found = jobs(HEADER + rows)
    assert found["jobs"][0]["limit_s"] is None
    assert any("no seconds" in note for note in found["notes"])


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14T09:30:00.0000000Z",
        "2026-03-14t09:30:00z",
        "2026-03-14 15:00:00+0530",
        "2026-03-14 04:30:00-05",
        "2026-03-14 10:30:00 +0100 CET",
        "2026-03-14T10:30:00+01:00[Europe/Berlin]",
        "2026/3/14 9:30:00 UTC",
        "14.03.2026 10:30:00 CET",
        "Sat, 14 Mar 2026 09:30:00 GMT",
        "Sat Mar 14 09:30:00 UTC 2026",
        "March 14, 2026 at 2:30:00\N{NARROW NO-BREAK SPACE}AM PDT",
        "14-Mar-2026 11:30 GMT+2",
        "2026-03-14 10:30:00 +01:00 CET",
        "Mar 14, 2026 1:30 p.m. +04:00",
        # A leading space sends ISO 8601 the way that Python 3.10 sends most of it.
        " 2026-03-14T09:30:00.0000000Z",
        " 2026-03-14 15:00:00+0530",
        " 2026-03-14T04:30:00.0-05",
        "1773480600",
        "1773480600000",
    ],
)
def test_spellings_of_one_moment(text):
    assert parse_moment(text).seconds == 1773480600


@given(st.datetimes(datetime(1990, 1, 1), datetime(2100, 1, 1)))
def test_a_twelve_hour_clock_agrees_with_iso(moment):
    spelled = parse_moment(f"{moment:%b %d, %Y %I:%M:%S %p} -03:30")
    assert spelled == parse_moment(f"{moment:%Y-%m-%dT%H:%M:%S}-03:30")


@pytest.fixture
def in_central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "times", ["2026-03-29 01:59:00,29.03.2026 03:01:00", "2026-10-25 02:10:00,2026-10-25 02:12:00"]
)
def test_a_time_without_a_zone_is_local(jobs, in_central_europe, times):
    found = jobs(f"{HEADER}a,{times},ok")
    assert lengths(found) == [("a", 1, 120)]
    assert "local time" in found["notes"][0]


@pytest.mark.parametrize(
    "times",
    [
        "2026-10-25 02:58:00,2026-10-25 03:03:00",
        "25.10.2026 02:58:00,25.10.2026 02:03:00",
        "2026-03-29 01:58:00,2026-03-29 02:03:00",
    ],
)
def test_a_length_that_a_change_of_the_clocks_leaves_open(jobs, in_central_europe, times):
    assert "ran as the clocks changed" in jobs(f"{HEADER}a,{times},ok", code=2)


REFUSED = {
    "there are no jobs": page(),
    "ends in the middle of a page": page(GITHUB)[:-40],
    "not a JSON listing": page(GITHUB) + "<html>Bad gateway</html>",
    "an error from the forge: 'Bad credentials'": '{"message": "Bad credentials"}',
    "a whole workflow run": json.dumps({"workflow_runs": [TASK | {"conclusion": "failure"}]}),
    "is not a list of jobs": '{"jobs": 3}',
    "entry 1: it has no name or no end": '[{"title": "x"}]',
    "expected a job or a page": "[[], 3]",
    "too deeply nested": '{"a":' + "[" * 100_000,
    "over 100,000 characters": "x" * 200_000,
    "is not UTF-8": TABLE.encode("cp1252"),
    "neither a forge's JSON nor a CSV": "<html>Sign in</html>",
    "no column for finished": "name,started,status\n",
    ":2:1: the row does not fit": f"{HEADER}test (a, b),{BEGIN},{END},ok\n",
    ":3:1: the row does not fit": f'{TABLE}"open,{BEGIN},{END},ok\n{TABLE}',
    "the status 'completed' does not say": f"{HEADER}a,{BEGIN},{END},completed",
    "finishes before it starts": f"{HEADER}a,{END},{BEGIN},ok",
    "has no name": f"{HEADER},{BEGIN},{END},ok",
    ":2:1: '03/04/2026 09:30:00' is ambiguous": (
        f"{HEADER}a,03/04/2026 09:30:00,03/04/2026 09:35:00,ok"
    ),
    "its year does not have four digits": f"{HEADER}a,26/03/14 09:30:00,{END},ok",
    "IST does not name one time zone": f"{HEADER}a,2026-03-14 09:30:00 IST,{END},ok",
    "'2026-03-14' is not a date with a time": f"{HEADER}a,2026-03-14,{END},ok",
    "'2026-02-30T09:30:00Z' is not a date": f"{HEADER}a,2026-02-30T09:30:00Z,{END},ok",
    "'March 2026 09:30' is not a date": f"{HEADER}a,March 2026 09:30,{END},ok",
    "'2026-14-03 09:30' is not a date": f"{HEADER}a,2026-14-03 09:30,{END},ok",
    "another date in the file has the day first": (
        f"{HEADER}a,14/03/2026 09:30:00,03/14/2026 09:35:00,ok"
    ),
    "'46095.39' is not a date, but a spreadsheet's": f"{HEADER}a,46095.39,{END},ok",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_listing_is_refused_with_its_cause(jobs, message):
    assert message in jobs(REFUSED[message], code=2)


def test_a_file_that_cannot_be_read_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "missing"):
        result = cli("jobs", path)
        assert (result.exit_code, f"cannot read {path}" in result.stderr) == (2, True)
