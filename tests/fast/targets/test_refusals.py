"""A `keep_below` or a `busy` that cannot work is refused with its fix, and changes nothing."""

from dataclasses import replace

import pytest

from tests.fast import machines
from tests.fast.box import Box

LANES = "lanes:\n  prod: {cores: 0-3}\n  ci: {cores: rest, max_frequency: 4.5 GHz}\n"
CI, CARDS = "{lane: ci, down_to: 3 GHz}", "{gpus: all, down_to: min}"
HOT = "cpu_temperature: 72 C"


def keep_below(targets, *entries, more=""):
    return f"keep_below: {{{targets}, by_slowing: [{', '.join(entries)}]}}\n{more}"


def profile(body):
    return f"profiles:\n  office: {{{body}}}\n"


def is_refused(box, *words):
    before = box.settings()
    (line,) = box.apply(code=2)
    assert box.settings() == before
    assert all(each in line for each in words), line


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("keep_below: {}\n", ["there is no target", "cpu_temperature: 72 C"]),
        (f"keep_below: {{{HOT}}}\n", ["nothing in by_slowing can lower it", "{lane: ci"]),
        (f"keep_below: {{by_slowing: [{CI}]}}\n", ["there is no target to slow it for"]),
        (keep_below(HOT, CARDS), ["names no lane"]),
        (keep_below("gpu_temperature: 70 C", CI), ["names no card", "{gpus: all"]),
        (keep_below(HOT, CI, more=profile("keep_below: {gpu_temperature: 70 C}")), [":7:", "card"]),
        (keep_below(HOT, CI, more=profile(f"keep_below: {{by_slowing: [{CI}]}}")), ["move it"]),
        (keep_below(HOT, CI, more=profile("keep_below: none")), ["{cpu_temperature: none}"]),
        (keep_below("cpu_temperature: 72", CI), ["has no unit"]),
        (keep_below("cpu_temperature: 160 F", CI), ["not a temperature to keep below"]),
        (keep_below("power: 950", CI), ["has no unit", "950 W"]),
        (keep_below("power: 0 W", CI), ["above 0"]),
        (keep_below("power: 999999999999999 W", CI), ["no host draws"]),
        (keep_below("cpu_temprature: 72 C", CI), ["did you mean cpu_temperature?"]),
        (keep_below(HOT, "ci"), ["a mapping", "{lane: ci, down_to: 3 GHz}"]),
        (keep_below(HOT, "{lane: ci}"), ["how far", "down_to: 3 GHz"]),
        (keep_below(HOT, "{lane: cii, down_to: min}"), ["did you mean ci?"]),
        (keep_below(HOT, "{lane: ci, gpus: all, down_to: min}"), ["either a lane or gpus"]),
        (keep_below(HOT, CI, CI), ["lane ci is named on line 5 too"]),
        (keep_below(HOT, "{lane: ci, down_to: 100 W}"), ["unknown unit", "3 GHz"]),
        (keep_below(HOT, "{lane: ci, down_to: 4.6 GHz}"), ["above the lane's cap of 4.5 GHz"]),
        (keep_below(HOT, "{lane: ci, down_to: 300 MHz}"), ["write 600 MHz or more"]),
        (keep_below(HOT, "{lane: prod, down_to: 6 GHz}"), ["would slow no core"]),
        (keep_below("power: 900 W", "{gpus: 0, down_to: 300 W}"), ["write 400 W to 600 W"]),
        (keep_below("power: 900 W", "{gpus: 0, down_to: 90 MHz}"), ["write 180 MHz to"]),
        (keep_below("power: 900 W", "{gpus: [], down_to: min}"), ["the list is empty"]),
        (
            keep_below(
                "power: 900 W",
                "{gpus: 1, down_to: 500 W}",
                more="gpus: {all: {power_limit: 450 W}}",
            ),
            ["above the power_limit of GPU 1, 450 W"],
        ),
        (
            keep_below("power: 900 W", CARDS, more="gpus: {all: {persistence: false}}"),
            ["forgets when idle"],
        ),
        (profile("when: {busy: gpu}, lanes: {ci: {boost: false}}"), ["did you mean gpus?"]),
    ],
)
def test_a_wrong_config(box, text, words):
    box.config(LANES + text)
    is_refused(box, *words)


@pytest.mark.parametrize(
    ("target", "lost", "words"),
    [
        (HOT, "/sys/class/hwmon/hwmon0/name", "no CPU temperature sensor; load its driver"),
        ("cpu_power: 150 W", "/sys/class/powercap/intel-rapl:0/name", "load intel_rapl_msr"),
        ("power: 950 W", "/sys/class/powercap/intel-rapl:0/name", "load intel_rapl_msr"),
    ],
)
def test_a_target_with_no_sensor_is_refused_unless_the_config_was_accepted(
    box, target, lost, words
):
    name = box.recording().files[lost]
    box.config(LANES + keep_below(target, CI))
    box.put({lost: None})
    is_refused(box, words)
    box.put({lost: name})
    box.apply()
    box.put({lost: None})
    assert box.apply() == []


def test_cards_with_no_thermometer(box):
    box.replace(gpus=[replace(card, celsius=None) for card in box.recording().gpus])
    box.config(LANES + keep_below("gpu_temperature: 70 C", CARDS))
    is_refused(box, "no card in by_slowing has a temperature sensor")


@pytest.mark.parametrize(
    ("shape", "text", "words"),
    [
        ({"span": 8}, keep_below("power: 90 W", CI), "would slow CPUs 0-3,8-11 too; put them"),
        (
            {"steps": (1_500_000, 2_200_000, 3_400_000)},
            keep_below("power: 90 W", CI),
            "write 2.2 GHz or less",
        ),
        ({}, profile("when: {busy: gpus}, lanes: {ci: {max_frequency: 3 GHz}}"), "has no GPU"),
    ],
)
def test_what_this_machine_cannot_do(tmp_path, shape, text, words):
    box = Box(tmp_path, machines.machine(8, **shape))
    box.put({"/sys/class/powercap/intel-rapl:0/name": "package-0"})
    box.config(LANES.replace(", max_frequency: 4.5 GHz", "") + text)
    is_refused(box, words)


@pytest.mark.parametrize("typed", ["72c", "72 °C", "72.0  Celsius", "NONE"])
def test_a_target_as_people_type_it(box, typed):
    entries = "{lane: ci, down_to: MIN}", "{gpus: [0, '0000:03:00.0'], down_to: 1.5ghz}"
    box.config(LANES + keep_below(f"cpu_temperature: {typed}, power: 950w", *entries))
    box.apply()
    targets = {each["name"]: each["target"] for each in box.json("status")["targets"]}
    assert targets == {"power": 950} | ({} if typed == "NONE" else {"cpu_temperature": 72})
