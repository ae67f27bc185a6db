"""RHEL boots with PSI off. Newer kernels then hide `cpu.pressure`, and older ones fail its read."""

import errno
import io
import os
from contextlib import ExitStack

import pytest

from hosttune.machine.live import files as live
from tests.fast.usage.test_usage import CI, PROTECTED, Host


class Unsupported(io.RawIOBase):
    def readinto(self, _):
        raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))


@pytest.fixture(params=["missing", "unsupported"])
def host(request, tmp_path, monkeypatch):
    """Its pressure files are read by the live port, which is what meets the kernel's error."""
    with ExitStack() as stack:
        host = Host(tmp_path, monkeypatch, stack)
        host.has_pressure = request.param == "unsupported"
        if host.has_pressure:
            monkeypatch.setattr(live, "open", lambda *_, **__: Unsupported(), raising=False)
        recorded, empty = host.files.read, live.LiveFiles(str(tmp_path))
        host.files.read = lambda path: (empty.read if "pressure" in path else recorded)(path)
        host.load("sglang", 2, PROTECTED)
        host.load("forgejo-runner", 4, CI, waiting=0.5)
        yield host


def test_the_main_job_needs_none(host, monkeypatch):
    for command in ("apply", "check", "status", "revert"):
        monkeypatch.setattr(f"hosttune.cli.{command}.open_machine", lambda _: host)
        host.run(command)


def test_measure_gives_the_other_figures_and_says_how_to_get_this_one(host):
    host.run("apply")
    lanes = host.json("measure", "--duration=10s")["lanes"]
    assert [lane["used"]["mean"] for lane in lanes[:2]] == [2, 4]
    assert {lane["waiting"] for lane in lanes} == {None}
    assert "psi=1" in host.run("measure", "--duration=1s").stdout


def test_the_daemon_leaves_out_one_series_and_logs_nothing(host):
    host.run("apply")
    host.start_daemon()
    names = {name for name, *_ in host.period()}
    assert "lane_cpu_seconds_total" in names
    assert "lane_waiting_seconds_total" not in names
    assert host.log == []
