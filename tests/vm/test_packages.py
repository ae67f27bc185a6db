"""The life of the Debian package on one host: install, configure, upgrade by Ansible, remove.

Each test installs the version that it needs. An install takes the guest long, so the tests are
in an order in which each finds its version there already.
"""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hosttune import __version__
from tests.packages.artifacts import PROJECT, UNITS, ansible_folder, deb, run
from tests.vm.guest import ALL_CPUS, CONFIG, LAB, PEAK_KHZ
from tests.vm.hosts import capped, config, set_cap, unit_property
from tests.vm.packaged import (
    DAEMON,
    EARLY,
    FROM_WHEEL,
    LEDGER,
    OLD,
    PACKAGED,
    SERVICE,
    TIMER,
    hold_a_first_config,
    reloads,
    settings,
    start_tenants,
    start_units,
    traces,
    units,
)

DEBS = {each: f"/var/cache/apt/archives/hosttune_{each}_lab.deb" for each in (OLD, __version__)}
PURGE = """
if [[ -e /var/lib/dpkg/info/hosttune.list ]]; then
  dpkg --purge --force-remove-reinstreq hosttune
fi
"""


@pytest.fixture(scope="module")
def old_deb(tmp_path_factory):
    """The same package under a lower version, with one unit that differs."""
    root = tmp_path_factory.mktemp("old") / "root"
    run("dpkg-deb", "--raw-extract", deb(), root)
    run("sed", "-i", f"s/^Version:.*/Version: {OLD}/", root / "DEBIAN/control")
    run("sed", "-i", "s/^Description=.*/Description=Old/", root / "usr/lib/systemd/system" / DAEMON)
    run("dpkg-deb", "--root-owner-group", "-Znone", "--build", root)
    return root.with_suffix(".deb")


@pytest.fixture(scope="module")
def guest_with_debs(booted_guest, old_deb):
    try:
        for version, path in {OLD: old_deb, __version__: deb()}.items():
            with path.open("rb") as package:
                subprocess.run([LAB, "run", f"cat >{DEBS[version]}"], stdin=package, check=True)
        yield booted_guest
    finally:
        booted_guest.sh(f"rm -rf /var/cache/apt/archives/hosttune_* /root/.ansible\n{PURGE}")
        booted_guest.reset()


@pytest.fixture
def host(guest_with_debs):
    """A guest that is reset, except that either version of the package may be installed."""
    guest_with_debs.reset()
    return guest_with_debs


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    """Runs the shipped playbook against the guest, through the lab's own ssh connection."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    lab_home = os.environ.get("LAB_HOME") or f"{cache}/hosttune-lab"

    def play(text, *options, code=0, **variables):
        folder = tmp_path_factory.mktemp("play")
        (folder / "lanes.yaml").write_text(text)
        (folder / "hosts").write_text("[hosttune]\n127.0.0.1\n")
        variables |= {
            "hosttune_package": str(deb()),
            "hosttune_config_file": str(folder / "lanes.yaml"),
            "ansible_user": "root",
            "ansible_port": os.environ.get("LAB_PORT", "2222"),
            "ansible_python_interpreter": "/usr/bin/python3",
        }
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LC_ALL": "C.UTF-8",
            "ANSIBLE_PIPELINING": "1",
            "ANSIBLE_TIMEOUT": "60",
            "ANSIBLE_SSH_ARGS": f"-F none -i {lab_home}/key -o ControlPath={lab_home}/ssh "
            "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null",
        }
        return run(
            ansible_folder() / "ansible-playbook",
            *("--inventory", folder / "hosts", "--extra-vars", json.dumps(variables), *options),
            PROJECT / "packaging/ansible/site.yml",
            env=environment,
            code=code,
        ).stdout

    return play


def changed_tasks(output):
    return re.findall(r"^TASK \[hosttune : (.*)\] \**\n(?:\[.*\n)*changed:", output, re.MULTILINE)


def installed_version(guest):
    """None where the package is not installed in full."""
    query = "dpkg-query -Wf '${db:Status-Status} ${Version}' hosttune"
    status, _, version = guest.sh(query, check=False).stdout.partition(" ")
    return version if status == "installed" else None


def install(guest, version):
    """Leaves that version installed, with its units enabled and running."""
    if installed_version(guest) != version:
        guest.sh(f"dpkg --install {DEBS[version]}")
    start_units(guest)


def test_from_a_bare_host_to_a_first_config(host, play):
    host.sh(PURGE)
    start_tenants(host)
    assert changed_tasks(play(config(), "--check")) == [
        "Report the install that check mode leaves out",
        "Put the config in place",
    ]
    host.sh(f"test ! -e {PACKAGED}; test ! -e {CONFIG}")

    # The install starts the units, and changes no setting.
    before = reloads(host)
    assert "nothing is set until" in host.sh(f"apt-get install -y {DEBS[OLD]}").stdout
    assert units(host) == ["enabled"] * 4 + ["active"] * 2
    assert settings(host) == (capped(), ALL_CPUS, ALL_CPUS, (600, False))
    host.sh(f"systemctl start {SERVICE}; test ! -e {LEDGER}; test ! -e {CONFIG}")
    assert reloads(host) == before
    assert unit_property(host, DAEMON, "NeedDaemonReload") == "no"

    hold_a_first_config(host)


def test_the_role_upgrades_beside_a_gpu_container_and_then_changes_nothing(host, play):
    install(host, OLD)
    start_tenants(host)
    hold_a_first_config(host)

    # Without its ledger, hosttune would not know to release the GPUs that this config drops.
    moved = config("0-1")
    host.sh(f"systemctl disable --root=/ {TIMER}; systemctl stop {TIMER}")
    before, daemon = reloads(host), unit_property(host, DAEMON, "MainPID")
    first = play(moved, hosttune_start_units=False)
    assert {"Install that version", "Put the config in place"} <= {*changed_tasks(first)}
    assert installed_version(host) == __version__
    assert host.read(CONFIG) == moved
    assert settings(host) == (capped(*range(4, 8)), "0-3", "4-7", (600, False))
    assert units(host) == ["enabled", "enabled", "disabled", "enabled", "inactive", "active"]
    assert unit_property(host, DAEMON, "MainPID") != daemon
    assert reloads(host) == before
    stale = host.sh(f"systemctl show --value -p NeedDaemonReload {TIMER} {DAEMON}").stdout
    assert stale.split() == ["no", "yes"]

    # A second run changes nothing, and a config that does not fit is refused.
    host.sh(f"systemctl enable --root=/ {TIMER}; systemctl start {TIMER}")
    with ThreadPoolExecutor() as pool:
        second = pool.submit(play, moved)
        refused = pool.submit(play, "version: 1\nlanes: {ci: {cpus: 4-63}}\n", code=2)
    assert re.search(r" changed=0 +unreachable=0 +failed=0", second.result())
    assert "/dev/stdin:2:" in refused.result()
    assert host.read(CONFIG) == moved

    # Check mode reports drift and stopped units, and leaves them.
    host.sh(f"systemctl stop {TIMER} {DAEMON} {SERVICE}")
    set_cap(host, PEAK_KHZ, 7)
    assert changed_tasks(play(moved, "--check")) == [
        "Report the changes that check mode leaves out",
        "Report the start that check mode leaves out",
    ]
    assert host.caps() == capped(4, 5, 6)
    assert units(host)[-2:] == ["inactive"] * 2


def test_the_units_score_what_the_manual_says_and_are_taken_back_from_a_venv(host):
    install(host, __version__)
    assert host.sh(f"systemd-analyze verify --man=no {' '.join(UNITS)} 2>&1").stdout == ""
    services = [EARLY, SERVICE, DAEMON]
    report = host.sh(f"systemd-analyze security {' '.join(services)}").stdout
    measured = dict(re.findall(r"exposure level for (\S+): (\d+\.\d)", report))
    manual = (PROJECT / "docs/service.md").read_text()
    assert sorted(measured) == sorted(services)
    assert dict(re.findall(r"^\| `(\S+)` \| (\d+\.\d) ", manual, re.MULTILINE)) == measured

    host.sh(
        f"systemctl stop {TIMER} {DAEMON} {SERVICE}\n"
        f"cd /usr/lib/systemd/system; for unit in {' '.join(UNITS)}; do\n"
        f"  sed s,{PACKAGED},{FROM_WHEEL}, $unit >/etc/systemd/system/$unit\n"
        "done\n"
        f"systemctl enable --root=/ {' '.join(UNITS)}"
    )
    host.config(config("0-1", containers=False))
    assert host.sh(f"{PACKAGED} install -c /root/other.yaml", check=False).returncode == 2
    host.sh(f"{PACKAGED} install")
    files_and_broken_links = r"find /etc/systemd/system -name 'hosttune*' \( -type f -o -xtype l \)"
    assert host.sh(files_and_broken_links).stdout == ""
    assert PACKAGED in unit_property(host, DAEMON, "ExecStart")
    assert units(host) == ["enabled"] * 4 + ["active"] * 2
    assert host.caps() == capped(*range(4, 8))


def test_with_no_gpu_container_an_upgrade_and_a_removal_reload_and_a_purge_leaves_the_config(host):
    host.config(config("0-1", containers=False))
    install(host, __version__)
    assert host.caps() == capped(*range(4, 8))

    before, daemon = reloads(host), unit_property(host, DAEMON, "MainPID")
    host.sh(f"dpkg --install {DEBS[OLD]}")
    assert len(reloads(host)) == len(before) + 1
    assert unit_property(host, DAEMON, "Description") == "Old"
    assert unit_property(host, DAEMON, "MainPID") not in (daemon, "0")
    assert host.caps() == capped(*range(4, 8))

    host.sh(f"dpkg --remove hosttune; test -e {LEDGER}; test ! -e /usr/lib/hosttune")
    assert units(host)[-2:] == ["inactive"] * 2
    assert len(reloads(host)) == len(before) + 2

    host.sh("dpkg --purge hosttune")
    assert traces(host) == ["/etc/hosttune", CONFIG]
    assert host.caps() == capped(*range(4, 8))
