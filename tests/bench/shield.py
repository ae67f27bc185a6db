"""An exclusive lane in the lab's guest: untuned, under hosttune, and under tuned."""

import shlex
from dataclasses import dataclass

from tests.bench.quiet_pass import medians
from tests.vm.hosts import apply
from tests.vm.strangers import LANE, OPEN, shield_config, start_domain, threads_on

SECONDS = 60
TASK = "lab-periodic.service"
PERIODIC = "import time\nwhile True: sum(range(2000)); time.sleep(0.01)"
# Together with the VM, these are more than the guest has CPUs.
SPIN = "for n in 1 2 3; do while :; do :; done & done; wait"
KERNEL_THREAD = 0x00200000
# The scheduler's own nanoseconds: all that each CPU ran, then the task's running and waiting.
COUNTERS = f"""
read -r pid </sys/fs/cgroup/system.slice/{TASK}/cgroup.procs
look() {{
  echo $EPOCHREALTIME $(grep '^cpu[01] ' /proc/schedstat | cut -d' ' -f8) $(</proc/$pid/schedstat)
}}
look; sleep {SECONDS}; look
"""
TUNED_VARIABLES = "/etc/tuned/cpu-partitioning-variables.conf"


@dataclass(frozen=True)
class Reading:
    share: float  # of the lane's CPU time, in percent, that went to anything but the task
    wait: float  # the task's mean wait for a CPU, in microseconds
    threads: int

    def __str__(self):
        return f"{self.share:.2f}%, {self.wait:.0f} us a wake-up, {self.threads} threads"


def measure(guest):
    # tuned moves every running thread off its isolated cores, and the task must be put back.
    guest.sh(f"taskset -apc {LANE} $(</sys/fs/cgroup/system.slice/{TASK}/cgroup.procs)")
    before, after = ([*map(float, row.split())] for row in guest.sh(COUNTERS).stdout.splitlines())
    wall, first, second, ran, waited, turns = (b - a for a, b in zip(before, after, strict=True))
    assert not any(cgroup.endswith(TASK) for _, cgroup, _ in threads_on(guest, OPEN))
    strangers = [
        name
        for flags, cgroup, name in threads_on(guest, LANE)
        if not flags & KERNEL_THREAD and not cgroup.endswith(TASK)
    ]
    share = 100 * (first + second - ran) / (2e9 * wall)
    return Reading(share, waited / turns / 1000, len(strangers))


def start_spinners(guest):
    """Returns the process group of those in the login."""
    start_domain(guest, "spinner", spins=True)
    guest.container("unlisted", command=["sh", "-c", SPIN])
    guest.service("lab-cron.service", command=["sh", "-c", SPIN])
    return guest.sh(f"setsid sh -c {shlex.quote(SPIN)} <&- >&- 2>&- & echo $!").stdout.strip()


def exclusive_lane(figures, guest):
    """tuned comes last, since its profile leaves traces in the guest."""
    guest.sh("sysctl -qw kernel.sched_schedstats=1")
    guest.service(TASK, f"CPUAffinity={LANE}", command=["python3", "-IS", "-c", PERIODIC])
    guest.config(shield_config(f"units: [{TASK}]"))
    guest.write(TUNED_VARIABLES, f"isolated_cores={LANE}\n")
    guest.sh("systemctl start tuned")
    login = start_spinners(guest)
    try:
        untuned = measure(guest)
        pids = "pgrep -x 'sh|dockerd|containerd|qemu-system-x86|python3|sshd'"
        before = {*guest.sh(pids).stdout.split()}
        guest.hosttune("apply", timeout=900)
        restarts = len(before - {*guest.sh(pids).stdout.split()})
        ours = measure(guest)
        guest.hosttune("revert", timeout=900)
        guest.sh("tuned-adm --timeout 800 profile cpu-partitioning", timeout=900)
        theirs = measure(guest)
    finally:
        guest.sh(f"kill -- -{login}; tuned-adm off; systemctl stop tuned", check=False, timeout=900)
    print(f"untuned: {untuned}\ntuned, with no reboot: {theirs}\nhosttune: {ours}", flush=True)
    figures.add("strangers' share of the lane's CPU time, in %", ours.share, 1)
    figures.add("strangers' user-space threads that may run on the lane", ours.threads, 0)
    figures.add("the task's wait for a CPU / under tuned", ours.wait / theirs.wait, 1)
    figures.add("restarts to switch it on", restarts, 0)


def crowded_host(figures, guest):
    """Every unit and container is a stranger in a mixed slice, which is the most work."""

    def quiet_seconds(first, units, containers):
        service = "systemd-run -q --unit lab-@ sleep inf"
        container = "docker run -d --network host --stop-signal KILL busybox sleep inf"
        for command, last, done in ((service, units, first[0]), (container, containers, first[1])):
            guest.sh(f"seq {done + 1} {last} | xargs -P 2 -I@ {command}", timeout=3000)
        guest.hosttune("apply", timeout=1800)
        assert [line for line in apply(guest) if not line.startswith("thread")] == []
        return medians(guest, "hosttune apply", rounds=2)[0]

    guest.config(shield_config("containers: [web]"))
    few, many = quiet_seconds((0, 0), 30, 20), quiet_seconds((30, 20), 300, 200)
    name = "quiet pass with 300 units and 200 containers / a tenth of each"
    figures.add(name, many / few, 10, f"{many:.1f} s against {few:.1f} s")
    # This crowd takes longer to go than the guest's reset waits.
    guest.sh("docker ps -aq | xargs -n 20 docker rm --force; systemctl stop 'lab-*'", timeout=1800)
    guest.hosttune("revert", timeout=900)
