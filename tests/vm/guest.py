"""Drives the lab's guest. Read-backs ask the kernel, never hosttune."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

LAB = Path(__file__).with_name("lab")
PROJECT = Path(__file__).parents[2]
SUITE = os.environ.get("LAB_SUITE") or "trixie"
EMPTIES_CPUSETS = SUITE == "trixie-backports"  # as Linux does from 7.0
CONFIG = "/etc/hosttune/hosttune.yaml"
CPUFREQ = "/sys/devices/system/cpu/cpufreq"
PODMAN_HOST = "unix:///run/podman/podman.sock"
ALL_CPUS = "0-7"
PEAK_KHZ = 5_752_000

# A process costs the guest a tenth of a second or more, so each step asks with builtins first.
RESET = rf"""
shopt -s nullglob extglob
is() {{ local value; read -r value <"$1" && [[ $value == "$2" ]]; }}
any() {{ (($#)); }}
cgroups=/sys/fs/cgroup control=/run/systemd/system.control
cpu=/sys/devices/system/cpu

while read -r _ target _; do
  [[ $target != /@(etc|run|var/lib)/hosttune ]] || umount --lazy "$target"
done </proc/mounts

unit_files=(/{{etc,run,usr/local/lib}}/systemd/system/{{,*.wants/}}{{hosttune,lab-}}*)
if any "${{unit_files[@]}}" /usr/lib/systemd/system/hosttune*; then
  # The timer first, or it could start another pass while the service stops.
  systemctl stop 'hosttune*.timer'
  systemctl stop 'hosttune*.service'
fi

if [[ -d $cgroups/system.slice/libvirtd.service ]]; then
  for domain in $(virsh --quiet list --name); do virsh --quiet destroy "$domain"; done
  systemctl stop 'libvirtd*' systemd-machined
fi
[[ ! -d $cgroups/system.slice/irqbalance.service ]] || systemctl stop irqbalance
[[ ! -d $cgroups/system.slice/cron.service ]] || systemctl stop cron
for cgroup in $cgroups/lab-*/; do
  [[ $cgroup == *.slice/ ]] || {{ echo 1 >"$cgroup/cgroup.kill"; sleep 0.5; rmdir "$cgroup"; }}
done
for cgroup in $cgroups/system.slice/hosttune*.slice; do  # Docker's cgroupfs driver leaves these
  rmdir "$cgroup" || true
done
# The shield reaches too far to be undone by hand. Its tests check that revert does it.
ledger=/var/lib/hosttune/ledger.json
if [[ -f $ledger && $(<$ledger) == *'"shield/'* ]]; then
  hosttune revert >&2 || true
fi

# While logind listens, systemd sends it every change to every unit.
[[ ! -d $cgroups/system.slice/systemd-logind.service ]] || systemctl stop systemd-logind

! is $cpu/smt/control off || echo on >$cpu/smt/control
for online in $cpu/cpu*/online; do
  is "$online" 1 || echo 1 >"$online"
done

if [[ ! -e /run/docker.pid ]] || ! is /run/docker-cpus {ALL_CPUS}; then
  systemctl restart docker.socket docker.service
fi
containers=(/var/lib/docker/containers/*)
if any "${{containers[@]}}"; then
  docker rm --force "${{containers[@]##*/}}" >/dev/null
fi
if [[ -S /run/podman/podman.sock ]]; then
  podman rm --all --force --time 0 >/dev/null
  systemctl stop podman.socket podman.service
  rm -f /run/podman/podman.sock
fi

# systemd forgets a stopped unit, and its properties with it: those need no reload.
settings=($control/{{hosttune,lab-}}*)
if any "${{unit_files[@]}}" "${{settings[@]}}" $cgroups/hosttune* \
  /run/systemd/transient/@(hosttune|lab-)*; then
  # One after the other: a unit that goes with its slice can no longer be asked to stop.
  systemctl stop 'lab-*.'{{service,scope,timer}}
  systemctl stop 'lab-*'
  systemctl stop 'hosttune*' || systemctl stop 'hosttune*'
  systemctl reset-failed
fi
system_settings=($control/!(hosttune*|lab-*).d)
leftovers=("${{unit_files[@]}}" "${{settings[@]}}" "${{system_settings[@]}}"
  /{{etc,etc/default,run,var/lib}}/@(hosttune) /dev/@(labgpu))
if any "${{leftovers[@]}}"; then
  rm -rf "${{leftovers[@]}}"
fi
if any "${{unit_files[@]}}" "${{system_settings[@]}}"; then
  systemctl daemon-reload
fi
# A cgroup that holds processes cannot have its cpuset emptied.
for slice in $cgroups/{{system,user}}.slice; do
  [[ -e $slice/cpuset.cpus ]] || continue
  is $slice/cpuset.cpus.effective {ALL_CPUS} || echo {ALL_CPUS} >$slice/cpuset.cpus
  is $slice/cpuset.mems.effective 0-1 || echo 0-1 >$slice/cpuset.mems
done

untouched() {{
  [[ -d /sys/module/labfreq ]] && is /sys/module/labfreq/parameters/span 1 || return
  ! any /sys/module/cpufreq_* || return
  for policy in {CPUFREQ}/policy*; do
    is "$policy/scaling_max_freq" {PEAK_KHZ} && is "$policy/scaling_min_freq" 600000 &&
      is "$policy/scaling_governor" powersave &&
      is "$policy/energy_performance_preference" balance_performance || return
  done
}}
untouched || labdriver labfreq
[[ -d /sys/module/labpower ]] || modprobe labpower
echo 0 >/sys/module/labpower/parameters/temperature
echo "$EPOCHREALTIME"
"""


class Gpu(NamedTuple):
    limit: int  # watts
    persistence: bool


def lab(*arguments):
    """Runs a verb of the lab script, which prints its own errors."""
    environment = {"LAB_PYTHON": sys.executable, **os.environ}
    subprocess.run([LAB, *arguments], check=True, stdin=subprocess.DEVNULL, env=environment)


def describe(command, result):
    return (
        f"{command}\nexited with {result.returncode}\n"
        f"--- stdout\n{result.stdout}--- stderr\n{result.stderr}"
    )


class Guest:
    def __init__(self):
        self._reset_at = "0"

    def sh(self, script, check=True, timeout=180, input=None):
        """Runs a bash script as root, under `set -e`."""
        __tracebackhide__ = True
        result = subprocess.run(
            [LAB, "run", f"set -e; {script}"],
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if check and result.returncode:
            raise AssertionError(describe(script, result))
        return result

    def hosttune(self, *args, code=0, user=None, timeout=180):
        """Runs hosttune and insists on its exit code."""
        __tracebackhide__ = True
        as_user = ["setpriv", "--reset-env", "--init-groups", "--reuid", user, "--regid", user]
        command = shlex.join([*(as_user if user else []), "hosttune", *map(str, args)])
        result = self.sh(command, check=False, timeout=timeout)
        if result.returncode != code:
            raise AssertionError(f"expected exit {code} from {describe(command, result)}")
        return result

    def read(self, path):
        return self.sh(f"cat {shlex.quote(path)}").stdout

    def write(self, path, text):
        """Writes a file in place, making its folder first."""
        folder = shlex.quote(os.path.dirname(path))
        self.sh(f"[[ -d {folder} ]] || mkdir -p {folder}; cat >{shlex.quote(path)}", input=text)

    def config(self, text):
        """Replaces the config in one step, so that no pass sees half of it."""
        self.sh(f"mkdir -p /etc/hosttune; cat >{CONFIG}.new; mv {CONFIG}.new {CONFIG}", input=text)

    def until(self, predicate, timeout=60):
        """Returns the predicate's first true value."""
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while not (value := predicate()):
            if time.monotonic() > deadline:
                raise AssertionError(f"still {value!r} after {timeout} s")
            time.sleep(0.5)
        return value

    def becomes(self, read, expected, timeout=60):
        """Waits until `read()` gives this value, and shows the last reading if it never does."""
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while (value := read()) != expected:
            if time.monotonic() > deadline:
                raise AssertionError(
                    f"after {timeout} s\n     got {value!r}\nexpected {expected!r}"
                )
            time.sleep(0.5)

    def reboot(self):
        lab("reboot")

    def reset(self):
        """Undoes what a test may have done to the guest."""
        self._reset_at = self.sh(RESET).stdout.split()[-1]

    def container(self, name, *options, command=("sleep", "inf"), engine="docker"):
        """Starts a busybox container that stops at once when asked, and returns its id."""
        run = [engine, "run", "--detach", "--name", name, "--network=host", "--stop-signal=KILL"]
        return self.sh(shlex.join([*run, *options, "busybox", *command])).stdout.strip()

    def service(self, name, *properties, command=("sleep", "inf")):
        """Starts a service. Its name begins with `lab-`, so that a reset finds it."""
        assert name.startswith("lab-"), name
        options = [f"--property={each}" for each in properties]
        self.sh(shlex.join(["systemd-run", "--unit", name, *options, *command]))

    def podman(self):
        """Starts Podman's API socket, with the busybox image, and returns its DOCKER_HOST."""
        self.sh(
            "systemctl start podman.socket\n"
            "podman image exists busybox || podman import /usr/src/lab/busybox.tar busybox"
        )
        return PODMAN_HOST

    def journal(self, *units):
        """The lines that these units have logged since the last reset."""
        options = [f"--unit={unit}" for unit in units]
        command = ["journalctl", "--quiet", "--output=cat", f"--since=@{self._reset_at}", *options]
        return self.sh(f"journalctl --sync; {shlex.join(command)}").stdout.splitlines()

    def caps(self):
        """Each policy's limit in kHz. A policy whose CPUs are all offline is left out."""
        listing = self.sh(
            f"cd {CPUFREQ}; for policy in policy*; do\n"
            '  if read -r khz <$policy/scaling_max_freq; then echo "${policy#policy} $khz"; fi\n'
            "done"
        ).stdout
        return {int(policy): int(khz) for policy, khz in map(str.split, listing.splitlines())}

    def container_cpus(self, name):
        """The CPUs a running Docker container can use, as in `0-3`. It does not wake Docker."""
        entry = shlex.quote(f'"Name":"/{name}"')
        return self.sh(
            f"file=$(grep -lF {entry} /var/lib/docker/containers/*/config.v2.json)\n"
            'id=${file%/*}; unit="docker-${id##*/}.scope"\n' + _EFFECTIVE_CPUS
        ).stdout.strip()

    def unit_cpus(self, unit):
        """The CPUs an active unit can use, as in `0-3`."""
        return self.sh(f"unit={shlex.quote(unit)}\n{_EFFECTIVE_CPUS}").stdout.strip()

    def gpu(self, index):
        milliwatts, persistence = self.sh(
            f"limit=600000 persistence=0 card=/dev/labgpu/{index:d}\n"
            "for name in limit persistence; do\n"
            "  [[ ! -s $card/$name ]] || read -r $name <$card/$name\n"
            'done; echo "$limit $persistence"'
        ).stdout.split()
        return Gpu(int(milliwatts) // 1000, persistence == "1")


# A cgroup has no cpuset files until it or a sibling is pinned; it runs where its parent does.
_EFFECTIVE_CPUS = """
shopt -s nullglob
for cgroup in /sys/fs/cgroup/{,*.slice/,*.slice/*.slice/,*.slice/*.slice/*.slice/}"$unit"; do
  [[ -d $cgroup ]] || continue
  until [[ -e $cgroup/cpuset.cpus.effective ]]; do cgroup=${cgroup%/*}; done
  read -r cpus <"$cgroup/cpuset.cpus.effective"
  echo "$cpus"
  exit
done
echo "$unit has no cgroup: it is not running" >&2
exit 1
"""
