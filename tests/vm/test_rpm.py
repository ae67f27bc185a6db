"""The life of the rpm on a guest that is dressed as RHEL: install, upgrade, the main job, erase.

Each test installs the version that it needs, and they are in the order that needs fewest installs.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hosttune import __version__
from tests.packages.artifacts import PROJECT, python, rpm, run, unpack_rpm
from tests.vm import test_drivers
from tests.vm.drivers import EPP, needs_firmware
from tests.vm.guest import ALL_CPUS, CONFIG, LAB
from tests.vm.hosts import capped, config, unit_property
from tests.vm.packaged import (
    DAEMON,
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

STAGE = "/opt/red-hat"
DROPPED = "usr/lib/hosttune/common/dropped"
ERASE = "if rpm --quiet --query hosttune; then rpm --erase hosttune; fi"


def stage_old_rpm(stage, scratch):
    """The same package under a lower version, with one unit that differs and one more library."""
    root = unpack_rpm(scratch / "root")
    run("sed", "-i", "s/^Description=.*/Description=Old/", root / "lib/systemd/system" / DAEMON)
    (root / DROPPED).mkdir()
    (root / DROPPED / "__init__.py").touch()
    script = f"from build_rpm import Path, pack; pack(Path('{root}'), '{OLD}', Path('{stage}'))"
    environment = {**os.environ, "SOURCE_DATE_EPOCH": "1700000000"}
    run(sys.executable, "-Bc", script, cwd=PROJECT / "packaging", env=environment)


def stage_stand_ins(stage, scratch):
    spec = Path(__file__).with_name("red_hat.spec")
    run("rpmbuild", "-bb", "--define", f"_topdir {scratch}/stand-ins", spec)
    for package in scratch.glob("stand-ins/RPMS/*/*.rpm"):
        shutil.copy(package, stage)


def stage_python(stage):
    """Debian 13 has no Python 3.12, so the guest gets conda-forge's."""
    prefix = python("3.12").parents[1]
    unused = shutil.ignore_patterns("site-packages", "idlelib", "ensurepip", "config-*", "*.pyc")
    shutil.copytree(prefix / "lib/python3.12", stage / "lib/python3.12", ignore=unused)
    for name in ("z", "ffi", "bz2", "lzma", "expat", "uuid", "crypto", "ssl"):
        run("cp", "--no-dereference", *prefix.glob(f"lib/lib{name}.so.*"), stage / "lib")
    run("install", "-D", "--strip", prefix / "bin/python3.12", stage / "bin/python3.12")
    run(stage / "bin/python3.12", "-m", "compileall", "-q", stage / "lib/python3.12")


@pytest.fixture(scope="module")
def red_hat(booted_guest, tmp_path_factory):
    stage, scratch = tmp_path_factory.mktemp("stage"), tmp_path_factory.mktemp("scratch")
    shutil.copy(rpm(), stage)
    stage_old_rpm(stage, scratch)
    stage_stand_ins(stage, scratch)
    stage_python(stage)
    run("tar", "-C", stage, "-cf", scratch / "tar", "--owner=0", "--group=0", "--mode=go=rX", ".")
    try:
        with (scratch / "tar").open("rb") as archive:
            unpack = f"mkdir -p {STAGE} && tar -C {STAGE} -x --warning=no-timestamp"
            subprocess.run([LAB, "run", unpack], stdin=archive, check=True)
        booted_guest.sh(
            f"ln -s {STAGE}/bin/python3.12 /usr/bin; rm /usr/local/bin/hosttune\n"
            f"rpm --install {STAGE}/{{base,python3.12}}-*.rpm"
        )
        yield booted_guest
    finally:
        booted_guest.sh(
            f"ln -sf {FROM_WHEEL} /usr/local/bin; {ERASE}\n"
            f"rpm --query --all | xargs -r rpm --erase; rm -rf {STAGE} /usr/bin/python3.12"
        )
        booted_guest.reset()


@pytest.fixture
def host(red_hat):
    """A guest that is reset, except that either version of the package may be installed."""
    red_hat.reset()
    return red_hat


def upgrade_to(guest, version):
    return guest.sh(f"rpm --upgrade --oldpackage {STAGE}/hosttune-{version}-*.rpm", timeout=400)


def installed_version(guest):
    return guest.sh("rpm --query --queryformat '%{VERSION}' hosttune", check=False).stdout


def install(guest, version):
    if installed_version(guest) != version:
        upgrade_to(guest, version)
        guest.reset()


def test_from_a_bare_host_to_a_first_config(host):
    host.sh(ERASE)
    before = len(reloads(host))
    host.sh(f"rpm --install {STAGE}/bystander-*.rpm")
    assert len(reloads(host)) == before + 1

    # The install starts the units, and changes no setting.
    start_tenants(host)
    before = reloads(host)
    assert "nothing is set until" in upgrade_to(host, OLD).stdout
    assert units(host) == ["enabled"] * 4 + ["active"] * 2
    assert settings(host) == (capped(), ALL_CPUS, ALL_CPUS, (600, False))
    host.sh(f"systemctl start {SERVICE}; test ! -e {LEDGER}; test ! -e {CONFIG}")
    assert reloads(host) == before
    assert unit_property(host, DAEMON, "NeedDaemonReload") == "no"
    program = host.sh(f"readlink /proc/{unit_property(host, DAEMON, 'MainPID')}/exe").stdout
    assert program == f"{STAGE}/bin/python3.12\n"
    assert "needed by" in host.sh("rpm --erase --test python3.12", check=False).stderr

    hold_a_first_config(host)


def test_an_upgrade_beside_a_gpu_container_keeps_an_edited_config_and_does_not_reload(host):
    install(host, OLD)
    start_units(host)
    start_tenants(host)
    hold_a_first_config(host)
    edited = config("0-1", gpus=True, more="# Edited by the operator.\n")
    host.config(edited)
    host.sh(f"systemctl disable --root=/ {TIMER}; systemctl stop {TIMER}")

    before, daemon = reloads(host), unit_property(host, DAEMON, "MainPID")
    assert "off from their GPUs: web." in upgrade_to(host, __version__).stderr
    assert installed_version(host) == __version__
    assert (host.read(CONFIG), host.sh("ls /etc/hosttune").stdout) == (edited, "hosttune.yaml\n")
    assert settings(host) == (capped(*range(4, 8)), "0-3", "4-7", (400, True))
    assert units(host) == ["enabled", "enabled", "disabled", "enabled", "inactive", "active"]
    assert unit_property(host, DAEMON, "MainPID") != daemon
    assert reloads(host) == before
    stale = host.sh(f"systemctl show --value -p NeedDaemonReload {TIMER} {DAEMON}").stdout
    assert stale.split() == ["no", "yes"]

    # The old version leaves nothing behind, and takes none of the new one's bytecode with it.
    host.sh(f"test ! -e /{DROPPED}; ls /usr/lib/hosttune/common/hosttune/__pycache__/*-312.pyc")
    host.sh("rpm --verify hosttune")


@needs_firmware
def test_the_main_job(host):
    install(host, __version__)
    assert host.sh("command -v hosttune").stdout == f"{PACKAGED}\n"
    test_drivers.test_the_main_job(host, EPP)
    assert PACKAGED in unit_property(host, SERVICE, "ExecStart")


def test_with_no_gpu_container_an_erase_reloads_and_leaves_the_config_and_the_ledger(host):
    install(host, __version__)
    host.config(config("0-1", containers=False))
    start_units(host)
    assert host.caps() == capped(*range(4, 8))

    before = reloads(host)
    assert "releases no cap" in host.sh("rpm --erase hosttune").stdout
    assert units(host)[-2:] == ["inactive"] * 2
    assert len(reloads(host)) == len(before) + 1
    assert traces(host) == ["/etc/hosttune", "/run/hosttune", "/var/lib/hosttune", CONFIG]
    host.sh(f"test -e {LEDGER}")
    assert host.caps() == capped(*range(4, 8))
