"""The early unit's own command, on a recording of a host that has just been switched on."""

import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace

import pytest

from hosttune.machine.sysfs import CPUFREQ
from tests.fast.box import PEAK, ROOT, SHIPPED, Box
from tests.fast.machine.test_children import ANSWERED, reads

LINES = (ROOT / "systemd/hosttune-early.service").read_text().splitlines()
LANE, OPEN, ALL = "0-3,16-19", "4-15,20-31", "0-31"


def directives(name):
    return [line.removeprefix(f"{name}=") for line in LINES if line.startswith(f"{name}=")]


@pytest.fixture
def box(tmp_path):
    """The config was applied in the last boot. Docker has not started yet."""
    box = Box(tmp_path, config=SHIPPED)
    box.edit("cores: 0-3", "units: [nginx.service]\n    cores: 0-3")
    fresh = box.recording()
    box.apply()
    stored = {path: text for path, text in box.recording().files.items() if "/var/lib/" in path}
    box.save(replace(fresh, files=fresh.files | stored, containers=None))
    box.new_boot()
    return box


def boot(box):
    """The exit code, and what the pass told systemd."""
    [command] = directives("ExecStart")
    words = [*command.split()[1:], "-c", box.config_path, "--machine", box.path]
    variables = dict(each.split("=") for each in directives("Environment"))
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(f"{folder}/notify")
        systemd.setblocking(False)
        environment = os.environ | variables | {"NOTIFY_SOCKET": f"{folder}/notify"}
        program = [sys.executable, "-m", "hosttune", *words]
        code = subprocess.run(program, env=environment, cwd=ROOT).returncode
        try:
            return code, systemd.recv(99).decode()
        except BlockingIOError:
            return code, ""


def test_limits_and_pins_are_set_without_docker(box):
    assert boot(box) == (0, "READY=1")
    assert box.policies() == {PEAK: LANE, 4_500_000: OPEN}
    assert (box.runs_on("nginx.service"), box.gpus()) == (LANE, [(400, True)] * 2)
    assert str(box.unit("hosttune-ci.slice").cpus) == OPEN


def test_late_drivers_cost_no_pin_and_fail_no_unit(box):
    box.put({path: None for path in box.recording().files if path.startswith(CPUFREQ)})
    box.replace(gpus=None)
    assert boot(box) == (int(*directives("SuccessExitStatus")), "READY=1")
    assert box.runs_on("nginx.service") == LANE


@pytest.mark.parametrize(("right", "wrong"), [("max_frequency", "max_freq"), ("400 W", "40 W")])
def test_a_refused_config_sets_nothing(box, right, wrong):
    box.edit(right, wrong)
    before = box.settings()
    assert boot(box) == (2, "")
    assert box.settings() == before


def test_the_wait_for_a_card_can_be_chosen(tmp_path, monkeypatch):
    monkeypatch.setenv("HOSTTUNE_GPU_SECONDS", "1")
    assert reads(tmp_path, "card 0", count=1) == [["it hangs (no answer within 1 s)", ANSWERED]]


@pytest.mark.parametrize("text", ["0", "1.5", "soon", "9" * 5000], ids=range(4))
def test_a_wait_that_is_no_number_of_seconds_is_named(tmp_path, monkeypatch, text):
    monkeypatch.setenv("HOSTTUNE_GPU_SECONDS", text)
    [error] = reads(tmp_path, count=1)
    assert error.startswith("HOSTTUNE_GPU_SECONDS is ")
