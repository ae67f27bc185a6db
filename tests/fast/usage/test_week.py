"""The week of samples: a daemon on a simulated host writes it, and `measure --since` reads it."""

import os
import random
import re
import shutil
import sqlite3
import stat
import sys
import tempfile
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from pytest import approx

from hosttune.advice.measure.wording import stretch
from hosttune.engine.journal_fields import Event
from hosttune.errors import Incomplete
from hosttune.machine.live import week_child, week_reader
from hosttune.machine.live.week_reader import WeekReader
from hosttune.machine.live.week_writer import COMMAND, WeekWriter
from hosttune.machine.sysfs import CPUFREQ
from hosttune.passes.metrics import METRICS_PATH
from hosttune.tenants.loans import Loans, Tally, write_loans
from hosttune.usage import week
from tests.fast import zones
from tests.fast.advice.test_measure_stalls import JOB, add_devices, config, edits, named
from tests.fast.box import FAST, ROOT, cli
from tests.fast.guard import ReachedLiveHost
from tests.fast.journal import Journal
from tests.fast.usage.test_usage import CI, PROTECTED, Host, in_background

START = 1_800_000_000  # Friday 2027-01-15 08:00 UTC


class Night(Host):
    def __init__(self, folder, monkeypatch, stack):
        super().__init__(folder, monkeypatch, stack)
        self.config_path.write_text(config())
        add_devices(self)
        self.path, self.offset = Path(self.writer.path), 0
        # A socket's path must be short.
        self.history = Journal(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(self.history.socket)
        stack.enter_context(zones.zone(zones.UTC))
        self.stack = stack.enter_context(ExitStack())
        monkeypatch.setattr("hosttune.cli.measure.WeekReader", lambda: WeekReader(str(self.path)))
        monkeypatch.setattr("hosttune.cli.measure.Journalctl", self.history.journalctl)
        # In this process, since a child for each minute would take long.
        self.writer.write = lambda rows: week_child.store(self.writer.path, rows)
        for name in ("prod-db-1", "sglang"):
            self.load(name, 0.3, PROTECTED)
        self.load(JOB, 0.2, CI)
        self.load("prod-api-1")

    def use_the_child(self):
        del self.writer.write

    def now(self):
        return super().now() + self.offset

    def minutes(self, count):
        for _ in range(round(2 * count)):
            for _ in range(3):
                self.sleep(10)
            self.run_daemon()

    def back(self, since="08:00", *words, code=0):
        return self.json("measure", "--since", since, *words, code=code)

    def query(self, text):
        with closing(sqlite3.connect(self.path)) as database:
            return database.execute(text).fetchall()

    def warnings(self):
        return [line for line in self.log if "usage.db" in line]


@pytest.fixture
def night(tmp_path, monkeypatch):
    with ExitStack() as stack:
        yield Night(tmp_path, monkeypatch, stack)


def near(value):
    if isinstance(value, dict):
        return {key: near(item) for key, item in value.items()}
    return value if value is None else approx(value, rel=0.01, abs=0.01)


def slow_night(night):
    """CI floods the disk from 08:10 to 08:14 and loses a job, and the daemon is down from 08:20."""
    night.load("forgejo-runner")
    night.strain(JOB, memory=50)
    night.strain("prod-db-1", writes=2, memory=900)
    night.strain("prod-db-1", disk_waiting=0.36, start=600, end=840)
    night.load("buildx_buildkit_ci0", 6, CI, start=570, end=850)
    night.strain("buildx_buildkit_ci0", writes=412, disk_waiting=0.9, start=590, end=845)
    night.start_daemon()
    night.minutes(20)
    night.stack.close()
    night.sleep(240)
    night.history.start(START + 1430, "b2")
    night.start_daemon()
    night.minutes(4)
    night.stack.close()
    night.sleep(3600)
    return night.run("measure", "--since", "08:00", "--until", "08:28", code=1).stdout


def test_an_hour_later_one_command_gives_the_cause_and_the_fix(night):
    night.use_the_child()
    text = slow_night(night)
    assert (
        "lane protected (prod-db-1) waited for disks 36% of the time from Fri 08:10:00 to "
        "08:14:00, while lane ci (buildx_buildkit_ci0) wrote up to 412 MB/s on nvme0n1"
    ) in text
    assert "disk_max: {write: 100 MB/s}" in text
    stalls = next(line for line in text.splitlines() if "waits for disks" in line)
    assert stalls.split("|")[1] == "▁" * 20 + "█" * 8 + "▁" * 12 + " " * 8 + "▁" * 8

    seen = night.back("08:00", "--until", "08:28", code=1)
    assert (seen["seconds"], seen["samples"]) == (1440, 48)
    assert seen["gaps"] == [{"since": START + 1200, "until": START + 1440}]
    assert [(event["time"] - START, event["kind"]) for event in seen["events"]] == [
        (1200, "gap"),
        (1426, "boot"),
    ]
    disk = named(seen["tenants"])["prod-db-1"]["disk"]
    assert (disk["waiting"], disk["worst_waiting"]) == (0.06, 0.36)
    # Even its last five seconds, which only its slice had still counted.
    builder = named(seen["tenants"])["buildx_buildkit_ci0"]["disk"]
    assert builder["written_bytes_per_second"] == approx(412e6 * 255 / 1440, rel=0.001)
    assert night.back("08:15", "--duration", "5m")["findings"] == []
    assert (stat.S_IMODE(night.path.stat().st_mode), night.warnings()) == (0o600, [])


def test_the_past_has_the_figures_and_findings_of_a_measurement_at_the_time(night):
    night.config_path.write_text(
        config(ci="max_frequency: 4.5 GHz") + "gpus: {all: {power_limit: 400 W}}"
    )
    night.load("forgejo-runner", 23.8, CI, waiting=0.5, throttled=0.1)
    night.strain("forgejo-runner", memory=3000, reads=30, memory_waiting=0.04)
    night.start_daemon()
    live = night.json("measure", "--duration=60s", code=1)
    night.run_daemon()
    past = night.back(code=1)

    assert past.keys() - live.keys() == {"since", "until", "gaps", "events", "plot"}
    assert [(f["kind"], f["edits"]) for f in past["findings"]] == [
        (f["kind"], f["edits"]) for f in live["findings"]
    ]
    pairs = [*zip(past["lanes"][:2], live["lanes"], strict=False)]
    pairs += [tuple(named(seen["tenants"])["forgejo-runner"] for seen in (past, live))]
    for remembered, watched in pairs:
        texts = {"name", "kind", "lane", "cgroup", "outside", "may_borrow"} & remembered.keys()
        assert [remembered[key] for key in texts] == [watched[key] for key in texts]
        for key in remembered.keys() - {"cpus", *texts}:
            assert remembered[key] == near(watched[key]), key
    assert (past["celsius"], past["gpus"][0]["watts"]) == (59, 380)
    assert past["package_watts"] == approx(live["package_watts"], abs=1)
    caps = [(row["subject"], row["values"]) for row in past["plot"] if row["name"] == "cap"]
    assert caps == [("lane ci", [4_500_000] * 2)]


def test_a_loan_and_its_cost_are_measured_and_remembered_and_are_no_strangers(night):
    def lend(tally):
        write_loans(night, Loans(tallies={"protected": tally}))

    night.config_path.write_text(config("lend: {to: ci, spare: 2}") + "metrics: true\n")
    night.load("forgejo-runner", 27.7, "2-15,18-31", waiting=0.5)
    lend(Tally(1000, 5, 1))
    night.start_daemon()
    night.after(30, lambda: lend(Tally(1120, 7, 1.03)))
    live = night.json("measure", "--duration=60s", code=1)
    night.run_daemon()
    for seen in (live, night.back(code=1)):
        assert seen["lanes"][0]["loan"] == near({"cores": 2, "recalls": 2, "waited_seconds": 0.03})
        assert seen["lanes"][1]["used"]["mean"] == near(27.9)
        (finding,) = seen["findings"]
        assert "of its 24 CPUs and those it borrowed" in finding["message"]
        assert edits(finding) == ["protected lend: {to: ci, spare: 1}"]
        assert not any("outside" in note for note in seen["notes"])
    text = night.run("measure", "--since=08:00", code=1).stdout
    assert (
        "lane protected lent 2.00 cores on average, with 2 recalls, at which it waited 30" in text
    )
    night.sleep(50)
    assert "the last 50 s of this time is not written yet" in night.back(code=1)["notes"]
    strangers = re.findall(r"stranger_seconds_total{.* (\S+)", night.files.read(METRICS_PATH))
    assert len(strangers) == 2 and max(map(float, strangers)) < 2


@pytest.mark.parametrize("sample", ["min", "max"])
def test_one_wrong_age_neither_empties_the_file_nor_ends_its_limit(night, monkeypatch, sample):
    night.start_daemon()
    night.minutes(5)
    with closing(sqlite3.connect(night.path)) as database, database:
        wrong = f"sample = (SELECT {sample}(sample) FROM samples)"
        database.execute(f"UPDATE samples SET covered = covered + 4194304 WHERE {wrong}")
    night.minutes(2)
    assert night.query("SELECT count(*) FROM samples") == [(14,)]
    monkeypatch.setattr(week_child, "MOST_BYTES", 1)
    night.minutes(1)
    assert night.query("SELECT count(*) FROM samples") == [(1,)]


@pytest.mark.parametrize("command", [("revert",), ("pause", "1h")])
def test_remembering_can_be_turned_off_in_a_pause(night, command):
    night.start_daemon()
    night.run(*command)
    night.config_path.write_text(config() + "remember_usage: false\n")
    night.minutes(3)
    assert not night.path.exists()


def test_five_seconds_stand_out_of_an_hour(night):
    night.strain("prod-db-1", disk_waiting=1, start=1810, end=1815)
    night.strain(JOB, writes=600, start=1800, end=1830)
    night.start_daemon()
    night.minutes(60)
    seen = night.back(code=1)
    (stalls,) = (row["values"] for row in seen["plot"] if row["name"] == "waits for disks")
    assert (len(stalls), max(stalls), stalls.index(max(stalls))) == (56, approx(0.1667), 28)
    assert edits(seen["findings"][0]) == ["ci disk_max: {write: 150 MB/s}"]


def test_a_lane_that_was_full_for_a_minute_is_a_finding_and_gets_no_stale_edit(night):
    night.load("forgejo-runner", 23.8, CI, waiting=0.6, start=600, end=660.01)
    night.start_daemon()
    night.minutes(30)
    (finding,) = night.back(code=1)["findings"]
    assert finding["message"].endswith("busy, from Fri 08:10:00 to 08:11:00")
    assert edits(finding) == ["protected lend: {to: ci}"]

    night.config_path.write_text(config().replace("  ci:", "  build:"))
    (finding,) = night.back(code=1)["findings"]
    assert (finding["subject"], finding["edits"]) == ("ci", [])


@pytest.mark.parametrize(
    ("days", "end"), [(0, "08:01:00"), (1, "Sat 08:01:00"), (7, "Fri 08:01:00 a week later")]
)
def test_a_stall_of_a_whole_week_does_not_read_as_one_of_a_minute(days, end):
    with zones.zone(zones.UTC):
        assert stretch(START, START + days * 86400 + 60) == f"from Fri 08:00:00 to {end}"


def test_a_long_window_has_the_same_tenants_when_it_is_added_up_in_parts(night, monkeypatch):
    slow_night(night)
    words = ("08:02", "--until", "08:28")
    whole = night.back(*words, code=1)["tenants"]
    monkeypatch.setattr("hosttune.advice.measure.past_queries.PART_SAMPLES", 7)
    assert len(whole) > 3
    assert night.back(*words, code=1)["tenants"] == whole


def test_changes_and_kills_are_in_their_places_once(night):
    victim = night.strain("sglang", memory=100)
    night.strain(JOB, memory=100)
    night.after(100, lambda: night.kill(victim))
    night.after(400, lambda: night.kill(JOB))
    for seconds, event in {
        -5: Event("too early", setting="cpus", cause="drift"),
        200: Event("cpus 4: \x1b[2Jhealed", setting="max_frequency", cause="drift"),
        210: Event("a newcomer", setting="cpus", cause="new"),
        300: Event("paused"),
        420: Event("the kernel killed cc1", kind="memory", setting="kill", lane="ci"),
    }.items():
        night.history.add(START + seconds, event)
    night.start_daemon()
    night.minutes(10)
    lines = night.run("measure", "--since=-10m", code=1).stdout.splitlines()
    assert [line for line in lines if line.startswith("08:")] == [
        "08:02:00  k  sglang: 1 kill for lack of memory (lane protected)",
        r"08:03:20  c  cpus 4: \x1b[2Jhealed",
        "08:05:00  c  paused",
        "08:07:00  k  the kernel killed cc1",
    ]
    assert (
        next(line for line in lines if " events " in line).split("|")[1] == "    k c   c   k     "
    )

    night.history.file.unlink()
    assert "the history is missing: this host keeps no journal" in str(night.back(code=1)["notes"])


def test_names_stay_text_and_only_the_busiest_tenants_are_kept(night):
    odd = ["/system.slice/x'); DROP TABLE uses;--.service", "/system.slice/\udcff.service"]
    for number, name in enumerate([*odd, *(f"/system.slice/s{n}.service" for n in range(40))]):
        night.load(name, 0.5 - number / 100)
    night.strain("/system.slice/s39.service", writes=50)
    night.load("node-exporter", 0.6)
    night.use_the_child()
    night.start_daemon()
    night.minutes(1)
    names = named(night.back()["tenants"]).keys()
    assert names > {"x'); DROP TABLE uses;--.service", r"\udcff.service", "s39.service"}
    assert names > {"node-exporter", "job.scope", "sglang"} and len(names) == 20


def test_it_writes_once_a_minute_and_a_kill_loses_less(night, monkeypatch):
    written, write = [], night.writer.write
    monkeypatch.setattr(
        night.writer, "write", lambda rows: written.append(night.time) or write(rows)
    )
    night.start_daemon()
    night.minutes(3.5)
    assert written == [60, 120, 180]
    seen = night.back()
    assert (seen["seconds"], seen["gaps"]) == (180, [])
    for _ in range(120):  # as with a reload every second
        night.sleep(1)
        night.run_daemon()
    assert len(written) == 5


def test_one_key_turns_it_off_and_only_a_config_with_gpus_has_them_read(night):
    night.config_path.write_text(config() + "remember_usage: false\n")
    night.start_daemon()
    night.minutes(2)
    error = night.run("measure", "--since=08:00", code=3).stderr
    assert "usage.db does not exist" in error and "remember_usage: false" in error

    night.config_path.write_text(config())
    night.minutes(2.5)
    assert (night.back()["gaps"], night.gpu_looks) == ([{"since": START, "until": START + 150}], 0)
    error = night.run("measure", "--since=07:00", "--until=07:30", code=3).stderr
    assert "no samples of that time; the first is of 2027-01-15 08:02" in error


def test_without_psi_it_remembers_the_rest(night):
    night.has_pressure = False
    night.strain(JOB, writes=100, disk_waiting=0.9)
    night.start_daemon()
    night.minutes(1)
    seen = night.back()
    ci = named(seen["lanes"])["ci"]
    assert [ci["waiting"], ci["disk"]["waiting"], ci["memory"]["waiting"]] == [None] * 3
    assert ci["disk"]["written_bytes_per_second"] == approx(1e8, rel=0.001)
    assert "psi=1" in night.run("measure", "--since=-1h").stdout


@pytest.mark.parametrize(
    ("words", "since", "until"),
    [
        (["07:59"], -60, 120),
        (["23:00", "--until", "8:01"], -9 * 3600, 60),
        (["08:30"], 1800 - 86400, 120),
        ([" Yesterday  22:00", "--until", "now"], -10 * 3600, 120),
        (["today", "--until", "2027-01-16 00:00"], -8 * 3600, 120),
        (["1 h ago", "--until=-1m"], 120 - 3600, 60),
        ([f"@{START}", "--duration", "30s"], 0, 30),
        (["2027-01-15T09:00+01:00"], 0, 120),
    ],
)
def test_times(night, words, since, until):
    night.start_daemon()
    night.minutes(2)
    seen = night.back(*words)
    assert (seen["since"] - START, seen["until"] - START) == (since, until)


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--since=teatime"], "--since: 'teatime' is not a time; write 02:30"),
        (["--since="], "'' is not a time"),
        (["--since=25:00"], "'25:00' is not a time"),
        (["--since=-2"], "'-2' is not a time"),
        (["--since=@99999999999"], "is not in the past"),
        (["--since=2030-01-01"], "is not in the past"),
        (["--since=-1h", "--until=0001-01-01"], "--until: '0001-01-01' is not a time"),
        (["--since=-1h", "--until=-2h"], "is not after --since"),
        (["--since=07:00", "--until=07:00"], "is not after --since"),
        (["--until=07:00"], "--until needs --since"),
        (["--since=-2h", "--until=-1h", "--duration=1h"], "both name the end"),
    ],
)
def test_a_bad_window_is_refused(night, words, says):
    result = night.run("measure", *words, code=2)
    assert (says in result.stderr, result.stdout) == (True, "")


def test_a_clock_that_is_set_back_or_far_ahead_loses_nothing(night):
    night.start_daemon()
    night.minutes(3)
    night.offset = -120
    night.minutes(3)
    seen = night.back()
    assert (seen["seconds"], seen["gaps"]) == (360, [])
    assert "the clock was set back, so 2 min of this came twice" in seen["notes"]
    night.offset = 400 * 86400
    night.minutes(1)
    assert night.query("SELECT count(*) FROM samples") == [(14,)]


def test_the_oldest_samples_and_their_tenants_go_by_age_and_by_size(night, monkeypatch):
    monkeypatch.setattr(week_child, "WEEK_SECONDS", 300)
    monkeypatch.setattr(week_child, "TRIM_SECONDS", 60)
    night.load("/system.slice/early.service", 1, start=0, end=70)
    night.start_daemon()
    night.minutes(3)
    assert "early.service" in str(night.query("SELECT name FROM tenants"))
    night.minutes(7)
    assert 300 <= night.back()["seconds"] <= 360
    assert "early.service" not in str(night.query("SELECT name FROM tenants"))
    assert night.query("SELECT min(sample) FROM uses") == night.query(
        "SELECT min(sample) FROM samples"
    )
    monkeypatch.setattr(week_child, "MOST_BYTES", 1)
    night.minutes(1)
    assert night.back()["samples"] == 1


def test_a_file_that_cannot_be_written_is_said_once_and_caught_up(night):
    night.use_the_child()
    night.path.mkdir()
    night.start_daemon()
    night.minutes(3)
    assert night.warnings() == [
        f"warning: the usage is not remembered: {night.path} cannot be written: Is a directory"
    ]
    assert "cannot be read" in night.run("measure", "--since=08:00", code=3).stderr
    night.path.rmdir()
    night.minutes(1)
    assert night.back()["seconds"] == 240


def test_a_full_disk_leaves_the_file_whole(night, monkeypatch):
    night.start_daemon()
    night.minutes(1)
    connect, write = week_child.connect, night.writer.write

    def without_room(path):
        database = connect(path)
        database.execute("PRAGMA max_page_count = 1")
        return database

    def failing(rows):
        with pytest.raises(sqlite3.OperationalError, match="disk is full"):
            write([*rows] * 200)
        raise Incomplete("full")

    with monkeypatch.context() as patch:
        patch.setattr(week_child, "connect", without_room)
        patch.setattr(night.writer, "write", failing)
        night.minutes(1)
    assert night.back()["seconds"] == 60
    night.minutes(1)
    assert night.back()["seconds"] == 180


def test_a_write_that_hangs_delays_no_healing(night, monkeypatch):
    monkeypatch.setattr(week, "in_background", in_background)
    night.config_path.write_text(config(ci="max_frequency: 4.5 GHz"))
    is_free, write, calls = threading.Event(), night.writer.write, []
    monkeypatch.setattr(night.writer, "write", lambda r: calls.append(is_free.wait(60)) or write(r))
    night.start_daemon()
    night.minutes(1)
    night.files.put(f"{CPUFREQ}/policy4/scaling_max_freq", "5000000\n")
    night.minutes(3)
    assert (night.cap(4), calls) == (4_500_000, [])
    is_free.set()
    night.stack.close()
    assert (night.back()["seconds"], calls) == (240, [True, True])


def test_a_write_that_was_killed_is_taken_back(night, tmp_path):
    night.start_daemon()
    night.minutes(2)
    with closing(sqlite3.connect(night.path)) as database:
        database.execute("PRAGMA cache_size = 1")  # so that it spills into the file
        database.execute("UPDATE samples SET seconds = 7, watts = zeroblob(100000)")
        for name in ("usage.db", "usage.db-journal"):
            shutil.copy(tmp_path / name, tmp_path / f"killed-{name}")
    for name in ("usage.db", "usage.db-journal"):
        os.replace(tmp_path / f"killed-{name}", tmp_path / name)
    assert night.back()["seconds"] == 120


@pytest.mark.parametrize("damage", [b"", b"not a database" * 100])
def test_a_ruined_file_is_begun_anew(night, damage):
    night.use_the_child()
    night.start_daemon()
    night.minutes(1)
    night.path.write_bytes(damage)
    assert "usage.db" in night.run("measure", "--since=08:00", code=3).stderr
    night.minutes(2)
    assert (night.back()["seconds"], len(night.warnings())) == (120, bool(damage))
    assert [path.name for path in night.path.parent.glob("usage*")] == ["usage.db"]
    assert stat.S_IMODE(night.path.stat().st_mode) == 0o600


def test_a_damaged_page_costs_only_its_own_samples(night):
    night.start_daemon()
    night.minutes(60)
    whole = night.path.read_bytes()
    pages = [at for at in range(0, len(whole), 4096) if b"4-15,20-31" in whole[at : at + 4096]]

    def zero(at):
        night.path.write_bytes(whole[:at] + bytes(4096) + whole[at + 4096 :])

    zero(pages[1])
    seen = night.back(code=3)
    assert "is damaged" in seen["failures"][0] and seen["gaps"] and 60 < seen["samples"] < 120

    zero(pages[-1])  # where the next write goes
    night.minutes(1)
    assert "made anew from what could still be read" in night.warnings()[0]
    assert 60 < night.back()["samples"] < 122


def test_no_damage_gives_a_traceback_or_stops_the_writing(night):
    slow_night(night)
    whole, dice, codes = night.path.read_bytes(), random.Random(1), set()
    used = [at for at, byte in enumerate(whole) if byte]
    for _ in range(int(os.environ.get("WEEK_DAMAGES") or 40)):
        data = bytearray(whole)
        for at in dice.sample(used, 3):
            data[at] = dice.randrange(256)
        night.path.write_bytes(data)
        result = cli("measure", "--since=08:00", "-c", night.config_path)
        assert "Traceback" not in result.stderr, result.stderr
        codes.add(result.exit_code)
        with suppress(week_child.LaterFormat):
            week_child.store(str(night.path), [({"time": START, "seconds": 30}, [], [], [])])
    assert {1, 3} <= codes <= {0, 1, 3}


def test_a_later_format_is_left_alone(night):
    night.use_the_child()
    night.query("PRAGMA user_version = 2")
    before = night.path.read_bytes()
    night.start_daemon()
    night.minutes(1)
    assert "from a later release" in night.warnings()[0] and night.path.read_bytes() == before
    assert "from a later release" in night.run("measure", "--since=08:00", code=3).stderr


def test_the_first_format_still_opens_and_takes_more(night):
    shutil.copy(FAST / "formats/usage-1.db", night.path)
    night.sleep(7200)
    night.start_daemon()
    night.minutes(1)
    seen = night.back(code=1)
    assert (seen["seconds"], len(seen["gaps"]), night.warnings()) == (1500, 2, [])
    assert edits(seen["findings"][0]) == ["ci disk_max: {write: 100 MB/s}"]


def test_another_user_is_told_to_use_sudo(night, monkeypatch):
    def denied(*_):
        raise PermissionError

    monkeypatch.setattr(week_reader, "open", denied, raising=False)  # root can open any file
    assert "run this with sudo" in night.run("measure", "--since=07:00", code=3).stderr


def test_the_fast_suite_cannot_reach_the_hosts_own_samples():
    with pytest.raises(ReachedLiveHost):
        sys.audit("sqlite3.connect", WeekReader().path)
    with pytest.raises(ReachedLiveHost):
        sys.audit("subprocess.Popen", None, [*COMMAND, WeekWriter().path], None, None)


def test_the_metrics_have_every_lane_and_the_tenants_that_last(night):
    night.config_path.write_text(config() + "metrics: true\n")
    night.strain("sglang", disk_waiting=0.5, memory_waiting=0.2, reads=10, memory=7)
    night.strain("prod-db-1", disk_waiting=0.3, writes=1, memory=1)
    night.strain(JOB, writes=400)
    night.start_daemon()
    night.kill(JOB)
    night.minutes(1)
    seen = night.figures()
    names = ["memory_waiting_seconds_total", "disk_waiting_seconds_total", "memory_bytes"]
    names += ["disk_read_bytes_total", "disk_written_bytes_total", "kills_total"]
    assert [seen[f"lane_{n}", "protected"] for n in names] == approx([12, 30, 8 << 20, 6e8, 6e7, 0])
    assert [seen[f"lane_{n}", "ci"] for n in names] == [0, 0, 0, 0, 24e9, 1]
    of_sglang = [seen[f"tenant_{n}", "protected", "sglang"] for n in names]
    assert of_sglang == approx([12, 30, 7 << 20, 6e8, 0, 0])
    assert {key[2] for key in seen if key[0].startswith("tenant_")} == {"sglang"}
    manual = (ROOT / "docs/metrics.md").read_text()
    assert [name for name, *_ in seen if f"`hosttune_{name}`" not in manual] == []
