"""Strangers for the lab's guest, and what the kernel says of where they may run."""

import shlex

from hosttune.cpuset import CpuSet

LANE, OPEN = "0-1", "2-7"
_KERNEL_THREAD, _NO_SETAFFINITY = 0x00200000, 0x04000000
_THREADS = """
import glob
for task in glob.glob("/proc/[0-9]*/task/*"):
    try:
        head, _, tail = open(task + "/stat").read().rpartition(")")
        cpus = open(task + "/status").read().split("Cpus_allowed_list:")[1].split()[0]
        cgroup = open(task + "/cgroup").read().strip()[3:]
    except OSError:
        continue
    if tail.split()[0] != "Z":
        print(tail.split()[6], cpus, cgroup, head.partition("(")[2])
"""
_DOMAIN = """\
<domain type="qemu">
  <name>{name}</name><memory unit="MiB">16</memory><vcpu>1</vcpu>{more}
  <os><type arch="x86_64" machine="pc">hvm</type></os>
  <devices>
    <disk type="file"><source file="/tmp/{name}.img"/><target dev="hda"/></disk>
    <controller type="usb" model="none"/><memballoon model="none"/>
  </devices>
</domain>
"""


def shield_config(protected="", ci="", cores="[0]", name="ci"):
    return (
        f"version: 1\nlanes:\n  protected: {{cores: {cores}, exclusive: true, {protected}}}\n"
        f"  {name}: {{cores: rest, {ci}}}\n"
    )


def threads_on(guest, cpus):
    """Each thread that may run on one of these CPUs, as its flags, its cgroup and its name."""
    lane, rows = CpuSet.parse(cpus), guest.sh("python3 -IS -", input=_THREADS).stdout.splitlines()
    return [
        (int(flags), cgroup, name)
        for flags, allowed, cgroup, name in (row.split(" ", 3) for row in rows)
        if CpuSet.parse(allowed) & lane
    ]


def cgroups_on(guest, cpus=LANE):
    """The last part of each cgroup whose user-space threads may run on one of these CPUs."""
    found = threads_on(guest, cpus)
    return {cgroup.rpartition("/")[2] for flags, cgroup, _ in found if not flags & _KERNEL_THREAD}


def movable_kernel_threads_on(guest, cpus=LANE):
    return {
        name
        for flags, _, name in threads_on(guest, cpus)
        if flags & _KERNEL_THREAD and not flags & _NO_SETAFFINITY and not name.startswith("irq/")
    }


def interrupts(guest):
    """By name, each interrupt's CPUs."""
    rows = guest.sh(
        "cd /proc/irq; for n in [0-9]*; do read -r cpus <$n/smp_affinity_list\n"
        'read -r name </sys/kernel/irq/$n/actions || :; echo "$cpus ${name:-$n}"; done'
    ).stdout.splitlines()
    return {name: cpus for cpus, name in (row.split(" ", 1) for row in rows)}


def interrupts_on(guest, cpus=LANE):
    lane = CpuSet.parse(cpus)
    return {name for name, allowed in interrupts(guest).items() if CpuSet.parse(allowed) & lane}


def plain_cgroup(guest, name):
    """A process in a cgroup that systemd does not know."""
    folder = f"/sys/fs/cgroup/{name}"
    guest.sh(f"mkdir {folder}; setsid sleep inf <&- >&- 2>&- & echo $! >{folder}/cgroup.procs")


def start_domain(guest, name, spins=False, more=""):
    """A real QEMU under libvirt. Its boot sector either halts or jumps to itself."""
    code = r"\xeb\xfe\x00\x00" if spins else r"\xfa\xf4\xeb\xfd"
    guest.sh(
        "systemctl start libvirtd\n"
        f"{{ printf '{code}'; head -c 506 /dev/zero; printf '\\x55\\xaa'; }} >/tmp/{name}.img\n"
        f"truncate -s 1M /tmp/{name}.img; cat >/tmp/{name}.xml; virsh -q create /tmp/{name}.xml",
        input=_DOMAIN.format(name=name, more=more),
        timeout=400,
    )


def vcpus(guest, name):
    """The CPUs that the domain's vCPU thread may use."""
    return guest.sh(
        f"cd /proc/$(</run/libvirt/qemu/{shlex.quote(name)}.pid)/task\n"
        "thread=$(grep -l '^CPU ' */comm); grep Cpus_allowed_list ${thread%/*}/status"
    ).stdout.split()[-1]
