"""The history in the real journal, from typed commands and from the installed units."""

import json
import shlex

from tests.vm.guest import CONFIG
from tests.vm.hosts import PYTHON, capped, set_cap

DAEMON, SERVICE, EARLY = "hosttune-daemon.service", "hosttune.service", "hosttune-early.service"
AS_TESTER = "setpriv --reset-env --init-groups --reuid tester --regid tester"
FORGERY = """
from hosttune.engine.journal_fields import Event, to_fields
from hosttune.machine.live import LiveMachine
for setting in ("max_frequency", ""):
    fields = to_fields(Event("forged", setting=setting, lane="ci", cause="drift"))
    assert LiveMachine().journal.send(fields | {"MESSAGE": "forged", "_UID": "0"})
"""
FILL_THE_QUEUE = """
import contextlib, socket
with contextlib.suppress(BlockingIOError):
    while True:
        channel = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        channel.sendto(b"PRIORITY=7\\n", socket.MSG_DONTWAIT, "/run/systemd/journal/socket")
"""


def config(ghz):
    lane = f"cores: rest, max_frequency: {ghz} GHz, units: ['lab-job*.service']"
    return f"# caf\u00e9\nversion: 1\nlanes:\n  protected: {{cores: [0]}}\n  ci: {{{lane}}}\n"


def test_every_change_is_in_the_history_once_with_who_made_it(guest):
    since = "@" + guest.sh("echo $EPOCHREALTIME").stdout.strip()
    guest.config(config(4.0))
    guest.sh(f"chmod 600 {CONFIG}; SUDO_USER=tester hosttune install")
    guest.sh(f"systemctl stop hosttune.timer; systemctl stop {SERVICE}")
    guest.config(config(4.2))
    guest.sh(f"systemctl reload {DAEMON}")
    guest.becomes(lambda: guest.caps()[7], 4_200_000)
    guest.sh(f"systemctl stop {DAEMON}")
    guest.config(config(4.5))
    guest.sh(f"chmod 600 {CONFIG}; systemctl start {EARLY}")
    guest.service("lab-job.service")
    set_cap(guest, 5_000_000, 7)
    guest.sh(f"systemctl start {SERVICE}")
    assert (guest.caps(), guest.unit_cpus("lab-job.service")) == (capped(*range(2, 8)), "2-7")
    guest.sh(f"{AS_TESTER} {PYTHON} -c {shlex.quote(FORGERY)}; hosttune pause 1h")

    assert "forged" in guest.journal()
    history = json.loads(guest.hosttune("history", "--since", since, "--format", "json").stdout)
    assert [
        (c["new"], c["cause"], c["command"], c["by"]["user"] or c["by"]["unit"])
        for c in history["changes"]
        if c["setting"] == "max_frequency" or c["target"] == "lab-job.service"
    ] == [
        ("4 GHz", "config", "install", "tester"),
        ("4.2 GHz", "config", "daemon", DAEMON),
        ("4.5 GHz", "config", "apply", EARLY),
        ("4.5 GHz", "drift", "apply", None),
        ("2-7", "new", "apply", SERVICE),
    ]
    acts = {(act["command"], act["by"]["user"]) for act in history["acts"]}
    assert (acts, history["notes"]) == ({("install", "tester"), ("pause", "root")}, [])
    healed = "cpus 7: max_frequency 5 GHz -> 4.5 GHz (lane ci, drift)"
    assert guest.journal(DAEMON, EARLY, SERVICE) == [
        "cpus 2-7: max_frequency 4 GHz -> 4.2 GHz (lane ci, config)",
        "cpus 2-7: max_frequency 4.2 GHz -> 4.5 GHz (lane ci, config)",
        healed,
    ]
    drifts = guest.hosttune("history", "--since", since, "--lane", "ci", "--cause", "drift")
    assert drifts.stdout.split("  ")[1:] == [healed, "undone by an unknown writer\n"]
    assert "is not a time" in guest.hosttune("history", "--since", "teatime", code=2).stderr
    assert "closed to this user" in guest.hosttune("history", user="tester", code=3).stderr

    # The sandboxed units kept these two.
    assert guest.hosttune("history", "--config", "previous").stdout == config(4.2)
    assert guest.sh("cat /var/lib/hosttune/configs/000003-*").stdout == config(4.5)
    readable = guest.sh(f"{AS_TESTER} grep -rl caf /var/lib/hosttune /run/hosttune", check=False)
    assert (readable.stdout, "configs: Permission denied" in readable.stderr) == ("", True)

    stuck = """
    journald=$(systemctl show --value --property MainPID systemd-journald)
    trap 'kill -CONT $journald' EXIT; kill -STOP $journald
    """
    resumed = guest.sh(f"{stuck} {PYTHON} -c {shlex.quote(FILL_THE_QUEUE)}; hosttune resume")
    assert "(it is stuck)" in resumed.stderr

    guest.sh("journalctl --relinquish-var")
    try:
        guest.sh("hosttune uninstall --revert; journalctl --sync")
        after = guest.hosttune("history", "--since", since)
    finally:
        guest.sh("journalctl --flush")
    assert "the journal is volatile" in after.stderr
    assert "4.5 GHz -> uncapped (config)  by root (hosttune uninstall)" in after.stdout
