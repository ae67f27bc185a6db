"""`hosttune edit` beside the running daemon."""

import json

from tests.vm.guest import CONFIG
from tests.vm.hosts import capped

TEXT = (
    "version: 1\nlanes:\n  protected: {cores: [0]}\n  ci: {cores: rest, max_frequency: 4.5 GHz}\n"
)
# It leaves half a file while a whole pass runs, which also shows that the lock is free.
SLOW_EDITOR = """\
#!/bin/bash -e
text=$(<"$1")
echo "version: 1" >"$1"
hosttune apply
echo "${text/4.5 GHz/4 GHz}" >"$1"
"""


def test_an_edit_goes_live_only_whole_and_can_be_undone(guest):
    def file():
        return guest.sh(f"stat -c %U:%G:%a {CONFIG}; cat {CONFIG}").stdout

    since = "@" + guest.sh("echo $EPOCHREALTIME").stdout.strip()
    guest.config(TEXT)
    guest.write("/run/hosttune/editor", SLOW_EDITOR)
    guest.sh(f"chown root:tester {CONFIG}; chmod 640 {CONFIG}; hosttune install")
    assert "needs root" in guest.hosttune("edit", "--yes", code=3, user="tester").stderr

    guest.sh("SUDO_USER=tester EDITOR='bash -e /run/hosttune/editor' hosttune edit --yes")
    edited = f"root:tester:640\n{TEXT.replace('4.5 GHz', '4 GHz')}"
    assert (file(), guest.caps()[7]) == (edited, 4_000_000)

    refused = guest.sh("EDITOR='sed -i s/cores/core/' hosttune edit --yes", check=False)
    copy = guest.sh("echo /etc/hosttune/*/hosttune.yaml").stdout.strip()
    assert (refused.returncode, file()) == (2, edited)
    assert refused.stderr.startswith(f"{copy}:3:") and "core:" in guest.read(copy)

    guest.hosttune("edit", "--from", "previous", "--yes")
    assert (file(), guest.caps()) == (f"root:tester:640\n{TEXT}", capped(*range(2, 8)))

    history = json.loads(guest.hosttune("history", "--since", since, "--format", "json").stdout)
    assert [
        (change["new"], change["command"], change["by"]["user"])
        for change in history["changes"]
        if change["setting"] == "max_frequency"
    ] == [("4.5 GHz", "install", "root"), ("4 GHz", "edit", "tester"), ("4.5 GHz", "edit", "root")]
    assert guest.sh("systemctl is-active hosttune-daemon").stdout == "active\n"
    assert guest.journal("hosttune-daemon.service") == []
