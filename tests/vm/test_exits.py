"""`revert` and `pause` on a host that is in trouble."""

import json
import re

import pytest

from tests.vm.guest import ALL_CPUS, CPUFREQ
from tests.vm.hosts import apply, capped, config, set_online, stored

LEDGER = "/var/lib/hosttune/ledger.json"
RELEASED = (capped(), ALL_CPUS, ALL_CPUS, (600, False))

# Stops dockerd as soon as the pass has updated its first container.
FREEZE_IN_A_PASS = """
hosttune apply 2>/run/lab-pass.log & pass=$!
until grep -qs '"CpusetCpus":"2-7"' /var/lib/docker/containers/*/hostconfig.json; do
  kill -0 $pass
done
kill -STOP $(</run/docker.pid)
wait $pass || echo $?
cat /run/lab-pass.log
"""


@pytest.fixture
def tuned(guest):
    guest.container("job")
    guest.service("lab-build.service")
    guest.config(config("[0]", units=True, gpus=True))
    apply(guest)
    return guest


def state(guest):
    tenants = guest.container_cpus("job"), guest.unit_cpus("lab-build.service")
    return guest.caps(), *tenants, guest.gpu(0)


def test_what_is_offline_is_named_and_released_once_it_is_back(tuned):
    set_online(tuned, False, 6, 7)
    said = tuned.hosttune("uninstall", "--revert", code=3).stderr
    assert "cpus 6-7: max_frequency is not released" in said
    assert "containers job are not released to CPUs 6-7" in said

    set_online(tuned, True, 6, 7)
    assert (tuned.caps(), tuned.container_cpus("job")) == (capped(6, 7), "0-5")
    tuned.hosttune("revert")
    assert (state(tuned), stored(tuned, "job")) == (RELEASED, ALL_CPUS)


def test_revert_needs_neither_the_ledger_nor_room_in_its_folder(tuned):
    tuned.sh(f"echo '{{' >{LEDGER}; mount -t tmpfs -o size=4k none /run/hosttune")
    tuned.sh("head -c 1M /dev/zero >/run/hosttune/ballast", check=False)
    assert "lost or damaged" in tuned.hosttune("revert").stderr
    assert state(tuned) == RELEASED
    assert apply(tuned) == ["paused: reverted, until `hosttune resume` or a reboot"]

    tuned.sh("mount -o remount,ro /run/hosttune")
    (error,) = apply(tuned, code=3)
    assert "Read-only file system" in error and "root" not in error


def test_revert_with_all_of_run_full(tuned):
    try:
        tuned.sh("cat /dev/zero >/run/lab-ballast", check=False)
        result = tuned.sh("hosttune revert", check=False)
        assert (tuned.caps(), tuned.gpu(0)) == (capped(), (600, False))
        assert tuned.unit_cpus("lab-build.service") == ALL_CPUS
        # The engine needs room in /run to update a container.
        is_named = result.returncode == 3 and "container job" in result.stderr
        assert is_named or (result.returncode, tuned.container_cpus("job")) == (0, ALL_CPUS)
    finally:
        tuned.sh("rm /run/lab-ballast")
    apply(tuned)
    assert state(tuned) == RELEASED


def test_a_frozen_engine_costs_one_deadline_and_stops_nothing_else(guest):
    guest.sh("seq 30 | xargs -P 4 -I{} docker create --name job-{} --network none busybox true")
    guest.config(config("[0]", gpus=True))
    try:
        status, *log = guest.sh(FREEZE_IN_A_PASS, timeout=300).stdout.splitlines()
        assert status == "3"
        assert any("left alone for the rest of this pass" in line for line in log)
        assert (guest.caps(), guest.gpu(0)) == (capped(*range(2, 8)), (400, True))

        said = guest.hosttune("revert", code=3).stderr
        assert re.search("containers that are not released: .*job-30", said)
        assert (guest.caps(), guest.gpu(0)) == (capped(), (600, False))
    finally:
        guest.sh("kill -CONT $(</run/docker.pid); rm -f /run/lab-pass.log")


def test_a_pause_keeps_its_length_when_the_clock_is_set(guest):
    def minutes_left_after(step):
        guest.sh(f"date --set @$((EPOCHSECONDS + {step}))")
        return int(re.search(r"\((\d+) min from now\)", apply(guest)[0])[1])

    guest.config(config("[0]", containers=False))
    guest.hosttune("pause", "1h")
    try:
        ahead = minutes_left_after(86400)
    finally:
        behind = minutes_left_after(-2 * 86400)
        guest.sh("date --set @$((EPOCHSECONDS + 86400)); journalctl --rotate --vacuum-size=1")
    assert 50 < behind <= ahead <= 60
    assert guest.caps() == capped()


def test_a_reboot_in_the_middle_of_a_sweep_leaves_the_config_in_force(guest):
    guest.config(config("[0]", containers=False))
    guest.hosttune("install")
    sweep = ("hosttune", "sweep", "cpu", "ci", "--steps=2GHz,3GHz", "-o", "/etc/hosttune/s.json")
    stays = f"test $(cat {CPUFREQ}/policy7/scaling_max_freq) = 2000000 || sleep inf"
    guest.service(
        "lab-sweep", "KillSignal=KILL", command=(*sweep, "--", "sh", "-c", stays.replace("$", "$$"))
    )
    guest.becomes(lambda: guest.caps()[7], 3_000_000, timeout=180)
    # Stopped, it cannot put anything back, as in a power cut.
    guest.sh("systemctl kill --signal=STOP lab-sweep")
    guest.reboot()

    assert guest.caps() == capped(*range(2, 8))
    saved = json.loads(guest.read("/etc/hosttune/s.json"))
    assert [step["setting"] for step in saved["steps"]] == ["2 GHz"]
    assert json.loads(guest.read(LEDGER))["drifts"] == {}
