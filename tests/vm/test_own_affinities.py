"""Threads keep their own affinities. Before Linux 6.2 that is hosttune's work, not the kernel's."""

from tests.vm.guest import ALL_CPUS, SUITE
from tests.vm.hosts import apply, unit_property
from tests.vm.strangers import OPEN, shield_config

TENANTS = "containers: [web], units: [lab-db.service]"


def pinned_service(guest, name, cpus):
    """Its process is pinned from outside, so no unit file shows it."""
    guest.service(name, "Type=exec")
    pid = unit_property(guest, name, "MainPID")
    guest.sh(f"taskset -pc {cpus} {pid}")
    return pid


def affinities(guest, *pids):
    paths = " ".join(f"/proc/{pid}/status" for pid in pids)
    return guest.sh(f"grep -h Cpus_allowed_list {paths}").stdout.split()[1::2]


def test_only_the_older_guests_kernel_forgets_an_affinity(guest):
    pid = pinned_service(guest, "lab-pinned.service", "3")
    guest.sh("systemctl set-property --runtime lab-pinned.service AllowedCPUs=2-5")
    assert affinities(guest, pid) == ["2-5" if SUITE == "bookworm" else "3"]


def test_strangers_and_tenants_keep_theirs_through_apply_a_move_and_revert(guest):
    guest.container("web")
    web = guest.sh("docker inspect --format '{{.State.Pid}}' web").stdout.strip()
    guest.sh(f"taskset -pc 1-2 {web}")
    guest.service("lab-declared.service", "Type=exec", "CPUAffinity=0-3")
    pids = [
        web,
        pinned_service(guest, "lab-db.service", "0,7"),
        unit_property(guest, "lab-declared.service", "MainPID"),
        pinned_service(guest, "lab-outside.service", "5"),
        pinned_service(guest, "lab-on-lane.service", "0"),
        pinned_service(guest, "lab-free.service", ALL_CPUS),
    ]
    own = ["1-2", "0,7", "0-3", "5", "0", ALL_CPUS]
    assert affinities(guest, *pids) == own

    guest.config(shield_config(TENANTS))
    apply(guest)
    assert affinities(guest, *pids) == ["1", "0", "2-3", "5", OPEN, OPEN]
    assert [line for line in apply(guest) if "(new)" not in line] == []

    guest.config(shield_config(TENANTS, cores="[3]"))
    apply(guest)
    assert affinities(guest, *pids) == ["6-7", "7", "0-3", "5", "0", "0-5"]

    guest.hosttune("revert")
    assert affinities(guest, *pids) == own
