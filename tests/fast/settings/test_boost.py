"""The lane key `boost`, on machines with a switch for each policy, with one, and with none."""

from functools import partial

import pytest

from hosttune.machine.ports import LEDGER_PATH
from hosttune.machine.sysfs import RELEASE
from tests.fast.box import Box, cli
from tests.fast.driver_hosts import (
    ALL,
    BOOST,
    CAP,
    NO_TURBO,
    PEAK,
    TABLE,
    about_cpus,
    driver_host,
    each,
    set_lane,
    status,
)
from tests.fast.passes.test_metrics import figures

EPP = "amd-pstate-epp"
PER_POLICY = {BOOST: 1, **each("boost", [1] * 8)}
MAIN_OFF = {BOOST: 0, **each("boost", [0] * 8)}
CI_OFF = {1: "0-3", 0: "4-7"}
# The driver, its files, and the switch with the text that it holds while boost is off.
ONE_SWITCH = {
    "amd-pstate before 6.11": (EPP, {BOOST: 1}, BOOST, "0"),
    "intel_pstate": ("intel_pstate", {NO_TURBO: 0}, NO_TURBO, "1"),
    "acpi-cpufreq before 6.12": ("acpi-cpufreq", PER_POLICY | {RELEASE: "6.8.0"}, BOOST, "0"),
}


@pytest.fixture
def host(tmp_path):
    return partial(driver_host, tmp_path)


def set_both(box, protected, ci):
    lanes = f"protected: {{cores: 0-3, boost: {protected}}}, ci: {{cores: rest, boost: {ci}}}"
    box.config(f"lanes: {{{lanes}}}")


def text_of(box, path):
    return box.recording().files[path].strip()


def test_it_is_set_healed_moved_and_released(host):
    box = host(EPP, "boost: false", PER_POLICY)
    line = "cpus 4-7: boost on -> off (lane ci, {})"
    before = box.settings()
    assert line.format("config") in box.run("apply", "--dry-run").stdout
    assert box.settings() == before
    assert about_cpus(box.apply()) == [line.format("config")]
    assert box.policies("boost") == CI_OFF
    assert box.apply() == []

    box.set_policies("4-7", "boost", 1)
    assert line.format("drift") in box.run("check", code=1).stdout
    assert box.apply() == [line.format("drift")]
    assert box.policies("boost") == CI_OFF

    box.edit("0-3", "2-5")
    box.apply()
    assert box.policies("boost") == {1: "2-5", 0: "0-1,6-7"}
    box.run("revert")
    assert box.policies("boost") == {1: ALL}


@pytest.mark.parametrize("keys", ["", "boost: none"])
def test_removing_the_key_restores_what_was_found(host, keys):
    box = host(EPP, "boost: false", PER_POLICY | each("boost", [0, 1, 1, 1, 1, 1, 1, 0]))
    box.apply()
    assert box.policies("boost") == {1: "1-3", 0: "0,4-7"}
    set_lane(box, keys)
    box.apply()
    assert box.policies("boost") == {1: "1-6", 0: "0,7"}
    box.set_policies("4", "boost", 0)
    assert box.apply() == []


@pytest.mark.parametrize("word", ["false", "False", "off", "OFF", "no", '"false"'])
def test_off_as_people_type_it(host, word):
    box = host(EPP, f"boost: {word}", PER_POLICY)
    box.apply()
    assert box.policies("boost") == CI_OFF


@pytest.mark.parametrize("word", ["maybe", "3 GHz", "[]", "2"])
def test_another_word_is_refused_with_the_fix(host, word):
    box = host(EPP, f"boost: {word}", PER_POLICY)
    before = box.settings()
    said = box.run("apply", code=2).stderr
    assert "lanes.ci.boost" in said and "false" in said
    assert box.settings() == before


@pytest.mark.parametrize("machine", ONE_SWITCH)
def test_one_switch_needs_every_lane_to_agree(host, machine):
    driver, files, switch, off = ONE_SWITCH[machine]
    box = host(driver, "boost: false", files)
    before = box.settings()
    refusal = f"{driver} has one boost switch for all CPUs here, so this would also set lane"
    assert f"{refusal} protected" in box.run("apply", code=2).stderr
    set_both(box, True, False)
    assert f"{refusal} ci" in box.run("apply", code=2).stderr
    assert box.settings() == before

    set_both(box, False, False)
    assert about_cpus(box.apply()) == ["cpus 0-7: boost on -> off (config)"]
    assert text_of(box, switch) == off
    assert box.apply() == []
    box.put(files)
    assert box.apply() == ["cpus 0-7: boost on -> off (drift)"]
    box.run("revert")
    assert text_of(box, switch) == str(files[switch])


def test_a_machine_without_a_switch_refuses_the_key(host):
    assert f"{EPP} has no boost switch here" in host(EPP, "boost: true").run("apply", code=2).stderr


def test_a_switch_that_goes_away_does_not_cost_the_lane_its_cap(host):
    box = host(EPP, "boost: false, max_frequency: 3 GHz", PER_POLICY)
    box.apply()
    box.put(dict.fromkeys(PER_POLICY) | each(CAP, [PEAK] * 8))
    assert any("so boost is skipped" in line for line in box.apply(code=3))
    assert box.policies() == {PEAK: "0-3", 3_000_000: "4-7"}


def test_the_main_switch_brings_boost_only_to_the_lane_that_asks(host):
    box = host(EPP, "boost: true", MAIN_OFF)
    assert about_cpus(box.apply()) == [
        "cpufreq main switch: boost off -> on (config)",
        "cpus 4-7: boost off -> on (lane ci, config)",
    ]
    assert (text_of(box, BOOST), box.policies("boost")) == ("1", {0: "0-3", 1: "4-7"})
    set_both(box, True, False)
    box.apply()
    assert (text_of(box, BOOST), box.policies("boost")) == ("1", CI_OFF)
    set_both(box, True, "none")
    assert box.apply() == []
    assert box.policies("boost") == CI_OFF
    box.run("revert")
    assert (text_of(box, BOOST), box.policies("boost")) == ("0", {0: ALL})


def test_a_cap_is_judged_by_the_boost_that_the_same_pass_restores(host):
    box = host("acpi-cpufreq", f"boost: false, max_frequency: {TABLE[-1]} kHz", PER_POLICY)
    box.apply()
    box.edit("boost: false, ", "")
    assert any("cannot bind" in line for line in box.apply(code=3))


def test_a_cap_above_a_peak_that_was_hidden_does_not_stop_later_passes(host):
    box = host("intel_pstate", "", {NO_TURBO: 1})
    set_both(box, True, "true, max_frequency: 9 GHz")
    assert not any("no_turbo holds" in line for line in box.apply())
    box.put({NO_TURBO: 0})
    box.pin_unit("hosttune-ci.slice", ALL)
    assert any("above the peak" in line for line in box.apply(code=3))
    assert str(box.unit("hosttune-ci.slice").cpus) == "4-7"


def test_without_boost_a_cap_at_the_top_step_binds(host):
    box = host("acpi-cpufreq", f"max_frequency: {TABLE[-1]} kHz", PER_POLICY)
    assert any("cannot bind" in line for line in box.apply(code=3))
    box.edit("max_frequency", "boost: false, max_frequency")
    box.apply()
    box.run("check")
    assert box.policies("boost") == CI_OFF


def test_threads_of_one_core_must_agree(tmp_path):
    box = Box(tmp_path)
    box.put({BOOST: 1, **each("boost", [1] * 32)})
    box.config("lanes: {a: {cpus: 0-15, boost: false}, b: {cpus: 16-31}}")
    before = box.settings()
    box.run("apply", code=2)
    assert box.settings() == before


def test_an_offline_cpu_keeps_its_entry_and_is_named_by_revert(host):
    box = host(EPP, "boost: false", PER_POLICY)
    box.apply()
    box.set_online("0-6")
    assert "7" in box.run("revert", code=3).stderr
    box.set_online(ALL)
    box.apply()
    assert box.policies("boost") == {1: ALL}


def test_revert_turns_it_on_even_with_the_ledger_lost(host):
    box = host(EPP, "boost: false", PER_POLICY)
    box.apply()
    box.put({LEDGER_PATH: None})
    box.run("revert")
    assert box.policies("boost") == {1: ALL}


def test_status_and_the_metrics_show_it(host):
    box = host(EPP, "boost: false", PER_POLICY)
    box.edit("version: 1", "version: 1\nmetrics: true")
    box.apply()
    assert "boost off" in status(box)
    assert [lane["boost"] for lane in box.json("status")["lanes"]] == [None, False]
    shown = {key: value for key, value in figures(box).items() if key[0] == "hosttune_lane_boost"}
    assert shown == {("hosttune_lane_boost", "ci"): 0}


def test_init_adopts_boost_that_is_off_for_one_lane(host):
    box = host(EPP, "", PER_POLICY | each("boost", [1] * 4 + [0] * 4))
    box.start("gitlab-runner", "gitlab/gitlab-runner", cpus="4-7")
    box.config_path.write_text(cli("init", "--machine", box.path).stdout)
    box.apply()
    box.set_policies(ALL, "boost", 1)
    box.apply()
    assert box.policies("boost") == CI_OFF
