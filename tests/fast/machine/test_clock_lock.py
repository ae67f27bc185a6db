"""A card's core clocks and their lock, through NVML's stand-in and on a recording."""

from dataclasses import replace

import pytest

from hosttune.machine.live.nvml import Nvml
from hosttune.machine.ports import MAX_CLOCK
from tests.fast.machine.test_children import PYNVML


@pytest.fixture
def live(tmp_path, monkeypatch):
    (tmp_path / "pynvml.py").write_text(PYNVML)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FOLDER", str(tmp_path))
    monkeypatch.setenv("FAULT", "")
    return Nvml(is_writer=lambda: False)


def clocks(card):
    return card.clock, card.lowest_clock, card.highest_clock, card.clock_lock


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("", (2_400_000, 180_000, 3_090_000, 0)),
        ("no list", (2_400_000, 0, 3_090_000, 0)),
        ("clocks", (0, 0, 0, 0)),
    ],
)
def test_a_card_reads_well_whatever_it_says_of_its_clocks(live, monkeypatch, fault, expected):
    monkeypatch.setenv("FAULT", fault)
    (card,) = live.read([0])
    assert clocks(card) == expected
    assert (card.power_limit, card.error, card.unsupported) == (400_000, "", ())


def test_the_lock_reaches_down_to_the_lowest_clock_and_0_resets_it(live, tmp_path):
    assert live.write({1: [(MAX_CLOCK, 2_100_000), (MAX_CLOCK, 0)]}) == {}
    assert (tmp_path / "calls").read_text().splitlines() == ["lock 1 180 2100", "reset 1"]


def test_a_recorded_lock_only_lowers_the_clock_and_is_stored(box):
    idle, other = box.recording().gpus
    box.replace(gpus=[idle, replace(other, clock=2_800_000)])
    machine = box.machine()
    assert machine.gpus.write({n: [(MAX_CLOCK, 2_100_000)] for n in (0, 1)}) == {}
    box.save(machine.recording())
    gpus = box.machine().gpus
    assert [*map(clocks, gpus.read())] == [
        (180_000, 180_000, 3_090_000, 2_100_000),
        (2_100_000, 180_000, 3_090_000, 2_100_000),
    ]
    assert gpus.write({1: [(MAX_CLOCK, 0)]}) == {}
    assert [card.clock_lock for card in gpus.read()] == [2_100_000, 0]


@pytest.mark.parametrize("ceiling", [179_000, 3_091_000])
def test_a_recorded_card_refuses_a_ceiling_outside_its_range(box, ceiling):
    gpus = box.machine().gpus
    assert "Invalid Argument" in gpus.write({0: [(MAX_CLOCK, ceiling)]})[0]
    assert gpus.read() == box.recording().gpus


def test_a_card_recorded_without_its_clocks_takes_any_ceiling(box):
    box.replace(gpus=[replace(box.recording().gpus[0], lowest_clock=0, highest_clock=0)])
    gpus = box.machine().gpus
    assert gpus.write({0: [(MAX_CLOCK, 2_100_000)]}) == {}
    assert gpus.read()[0].clock_lock == 2_100_000
