"""Pins that go straight into a cgroup. From Linux 7.0, a reload of systemd empties them."""

import json

from hosttune.engine.fights import FIGHT_HEALS
from tests.vm.drivers import needs_firmware
from tests.vm.guest import ALL_CPUS, EMPTIES_CPUSETS
from tests.vm.hosts import LEGACY_GPU, apply, unit_property
from tests.vm.strangers import LANE, OPEN, shield_config, start_domain, vcpus


def reload(guest, slice_="system.slice"):
    """systemd writes a slice's cgroups again only when a unit in it next starts or changes."""
    guest.sh(f"systemctl daemon-reload; systemd-run --quiet --wait --slice {slice_} true")


def test_only_the_newer_guests_kernel_loses_a_direct_pin(guest):
    scope = f"docker-{guest.container('plain')}.scope"
    guest.service("lab-beside.service", "AllowedCPUs=2")  # this switches the controller on
    guest.sh(f"echo 3 >/sys/fs/cgroup/system.slice/{scope}/cpuset.cpus")
    reload(guest)
    assert guest.container_cpus("plain") == (ALL_CPUS if EMPTIES_CPUSETS else "3")


def test_a_stranger_keeps_its_pin_and_the_daemon_heals_those_with_a_gpu(guest):
    names = ("llm", "render", "plain")
    scopes = [f"docker-{guest.container(name, *LEGACY_GPU)}.scope" for name in names[:2]]
    guest.container("plain")

    def cpus():
        return [*map(guest.container_cpus, names)]

    guest.config(shield_config("containers: [llm]"))
    apply(guest)
    assert cpus() == [LANE, OPEN, OPEN]
    assert json.loads(guest.hosttune("status", "--format=json").stdout)["lanes"][0]["shield"] == (
        "guarded"
    )
    page = " ".join(guest.hosttune("status").stdout.split())
    warning = "a reload of systemd unpins container llm, container render until"
    assert (warning in page) == EMPTIES_CPUSETS
    assert unit_property(guest, "docker.service", "NeedDaemonReload") == "no"

    reload(guest)
    assert cpus() == ([ALL_CPUS, ALL_CPUS, OPEN] if EMPTIES_CPUSETS else [LANE, OPEN, OPEN])

    guest.hosttune("install", timeout=300)
    guest.sh("systemctl stop hosttune.timer hosttune.service")
    guest.becomes(cpus, [LANE, OPEN, OPEN])
    for _ in range(FIGHT_HEALS + 1):  # so many would count as a fight, if a reload were a rival
        reload(guest)
        guest.becomes(cpus, [LANE, OPEN, OPEN], timeout=15)  # sooner than the daemon's own round

    # A property would have made systemd write the device rules again, and so take the GPU away.
    assert [unit_property(guest, scope, "AllowedCPUs") for scope in scopes] == ["", ""]
    guest.hosttune("revert")
    assert cpus() == [ALL_CPUS] * 3
    reload(guest)
    assert cpus() == [ALL_CPUS] * 3


@needs_firmware
def test_vms_keep_their_pins_with_no_daemon(guest):
    def cpus():
        return vcpus(guest, "db"), vcpus(guest, "other")

    start_domain(guest, "db")
    start_domain(guest, "other")
    guest.config(shield_config("vms: [db]"))
    apply(guest)
    assert cpus() == (LANE, OPEN)

    reload(guest, "machine.slice")
    assert cpus() == (LANE, OPEN)
    assert [line for line in apply(guest) if "(new)" not in line] == []

    guest.config(shield_config("vms: [db]", cores="[3]"))
    apply(guest)
    reload(guest, "machine.slice")
    assert cpus() == ("6-7", "0-5")

    guest.hosttune("revert")
    assert cpus() == (ALL_CPUS, ALL_CPUS)
