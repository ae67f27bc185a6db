"""What a release and a resume leave behind on a real kernel, under a real systemd."""

from tests.vm.guest import ALL_CPUS
from tests.vm.hosts import apply, set_online, unit_property
from tests.vm.strangers import LANE, OPEN, interrupts, shield_config

UNITS = "/etc/systemd/system"
SLICE = "hosttune-ci.slice"
MASKS = "cat /proc/irq/default_smp_affinity /sys/devices/virtual/workqueue/cpumask"
SUSPEND = (
    "echo processors >/sys/power/pm_test; echo mem >/sys/power/state; echo none >/sys/power/pm_test"
)
DETACHED = "<&- >&- 2>&-"
# It joins a cgroup, and then runs each line that is written to its pipe.
SHELL = """
echo $$ >/sys/fs/cgroup/$2/cgroup.procs
echo $$ >/run/lab-$1.pid
exec 3<>/run/lab-$1.pipe
while read -r line <&3; do eval "$line"; done
"""


def service_file(*lines):
    return "\n".join(["[Service]", "ExecStart=sleep inf", *lines, ""])


def cpus_of(guest, *units):
    return [guest.unit_cpus(unit) for unit in units]


def start_shell(guest, name, cgroup):
    guest.write("/run/lab-shell", SHELL)
    guest.sh(
        f"rm -f /run/lab-{name}.*; mkfifo /run/lab-{name}.pipe\n"
        f"setsid bash /run/lab-shell {name} {cgroup} {DETACHED} &"
    )
    return guest.until(lambda: guest.sh(f"cat /run/lab-{name}.pid", check=False).stdout.strip())


def fork(guest, name, first=":"):
    """Has that shell run a command and then start a child. Returns the child's pid."""
    pid = f"/run/lab-{name}.child"
    line = f"{first}; sleep inf & echo $! >{pid}\n"
    guest.sh(f"rm -f {pid}; cat >/run/lab-{name}.pipe", input=line)
    return guest.until(lambda: guest.sh(f"cat {pid}", check=False).stdout.strip(), 120)


def masks_of(guest, *pids):
    paths = " ".join(f"/proc/{pid}/status" for pid in pids)
    return guest.sh(f"grep -h Cpus_allowed_list {paths}").stdout.split()[1::2]


def test_a_units_own_files_count_under_the_shield_and_after_a_release(guest):
    own, plain, tenant, by_hand = names = [
        f"lab-{n}.service" for n in ("own", "plain", "db", "set")
    ]
    for name, pin in zip(names, ("1-4", "", "3-4", ""), strict=True):
        guest.write(f"{UNITS}/{name}", service_file(f"AllowedCPUs={pin}"))
    guest.sh(
        f"systemctl daemon-reload; systemctl start {' '.join(names)}\n"
        f"systemctl set-property --runtime {by_hand} AllowedCPUs=0-2"
    )
    guest.service("lab-job.service", f"Slice={SLICE}")
    guest.config(shield_config(f"units: [{tenant}]", "memory_max: 1 GiB, memory_nodes: [1]"))
    apply(guest)
    assert cpus_of(guest, *names) == ["2-4", OPEN, LANE, "2"]

    # As `systemctl edit` does it. This drop-in sorts after hosttune's.
    guest.write(f"{UNITS}/{own}.d/override.conf", "[Service]\nAllowedCPUs=\nAllowedCPUs=0,6-7\n")
    guest.write(f"{UNITS}/{plain}", service_file("AllowedCPUs=1,5"))
    guest.sh("systemctl daemon-reload")
    guest.hosttune("check", code=1)
    apply(guest)
    assert cpus_of(guest, own, plain) == ["6-7", "5"]
    assert apply(guest) == []

    guest.hosttune("revert")
    assert cpus_of(guest, *names) == ["0,6-7", "1,5", "3-4", "0-2"]
    units = " ".join([*names, SLICE, "init.scope", "user.slice", "ssh.service"])
    asks = guest.sh(f"systemctl show --value --property NeedDaemonReload {units}").stdout
    assert {*asks.split()} == {"no"}
    in_force = "grep -rlE '^(Allowed|Memory(Swap)?Max)' /run/systemd/{system.control,transient}"
    assert guest.sh(in_force).stdout.split() == [
        f"/run/systemd/system.control/{by_hand}.d/50-AllowedCPUs.conf"
    ]

    for name in (plain, tenant):
        guest.write(f"{UNITS}/{name}", service_file("AllowedCPUs=6"))
    lines = "[Slice]\nAllowedCPUs=7\nAllowedMemoryNodes=0\nMemoryMax=512M\n"
    guest.write(f"{UNITS}/{SLICE}", lines)
    guest.sh(f"systemctl daemon-reload; systemctl restart {plain} {tenant} {by_hand}")
    guest.sh(f"systemctl stop {SLICE}")
    guest.service("lab-next-job.service", f"Slice={SLICE}")
    assert cpus_of(guest, plain, tenant, by_hand, SLICE) == ["6", "6", "0-2", "7"]
    folder = f"/sys/fs/cgroup/hosttune.slice/{SLICE}"
    values = guest.sh(f"cat {folder}/cpuset.mems {folder}/memory.max").stdout.split()
    assert values == ["0", str(512 << 20)]


def test_the_daemon_releases_from_its_sandbox_and_heals_a_pin_that_a_reload_gave_back(guest):
    def drop_ins():
        made = "grep -rl set-property /run/systemd/{system.control,transient} | grep -v hosttune-ci"
        return guest.sh(f"{made} | sort | xargs -r grep -H =").stdout

    guest.container("unlisted", "--cpuset-cpus=1-3")
    found = drop_ins()  # runc makes some for the container's scope
    guest.write(f"{UNITS}/lab-own.service", service_file())
    guest.write(f"{UNITS}/lab-own.service.d/50-AllowedCPUs.conf", "[Service]\nAllowedCPUs=1-4\n")
    guest.sh("systemctl daemon-reload; systemctl start lab-own.service")
    guest.config(shield_config("containers: [web]"))
    guest.hosttune("install", timeout=300)
    guest.sh("systemctl stop hosttune.timer hosttune.service")
    assert (guest.container_cpus("unlisted"), guest.unit_cpus("lab-own.service")) == ("2-3", "2-4")
    guest.sh("systemctl daemon-reload")
    guest.becomes(lambda: guest.container_cpus("unlisted"), "2-3", 25)

    guest.config("version: 1\nlanes: {ci: {cores: rest}}\n")
    guest.sh("systemctl reload hosttune-daemon")
    guest.becomes(drop_ins, found, 90)
    assert unit_property(guest, "lab-own.service", "NeedDaemonReload") == "no"
    guest.sh("systemctl daemon-reload")
    assert unit_property(guest, "lab-own.service", "AllowedCPUs") == "1-4"
    assert [line for line in guest.journal("hosttune-daemon") if "failed" in line] == []


def test_revert_undoes_a_lane_move_a_hotplug_and_forks_and_a_resume_is_healed(guest):
    serial = guest.sh("cd /sys/kernel/irq; dirname $(grep -lx ttyS0 */actions)").stdout.strip()
    affinity = f"/proc/irq/{serial}/smp_affinity_list"
    first = guest.read(affinity).strip()
    # virtio makes its interrupts anew after a suspend, often under other numbers. So they start
    # with what the kernel gives them then, and not with a pin that could never return.
    guest.sh(SUSPEND)
    guest.service("lab-db.service")
    pids = [
        start_shell(guest, "root", "."),
        start_shell(guest, "db", "system.slice/lab-db.service"),
    ]
    try:
        guest.sh(f"echo 0-3 >{affinity}")
        before = guest.sh(MASKS).stdout, interrupts(guest)
        guest.config(shield_config("units: [lab-db.service]", cores="[0, 1]"))
        apply(guest)
        pids.append(fork(guest, "root"))
        assert masks_of(guest, *pids) == ["4-7", "0-3", "4-7"]

        # The open CPUs are now just what the interrupt had of its own.
        guest.config(shield_config("units: [lab-db.service]", cores="[2, 3]"))
        apply(guest)
        assert apply(guest) == []

        pids.append(fork(guest, "db", SUSPEND))
        assert masks_of(guest, pids[1], pids[3]) == [ALL_CPUS, ALL_CPUS]
        guest.hosttune("check", code=1)
        healed = f"cgroup /system.slice/lab-db.service: threads {ALL_CPUS} -> 4-7 (hardware)"
        assert healed in apply(guest)
        assert masks_of(guest, pids[1], pids[3]) == ["4-7", "4-7"]

        pids.append(fork(guest, "root"))  # no pass sees this one before the revert
        guest.sh(f"echo {pids[2]} >/sys/fs/cgroup/user.slice/ssh.service/cgroup.procs")
        set_online(guest, 0, 2, 3)
        guest.hosttune("revert")
        set_online(guest, 1, 2, 3)
        guest.becomes(lambda: masks_of(guest, *pids), [ALL_CPUS] * 5)
        assert guest.sh(MASKS).stdout == before[0]
        assert interrupts(guest)["ttyS0"] == "0-3"
        assert cpus_of(guest, "init.scope", "user.slice", "lab-db.service") == [ALL_CPUS] * 3
        assert interrupts(guest) == before[1]
    finally:
        guest.sh(f"kill {' '.join(pids)}; echo {first} >{affinity}; echo none >/sys/power/pm_test")
