"""The live watcher, on ordinary files in a folder of the test's own."""

import os
import subprocess

import pytest

from hosttune.errors import Incomplete
from hosttune.ledger import Actor
from hosttune.machine.live import fanotify
from hosttune.machine.live.files import LiveFiles
from hosttune.machine.recorded.files import RecordedFiles
from hosttune.machine.writers import FOR_ANOTHER, GONE, identify


@pytest.fixture
def path(tmp_path):
    (tmp_path / "knob").touch()
    return str(tmp_path / "knob")


@pytest.fixture
def watcher(path):
    watcher = fanotify.Fanotify(LiveFiles())
    try:
        watcher.watch([path, f"{path}-that-is-absent"])
    except Incomplete as error:
        pytest.skip(str(error))
    return watcher


def write_and_exit(path):
    with subprocess.Popen(["sh", "-c", 'echo 1 >"$0"', path]) as writer:
        return writer.pid


def test_a_living_writer_is_named_without_its_arguments_and_no_descriptor_leaks(watcher, path):
    command = ["sh", "-c", 'echo 1 >"$0"; read -r _', path, "secret"]
    descriptors = len(os.listdir("/proc/self/fd"))
    with subprocess.Popen(command, stdin=subprocess.PIPE) as writer:
        watcher.wait(30)
        ((written, by),) = watcher.take()
    assert (written, by.command, by.pid, by.note) == (path, "sh", writer.pid, "")
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_a_writer_that_is_gone_is_not_taken_for_the_next_owner_of_its_pid(watcher, path):
    pid = write_and_exit(path)
    watcher.files = RecordedFiles({f"/proc/{pid}/comm": "innocent\n"})
    assert watcher.take() == [(path, Actor(pid=pid, note=GONE))]


def test_its_own_writes_and_those_to_an_unwatched_file_are_not_heard(watcher, path):
    LiveFiles().write(path, "1")
    assert watcher.take() == []
    watcher.unwatch([path])
    write_and_exit(path)
    assert watcher.take() == []


def test_a_new_file_is_heard_once_it_is_watched_again_also_after_a_flush(
    watcher, path, monkeypatch
):
    os.rename(path, f"{path}.old")
    write_and_exit(path)
    assert watcher.take() == []
    watcher.watch([path])
    monkeypatch.setattr(fanotify, "FLUSH_SECONDS", 0)
    watcher.watch([])
    write_and_exit(f"{path}.old")
    pid = write_and_exit(path)
    assert [write.by.pid for write in watcher.take()] == [pid]


@pytest.mark.parametrize(
    ("pid", "name", "cgroup", "expected"),
    [
        (7, "tuned", "/system.slice/tuned.service", ("tuned", "tuned.service", "")),
        (1, "systemd", "/init.scope", ("systemd", "init.scope", FOR_ANOTHER)),
        (7, "runc:[2:INIT]", "/a.slice/b.service", ("runc:[2:INIT]", "b.service", FOR_ANOTHER)),
        (7, "sh", "/user.slice/user@5.service/app.slice/x.scope", ("sh", "user@5.service", "")),
        (7, "a\n\x1b[2J", "/lxc.payload.box/x.service", ("a\\n\\x1b[2J", "", "")),
    ],
)
def test_a_process_is_known_by_its_name_and_its_system_unit(pid, name, cgroup, expected):
    texts = {f"/proc/{pid}/comm": f"{name}\n", f"/proc/{pid}/cgroup": f"0::{cgroup}\n"}
    writer = identify(RecordedFiles(texts), pid)
    assert (writer.command, writer.unit, writer.note) == expected


def test_a_take_ends_although_a_loop_refills_the_queue(watcher, path, monkeypatch):
    name = watcher._writer
    monkeypatch.setattr(watcher, "_writer", lambda *ids: write_and_exit(path) and name(*ids))
    first = write_and_exit(path)
    assert [write.by.pid for write in watcher.take()] == [first]
    assert len(watcher.take()) == 1
