"""doctor against a real kernel, systemd and Docker. A run is slow here, so each has many faults."""

import json

import pytest

from hosttune.advice.doctor.checks import CHECKS
from hosttune.install.unit_files import TIMER, UNITS, render_unit
from tests.vm.guest import CONFIG
from tests.vm.hosts import LEGACY_GPU

LANES = """\
version: 1
lanes:
  protected: {cpus: 0-3, containers: [web], units: [lab-db.service]}
  ci: {cpus: 4-7, max_frequency: 4 GHz}
gpus:
  all: {power_limit: 400 W}
"""

TOOLS = "/usr/local/lib/lab-doctor"
GPU_NODES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm")

# Stand-ins that take the real programs' names and options.
STAND_INS = rf"""
mkdir -p {TOOLS}
for name in forgejo-runner nvidia-persistenced; do
  printf '#!/bin/sh\nsleep inf\n' >{TOOLS}/$name
done
chmod +x {TOOLS}/*
"""
CLEAN_UP = f"""
systemctl stop tuned
: >/etc/tuned/active_profile; : >/etc/tuned/profile_mode
rm -rf {TOOLS} /etc/cron.d/lab-doctor /etc/systemd/system.control/hosttune-*
rm -f {" ".join(GPU_NODES)}
"""


@pytest.fixture
def host(guest):
    guest.sh(STAND_INS)
    yield guest
    guest.sh(CLEAN_UP)


def hardware(gpu_node, isolated=""):
    """The guest has no NVIDIA card and boots without isolcpus, so doctor alone is shown them."""
    return f"""
    mount -t tmpfs none /sys/bus/pci/devices
    card=/sys/bus/pci/devices/0000:01:00.0; mkdir $card
    echo 0x10de >$card/vendor; echo 0x030000 >$card/class; echo {gpu_node} >$card/numa_node
    echo {isolated} >$card/isolated; mount --bind $card/isolated /sys/devices/system/cpu/isolated
    """


def doctor(guest, code, mounts=""):
    """The findings' text by check, and each check's status."""
    script = f"set -e\n{mounts}\nexec hosttune doctor --format json"
    result = guest.sh("unshare --mount bash -s", input=script, check=False)
    assert result.returncode == code, result.stdout + result.stderr
    report, found = json.loads(result.stdout), {}
    for finding in report["findings"]:
        found[finding["check"]] = f"{found.get(finding['check'], '')}{finding['saw']}\n"
    return found, {check["id"]: check["status"] for check in report["checks"]}


def start_stand_ins(guest, runner_options, persistenced_option):
    guest.write(f"{TOOLS}/runner.yml", f"container:\n  options: {runner_options}\n")
    guest.sh(
        f"systemd-run -q --unit lab-runner {TOOLS}/forgejo-runner daemon -c {TOOLS}/runner.yml\n"
        f"systemd-run -q --unit lab-nvidia {TOOLS}/nvidia-persistenced {persistenced_option}"
    )


def test_a_healthy_host_passes_every_check(host):
    host.config(LANES)
    host.service("lab-db", "CPUQuota=100%", "CPUAffinity=0-5")
    host.sh("; ".join(f"mknod {node} c 1 3" for node in GPU_NODES))
    on_card_0 = ("--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=0")
    host.container("web", "--cpus=3", *on_card_0, *(f"--device={node}" for node in GPU_NODES))
    host.container("buildx_buildkit_ci0", "--cgroup-parent=hosttune-ci.slice")
    start_stand_ins(host, "--cgroup-parent=hosttune-ci.slice", "--verbose")
    host.write("/etc/cron.d/lab-doctor", "0 * * * * root nvidia-smi -q -d POWER\n")
    host.hosttune("install")

    found, statuses = doctor(host, 0, hardware(gpu_node=0))

    assert found == {}
    assert statuses == dict.fromkeys(CHECKS, "passed")


def test_each_fault_is_found(host):
    host.config(LANES)
    for name in UNITS:
        text = render_unit(name, ["/opt/hosttune/bin/hosttune"], CONFIG)
        older = text.replace("AccuracySec=1s\n", "") if name == TIMER else text
        host.write(f"/etc/systemd/system/{name}", older)
    host.service("lab-db", "CPUQuota=200%", "CPUAffinity=1")
    host.sh("systemctl set-property --runtime lab-narrow.slice AllowedCPUs=2-5")
    host.container("web", "--cpus=3", *LEGACY_GPU, "--cgroup-parent=lab-narrow.slice")
    host.container("stray")
    start_stand_ins(host, "--init", "--no-persistence-mode")
    host.hosttune("apply", code=3)
    host.write("/etc/cron.d/lab-doctor", "# Quiet at night\n0 22 * * * root nvidia-smi -pl 450\n")
    host.write(f"{TOOLS}/quiet", '#!/bin/sh\ncpupower frequency-set -u "$1"\n')
    host.sh(
        f"""
        systemctl start --no-block tuned
        docker create --name buildx_buildkit_ci0 busybox true
        systemd-run -q --unit lab-quiet --on-calendar=2100-01-01 sh {TOOLS}/quiet 3GHz
        systemctl set-property hosttune-ci.slice AllowedCPUs=4-5
        chown tester {CONFIG}
        sed -i -E 's/("apply": [{{][^}}]*"time": )[0-9.]+/\\1'$((EPOCHSECONDS - 3600))/ \\
          /var/lib/hosttune/ledger.json
        systemctl start tuned  # waits for the start that is under way
        rmmod labfreq
        """
    )

    found, _ = doctor(host, 1, hardware(gpu_node=1, isolated="7"))

    expected = {
        "timer-running": "hosttune.timer is inactive",
        "timer-enabled": "is not enabled",
        "pass-recent": "min ago",
        "pass-succeeded": "was incomplete (containers)",
        "units-current": "hosttune.timer differs",
        "config-owner": f"{CONFIG} belongs to uid",
        "parent-slice": "lab-narrow.slice allows only CPUs 2-5, and holds container web",
        "narrow-affinity": "lab-db.service has CPUAffinity=1",
        "masking-drop-in": "/etc/systemd/system.control/hosttune-ci.slice.d/50-AllowedCPUs.conf",
        "isolated-cpus": "CPUs 7 of lane ci",
        "cap-cannot-bind": "no cpufreq driver",
        "rival-daemon": "tuned (tuned.service) is running",
        "rival-unit": "lab-quiet.service, started by lab-quiet.timer, sets a frequency cap",
        "rival-cron": "/etc/cron.d/lab-doctor:2 sets a GPU power limit",
        "runner-containers": "buildx_buildkit_ci0",
        "runner-jobs": "lab-runner.service is running",
        "oversubscribed": "add up to 5 CPUs, and it has 4",
        "floating": "container stray is in no lane, and runs on CPUs 0-7",
        "legacy-gpu": "container web",
        "persistence-off": "is running with --no-persistence-mode",
        "gpu-numa": "is on node 1",
    }
    assert found.keys() == expected.keys()
    assert {check: found[check] for check in found if expected[check] not in found[check]} == {}
    assert host.container_cpus("web") == "2-3"


def test_a_stopped_docker_stays_stopped_and_hides_no_finding(guest):
    guest.config("version: 1\nlanes: {ci: {cpus: 4-7, containers: [web]}}\n")
    guest.sh("systemctl stop docker.service")

    found, statuses = doctor(guest, 3, mounts="mount -t tmpfs none /sys/fs/cgroup")

    assert "is not cgroup v2" in found["cgroup-v2"]
    assert statuses["runner-containers"] == statuses["legacy-gpu"] == "unread"
    assert guest.sh("systemctl is-active docker.socket docker", check=False).stdout.split() == [
        "active",
        "inactive",
    ]


def test_an_engine_that_is_set_up_against_the_lanes(guest):
    guest.config("version: 1\nlanes: {ci: {cpus: 4-7, containers: [web]}}\n")
    settings = json.loads(original := guest.read("/etc/docker/daemon.json"))
    drop_in = "/run/systemd/system/containerd.service.d/affinity.conf"
    restart = "systemctl daemon-reload; systemctl restart containerd docker"
    try:
        settings["exec-opts"] = ["native.cgroupdriver=cgroupfs"]
        guest.write("/etc/docker/daemon.json", json.dumps(settings))
        guest.write(drop_in, "[Service]\nCPUAffinity=3-4\n")
        guest.sh(restart)
        guest.container("web", *LEGACY_GPU, "--cgroup-parent=hosttune-ci.slice")

        found, statuses = doctor(guest, 1)

        assert "the engine's cgroup driver is cgroupfs" in found["docker-driver"]
        assert "inherits from CPUAffinity=3-4 in containerd.service" in found["narrow-affinity"]
        assert statuses["legacy-gpu"] == "passed"
    finally:
        guest.write("/etc/docker/daemon.json", original)
        guest.sh(
            f"docker rm --force web; rm -r {drop_in.rpartition('/')[0]}; {restart}\n"
            "rmdir /sys/fs/cgroup/hosttune-ci.slice",
            check=False,
        )
