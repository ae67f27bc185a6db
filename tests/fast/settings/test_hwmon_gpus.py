"""Power limits of AMD and Intel cards."""

import errno
import threading
from dataclasses import replace

import pytest

from hosttune.errors import Incomplete, KernelRefusal
from hosttune.machine import container_gpus, hwmon_gpus
from hosttune.machine.pci import PCI
from hosttune.machine.ports import LEDGER_PATH
from hosttune.machine.recorded.devices import RecordedGpus
from hosttune.machine.recorded.files import RecordedFiles
from tests.fast.box import Box, cli
from tests.fast.hwmon_cards import APU, ARC, RADEON, WATT, apu, arc, hwmon, radeon, runtime_status
from tests.fast.machines import machine

AMD_270 = "gpus: {amd: {power_limit: 270 W}}"


@pytest.fixture
def plain(tmp_path):
    """No NVIDIA card or driver; a Radeon, an Arc and a GPU in the processor."""
    box = Box(tmp_path, replace(machine(), gpus=None))
    box.put(radeon() | arc() | apu())
    return box


@pytest.fixture
def mixed(box):
    box.put(radeon() | apu())
    return box


@pytest.fixture(autouse=True)
def no_reading_wakes_a_card(monkeypatch):
    real = RecordedFiles.read

    def read(files, path):
        if "/hwmon/" in path and not path.endswith("/name"):
            assert real(files, runtime_status(path.split("/")[5])) != "suspended\n", path
        return real(files, path)

    monkeypatch.setattr(RecordedFiles, "read", read)
    # The reads happen in threads, where a failed assertion would pass for a card that hangs.
    failures = []
    monkeypatch.setattr(threading, "excepthook", failures.append)
    yield
    assert not failures


def watts(box, address=RADEON, name="power1_cap"):
    return int(box.recording().files[hwmon(address, name)]) / WATT


def sleep(box, is_asleep=True):
    box.put({runtime_status(RADEON): "suspended\n" if is_asleep else "active\n"})


def test_limits_are_set_healed_and_released_without_nvml(plain, monkeypatch):
    monkeypatch.setattr(RecordedGpus, "read", lambda *_: pytest.fail("NVML was asked"))
    plain.config(f"gpus: {{AMD: {{power_limit: min}}, '{ARC}': {{power_limit: 120 W}}}}")
    plain.run("check", code=1)
    assert plain.apply() == [
        f"gpu {RADEON}: power_limit 291 W -> 261 W (config)",
        f"gpu {ARC}: power_limit 190 W -> 120 W (config)",
    ]
    assert plain.apply() == [] and (watts(plain), watts(plain, ARC, "power1_max")) == (261, 120)
    plain.put({hwmon(ARC, "power1_max"): 0})
    assert plain.apply() == [f"gpu {ARC}: power_limit off -> 120 W (drift)"]
    plain.config("gpus: {intel: {power_limit: 120 W}}")
    assert plain.apply() == [f"gpu {RADEON}: power_limit 261 W -> 291 W (config)"]
    plain.run("revert")
    assert watts(plain, ARC, "power1_max") == 190 and not plain.ledger()["entries"]


def test_a_card_beats_its_vendor_which_beats_all(plain):
    second = "0000:42:00.0"
    plain.put(radeon(second))
    keys = {"42:00.0": 280, "amd": 270, "all": 100}
    plain.config("gpus:\n" + "".join(f"  {k}: {{power_limit: {w} W}}\n" for k, w in keys.items()))
    plain.apply()
    assert [watts(plain), watts(plain, second), watts(plain, ARC, "power1_max")] == [270, 280, 100]


def test_a_limit_that_the_driver_rounds_is_no_drift(plain):
    plain.config("gpus: {amd: {power_limit: 270.9 W}, intel: {power_limit: 100.1 W}}")
    plain.apply()
    assert (watts(plain), watts(plain, ARC, "power1_max")) == (270, 100.125)
    assert plain.apply() == []


@pytest.mark.parametrize(
    ("address", "name", "written", "result"),
    [
        (RADEON, "power1_cap", 334_999_999, 334),
        (RADEON, "power1_cap", 335 * WATT, errno.EINVAL),
        (RADEON, "power1_cap", 0, errno.EINVAL),
        (RADEON, "power1_cap", "lots", errno.EINVAL),
        (RADEON, "power1_cap", 1 << 32, errno.ERANGE),
        (ARC, "power1_max", 100_070_000, 100.125),
        (ARC, "power1_max", 0, 0),
        (ARC, "power1_max", 4100 * WATT, 4),
    ],
)
def test_a_recording_answers_as_the_drivers_do(plain, address, name, written, result):
    files = plain.machine().files
    try:
        files.write(hwmon(address, name), str(written))
        assert int(files.read(hwmon(address, name))) / WATT == result
    except KernelRefusal as refusal:
        assert refusal.errno == result


@pytest.mark.parametrize(
    ("card", "gpus", "code", "said"),
    [
        ({}, "amd: {power_limit: 400 W}", 2, f"range of GPU {RADEON}; write 261 W to 334 W"),
        ({}, "intel: {power_limit: 191 W}", 2, "write 1 W to 190 W"),
        ({}, "intel: {power_limit: 0.05 W}", 2, "write 1 W to 190 W"),
        (arc(rated=0), "intel: {power_limit: 4100 W}", 2, "write 1 W to 4095 W"),
        (arc(rated=0), "intel: {power_limit: default}", 2, "what its default limit is"),
        ({}, "intel: {power_limit: min}", 2, "does not say what its lowest limit is"),
        (radeon(lowest=0), "amd: {power_limit: min}", 2, "does not say what its lowest limit is"),
        ({}, "amd: {persistence: true}", 2, "only NVIDIA's cards have persistence"),
        ({}, f"'{RADEON}': {{persistence: true}}", 3, "does not support persistence"),
        ({}, f"'{APU}': {{power_limit: 9 W}}", 3, "does not support a power limit"),
        ({}, "0: {power_limit: min}", 3, "an index is NVIDIA's, so write amd, intel or a PCI"),
        ({}, "nvidia: {power_limit: min}", 3, "there is no nvidia GPU"),
        ({}, "'09:00.0': {power_limit: min}", 3, f"the cards are {RADEON}: AMD 744c; {ARC}"),
        ({f"{PCI}/0000:09:00.0/vendor": "0x1002"}, "'09:00.0': {power_limit: min}", 3, "lspci -k"),
        ({hwmon(RADEON, "power1_cap"): "\n"}, "amd: {power_limit: min}", 3, "gives no value"),
    ],
)
def test_what_a_card_cannot_do_is_said_and_changes_nothing(plain, card, gpus, code, said):
    plain.put(card)
    plain.config(f"gpus: {{{gpus}}}")
    before = plain.settings()
    (line,) = plain.apply(code=code)
    assert said in line and "hosttune.yaml:2:" in line and plain.settings() == before


@pytest.mark.parametrize(
    ("card", "name", "released"),
    [
        (arc(limit=150), "power1_max", 190),
        (arc(limit=0), "power1_max", 0),
        (arc(limit=150, rated=0), "power1_max", 150),
        (arc(driver="xe", channel=2), "power2_max", 190),
        (arc(driver="xe") | {hwmon(ARC, "power1_cap"): 380 * WATT}, "power1_max", 190),
    ],
)
def test_intels_limit_goes_back_to_its_default_or_as_it_was(box, card, name, released):
    box.put(card)
    box.config("gpus: {intel: {power_limit: 100 W}}")
    before = box.settings().files
    box.apply()
    assert box.settings().files == before | {hwmon(ARC, name): f"{100 * WATT}\n"}
    box.run("pause", "1h", "--release", "gpus")
    assert watts(box, ARC, name) == released
    box.run("revert")
    assert box.settings().files == before


def test_a_limit_that_intels_card_clamps_is_a_failure(plain):
    plain.put({hwmon(ARC, "hidden_range"): f"{95 * WATT} {228 * WATT}"})
    plain.config("gpus: {intel: {power_limit: 50 W}}")
    assert "it reads 95 W after the write" in plain.apply(code=3)[0]


def lose_driver(box):
    box.replace(gpus=None)


def lose_cards(box):
    box.put({path: None for path in box.recording().files if "/0000:0" in path})


def lose_both_and_reboot(box):
    lose_driver(box)
    lose_cards(box)
    box.new_boot()


@pytest.mark.parametrize(
    ("is_applied", "fault"),
    [
        (False, lose_driver),
        (False, lambda box: (lose_cards(box), box.replace(gpus=[]))),
        (True, lose_both_and_reboot),
    ],
)
def test_all_stays_nvidias_when_its_cards_are_away(mixed, is_applied, fault):
    mixed.config("gpus: {all: {power_limit: min}}")
    if is_applied:
        mixed.apply()
        assert mixed.gpus() == [(400, True)] * 2
    fault(mixed)
    for _ in range(2):
        assert "write amd or a PCI address" in mixed.apply(code=3)[0] and watts(mixed) == 291


def test_all_stays_nvidias_where_only_its_library_is_left(plain, monkeypatch):
    def fail(*_):
        raise Incomplete("GPUs cannot be reached: the NVIDIA driver is not loaded")

    monkeypatch.setattr(RecordedGpus, "read", fail)
    plain.config("gpus: {all: {power_limit: default}}")
    assert "is not loaded" in plain.apply(code=3)[0] and not plain.ledger()["entries"]


def test_one_vendors_fault_does_not_stop_the_other(mixed):
    mixed.config("gpus: {nvidia: {power_limit: min}}")
    mixed.apply()
    lose_driver(mixed)
    mixed.config("gpus: {nvidia: {power_limit: min}, amd: {power_limit: min}}")
    assert "no NVIDIA driver" in mixed.apply(code=3)[-1]
    assert watts(mixed) == 261 and len(mixed.ledger()["entries"]) == 5


def test_a_card_that_hangs_costs_one_deadline_and_keeps_its_entry(plain, monkeypatch):
    plain.config("gpus: {amd: {power_limit: min}}")
    plain.apply()
    real, free, stuck = RecordedFiles.read, threading.Event(), []

    def read(files, path):
        if path == hwmon(RADEON, "power1_cap"):
            stuck.append(threading.current_thread())
            free.wait()
        return real(files, path)

    monkeypatch.setattr(RecordedFiles, "read", read)
    monkeypatch.setattr(hwmon_gpus, "CARD_SECONDS", 1)
    plain.config("gpus: {intel: {power_limit: 100 W}}")
    try:
        for _ in range(2):
            assert f"GPU {RADEON} cannot be read: it hangs" in plain.apply(code=3)[-1]
    finally:
        free.set()
    (thread,) = stuck
    thread.join()
    assert watts(plain, ARC, "power1_max") == 100
    assert plain.apply() == [f"gpu {RADEON}: power_limit 261 W -> 291 W (config)"]


def test_a_sleeping_card_is_left_asleep_and_set_once_it_wakes(plain):
    plain.config(AMD_270)
    sleep(plain)
    before = plain.settings()
    assert "is asleep, and is not woken; its power limit is set once" in plain.apply()[0]
    assert plain.apply() == [] and "is asleep" in plain.run("check").stdout
    assert "asleep, gets 270 W once it wakes" in plain.run("status").stdout
    card = plain.json("status")["gpus"][0]
    assert card["asleep"] and not card["in_place"]
    assert "is asleep" in cli("init", "--machine", plain.path).stdout
    assert plain.settings() == before
    sleep(plain, False)
    assert plain.apply() == [f"gpu {RADEON}: power_limit 291 W -> 270 W (hardware)"]
    sleep(plain)
    assert plain.apply() == [] and plain.json("status")["gpus"][0]["in_place"]
    plain.config("gpus: {intel: {power_limit: default}}")
    assert "is released once" in plain.apply()[0]
    sleep(plain, False)
    assert plain.apply() == [f"gpu {RADEON}: power_limit 270 W -> 291 W (config)"]


def test_a_bad_limit_that_passed_in_sleep_stops_nothing_else(plain):
    config = "lanes: {ci: {cores: rest, max_frequency: 4 GHz}}\ngpus: {amd: {power_limit: %d W}}"
    plain.config(config % 270)
    plain.apply()
    sleep(plain)
    plain.config(config % 150)
    plain.apply()
    sleep(plain, False)
    plain.set_policies("1", "scaling_max_freq", 3_000_000)
    said = "\n".join(plain.apply(code=3))
    assert "150 W is outside the range" in said and "3 GHz -> 4 GHz" in said
    assert watts(plain) == 270
    plain.run("status", code=3)
    plain.config(config % 151)
    assert "151 W is outside the range" in plain.apply(code=2)[0]


def test_a_card_that_falls_asleep_within_a_pass_is_not_written_to(plain, monkeypatch):
    real = hwmon_gpus.write_limits

    def write_limits(files, limits):
        files.put(runtime_status(RADEON), "suspended\n")
        return real(files, limits)

    monkeypatch.setattr(hwmon_gpus, "write_limits", write_limits)
    plain.config(AMD_270)
    assert "fallen asleep" in plain.apply(code=3)[0] and watts(plain) == 291


@pytest.mark.parametrize("ledger", [{}, {LEDGER_PATH: "{"}])
def test_revert_says_that_a_sleeping_card_keeps_its_limit(plain, ledger):
    plain.config(AMD_270)
    plain.apply()
    sleep(plain)
    plain.put(ledger)
    assert "so it keeps its power limit; `echo on" in plain.run("revert", code=3).stderr
    sleep(plain, False)
    plain.apply()
    assert watts(plain) == 291


@pytest.mark.parametrize("ledger", [None, "{"])
def test_revert_needs_no_ledger(plain, ledger):
    plain.config("gpus: {amd: {power_limit: 270 W}, intel: {power_limit: 100 W}}")
    plain.apply()
    plain.put({LEDGER_PATH: ledger})
    plain.run("revert")
    assert (watts(plain), watts(plain, ARC, "power1_max")) == (291, 190)


def test_a_limit_that_nothing_says_how_to_release_is_reported(plain):
    plain.put(arc(rated=0))
    plain.config("gpus: {intel: {power_limit: 100 W}}")
    plain.apply()
    plain.put({LEDGER_PATH: "{"})
    assert "keeps 100 W until the next boot" in plain.run("revert", code=3).stderr


def test_a_pause_leaves_the_card_alone(plain):
    plain.config(AMD_270)
    plain.run("pause", "10m")
    plain.apply()
    assert watts(plain) == 291
    plain.run("resume")
    plain.apply()
    assert watts(plain) == 270


def test_status_lists_every_vendor(mixed):
    mixed.put(arc(limit=0))
    mixed.config(AMD_270)
    rows = [" ".join(line.split()) for line in mixed.run("status").stdout.splitlines()]
    assert "GPU 41:00.0 AMD 744c, 291 W (range 261-334 W), should be 270 W" in rows
    assert "GPU 61:00.0 Intel 56a0, no limit (up to 190 W)" in rows
    assert [(g["index"], g["vendor"], g["in_place"]) for g in mixed.json("status")["gpus"]] == [
        (0, "nvidia", True),
        (1, "nvidia", True),
        (None, "amd", False),
        (None, "intel", True),
    ]


def test_init_adopts_limits_under_keys_that_change_nothing(mixed):
    mixed.put(radeon(limit=270) | radeon("0000:42:00.0") | arc(limit=100))
    mixed.config("gpus: {all: {power_limit: min}}")
    mixed.apply()
    text = cli("init", "--machine", mixed.path).stdout
    assert all(f"\n  {key}:" in text for key in ("all", f'"{RADEON}"', "intel"))
    mixed.config_path.write_text(text)
    assert not [line for line in mixed.apply() if "gpu" in line]
    assert sum(name.startswith("gpus/power_limit") for name in mixed.ledger()["entries"]) == 4


@pytest.mark.parametrize("card", [radeon(), radeon(lowest=0), arc(), arc(limit=0, rated=0)])
def test_the_limit_that_init_suggests_is_accepted(tmp_path, card):
    box = Box(tmp_path, replace(machine(), gpus=None))
    box.put(card)
    text = cli("init", "--machine", box.path).stdout
    suggestion = text[text.index("# gpus:") :].splitlines()[:3]
    box.config("\n".join(line[2:] for line in suggestion))
    box.apply()
    assert len(box.ledger()["entries"]) == 1


@pytest.mark.parametrize("is_asleep", [False, True])
def test_a_snapshot_answers_as_its_machine_does(plain, tmp_path, is_asleep):
    plain.config("gpus: {all: {power_limit: default}}")
    sleep(plain, is_asleep)
    before = plain.json("status")["gpus"]
    plain.run("snapshot", "-o", tmp_path / "copy.json")
    plain.path = tmp_path / "copy.json"
    assert plain.json("status")["gpus"] == before and len(before) == 2


def test_near_gpu_and_doctor_know_where_a_card_sits(tmp_path):
    box = Box(tmp_path, replace(machine(sockets=2), gpus=None))
    box.put(radeon(node=1))
    sleep(box)
    details = {"HostConfig": {"Devices": [{"PathOnHost": "/dev/dri/renderD129"}]}}
    access = container_gpus.read(box.machine().files, details, runs_hooks=False)
    box.start("llama", gpus=access.gpus, cpus="0")
    box.config(f"lanes: {{llm: {{cores: {{near_gpu: '{RADEON}'}}}}}}")
    box.run("snapshot", "-o", box.path)
    near = box.get("llm", "cpus")
    assert f'near_gpu: "{RADEON}"' in " ".join(box.run("doctor", code=1).stdout.split())
    box.config("lanes: {llm: {cores: {numa: 1}}}")
    assert box.get("llm", "cpus") == near
    box.config("lanes: {llm: {cores: {near_gpu: amd}}}")
    assert "takes one card" in box.apply(code=2)[0]
