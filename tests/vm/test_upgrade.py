"""An upgrade of a venv, as the manual describes it, while the last release's daemon runs."""

import subprocess

import pytest

from hosttune import __version__
from tests.vm.guest import ALL_CPUS, CPUFREQ, PEAK_KHZ, PROJECT, lab
from tests.vm.hosts import TEMPERATURE, set_cap, set_gpu, unit_property

LAST_RELEASE = "e555c44"
DAEMON = "hosttune-daemon.service"
CONFIG = """\
version: 1
metrics: true
lanes:
  protected: {cores: [0], exclusive: true, containers: [web], units: [lab-api.service]}
  ci: {cores: rest, max_frequency: 4.5 GHz, containers: ["job*"]}
gpus:
  all: {power_limit: 500 W}
profiles:
  quiet:
    lanes: {ci: {max_frequency: 3.5 GHz}}
    gpus: {all: {power_limit: 450 W}}
  hot:
    when: {cpu_above: 85 C, until_below: 75 C}
    lanes: {ci: {max_frequency: 3 GHz}}
"""
# Prints the files' values whenever they differ from the last look.
WATCH = """\
while :; do
  now=
  for file; do read -r value <"$file"; now+="$value "; done
  [[ $now == "$last" ]] || echo "$now"
  last=$now
  sleep 0.2
done
"""


@pytest.fixture
def old_guest(guest, tmp_path):
    """It has the last release installed, and gets this checkout back however the test ends."""
    archive = subprocess.check_output(["git", "-C", PROJECT, "archive", LAST_RELEASE])
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    try:
        lab("install", tmp_path)
        yield guest
    finally:
        if __version__ not in guest.sh("hosttune --version", check=False).stdout:
            lab("install", PROJECT)


def caps(khz):
    return {cpu: khz if cpu > 1 else PEAK_KHZ for cpu in range(8)}


def starts(guest):
    """Changes if a tenant, a stranger or Docker is restarted."""
    return guest.sh(
        "docker inspect --format '{{.State.Pid}}' web job stranger\n"
        "systemctl show --value --property MainPID lab-api lab-other docker"
    ).stdout.split()


def test_an_upgrade_disturbs_nothing_and_can_be_reverted(old_guest):
    guest = old_guest
    guest.sh(f"echo 50000 >{TEMPERATURE}")
    ids = [guest.container("web"), guest.container("job", "--cpuset-cpus=4-5")]
    ids.append(guest.container("stranger"))
    guest.service("lab-api.service")
    guest.service("lab-other.service")
    set_cap(guest, 4_000_000, 7)
    set_gpu(guest, 0, "persistence", 1)
    set_gpu(guest, 0, "limit", 550_000)
    found_caps, found_mask = guest.caps(), guest.read("/proc/irq/default_smp_affinity")

    assert guest.hosttune("--version").stdout == "hosttune 0.1.0\n"
    guest.config(CONFIG)
    guest.hosttune("install")
    guest.hosttune("profile", "on", "quiet")
    units = [*(f"docker-{id_}.scope" for id_ in ids), "lab-api.service", "lab-other.service"]
    watched = [
        *(f"/sys/fs/cgroup/system.slice/{unit}/cpuset.cpus.effective" for unit in units),
        *(f"{CPUFREQ}/policy{cpu}/scaling_max_freq" for cpu in (0, 7)),
        *("/proc/irq/default_smp_affinity", "/dev/labgpu/0/limit"),
    ]
    guest.write("/etc/hosttune/watch", WATCH)
    command = ("bash", "/etc/hosttune/watch", *watched)
    guest.service("lab-watch.service", "StandardOutput=truncate:/run/lab-watch", command=command)
    before, old_daemon = starts(guest), unit_property(guest, DAEMON, "MainPID")

    lab("install", PROJECT)

    # The old daemon fails once it loads a file of the new package, and systemd starts the new one.
    guest.container("job2")
    set_gpu(guest, 1, "limit", 600_000)
    guest.sh(f"echo 5000000 >{CPUFREQ}/policy4/scaling_max_freq")
    # The timer's pass is new code in the old sandbox, which cannot clear the two pins that this
    # release no longer sets. It heals all else, and names the second command.
    guest.sh("systemctl start hosttune.service", check=False)
    errors = [line for line in guest.journal("hosttune.service") if line.startswith("error:")]
    assert {line.split()[2] for line in errors} == {"docker.service:", "machine.slice:"}
    assert all("run `hosttune install`" in line for line in errors)
    assert guest.gpu(1) == (450, True)
    guest.container("job3")
    guest.becomes(lambda: (guest.container_cpus("job3"), guest.caps()), ("2-7", caps(3_500_000)))

    guest.hosttune("install")
    assert unit_property(guest, DAEMON, "MainPID") not in (old_daemon, "0")
    assert guest.hosttune("apply").stderr == ""
    guest.hosttune("check")
    assert (guest.container_cpus("job2"), guest.gpu(1)) == ("2-7", (450, True))
    assert guest.read("/run/lab-watch").splitlines() == [
        f"0-1 2-7 2-7 0-1 2-7 {PEAK_KHZ} 3500000 fc 450000 "
    ]
    assert starts(guest) == before
    print(*guest.journal(DAEMON, "hosttune.service"), sep="\n")

    guest.sh(f"echo 99000 >{TEMPERATURE}")
    guest.becomes(guest.caps, caps(3_000_000))

    guest.hosttune("revert")
    guest.becomes(guest.caps, found_caps)
    assert (guest.gpu(0), guest.gpu(1)) == ((550, True), (600, False))
    assert guest.container_cpus("job") == "4-5"
    assert {*map(guest.container_cpus, ("web", "stranger", "job2"))} == {ALL_CPUS}
    assert {*map(guest.unit_cpus, ("lab-api.service", "lab-other.service"))} == {ALL_CPUS}
    assert guest.read("/proc/irq/default_smp_affinity") == found_mask
