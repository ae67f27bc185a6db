"""`power_limit: none`, and the layers that profiles put over the file's `gpus`."""

import pytest

from hosttune.config.load import parse_config
from hosttune.config.model import GpuKey
from hosttune.engine.apply import apply
from hosttune.engine.survey import Request
from hosttune.errors import Refused
from hosttune.kinds import GPUS, load
from hosttune.machine.sysfs import read_topology
from hosttune.sweep.targets import CardLimit, Setting
from hosttune.views import Loss

ON, OFF = True, False
FREE = (600, False)


def section(text, line):
    data = ("version: 1" + "\n" * (line - 1) + f"gpus: {text}\n").encode()
    return parse_config(data, "hosttune.yaml").sections[GPUS]


def layered(base, *patches):
    """The file's section is on line 2, and the patches follow on a line each."""
    value = base and section(base, 2)
    for line, (text, is_on) in enumerate(patches, 3):
        value = load(GPUS).overlay_section(value, section(text, line), is_on)
    return value


def apply_layers(box, value, edit=lambda config: config):
    def adjust(config):
        return edit(config._replace(sections={GPUS: value}))

    request = Request(str(box.config_path), frozenset({GPUS}), adjust=adjust)
    return apply(box.machine(), request, lambda *_: None)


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
    assert not apply_layers(box, layered(base, *patches)).errors
    assert box.gpus() == cards


def test_a_switch_keeps_persistence_while_any_limit_needs_it(box):
    for is_on, changed in [(ON, 4), (OFF, 3), (ON, 3)]:
        value = layered("{0: {power_limit: 500 W}}", ("{all: {power_limit: min}}", is_on))
        assert len(apply_layers(box, value).lines) == changed
        assert box.gpus() == ([(400, True)] * 2 if is_on else [(500, True), FREE])


@pytest.mark.parametrize("is_on", [ON, OFF])
def test_every_layer_is_checked_at_its_own_line(box, is_on):
    last = ("{all: {power_limit: min}}", ON)
    value = layered("{0: {power_limit: 100 W}}", ("{1: {power_limit: 900 W}}", is_on), last)
    with pytest.raises(Refused) as refusal:
        apply_layers(box, value)
    assert [(p.place.line, p.what) for p in refusal.value.problems] == [
        (2, "100 W is outside the range of GPU 0"),
        (3, "900 W is outside the range of GPU 1"),
    ]
    (error,) = apply_layers(box, layered(None, ("{7: {power_limit: min}}", is_on))).errors
    assert error.startswith("hosttune.yaml:3:") and "not there" in error


def test_a_profile_cannot_limit_a_card_that_must_not_persist(box):
    config = parse_config(box.config_path.read_bytes(), "hosttune.yaml")
    value = layered("{0: {persistence: false}}", ("{all: {power_limit: min}}", OFF))
    (problem,) = load(GPUS).conflicts(config._replace(sections={GPUS: value}))
    assert problem.place.line == 2 and "the limit on line 3" in problem.fix


def test_a_sweeps_step_beats_a_profile_that_is_laid_over_it(box):
    target = CardLimit(box.machine(), GpuKey("index", "0"))

    def edit(config):
        stepped = target.edit(config, Setting("550 W", 550_000))
        patch = section("{0: {power_limit: min}, 1: {power_limit: min}}", 3)
        value = load(GPUS).overlay_section(stepped.sections[GPUS], patch, ON)
        return stepped._replace(sections={GPUS: value})

    apply_layers(box, layered("{0: {power_limit: 500 W}}"), edit)
    assert box.gpus() == [(550, True), (400, True)]


def test_a_lost_ledger_held_the_limit_of_a_profile_that_is_off_now(box):
    apply_layers(box, layered(None, ("{0: {power_limit: 450 W}}", ON)))
    machine = box.machine()
    machine.gpus.write({1: [("power_limit", 500_000)]})  # somebody else's
    config = parse_config(box.config_path.read_bytes(), "hosttune.yaml")
    config = config._replace(sections={GPUS: layered(None, ("{all: {power_limit: 450 W}}", OFF))})
    loss = Loss(machine, read_topology(machine.files), config, {}, False, True)
    assert {"/".join(key) for key in load(GPUS).recover(loss).entries} == {*box.ledger()["entries"]}
