"""`hosttune status`: the map, the rows under it, the JSON and the exit code."""

import re
from dataclasses import replace

import pytest

from hosttune.errors import Incomplete
from hosttune.machine.ports import Unit
from hosttune.machine.recorded.devices import RecordedUnits
from hosttune.machine.sysfs import CPU
from tests.fast.box import CAPTURE_NAMES, PEAK, ROOT, Box, cli
from tests.fast.machines import machine
from tests.status_picture import picture, workstation_status

TWO_LANES = "lanes: {front: {cores: {count: 1}}, back: {cores: rest}}"


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


def shown(box, code=0):
    """The page as one line, with single spaces."""
    before = box.path.read_bytes()
    page = box.run("status", code=code).stdout
    assert box.path.read_bytes() == before
    assert max(map(len, page.splitlines())) <= 80
    return " ".join(page.split())


def letters(page):
    """The map's cells, from a numbered map or a dense one."""
    rows = [
        row for row in page.split("\n\n")[1].splitlines() if not re.match("socket|  [^L n]", row)
    ]
    text = re.sub(r"L3 \d+( eff)?|no L3|\d[\d,.-]*", "", " ".join(rows))
    return "".join(text.split())


def test_the_workstation_once_applied(box):
    box.apply()
    page = shown(box)
    for part in (
        "L3 0 0 P 1 P 2 P 3 P 4 c 5 c 6 c 7 c L3 1 8 c",
        "P protected cores 0-3 (CPUs 0-3,16-19) cap none; peak 5.76 GHz",
        "in place prod-api-1, prod-db-1, sglang C ci",
        "cap 4.5 GHz shared strangers may run here too",
        "in place buildx_buildkit_ci0, forgejo-runner in no lane node-exporter",
        "GPU 1 GeForce RTX 5090, 400 W (range 400-600 W), persistent",
        "config the host matches it",
        "last drift none",
    ):
        assert part in page


def test_drift_is_drawn_from_the_kernel_and_exits_0(box):
    box.apply()
    box.set_policies("4,20", "scaling_max_freq", PEAK)
    box.set_policies("0,16", "scaling_max_freq", 3_000_000)
    box.update("forgejo-runner", "0-7")
    first, second = box.recording().gpus
    box.replace(gpus=[replace(first, power_limit=600_000), second])
    page = shown(box)
    for part in (
        "0 p 1 P 2 P 3 P 4 C 5 c",
        "differs CPUs 0,16 are limited to 3 GHz",
        "differs CPUs 4,20 are uncapped",
        "out of place forgejo-runner: on CPUs 0-7",
        "600 W (range 400-600 W), persistent, should be 400 W",
        "config 4 differences",
    ):
        assert part in page
    box.apply()
    assert re.search(r"last drift \d+ s ago: gpu 0: power_limit 600 W -> 400 W", shown(box))


def test_json(box):
    box.apply()
    box.update("forgejo-runner", "0-7")
    status = box.json("status")
    assert (status["version"], status["config_hash"]) == (
        1,
        box.json("check", code=1)["config_hash"],
    )
    assert status["cores"][8] == {
        "core": 8,
        "cpus": "8,24",
        "online": True,
        "isolated": False,
        "socket": 0,
        "node": 0,
        "l3": 1,
        "kind": "performance",
        "lanes": ["ci"],
        "limit_khz": 4_500_000,
    }
    assert [(t["name"], t["cpus"], t["state"]) for t in status["lanes"][1]["tenants"]] == [
        ("buildx_buildkit_ci0", "4-15,20-31", "in place"),
        ("forgejo-runner", "0-7", "out of place"),
    ]
    assert status["unassigned"] == ["node-exporter"]
    assert [(g["power_limit_mw"], g["in_place"]) for g in status["gpus"]] == [(400_000, True)] * 2
    manual = (ROOT / "docs/commands.md").read_text()
    lane = status["lanes"][1]
    for record in (status, status["cores"][0], lane, lane["tenants"][0], status["gpus"][0]):
        assert [field for field in record if f"`{field}`" not in manual] == []


@pytest.mark.parametrize("name", CAPTURE_NAMES)
def test_every_core_of_a_capture_is_drawn_and_nothing_alarms(capture, name):
    box = capture(name)
    box.config(TWO_LANES)
    page = box.run("status").stdout
    cores, isolated = int(page.split()[0]), 4 * (name == "xeon-2s-cpuless-nodes")
    assert sorted(letters(page)) == sorted("F" + "B" * (cores - isolated - 1) + "~" * isolated)
    assert max(map(len, page.splitlines())) <= 80
    assert not re.search("error|note|Docker|GPU", page)


@pytest.mark.parametrize(
    ("cores", "threads", "l3_cores"), [(2, 2, 2), (64, 2, 4), (256, 2, 8), (512, 1, 256)]
)
def test_the_map_fits_a_screen_from_4_to_512_cpus(tmp_path, cores, threads, l3_cores):
    box = Box(tmp_path, machine(cores, threads, sockets=2, l3_cores=l3_cores))
    box.config(TWO_LANES)
    page = box.run("status").stdout
    assert letters(page) == "F" + "B" * (cores - 1)
    assert max(map(len, page.splitlines())) <= 80
    assert len(page.split("\n\n")[1].splitlines()) <= 20


def test_cores_in_no_lane_split_isolated_and_offline(tmp_path):
    box = Box(tmp_path, machine(6, adjacent=True))
    box.config("lanes: {ci: {cpus: 0-2}, cache: {cores: [5]}}")
    box.apply()
    box.put({f"{CPU}/isolated": "6-7", f"{CPU}/online": "0-7,10-11"})
    assert "0 C 1 + 2 . 3 ~ 4 - 5 E . in no lane ~ isolated + threads split - offline" in shown(box)


def test_containers_and_gpus_show_where_the_config_names_none(box):
    box.config(TWO_LANES)
    box.start("exited", running=False)
    page = shown(box)
    assert "in no lane buildx_buildkit_ci0, forgejo-runner, node-exporter, prod-api-1" in page
    assert "GPU 0 GeForce RTX 5090, 600 W" in page
    assert "exited" not in page
    box.replace(containers=None, gpus=None)
    assert "note containers are not shown: Docker is not running" in shown(box)


def test_the_rest_is_shown_when_a_part_that_is_needed_cannot_be_read(box):
    box.apply()
    cgroups = box.recording().with_cgroups()
    first, second = box.recording().gpus
    gone = box.container("prod-db-1").id
    box.replace(
        containers=None,
        files={path: text for path, text in cgroups.items() if gone not in path},
        gpus=[replace(first, error="the GPU is lost"), second],
    )
    page = shown(box, code=3)
    assert "in place prod-api-1, sglang unknown prod-db-1" in page
    assert "GPU 0 cannot be read: the GPU is lost GPU 1 GeForce RTX 5090, 400 W" in page
    assert "error containers: Docker is not running" in page
    assert "matches" not in page
    assert box.json("status", code=3)["unassigned"] is None


def test_the_map_is_drawn_when_no_lane_can_be_placed(box):
    box.config("lanes: {a: {cores: {near_gpu: 7}}}")
    page = shown(box, code=3)
    assert "0 . 1 ." in page
    assert "GPU 7 is not there" in page


def test_a_bad_config_is_refused(box):
    box.edit("max_frequency", "max_frequncy")
    assert box.run("status", code=2).stdout == ""


def test_a_pause_is_shown(box):
    box.run("pause", "30m")
    assert re.search(r"paused until .* \(30 min from now\)", shown(box))


@pytest.mark.parametrize(
    ("timer", "service", "expected"),
    [
        (Unit(next_run="Mon 09:32"), "inactive", "timer next run Mon 09:32"),
        (Unit(), "activating", "timer a pass is running now"),
        (Unit(), "active", "timer active, but it has no next run"),
        (Unit(active_state="inactive"), "inactive", "timer stopped"),
        (Unit(load_state="not-found"), "inactive", "timer not installed"),
    ],
)
def test_the_timer(box, timer, service, expected):
    box.replace(units={"hosttune.timer": timer, "hosttune.service": Unit(active_state=service)})
    assert expected in shown(box)


def test_a_silent_systemd_is_a_note_where_the_config_has_no_lane(box, monkeypatch):
    def silent(self, names):
        if names:
            raise Incomplete("systemctl did not answer")
        return {}

    monkeypatch.setattr(RecordedUnits, "show", silent)
    box.config("gpus: {all: {persistence: true}}")
    assert "note the timer cannot be read: systemctl did not answer" in shown(box)


def test_names_are_never_markup_or_escapes(box):
    box.start("[bold red]x[/] :smile:")
    box.start("y\x1b[2J\nz")
    page = shown(box)
    assert "[bold red]x[/] :smile:" in page
    assert r"y\x1b[2J\nz" in page


def test_many_tenants_are_counted(box):
    for number in range(14):
        box.start(f"FORGEJO-ACTIONS-TASK-{number}")
    assert "and 4 more: on CPUs 0-31" in shown(box)


def test_colour_only_on_a_terminal_and_never_with_no_color(box):
    def has_escapes(**variables):
        words = ("status", "-c", box.config_path, "--machine", box.path)
        return "\x1b[" in cli(*words, env={"TERM": "xterm-256color", **variables}).stdout

    assert has_escapes(FORCE_COLOR="1")
    assert not has_escapes(FORCE_COLOR="1", NO_COLOR="1")
    assert not has_escapes()


def test_the_picture_in_the_docs_is_current_and_fetches_nothing():
    saved = (ROOT / "docs/status.svg").read_text()
    assert saved == picture(workstation_status()), "run `make docs/status.svg`"
    assert re.findall(r"https?://[^\"']+", saved) == ["http://www.w3.org/2000/svg"]
