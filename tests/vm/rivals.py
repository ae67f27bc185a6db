"""Programs that undo hosttune's settings in the lab's guest, and the daemon that answers them."""

import time

from hosttune.install.unit_files import DAEMON, SERVICE, TIMER
from tests.vm.guest import CPUFREQ, PEAK_KHZ
from tests.vm.hosts import unit_property

LOOP_UNIT = "lab-loop.service"
# `read -t` waits without a process, and leaves the shell itself as the writer.
_UNDO = """
exec 3<> <(:)
undo() {
  local right now=
  read -r right <"$1"
  echo "$2" >"$1"
  local from=${EPOCHREALTIME/./}
  # cpufreq applies a write a moment later.
  for _ in {1..20}; do read -r now <"$1"; [[ $now == "$right" ]] || break; read -rt 0.005 -u 3; done
  until read -r now <"$1"; [[ $now == "$right" ]]; do read -rt 0.02 -u 3; done
  echo "$BASHPID $((${EPOCHREALTIME/./} - from))"
}
"""


def install_daemon(guest):
    """The shipped unit, with no timer beside it to heal first."""
    guest.hosttune("install", timeout=600)
    guest.sh(f"systemctl stop {TIMER} {SERVICE}")


def cap_path(policy):
    return f"{CPUFREQ}/policy{policy}/scaling_max_freq"


def undo(guest, script, timeout=180):
    """Runs a script in lab-rival.service, where `undo FILE VALUE` writes and waits for the heal.

    Returns the pid of each writer, and the seconds until its file read as before.
    """
    guest.write("/tmp/lab-rival", f"#!/bin/bash\n{_UNDO}{script}\n")
    run = "systemd-run --quiet --pipe --unit lab-rival /tmp/lab-rival --token secret"
    rows = guest.sh(f"chmod +x /tmp/lab-rival; {run}", timeout=timeout).stdout.splitlines()
    return [(int(pid), int(microseconds) / 1e6) for pid, microseconds in map(str.split, rows)]


def named(pid):
    return f"undone by lab-rival (pid {pid}, lab-rival.service)"


def start_tight_loop(guest, policy):
    """Returns the writer's pid."""
    guest.write("/tmp/lab-loop", f"#!/bin/bash\nwhile :; do echo {PEAK_KHZ} >$1; done\n")
    guest.sh("chmod +x /tmp/lab-loop")
    guest.service(LOOP_UNIT, command=("/tmp/lab-loop", cap_path(policy)))
    return int(unit_property(guest, LOOP_UNIT, "MainPID"))


def daemons_share_of_a_core(guest, seconds):
    def reading():
        stat = f"/sys/fs/cgroup/system.slice/{DAEMON}/cpu.stat"
        words = guest.sh(f"read -r _ used <{stat}; echo $used $EPOCHREALTIME").stdout.split()
        return int(words[0]) / 1e6, float(words[1])

    before = reading()
    time.sleep(seconds)
    used, passed = (after - earlier for after, earlier in zip(reading(), before, strict=True))
    return used / passed
