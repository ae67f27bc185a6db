"""`hosttune jobs`: the figures, the limits and the advice."""

import json
import textwrap
from datetime import datetime, timedelta, timezone

import pytest

from tests.fast.box import ROOT, cli

START = datetime(2026, 3, 14, tzinfo=timezone.utc)
STORY = [
    *[("test", 200 + n, "success") for n in range(60)],
    *[("test", 300 + n % 2, "cancelled") for n in range(23)],
    *[("test", 5 + 4 * n, "failure") for n in range(9)],
    *[("e2e", 400 + 5 * n, "success") for n in range(30)],
    *[("e2e", 600 + n % 2, "failure") for n in range(6)],
    *[("e2e", 60 + n, "failure") for n in range(4)],
    *[("lint", 20 + n % 9, "success") for n in range(40)],
    *[("lint", 3, "failure")] * 5,
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write_file(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))

    return write_file


def run(runs, *words, code):
    """A run is a name, seconds, a conclusion and perhaps more fields. One starts every 6 min."""
    rows = [
        {
            "id": n + 1,
            "name": name,
            "started_at": (start := START + timedelta(minutes=6 * n)).isoformat(),
            "completed_at": (start + timedelta(seconds=seconds)).isoformat(),
            "conclusion": conclusion,
            **(more[0] if more else {}),
        }
        for n, (name, seconds, conclusion, *more) in enumerate(runs)
    ]
    with open("jobs.json", "w") as file:
        json.dump({"jobs": rows}, file)
    result = cli("jobs", "jobs.json", *words)
    assert result.exit_code == code, result.stdout + result.stderr
    return result


def report(runs, *words, code):
    return json.loads(run(runs, *words, "--format", "json", code=code).stdout)


def column(period, *fields):
    cells = {job["name"]: tuple(job[field] for field in fields) for job in period["jobs"]}
    return cells if len(fields) > 1 else {name: cell[0] for name, cell in cells.items()}


def limits_of(names, *words):
    return column(report([(name, 1, "success") for name in names], *words, code=0), "limit_s")


def ended(conclusion, *lengths):
    return [("test", seconds, conclusion) for seconds in lengths]


@pytest.mark.parametrize(
    ("words", "source"),
    [
        ([], "inferred"),
        (["--limit", "test=5m", "--limit", "e2e = 10 Min"], "flag"),
        (["--workflows", "."], "workflow"),
    ],
)
def test_the_story_gives_23_and_6(write, words, source):
    write("ci.yml", "jobs:\n  test: {timeout-minutes: 5}\n  e2e: {timeout-minutes: 10}\n")
    found = report(STORY, *words, code=1)
    assert column(found, "runs", "at_limit", "limit_s", "limit_source") == {
        "test": (92, 23, 300, source),
        "e2e": (40, 6, 600, source),
        "lint": (45, 0, None, None),
    }
    advice = [(it["name"], it["kind"], it["suggested_limit_s"]) for it in found["findings"]]
    assert advice == [("test", "at_limit", 17 * 60), ("e2e", "at_limit", 34 * 60)]
    assert any("inferred" in note for note in found["notes"]) == (source == "inferred")


def test_the_manual_shows_what_the_story_prints(write):
    jobs = {"lint": 5, "test": 5, "e2e": 10}
    text = "".join(f"  {name}:\n    timeout-minutes: {limit}\n" for name, limit in jobs.items())
    write(".github/workflows/ci.yml", f"on: push\njobs:\n{text}")
    printed = run(STORY, "--workflows", ".", code=1).stdout
    assert f"```text\n{printed}```" in (ROOT / "docs/jobs.md").read_text()


def test_the_figures_of_a_job():
    found = report(ended("success", *range(1, 101)), "--limit", "test=1000s", code=0)
    fields = "p50_s", "p95_s", "longest_s", "share"
    assert column(found, *fields) == {"test": (50, 95, 100, 0.095)}
    assert found["jobs"][0]["histogram"] == [8, 8, 8, 9, 8, 8, 9, 8, 8, 9, 8, 9]
    assert found["jobs_per_hour"] == pytest.approx(100 / ((99 * 360 + 100) / 3600), abs=1e-3)


@pytest.mark.parametrize(
    ("seconds", "ceiling", "suggested"),
    [(180, "0.3", []), (181, "0.3", [660]), (360, "0.3", [1200]), (300, "50%", [])],
)
def test_a_p95_over_the_ceiling_is_near_the_limit(seconds, ceiling, suggested):
    words = "--limit", "test=10m", "--ceiling", ceiling
    found = report(ended("success", seconds), *words, code=len(suggested))
    assert [finding["suggested_limit_s"] for finding in found["findings"]] == suggested


@pytest.mark.parametrize(
    ("runs", "limit", "at_limit"),
    [
        (ended("failure", 300, 301), None, 0),
        (ended("failure", 300, 301, 314) + ended("success", 300), 300, 3),
        (ended("failure", 300, 301, 302) + ended("success", 305), None, 0),
        (ended("failure", 2, 3, 4), None, 0),
        (ended("failure", 330, 331, 332), None, 0),
        (ended("failure", 300, 361, 421), None, 0),
        (ended("failure", *range(120, 240, 2)), None, 0),
        (ended("failure", 600, 600, 600, 300, 300, 301, 301), 300, 4),
        (ended("timed_out", 333), None, 1),
        ([("test", 333, "failed", {"failure_reason": "job_execution_timeout"})], None, 1),
        ([("test", 333, "failed", {"failure_reason": "stuck_or_timeout_failure"})], None, 0),
    ],
)
def test_what_a_limit_is_inferred_from(runs, limit, at_limit):
    found = report(runs, code=int(at_limit > 0))
    assert column(found, "limit_s", "at_limit") == {"test": (limit, at_limit)}


def test_only_unsuccessful_runs_near_a_known_limit_ended_on_it():
    runs = ended("failure", 290, 299, 300, 345, 900) + ended("success", 300)
    assert column(report(runs, "--limit", "test=5m", code=1), "at_limit") == {"test": 3}


def test_a_rare_timeout_is_called_a_possible_hang():
    runs = ended("success", *[30] * 40) + ended("cancelled", 602)
    assert "look for a hang" in run(runs, "--limit", "test=10m", code=1).stdout


def test_a_limit_that_was_raised_is_only_a_note():
    runs = ended("cancelled", 300, 301, 300) + ended("success", 320)
    found = report(runs, "--limit", "test=30m", code=0)
    assert "3 unsuccessful runs ended just after 300 s" in found["notes"][0]
    assert report(runs[::-1], "--limit", "test=30m", code=0)["notes"] == []


def test_the_runs_outrank_a_forges_default(write):
    write("ci.yml", "jobs:\n  test: {runs-on: x}\n")
    for runs, limit, code in [
        (ended("success", 100), (21600, "default"), 0),
        (ended("cancelled", 600, 600, 601), (600, "inferred"), 1),
        (ended("timed_out", 600), (None, None), 1),
        (ended("success", 30000), (None, None), 0),
    ]:
        found = report(runs, "--workflows", ".", code=code)
        assert column(found, "limit_s", "limit_source") == {"test": limit}


def test_a_flag_covers_a_matrix_and_the_closest_flag_wins(write):
    write("ci.yml", "jobs:\n  test: {timeout-minutes: 99}\n")
    expected = {"test": 60, "test (arm)": 60, "test 2/3": 60, "test: [a]": 60, "test (x=1)": 120}
    expected |= {"tests": 240, "test a/b": 240, "db-up": 180}
    flags = [f"--limit={flag}" for flag in ("test (x=1)=2m", "test=1m", "db-*=3m", "*=4m")]
    assert limits_of(expected, *flags, "--workflows", ".") == expected


def test_a_flag_that_fits_no_job_is_named():
    printed = run(ended("success", 1), "--limit", "tset=5m", code=0).stdout
    assert "did you mean test?" in printed


def test_the_names_of_a_github_workflow(write):
    write(
        ".github/workflows/ci.yml",
        """\
        on: push
        jobs:
          plain: {timeout-minutes: 1}
          keyed: {name: Unit tests, timeout-minutes: "2"}
          grid:
            timeout-minutes: 3
            strategy: {matrix: "${{ fromJSON(needs.plan.outputs.matrix) }}"}
          titled:
            name: Python ${{ matrix.python }} on ${{ inputs.os }}
            timeout-minutes: 4
            strategy: {matrix: {python: [3.10, 3.11]}}
          sized:
            timeout-minutes: ${{ matrix.minutes || 5 }}
            strategy:
              matrix:
                os: [linux, mac]
                arch: [arm]
                include: [{os: mac, minutes: 6}, {os: bsd, minutes: 7}]
          listed:
            name: ${{ matrix.case.title }}
            timeout-minutes: ${{ matrix.case.minutes }}
            strategy: {matrix: {case: [{title: Smoke, minutes: 8}]}}
          call: {name: Ship, uses: ./.github/workflows/shared.yaml}
          far: {uses: other/repo/.github/workflows/shared.yaml@v1}
          computed: {timeout-minutes: "${{ vars.MINUTES }}"}
          unset: {steps: [{run: make, timeout-minutes: 1}]}
        """,
    )
    write(".github/workflows/shared.yaml", "jobs:\n  upload: {timeout-minutes: 9}\n")
    write(".github/workflows/off.yml", "# jobs:\n#   plain: {timeout-minutes: 50}\n")
    write(".forgejo/workflows/a.yml", "jobs:\n  home: {runs-on: docker}\n")
    minutes = {
        "plain": 1,
        "Unit tests": 2,
        "grid (a, b)": 3,
        "Python 3.10 on linux": 4,
        "sized (linux, arm)": 5,
        "sized (mac, arm)": 6,
        "sized (arm, 6, mac)": 6,
        "sized (bsd, 7)": 7,
        "Smoke": 8,
        "Ship / upload": 9,
        "home": 180,
        "unset": 360,
    }
    unknown = dict.fromkeys(["far / upload", "computed", "plain (a)", "stranger"])
    expected = {name: count * 60 for name, count in minutes.items()} | unknown
    assert limits_of(expected, "--workflows", ".") == expected
    for path in (".github", ".github/workflows", ".github/workflows/ci.yml"):
        assert limits_of(["plain"], "--workflows", path) == {"plain": 60}


def test_the_names_of_a_gitlab_pipeline(write):
    write(
        ".gitlab-ci.yml",
        """\
        include: [{local: /ci/**.yml}, {template: Other.yml}, .gitlab-ci.yml]
        .short: &short {timeout: 1m}
        .long: {extends: .included}
        merged: {<<: *short, script: [!reference [.short, timeout]]}
        extended: {extends: [.short, .long]}
        worded: {timeout: 1 Hour and 30 minutes, parallel: 2}
        test:grid: {timeout: 3h 30m, parallel: {matrix: [{A: [x, y]}]}}
        overridden: {timeout: one hour}
        looped: {extends: looped}
        variable: {timeout: $LIMIT}
        """,
    )
    included = ".included: {timeout: 120}\noverridden: {timeout: 2m}\n"
    write("ci/deep/more.yml", f"spec:\n  inputs: {{}}\n---\n{included}")
    expected = {"merged": 60, "extended": 120, "worded 1/2": 5400, "test:grid: [x]": 12600}
    expected |= {"overridden": 3600, "looped": 3600, "variable": None}
    assert limits_of(expected, "--workflows", ".") == expected
    write("other.yml", "default: {timeout: 20m}\ntest: {script: make}\n")
    assert limits_of(["test"], "--workflows", "other.yml") == {"test": 1200}


def test_an_edit_never_shortens_the_limit_of_another_job(write):
    write(
        "ci.yml",
        """\
        jobs:
          test:
            timeout-minutes: 10
            strategy: {matrix: {py: [a, b]}}
          build:
            name: Build ${{ matrix.arch }}
            timeout-minutes: ${{ matrix.t }}
            strategy:
              matrix:
                include:
                  - {arch: amd64, t: 5}
                  - {arch: arm64, t: 30}
        """,
    )
    lengths = {"test (a)": 360, "test (b)": 198, "Build amd64": 108, "Build arm64": 400}
    runs = [(name, seconds, "success") for name, seconds in lengths.items()]
    assert {
        f["name"]: f["fix"] for f in report(runs, "--workflows=ci.yml", code=1)["findings"]
    } == {
        "test (a)": "write `timeout-minutes: 20` (ci.yml:3)",
        "test (b)": "write `timeout-minutes: 20` (ci.yml:3)",
        "Build amd64": "write `t: 6` (ci.yml:11)",
    }


def test_one_name_in_two_workflows(write):
    write("ci.yml", "name: CI\njobs:\n  test: {timeout-minutes: 5}\n")
    write("night.yml", "jobs:\n  test: {timeout-minutes: 50}\n")
    fields = {"workflow_name": "CI"}, {"workflow_id": "night.yml"}
    found = report([("test", 9, "success", it) for it in fields], "--workflows", ".", code=0)
    limits = [(job["workflow"], job["limit_s"]) for job in found["jobs"]]
    assert limits == [("CI", 300), ("night.yml", 3000)]

    found = report(ended("success", 9), "--workflows", ".", code=0)
    assert column(found, "limit_s") == {"test": None}
    assert "different limits, at ci.yml:3:27, night.yml:2:27" in found["notes"][0]


def test_titles_of_runs_do_not_split_a_job():
    runs = [("test", 9, "success", {"workflow_name": f"Deploy #{n}"}) for n in range(20)]
    assert [job["runs"] for job in report(runs, code=0)["jobs"]] == [20]


@pytest.mark.parametrize("when", ["2026-03-14T04:00:00Z", "2026-03-14 09:30 +05:30"])
def test_a_split_compares_and_judges_the_runs_after_it(when):
    runs = [*ended("success", *[100] * 39), ("old", 360, "success"), *ended("success", 200)]
    words = "--limit", "test=10m", "--split", when
    found = report(runs, *words, code=1)
    before, after = found["split"]["before"], found["split"]["after"]
    assert column(before, "runs", "p50_s") == {"test": (39, 100), "old": (1, 360)}
    assert column(after, "runs", "p50_s") == {"test": (1, 200)}
    assert (before["jobs_per_hour"], after["jobs_per_hour"]) == (10, 18)
    assert column(found, "p95_s")["test"] == 100
    printed = run(runs, *words, code=1).stdout
    assert "18.0 jobs per hour (+80%)" in printed
    assert "+100%" in printed


def test_each_side_of_a_split_infers_its_own_limit():
    runs = ended("failure", 300, 300, 301) + ended("success", 400) + ended("failure", *[600] * 4)
    split = report(runs, "--split", "2026-03-14 00:18Z", code=1)["split"]
    assert column(split["before"], "limit_s", "at_limit") == {"test": (300, 3)}
    assert column(split["after"], "limit_s", "at_limit") == {"test": (600, 4)}


def test_a_workflow_that_was_edited_does_not_hide_the_limit_before_the_split(write):
    write("ci.yml", "jobs:\n  test: {timeout-minutes: 20}\n")
    runs = ended("cancelled", 300, 300, 301) + ended("success", 340, 350)
    split = report(runs, "--workflows", ".", "--split", "2026-03-14 00:18Z", code=0)["split"]
    fields = "limit_s", "limit_source", "at_limit"
    assert column(split["before"], *fields) == {"test": (300, "inferred", 3)}
    assert column(split["after"], *fields) == {"test": (1200, "workflow", 0)}


def test_a_timeout_far_below_the_stated_limit_is_noted():
    found = report(ended("timed_out", 100), "--limit", "test=1h", code=0)
    assert "1 run timed out before the limit" in found["notes"][0]


def test_names_that_look_alike_are_one_job(write):
    composed, decomposed, pasted = "d\xe9ploy it", "de\u0301ploy  it", "d\xe9ploy\xa0it "
    write("ci.yml", f"jobs:\n  a: {{name: {decomposed}, timeout-minutes: 2}}\n")
    names = composed, decomposed, pasted
    assert limits_of(names, "--workflows", ".") == {composed: 120}
    assert limits_of(names, "--limit", f"{pasted}=3m") == {composed: 180}


def test_a_name_stays_text():
    name = "[red]a\x1b[2J\nfinding: b\ud800"
    printed = run([(name, 300, "failure")] * 3, code=1).stdout
    assert "\x1b" not in printed
    assert r"finding: [red]a\x1b[2J finding: b\ud800: 3 of 3 runs" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--limit", "5m"], "is not NAME=DURATION"),
        (["--limit", "test=5"], "has no unit"),
        (["--ceiling", "30"], "0.3 or 30%"),
        (["--ceiling", "nan"], "0.3 or 30%"),
        (["--split", "soon"], "'soon' is not a date"),
        (["--split", "03/04/2026"], "the day or the month could come first"),
        (["--split", "2030-01-01"], "no finished job started after"),
        (["--workflows", "nowhere"], "cannot read nowhere"),
        (["--workflows", "empty"], "defines no job"),
        (["--workflows", "broken.yml"], "broken.yml:2:1: not valid YAML"),
    ],
)
def test_bad_options_are_refused(write, words, message):
    write("empty/compose.yml", "services: {web: {image: nginx}}\n")
    write("broken.yml", "jobs: [\n")
    result = run(ended("success", 1), *words, code=2)
    assert (message in result.stderr, result.stdout) == (True, ""), result.stderr


HOUR = 3600
HOSTED = {"labels": ["ubuntu-latest"], "runner_group_name": "GitHub Actions"}
OWN = {"labels": ["self-hosted"], "runner_group_name": "Default"}
GITLAB_COM = {"runner": {"description": "1-blue.saas-linux.runners-manager.gitlab.com/default"}}


def on(runner, runs):
    return [(*it, runner) for it in runs]


def only_finding(runs, *words):
    [finding] = report(runs, *words, code=1)["findings"]
    return finding["suggested_limit_s"] // 60, finding["fix"]


@pytest.mark.parametrize(
    ("runs", "limit"),
    [
        (ended("cancelled", 1222, 1225, 1238) + ended("success", 700), 1200),
        (ended("cancelled", 437, 438, 444), 420),
        (ended("failure", 317, 320, 324), 300),
        (ended("failure", 3630, 3641, 3655), 3600),
        (ended("failure", 437, 438, 444), None),
        (ended("cancelled", 1222, 1225, 1238) + ended("success", 1300), None),
        (ended("cancelled", *range(1140, 1320, 4)), None),
    ],
)
def test_a_limit_is_inferred_from_runs_that_were_slow_to_stop(runs, limit):
    assert column(report(runs, code=int(bool(limit))), "limit_s") == {"test": limit}


@pytest.mark.parametrize(
    ("job", "runner", "minutes", "words"),
    [
        ("{runs-on: ubuntu-24.04}", {}, 360, "stops a job at 360 min"),
        ("{runs-on: [macos-15], timeout-minutes: 900}", {}, 360, "stops a job at 360 min"),
        ("{runs-on: windows-latest, timeout-minutes: 200}", {}, 360, "the most that"),
        ("{runs-on: big}", HOSTED, 360, "stops a job at 360 min"),
        ("{runs-on: big}", {}, 600, "if the runner is your own"),
        ("{runs-on: [self-hosted, ubuntu-24.04]}", {}, 600, "`timeout-minutes: 600`"),
        ("{runs-on: ubuntu-latest}", OWN, 600, "`timeout-minutes: 600`"),
    ],
)
def test_advice_stays_within_what_github_honours(write, job, runner, minutes, words):
    write("ci.yml", f"jobs:\n  test: {job}\n")
    advised, fix = only_finding(on(runner, ended("success", 3 * HOUR)), "--workflows", ".")
    assert (advised, words in fix) == (minutes, True), fix


def test_each_runner_of_a_matrix_has_its_own_cutoff(write):
    matrix = "strategy: {matrix: {os: [ubuntu-slim, macos-15, self-hosted]}}"
    job = f"runs-on: '${{{{ matrix.os }}}}', timeout-minutes: 9000, {matrix}"
    write("ci.yml", f"jobs:\n  t: {{{job}}}\n")
    expected = {"t (ubuntu-slim)": 900, "t (macos-15)": 6 * HOUR, "t (self-hosted)": 120 * HOUR}
    assert limits_of(expected, "--workflows", ".") == expected


@pytest.mark.parametrize("late", [40, 310])
@pytest.mark.parametrize("words", [[], ["--workflows", "."]])
def test_a_hang_on_a_hosted_runner_gets_a_lower_limit(write, words, late):
    write("ci.yml", "jobs:\n  test: {runs-on: ubuntu-latest}\n")
    runs = on(HOSTED, ended("success", 500, 600, 900) + ended("cancelled", 6 * HOUR + late))
    minutes, fix = only_finding(runs, *words)
    assert (minutes, "look for a hang" in fix) == (50, True)


def test_a_lower_limit_leaves_room_for_the_rest_of_the_matrix(write):
    write("ci.yml", "jobs:\n  t: {runs-on: ubuntu-latest, strategy: {matrix: {n: [1, 2]}}}\n")
    runs = [("t (1)", 60, "success")] * 3 + [("t (1)", 6 * HOUR, "cancelled")]
    assert only_finding([*runs, ("t (2)", HOUR, "success")], "--workflows", ".")[0] == 200


def test_gitlabs_own_runners_stop_at_three_hours(write):
    write(".gitlab-ci.yml", "test: {timeout: 2h}\n")
    assert only_finding(on(GITLAB_COM, ended("success", HOUR)), "--workflows", ".")[0] == 180


@pytest.mark.parametrize("folder", [".forgejo", ".gitea"])
@pytest.mark.parametrize("late", [2, 1500])
@pytest.mark.parametrize("job", ["{runs-on: docker}", "{timeout-minutes: 900}"])
def test_forgejo_stops_a_job_whatever_its_file_says(write, folder, job, late):
    write(f"{folder}/workflows/ci.yml", f"jobs:\n  test: {job}\n")
    found = report(
        ended("success", 9000) + ended("failure", 3 * HOUR + late), "--workflows=.", code=1
    )
    assert column(found, "limit_s", "at_limit") == {"test": (3 * HOUR, 1)}
    fix = found["findings"][0]["fix"]
    assert "`runner.timeout`" in fix
    assert "`ENDLESS_TASK_TIMEOUT`" in fix
    assert ("timeout-minutes" in fix) == ("900" not in job)


def test_forgejos_cutoff_can_be_raised(write):
    write(".forgejo/workflows/ci.yml", "jobs:\n  test: {timeout-minutes: 900}\n")
    stopped = ended("cancelled", 3 * HOUR)
    report(stopped + ended("success", 4 * HOUR), "--workflows=.", code=0)
    words = "--workflows=.", "--split", "2026-03-14 00:03Z"
    found = report(stopped + ended("success", 9000), *words, code=0)
    assert column(found["split"]["before"], "limit_source", "at_limit") == {"test": ("forge", 1)}
    assert "holds only if the runner's" in found["notes"][0]


@pytest.mark.parametrize(
    ("words", "kept"), [([], 1), (["--limit=test=10m"], 1), (["--limit=test=200h"], 2)]
)
def test_a_task_whose_log_expired_is_left_out(write, words, kept):
    lengths = [("test", 100), ("test", 30 * HOUR), ("test", 9000 * HOUR), ("old", 9000 * HOUR)]
    tasks = [
        {"name": name, "status": "success", "run_started_at": START.isoformat()}
        | {"updated_at": (START + timedelta(seconds=seconds)).isoformat()}
        for name, seconds in lengths
    ]
    write("tasks.json", json.dumps({"workflow_runs": tasks}))
    result = cli("jobs", "tasks.json", *words, "--format", "json")
    found = json.loads(result.stdout)
    assert (result.exit_code, column(found, "runs")) == (0, {"test": kept})
    assert found["left_out"] == {"updated_later": 4 - kept}
    assert "a log expires" in found["notes"][0]


@pytest.mark.parametrize("words", [[], ["--split", "2026-03-14 01:00Z"]])
def test_one_long_name_pads_no_other_row(words):
    name = "x" * 5000
    runs = [(f"job{n}", 1, "success") for n in range(30)] + [(name, 1, "success")]
    printed = run(runs, "--limit=*=1h", *words, code=0).stdout.splitlines()
    assert [line.split()[0] for line in printed if len(line) > 120] == [name]


def test_a_listing_from_gh_gets_the_hosted_cutoff_as_a_condition():
    runs = on({"databaseId": 1}, ended("success", 3 * HOUR))
    assert "if the runner is your own" in only_finding(runs, "--limit=test=6h")[1]
