"""A typo in the file stops `apply`, and a change of the hardware stops only its own part."""

from dataclasses import replace

import pytest

from tests.fast.box import PEAK, REFERENCE
from tests.fast.hwmon_cards import RADEON, WATT, hwmon, radeon, runtime_status
from tests.fast.running_daemon import RunningDaemon

SENSOR = "/sys/class/hwmon/hwmon0/temp1_input"
CI, PROTECTED = "4-15,20-31", "0-3,16-19"
HOT = """\
profiles:
  hot:
    when: {cpu_above: 85 C, until_below: 75 C}
    lanes: {ci: {max_frequency: 3 GHz}}
"""


@pytest.fixture
def typo(box):
    """The config was applied, and now has a misspelt key."""
    box.config_path.write_text(REFERENCE + HOT)
    box.apply()
    box.edit("max_frequency: 4.5", "max_frequncy: 4.5")
    return box


def test_apply_and_check_refuse_and_set_nothing(typo):
    typo.put({SENSOR: 99_000})
    before = typo.settings()
    typo.apply(code=2)
    typo.run("check", code=2)
    assert typo.settings() == before


def test_the_daemon_goes_on_with_the_last_accepted_config(typo):
    typo.put({SENSOR: 99_000})
    typo.start("FORGEJO-ACTIONS-1")
    running = RunningDaemon(typo, typo.machine())
    running.reload()
    assert typo.policies() == {PEAK: PROTECTED, 3_000_000: CI}
    assert typo.runs_on("FORGEJO-ACTIONS-1") == CI
    typo.edit("max_frequncy", "max_frequency")
    running.reload()
    running.stop()
    acts = [text for _, text in running.log if text.startswith("the config is")]
    assert len(acts) == 2
    assert "refused" in acts[0] and "max_frequncy" in acts[0] and "valid" in acts[1]


def test_after_a_reboot_nothing_stands_in(typo):
    typo.new_boot()
    typo.set_policies(CI, "scaling_max_freq", PEAK)
    RunningDaemon(typo, typo.machine()).stop()
    assert typo.policies() == {PEAK: "0-31"}


@pytest.mark.parametrize("command", ["status", "doctor"])
def test_the_refusal_comes_first_and_then_the_host(typo, command):
    text = typo.run(command, code=2).output
    assert "max_frequncy" in text.splitlines()[0]
    assert "a reboot would set nothing" in " ".join(text.split())
    assert "max_frequncy" in str(typo.json(command, code=2)["refusal"])


def test_status_compares_with_the_last_accepted_config(typo):
    typo.update("prod-db-1", "9")
    [difference] = typo.json("status", code=2)["differences"]
    assert f"prod-db-1: cpus 9 -> {PROTECTED}" in difference


def test_the_ways_out_work_through_it(typo):
    typo.put({SENSOR: 99_000})
    typo.run("profile", "auto")
    assert typo.policies()[3_000_000] == CI
    typo.run("profile", "off", "hot")
    assert typo.policies()[4_500_000] == CI
    typo.run("profile", "on", "hot", code=2)
    typo.run("pause", "1h", "--release", "gpus")
    assert typo.gpus() == [(600, False)] * 2
    typo.run("revert")
    assert typo.policies() == {PEAK: "0-31"}


def test_a_card_that_cannot_take_an_accepted_limit_is_skipped(box):
    box.apply()
    first, second = box.recording().gpus
    small = replace(
        second, min_limit=40_000, max_limit=70_000, default_limit=70_000, power_limit=70_000
    )
    box.replace(gpus=[replace(first, power_limit=600_000), small])
    box.set_policies(CI, "scaling_max_freq", PEAK)
    box.new_boot()
    assert any("outside the range of GPU 1" in line for line in box.apply(code=3))
    assert [watts for watts, _ in box.gpus()] == [400, 70]
    assert box.policies()[4_500_000] == CI
    box.edit("4.5 GHz", "4.4 GHz")
    box.apply(code=2)


@pytest.mark.parametrize("is_profile_on", [False, True])
def test_a_bad_limit_for_a_sleeping_card_stops_nothing_else_once_it_wakes(box, is_profile_on):
    box.put(radeon() | {runtime_status(RADEON): "suspended\n"})
    box.config(
        """
        lanes: {all: {cores: rest, max_frequency: 4 GHz}}
        gpus: {amd: {power_limit: 100 W}}
        profiles: {quiet: {gpus: {"0": {power_limit: 400 W}}}}
        """
    )
    box.apply()
    if is_profile_on:
        box.run("profile", "on", "quiet")
    box.put({runtime_status(RADEON): "active\n"})
    box.set_policies("0", "scaling_max_freq", PEAK)
    assert any("100 W is outside the range" in line for line in box.apply(code=3))
    assert box.policies() == {4_000_000: "0-31"}
    assert int(box.recording().files[hwmon(RADEON, "power1_cap")]) == 291 * WATT
