"""The lane key min_frequency."""

import pytest

from hosttune.machine.ports import LEDGER_PATH
from hosttune.passes.apply import apply
from hosttune.passes.metrics import METRICS_PATH
from hosttune.passes.request import Request
from tests.fast.box import cli
from tests.fast.driver_hosts import ALL, CAP, PEAK, TABLE, about_cpus, driver_host, set_lane, status

FLOOR = "scaling_min_freq"


def floor_host(folder, keys, driver="amd-pstate-epp"):
    box = driver_host(folder, driver, keys)
    (box.lowest,) = box.policies("cpuinfo_min_freq")
    box.set_policies(ALL, FLOOR, box.lowest)
    return box


def writes_of_a_pass(box):
    """The files of policy 4 in the order of their writes. A floor must never pass its cap."""
    machine, files = box.machine(), []
    write = machine.files.write

    def strict(path, text):
        folder, _, file = path.rpartition("/")
        now = {name: int(machine.files.read(f"{folder}/{name}")) for name in (FLOOR, CAP)}
        after = now | {file: int(text)}
        assert after[FLOOR] <= after[CAP], f"{file} = {text} beside {now}"
        files.extend([file] * folder.endswith("policy4"))
        write(path, text)

    machine.files.write = strict
    assert not apply(machine, Request(str(box.config_path)), lambda *_: None).failures
    return files


def test_a_floor_is_set_healed_shown_and_released(tmp_path):
    box = floor_host(tmp_path, "min_frequency: 3000 mhz")
    box.edit("lanes:", "metrics: true\nlanes:")
    assert about_cpus(box.apply()) == ["cpus 4-7: min_frequency none -> 3 GHz (lane ci, config)"]
    assert box.policies(FLOOR) == {box.lowest: "0-3", 3_000_000: "4-7"}
    assert box.apply() == [] and "floor 3 GHz" in status(box)
    assert box.json("status")["lanes"][1]["min_frequency_khz"] == 3_000_000
    assert 'lane_min_frequency_hertz{lane="ci"} 3e+09' in box.recording().files[METRICS_PATH]

    box.set_policies("5", FLOOR, box.lowest)
    box.set_policies("6", FLOOR, 4_000_000)
    box.run("check", code=1)
    assert sorted(box.apply()) == [
        "cpus 5: min_frequency none -> 3 GHz (lane ci, drift)",
        "cpus 6: min_frequency 4 GHz -> 3 GHz (lane ci, drift)",
    ]
    set_lane(box, "min_frequency: none")
    assert box.apply() == ["cpus 4-7: min_frequency 3 GHz -> none (lane ci, config)"]
    assert box.policies(FLOOR) == {box.lowest: ALL} and box.apply() == []


@pytest.mark.parametrize("loses_ledger", [False, True])
def test_revert_releases_a_floor(tmp_path, loses_ledger):
    box = floor_host(tmp_path, "min_frequency: 3 GHz")
    box.apply()
    box.put({LEDGER_PATH: None} if loses_ledger else {})
    box.run("revert")
    assert box.policies(FLOOR) == {box.lowest: ALL}


def test_floor_and_cap_are_written_in_an_order_that_the_kernel_accepts(tmp_path):
    box = floor_host(tmp_path, "min_frequency: 1 GHz, max_frequency: 2 GHz")
    box.apply()
    set_lane(box, "min_frequency: 3 GHz, max_frequency: 4 GHz")
    assert writes_of_a_pass(box) == [CAP, FLOOR]
    set_lane(box, "min_frequency: 1 GHz, max_frequency: 2 GHz")
    assert writes_of_a_pass(box) == [FLOOR, CAP]
    assert (box.policies(FLOOR)[1_000_000], box.policies()[2_000_000]) == ("4-7", "4-7")


@pytest.mark.parametrize(
    ("keys", "step"),
    [
        ("min_frequency: 1.6 GHz", TABLE[1]),
        ("min_frequency: 2 GHz, max_frequency: 2.1 GHz", TABLE[1]),
    ],
)
def test_on_a_table_the_floor_is_the_next_step_that_the_cap_allows(tmp_path, keys, step):
    box = floor_host(tmp_path, keys, "acpi-cpufreq")
    writes_of_a_pass(box)
    assert box.policies(FLOOR)[step] == "4-7" and box.apply() == []


def test_a_floor_under_a_thermal_limit_is_no_drift(tmp_path):
    box = floor_host(tmp_path, "min_frequency: 3 GHz")
    box.apply()
    box.set_policies("4-7", CAP, 2_000_000)
    box.set_policies("4-7", FLOOR, 2_000_000)
    assert box.apply() == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("min_frequency: 4 GHz, max_frequency: 3 GHz", "the floor is above the cap of 3 GHz"),
        ("min_frequency: 10 MHz", "is below the hardware minimum"),
        (f"min_frequency: {PEAK + 1} kHz", "or remove the floor"),
        ("min_frequency: 3", "has no unit"),
    ],
)
def test_a_wrong_floor_is_refused(tmp_path, keys, message):
    box = floor_host(tmp_path, keys)
    (line,) = box.apply(code=2)
    assert "lanes.ci.min_frequency" in line and message in line


def test_init_adopts_a_floor_that_only_some_cpus_have(tmp_path):
    box = floor_host(tmp_path, "")
    box.start("gitlab-runner", cpus="4-7")
    box.set_policies("4-7", FLOOR, 3_000_000)
    assert "min_frequency: 3 GHz" in cli("init", "--machine", box.path).stdout
    box.set_policies(ALL, FLOOR, 3_000_000)
    assert "min_frequency" not in cli("init", "--machine", box.path).stdout
