"""The live ports that work through a child, on stand-ins for systemctl and pynvml."""

import fcntl
import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from hosttune.errors import Incomplete, NoAnswer
from hosttune.machine.live import child, systemd
from tests.fast.box import ROOT
from tests.fast.guard import ReachedLiveHost

SYSTEMCTL = """
echo "$*" >>"$0.calls"
shift 3
for unit; do
  case $unit in
    bad*) echo "Invalid unit" >&2; exit 1 ;;
    hung*) exec sleep 60 ;;
  esac
  printf 'Id=%s\\nAllowedCPUs=%s\\n\\n' "$unit" "${#unit}"
done
"""


@pytest.fixture
def units(tmp_path, monkeypatch):
    """Every unit is on the CPU whose number is the length of its name."""
    (tmp_path / "stand-in").write_text(SYSTEMCTL)
    monkeypatch.setattr(systemd, "_SYSTEMCTL", ("sh", str(tmp_path / "stand-in")))
    return systemd.Systemd()


def test_one_call_describes_all_the_units(units, tmp_path):
    shown = units.show(["b.service", "a.slice"])
    assert {name: str(unit.cpus) for name, unit in shown.items()} == {
        "b.service": "9",
        "a.slice": "7",
    }
    assert (tmp_path / "stand-in.calls").read_text().count("\n") == 1


def test_a_refusal_of_systemd_is_passed_on(units):
    with pytest.raises(Incomplete, match="Invalid unit"):
        units.show(["bad.slice"])


def test_a_systemd_that_hangs_costs_one_deadline(units, monkeypatch, tmp_path):
    monkeypatch.setattr(systemd, "DEADLINE_SECONDS", 1)
    with pytest.raises(NoAnswer, match="within 1 s"):
        units.show(["hung.slice"])
    assert (tmp_path / "stand-in.calls").read_text().count("\n") == 1


def test_a_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(systemd, "_SYSTEMCTL", (str(tmp_path / "absent"),))
    with pytest.raises(Incomplete, match="absent cannot be run: No such file"):
        systemd.Systemd().show(["a.slice"])


def test_the_suite_cannot_start_a_program_of_the_host(tmp_path):
    with pytest.raises(ReachedLiveHost):
        child.run([str(tmp_path / "systemctl")], {}, 1)


def test_a_child_that_was_left_behind_is_collected_later_and_no_pipe_stays_open():
    open_files = {*os.listdir("/proc/self/fd")}
    assert child.run(["sleep", "60"], os.environ, 0.01).status is None
    assert len(os.listdir("/proc/self/fd")) <= len(open_files)
    pid = child._left_behind[-1].pid
    with suppress(ChildProcessError):
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    loud = child.run(["sh", "-c", "seq 99999 >&2; cat; exit 7"], os.environ, 60, b"hello")
    assert (loud.status, loud.output, loud.errors.count(b"\n")) == (7, b"hello", 99_999)
    assert not psutil.pid_exists(pid)


def test_a_child_that_has_answered_is_not_awaited_until_the_deadline():
    lingering = ["sh", "-c", "echo done; exec sleep 30 >&- 2>&-"]
    assert child.run(lingering, os.environ, 60, exit_seconds=0.01) == child.Finished(
        None, b"done\n", b""
    )


# A card's name tells whether the child holds a file of its parent.
PYNVML = """
import os, time, types
class NVMLError(Exception): pass
def nvmlInit(): pass
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return 2
def nvmlDeviceGetHandleByIndex(n):
    time.sleep(60 * (os.environ["FAULT"] == f"card {n}"))
    return n
def nvmlDeviceGetPciInfo(n): return types.SimpleNamespace(domain=0, bus=n, device=0)
def nvmlDeviceGetUUID(n): return "answered"
def nvmlDeviceGetName(n):
    held = os.environ["FOLDER"] + "/held"
    return str(any(os.path.realpath(f"/proc/self/fd/{n}") == held for n in range(99)))
def nvmlDeviceGetPersistenceMode(n): return 1
NVML_TEMPERATURE_GPU = 0
def nvmlDeviceGetTemperature(n, sensor): return 60
def nvmlDeviceGetPowerManagementLimit(n): return 400_000
def nvmlDeviceGetPowerManagementDefaultLimit(n): return 600_000
def nvmlDeviceGetPowerManagementLimitConstraints(n): return 400_000, 600_000
NVML_CLOCK_GRAPHICS = 0
def answer(value):
    if os.environ["FAULT"] == "clocks":
        raise NVMLError
    return value
def nvmlDeviceGetClockInfo(n, kind): return answer(2400)
def nvmlDeviceGetMaxClockInfo(n, kind): return answer(3090)
def nvmlDeviceGetSupportedMemoryClocks(n):
    return answer([] if os.environ["FAULT"] == "no list" else [14001, 405])
def nvmlDeviceGetSupportedGraphicsClocks(n, memory): return [885, 180] if memory == 405 else [900]
def note(*words):
    with open(os.environ["FOLDER"] + "/calls", "a") as file:
        print(*words, file=file)
def nvmlDeviceSetGpuLockedClocks(n, low, high): note("lock", n, low, high)
def nvmlDeviceResetGpuLockedClocks(n): note("reset", n)
if os.environ["FAULT"] == "import":
    raise ImportError("it is broken")
if os.environ["FAULT"] == "everything":
    time.sleep(60)
"""
# In a process of its own, so that its standard streams can be closed.
TWO_READS = """
import json, os, sys
from hosttune.errors import Incomplete
from hosttune.machine.live import LiveMachine, nvml
from tests.fast.guard import keep_off_the_host

sys.addaudithook(keep_off_the_host)
folder = os.environ["FOLDER"]
sys.path.insert(0, folder)
nvml.RUN_FOLDER = folder
exec(sys.argv[1])
held = open(folder + "/held", "w")
os.set_inheritable(held.fileno(), True)

def read():
    try:
        return [card.error or f"{card.uuid}, holds: {card.name}" for card in machine.gpus.read()]
    except Incomplete as error:
        return str(error)

machine = LiveMachine()
machine.state.root = folder
with machine.state.lock():
    seen = [read() for _ in range(int(os.environ["READS"]))]
assert "pynvml" not in sys.modules
with open(folder + "/seen", "w") as file:
    json.dump(seen, file)
"""
ANSWERED = "answered, holds: False"


def reads(folder, fault="", prelude="", count=2):
    (folder / "pynvml.py").write_text(PYNVML)
    variables = {"FOLDER": str(folder), "FAULT": fault, "READS": str(count)}
    program = [sys.executable, "-c", TWO_READS, prelude]
    subprocess.run(program, env=os.environ | variables, cwd=ROOT, check=True)
    return json.loads((folder / "seen").read_text())


@pytest.mark.parametrize("prelude", ["", "os.closerange(0, 3)"])
def test_no_child_keeps_a_file_of_its_parent(tmp_path, prelude):
    assert reads(tmp_path, prelude=prelude) == [[ANSWERED] * 2] * 2


def test_a_hung_card_hides_no_other(tmp_path):
    hung = "it hangs (no answer within 1 s)"
    assert reads(tmp_path, "card 0", "nvml.CARD_SECONDS = 1") == [[hung, ANSWERED]] * 2


def test_a_card_whose_guard_is_held_is_not_asked(tmp_path):
    with open(tmp_path / "gpu-1", "w") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        stuck = "it hangs (an earlier call has not returned)"
        assert reads(tmp_path) == [[ANSWERED, stuck]] * 2


@pytest.mark.parametrize(
    ("fault", "prelude", "reason"),
    [
        ("import", "", "ImportError: it is broken"),
        ("everything", "nvml.REPLY_SECONDS = 0.2", "it did not answer"),
    ],
)
def test_a_child_that_fails_is_reported(tmp_path, fault, prelude, reason):
    assert reads(tmp_path, fault, prelude) == [f"NVML failed: {reason}"] * 2
