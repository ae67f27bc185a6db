"""Exclusive lanes on a real kernel. Every read-back asks the kernel about each thread."""

import json
import time

import pytest

from tests.vm.drivers import needs_firmware
from tests.vm.guest import ALL_CPUS, SUITE
from tests.vm.hosts import LEGACY_GPU, apply, set_online, stored, unit_property
from tests.vm.strangers import (
    LANE,
    OPEN,
    cgroups_on,
    interrupts,
    interrupts_on,
    movable_kernel_threads_on,
    plain_cgroup,
    shield_config,
    start_domain,
    threads_on,
    vcpus,
)

MASKS = "cat /proc/irq/default_smp_affinity /sys/devices/virtual/workqueue/cpumask"
PROTECTED_SLICE = "--cgroup-parent=hosttune-protected.slice"
LOOK = "grep Cpus_allowed_list /proc/self/status"


def scope(container_id):
    return f"docker-{container_id}.scope"


def protected(guest):
    return json.loads(guest.hosttune("status", "--format=json").stdout)["lanes"][0]


def install_the_daemon_alone(guest):
    guest.hosttune("install", timeout=300)
    guest.sh("systemctl stop hosttune.timer hosttune.service")


def test_everything_else_leaves_with_no_restart_and_revert_gives_it_back(guest):
    web = guest.container("web")
    guest.container("unlisted", "--cpuset-cpus=1-3")
    guest.service("lab-db.service")
    guest.service("lab-own.service", "AllowedCPUs=0-2")
    guest.sh("systemctl start cron")
    plain_cgroup(guest, "lab-plain")
    pids = "pgrep -x 'sleep|cron|dockerd|containerd'"
    before = guest.sh(pids).stdout, guest.sh(MASKS).stdout, interrupts(guest)
    kernel_threads = movable_kernel_threads_on(guest)
    assert {"init.scope", "ssh.service", "cron.service", "lab-plain"} <= cgroups_on(guest)

    guest.config(shield_config("containers: [web], units: [lab-db.service]"))
    log = apply(guest)
    assert "container unlisted: cpus 1-3 -> 2-3 (config)" in log
    assert "unit lab-own.service: cpus 0-2 -> 2 (config)" in log
    tenants = {scope(web), "lab-db.service", "docker.service"}
    assert cgroups_on(guest) == tenants
    assert (guest.container_cpus("web"), stored(guest, "unlisted")) == (LANE, "1-3")
    assert movable_kernel_threads_on(guest) == set()
    assert guest.sh(MASKS).stdout.split() == ["fc", "fc"]
    lane = protected(guest)
    assert lane["shield"] == "guarded" and lane["immovable"]["threads"] > 0
    fixed = {name for name in interrupts_on(guest) if not name.isdigit()}
    assert len(fixed) == lane["immovable"]["interrupts"] and "ttyS0" not in fixed
    assert apply(guest) == []
    guest.hosttune("check")
    assert unit_property(guest, "cron.service", "NeedDaemonReload") == "no"

    guest.sh("systemctl restart lab-own.service; systemctl daemon-reload")
    assert guest.unit_cpus("lab-own.service") == "2"
    apply(guest)
    assert cgroups_on(guest) == tenants

    guest.config(shield_config("containers: [web], units: [lab-db.service]", cores="[3]"))
    apply(guest)
    assert cgroups_on(guest, "6-7") == tenants
    assert movable_kernel_threads_on(guest, "6-7") == set()
    assert (guest.container_cpus("unlisted"), guest.unit_cpus("lab-own.service")) == ("1-3", "0-2")

    guest.hosttune("revert")
    assert (guest.sh(MASKS).stdout, interrupts(guest)) == before[1:]
    assert len({*guest.sh(pids).stdout.split()} - {*before[0].split()}) == 1  # lab-own's restart
    assert movable_kernel_threads_on(guest) >= kernel_threads
    for unit in ("init.scope", "user.slice", "cron.service", "lab-plain"):
        assert guest.unit_cpus(unit) == ALL_CPUS
    assert unit_property(guest, "cron.service", "AllowedCPUs") == ""
    assert unit_property(guest, "lab-own.service", "AllowedCPUs") == "0-2"


def test_the_daemon_guards_a_lane_against_newborns_restarts_and_hotplug(guest):
    web = guest.container("web", "--restart=always")
    guest.config(shield_config("containers: ['web*'], units: ['lab-app-*.service', 'lab-*.scope']"))
    install_the_daemon_alone(guest)
    tenants = {scope(web), "docker.service"}

    def is_guarded(timeout=25):  # sooner than the daemon's own round
        guest.becomes(lambda: cgroups_on(guest), tenants, timeout)

    is_guarded()
    guest.sh("systemctl reload hosttune-daemon")
    guest.service("lab-newborn.service")
    plain_cgroup(guest, "lab-plain")
    guest.service("lab-app-1.service")
    guest.sh("setsid systemd-run --scope --unit lab-job sleep inf <&- >&- 2>&- &")
    tenants |= {"lab-app-1.service", "lab-job.scope"}
    is_guarded()
    guest.becomes(lambda: guest.unit_cpus("lab-job.scope"), LANE)
    guest.container("visitor")
    tenants.add(scope(guest.container("web-2", "--restart=always")))
    is_guarded()
    guest.becomes(lambda: guest.container_cpus("web-2"), LANE)

    guest.sh("systemctl restart docker")
    is_guarded(90)
    set_online(guest, 0, 6, 7)
    guest.sh("systemctl reload hosttune-daemon")
    guest.service("lab-meanwhile.service")
    guest.becomes(lambda: guest.unit_cpus("lab-meanwhile.service"), "2-5")
    set_online(guest, 1, 6, 7)
    guest.becomes(lambda: guest.unit_cpus("lab-meanwhile.service"), OPEN, 90)
    is_guarded()
    guest.becomes(lambda: movable_kernel_threads_on(guest), set())
    assert [line for line in guest.journal("hosttune-daemon") if "failed" in line] == []


def test_a_sealed_lane_needs_no_daemon_and_a_large_container_survives_a_reboot(guest):
    web = guest.container("web", PROTECTED_SLICE, "--restart=always")
    guest.config(shield_config(ci="units: [docker.service, machine.slice]"))
    apply(guest)
    assert protected(guest)["shield"] == "sealed"
    newborns = (
        f"docker run --rm --network host busybox {LOOK}; systemd-run -qP {LOOK}; {LOOK}\n"
        f"systemd-run -qP --slice machine.slice {LOOK}"
    )
    assert guest.sh(newborns).stdout.split()[1::2] == [OPEN] * 4
    guest.sh("systemctl daemon-reload; systemctl restart docker")
    guest.becomes(lambda: cgroups_on(guest), {scope(web)})
    assert guest.sh("docker run --rm --cpus 7 --network host busybox true", False).returncode

    guest.hosttune("revert")
    guest.sh("systemctl restart docker")
    guest.container("big", "--cpus=7", "--restart=always")
    guest.config(shield_config())
    guest.hosttune("resume")
    guest.hosttune("install", timeout=300)
    for disturb in (lambda: None, lambda: guest.sh("systemctl restart docker"), guest.reboot):
        disturb()
        guest.becomes(lambda: cgroups_on(guest), {scope(web), "docker.service"}, 120)
        guest.sh("docker restart big")
        guest.becomes(lambda: guest.container_cpus("big"), OPEN)


def test_irqbalance_is_told_and_the_two_do_not_fight(guest):
    kept = "ttyS0"
    restart = "systemctl restart irqbalance; until ls /run/irqbalance/*.sock; do sleep 0.2; done"
    guest.sh(restart)
    guest.config(shield_config(f"interrupts: [{kept}]"))
    install_the_daemon_alone(guest)

    def irqbalance_says():
        ask = (
            "import glob, socket; s = socket.socket(socket.AF_UNIX)\n"
            "s.connect(*glob.glob('/run/irqbalance/*.sock')); s.send(b'setup')\n"
            "print(s.recv(999).decode())"
        )
        return int(guest.sh("python3 -IS -", input=ask).stdout.split()[-1].replace(",", ""), 16)

    guest.becomes(irqbalance_says, 0b11)
    on_lane = interrupts_on(guest)
    assert interrupts(guest)[kept] == LANE

    guest.sh(restart)  # it forgets the ban, and places everything afresh
    guest.becomes(irqbalance_says, 0b11, 90)
    guest.becomes(lambda: (interrupts_on(guest), interrupts(guest)[kept]), (on_lane, LANE), 90)
    guest.sh("systemctl stop hosttune-daemon")
    time.sleep(25)  # two of irqbalance's scans, with nobody to correct it
    assert (interrupts_on(guest), interrupts(guest)[kept]) == (on_lane, LANE)
    assert [line for line in apply(guest) if "(new)" not in line] == []
    guest.hosttune("check", user="tester")
    guest.hosttune("revert")
    guest.becomes(irqbalance_says, 0)


@pytest.mark.skipif(SUITE == "bookworm", reason="hosttune pins nothing through Podman 4.3")
def test_podman_and_a_legacy_gpu_container_of_another_engine(guest):
    guest.write("/etc/default/hosttune", f"DOCKER_HOST={guest.podman()}\n")
    for name in ("web", "unlisted"):
        guest.container(name, engine="podman")
    gpu = guest.container("llm", *LEGACY_GPU, "--cpuset-cpus=1-3")
    # If systemd applied the scope's settings again, device filter and all, this would be 1-3 again.
    guest.sh(f"echo 3 >/sys/fs/cgroup/system.slice/{scope(gpu)}/cpuset.cpus")
    guest.config(shield_config("containers: [web]"))
    assert f"container unlisted: cpus {ALL_CPUS} -> {OPEN} (config)" in apply(guest)
    assert (guest.unit_cpus("containerd.service"), guest.container_cpus("llm")) == (OPEN, "3")
    others = ("/", "/system.slice/docker.service")
    (only,) = {cgroup for flags, cgroup, name in threads_on(guest, LANE) if cgroup not in others}
    assert guest.sh("podman inspect --format '{{.Id}}' web").stdout.strip() in only
    assert apply(guest) == []
    guest.hosttune("revert")
    assert guest.container_cpus("llm") == "3"


@needs_firmware
def test_vms_on_real_libvirt(guest):
    start_domain(guest, "db_main")
    start_domain(guest, "other", more='<cputune><vcpupin vcpu="0" cpuset="0-3"/></cputune>')
    guest.config(shield_config("vms: ['db_*']"))
    assert f"vm db_main: cpus {ALL_CPUS} -> {LANE} (lane protected, config)" in apply(guest)
    assert (vcpus(guest, "db_main"), vcpus(guest, "other")) == (LANE, "2-3")
    assert apply(guest) == []
    guest.hosttune("check", user="tester")

    install_the_daemon_alone(guest)
    guest.sh("virsh -q destroy db_main")
    start_domain(guest, "db_main")
    guest.becomes(lambda: vcpus(guest, "db_main"), LANE, 20)

    # The edit that doctor prints to seal the lane.
    partition = "<resource><partition>/hosttune/protected</partition></resource>"
    assert partition in guest.hosttune("doctor", code=1).stdout
    start_domain(guest, "sealed", more=partition)
    assert vcpus(guest, "sealed") == LANE
    guest.hosttune("revert")
    assert (vcpus(guest, "db_main"), vcpus(guest, "other")) == (ALL_CPUS, "0-3")
