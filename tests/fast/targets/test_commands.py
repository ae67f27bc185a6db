"""What the other commands make of targets."""

import re

import pytest

from hosttune.machine.ports import TARGETS_PATH
from hosttune.machine.snapshot import record_machine
from tests.fast.box import FAST, PEAK, Box, cli
from tests.fast.heated import LANES, SENSOR, Heated
from tests.plant import KeepBelow, Plant, best_constant, simulate

SAMPLE = (FAST / "formats" / "targets-1.json").read_text()
EVERY_KIND = """
keep_below:
  cpu_temperature: 65 C
  gpu_temperature: 70 C
  power: 1000 W
  by_slowing: [{lane: ci, down_to: 3 GHz}, {gpus: all, down_to: min}]
profiles:
  serving: {when: {busy: gpus}, lanes: {prod: {max_frequency: 5 GHz}}}
"""


@pytest.fixture
def box(tmp_path):
    """A daemon has left its choices, and has gone."""
    box = Box(tmp_path, config=LANES + EVERY_KIND)
    box.put({TARGETS_PATH: SAMPLE})
    return box


def test_version_1_of_the_daemons_choices_opens_whole(box):
    box.apply()
    assert box.policies() == {5_000_000: "0-3,16-19", 3_000_000: "4-15,20-31"}
    assert box.gpus() == [(480, True)] * 2


def test_a_choice_counts_only_as_far_as_the_config_allows(box):
    box.edit("down_to: 3 GHz", "down_to: 3.5 GHz")
    box.edit("  gpu_temperature: 70 C\n  power: 1000 W\n", "")
    box.apply()
    assert box.policies()[3_500_000] == "4-15,20-31" and box.gpus() == [(600, False)] * 2


@pytest.mark.parametrize("spoil", [Box.new_boot, lambda box: box.put({TARGETS_PATH: SAMPLE[:90]})])
def test_choices_from_another_boot_or_a_damaged_file_are_none(box, spoil):
    spoil(box)
    box.apply()
    assert box.policies() == {PEAK: "0-31"}
    assert "no daemon is running" in box.run("check", code=3).stderr


def test_doctor_names_a_target_without_a_daemon(box):
    box.apply()
    assert "no daemon is running, so cpu_temperature" in box.run("doctor", code=1).stdout


def test_a_snapshot_between_two_steps_has_no_drift(tmp_path):
    host = Heated(tmp_path, EVERY_KIND).start_daemon()
    host.load = 1
    host.wait(20)
    assert host.cap() < PEAK
    box = Box(tmp_path, record_machine(host, (), ())[0], LANES + EVERY_KIND)
    assert box.json("status")["differences"] == []


def test_init_suggests_a_target_that_is_accepted_where_there_is_a_sensor(box):
    draft = cli("init", "--machine", box.path).stdout
    box.config_path.write_text(
        re.sub("# (keep_below|  cpu_temperature|  by_slowing)", r"\1", draft)
    )
    assert box.json("status")["targets"][0]["target"] == 75
    box.put({SENSOR: None})
    assert "keep_below" not in cli("init", "--machine", box.path).stdout


@pytest.mark.parametrize("gain", [0.7, 1.5])
@pytest.mark.parametrize("slow_lag", [20, 300])
def test_the_corners_of_the_model_are_held(slow_lag, gain):
    steady, bursty = (Plant(slow_lag, gain, is_bursty, warming=4) for is_bursty in (False, True))
    run, bursts = simulate(steady, KeepBelow()), simulate(bursty, KeepBelow())
    assert run.swing <= 3 and run.reversals_an_hour <= 10 and bursts.overshoot <= 5
    assert run.work >= 0.95 * best_constant(steady).work
