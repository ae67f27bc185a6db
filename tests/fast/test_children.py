"""The live ports that work through a child, on stand-ins for systemctl and pynvml."""

import fcntl
import json
import os
import subprocess
import sys

import psutil
import pytest

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, NoAnswer
from hosttune.machine.live import child, systemd
from hosttune.machine.ports import CPUS
from tests.fast.box import ROOT
from tests.fast.guard import ReachedLiveHost

# Every unit is on the CPU whose number is the count of calls before this one.
SYSTEMCTL = """
calls=$(wc -l <"$0.calls")
echo "$*" >>"$0.calls"
[ "$1" = show ] || exit 0
shift 3
for unit; do
  case $unit in
    bad*) echo "Invalid unit" >&2; exit 1 ;;
    hung*) exec sleep 60 ;;
  esac
  printf 'Id=%s\\nAllowedCPUs=%s\\n\\n' "$unit" "$calls"
done
"""


@pytest.fixture
def ahead(tmp_path, monkeypatch):
    """ahead(names) is a port that has asked ahead, on a host where those units have pins."""
    (tmp_path / "stand-in").write_text(SYSTEMCTL)
    (tmp_path / "stand-in.calls").touch()
    monkeypatch.setattr(systemd, "_SYSTEMCTL", ("sh", str(tmp_path / "stand-in")))
    monkeypatch.setattr(systemd, "RUNTIME_DROP_INS", str(tmp_path))
    monkeypatch.setattr(systemd, "FRESH_SECONDS", 3600)

    def port(*pinned):
        for name in pinned:
            (tmp_path / f"{name}.d").mkdir()
            (tmp_path / f"{name}.d/50-AllowedCPUs.conf").touch()
        units = systemd.Systemd()
        units.ask_ahead()
        while not (tmp_path / "stand-in.calls").read_text():
            os.sched_yield()
        return units

    return port


def calls_behind(units, *names):
    return [(name, str(unit.cpus)) for name, unit in units.show(names).items()]


def test_an_answer_that_was_asked_for_ahead_is_used_once(ahead):
    units = ahead("a.slice", "b.service", "c.slice")
    assert calls_behind(units, "c.slice", "a.slice") == [("c.slice", "0"), ("a.slice", "0")]
    assert calls_behind(units, "a.slice") == [("a.slice", "1")]


def test_it_is_not_used_for_other_units(ahead):
    assert calls_behind(ahead("a.slice"), "a.slice", "b.slice") == [
        ("a.slice", "1"),
        ("b.slice", "1"),
    ]


def test_it_is_not_used_after_a_write(ahead):
    units = ahead("a.slice")
    units.pin("a.slice", CPUS, CpuSet([5]))
    assert calls_behind(units, "a.slice") == [("a.slice", "2")]


def test_it_is_not_used_when_it_is_old(ahead, monkeypatch):
    monkeypatch.setattr(systemd, "FRESH_SECONDS", 0)
    assert calls_behind(ahead("a.slice"), "a.slice") == [("a.slice", "1")]


def test_a_unit_that_systemd_refuses_fails_only_those_who_ask_about_it(ahead):
    units = ahead("a.slice", "bad.slice")
    assert calls_behind(units, "a.slice") == [("a.slice", "1")]
    with pytest.raises(Incomplete, match="systemctl: Invalid unit"):
        units.show(["bad.slice"])


def test_a_systemd_that_hangs_costs_one_deadline(ahead, monkeypatch, tmp_path):
    monkeypatch.setattr(systemd, "DEADLINE_SECONDS", 0.2)
    with pytest.raises(NoAnswer, match=r"systemctl did not answer within 0\.2 s"):
        ahead("hung.slice").show(["hung.slice"])
    assert (tmp_path / "stand-in.calls").read_text().count("\n") == 1


def test_a_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(systemd, "_SYSTEMCTL", (str(tmp_path / "absent"),))
    with pytest.raises(Incomplete, match="absent cannot be run: No such file"):
        systemd.Systemd().show(["a.slice"])


def test_the_suite_cannot_start_a_program_of_the_host(tmp_path):
    with pytest.raises(ReachedLiveHost):
        child.spawn([str(tmp_path / "systemctl")], {})


def test_a_child_that_was_left_behind_is_collected_later_and_no_pipe_stays_open():
    hung = child.spawn(["sleep", "60"], os.environ)
    pid, pipes = hung.pid, {*hung._open}
    hung.finish(0.01)
    assert hung.status is None
    assert not [pipe for pipe in pipes if os.path.lexists(f"/proc/self/fd/{pipe}")]
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    loud = child.spawn(["sh", "-c", "seq 99999 >&2; cat; exit 7"], os.environ)
    loud.finish(60, b"hello")
    assert (loud.status, loud.output, loud.errors.count(b"\n")) == (7, b"hello", 99_999)
    assert not psutil.pid_exists(pid)


# A card's UUID tells how the child was started, and its name whether it holds an inherited file.
PYNVML = """
import os, sys, time, types
class NVMLError(Exception): pass
def nvmlInit(): open(os.environ["FOLDER"] + "/woken", "w").close()
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return 2
def nvmlDeviceGetHandleByIndex(n):
    time.sleep(60 * (os.environ["FAULT"] == f"card {n}"))
    return n
def nvmlDeviceGetPciInfo(n): return types.SimpleNamespace(domain=0, bus=n, device=0)
def nvmlDeviceGetUUID(n): return "forked" if "hosttune" in sys.modules else "spawned"
def nvmlDeviceGetName(n):
    held = os.environ["FOLDER"] + "/held"
    return str(any(os.path.realpath(f"/proc/self/fd/{n}") == held for n in range(99)))
def nvmlDeviceGetPersistenceMode(n): return 1
NVML_TEMPERATURE_GPU = 0
def nvmlDeviceGetTemperature(n, sensor): return 60
def nvmlDeviceGetPowerManagementLimit(n): return 400_000
def nvmlDeviceGetPowerManagementDefaultLimit(n): return 600_000
def nvmlDeviceGetPowerManagementLimitConstraints(n): return 400_000, 600_000
if os.environ["FAULT"] == "import":
    raise ImportError("it is broken")
if os.environ["FAULT"] == "everything":
    time.sleep(60)
"""
# In a process of its own, because the test runner has threads.
TWO_READS = """
import json, os, sys
from hosttune.errors import Incomplete
from hosttune.machine.live import LiveMachine, nvml, systemd
from tests.fast.guard import keep_off_the_host

sys.addaudithook(keep_off_the_host)
folder = os.environ["FOLDER"]
sys.path.insert(0, folder)
nvml.RUN_FOLDER = systemd.RUNTIME_DROP_INS = folder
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
with machine.lock_with_head_start(expects_gpus=True):
    seen = [read() for _ in range(int(os.environ["READS"]))]
assert "pynvml" not in sys.modules
with open(folder + "/seen", "w") as file:
    json.dump(seen, file)
"""
FORKED, SPAWNED = "forked, holds: False", "spawned, holds: False"


def reads(folder, fault="", prelude="", count=2):
    (folder / "pynvml.py").write_text(PYNVML)
    variables = {"FOLDER": str(folder), "FAULT": fault, "READS": str(count)}
    program = [sys.executable, "-c", TWO_READS, prelude]
    subprocess.run(program, env=os.environ | variables, cwd=ROOT, check=True)
    return json.loads((folder / "seen").read_text())


@pytest.mark.parametrize("prelude", ["", "os.closerange(0, 3)"])
def test_the_first_read_is_forked_and_no_child_keeps_a_file_of_its_parent(tmp_path, prelude):
    assert reads(tmp_path, prelude=prelude) == [[FORKED] * 2, [SPAWNED] * 2]


def test_a_child_that_gets_no_order_wakes_no_gpu(tmp_path):
    assert reads(tmp_path, count=0) == []
    assert not (tmp_path / "woken").exists()


def test_a_hung_card_hides_no_other(tmp_path):
    hung = "it hangs (no answer within 1 s)"
    assert reads(tmp_path, "card 0", "nvml.CARD_SECONDS = 1") == [[hung, FORKED], [hung, SPAWNED]]


def test_a_card_whose_guard_is_held_is_not_asked(tmp_path):
    with open(tmp_path / "gpu-1", "w") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        stuck = "it hangs (an earlier call has not returned)"
        assert reads(tmp_path) == [[FORKED, stuck], [SPAWNED, stuck]]


@pytest.mark.parametrize(
    ("fault", "prelude", "reason"),
    [
        ("import", "", "ImportError: it is broken"),
        ("everything", "nvml.REPLY_SECONDS = 0.2", "it did not answer"),
    ],
)
def test_a_child_that_fails_is_reported(tmp_path, fault, prelude, reason):
    assert reads(tmp_path, fault, prelude) == [f"NVML failed: {reason}"] * 2
