"""Profiles that watch a card's temperature, or change its limit, for every vendor."""

from dataclasses import replace

import pytest

from hosttune.daemon import alarm
from hosttune.data.workstation import workstation
from hosttune.machine.recorded.files import RecordedFiles
from tests.fast.box import Box
from tests.fast.hwmon_cards import RADEON, WATT, apu, arc, hwmon, radeon, runtime_status
from tests.fast.machines import machine
from tests.fast.running_daemon import RunningDaemon

CONFIG = """\
version: 1
gpus: {all: {power_limit: %s}}
profiles:
  sprint:
    gpus: {all: {power_limit: none}}
  hot:
    when: {gpu_above: 83 C, until_below: 70 C}
    gpus: {all: {power_limit: min}}
"""


def limits(box):
    return [card.power_limit // 1000 for card in box.recording().gpus]


def heat(box, *celsius):
    cards = zip(box.recording().gpus, celsius, strict=True)
    box.replace(gpus=[replace(card, celsius=value) for card, value in cards])


@pytest.fixture
def nvidia(tmp_path):
    box = Box(tmp_path, workstation(), CONFIG % "500 W")
    heat(box, 40, 40)
    box.apply()
    return box


def host_with(tmp_path, *cards):
    box = Box(tmp_path, machine(), CONFIG % "280 W")
    box.replace(gpus=None)
    for card in cards:
        box.put(card)
    return box


def test_the_hottest_card_switches_and_outranks_a_sprint(nvidia):
    nvidia.run("profile", "on", "sprint")
    assert limits(nvidia) == [600, 600]
    heat(nvidia, 40, 84)
    assert {change["cause"] for change in nvidia.json("apply")["changes"]} == {"profile"}
    assert limits(nvidia) == [400, 400]
    nvidia.run("profile", "off", "hot")
    nvidia.run("profile", "auto", "sprint")
    assert limits(nvidia) == [500, 500] and nvidia.ledger()["drifts"] == {}


def test_a_card_without_a_reading_is_loud(nvidia):
    heat(nvidia, 40, None)
    assert "a GPU temperature sensor gives no value" in nvidia.run("apply", code=3).stderr
    assert limits(nvidia) == [500, 500]


def test_a_limit_outside_the_range_is_refused_while_its_profile_is_off(nvidia):
    nvidia.edit("power_limit: min", "power_limit: 100 W")
    error = nvidia.run("apply", code=2).stderr
    assert "hosttune.yaml:8:" in error and "400" in error


def test_the_daemon_hears_a_card_grow_hot(nvidia, monkeypatch):
    monkeypatch.setitem(alarm.POLL_SECONDS, "GPU", 0.05)
    monkeypatch.setattr("hosttune.daemon.loop.PERIOD_SECONDS", 3600)
    host = nvidia.machine()
    daemon = RunningDaemon(nvidia, host)
    host.gpus.cards[0] = replace(host.gpus.cards[0], celsius=90)
    while limits(nvidia) != [400, 400]:
        daemon.expect("STATUS=")
    daemon.stop()
    assert "profile hot is on: the GPU is at 90 °C; it goes off below 70 °C" in [
        line for _, line in daemon.log
    ]


def test_an_amd_card_switches_and_the_hot_processor_beside_it_does_not_count(tmp_path):
    box = host_with(tmp_path, radeon(), apu())
    box.apply()
    assert int(box.recording().files[hwmon(RADEON, "power1_cap")]) == 280 * WATT
    box.put({hwmon(RADEON, "temp1_input"): 90_000})
    box.apply()
    assert int(box.recording().files[hwmon(RADEON, "power1_cap")]) == 261 * WATT
    box.run("snapshot", "-o", tmp_path / "copy.json")
    box.path = tmp_path / "copy.json"
    assert box.json("profile")["profiles"][1]["celsius"] == 90


def test_a_sleeping_card_is_cold_and_its_sensor_is_not_read(tmp_path, monkeypatch):
    box, read, paths = host_with(tmp_path, radeon()), RecordedFiles.read, []
    box.put({hwmon(RADEON, "temp1_input"): 90_000, runtime_status(RADEON): "suspended"})
    monkeypatch.setattr(RecordedFiles, "read", lambda s, p: paths.append(p) or read(s, p))
    assert not box.json("profile")["profiles"][1]["active"]
    assert runtime_status(RADEON) in paths and hwmon(RADEON, "temp1_input") not in paths


@pytest.mark.parametrize("cards", [[], [arc()]])
def test_a_host_without_a_gpu_sensor_refuses_the_profile(tmp_path, cards):
    error = host_with(tmp_path, *cards).run("apply", code=2).stderr
    assert "hosttune.yaml:7:" in error and "no GPU temperature sensor" in error
