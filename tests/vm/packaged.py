"""What the tests of the deb and of the rpm share."""

from tests.packages.artifacts import UNITS
from tests.vm.hosts import LEGACY_GPU, capped, config

EARLY, SERVICE, TIMER, DAEMON = UNITS
PACKAGED, FROM_WHEEL = "/usr/bin/hosttune", "/opt/hosttune/bin/hosttune"
LEDGER = "/var/lib/hosttune/ledger.json"
OLD = "0.0.1"


def reloads(guest):
    return [line for line in guest.journal("init.scope") if line.startswith("Reloading...")]


def units(guest):
    """Whether each unit is enabled, then whether the timer and the daemon run."""
    script = f"systemctl is-enabled {' '.join(UNITS)} || :; systemctl is-active {TIMER} {DAEMON}"
    return guest.sh(script, check=False).stdout.split()


def settings(guest):
    return guest.caps(), guest.container_cpus("web"), guest.container_cpus("job"), guest.gpu(0)


def traces(guest):
    return guest.sh(
        "shopt -s nullglob; echo /{etc,run,var/lib,usr/{bin,lib,share,share/doc}}/hosttune* "
        "/etc/hosttune/* /{etc,usr/lib}/systemd/system/{,*/}hosttune*"
    ).stdout.split()


def start_units(guest):
    """A reset takes their links away, and stops them."""
    guest.sh(f"systemctl enable --root=/ {' '.join(UNITS)}; systemctl start {TIMER} {DAEMON}")


def start_tenants(guest):
    guest.container("web", *LEGACY_GPU)
    guest.container("job")


def hold_a_first_config(guest):
    guest.config(config("[0]", gpus=True))
    guest.sh(f"systemctl start {SERVICE}")
    # That start may have joined a pass of the timer's that began before the config was there.
    guest.becomes(lambda: settings(guest), (capped(*range(2, 8)), "0-1", "2-7", (400, True)), 120)
