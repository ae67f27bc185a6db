"""A ceiling on a card's core clock, which cannot be read back."""

from dataclasses import replace

import pytest

from hosttune.machine.ports import LEDGER_PATH
from hosttune.machine.recorded import RecordedClock
from hosttune.passes.metrics import METRICS_PATH
from tests.fast.box import Box, cli
from tests.fast.hwmon_cards import radeon

CONFIG = """\
version: 1
metrics: true
gpus: {0: {max_clock: 2100 MHz}}
profiles:
  quiet: {gpus: {all: {max_clock: 1.5 GHz}}}
  sprint: {gpus: {all: {max_clock: none}}}
  hot:
    when: {gpu_above: 85 C, until_below: 75 C}
    gpus: {all: {max_clock: 2400 MHz}}
"""


def locks(box):
    return [card.clock_lock // 1000 for card in box.recording().gpus]


def change_card(box, **fields):
    first, second = box.recording().gpus
    box.replace(gpus=[replace(first, **fields), second])


@pytest.fixture
def box(tmp_path):
    box = Box(tmp_path, config=CONFIG)
    box.run("check", code=1)
    assert box.apply() == [
        "gpu 0: persistence off -> on (config)",
        "gpu 0: max_clock none -> 2100 MHz (config)",
    ]
    assert locks(box) == [2100, 0]
    return box


def test_only_a_clock_above_it_is_drift(box):
    change_card(box, clock_lock=0, clock=2_100_000)
    assert box.apply() == []
    change_card(box, clock=2_700_000)
    box.run("check", code=1)
    assert "clock 2700 MHz, should be 2100 MHz" in " ".join(box.run("status").stdout.split())
    assert box.apply() == ["gpu 0: max_clock 2700 MHz -> 2100 MHz (drift)"]
    assert locks(box) == [2100, 0]


def test_status_the_metrics_and_init_know_it(box):
    assert "2100 MHz (set, not readable)" in " ".join(box.run("status").stdout.split())
    assert [gpu["max_clock_khz"] for gpu in box.json("status")["gpus"]] == [2_100_000, None]
    assert 'hosttune_gpu_max_clock_hertz{gpu="0"} 2.1e+09' in box.recording().files[METRICS_PATH]
    assert "max_clock: 2000" in cli("init", "--machine", box.path).stdout


@pytest.mark.parametrize("event", ["resume", "driver reload", "reboot"])
def test_it_is_set_again_when_the_card_may_have_lost_it(box, event):
    change_card(box, clock_lock=0, persistence=event == "resume")
    if event == "resume":
        box.put({"/sys/power/suspend_stats/success": 1})
    if event == "reboot":
        box.new_boot()
    [line] = [line for line in box.apply() if "max_clock" in line]
    assert "none -> 2100 MHz" in line and "drift" not in line
    assert locks(box) == [2100, 0]
    assert box.apply() == []


def test_an_edit_and_a_profile_are_written_though_an_idle_card_shows_nothing(box):
    box.edit("2100 MHz", "2200 MHz")
    assert box.apply() == ["gpu 0: max_clock 2100 MHz -> 2200 MHz (config)"]
    assert {change["cause"] for change in box.json("profile", "on", "quiet")["changes"]} == {
        "profile"
    }
    assert locks(box) == [1500, 1500]
    box.run("profile", "on", "sprint")
    assert (locks(box), box.gpus()) == ([0, 0], [(600, False)] * 2)


@pytest.mark.parametrize("is_paused", [False, True])
@pytest.mark.parametrize("heats", [1200, 2400])
def test_heat_only_lowers_it(box, monkeypatch, is_paused, heats):
    box.edit("2400 MHz", f"{heats} MHz")
    box.apply()
    if is_paused:
        box.run("pause", "1h")
    change_card(box, celsius=95)
    box.apply()
    assert locks(box) == [min(2100, heats), heats]
    now = RecordedClock.now
    monkeypatch.setattr(RecordedClock, "now", lambda self: now(self) + 61)
    change_card(box, celsius=50)
    box.apply()
    assert locks(box) == [2100, 0]


def test_heat_in_a_pause_is_reported_as_it_is(box):
    box.edit("2400 MHz", "1200 MHz")
    box.apply()
    box.run("pause", "1h")
    change_card(box, celsius=95)
    changes = box.json("apply")["changes"]
    assert [c["old"] for c in changes if c["setting"] == "max_clock"] == ["2100 MHz", "none"]
    assert [card["in_place"] for card in box.json("status")["gpus"]] == [True, True]


@pytest.mark.parametrize("words", [("revert",), ("pause", "1h", "--release", "gpus")])
@pytest.mark.parametrize("has_ledger", [True, False])
def test_each_way_back_resets_it(box, words, has_ledger):
    box.put({"/sys/power/suspend_stats/success": 1} | ({} if has_ledger else {LEDGER_PATH: None}))
    box.run(*words)
    assert (locks(box), box.gpus()) == ([0, 0], [(600, False)] * 2)
    box.run("resume")
    assert locks(box) == [2100, 0]


@pytest.mark.parametrize(
    ("gpus", "code", "phrase"),
    [
        ("{0: {max_clock: 4 GHz}}", 2, "write 180 MHz to 3090 MHz"),
        ("{0: {max_clock: 100 MHz}}", 2, "write 180 MHz to 3090 MHz"),
        ("{0: {max_clock: 2100}}", 2, "such as 2100 MHz"),
        ("{0: {max_clock: 2100 MHz, persistence: false}}", 2, "without persistence"),
        ("{0: {max_clock: 2100 MHz}, amd: {max_clock: 2 GHz}}", 2, "does not support max_clock"),
    ],
)
def test_what_no_card_can_take_is_named_and_changes_nothing(box, gpus, code, phrase):
    box.put(radeon())
    box.config(f"gpus: {gpus}")
    assert phrase in "\n".join(box.apply(code=code))
    assert locks(box) == [2100, 0]
