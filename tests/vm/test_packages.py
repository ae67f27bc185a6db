"""The life of the Debian package on one host: install, configure, upgrade by Ansible, remove.

An install takes the guest long, so the tests share one, and run in this order.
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
from tests.vm.guest import ALL_CPUS, CONFIG, CPUFREQ, LAB, PEAK_KHZ
from tests.vm.hosts import capped, config, unit_property

EARLY, SERVICE, TIMER, DAEMON = UNITS
PACKAGED, FROM_WHEEL = "/usr/bin/hosttune", "/opt/hosttune/bin/hosttune"
LEDGER = "/var/lib/hosttune/ledger.json"
OLD_DEB = "/var/cache/apt/archives/hosttune_0.0.1_old.deb"


@pytest.fixture(scope="module")
def old_deb(tmp_path_factory):
    """The same package under a lower version, with one unit that differs."""
    root = tmp_path_factory.mktemp("old") / "root"
    run("dpkg-deb", "--raw-extract", deb(), root)
    run("sed", "-i", "s/^Version:.*/Version: 0.0.1/", root / "DEBIAN/control")
    run("sed", "-i", "s/^Description=.*/Description=Old/", root / "usr/lib/systemd/system" / DAEMON)
    run("dpkg-deb", "--root-owner-group", "-Znone", "--build", root)
    return root.with_suffix(".deb")


@pytest.fixture(scope="module")
def host(booted_guest, old_deb):
    guest = booted_guest
    guest.reset()
    try:
        with old_deb.open("rb") as package:
            subprocess.run([LAB, "run", f"cat >{OLD_DEB}"], stdin=package, check=True)
        guest.container("web", "--runtime=nvidia")
        guest.container("job")
        yield guest
    finally:
        guest.sh(
            "rm -rf /var/cache/apt/archives/hosttune_* /root/.ansible\n"
            "if [[ -e /var/lib/dpkg/info/hosttune.list ]]; then\n"
            "  dpkg --purge --force-remove-reinstreq hosttune\n"
            "fi"
        )
        guest.reset()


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


def reloads(guest):
    return [line for line in guest.journal("init.scope") if line.startswith("Reloading...")]


def units(guest):
    """Whether each unit is enabled, then whether the timer and the daemon run."""
    script = f"systemctl is-enabled {' '.join(UNITS)} || :; systemctl is-active {TIMER} {DAEMON}"
    return guest.sh(script, check=False).stdout.split()


def settings(guest):
    return guest.caps(), guest.container_cpus("web"), guest.container_cpus("job"), guest.gpu(0)


def test_check_mode_on_a_bare_host_foresees_the_install(host, play):
    assert changed_tasks(play(config(), "--check")) == [
        "Report the install that check mode leaves out",
        "Put the config in place",
    ]
    host.sh(f"test ! -e {PACKAGED}; test ! -e {CONFIG}")


def test_apt_install_starts_the_units_and_changes_no_setting(host):
    before = reloads(host)
    assert "nothing is set until" in host.sh(f"apt-get install -y {OLD_DEB}").stdout
    assert units(host) == ["enabled"] * 4 + ["active"] * 2
    assert settings(host) == (capped(), ALL_CPUS, ALL_CPUS, (600, False))
    host.sh(f"systemctl start {SERVICE}; test ! -e {LEDGER}; test ! -e {CONFIG}")
    assert reloads(host) == before
    assert unit_property(host, DAEMON, "NeedDaemonReload") == "no"


def test_the_units_verify_and_score_what_the_manual_says(host):
    assert host.sh(f"systemd-analyze verify --man=no {' '.join(UNITS)} 2>&1").stdout == ""
    services = [EARLY, SERVICE, DAEMON]
    report = host.sh(f"systemd-analyze security {' '.join(services)}").stdout
    measured = dict(re.findall(r"exposure level for (\S+): (\d+\.\d)", report))
    manual = (PROJECT / "docs/units.md").read_text()
    assert sorted(measured) == sorted(services)
    assert dict(re.findall(r"^\| `(\S+)` \| (\d+\.\d) ", manual, re.MULTILINE)) == measured


def test_a_first_config_is_all_that_is_left_to_do(host):
    host.config(config("[0]", gpus=True))
    host.sh(f"systemctl start {SERVICE}")
    assert settings(host) == (capped(*range(2, 8)), "0-1", "2-7", (400, True))


def test_the_role_upgrades_beside_a_gpu_container_without_a_reload(host, play):
    # Without its ledger, hosttune would not know to release the GPUs that this config drops.
    moved = config("0-1")
    host.sh(f"systemctl disable --root=/ {TIMER}; systemctl stop {TIMER}")
    before, daemon = reloads(host), unit_property(host, DAEMON, "MainPID")

    first = play(moved, hosttune_start_units=False)
    assert {"Install that version", "Put the config in place"} <= {*changed_tasks(first)}
    assert host.sh("dpkg-query -Wf '${Version}' hosttune").stdout == __version__
    assert host.read(CONFIG) == moved
    assert settings(host) == (capped(*range(4, 8)), "0-3", "4-7", (600, False))
    assert units(host) == ["enabled", "enabled", "disabled", "enabled", "inactive", "active"]
    assert unit_property(host, DAEMON, "MainPID") != daemon
    assert reloads(host) == before
    stale = host.sh(f"systemctl show --value -p NeedDaemonReload {TIMER} {DAEMON}").stdout
    assert stale.split() == ["no", "yes"]


def test_a_second_run_changes_nothing_and_a_config_that_does_not_fit_is_refused(host, play):
    host.sh(f"systemctl enable --root=/ {TIMER}; systemctl start {TIMER}")
    with ThreadPoolExecutor() as pool:
        second = pool.submit(play, config("0-1"))
        refused = pool.submit(play, "version: 1\nlanes: {ci: {cpus: 4-63}}\n", code=2)
    assert re.search(r" changed=0 +unreachable=0 +failed=0", second.result())
    assert "/dev/stdin:2:" in refused.result()
    assert host.read(CONFIG) == config("0-1")


def test_check_mode_reports_drift_and_stopped_units_and_leaves_them(host, play):
    host.sh(f"systemctl stop {TIMER} {DAEMON} {SERVICE}")
    host.sh(f"echo {PEAK_KHZ} >{CPUFREQ}/policy7/scaling_max_freq")
    assert changed_tasks(play(config("0-1"), "--check")) == [
        "Report the changes that check mode leaves out",
        "Report the start that check mode leaves out",
    ]
    assert host.caps() == capped(4, 5, 6)


def test_install_takes_the_units_back_from_a_venv(host):
    host.sh(
        f"docker rm --force web; cd /usr/lib/systemd/system; for unit in {' '.join(UNITS)}; do\n"
        f"  sed s,{PACKAGED},{FROM_WHEEL}, $unit >/etc/systemd/system/$unit\n"
        "done\n"
        f"systemctl enable --root=/ {' '.join(UNITS)}"
    )
    assert host.sh(f"{PACKAGED} install -c /root/other.yaml", check=False).returncode == 2
    host.sh(f"{PACKAGED} install")
    files_and_broken_links = r"find /etc/systemd/system -name 'hosttune*' \( -type f -o -xtype l \)"
    assert host.sh(files_and_broken_links).stdout == ""
    assert PACKAGED in unit_property(host, DAEMON, "ExecStart")
    assert units(host) == ["enabled"] * 4 + ["active"] * 2
    assert host.caps() == capped(*range(4, 8))


def test_a_changed_unit_is_reloaded_once_no_gpu_container_runs(host):
    before, daemon = reloads(host), unit_property(host, DAEMON, "MainPID")
    host.sh(f"dpkg --install {OLD_DEB}")
    assert len(reloads(host)) == len(before) + 1
    assert unit_property(host, DAEMON, "Description") == "Old"
    assert unit_property(host, DAEMON, "MainPID") not in (daemon, "0")
    assert host.caps() == capped(*range(4, 8))


def test_remove_keeps_the_ledger_and_purge_leaves_only_the_config(host):
    before = reloads(host)
    host.sh(f"dpkg --remove hosttune; test -e {LEDGER}; test ! -e /usr/lib/hosttune")
    assert units(host)[-2:] == ["inactive"] * 2
    assert len(reloads(host)) == len(before) + 1  # no GPU container runs any more

    host.sh("dpkg --purge hosttune")
    left = host.sh(
        "shopt -s nullglob; echo /{etc,run,var/lib,usr/{bin,lib,share,share/doc}}/hosttune* "
        "/etc/hosttune/* /{etc,usr/lib}/systemd/system/{,*/}hosttune*"
    )
    assert left.stdout.split() == ["/etc/hosttune", CONFIG]
    assert host.caps() == capped(*range(4, 8))
