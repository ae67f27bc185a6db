"""A lender that works on request, and a build that is always short of CPU."""

from tests.vm import rivals
from tests.vm.guest import PEAK_KHZ

DAEMON, CI_SLICE = "hosttune-daemon.service", "hosttune-ci.slice"
OWN, WITH_LOAN, LENT_CPU = "6-7", "4-7", 4
CAP_KHZ = 3_000_000
REQUESTS = "/run/lab-requests"
# Each spinning CPU takes a share of the two real ones, so only one core is lent.
CONFIG = """\
version: 1
lanes:
  protected: {cores: 0-2, exclusive: true, units: [lab-api.service], lend: {to: ci, spare: 2}}
  ci: {cores: rest, max_frequency: 3 GHz, containers: ['buildx_*']}
"""
_SERVE = f"""
exec 3<>{REQUESTS}
while read -r -u 3 microseconds; do
  end=$((${{EPOCHREALTIME/./}} + microseconds))
  while ((${{EPOCHREALTIME/./}} < end)); do :; done
done
"""
_BUILD = "for n in 1 2 3; do while :; do :; done & done; wait"


def start(guest, *unit_lines):
    """Returns the builder's cgroup. These lines are added to the daemon's unit."""
    guest.write("/tmp/lab-api", _SERVE)
    guest.sh(f"rm -f {REQUESTS}; mkfifo {REQUESTS}")
    guest.service("lab-api.service", command=("bash", "/tmp/lab-api"))
    builder = guest.container("buildx_buildkit_0", "--cpu-shares=2")
    guest.config(CONFIG)
    drop_in = f"/run/systemd/system/{DAEMON}.d/lab.conf"
    guest.write(drop_in, "\n".join(["[Service]", *unit_lines, ""]))
    rivals.install_daemon(guest)
    return f"/sys/fs/cgroup/system.slice/docker-{builder}.scope"


def build(guest):
    guest.sh(f"docker exec --detach buildx_buildkit_0 sh -c '{_BUILD}'")


def request(guest, seconds):
    guest.sh(f"echo {seconds * 1e6:.0f} >{REQUESTS}")


def state(guest, builder):
    """Where the builder may run, and the cap of the core that can be lent."""
    script = (
        f"read -r cpus <{builder}/cpuset.cpus.effective; read -r khz <{rivals.cap_path(LENT_CPU)}"
    )
    cpus, khz = guest.sh(f"{script}; echo $cpus $khz").stdout.split()
    return cpus, int(khz)


LENT, NOT_LENT = (WITH_LOAN, CAP_KHZ), (OWN, PEAK_KHZ)
