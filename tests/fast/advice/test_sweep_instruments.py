"""The live instruments, on processes that the tests start and a stand-in for pynvml."""

import os
import sys
from dataclasses import astuple

import psutil
import pytest

from hosttune.errors import Incomplete
from hosttune.machine.live import nvml_watch, workload
from hosttune.machine.live.files import LiveFiles
from hosttune.machine.live.instruments import LiveInstruments

PYNVML = """
import os, time, types
NVML_CLOCK_SM = NVML_TEMPERATURE_THRESHOLD_SLOWDOWN = 1
NVML_TEMPERATURE_GPU = 0
calls = [0, 0, 0]
class NVMLError(Exception):
    value = property(lambda self: self.args[0])
def nvmlInit():
    if code := int(os.environ.get("INIT_ERROR", 0)):
        raise NVMLError(code)
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return 3
def nvmlDeviceGetHandleByIndex(n): return n
def nvmlDeviceGetUUID(n): return f"GPU-{n}"
def nvmlDeviceGetName(n):
    calls[n] += 1
    if n == 1 and calls[n] == 2:
        time.sleep(60)
    return f"call {calls[n]}"
def nvmlDeviceGetUtilizationRates(n):
    if n == 2:
        raise NVMLError(15)
    return types.SimpleNamespace(gpu=40)
def nvmlDeviceGetPowerUsage(n): raise NVMLError(3)
def nvmlDeviceGetPowerManagementLimit(n): return 450_000
def nvmlDeviceGetClockInfo(n, kind): return 2400
def nvmlDeviceGetTemperature(n, sensor): return 61
def nvmlDeviceGetTemperatureThreshold(n, kind): return 93
def nvmlDeviceGetComputeRunningProcesses_v3(n): return [types.SimpleNamespace(pid=os.getpid())]
"""


@pytest.fixture
def driver(tmp_path, monkeypatch):
    (tmp_path / "pynvml.py").write_text(PYNVML)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(nvml_watch, "SAMPLE_SECONDS", 0.4)
    monkeypatch.setattr(LiveInstruments, "files", LiveFiles(str(tmp_path)))  # with no other card


def test_one_child_takes_every_sample_and_a_bad_card_hides_no_other(driver):
    with LiveInstruments().watch_gpus() as watch:
        first, second = watch.sample(), watch.sample(with_pids=True)
    assert astuple(first[0])[2:] == ("call 2", 40, None, 2400, 61, 93, (), "", 450, "nvidia", False)
    assert second[0].name == "call 3"
    assert "hangs" in first[1].error and "hangs" in second[1].error  # it was not asked again
    assert "lost" in second[2].error
    assert not psutil.pid_exists(second[0].pids[0])


@pytest.mark.parametrize(("code", "error"), [(12, ""), (9, "driver is not loaded")])
def test_only_a_driver_that_is_installed_can_be_at_fault(driver, monkeypatch, code, error):
    monkeypatch.setenv("INIT_ERROR", str(code))
    with LiveInstruments().watch_gpus() as watch:
        assert not watch.sample()
        assert error in watch.error and bool(error) == bool(watch.error)


def launch(*words, prepare=lambda: None, echo=lambda _: None):
    return LiveInstruments().workload(words, prepare, echo)


def test_a_command_waits_for_its_start_and_its_words_stay_words(tmp_path):
    mark, echoed = tmp_path / "started", []
    script = ': >"$0"; echo "$1 $PREPARED"; echo err >/dev/stderr; exit 4'
    words = ("sh", "-c", script, str(mark), "$HOME; *")
    with launch(*words, prepare=lambda: os.putenv("PREPARED", "yes"), echo=echoed.append) as job:
        assert job.wait(0.05) is None and not mark.exists()
        job.start()
        assert job.wait(20).status == 4
    assert job.output() == b"".join(echoed).decode() == "$HOME; * yes\nerr\n"


def test_leaving_ends_even_an_orphan_that_ignores_sigterm(monkeypatch):
    monkeypatch.setattr(workload, "GRACE_SECONDS", 0.2)
    with launch("sh", "-c", "trap '' TERM; (setsid sleep 60 & echo $! $$); sleep 60") as job:
        job.start()
        while not job.output().endswith("\n"):
            assert job.wait(0.01) is None
        pids = [*map(int, job.output().split())]
        assert [*map(psutil.pid_exists, pids)] == [True, True]
    assert not any(map(psutil.pid_exists, pids))


def test_a_failure_to_get_ready_or_to_start_is_reported(tmp_path):
    def refuse():
        raise Incomplete("the slice is elsewhere")

    with pytest.raises(Incomplete, match="slice is elsewhere"), launch("true", prepare=refuse):
        pass
    with pytest.raises(Incomplete, match="cannot be run"), launch(str(tmp_path)) as job:
        job.start()
        job.wait(20)
