"""Profiles through the command line: by time, by heat and by hand."""

import json
import subprocess
import sys
import time

import pytest

from hosttune.daemon import alarm
from hosttune.data.workstation import workstation
from hosttune.machine.ports import LEDGER_PATH
from hosttune.machine.recorded import RecordedClock
from hosttune.passes.metrics import METRICS_PATH
from hosttune.profiles.memory import PATH
from tests.fast.box import FAST, PEAK, Box, cli
from tests.fast.driver_hosts import driver_host, status
from tests.fast.machines import machine
from tests.fast.running import Running
from tests.fast.running_daemon import RunningDaemon
from tests.fast.zones import BERLIN, UTC, zone

CONFIG = """\
version: 1
metrics: true
lanes:
  protected: {cores: 0-3, containers: [sglang]}
  ci: {cores: rest, max_frequency: 4.5 GHz, min_frequency: 3.2 GHz}
profiles:
  sprint:
    lanes: {ci: {max_frequency: none}}
  office:
    when: {days: Mon-Fri, hours: 9:00-18:00}
    lanes: {ci: {max_frequency: 3.5 GHz}}
  hot:
    when: {cpu_above: 85 C, until_below: 75°c}
    lanes: {ci: {max_frequency: 3 GHz}}
"""
CI, CHIP = "4-15,20-31", "/sys/class/hwmon/hwmon0"
SENSOR = f"{CHIP}/temp1_input"
SENSORS = {f"{CHIP}/name": "k10temp", f"{CHIP}/temp1_label": "Tctl", SENSOR: "50000"}
SUNDAY, MONDAY = "2027-01-03 10:00", "2027-01-04 10:00"


@pytest.fixture
def clock(monkeypatch):
    """Sets the time of every recorded machine. It begins on Sunday, and runs on from there."""
    real = time.time

    def set_to(text):
        offset = time.mktime(time.strptime(f"{text}:00"[:19], "%Y-%m-%d %H:%M:%S")) - real()
        monkeypatch.setattr(RecordedClock, "now", lambda self: real() + offset + self.skipped)

    with zone(UTC):
        set_to(SUNDAY)
        yield set_to


@pytest.fixture
def box(tmp_path, clock):
    box = Box(tmp_path, config=CONFIG)
    box.put(SENSORS)
    box.apply()
    return box


def cap(box):
    return int(box.recording().files["/sys/devices/system/cpu/cpufreq/policy4/scaling_max_freq"])


def active(box, *words):
    return [each["name"] for each in box.json("profile", *words)["profiles"] if each["active"]]


def test_a_switch_by_time_has_its_own_cause_and_is_no_drift(box, clock):
    clock("2027-01-04 08:59:58")
    assert box.apply() == []
    clock("2027-01-04 09:00")
    assert box.apply() == [
        "profile office is on: within Mon-Fri 9:00-18:00",
        f"cpus {CI}: max_frequency 4.5 GHz -> 3.5 GHz (lane ci, profile)",
    ]
    assert box.apply() == []
    metrics = box.recording().files[METRICS_PATH]
    assert 'hosttune_profile_active{profile="office"} 1.0' in metrics
    assert 'hosttune_profile_active{profile="hot"} 0.0' in metrics
    assert 'lane_max_frequency_hertz{lane="ci"} 3.5e+09' in metrics
    clock("2027-01-04 18:00")
    assert [c["cause"] for c in box.json("apply")["changes"]] == ["profile"]
    assert cap(box) == 4_500_000 and box.ledger()["drifts"] == {}


def test_other_causes_stay_what_they_are_beside_a_switch(box, clock):
    clock(MONDAY)
    box.update("sglang", "9")
    causes = {c["kind"]: c["cause"] for c in box.json("apply")["changes"]}
    assert causes == {"frequency": "profile", "containers": "drift"}
    box.set_policies("4", "scaling_max_freq", PEAK)
    assert box.apply() == ["cpus 4: max_frequency uncapped -> 3.5 GHz (lane ci, drift)"]
    box.edit("3.5 GHz", "3.6 GHz")
    assert box.apply() == [f"cpus {CI}: max_frequency 3.5 GHz -> 3.6 GHz (lane ci, config)"]


def test_at_shows_any_moment_and_changes_nothing(box):
    before, line = (
        box.recording(),
        f"cpus {CI}: max_frequency 4.5 GHz -> 3.5 GHz (lane ci, profile)",
    )
    assert box.run("apply", "--dry-run", "--at", MONDAY).stdout == f"{line}\n"
    assert box.run("check", "--at", MONDAY, code=1).stdout == f"{line}\n"
    page = " ".join(box.run("status", "--at", MONDAY).stdout.split())
    assert "profile on office: within Mon-Fri 9:00-18:00" in page
    assert "next switch office goes off at Mon 2027-01-04 18:00 UTC (in 8 h)" in page
    assert box.json("status", "--at", MONDAY)["lanes"][1]["max_frequency_khz"] == 3_500_000
    assert active(box, "--at", "2027-01-04T17:30-01:00") == []
    assert box.recording() == before
    box.apply("--at", MONDAY)
    assert cap(box) == 3_500_000


def test_a_wrong_moment_is_refused(box):
    assert "is not a time" in box.run("check", "--at", "04/01/2027", code=2).stderr
    with zone(BERLIN):
        assert "the clocks skip" in box.run("check", "--at", "2027-03-28 2:30", code=2).stderr
    result = cli("apply", "-c", box.config_path, "--at", MONDAY)
    assert result.exit_code == 2 and "add --dry-run" in result.stderr


def test_heat_switches_with_hysteresis_and_for_at_least_a_minute(box, clock):
    for at, celsius, khz in [
        ("10:00:00", 85, 4_500_000),
        ("10:00:10", 86, 3_000_000),
        ("10:01:05", 60, 3_000_000),
        ("10:01:15", 84, 3_000_000),
        ("10:05:00", 75, 3_000_000),
        ("10:05:10", 74, 4_500_000),
        ("10:05:20", 84, 4_500_000),
    ]:
        clock(f"2027-01-03 {at}")
        box.put({SENSOR: celsius * 1000})
        box.apply()
        assert cap(box) == khz, at


def test_the_cap_wins_over_a_floor_and_the_floor_comes_back(box, clock):
    box.put({SENSOR: 99_000})
    assert box.apply() == [
        "profile hot is on: the CPU is at 99 °C; it goes off below 75 °C",
        f"cpus {CI}: min_frequency 3.2 GHz -> 3 GHz (lane ci, profile)",
        f"cpus {CI}: max_frequency 4.5 GHz -> 3 GHz (lane ci, profile)",
    ]
    box.put({SENSOR: 40_000})
    clock("2027-01-03 11:00")
    box.apply()
    assert box.policies("scaling_min_freq")[3_200_000] == CI


@pytest.mark.parametrize("loss", [dict.fromkeys(SENSORS), {SENSOR: ""}])
@pytest.mark.parametrize(("celsius", "state", "khz"), [(99, "on", 3e6), (50, "off", 4.5e6)])
def test_a_sensor_that_vanishes_is_loud_and_changes_nothing(box, clock, loss, celsius, state, khz):
    box.put({SENSOR: celsius * 1000})
    box.apply()
    box.put(loss)
    clock("2027-01-03 11:00")
    box.edit("[sglang]", "[sglang, node-exporter]")
    assert f"cannot be read, so the profile stays {state}" in box.apply(code=3)[-1]
    assert cap(box) == khz and box.runs_on("node-exporter") == "0-3,16-19"
    for command in ("check", "status", "profile"):
        box.run(command, code=3)


def test_a_machine_without_the_sensor_refuses_the_profile(tmp_path):
    box = Box(tmp_path, config=CONFIG)
    box.put({f"{CHIP}/name": "acpitz", SENSOR: 27_000})
    for words in (["apply"], ["check", "--config-only"], ["profile"], ["doctor"]):
        assert "13:23: profiles.hot.when.cpu_above: this machine has no CPU temperature sensor" in (
            box.run(*words, code=2).stderr
        )
    assert box.policies() == {PEAK: "0-31"}


def test_a_snapshot_holds_the_sensor(box, tmp_path):
    box.put({SENSOR: 99_000})
    box.run("snapshot", "-o", tmp_path / "copy.json")
    box.path = tmp_path / "copy.json"
    assert active(box) == ["hot"]


def test_by_hand(box, clock):
    lines = box.run("profile", "on", "sprint", "2", "h").stdout.splitlines()
    assert lines[0] == "sprint  on   by hand, until Sun 2027-01-03 12:00 UTC"
    assert lines[-1] == "next switch: sprint goes off at Sun 2027-01-03 12:00 UTC (in 2 h)"
    assert cap(box) == PEAK and box.apply() == []
    assert active(box, "--at", "2027-01-03 12:01") == []
    clock("2027-01-03 12:01")
    assert box.apply()[-1] == f"cpus {CI}: max_frequency uncapped -> 4.5 GHz (lane ci, profile)"

    clock(MONDAY)
    box.run("profile", "on", "sprint")
    assert cap(box) == 3_500_000, "later in the file wins, however each came on"
    box.run("profile", "off", "office")
    assert cap(box) == PEAK and box.json("profile")["next_switch"] is None
    box.run("profile", "auto", "sprint")
    assert cap(box) == 4_500_000
    box.run("profile", "auto")
    assert cap(box) == 3_500_000 and active(box) == ["office"]


def test_the_next_switch_looks_past_the_end_of_a_switch_by_hand(box, clock):
    clock(MONDAY)
    last = box.run("profile", "off", "office", "10h").stdout.splitlines()[-1]
    assert last.startswith("next switch: office goes on at Tue 2027-01-05 09:00")


def test_a_reboot_or_an_edit_ends_a_switch_by_hand(box):
    box.run("profile", "on", "sprint")
    box.new_boot()
    assert active(box) == []
    box.run("profile", "on", "sprint")
    box.config_path.write_text(CONFIG.partition("profiles:")[0])
    box.apply()
    assert cap(box) == 4_500_000 and "profile" not in box.recording().files[METRICS_PATH]
    box.config_path.write_text(CONFIG)
    assert active(box) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["on", "sprnit"], "did you mean sprint?"),
        (["on"], "needs a name"),
        (["on", "sprint", "2"], "has no unit"),
        (["auto", "sprint", "2h"], "takes no duration"),
        (["on", "sprint", "--at", MONDAY], "only shows a moment"),
    ],
)
def test_a_wrong_switch_changes_nothing(box, words, message):
    before = box.recording()
    assert message in box.run("profile", *words, code=2).stderr
    assert box.recording() == before


def test_version_1_of_the_stored_switches_opens_whole(box):
    sample = (FAST / "formats" / "profiles-1.json").read_text()
    box.put({PATH: sample, "/proc/sys/kernel/random/boot_id": json.loads(sample)["boot"]})
    box.put({SENSOR: 80_000})
    assert [(p["active"], p["by_hand"], p["until"]) for p in box.json("profile")["profiles"]] == [
        (True, "on", 1798977600),
        (False, "off", None),
        (True, None, None),
    ]


def test_names_are_completed(box):
    line = {"COMP_WORDS": f"hosttune profile -c {box.config_path} on s", "COMP_CWORD": "5"}
    result = cli(env={"_HOSTTUNE_COMPLETE": "bash_complete", **line})
    assert result.stdout.split() == ["plain,sprint"]


@pytest.mark.parametrize("text", ["{", '{"version": 1, "profiles": {"hot": {"by_hand": "x"}}}'])
def test_damaged_switches_are_loud_until_they_are_replaced(box, text):
    box.put({PATH: text})
    assert "`hosttune profile auto` starts it afresh" in box.apply(code=3)[-1]
    box.run("profile", "auto")
    assert box.apply() == []


@pytest.mark.parametrize(("way_out", "khz"), [(["pause", "3d"], 3_000_000), (["revert"], PEAK)])
def test_heat_goes_through_a_pause_and_waits_for_the_end_of_a_revert(box, clock, way_out, khz):
    box.run(*way_out)
    clock(MONDAY)
    box.apply()
    assert "switched when it ends" in box.run("profile", "on", "hot").stderr
    assert cap(box) == khz
    box.run("resume")
    box.apply()
    assert cap(box) == 3_000_000 and box.ledger()["drifts"] == {}


def test_a_switch_keeps_its_cause_while_another_kind_is_released(box):
    box.apply()
    box.run("pause", "1h", "--release", "gpus")
    assert "-> 3 GHz (lane ci, profile)" in box.run("profile", "on", "hot").stderr


def test_a_list_without_its_brackets_gets_that_hint(box):
    box.config("lanes: {ci: {cores: rest}}\nprofiles: {a: {when: {days: Mon, Wed}}}")
    assert "put the list in brackets" in box.run("apply", code=2).stderr


def test_a_switch_waits_for_the_end_of_a_sweep(tmp_path, monkeypatch, clock):
    recording = workstation()
    recording.files.update(SENSORS)
    host, caps = Running(recording, tmp_path, monkeypatch, CONFIG), []
    clock(MONDAY)
    host.run("apply")

    def behave():
        clock("2027-01-04 18:30")
        host.run("apply")
        caps.append(host.cap(4))
        return 1, 0, ""

    host.behave = behave
    host.run("sweep", "cpu", "ci", "--steps", "3GHz,4GHz", "--repeat", "1", "--", "bench")
    assert {*caps} == {3_000_000, 4_000_000} and host.cap(4) == 4_500_000
    assert json.loads(host.files.read(LEDGER_PATH))["drifts"] == {}


def test_revert_without_a_ledger_lifts_what_a_profile_had_set(box, clock):
    box.edit("max_frequency: 4.5 GHz, ", "")
    box.apply("--at", MONDAY)
    box.put({LEDGER_PATH: None})
    box.run("revert")
    assert box.policies() == {PEAK: "0-31"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3.5 GHz", "9 GHz", "11:33: profiles.office.lanes.ci.max_frequency: 9 GHz is above"),
        ("3.5 GHz", "3.5", "11:33: profiles.office.lanes.ci.max_frequency: '3.5' has no unit"),
        ("max_frequency: none", "cores: 0-1", "8:18: profiles.sprint.lanes.ci.cores: a profile"),
        ("max_frequency: none", "governor: fast", "does not offer fast"),
        ("max_frequency: none", "max_frequncy: none", "did you mean max_frequency?"),
        ("{ci: {max_frequency: none}}", "{cii: {boost: on}}", "has no lane 'cii'; did you mean ci"),
        ("{ci: {max_frequency: none}}", "{}", "7:3: profiles.sprint: the profile changes nothing"),
        ("{ci: {max_frequency: none}}", "{ci: {}}", "nothing is set for this lane"),
        ("sprint:", "Sprint Mode:", "is not a profile name"),
        ("75°c", "90 C", "it is not below cpu_above"),
        (", until_below: 75°c", "", "add, say, `until_below: 75 C`"),
        ("cpu_above: 85 C, ", "", "add cpu_above or gpu_above"),
        ("85 C", "85 C, gpu_above: 80 C", "the CPU or the GPU, not both"),
        ("85 C", "185 F", "is not a temperature"),
        ("85 C", "85", "has no unit"),
    ],
)
def test_a_bad_profile_is_refused_while_it_is_off(box, old, new, message):
    before = box.settings()
    box.edit(old, new)
    (line,) = box.apply(code=2)
    assert message in line and box.settings() == before


def test_a_profile_that_is_on_does_not_hide_a_bad_lane(box, clock):
    clock(MONDAY)
    box.edit("4.5 GHz", "9 GHz")
    assert "lanes.ci.max_frequency: 9 GHz is above the peak" in box.apply(code=2)[0]


def test_a_cap_that_cannot_bind_at_night_is_said_at_noon(tmp_path, clock):
    box = driver_host(tmp_path, "acpi-cpufreq")
    box.set_policies("0-7", "cpuinfo_max_freq", 3_700_000)
    box.put({"/sys/devices/system/cpu/cpufreq/boost": 1})
    box.edit("lanes:", "profiles: {night: {lanes: {ci: {max_frequency: 2.5 GHz}}}}\nlanes:")
    assert "profiles.night.lanes.ci.max_frequency: a cap of 2.5 GHz cannot bind" in status(box, 3)


def test_profiles_that_clash_are_refused_where_they_can_meet(tmp_path, clock):
    box = Box(tmp_path)
    box.config("""
        lanes: {ci: {cores: rest, governor: powersave}}
        profiles:
          day: {when: {hours: 9-18}, lanes: {ci: {energy_preference: power}}}
          night: {when: {hours: 17-9}, lanes: {ci: {governor: performance}}}
    """)
    assert "with profiles day and night on, the driver does not offer" in box.apply(code=2)[0]
    box.edit("17-9", "18-9")
    box.apply()
    assert "would clash" in box.run("profile", "on", "night", code=2).stderr
    box.run("profile", "on", "day")
    clock("2027-01-03 20:00")
    assert "does not offer power under the performance governor" in box.apply(code=3)[-1]
    box.run("profile", "auto")
    assert box.policies("scaling_governor") == {"performance": "0-31"}


def test_none_lifts_a_mode_and_a_switch_back_restores_it(tmp_path):
    box = Box(tmp_path)
    box.config("""
        lanes: {ci: {cores: rest, governor: powersave, energy_preference: power, boost: off}}
        profiles:
          fast: {lanes: {ci: {governor: performance, energy_preference: none, boost: none}}}
    """)
    box.apply()
    before = box.settings()
    assert {c["cause"] for c in box.json("profile", "on", "fast")["changes"]} == {"profile"}
    assert box.policies("energy_performance_preference") == {"performance": "0-31"}
    box.run("profile", "auto")
    assert box.settings() == before


def test_the_daemon_switches_on_the_minute_and_by_heat(box, clock, monkeypatch):
    monkeypatch.setitem(alarm.POLL_SECONDS, "CPU", 0.05)
    monkeypatch.setattr("hosttune.daemon.loop.PERIOD_SECONDS", 3600)
    clock("2027-01-04 08:59:59")
    host = box.machine()
    daemon = RunningDaemon(box, host)
    while cap(box) != 3_500_000:
        daemon.expect("STATUS=")
    host.files.put(SENSOR, "99000")
    while cap(box) != 3_000_000:
        daemon.expect("STATUS=")
    daemon.stop()
    assert sum("(lane ci, profile)" in line for _, line in daemon.log) == 3


def test_a_config_imports_no_kind_and_no_library_that_it_does_not_name(tmp_path):
    box = Box(tmp_path, machine(), "version: 1\nlanes: {ci: {cores: rest, max_frequency: 3 GHz}}")
    code = (
        "import sys; from hosttune.cli.main import cli\n"
        "cli(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    )
    words = ["apply", "-c", box.config_path, "--machine", box.path]
    box.apply()
    modules = subprocess.check_output([sys.executable, "-c", code, *words], text=True).split()
    assert "hosttune.passes.apply" in modules
    kinds = [
        f"hosttune.settings.{kind}" for kind in ("shield", "cache", "memory", "gpus.power_limit")
    ]
    unwanted = {*kinds, "hosttune.advice", "jsonschema", "prometheus_client", "psutil", "rich"}
    assert unwanted.isdisjoint(modules)
