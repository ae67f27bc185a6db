"""The daemon under its own unit, with no timer beside it."""

import re

import pytest

from hosttune.install.unit_files import DAEMON, SERVICE, render_unit
from tests.vm.guest import ALL_CPUS, CONFIG, PODMAN_HOST
from tests.vm.hosts import (
    apply,
    between_passes,
    capped,
    config,
    set_cap,
    set_gpu,
    stored,
    unit_property,
)

HEALED = "container job: cpus 0-1 -> 2-7 (lane ci, drift)"
# Docker stores a pin before it enforces it, and a pass in between would log that half.
# A pass in the middle of a stop could start Docker again.
BETWEEN_PASSES = "flock /run/hosttune/lock"
RIVAL = "docker update --cpuset-cpus 0-1 job"

# With containerd frozen, the daemon's update stays open after Docker has stored it.
KILL_DOCKER_DURING_A_HEAL = f"""
signal='systemctl kill --kill-whom=main --signal'
trap '$signal CONT containerd.service' EXIT
{BETWEEN_PASSES} sh -c "{RIVAL} && $signal STOP containerd.service"
timeout 120 sh -c 'until grep -q \\"2-7\\" /var/lib/docker/containers/*/hostconfig.json; do
  sleep 0.2
done'
$signal KILL docker.service
"""

# A child process writes the week's samples. If the disk turns read-only in the middle of that,
# SQLite's error does not name the cause, so this holds the daemon at a moment when it has no child.
MAKE_THE_STATE_READ_ONLY = f"""
signal='systemctl kill --kill-whom=main --signal'
processes=/sys/fs/cgroup/system.slice/{DAEMON}/cgroup.procs
until $signal STOP {DAEMON} && [ "$(wc -l <$processes)" = 1 ]; do
  $signal CONT {DAEMON}
  sleep 1
done
mount --bind -o ro /var/lib/hosttune /var/lib/hosttune
$signal CONT {DAEMON}
"""


class Daemon:
    def __init__(self, guest, text):
        self.guest = guest
        guest.container("job", "--restart=always")
        guest.config(text)
        for name in (SERVICE, DAEMON):
            unit = render_unit(name, ["/opt/hosttune/bin/hosttune"], CONFIG)
            guest.write(f"/etc/systemd/system/{name}", unit)
        guest.sh(f"systemctl start {DAEMON}")
        self.seen = len(guest.journal(DAEMON))

    def news(self):
        lines = self.guest.journal(DAEMON)
        news, self.seen = lines[self.seen :], len(lines)
        # Whether Docker or its runtime is named, or is gone by then, is a race between them.
        return [re.sub(r", undone by .*?(;(?= failed)|$)", "", line) for line in news]

    def heals(self, timeout=60):
        """The kernel has the pin before the pass has logged it, so this waits for both."""
        self.guest.sh(f"{BETWEEN_PASSES} {RIVAL}")
        self.guest.until(lambda: self.guest.container_cpus("job") == "2-7", timeout)
        self.guest.sh(f"{BETWEEN_PASSES} true")

    def settle(self):
        """Returns once a whole pass has run: the unit is `reloading` for as long as that takes."""

        def ready_since():
            show = f"systemctl show -p ActiveState,StateChangeTimestampMonotonic {DAEMON}"
            state = dict(line.split("=") for line in self.guest.sh(show).stdout.split())
            return (state["ActiveState"] == "active") * int(state["StateChangeTimestampMonotonic"])

        before = self.guest.until(ready_since, timeout=120)
        self.guest.sh(f"systemctl kill --kill-whom=main --signal=HUP {DAEMON}")
        self.guest.until(lambda: ready_since() > before, timeout=120)

    def show(self, name):
        return unit_property(self.guest, DAEMON, name)


@pytest.fixture
def daemon(guest):
    return Daemon(guest, config("[0]", more="metrics: true\n"))


def test_a_burst_of_short_containers_and_then_a_fight(guest, daemon):
    short = "docker run --rm --network host --name job-{} busybox true"
    guest.sh(f"seq 30 | xargs -P 2 -I{{}} {short}", timeout=1200)
    guest.container("job-last")
    guest.until(lambda: guest.container_cpus("job-last") == "2-7")
    daemon.settle()
    assert (stored(guest, "job-last"), daemon.news()) == ("2-7", [])

    for _ in range(5):
        daemon.heals()
    daemon.heals(timeout=90)
    daemon.settle()
    *heals, fight = daemon.news()
    assert heals == [HEALED] * 5
    assert "this is a fight: cpus was undone 5 times" in fight
    metrics = guest.read("/var/lib/hosttune/hosttune.prom")
    assert 'hosttune_drift_total{kind="containers",lane="ci"} 6.0' in metrics
    assert 'hosttune_fights{kind="containers",lane="ci"} 1.0' in metrics


def test_thirty_running_containers_that_come_and_go(guest, daemon):
    def kernel_cpus():
        files = "/sys/fs/cgroup/system.slice/docker-*.scope/cpuset.cpus.effective"
        return guest.sh(f"cat {files}").stdout.split()

    run = "docker run --detach --network host --stop-signal KILL --name job-@ busybox sleep inf"
    guest.sh(f"seq 29 | xargs -P 2 -I@ {run}", timeout=1200)
    guest.becomes(kernel_cpus, ["2-7"] * 30)

    # Ten are replaced under their old names, while the lane moves.
    guest.config(config("0-1"))
    replace = f"sh -c 'docker rm --force job-@ && {run}'"
    guest.sh(f"seq 10 | xargs -P 2 -I@ {replace}", timeout=1200)
    guest.becomes(kernel_cpus, ["4-7"] * 30, timeout=120)
    daemon.settle()
    # A replacement is drift once, or part of the edit if the first pass after that finds it.
    others = [line for line in daemon.news() if not line.endswith("config)")]
    replacements = {f"container job-{n}: cpus 0-7 -> 4-7 (lane ci, drift)" for n in range(1, 11)}
    assert sorted(others) == sorted(replacements.intersection(others))

    guest.hosttune("revert", timeout=600)
    assert kernel_cpus() == [ALL_CPUS] * 30


def test_docker_stopped_restarted_and_killed_and_a_read_only_ledger(guest, daemon):
    pid = daemon.show("MainPID")
    guest.sh(f"{BETWEEN_PASSES} systemctl stop docker.service")
    daemon.settle()
    daemon.settle()
    assert unit_property(guest, "docker.service", "ActiveState") == "inactive"
    assert [line.split(";")[0] for line in daemon.news()] == ["containers: Docker is not running"]

    guest.sh("systemctl start docker.service")
    daemon.heals()
    killed = unit_property(guest, "docker.service", "MainPID")
    guest.sh(KILL_DOCKER_DURING_A_HEAL)
    guest.until(lambda: unit_property(guest, "docker.service", "MainPID") != killed)
    guest.until(lambda: unit_property(guest, "docker.service", "ActiveState") == "active", 120)
    guest.until(lambda: guest.sh("docker ps --quiet").stdout)
    daemon.heals()
    assert daemon.show("MainPID") == pid
    about_job = [line for line in daemon.news() if not line.startswith("containers: Docker")]
    cut_off = f"{HEALED} failed"
    assert [line.partition(": Docker ")[0] for line in about_job] == [HEALED, cut_off, HEALED]

    guest.sh(f"{MAKE_THE_STATE_READ_ONLY}systemctl restart {DAEMON}")
    daemon.heals()
    daemon.settle()
    news = daemon.news()
    # The daemon that stops says this, and so does the new one if it has run for a minute.
    unwritten = [line for line in news if "the usage is not remembered" in line]
    *errors, healed = (line for line in news if line not in unwritten)
    assert len(unwritten) in (1, 2)
    assert all("Read-only file system" in error for error in (*errors, *unwritten))
    # The daemon that stops cannot take its usage out, and the new one cannot put its own in.
    assert sorted(re.split(":| cannot", error)[0] for error in errors) == [
        "/var/lib/hosttune/hosttune.prom",
        "/var/lib/hosttune/ledger.json",
        *["the usage metrics are not current"] * 2,
    ]
    assert healed == HEALED


def test_bad_configs_a_kill_and_a_pause(guest, daemon):
    guest.sh(f"rm {CONFIG}")
    daemon.settle()
    guest.config(config("0-1")[: config("0-1").index("GHz")])
    daemon.settle()
    daemon.heals()
    *refusals, healed = daemon.news()
    # Each refusal is one line of the history, and then its problem with the fix.
    assert ["the last accepted one stays in force" in line for line in refusals] == [
        True,
        False,
    ] * 2
    assert "does not exist" in refusals[1]
    assert "has no unit" in refusals[3]
    assert (healed, guest.caps()) == (HEALED, capped(*range(2, 8)))
    assert "refused" in daemon.show("StatusText")
    assert 'exit_code{runner="daemon"} 2.0' in guest.read("/var/lib/hosttune/hosttune.prom")

    # The daemon, woken by an event, and the timer's pass meet the edit together.
    guest.write("/etc/hosttune/next.yaml", config("0-1"))
    guest.sh(f"ln -sf next.yaml {CONFIG}; docker restart job & systemctl start {SERVICE}; wait")
    daemon.settle()
    assert (guest.container_cpus("job"), guest.caps()) == ("4-7", capped(*range(4, 8)))
    lifts = [line for line in guest.journal(DAEMON, SERVICE) if "-> uncapped" in line]
    assert len(lifts) == 1

    # Killed once its pass has tightened the caps, and before it has lifted any.
    guest.config(config("[3]"))
    guest.sh(
        f"pid={daemon.show('MainPID')}; kill -HUP $pid\n"
        "until read -r khz </sys/devices/system/cpu/cpufreq/policy0/scaling_max_freq &&\n"
        "  ((khz == 4500000)); do :; done; kill -KILL $pid"
    )
    guest.becomes(guest.caps, capped(*range(6)), timeout=120)
    daemon.settle()
    assert guest.container_cpus("job") == "0-5"
    assert not [line for line in daemon.news() if "drift" in line]

    guest.hosttune("pause", "1h", "--release", "containers")
    guest.container("job-2")
    daemon.settle()
    assert guest.container_cpus("job") == guest.container_cpus("job-2") == ALL_CPUS
    assert guest.caps() == capped(*range(6))
    guest.hosttune("pause", "1h")
    set_cap(guest, 1_000_000, 0)
    assert apply(guest)[0].startswith("paused until")
    daemon.settle()
    assert guest.caps()[0] == 1_000_000

    # A short pause takes the place of the hour, and nobody resumes. The command may outlast its
    # own pause, so the daemon also gets a container that it alone can have seen.
    guest.hosttune("pause", "1s")
    guest.container("job-3")
    guest.becomes(guest.caps, capped(*range(6)), timeout=90)
    guest.becomes(lambda: [*map(guest.container_cpus, ("job-2", "job-3"))], ["0-5"] * 2, 90)


def test_a_hung_gpu_stops_neither_the_watchdog_nor_the_healing(guest):
    daemon = Daemon(guest, config("[0]", gpus=True))
    pid = daemon.show("MainPID")
    with between_passes(guest):
        set_gpu(guest, 0, "hang", 600)
        set_gpu(guest, 1, "limit", 600_000)
    daemon.settle()
    fed = daemon.show("WatchdogTimestampMonotonic")
    guest.sh(f"systemctl reload {DAEMON}")
    daemon.heals()
    daemon.settle()
    assert int(daemon.show("WatchdogTimestampMonotonic")) > int(fed)
    assert (daemon.show("MainPID"), guest.gpu(1)) == (pid, (400, True))
    limit, hung, healed = daemon.news()
    assert (limit, healed) == ("gpu 1: power_limit 600 W -> 400 W (drift)", HEALED)
    assert "GPU 0 cannot be read: it hangs" in hung


def test_podman_events_and_a_lane_that_moves(guest):
    def kernel_cpus():
        pids = "podman inspect --format '/proc/{{.State.Pid}}/status' job-1 job-2"
        return guest.sh(f"grep -h Cpus_allowed_list $({pids})").stdout.split()[1::2]

    guest.config(config("[0]"))
    guest.service(
        "lab-daemon",
        "Type=notify",
        f"Environment=DOCKER_HOST={guest.podman()}",
        command=("hosttune", "daemon"),
    )
    guest.container("job-1", engine="podman")
    guest.container("job-2", engine="podman")
    guest.until(lambda: kernel_cpus() == ["2-7"] * 2)

    # With no daemon to write it first, the engine has to move the very cgroup that it wrote.
    guest.sh("systemctl stop lab-daemon")
    guest.config(config("1-3"))
    guest.sh(f"DOCKER_HOST={PODMAN_HOST} hosttune apply")
    assert kernel_cpus() == ["0-1"] * 2
