"""A thread's own affinity outlasts a change of its cpuset, on any kernel."""

import errno

import pytest

from hosttune.cpuset import CpuSet
from hosttune.errors import KernelRefusal
from hosttune.machine.cgroups import ROOT
from hosttune.machine.processes import affinity
from hosttune.machine.sysfs import CPU, RELEASE
from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from hosttune.tenants.affinities import NOTES_PATH
from tests.fast.box import FAST
from tests.fast.settings.test_shield import thread

CONFIG = (
    "lanes: {prod: {cpus: 0-3, exclusive: true, units: [nginx.service], containers: [prod-db-1]}}"
)
CRON = "/system.slice/cron.service"
OLD, NEW = "6.1.0-37-amd64", "6.12.48"
OPEN, ALL = "4-31", "0-31"


def add_thread(box, cgroup, id_, cpus, parent=1, started=5):
    listing = f"{ROOT}{cgroup}/cgroup.threads"
    ids = {*box.recording().files.get(listing, "").split(), str(id_)}
    status = f"Tgid:\t{id_}\nPPid:\t{parent}\nCpus_allowed_list:\t{cpus}\n"
    files = {listing: "\n".join(sorted(ids)), f"/proc/{id_}/status": status}
    box.put(
        thread(id_, "work", 0, started=started) | files | {f"/proc/{id_}/cgroup": f"0::{cgroup}"}
    )


def affinities(box, *ids):
    files = box.machine().files
    return [str(affinity(files, str(id_))) for id_ in ids]


def run_pass(box, machine):
    return apply(machine, Request(str(box.config_path)), lambda *_: None)


@pytest.fixture
def host(box):
    box.config(CONFIG)
    box.put({RELEASE: OLD})
    box.add_unit("cron.service", {})
    return box


@pytest.mark.parametrize(("release", "cpus"), [(OLD, OPEN), (NEW, "4-5")])
def test_the_recording_forgets_an_affinity_as_its_kernel_does(host, release, cpus):
    host.put({RELEASE: release})
    add_thread(host, CRON, 100, "2-5")
    host.pin_unit("system.slice", OPEN)
    assert affinities(host, 100) == [cpus]


@pytest.mark.parametrize("release", ["5.15.0-119-generic", OLD, NEW])
def test_strangers_and_tenants_keep_theirs_through_apply_a_move_and_revert(host, release):
    host.put({RELEASE: release})
    threads = {
        100: (CRON, ALL),
        101: (CRON, "9"),
        102: (CRON, "2-5"),
        103: ("/user.slice", "0"),
        104: (host.container("node-exporter").cgroup, "3-4"),
        105: ("/system.slice/nginx.service", "1,8"),
        106: (host.container("prod-db-1").cgroup, "2-9"),
        107: (CRON, OPEN),
    }
    for id_, (cgroup, cpus) in threads.items():
        add_thread(host, cgroup, id_, cpus)
    host.apply()
    assert affinities(host, *threads) == [OPEN, "9", "4-5", OPEN, "4", "1", "2-3", OPEN]
    assert host.apply() == []
    assert (NOTES_PATH in host.recording().files) == (release != NEW)

    host.edit("0-3", "8-11")
    host.apply()
    rest = "0-7,12-31"
    assert affinities(host, *threads) == [rest, rest, "2-5", "0", "3-4", "8", "8-9", "4-7,12-31"]

    host.run("revert")
    assert affinities(host, *threads) == [cpus for _, cpus in threads.values()]
    assert NOTES_PATH not in host.recording().files


def test_a_later_choice_a_reused_id_and_a_child_are_told_apart(host):
    for id_ in (100, 101, 102):
        add_thread(host, CRON, id_, "0-5" if id_ != 102 else "0")
    add_thread(host, CRON, 103, ALL, parent=102)
    host.apply()
    add_thread(host, CRON, 110, "4-5", parent=100)
    add_thread(host, CRON, 111, OPEN, parent=102)
    add_thread(host, CRON, 101, "4-5", started=9)
    host.run("revert")
    assert affinities(host, 101, 103, 110, 111) == ["4-5", ALL, "0-5", "0"]

    host.run("resume")
    host.apply()
    add_thread(host, CRON, 100, "20")
    host.run("revert")
    assert affinities(host, 100) == ["20"]


def test_a_service_that_started_under_the_shield_gets_all_that_its_file_asks_for(host):
    host.put({"/etc/systemd/system/cron.service": "[Service]\nCPUAffinity=2-5\n"})
    host.apply()
    add_thread(host, CRON, 100, "4-5")
    add_thread(host, CRON, 101, "5")
    host.run("revert")
    assert affinities(host, 100, 101) == ["2-5", "5"]


def test_what_isolcpus_left_a_tenant_is_not_its_own(host):
    host.put({f"{CPU}/isolated": "2-3"})
    add_thread(host, "/system.slice/nginx.service", 100, "0-1,4-31")
    host.apply()
    assert affinities(host, 100) == ["0-3"]


def test_one_that_cannot_be_put_back_is_an_error_until_a_later_pass_does_it(host):
    def refuse(*_):
        raise KernelRefusal("setting its affinity: Device or resource busy", errno.EBUSY)

    add_thread(host, CRON, 100, "9")
    machine = host.machine()
    machine.tasks.set_affinity = refuse
    assert "thread 100 has lost its own CPUs 9" in run_pass(host, machine).errors[0]
    host.run("check", code=1)
    assert host.apply() == ["pinned threads: own_affinity lost -> restored (hardware)"]
    assert (affinities(host, 100), host.apply()) == (["9"], [])


def test_a_pass_that_is_killed_after_its_write_loses_none(host):
    add_thread(host, CRON, 100, "9")
    machine, remains = host.machine(), []
    pin = machine.units.pin

    def pin_and_look(name, setting, value):
        pin(name, setting, value)
        if name == "cron.service":
            remains.append(machine.recording().dump())

    machine.units.pin = pin_and_look
    run_pass(host, machine)
    host.path.write_bytes(remains[0])
    assert affinities(host, 100) == [OPEN]
    host.apply()
    assert affinities(host, 100) == ["9"]


def test_the_first_notes_still_give_threads_their_cpus_back(host):
    """100 has lost a part of its CPUs, its child 101 has none of its own, and 102 is at risk."""
    host.apply()
    add_thread(host, CRON, 100, "4-5")
    add_thread(host, CRON, 101, OPEN, parent=100)
    add_thread(host, CRON, 102, OPEN)
    host.put({NOTES_PATH: (FAST / "formats/affinities-1.json").read_text()})
    assert host.apply() == ["pinned threads: own_affinity lost -> restored (hardware)"]
    host.run("revert")
    assert affinities(host, 100, 101, 102) == ["2-5", ALL, "9"]


def test_a_newer_kernel_is_asked_about_no_thread(host):
    host.put({RELEASE: NEW})
    add_thread(host, "/system.slice/docker.service", 100, CpuSet([9]))
    machine, paths = host.machine(), []
    read = machine.files.read
    machine.files.read = lambda path: paths.append(path) or read(path)
    run_pass(host, machine)
    assert [path for path in paths if path.startswith("/proc/100/") or path == NOTES_PATH] == []
