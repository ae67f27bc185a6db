"""hosttune beside tuned and `docker update`, in the lab's guest. Every figure is a ratio.

Arguments choose among the benchmarks, as in `python -m tests.bench.guest against_tuned`.
"""

import os
import statistics
import sys
import time

from tests.bench.figures import Figures
from tests.bench.heal import outside_writes, tight_loop
from tests.bench.lending import killed_lender, many_loans
from tests.bench.profiles import ten_profiles
from tests.bench.quiet_pass import RUNS, add_range, medians, quiet_ratios, tuned_holding_the_caps
from tests.bench.scarcity import cached_model, runaway_job, slow_disk
from tests.bench.shield import crowded_host, exclusive_lane
from tests.vm.guest import PROJECT, Guest, lab
from tests.vm.hosts import PYTHON, config, unit_property

DAEMON = "hosttune-daemon.service"
CONTAINERS = ("web", "job-1", "job-2", "job-3", "job-4")
STARTS = 50
IDLE_SECONDS = 120  # a whole period of the timer, and of the daemon's visits to the GPUs
# The pin is when the kernel shows it. `read -t` waits without loading the guest with a process.
START_TO_PIN = f"""
docker events --filter event=start \\
  --format 'start {{{{.Actor.Attributes.name}}}} {{{{.TimeNano}}}}' >/tmp/events &
listener=$!
exec 3<> <(:)
stamp() {{ echo $1 job-$n ${{EPOCHREALTIME/./}}000; }}
is_pinned() {{ read -r id </tmp/id-$n || [[ $id ]] && read -r cpus \\
  </sys/fs/cgroup/system.slice/docker-$id.scope/cpuset.cpus.effective && [[ $cpus == 2-7 ]]; }}
sleep 2
for ((n = 1; n <= {STARTS}; n++)); do
  id=
  docker run --detach --cidfile /tmp/id-$n --name job-$n --network host busybox sleep inf >&2 &
  until is_pinned 2>&-; do read -rt 0.03 -u 3 || :; done
  stamp pinned
  wait $!
  docker rm --force $id >&2
  stamp before
  docker update --cpuset-cpus $((n % 8)) bystander >&2
  stamp after
done
kill $listener
cat /tmp/events
rm /tmp/id-*
"""


def resident(guest, unit):
    pid = unit_property(guest, unit, "MainPID")
    return int(guest.sh(f"grep VmRSS /proc/{pid}/status").stdout.split()[1])


def daemon_memory(guest, text):
    """The daemon meets the config first, so it pays for validating it."""
    guest.config(f"{text}# {time.time()}\n")
    guest.sh(f"systemctl reset-failed {DAEMON}; systemctl restart {DAEMON}; sleep 10")
    return resident(guest, DAEMON)


def against_tuned(figures, guest):
    """The README's three ratios."""
    caps_only, everything = config("[0]", containers=False), config("[0]", gpus=True)
    with tuned_holding_the_caps(guest):
        tuned = resident(guest, "tuned.service")  # before it has grown by answering
        name = "quiet apply / tuned-adm verify"
        add_range(figures, f"{name}, caps only", quiet_ratios(guest, caps_only), 1.0)

        for container in CONTAINERS:
            guest.container(container)
        ratios = quiet_ratios(guest, everything)
        add_range(figures, f"{name}, five containers and two GPUs", ratios, 1.8)
        assert [*map(guest.container_cpus, CONTAINERS)] == ["0-1", *["2-7"] * 4]
        assert [guest.gpu(0), guest.gpu(1)] == [(400, True)] * 2

        guest.hosttune("install")
        guest.sh("systemctl stop hosttune.timer hosttune.service")
        ratios = [daemon_memory(guest, everything) / tuned for _ in range(RUNS)]
        add_range(figures, "daemon's memory / tuned's, Docker and GPUs", ratios, 1.2)


def start_up(figures, guest):
    guest.config(config("[0]", containers=False))
    guest.hosttune("apply")
    bare, *others = medians(guest, f"{PYTHON} -c pass", "hosttune --help", "hosttune get ci")
    for name, seconds in zip(("--help", "get"), others, strict=True):
        figures.add(f"{name} / bare Python", seconds / bare, 10)


def start_to_pin(figures, guest):
    guest.config(config("[0]"))
    guest.container("bystander")
    guest.hosttune("install")
    guest.sh("systemctl stop hosttune.timer hosttune.service")
    lines = [line.split() for line in guest.sh(START_TO_PIN, timeout=1800).stdout.splitlines()]
    at = {(action, name): int(nanoseconds) / 1e9 for action, name, nanoseconds in lines}
    jobs = [f"job-{number}" for number in range(1, STARTS + 1)]
    delays = [max(0, at["pinned", job] - at["start", job]) for job in jobs]
    updates = [at["after", job] - at["before", job] for job in jobs]
    p95, update = statistics.quantiles(delays, n=20)[-1], statistics.median(updates)
    detail = f"median {statistics.median(delays) / update:.2f}; one update takes {update:.2f} s"
    figures.add("p95 of start to pin / one docker update", p95 / update, 1, detail)


def born_in_the_slice(figures, guest):
    guest.config(config("[0]"))
    guest.hosttune("apply")  # and no daemon: the slice alone must do it
    look = "grep Cpus_allowed_list /proc/self/status"
    run = f"docker run --rm --network host --cgroup-parent hosttune-ci.slice busybox {look}"
    seen = guest.sh(f"seq {STARTS} | xargs -P 2 -I@ {run}", timeout=1200).stdout.split()[1::2]
    assert len(seen) == STARTS
    figures.add(
        f"of {STARTS} containers in a slice, saw another CPU", STARTS - seen.count("2-7"), 0
    )


def idle(figures, guest, more="remember_usage: false\n", name="no samples", target=1):
    def usage():
        groups = f"lab.slice/lab-timer.slice system.slice/{DAEMON}"
        lines = guest.sh(
            f"cd /sys/fs/cgroup; for g in {groups}; do grep usage_usec $g/cpu.stat; done"
        )
        return [int(word) for word in lines.stdout.split()[1::2]]

    for container in CONTAINERS:
        guest.container(container)
    guest.config(config("[0]", gpus=True, more=more))
    # A slice goes on counting between the runs of a service.
    guest.write(
        "/run/systemd/system/hosttune.service.d/count.conf", "[Service]\nSlice=lab-timer.slice\n"
    )
    guest.hosttune("install")
    time.sleep(15)
    before = usage()
    time.sleep(IDLE_SECONDS)
    timer, daemon = (after - earlier for after, earlier in zip(usage(), before, strict=True))
    figures.add(f"idle daemon's CPU / the timer's, {name}", daemon / timer, target)


def idle_with_metrics(figures, guest):
    idle(figures, guest, "metrics: true\n", "metrics and the week on", 2)


BENCHMARKS = (
    *(against_tuned, start_up, start_to_pin, born_in_the_slice, idle, idle_with_metrics),
    *(cached_model, runaway_job, slow_disk, many_loans, killed_lender),
    *(outside_writes, tight_loop, crowded_host, exclusive_lane, ten_profiles),
)

if __name__ == "__main__":
    results, keep = Figures(), os.environ.get("LAB_KEEP") == "1"
    try:
        lab("up")
        is_installed = not Guest().sh("test -x /opt/hosttune/bin/hosttune", False).returncode
        lab("sync" if keep and is_installed else "install", PROJECT)
        for benchmark in BENCHMARKS:
            if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
                lab_guest = Guest()
                lab_guest.reset()
                benchmark(results, lab_guest)
    finally:
        if not keep:
            lab("down")
    results.exit()
