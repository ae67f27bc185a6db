"""What differs between cpufreq drivers and kernels, through the command line and the files."""

import json
from functools import partial

import pytest

from hosttune.errors import Incomplete
from hosttune.machine.cpufreq import MAX_PERF_PCT, UNCAPPED
from hosttune.machine.ports import LEDGER_PATH
from hosttune.machine.sysfs import CPU, CPUFREQ, CPUINFO, INTEL_PSTATE, RELEASE, read_topology
from tests import contract
from tests.fast.box import cli
from tests.fast.driver_hosts import (
    ALL,
    BOOST,
    CAP,
    GOVERNOR,
    NO_TURBO,
    PEAK,
    PREFERENCE,
    about_cpus,
    driver_host,
    each,
    set_lane,
    start_driver,
    status,
)
from tests.fast.machines import EVERY_PREFERENCE


@pytest.fixture
def host(tmp_path):
    return partial(driver_host, tmp_path)


def doctor_findings(box, check):
    result = cli("doctor", "--format=json", "-c", box.config_path, "--machine", box.path)
    return " ".join(
        json.dumps(finding)
        for finding in json.loads(result.stdout)["findings"]
        if finding["check"] == check
    )


def said_once(box, words):
    assert sum(words in line for line in box.apply()) == 1
    assert box.apply() == []
    assert words in box.run("check").stdout
    assert words in status(box)


# Kinds of core.

PEAKS = {
    "scaled by a ranking": ("amd-pstate-epp", [818, 800, 766, 714, 696, 662, 610, 575], "", False),
    "a ranking with a gap": ("acpi-cpufreq", [818, 800, 783, 766, 627, 610, 592, 575], "", False),
    "compact cores": ("amd-pstate-epp", [510] * 3 + [330] * 5, "3-7", True),
    "compact cores, nearly as fast": ("amd-pstate", [500] * 2 + [370] * 6, "2-7", True),
    "compact cores, scaled": ("amd-pstate-epp", [547, 531, 515] + [390] * 5, "3-7", False),
    "a die with stacked cache": ("amd-pstate-epp", [505] * 4 + [565] * 4, "", True),
    "one favoured core": ("intel_pstate", [400] + [350] * 7, "", True),
    "three designs": ("cppc_cpufreq", [300] * 2 + [240] * 2 + [180] * 4, "2-7", True),
}


@pytest.mark.parametrize("name", PEAKS)
def test_kinds_from_peaks(host, name):
    driver, peaks, slow, are_real = PEAKS[name]
    peaks = [peak * 10_000 for peak in peaks]
    box = host(driver, files=each("cpuinfo_max_freq", peaks))
    assert {p.true_peak for p in read_topology(box.machine().files).policies} == {are_real}
    assert ("peak unknown" in status(box)) != are_real
    box.config("lanes: {slow: {cores: {kind: efficiency}}}")
    assert box.run("get", "slow", code=0 if slow else 2).stdout.strip() == slow


@pytest.mark.parametrize("switches", [[0] * 8, [0, 0] + [1] * 6, [1] * 6 + [0, 0]])
@pytest.mark.parametrize(
    ("peaks", "fast"), [([PEAK] * 8, ALL), ([PEAK] * 3 + [3_300_000] * 5, "0-2")]
)
def test_a_boost_switch_moves_no_lane(host, switches, peaks, fast):
    now = [peak if on else 2_000_000 for peak, on in zip(peaks, switches, strict=True)]
    files = each("amd_pstate_max_freq", peaks) | each("cpuinfo_max_freq", now)
    box = host("amd-pstate-epp", files=files | each("boost", switches) | {BOOST: max(switches)})
    box.config("lanes: {fast: {cores: {kind: performance}}}")
    assert box.get("fast") == fast


def test_a_peak_that_boost_has_lowered_is_compared_with_no_other(host):
    files = each("cpuinfo_max_freq", [3_000_000] * 2) | each("boost", [0, 0] + [1] * 6)
    box = host("cppc_cpufreq", files=files | {BOOST: 1})
    box.config("lanes: {fast: {cores: {kind: performance}}}")
    assert box.get("fast") == ALL


# Caps.


@pytest.mark.parametrize(
    "source",
    [
        each("base_frequency", [4_200_000] * 8),
        {CPUINFO: "model name\t: Intel(R) Core(TM) i7 CPU @ 4.20GHz\n"},
        {RELEASE: "6.1.0-1"},
    ],
)
def test_the_clamp_of_no_turbo_is_no_cap(host, source):
    files = source | each(CAP, [4_200_000] * 8) | {NO_TURBO: 1}
    box = host("intel_pstate", "max_frequency: 3 GHz", files)
    assert about_cpus(box.apply()) == [
        "cpus 4-7: max_frequency uncapped -> 3 GHz (lane ci, config)"
    ]
    assert "no_turbo is 1, so no CPU runs above 4.2 GHz" in status(box)
    assert "the host matches it" in status(box)
    box.edit("3 GHz", "4.5 GHz")
    said_once(box, "no_turbo holds the clock at 4.2 GHz")
    assert box.policies() == {4_200_000: ALL}


DOUBTS = [
    ("amd-pstate-epp", "6.9.12", "rapl", "", "before Linux 6.11"),
    ("amd-pstate-epp", "6.11.0", "rapl", "", None),
    ("amd-pstate-epp", "6.9.12", "rapl cppc", "", None),
    ("amd-pstate", "6.1.0-1", "cppc", "", "lets schedutil ignore caps"),
    ("amd-pstate", "6.1.0-1", "cppc", ", governor: ondemand", None),
    ("amd-pstate", "6.1.0-1", "rapl", "", None),
    ("amd-pstate", "6.12.9", "cppc", "", None),
]


@pytest.mark.parametrize(("driver", "release", "flags", "keys", "words"), DOUBTS)
def test_a_cap_that_an_old_kernel_may_drop(host, driver, release, flags, keys, words):
    files = {RELEASE: release, CPUINFO: f"flags\t\t: {flags}\n"}
    box = host(driver, f"max_frequency: 3 GHz{keys}", files)
    if words:
        said_once(box, words)
        assert words in doctor_findings(box, "cap-cannot-bind")
    else:
        assert "bind" not in str(box.apply()) + box.run("check").stdout
        assert not doctor_findings(box, "cap-cannot-bind")
    box.run("check", "--config-only")


def test_a_cap_among_scaled_peaks_may_be_above_the_real_one(host):
    peaks = [8_180_000 - 340_000 * n for n in range(8)]
    files = each("cpuinfo_max_freq", peaks) | each(CAP, peaks)
    said_once(host("amd-pstate-epp", "max_frequency: 6 GHz", files), "may be as low as 5.8 GHz")


@pytest.mark.parametrize(
    ("switches", "release", "binds"),
    [
        ([1] * 8, "6.12.1", False),
        ([1] * 4 + [0] * 4, "", True),
        ([0] * 8, "6.12.1", True),
        ([0] * 8, "6.8.0", False),
    ],
)
def test_a_cap_at_the_top_of_a_table_binds_only_with_boost_off(host, switches, release, binds):
    files = each("boost", switches) | {BOOST: 1, RELEASE: release}
    box = host("acpi-cpufreq", "max_frequency: 2.4 GHz", files)
    review = box.run("check", "--config-only", code=0 if binds else 2).stderr
    log = box.apply(code=0 if binds else 3)
    for text in (review, str(log), doctor_findings(box, "cap-cannot-bind")):
        assert ("amd_pstate=active" in text) != binds


@pytest.mark.parametrize("driver", ["intel_pstate", "intel_cpufreq"])
def test_status_names_max_perf_pct(host, driver):
    box = host(driver, "max_frequency: 3.5 GHz", {MAX_PERF_PCT: 50})
    log = box.apply()
    assert ("held at 2.5 GHz by intel_pstate/max_perf_pct" in str(log)) == (
        driver != "intel_pstate"
    )
    page = status(box)
    assert "max_perf_pct is 50" in page and "peak 2.5 GHz" in page and "matches" not in page
    assert "max_perf_pct is 50" in doctor_findings(box, "cap-cannot-bind")


@pytest.mark.parametrize("word", ["none", "None", "NONE"])
def test_a_cap_of_none_lifts_the_cap(host, word):
    box = host("amd-pstate-epp", "max_frequency: 3 GHz")
    box.apply()
    box.edit("3 GHz", word)
    assert box.apply() == ["cpus 4-7: max_frequency 3 GHz -> uncapped (lane ci, config)"]


@pytest.mark.parametrize("keys", ["", "max_frequency: 2 GHz"])
def test_status_tells_a_limit_that_is_not_ours_from_a_difference(host, keys):
    box = host(
        "acpi-cpufreq", keys, each("bios_limit", [1_500_000] * 8) | each(CAP, [1_500_000] * 8)
    )
    box.apply()
    page = status(box)
    assert "held every core is limited to 1.5 GHz by something other than hosttune" in page
    assert "something else holds clocks down" in page
    assert "differs" not in page and "matches" not in page


# Governors and preferences.


def test_a_standard_governor_is_loaded_by_its_name(host):
    box = host("acpi-cpufreq", "governor: ondemnd")
    assert "conservative" in box.apply(code=2)[0]
    box.edit("ondemnd", "ondemand")
    box.apply()
    assert box.policies(GOVERNOR) == {"schedutil": "0-3", "ondemand": "4-7"}
    box.edit("ondemand", "ondemnd")
    box.apply(code=2)


@pytest.mark.parametrize("keys", ["", ", governor: performance", ", governor: schedutil"])
def test_passive_intel_takes_any_preference_under_any_governor(host, keys):
    box = host(
        "intel_cpufreq", f"energy_preference: power{keys}", each(GOVERNOR, ["performance"] * 8)
    )
    assert "powersave" not in str(box.apply())
    assert box.policies(PREFERENCE) == {"balance_performance": "0-3", "power": "4-7"}
    set_lane(box, "")
    box.apply()
    assert box.policies(PREFERENCE) == {"balance_performance": ALL}


@pytest.mark.parametrize("driver", ["intel_cpufreq", "amd-pstate", "acpi-cpufreq"])
def test_the_kernels_powersave_is_set_with_a_warning(host, driver):
    box = host(driver, "governor: powersave")
    said_once(box, "holds the minimum clock")
    assert "holds the minimum clock" in doctor_findings(box, "cap-cannot-bind")
    assert box.policies(GOVERNOR)["powersave"] == "4-7"


def test_a_preference_that_the_performance_governor_sets_is_not_written(host):
    meteor_lake = {CPUINFO: "model name\t: Intel(R) Core(TM) Ultra 7 155H\n"}
    box = host("intel_pstate", "governor: performance, energy_preference: performance", meteor_lake)
    box.apply()
    assert box.policies(PREFERENCE)["default"] == "4-7"
    assert box.apply() == [] and box.run("check").stdout == ""


def test_a_refused_preference_names_the_governor_in_its_way(host):
    box = host("amd-pstate-epp", "energy_preference: power")
    box.apply()
    box.set_policies("4-7", GOVERNOR, "performance")
    box.set_policies("4-7", PREFERENCE, "performance")
    assert box.apply(code=3)[0].endswith("so set `governor: powersave`")


# A change of driver under a config that was applied.

SWITCHES = [
    ("amd-pstate-epp", "amd-pstate", "governor: powersave, energy_preference: power"),
    ("amd-pstate-epp", "amd-pstate", "governor: powersave"),
    ("amd-pstate-epp", "amd-pstate", "energy_preference: power"),
    ("amd-pstate", "amd-pstate-epp", "governor: ondemand"),
    ("intel_pstate", "intel_cpufreq", "governor: powersave"),
    ("intel_cpufreq", "intel_pstate", "governor: performance, energy_preference: power"),
]


@pytest.mark.parametrize(("first", "second", "keys"), SWITCHES)
def test_what_a_new_driver_lacks_is_skipped_and_returns_with_the_old(host, first, second, keys):
    box = host(first, f"max_frequency: 3 GHz, {keys}")
    box.apply()
    applied = box.policies(GOVERNOR), box.policies(PREFERENCE)
    start_driver(box, second)
    for _ in range(2):
        assert "skipped" in box.apply(code=3)[-1]
        assert box.policies() == {PEAK: "0-3", 3_000_000: "4-7"}
        assert second == "amd-pstate-epp" or "4" not in box.policies(GOVERNOR).get("powersave", "")
    box.run("check", "--config-only", code=0 if keys == "governor: powersave" else 2)
    start_driver(box, first)
    box.apply()
    assert (box.policies(GOVERNOR), box.policies(PREFERENCE)) == applied


@pytest.mark.parametrize("passes", [0, 1])
@pytest.mark.parametrize(
    ("first", "second", "keys"),
    [*SWITCHES, ("amd-pstate-epp", "amd-pstate", "governor: performance")],
)
def test_revert_restores_nothing_that_was_found_under_another_driver(
    host, first, second, keys, passes
):
    box = host(first, f"max_frequency: 3 GHz, {keys}")
    box.apply()
    start_driver(box, second)
    fresh = box.policies(), box.policies(GOVERNOR), box.policies(PREFERENCE)
    for _ in range(passes):
        box.apply(code=0 if keys == "governor: performance" else 3)
    box.run("revert")
    now = box.policies(), box.policies(GOVERNOR), box.policies(PREFERENCE)
    assert now == fresh
    assert not [key for key in box.ledger()["entries"] if key.startswith("frequency/")]


def test_a_reboot_into_another_driver_still_gets_its_caps(host):
    box = host(
        "amd-pstate-epp", "max_frequency: 3 GHz, governor: powersave, energy_preference: power"
    )
    box.apply()
    box.new_boot()
    start_driver(box, "amd-pstate")
    box.apply(code=3)
    assert box.policies() == {PEAK: "0-3", 3_000_000: "4-7"}
    assert box.policies(GOVERNOR) == {"schedutil": ALL}


def test_an_edit_that_the_driver_never_offered_is_refused(host):
    box = host("amd-pstate-epp", "governor: performance")
    box.apply()
    set_lane(box, "governor: ondemand")
    box.apply(code=2)
    set_lane(box, "governor: performance, energy_preference: power")
    box.apply(code=2)


def test_a_ledger_that_names_no_driver_restores_no_powersave_onto_a_passive_one(host):
    box = host("amd-pstate-epp", "governor: performance")
    box.apply()
    ledger = box.ledger()
    for entry in ledger["entries"].values():
        entry.pop("identity", None)
    box.put({LEDGER_PATH: json.dumps(ledger)})
    start_driver(box, "amd-pstate")
    box.run("revert")
    assert box.policies(GOVERNOR) == {"schedutil": ALL}


# The recording answers as the kernel does.

BUSY, INVALID = "Device or resource busy", "Invalid argument"
WRITES = [
    ("amd-pstate-epp", [(GOVERNOR, "performance"), (PREFERENCE, "power")], BUSY),
    ("intel_pstate", [(GOVERNOR, "performance"), (PREFERENCE, "default")], BUSY),
    ("intel_pstate", [(GOVERNOR, "schedutil")], INVALID),
    ("acpi-cpufreq", [(GOVERNOR, "fast")], INVALID),
    ("intel_pstate", [(PREFERENCE, "eco")], INVALID),
    ("amd-pstate-epp", [(PREFERENCE, "128")], INVALID),
    ("amd-pstate-epp", [(CAP, "fast")], INVALID),
    ("amd-pstate-epp", [(CAP, "4500000000")], {CAP: str(PEAK)}),
    ("intel_pstate", [(PREFERENCE, "100")], {PREFERENCE: "100"}),
    ("intel_pstate", [(PREFERENCE, "default")], {PREFERENCE: "balance_performance"}),
    ("intel_cpufreq", [(GOVERNOR, "performance")], {PREFERENCE: "balance_performance"}),
    (
        "acpi-cpufreq",
        [(GOVERNOR, "ondemand")],
        {"scaling_available_governors": "ondemand performance schedutil"},
    ),
    (
        "amd-pstate-epp",
        [(GOVERNOR, "performance")],
        {PREFERENCE: "performance", "energy_performance_available_preferences": "performance"},
    ),
    (
        "amd-pstate-epp",
        [(GOVERNOR, "performance"), (GOVERNOR, "powersave")],
        {PREFERENCE: "performance", "energy_performance_available_preferences": EVERY_PREFERENCE},
    ),
]


@pytest.mark.parametrize(("driver", "writes", "answer"), WRITES)
def test_a_recording_refuses_and_follows_writes(host, driver, writes, answer):
    files, folder = host(driver).machine().files, f"{CPUFREQ}/policy1"
    *before, (file, text) = writes
    for name, value in before:
        files.write(f"{folder}/{name}", value)
    if isinstance(answer, str):
        with pytest.raises(Incomplete, match=answer):
            files.write(f"{folder}/{file}", text)
    else:
        files.write(f"{folder}/{file}", text)
        assert {name: files.read(f"{folder}/{name}").strip() for name in answer} == answer


@pytest.mark.parametrize(
    ("driver", "suite"),
    [("amd-pstate-epp", "preferences"), ("amd-pstate", "governors"), ("acpi-cpufreq", "governors")],
)
def test_a_recording_answers_as_the_real_driver_did(host, driver, suite):
    assert contract.play(host(driver).machine(), suite) == contract.expected(suite)


def test_a_recording_follows_boost_and_hotplug_between_writes(host):
    files, cap = host("amd-pstate-epp").machine().files, f"{CPUFREQ}/policy7/{CAP}"
    files.write(cap, "3000000")
    files.put(BOOST, "0")
    files.put(f"{CPUFREQ}/policy7/cpuinfo_max_freq", "4300000")
    files.write(cap, str(UNCAPPED))
    assert files.read(cap) == "4300000\n"
    files.put(f"{CPU}/online", "0-6")
    with pytest.raises(Incomplete, match=BUSY):
        files.write(cap, "3000000")


def test_a_snapshot_holds_what_tells_drivers_apart_and_no_serial_number(host, tmp_path):
    kept = {RELEASE: "6.1.0", MAX_PERF_PCT: "50", f"{INTEL_PSTATE}/status": "active"}
    kept |= each("base_frequency", ["4200000"])
    cpuinfo = "processor\t: 0\nmodel name\t: Test\nflags\t\t: cppc\nSerial\t\t: 1234\n" * 2
    box = host("intel_pstate", files=kept | {CPUINFO: cpuinfo})
    root = tmp_path / "root"
    for path, text in box.recording().files.items():
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (root / path[1:]).write_text(text)
    assert cli("snapshot", "--sysroot", root, "-o", box.path).exit_code == 0
    files = box.recording().files
    assert kept.items() <= files.items()
    assert files[CPUINFO] == "model name\t: Test\nflags\t: cppc\n"


@pytest.mark.parametrize("passes", [0, 1])
@pytest.mark.parametrize(
    ("driver", "files"), [("amd-pstate-epp", [GOVERNOR, PREFERENCE]), ("acpi-cpufreq", [GOVERNOR])]
)
def test_without_the_ledger_revert_restores_what_the_other_cpus_have(host, driver, files, passes):
    box = host(driver, "governor: performance")
    first = [*map(box.policies, files)]
    box.apply()
    box.put({LEDGER_PATH: None})
    for _ in range(passes):
        box.apply()
    box.run("revert")
    assert [*map(box.policies, files)] == first


def test_a_governor_whose_first_value_is_lost_is_named_until_someone_sets_it(host):
    box = host("amd-pstate-epp")
    box.config("lanes: {all: {cores: rest, governor: performance}}")
    box.apply()
    box.put({LEDGER_PATH: None})
    for _ in range(2):
        assert "the governor is not released" in box.run("revert", code=3).stderr
    box.set_policies(ALL, GOVERNOR, "powersave")
    box.run("revert")
