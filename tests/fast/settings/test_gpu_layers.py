"""`power_limit: none`, and the layers that profiles put over the file's `gpus`."""

import pytest

from hosttune.advice.sweep.targets import CardLimit, Setting
from hosttune.config.model import GpuKey
from hosttune.machine.ports import LEDGER_PATH
from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from hosttune.policy.steps import Trial

ON, OFF = True, False
FREE = (600, False)


def layer(box, base, *patches):
    """The file's section is on line 2, and the profiles follow from line 4, on a line each."""
    always = "when: {days: Mon-Sun}, "
    profiles = (
        f"  p{n}: {{{always if on else ''}gpus: {text}}}" for n, (text, on) in enumerate(patches)
    )
    box.config("\n".join([f"gpus: {base}" if base else "", "profiles:", *profiles, ""]))


def test_none_spares_a_card_and_releases_it(box):
    box.config("gpus: {all: {power_limit: 450 W}}")
    box.apply()
    box.config("gpus: {all: {power_limit: 450 W}, 1: {power_limit: None}}")
    assert sorted(box.apply()) == [
        "gpu 1: persistence on -> off (config)",
        "gpu 1: power_limit 450 W -> 600 W (config)",
    ]
    assert box.gpus() == [(450, True), FREE] and len(box.ledger()["entries"]) == 2
    box.config("gpus: {all: {power_limit: 450 W}, 1: {power_limit: none, persistence: false}}")
    assert box.apply() == []


@pytest.mark.parametrize(
    ("base", "patches", "cards"),
    [
        (None, [("{1: {power_limit: min}}", ON)], [FREE, (400, True)]),
        (None, [("{all: {power_limit: min}}", OFF)], [FREE, FREE]),
        ("{0: {power_limit: 500 W}}", [("{all: {power_limit: min}}", ON)], [(400, True)] * 2),
        ("{0: {power_limit: 500 W}}", [("{0: {power_limit: min}}", OFF)], [(500, True), FREE]),
        ("{0: {power_limit: 500 W}}", [("{all: {power_limit: none}}", ON)], [FREE, FREE]),
        (
            "{all: {power_limit: 500 W}, 1: {persistence: true}}",
            [("{all: {power_limit: none}}", ON)],
            [FREE, (600, True)],
        ),
        (
            "{all: {power_limit: 500 W}}",
            [
                ("{0: {power_limit: 410 W}, 1: {power_limit: 420 W}}", ON),
                ("{'03:00.0': {power_limit: 430 W}, all: {power_limit: 440 W}}", ON),
                ("{all: {power_limit: none}}", OFF),
            ],
            [(440, True), (430, True)],
        ),
    ],
)
def test_the_last_layer_that_is_on_wins(box, base, patches, cards):
    layer(box, base, *patches)
    box.apply()
    assert box.gpus() == cards


def test_a_switch_keeps_persistence_while_any_limit_needs_it(box):
    layer(box, "{0: {power_limit: 500 W}}", ("{all: {power_limit: min}}", OFF))
    for action, changed in [("on", 4), ("off", 3), ("on", 3)]:
        assert len(box.json("profile", action, "p0")["changes"]) == changed
        assert box.gpus() == ([(400, True)] * 2 if action == "on" else [(500, True), FREE])


@pytest.mark.parametrize("is_on", [ON, OFF])
def test_every_layer_is_checked_at_its_own_line(box, is_on):
    last = ("{all: {power_limit: min}}", ON)
    layer(box, "{0: {power_limit: 100 W}}", ("{1: {power_limit: 900 W}}", is_on), last)
    first, second = box.apply(code=2)
    assert "yaml:2:" in first and "100 W is outside the range of GPU 0" in first
    assert "yaml:4:" in second and "900 W is outside the range of GPU 1" in second
    layer(box, None, ("{7: {power_limit: min}}", is_on))
    (error,) = box.json("apply", code=3)["failures"]
    assert "yaml:4:" in error and "not there" in error


def test_a_profile_cannot_limit_a_card_that_must_not_persist(box):
    layer(box, "{0: {persistence: false}}", ("{all: {power_limit: min}}", OFF))
    (refusal,) = box.apply(code=2)
    assert "yaml:2:" in refusal and "the limit on line 4" in refusal


def test_a_sweeps_step_beats_a_profile(box):
    layer(box, "{0: {power_limit: 500 W}}", ("{0: {power_limit: min}, 1: {power_limit: min}}", ON))
    patch = CardLimit(box.machine(), GpuKey("index", "0")).patch(Setting("550 W", 550_000))
    request = Request(str(box.config_path), trial=Trial("550 W", patch, ["p0"]))
    apply(box.machine(), request, lambda *_: None)
    assert box.gpus() == [(550, True), (400, True)]


def test_a_lost_ledger_held_the_limit_of_a_profile_that_is_off_now(box):
    layer(box, None, ("{0: {power_limit: 450 W}}", ON))
    box.apply()
    machine = box.machine()
    machine.gpus.write({1: [("persistence", 1), ("power_limit", 500_000)]})  # somebody else's
    box.save(machine.recording())
    layer(box, None, ("{all: {power_limit: 450 W}}", OFF))
    box.put({LEDGER_PATH: None})
    box.run("revert")
    assert box.gpus() == [FREE, (500, True)]
