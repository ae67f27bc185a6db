"""One pass under faults. After each, the next pass ends in the right state."""

from tests.vm.hosts import PYTHON, apply, capped, config, set_gpu, unit_property

KILLED_PASS = """
import os, signal, sys
from hosttune.cli.main import cli
from hosttune.engine.writer import Writer

write_phase = Writer.write_phase

def dying(self, survey, phase, earlier):
    outcomes = write_phase(self, survey, phase, earlier)
    if phase.name == sys.argv[1]:
        os.kill(os.getpid(), signal.SIGKILL)
    return outcomes

Writer.write_phase = dying
cli(["apply"])
"""


def test_docker_stopped(guest):
    guest.container("job", "--restart=always")
    guest.config(config("[0]"))
    apply(guest)
    guest.sh("systemctl stop docker.service")
    guest.config(config("[3]"))
    log = "\n".join(apply(guest, code=3))
    assert "Docker is not running" in log
    assert "deferred: container job of lane ci was not moved off them" in log
    assert unit_property(guest, "docker.service", "ActiveState") == "inactive"
    assert guest.caps() == capped(*range(2, 8))

    guest.sh("systemctl start docker.service")
    apply(guest)
    assert (guest.container_cpus("job"), guest.caps()) == ("0-5", capped(*range(6)))


def test_a_gpu_lost_and_a_gpu_hung(guest):
    guest.config(config("[0]", containers=False, gpus=True))
    set_gpu(guest, 1, "error", 15)
    assert "GPU 1 cannot be read: the GPU is lost" in apply(guest, code=3)[-1]
    assert (guest.gpu(0), guest.caps()) == ((400, True), capped(*range(2, 8)))

    set_gpu(guest, 1, "error", 0)
    set_gpu(guest, 0, "hang", 600)
    assert "GPU 0 cannot be read: it hangs" in apply(guest, code=3)[-1]
    assert guest.gpu(1) == (400, True)
    assert guest.sh("pgrep -f 'nvml_[c]hild'", check=False).returncode == 1  # none is left

    # A child that is stuck in the driver cannot be killed, and keeps its card's guard.
    set_gpu(guest, 0, "hang", 0)
    stuck = guest.sh("flock /run/hosttune/gpu-0 hosttune apply --only gpus", check=False)
    assert "an earlier call has not returned" in stuck.stderr
    assert apply(guest) == []


def test_a_pass_killed_between_any_two_phases(guest):
    def variant(number):
        core, preference, watts = [(0, "power", 400), (3, "balance_power", 500)][number % 2]
        text = config(f"[{core}]", gpus=True).replace("400 W", f"{watts} W")
        guest.config(text.replace("rest\n", f"rest\n    energy_preference: {preference}\n"))
        return [cpu for cpu in range(8) if cpu // 2 != core], watts

    guest.container("job")
    old, _ = variant(1)
    apply(guest)
    for number, phase in enumerate(["PREPARE", "TIGHTEN", "MOVE", "LIFT"]):
        cpus, watts = variant(number)
        killed = guest.sh(f"{PYTHON} - {phase} || echo $?", input=KILLED_PASS)
        assert killed.stdout == "137\n"
        # Wherever the job is at that moment, it is under a cap.
        job_cpus, capped_cpus = {
            "PREPARE": (old, old),
            "TIGHTEN": (old, range(8)),
            "MOVE": (cpus, range(8)),
            "LIFT": (cpus, cpus),
        }[phase]
        assert guest.container_cpus("job") == f"{job_cpus[0]}-{job_cpus[-1]}"
        assert guest.caps() == capped(*capped_cpus)

        assert not [line for line in apply(guest) if "drift" in line]
        assert guest.container_cpus("job") == f"{cpus[0]}-{cpus[-1]}"
        assert (guest.caps(), guest.gpu(1)) == (capped(*cpus), (watts, True))
        old = cpus


def test_two_passes_at_once_make_each_change_once(guest):
    guest.container("job")
    guest.config(config("[0]"))
    both = guest.sh("hosttune apply & first=$!; hosttune apply; wait $first").stderr.splitlines()
    assert len(both) == len(set(both)) == 4
    assert (guest.container_cpus("job"), guest.caps()) == ("2-7", capped(*range(2, 8)))
    modes = guest.sh("stat -c '%a %n' /run/hosttune/lock /var/lib/hosttune/*").stdout.splitlines()
    assert modes == [
        "600 /run/hosttune/lock",
        "700 /var/lib/hosttune/configs",
        "644 /var/lib/hosttune/ledger.json",
    ]
    assert "needs root" in guest.hosttune("apply", user="tester", code=3).stderr


def test_a_full_or_read_only_state_folder_loses_nothing(guest):
    state = "/var/lib/hosttune"
    guest.sh(f"mkdir {state}; mount -t tmpfs -o size=8k none {state}")
    guest.sh(f"head -c 1M /dev/zero >{state}/ballast", check=False)
    guest.config(config("[0]", containers=False))
    assert "No space left on device" in apply(guest, code=3)[-1]
    assert guest.caps() == capped(*range(2, 8))

    guest.sh(f"rm {state}/ballast; mount -o remount,ro {state}")
    assert "Read-only file system" in apply(guest, code=3)[-1]

    guest.sh(f"umount {state}")
    guest.config("version: 1\nlanes:\n  plain: {cores: rest}\n")
    apply(guest)
    assert guest.caps() == capped()
    guest.sh(f"test -s {state}/ledger.json; test ! -e /run/hosttune/ledger.json")
