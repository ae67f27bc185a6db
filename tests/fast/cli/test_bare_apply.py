"""`hosttune apply` with no option, as the timer runs it."""

import os
import subprocess
import sys

import pytest

from tests.fast.box import ROOT

# The real entry point, with a recording in the live machine's place.
PROGRAM = """
import os, sys
import hosttune.machine.live
from hosttune.__main__ import main
from hosttune.machine.recorded import RecordedMachine
from hosttune.machine.recorded.format import load_recording
from tests.fast.guard import keep_off_the_host

sys.addaudithook(keep_off_the_host)
machine = RecordedMachine(load_recording(os.environ["RECORDING"]))
hosttune.machine.live.LiveMachine = lambda: machine
main()
"""


def run(box, **more):
    variables = {"HOSTTUNE_CONFIG": str(box.config_path), "RECORDING": str(box.path)}
    program = [sys.executable, "-c", PROGRAM, "apply"]
    environment = os.environ | variables
    return subprocess.run(
        program, capture_output=True, text=True, env=environment, cwd=ROOT, **more
    )


@pytest.mark.parametrize(
    ("prepare", "code", "logged"),
    [
        (lambda box: None, 0, "(lane ci, config)"),
        (lambda box: box.run("revert"), 0, "paused: reverted"),
        (lambda box: box.edit("400 W", "400"), 2, "hosttune.yaml:15:18"),
        (lambda box: box.replace(containers=None), 3, "Docker is not running"),
    ],
    ids=["changes", "paused", "refused", "incomplete"],
)
def test_it_logs_and_exits(box, prepare, code, logged):
    prepare(box)
    result = run(box)
    assert logged in result.stderr
    assert result.returncode == code


def test_a_quiet_one_prints_nothing(box):
    box.apply()
    quiet = run(box)
    assert (quiet.returncode, quiet.stderr, quiet.stdout) == (0, "", "")


def test_a_config_that_comes_through_a_pipe_is_read_whole(box):
    text = box.config_path.read_text()
    box.config_path = "/dev/stdin"
    piped = run(box, input=text)
    assert (piped.returncode, "power_limit 600 W -> 400 W" in piped.stderr) == (0, True)
