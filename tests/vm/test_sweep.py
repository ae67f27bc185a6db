"""Sweeps against the kernel's cpufreq core, powercap and hwmon, and systemd's slices."""

import json
import shlex

import pytest
from pytest import approx

from tests.vm.guest import CPUFREQ, PEAK_KHZ, Gpu
from tests.vm.hosts import set_cap

CAPPED = "version: 1\nlanes:\n  main: {cores: 0-1}\n  ci: {cores: rest, max_frequency: 4GHz}\n"
UNCAPPED = CAPPED.replace(", max_frequency: 4GHz", "")
FOLDER = "/run/lab-sweep"
SAVED = f"{FOLDER}/saved.json"

# Ends at once in the first step. In the second it stays, with a child that leaves its session.
STAYS_IN_STEP_TWO = f"""
if [ -e {FOLDER}/once ]; then
  (setsid sleep 600 & echo $! >{FOLDER}/orphan)
  echo $$ >{FOLDER}/command
  sleep 600
fi
: >{FOLDER}/once
"""


@pytest.fixture
def guest(guest):
    guest.sh(f"rm -rf {FOLDER}; mkdir {FOLDER}")
    yield guest
    guest.sh(
        f"cd {FOLDER}; [[ -e status || ! -e pid ]] || kill $(<pid); rm -r {FOLDER}", check=False
    )


def caps(khz):
    return {cpu: khz if cpu >= 4 else PEAK_KHZ for cpu in range(8)}


def watts(khz):
    return 2 * 20 + 4 * 25 + 4 * 25 * (khz / PEAK_KHZ) ** 3


def start(guest, *words):
    command = shlex.join(["hosttune", "sweep", *words[:2], "-o", SAVED, *words[2:]])
    guest.sh(
        f"cd {FOLDER}; (set +e; {command} >out 2>log & echo $! >pid; wait $!; echo $? >status)"
        " </dev/null >/dev/null 2>&1 &"
    )


def wait_for(guest, condition):
    guest.sh(
        f"cd {FOLDER}; until {condition}; do\n"
        "  [[ ! -s status ]] || { cat log >&2; exit 1; }; sleep 0.3\n"
        "done",
        timeout=90,
    )


def end(guest):
    """The exit status and the log."""
    script = f"cd {FOLDER}; until [[ -s status ]]; do sleep 0.3; done; cat status log"
    status, _, log = guest.sh(script, timeout=90).stdout.partition("\n")
    return int(status), log


def saved_steps(guest):
    return json.loads(guest.read(SAVED))["steps"]


def assert_no_drift(guest, log):
    assert "drift" not in log and "hardware" not in log, log
    assert json.loads(guest.read("/var/lib/hosttune/ledger.json"))["drifts"] == {}


def test_a_command_runs_in_the_lane_under_each_cap(guest):
    guest.config(CAPPED)  # never applied
    script = (
        "read _ _ _ sweep _ </proc/$PPID/stat; sleep 1\n"
        'echo "I am $(id -un) in $(cat /proc/self/cgroup)" >/dev/stderr\n'
        "grep -h Cpus_allowed_list /proc/self/status /proc/$sweep/status | xargs\n"
        f"echo rate: $(cat {CPUFREQ}/policy4/scaling_max_freq)"
    )
    result = guest.hosttune(
        *("sweep", "cpu", "ci", "--steps", "3.5GHz,4.5GHz,none", "--user", "tester"),
        *("--metric", r"rate: (\d+)", "-o", SAVED, "--", "sh", "-c", script),
    )

    assert result.stderr.count("I am tester in 0::/hosttune.slice/hosttune-ci.slice/") == 3
    assert result.stderr.count("Cpus_allowed_list: 4-7 Cpus_allowed_list: 0-3") == 3
    for step, khz in zip(saved_steps(guest), (3_500_000, 4_500_000, PEAK_KHZ), strict=True):
        (run,) = step["runs"]
        assert step["limit"] == run["metric"] == run["clock_khz"] == khz
        assert run["package_watts"] == approx(watts(khz), rel=0.05)
        assert run["celsius"] == approx(35 + 0.2 * watts(khz), abs=0.5)
        assert run["seconds"] > 1
    assert "+29% throughput for" in result.stdout
    assert guest.caps() == caps(4_000_000)
    assert_no_drift(guest, result.stderr)


def test_a_step_that_runs_too_hot_ends_the_sweep_and_keeps_the_one_before(guest):
    guest.config(CAPPED)
    set_cap(guest, 4_000_000, 4, 5, 6, 7)
    result = guest.hosttune(
        *("sweep", "cpu", "ci", "--steps", "2GHz,none", "--warm-up", "1s", "--window", "3s"),
        *("--max-temperature", "75", "-o", SAVED),
        code=3,
    )
    assert "is at 83 °C, and the limit is 75 °C" in result.stderr
    (step,) = saved_steps(guest)
    assert step["runs"][0]["package_watts"] == approx(watts(2_000_000), rel=0.05)
    assert guest.caps() == caps(4_000_000)


def test_heat_stops_stress_ng_and_a_lane_with_no_cap_ends_uncapped(guest):
    guest.config(UNCAPPED)
    start(guest, "cpu", "ci", "--steps", "2GHz,3GHz", "--window", "10m")
    in_lane = "/sys/fs/cgroup/hosttune.slice/hosttune-ci.slice/*.scope/cgroup.procs"
    wait_for(
        guest,
        f"[[ $(<{CPUFREQ}/policy4/scaling_max_freq) == 2000000 ]] &&"
        f" (($(cat {in_lane} | wc -l) == 5)) &&"  # four workers and their parent
        " echo 95000 >/sys/module/labpower/parameters/temperature",
    )

    status, log = end(guest)
    assert status == 3 and "is at 95 °C, and the limit is 95 °C" in log, log
    assert guest.sh("grep -l stress-ng /proc/[0-9]*/comm", check=False).stdout == ""
    assert guest.caps() == caps(PEAK_KHZ)


def test_the_pause_holds_a_step_and_dies_with_the_sweep(guest):
    guest.config(CAPPED)
    start(guest, "cpu", "ci", "--steps", "3GHz,none", "--", "sh", "-c", STAYS_IN_STEP_TWO)
    wait_for(guest, "[[ -s command ]]")

    guest.sh("systemctl set-property --runtime hosttune-ci.slice AllowedCPUs=6-7")
    guest.hosttune("apply")
    assert guest.unit_cpus("hosttune-ci.slice") == "4-7"
    assert guest.caps() == caps(PEAK_KHZ)

    guest.sh(
        f"cd {FOLDER}; kill -KILL $(<pid)\n"
        "while [[ -d /proc/$(<command) || -d /proc/$(<orphan) ]]; do sleep 0.3; done",
        timeout=30,
    )
    assert [step["setting"] for step in saved_steps(guest)] == ["3 GHz"]
    assert "uncapped -> 4 GHz (lane ci, config)" in guest.hosttune("apply").stderr
    assert guest.caps() == caps(4_000_000)


def test_sigterm_leaves_the_cards_as_they_were_found(guest):
    guest.config(UNCAPPED)
    guest.sh("mkdir -p /dev/labgpu/1; cd /dev/labgpu/1; echo 450000 >limit; echo 1 >persistence")
    start(guest, "gpu", "all", "--steps", "400W,500W", "--", "sh", "-c", STAYS_IN_STEP_TWO)
    wait_for(guest, "[[ -s command ]]")
    assert [guest.gpu(0), guest.gpu(1)] == [Gpu(500, True)] * 2

    guest.sh(f"kill -TERM $(<{FOLDER}/pid)")
    status, log = end(guest)

    assert status == 143, log
    guest.sh(f"cd {FOLDER}; [[ ! -d /proc/$(<command) && ! -d /proc/$(<orphan) ]]")
    (step,) = saved_steps(guest)
    assert (step["limit"], step["runs"][0]["gpu_watts"]) == (400_000, 2 * 380)
    assert [guest.gpu(0), guest.gpu(1)] == [Gpu(600, False), Gpu(450, True)]
    assert_no_drift(guest, log)
