"""What hosttune stores opens in every later release, and no damage to it gives a traceback."""

import json
import random

import pytest

from hosttune.ledger import Ledger
from hosttune.machine.ports import LEDGER_PATH
from hosttune.passes.pause import OPERATOR_PATH
from tests.fast import machines
from tests.fast.box import FAST, Box, cli

FORMATS = FAST / "formats"
LEDGER = (FORMATS / "ledger-1.json").read_text()

# As JSON text, since Python would not write most of them.
ODD_VALUES = [
    *("1" + "0" * 400, "9" * 5000, "Infinity", "-Infinity", "NaN", "1e400", "-1", "0", "1e15"),
    *("999999999999999", "-999999999999999", "70000", "0.5", "true", "null", "[]", "{}", "[[1]]"),
    *('""', '"x"', '"\\u0000"', '"\\ud800"', '"-1"', '"0-65535"', '"70000"', '"../.."', '"²"'),
    *(f'"{text}"' for text in ("9" * 5000, "9" * 400, "9" * 19, "a/" * 50_000, "a-" * 50_000)),
    "[" * 100_000,
]
ODD_KEYS = [value for value in ODD_VALUES if value.startswith('"')]


def first_release(folder):
    """The machine on which the samples of the ledger and the pause were made, as it then was."""
    recording = machines.machine(2, 1, gpu_nodes=[0], units=["build.service"])
    box = Box(folder, recording, (FORMATS / "config-1.yaml").read_text())
    box.start("job")
    box.apply()
    box.put({LEDGER_PATH: LEDGER})
    return box


def test_the_first_ledger_opens_whole_and_releases_everything(tmp_path):
    before, after = json.loads(LEDGER), json.loads(Ledger.parse(LEDGER.encode()).dump())
    cap = before["lanes"]["ci"].pop("max_frequency")
    assert after["figures"] == {"frequency": {"lane_max_frequency_hertz": {"ci": cap * 1000}}}
    before["lanes"]["ci"]["keys"] = ["max_frequency"]
    assert {section: after[section] for section in before} == before
    box = first_release(tmp_path)
    box.config_path.unlink()
    box.run("revert")
    assert (box.policies(), box.runs_on("job")) == ({5_000_000: "0-1"}, "0-1")
    assert (box.runs_on("build.service"), box.gpus()) == ("0-1", [(600, False)])


def test_the_second_revision_of_the_ledger_opens_whole_and_knows_what_was_found(tmp_path):
    """Heat had lowered a cap in a pause. The service was found on CPU 0, and has been released."""
    text = (FORMATS / "ledger-1-revision-2.json").read_text()
    before, after = json.loads(text), json.loads(Ledger.parse(text.encode()).dump())
    assert {section: after[section] for section in before} == before
    box = Box(tmp_path, machines.machine(2, 1, gpu_nodes=[0], units=["build.service"]))
    box.set_policies("1", "scaling_max_freq", 3_000_000)
    box.put({LEDGER_PATH: text})
    box.config_path.unlink()
    box.run("revert")
    assert (box.policies(), box.runs_on("build.service")) == ({5_000_000: "0-1"}, "0")


def test_the_first_pause_files_still_hold(tmp_path):
    box = first_release(tmp_path)
    document = json.loads((FORMATS / "pause-1.json").read_text())
    machine = box.machine()
    machine.clock.now = lambda: document["pause"]["until"] - 60
    machine.files.put(OPERATOR_PATH, json.dumps(document))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hosttune.cli.apply.open_machine", lambda _: machine)
        assert "(60 s from now)" in box.apply()[0]
    box.put({OPERATOR_PATH: (FORMATS / "pause-1-revert.json").read_text()})
    assert "reverted" in box.apply()[-1]
    assert box.policies() == {5_000_000: "0-1"}


def test_what_a_later_release_adds_discards_nothing(tmp_path):
    box, document = first_release(tmp_path), json.loads(LEDGER)
    for record in (document, document["header"], *document["cores"], *document["entries"].values()):
        record["later"] = {"a": [1]}
    box.put({LEDGER_PATH: json.dumps(document)})
    box.config_path.unlink()
    assert "damaged" not in box.run("revert").stderr
    assert (box.policies(), box.runs_on("job")) == ({5_000_000: "0-1"}, "0-1")


def test_one_damaged_entry_costs_only_itself(tmp_path):
    box, document = first_release(tmp_path), json.loads(LEDGER)
    document["entries"]["units/cpus/build.service"]["undone"] = "many"
    box.put({LEDGER_PATH: json.dumps(document)})
    box.config("lanes: {other: {cores: rest}}")
    assert "undone must be a number" in box.run("revert").stderr
    assert (box.policies(), box.runs_on("job")) == ({5_000_000: "0-1"}, "0-1")


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*path, key))


def damaged(text, chance):
    """With one value, or one key, replaced by an odd one."""
    document = {"": json.loads(text)}
    *path, last = chance.choice([*places(document)][1:])
    parent = document
    for step in path:
        parent = parent[step]
    if path and isinstance(parent, dict) and chance.random() < 0.2:
        parent["\0odd"], odd = parent.pop(last), chance.choice(ODD_KEYS)
    else:
        parent[last], odd = "\0odd", chance.choice(ODD_VALUES)
    return json.dumps(document[""]).replace('"\\u0000odd"', odd)


def survives(*words):
    result = cli(*words)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.exit_code in (0, 1, 2, 3)
    assert max(map(len, result.stderr.splitlines()), default=0) < 20_000


ROUNDS = 150


@pytest.mark.parametrize("stored", ["ledger", "pause", "recording"])
def test_no_damage_gives_a_traceback(tmp_path, stored):
    box, chance = first_release(tmp_path), random.Random(1)
    pause = '{"version": 1, "pause": {"command": "pause", "until": 4e9, "released": ["gpus"], '
    pause += '"skipped": [], "pid": 0, "booted_at": 1.0}}'
    sound = box.path.read_text()
    for _ in range(ROUNDS):
        box.path.write_text(damaged(sound, chance) if stored == "recording" else sound)
        if stored != "recording":
            path, text = (LEDGER_PATH, LEDGER) if stored == "ledger" else (OPERATOR_PATH, pause)
            box.put({path: damaged(text, chance)})
        for command in (chance.choice(["status", "doctor", "check"]), "apply", "revert"):
            survives(command, "-c", box.config_path, "--machine", box.path)


def test_no_damage_to_a_sweep_gives_a_traceback(tmp_path):
    sound, chance, path = (FORMATS / "sweep-1.json").read_text(), random.Random(1), tmp_path / "s"
    for _ in range(2 * ROUNDS):
        path.write_text(damaged(sound, chance))
        survives("sweep", "compare", path, "--format", chance.choice(["text", "json", "markdown"]))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (
            {"containers": [{"name": "a"}, {"name": "a", "image": "b"}]},
            "two containers have the name",
        ),
        ({"containers": [{"name": "a", "id": "1"}, {"name": "b", "id": "1"}]}, "have the id"),
        ({"gpus": [{"uuid": "GPU-1"}] * 2}, "two GPUs"),
        ({"gpus": [[]] * 1_000_001}, "arrays and objects"),
        ({"gpus": [0] * 4_000_002}, "values"),
        ({"units": {"a-" * 100 + "a.slice": {}}}, "folders"),
        ({"files": {"/a" * 50_000: ""}}, "1,024 characters"),
        ({"files": {"/sys/devices/system/cpu/present": "0-65535"}}, "goes past 8191"),
    ],
    ids=range(8),
)
def test_a_recording_of_no_possible_machine_is_refused(box, change, says):
    document = json.loads(box.path.read_text())
    files = document["files"] | change.get("files", {})
    box.path.write_text(json.dumps(document | change | {"files": files}))
    assert says in box.apply(code=2)[0]


def test_saving_touches_no_other_file(box):
    neighbour = box.path.with_name("box.json.new")
    neighbour.write_text("mine")
    box.apply()
    assert neighbour.read_text() == "mine"
    assert len([*box.path.parent.iterdir()]) == 3
