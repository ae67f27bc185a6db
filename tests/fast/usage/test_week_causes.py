"""Who is named for a stall or a kill in the week of samples, and who is spared an edit."""

from collections import Counter
from contextlib import ExitStack

import pytest

from tests.fast.advice.test_measure_stalls import CI_SLICE, GIB, JOB, config, edits
from tests.fast.usage.test_week import CI, START, Night

BUILDER, BACKUP = "buildx_buildkit_ci0", "/system.slice/backup.service"


@pytest.fixture
def night(tmp_path, monkeypatch):
    with ExitStack() as stack:
        night = Night(tmp_path, monkeypatch, stack)
        # A running container without counters would seem to have ended.
        for each in night.recording().containers:
            if each.name not in ("prod-db-1", "sglang", "prod-api-1", BUILDER):
                night.load(each.name)
        yield night


def look_back(night, minutes=2, code=1):
    night.start_daemon()
    night.minutes(minutes)
    return night.back(code=code)


def kill_and_restart(night, cgroup):
    def restart():
        night.strained[cgroup], night.totals[cgroup] = Counter(), [0.0, 0.0, 0.0]

    night.after(41, lambda: night.kill(cgroup))
    night.after(42, restart)


def kills(seen):
    return [lane["memory"]["kills"] for lane in seen["lanes"]]


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("builder_ends", [43, 1e9])
def test_a_tenant_that_restarts_keeps_its_kill(night, builder_ends, is_live):
    night.load(BUILDER, 0.01, CI, end=builder_ends)
    night.strain(JOB, memory=50 * GIB)
    kill_and_restart(night, night.strain("prod-db-1", memory=9000))
    seen = night.json("measure", "--duration=60s", code=1) if is_live else look_back(night)
    (finding,) = seen["findings"]
    assert finding["message"].startswith("lane protected (prod-db-1) had 1 kill")
    assert (kills(seen), edits(finding)) == ([1, 0, 0], ["ci memory_max: 45 GiB"])


def test_a_kill_that_two_lanes_could_have_had_is_in_none(night):
    night.load(BUILDER, 0.01, CI, end=45)
    night.strain(BUILDER, memory=9000, end=45)
    night.strain(JOB, memory=10)
    kill_and_restart(night, night.strain("prod-db-1", memory=9000))
    assert kills(look_back(night, code=0)) == [0, 0, 1]


def test_an_idle_container_that_ends_gets_no_bytes_of_other_jobs(night):
    night.load(BUILDER, 0.01, CI, end=65)
    night.load(BACKUP, 0.5, start=62, end=85)
    night.strain(BACKUP, writes=500, start=62, end=85)
    night.strain("prod-db-1", writes=2)
    night.strain("prod-db-1", disk_waiting=0.8, start=62, end=85)
    (finding,) = look_back(night)["findings"]
    assert finding["evidence"]["busy_tenants"] == ["short jobs in system.slice"]
    assert (finding["evidence"]["busy_lane"], finding["edits"]) == (None, [])


@pytest.mark.parametrize(
    "text",
    [
        config(),
        config("lend: {to: ci}").replace("cores: rest", "cores: 4-15"),
        config(ci="max_frequency: 4.5 GHz").replace("cores: rest", "cores: 4-15"),
        config(ci="memory_max: 50 GiB").replace("cores: rest", "cores: 4-15"),
    ],
)
def test_production_gets_no_limit_for_the_sake_of_ci(night, text):
    night.config_path.write_text(text)
    night.strain("sglang", memory=40 * GIB, reads=900, start=30, end=90)
    night.strain(JOB, memory=22 * GIB, reads=20, disk_waiting=0.2, memory_waiting=0.3, start=30)
    night.after(40, lambda: night.kill(JOB))
    (finding,) = look_back(night)["findings"]
    assert (finding["kind"], finding["edits"]) == ("memory_kill", [])


def test_among_equal_lanes_no_ceiling_is_below_what_one_steadily_held(night):
    night.config_path.write_text(config().replace("cores: rest", "cores: 4-15"))
    night.strain("sglang", memory=40 * GIB)
    night.strain(JOB, memory=22 * GIB, memory_waiting=0.3)
    night.after(40, lambda: night.kill(JOB))
    found = [(finding["kind"], finding["edits"]) for finding in look_back(night)["findings"]]
    assert found == [("memory_kill", []), ("memory_stall", [])]


def test_a_flood_stands_out_of_a_lane_that_always_waits(night):
    night.strain("prod-db-1", writes=30, disk_waiting=0.12)
    night.strain("prod-db-1", disk_waiting=0.8, start=600, end=660)
    night.strain(JOB, writes=400, start=600, end=660)
    (finding,) = look_back(night, 20)["findings"]
    assert [finding["evidence"][end] - START for end in ("since", "until")] == [600, 660]
    assert edits(finding) == ["ci disk_max: {write: 100 MB/s}"]


def test_worse_stalls_without_a_cause_do_not_hide_one_that_has_one(night):
    for start in range(30, 1900, 210):
        night.strain("sglang", reads=900, disk_waiting=0.9, start=start, end=start + 60)
        night.strain(JOB, writes=450, start=start, end=start + 60)
    night.strain("prod-db-1", writes=2, disk_waiting=0.36, start=1950, end=2070)
    night.strain(JOB, writes=400, start=1950, end=2070)
    (finding,) = look_back(night, 36)["findings"]
    assert finding["evidence"]["since"] == START + 1950
    assert edits(finding) == ["ci disk_max: {write: 100 MB/s}"]


@pytest.mark.parametrize(("end", "where"), [(1e9, "a ceiling of 512 MiB"), (45, "a ceiling")])
def test_a_kill_at_a_jobs_own_limit_is_not_at_its_full_lanes(night, end, where):
    small = f"{CI_SLICE}/small.scope"
    night.config_path.write_text(config(ci="memory_max: 20 GiB"))
    night.load(small, 0.1, CI, end=end)
    night.strain(CI_SLICE, ceiling=20 * GIB, memory=19000)
    night.strain(small, memory=500, ceiling=512, end=end)
    night.after(40, lambda: night.kill(small, at=small))
    (finding,) = look_back(night)["findings"]
    assert (finding["message"].rpartition(", at ")[2], finding["edits"]) == (where, [])
