"""Heat only lowers, and only a revert, a release of its kind or `profile off` stops it."""

import json

import pytest

from hosttune.machine.recorded import RecordedClock
from tests.fast.box import PEAK

SENSOR = "/sys/class/hwmon/hwmon0/temp1_input"
POLICY = "/sys/devices/system/cpu/cpufreq/policy4"
WHEN = {"cpu_above": "85 C", "until_below": "75 C"}


def configure(box, own=None, heat=None, **more):
    """`own` and `heat` are the keys of lane ci, in the file and in the heat profile."""
    lanes = {"prod": {"cores": "0-3"}, "ci": {"cores": "rest", **(own or {})}}
    hot = {"when": WHEN, **({"lanes": {"ci": heat}} if heat else {}), **more.pop("hot", {})}
    profiles = {"hot": hot, **more.pop("profiles", {})}
    box.config_path.write_text(
        json.dumps({"version": 1, "lanes": lanes, "profiles": profiles, **more})
    )


def reads(box, file="scaling_max_freq"):
    return box.recording().files[f"{POLICY}/{file}"].strip()


def heat_up(box):
    box.put({SENSOR: 99_000})
    return box.apply()


@pytest.fixture
def cool_down(box, monkeypatch):
    def cool():
        now = RecordedClock.now
        monkeypatch.setattr(RecordedClock, "now", lambda self: now(self) + 61)
        box.put({SENSOR: 50_000})
        return box.apply()

    return cool


@pytest.mark.parametrize(
    ("key", "file", "low", "high", "reads_low"),
    [
        ("max_frequency", "scaling_max_freq", "2.2 GHz", "3 GHz", "2200000"),
        ("max_frequency", "scaling_max_freq", "2.2 GHz", "none", "2200000"),
        ("min_frequency", "scaling_min_freq", "1 GHz", "2 GHz", "1000000"),
        ("governor", "scaling_governor", "powersave", "performance", "powersave"),
        ("energy_preference", "energy_performance_preference", "power", "performance", "power"),
    ],
)
@pytest.mark.parametrize("is_heats", [False, True], ids=["the lane's", "the heat's"])
def test_the_lower_value_wins(box, key, file, low, high, reads_low, is_heats):
    own, heat = (high, low) if is_heats else (low, high)
    configure(box, {key: own}, {key: heat})
    box.apply()
    heat_up(box)
    assert reads(box, file) == reads_low


def test_heat_raises_no_power_limit(box):
    gpus = {"all": {"power_limit": "450 W"}, "0": {"power_limit": "400 W"}}
    configure(box, gpus=gpus, hot={"gpus": {"all": {"power_limit": "420 W"}}})
    box.apply()
    heat_up(box)
    assert [watts for watts, _ in box.gpus()] == [400, 420]


def test_a_later_profile_does_not_outrank_heat(box):
    sprint = {"sprint": {"lanes": {"ci": {"max_frequency": "none"}}}}
    configure(box, {"max_frequency": "4 GHz"}, {"max_frequency": "3 GHz"}, profiles=sprint)
    heat_up(box)
    box.run("profile", "on", "sprint")
    assert reads(box) == "3000000"
    box.run("profile", "off", "hot")
    assert reads(box) == str(PEAK)


def test_heat_leaves_a_lower_cap_of_someone_elses_and_gives_a_higher_one_back(box, cool_down):
    box.set_policies("0,4", "scaling_max_freq", 2_000_000)
    box.set_policies("5", "scaling_max_freq", 4_000_000)
    before = box.policies()
    configure(box, heat={"max_frequency": "3 GHz"})
    heat_up(box)
    assert box.policies() == {2_000_000: "0,4", 3_000_000: "5-15,20-31", PEAK: "1-3,16-19"}
    cool_down()
    assert box.policies() == before


def test_heat_acts_during_a_pause_and_gives_back_what_the_pause_had(box, cool_down):
    configure(box, {"max_frequency": "4 GHz"}, {"max_frequency": "3 GHz"})
    box.apply()
    box.run("pause", "30m")
    box.set_policies("0,4", "scaling_max_freq", 4_400_000)
    paused = box.policies()
    heat_up(box)
    assert box.policies()[3_000_000] == "4-15,20-31"
    assert box.policies()[4_400_000] == "0"
    cool_down()
    assert box.policies() == paused
    box.run("resume")
    assert box.policies() == {PEAK: "0-3,16-19", 4_000_000: "4-15,20-31"}


@pytest.mark.parametrize(
    "words",
    [("revert",), ("pause", "1h", "--release", "frequency"), ("profile", "off", "hot")],
    ids=" ".join,
)
def test_what_stops_heat(box, words):
    configure(box, heat={"max_frequency": "3 GHz"})
    heat_up(box)
    assert reads(box) == "3000000"
    box.run(*words)
    box.apply()
    assert reads(box) == str(PEAK)


def test_no_profile_is_shown_as_on_while_hosttune_is_reverted(box):
    configure(box, heat={"max_frequency": "3 GHz"})
    heat_up(box)
    box.run("revert")
    assert [profile["active"] for profile in box.json("status")["profiles"]] == [False]
    box.run("resume")
    assert [profile["active"] for profile in box.json("status")["profiles"]] == [True]
    assert reads(box) == "3000000"
