"""Whatever started before hosttune still starts, under the real Docker, systemd and libvirt."""

from tests.vm.drivers import needs_firmware
from tests.vm.guest import ALL_CPUS
from tests.vm.hosts import apply
from tests.vm.strangers import LANE, OPEN, shield_config, start_domain, vcpus

START_DAEMON = "systemd-run -q --unit lab-daemon --property Type=notify hosttune daemon"
UNITS = {
    "lab-stranger": "CPUAffinity=0",
    "lab-job@": "CPUAffinity=1",
    "lab-tenant": "CPUAffinity=5\nNUMAPolicy=bind\nNUMAMask=1",
}


def test_docker_takes_any_cpus_and_a_release_leaves_the_shield_up(guest):
    guest.container("web", "--restart=always")
    guest.service("lab-db.service")
    guest.config(shield_config("containers: [web], units: [lab-db.service]", cores="0-2"))
    apply(guest)
    large = "docker run --rm --cpus 8 --network host busybox true"
    guest.sh(f"{large}; systemctl restart docker; {large}")
    apply(guest)

    def cpus():
        units = ("lab-db.service", "containerd.service", "ssh.service", "docker.service")
        return [guest.container_cpus("web"), *map(guest.unit_cpus, units)]

    assert cpus() == ["0-5", "0-5", "6-7", "6-7", ALL_CPUS]
    guest.hosttune("pause", "1h", "--release", "vms,containers")
    assert cpus() == [ALL_CPUS, "0-5", "6-7", "6-7", ALL_CPUS]
    guest.hosttune("pause", "1h", "--release", "units")
    apply(guest)
    assert cpus() == ["0-5", ALL_CPUS, "6-7", "6-7", ALL_CPUS]

    # A reload gives a container its stored pin back, and the daemon hears of that write.
    guest.container("visitor", "--cpuset-cpus=5-6")
    guest.sh(f"hosttune resume; {START_DAEMON}; systemctl daemon-reload")
    guest.becomes(lambda: guest.container_cpus("visitor"), "6", 20)  # sooner than its own round
    guest.sh("systemctl stop lab-daemon")


def test_services_with_pins_of_their_own_still_start(guest):
    for name, lines in UNITS.items():
        text = f"[Service]\nType=exec\nExecStart=sleep inf\nSlice=lab-pins.slice\n{lines}\n"
        guest.write(f"/run/systemd/system/{name}.service", text)
    guest.sh("systemctl start lab-tenant")
    guest.service("lab-plain.service", "Slice=lab-pins.slice")
    guest.config(shield_config("units: [lab-tenant.service], memory_nodes: 0"))
    said = "\n".join(apply(guest, code=3))
    for name in UNITS:
        assert f"sudo systemctl edit {name}.service" in said

    def restart(*names):
        """The CPUs of each one's process."""
        return guest.sh(
            f"systemctl restart {' '.join(names)}\n"
            f"for pid in $(systemctl show --value -p MainPID {' '.join(names)}); do\n"
            "  grep Cpus_allowed_list /proc/$pid/status\ndone"
        ).stdout.split()[1::2]

    assert restart("lab-stranger", "lab-job@7", "lab-tenant") == ["0", "1", "5"]
    apply(guest, code=3)
    assert restart("lab-stranger", "lab-job@7", "lab-tenant") == ["0", "1", "5"]
    assert guest.unit_cpus("lab-plain.service") == OPEN
    assert "leaking" in guest.hosttune("status", code=3, user="tester").stdout

    guest.sh("sed -i '/^CPUAffinity\\|^NUMA/d' /run/systemd/system/lab-*; systemctl daemon-reload")
    apply(guest)
    assert restart("lab-stranger", "lab-job@7", "lab-tenant") == [OPEN, OPEN, LANE]


@needs_firmware
def test_vms_with_pins_of_their_own_still_start(guest):
    pins = {"other": "1", "db": "5"}

    def start(name):
        pin = f'<cputune><vcpupin vcpu="0" cpuset="{pins[name]}"/></cputune>'
        start_domain(guest, name, more=pin)

    start("other")
    guest.config(shield_config("vms: [db]"))
    assert "sudo virsh edit other" in apply(guest, code=3)[-1]
    assert guest.unit_cpus("ssh.service") == OPEN
    assert "vm other keeps CPUs 1" in guest.hosttune("check", code=3, user="tester").stderr
    guest.sh("virsh -q destroy other")
    apply(guest)

    guest.sh(START_DAEMON)
    for name in pins:
        start(name)
    said = "\n".join(apply(guest, code=3))
    assert "vm db keeps CPUs 5 outside lane protected" in said
    emulator = "grep Cpus_allowed_list /proc/$(</run/libvirt/qemu/{}.pid)/status"
    assert [guest.sh(emulator.format(name)).stdout.split()[1] for name in pins] == ["1-7", "0-1,5"]
    assert {name: vcpus(guest, name) for name in pins} == pins

    guest.sh("systemctl stop lab-daemon; virsh -q destroy other; virsh -q destroy db")
    try:
        guest.sh("virsh -q define /tmp/other.xml")
        assert "vm other keeps CPUs 1" in apply(guest, code=3)[-1]
    finally:
        guest.sh("virsh -q undefine other")
