"""Cards with only a burst limit, with no limit, or with two dies."""

import errno
from dataclasses import replace

import pytest

from hosttune.errors import KernelRefusal
from hosttune.machine.pci import PCI
from hosttune.machine.thermometers import gpu_temperatures
from tests.fast.box import Box, cli
from tests.fast.hwmon_cards import APU, ARC, RADEON, WATT, apu, arc, hwmon, radeon
from tests.fast.machines import machine

OTHER = "0000:44:00.0"


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path, replace(machine(), gpus=None))


def xe(**watts):
    files = {path: text for path, text in arc(driver="xe").items() if "_max" not in path}
    files |= {hwmon(ARC, name): f"{value * WATT}\n" for name, value in watts.items()}
    return files | {hwmon(ARC, "temp2_input"): "93000\n"}


def without_limit(model, driver="amdgpu"):
    own = {f"{PCI}/{OTHER}/device": model, hwmon(OTHER, "name"): driver}
    return apu(OTHER) | own | {hwmon(OTHER, "temp1_input"): "93000\n"}


def second_die(highest=500):
    files = radeon(OTHER, lowest=0, limit=0, highest=highest)
    return files | {hwmon(OTHER, "power1_cap_default"): "0\n"}


def use_snapshot(box):
    copy = box.path.with_name("copy.json")
    box.run("snapshot", "-o", copy)
    box.path = copy


def listed(box):
    return [card["pci"] for card in box.json("status")["gpus"]]


@pytest.mark.parametrize(
    ("limits", "chosen"),
    [
        ({"power1_cap": 200}, "power1_cap"),
        ({"power2_cap": 200}, "power2_cap"),
        ({"power1_cap": 200, "power2_cap": 180}, "power1_cap"),
        ({"power1_cap": 400, "power1_max": 200}, "power1_max"),
        ({"power1_cap": 400, "power2_max": 200}, "power2_max"),
    ],
)
def test_the_burst_limit_is_set_where_there_is_no_other(box, limits, chosen):
    box.put(xe(**limits))
    box.config("gpus: {intel: {power_limit: 140.1 W}}")
    before = box.settings().files
    assert box.apply() == [f"gpu {ARC}: power_limit 200 W -> 140.125 W (config)"]
    assert box.settings().files == before | {hwmon(ARC, chosen): "140125000\n"}
    use_snapshot(box)
    assert box.apply() == [] and listed(box) == [ARC]
    box.config("gpus: {intel: {power_limit: 170 W}}")  # what it reads now is not its highest
    box.apply()
    box.run("pause", "1h", "--release", "gpus")
    assert box.recording().files[hwmon(ARC, chosen)] == f"{200 * WATT}\n"


def test_a_burst_limit_has_no_known_default_and_may_be_clamped(box):
    box.put(xe(power1_cap=200) | {hwmon(ARC, "hidden_range"): f"0 {200 * WATT}"})
    box.config("gpus: {intel: {power_limit: default}}")
    assert "does not say what its default limit is" in box.apply(code=2)[0]
    box.config("gpus: {intel: {power_limit: 250 W}}")
    assert "it reads 200 W after the write" in box.apply(code=3)[0]


@pytest.mark.parametrize(
    ("card", "address"),
    [(xe(), ARC), (without_limit("0x6798"), OTHER), (without_limit("0x6798", "radeon"), OTHER)],
)
def test_a_card_without_a_limit_is_watched_and_listed(box, card, address):
    box.put(radeon() | apu() | card)
    box.config("gpus: {all: {power_limit: 270 W}}")
    use_snapshot(box)
    assert sorted(gpu_temperatures(box.machine())) == [64, 93]
    box.apply()
    assert listed(box) == [RADEON, address]
    assert "cannot be kept set" in cli("init", "--machine", box.path).stdout


@pytest.mark.parametrize(
    "integrated",
    [
        apu(),
        apu() | {f"{PCI}/{APU}/device": "0x9874"},
        apu() | {f"{PCI}/{APU}/device": None},
        radeon(APU) | apu(),  # a few have a limit
    ],
)
def test_an_integrated_gpu_is_watched_only_alone(box, integrated):
    box.put(integrated)
    assert gpu_temperatures(box.machine()) == [88]
    box.put(xe() | {hwmon(ARC, "temp2_input"): "40000\n"})
    assert gpu_temperatures(box.machine()) == [40]


@pytest.mark.parametrize("highest", [0, 500])
@pytest.mark.parametrize(("key", "limit"), [("amd", "270 W"), ("all", "min"), ("amd", "default")])
def test_a_second_die_is_passed_over_but_watched(box, key, limit, highest):
    box.put(radeon(limit=300) | second_die(highest))
    box.config(f"gpus: {{{key}: {{power_limit: {limit}}}}}")
    (line,) = box.apply()
    assert line.startswith(f"gpu {RADEON}: power_limit 300 W -> ")
    use_snapshot(box)
    assert box.apply() == [] and listed(box) == [RADEON]
    assert gpu_temperatures(box.machine()) == [64, 64]
    box.run("revert")


def test_a_second_die_takes_no_limit_of_its_own(box):
    box.put(radeon() | second_die())
    box.config(f"gpus: {{'{OTHER}': {{power_limit: 270 W}}}}")
    assert "does not support a power limit" in box.apply(code=3)[0]
    with pytest.raises(KernelRefusal) as refusal:
        box.machine().files.write(hwmon(OTHER, "power1_cap"), str(270 * WATT))
    assert refusal.value.errno == errno.EINVAL
