"""`lend` under the installed daemon, read back from the kernel."""

import json

from tests.vm import lenders
from tests.vm.guest import ALL_CPUS, PEAK_KHZ
from tests.vm.hosts import apply, set_online, stored, unit_property
from tests.vm.lenders import CI_SLICE, CONFIG, DAEMON, LENT, NOT_LENT, OWN, WITH_LOAN


def affinity(guest, unit):
    return guest.sh(f"taskset -cp {unit_property(guest, unit, 'MainPID')}").stdout.split()[-1]


def test_every_borrower_gets_the_core_and_a_frozen_docker_holds_up_no_recall(guest):
    guest.service("lab-stranger.service")
    guest.container("narrow", f"--cgroup-parent={CI_SLICE}", "--cpuset-cpus=7")
    builder = lenders.start(guest)
    pinned = ("taskset", "-c", "6", "sleep", "inf")
    guest.service("lab-pinned.service", f"Slice={CI_SLICE}", command=pinned)
    before = guest.journal(DAEMON)
    lenders.build(guest)
    guest.becomes(lambda: lenders.state(guest, builder), LENT)
    assert guest.unit_cpus("lab-pinned.service") == WITH_LOAN
    assert (guest.container_cpus("narrow"), affinity(guest, "lab-pinned.service")) == ("7", "6")
    assert [*map(guest.unit_cpus, ("lab-api.service", "lab-stranger.service"))] == ["0-5", OWN]
    assert guest.read("/proc/irq/default_smp_affinity") == "c0\n"
    assert guest.hosttune("check").stdout == ""
    guest.container("buildx_late")
    guest.becomes(lambda: guest.container_cpus("buildx_late"), WITH_LOAN)
    assert stored(guest, "buildx_late") == unit_property(guest, CI_SLICE, "AllowedCPUs") == OWN

    guest.sh("systemctl kill --kill-whom=main --signal=STOP docker")
    try:
        lenders.request(guest, 1)
        guest.becomes(lambda: lenders.state(guest, builder)[0], OWN, timeout=5)
        guest.becomes(lambda: lenders.state(guest, builder), NOT_LENT)
    finally:
        guest.sh("systemctl kill --kill-whom=main --signal=CONT docker")
    assert guest.container_cpus("buildx_late") == guest.unit_cpus("lab-pinned.service") == OWN
    assert affinity(guest, "lab-pinned.service") == "6"
    guest.sh("docker rm --force buildx_buildkit_0")
    status = json.loads(guest.hosttune("status", "--format=json").stdout)
    assert status["lanes"][0]["loan"]["recalls"] == 1
    news = guest.journal(DAEMON)[len(before) :]
    assert not [line for line in news if "drift" in line or "loan" in line], news


def test_a_loan_ends_with_its_daemon_and_before_any_other_change(guest):
    def lent_again(command):
        guest.sh(command)
        guest.becomes(lambda: lenders.state(guest, builder), LENT)

    builder = lenders.start(guest, "Restart=no", "WatchdogSec=40")
    lenders.build(guest)
    for signal in ("KILL", "STOP"):
        lent_again(f"systemctl start {DAEMON}")
        guest.sh(f"systemctl kill --kill-whom=main --signal={signal} {DAEMON}")
        guest.becomes(lambda: lenders.state(guest, builder), NOT_LENT, timeout=90)
        guest.becomes(lambda: unit_property(guest, DAEMON, "ActiveState"), "failed")
    assert unit_property(guest, DAEMON, "Result") == "watchdog"

    lent_again(f"systemctl start {DAEMON}")
    guest.hosttune("pause", "1h")
    assert lenders.state(guest, builder) == NOT_LENT

    lent_again("hosttune resume")
    set_online(guest, False, 5)
    guest.becomes(lambda: "4-7" in guest.read(f"{builder}/cpuset.cpus"), False)
    lent_again("echo 1 >/sys/devices/system/cpu/cpu5/online")

    guest.config(CONFIG.replace(", lend: {to: ci, spare: 2}", ""))
    assert not [line for line in apply(guest) if "drift" in line]
    assert lenders.state(guest, builder) == NOT_LENT and guest.caps()[5] == PEAK_KHZ

    guest.config(CONFIG)
    lent_again(f"systemctl reload {DAEMON}")
    guest.hosttune("revert")
    assert lenders.state(guest, builder) == (ALL_CPUS, PEAK_KHZ)
