"""The emergency exits, on a host whose disks, lock and clock misbehave."""

import errno
import os
from contextlib import contextmanager

import pytest

from hosttune.errors import Incomplete, NeedsRoot, NoAnswer
from hosttune.machine.live.files import LiveState
from tests.fast.box import PEAK
from tests.fast.passes.test_metrics import figures

RUN, STATE = "/run/", "/var/lib/"


@pytest.fixture
def machine(box, monkeypatch):
    """The one machine that the commands open, with the reference config applied."""
    box.apply()
    machine = box.machine()
    for name in ("apply", "pause", "resume", "revert"):
        monkeypatch.setattr(f"hosttune.cli.{name}.open_machine", lambda _: machine)
    return machine


def fill(machine, *folders):
    write = machine.state.write

    def full(path, data, **options):
        if path.startswith(folders):
            raise Incomplete(f"{path} cannot be written: No space left on device")
        write(path, data, **options)

    machine.state.write = full


def is_released(box, machine):
    box.save(machine.recording())
    state = (box.policies(), box.runs_on("forgejo-runner"), box.gpus())
    return state == ({PEAK: "0-31"}, "0-31", [(600, False)] * 2)


@pytest.mark.parametrize("end", ["resume", "reboot"])
def test_with_run_full_a_revert_holds_until_a_resume_or_a_reboot(box, machine, end):
    fill(machine, RUN)
    box.run("revert")
    assert is_released(box, machine)
    assert "reverted" in box.apply()[0]
    if end == "resume":
        box.run("resume")
    else:
        machine.files.put("/proc/sys/kernel/random/boot_id", "another")
    box.apply()
    assert box.policies()[4_500_000] == "4-15,20-31"


def test_with_every_disk_full_a_revert_releases_and_says_that_it_will_not_last(box, machine):
    fill(machine, RUN, STATE)
    assert "the pause is not stored" in box.run("revert", code=3).stderr
    assert is_released(box, machine)


def test_a_lock_that_is_not_given_up_does_not_keep_revert_out(box, machine):
    @contextmanager
    def held():
        raise Incomplete("another pass has held it")
        yield

    machine.state.lock = held
    assert "ran without the lock" in box.run("revert", code=3).stderr
    assert is_released(box, machine)


@pytest.mark.parametrize(("number", "needs_root"), [(errno.EACCES, True), (errno.EROFS, False)])
def test_only_a_refused_permission_is_called_needing_root(
    tmp_path, monkeypatch, number, needs_root
):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch, pytest.raises(Incomplete) as raised:
        patch.setattr(os, "open", refuse)
        LiveState(str(tmp_path)).lock().__enter__()
    assert ("needs root" in str(raised.value)) == isinstance(raised.value, NeedsRoot) == needs_root


@pytest.mark.parametrize("step", [-86400, 86400])
def test_a_pause_lasts_as_long_as_was_asked_however_the_clock_is_set(box, machine, step):
    clock = machine.clock
    clock.booted_at = lambda: 1e9
    box.run("pause", "1h")
    clock.sleep(step)
    clock.booted_at = lambda: 1e9 + step
    clock.sleep(3000)
    assert "(10 min from now)" in box.apply()[0]
    clock.sleep(700)
    assert box.apply() == []


def test_a_systemd_that_hangs_is_asked_once(box, machine):
    calls = []

    def hang(*arguments):
        calls.append(arguments)
        raise NoAnswer("systemctl did not answer within 20 s")

    machine.units.pin = hang
    said = box.run("revert", code=3).stderr
    assert (len(calls), said.count("did not answer")) == (1, 2)


def test_releasing_one_kind_keeps_the_lanes_in_the_metrics(box):
    box.edit("version: 1", "version: 1\nmetrics: true")
    box.apply()
    box.run("pause", "1h", "--release", "containers")
    assert figures(box)["hosttune_lane_cpus", "ci"] == 24
    assert figures(box)["hosttune_lane_max_frequency_hertz", "ci"] == 4.5e9
