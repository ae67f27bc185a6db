"""A release lifts. A revert goes back to what hosttune found."""

from dataclasses import replace

import pytest

from hosttune.machine.ports import LEDGER_PATH
from tests.fast.box import PEAK

EVERY = "0-31"


def tuning(box):
    return box.policies(), box.runs_on("sglang"), box.runs_on("prod-db-1"), box.gpus()


@pytest.fixture
def tuned(box):
    """Tuned by hand, and then taken over by hosttune."""
    box.set_policies("1,9", "scaling_max_freq", 3_000_000)
    box.start("sglang", cpus="8-9")
    box.update("prod-db-1", "10")
    box.replace(gpus=[replace(card, power_limit=450_000) for card in box.recording().gpus])
    box.found = tuning(box)
    box.log = box.apply()
    assert tuning(box) != box.found
    return box


def test_a_revert_puts_back_caps_pins_and_power_limits(tuned):
    assert "cpus 1: max_frequency 3 GHz -> uncapped (lane protected, config)" in tuned.log
    tuned.run("revert")
    assert tuning(tuned) == tuned.found
    tuned.run("resume")
    tuned.run("revert")
    assert tuning(tuned) == tuned.found


@pytest.mark.parametrize("by_edit", [False, True], ids=["a pause", "an edit"])
def test_a_release_lifts_and_a_later_revert_still_knows_what_was_found(tuned, by_edit):
    if by_edit:
        tuned.config("lanes: {all: {cores: rest}}")
        tuned.apply()
    else:
        tuned.run("pause", "1h", "--release", "frequency,containers,gpus")
    assert tuning(tuned) == ({PEAK: EVERY}, EVERY, EVERY, [(600, False)] * 2)
    tuned.run("revert")
    assert tuning(tuned) == tuned.found


def test_a_revert_leaves_what_someone_has_set_since_a_release(tuned):
    tuned.run("pause", "1h", "--release", "frequency,containers")
    tuned.set_policies("1", "scaling_max_freq", 2_000_000)
    tuned.update("sglang", "12")
    tuned.run("revert")
    assert tuned.policies() == {PEAK: "0,2-8,10-31", 2_000_000: "1", 3_000_000: "9"}
    assert tuned.runs_on("sglang") == "12"


@pytest.mark.parametrize(
    ("pin", "afterwards"),
    [("0-3,16-19", "8-9"), ("5", "5"), ("", EVERY)],
    ids=["with a copy of hosttune's pin", "with its own", "with none"],
)
def test_a_container_that_was_recreated_during_a_pause(tuned, pin, afterwards):
    tuned.run("pause", "1h")
    tuned.start("sglang", cpus=pin)
    tuned.run("revert")
    assert tuned.runs_on("sglang") == afterwards


def test_without_a_ledger_a_revert_lifts_and_says_so(tuned):
    tuned.put({LEDGER_PATH: None})
    assert "are lifted" in tuned.run("revert").stderr
    assert tuning(tuned) == ({PEAK: EVERY}, EVERY, EVERY, [(600, False)] * 2)


def test_only_resume_or_a_reboot_ends_a_revert(tuned):
    applied = tuning(tuned)
    tuned.run("revert")
    tuned.run("pause", "2h", "--release", "gpus")
    tuned.apply()
    assert tuning(tuned) == tuned.found
    tuned.run("resume")
    assert tuning(tuned) == applied
