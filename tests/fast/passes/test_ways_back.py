"""What a release leaves behind of units' pins and of the kernel's work, and what a resume needs."""

import os

import pytest

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.machine import own_files
from hosttune.machine.live import systemd
from hosttune.machine.own_files import OwnFiles
from hosttune.machine.ports import LEDGER_PATH, UNLIMITED
from hosttune.machine.recorded.devices import RecordedTasks, RecordedUnits
from hosttune.machine.recorded.files import RecordedFiles
from hosttune.machine.snapshot import record_machine
from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from tests.fast.box import Box

LANE, OPEN, ALL = "0-3,16-19", "4-15,20-31", "0-31"
UNITS, CONTROL = "/etc/systemd/system", "/run/systemd/system.control"
STRANGER, TENANT, SLICE = "own.service", "db.service", "hosttune-ci.slice"
ROOT_THREADS = "/sys/fs/cgroup/cgroup.threads"
DEFAULT_MASK = "/proc/irq/default_smp_affinity"
SUSPENDS = "/sys/power/suspend_stats/success"
NO_LANE = "lanes: {other: {cores: rest}}"


def shield(box, cores="0-3", units=TENANT):
    box.config(
        f"lanes:\n  protected: {{cores: {cores}, exclusive: true, units: [{units}]}}\n"
        "  ci: {cores: rest, memory_max: 2 GiB}\n"
    )


def reload_systemd(box):
    machine = box.machine()
    machine.units.reload()
    box.save(machine.recording())


def edit_unit(box, name, *lines, file=""):
    section = name.rpartition(".")[2].capitalize()
    box.put({f"{UNITS}/{name}{file}": "\n".join([f"[{section}]", *lines, ""])})
    reload_systemd(box)


def drop_ins(box):
    return [path.removeprefix(CONTROL) for path in box.recording().files if CONTROL in path]


def add_interrupt(box, number, cpus, node=-1):
    folder = f"/proc/irq/{number}"
    box.put({f"{folder}/smp_affinity_list": cpus, f"{folder}/node": node})


def add_thread(box, number, cpus, parent=1, cgroup=""):
    listing = f"/sys/fs/cgroup{cgroup}/cgroup.threads"
    box.put(
        {
            f"/proc/{number}/stat": f"{number} (sh) S {parent} 0 0 0 -1 4194304 {'0 ' * 12}5 0",
            f"/proc/{number}/status": f"Cpus_allowed_list:\t{cpus}\n",
            f"/proc/{number}/cgroup": f"0::{cgroup or '/'}\n",
            listing: " ".join(
                sorted({*box.recording().files.get(listing, "").split(), f"{number}"})
            ),
        }
    )


def interrupt(box, number):
    return box.recording().files[f"/proc/irq/{number}/smp_affinity_list"].strip()


def thread(box, number):
    return box.recording().files[f"/proc/{number}/status"].split()[-1]


@pytest.fixture
def host(tmp_path):
    box = Box(tmp_path)
    for name in (STRANGER, TENANT):
        box.add_unit(name, {})
        edit_unit(box, name, "AllowedCPUs=2-5")
    edit_unit(box, SLICE)
    box.put({DEFAULT_MASK: "ffffffff"})
    add_thread(box, 10, ALL)
    shield(box)
    return box


def revert(box):
    box.run("revert")


def pause(box):
    box.run("pause", "1h", "--release", "units,memory,shield")


def unname(box):
    box.config(NO_LANE)
    box.apply()


@pytest.mark.parametrize("release", [revert, pause, unname])
def test_after_a_release_each_units_own_file_counts(host, release):
    host.apply()
    assert (host.runs_on(STRANGER), host.runs_on(TENANT)) == ("4-5", LANE)
    assert len(drop_ins(host)) == 5
    release(host)
    assert (host.runs_on(STRANGER), host.runs_on(TENANT)) == ("2-5", "2-5")
    assert drop_ins(host) == []
    for name in (STRANGER, TENANT, SLICE):
        edit_unit(host, name, "AllowedCPUs=6")
        assert host.runs_on(name) == "6"


@pytest.mark.parametrize(
    ("lines", "file", "shielded", "released"),
    [
        (["AllowedCPUs=3,7"], "", "7", "3,7"),
        (["AllowedCPUs=8"], "", "8", "8"),
        (["AllowedCPUs=0"], "", OPEN, "0"),
        ([], "", OPEN, ALL),
        (["AllowedCPUs=9"], ".d/override.conf", "4-5,9", "2-5,9"),
        (["AllowedCPUs=", "AllowedCPUs=1 9"], ".d/override.conf", "9", "1,9"),
    ],
)
def test_an_edit_of_a_strangers_file_is_followed(host, lines, file, shielded, released):
    host.apply()
    edit_unit(host, STRANGER, *lines, file=file)
    host.apply()
    assert host.runs_on(STRANGER) == shielded
    assert host.apply() == []
    revert(host)
    assert (host.runs_on(STRANGER), drop_ins(host)) == (released, [])


def test_a_tenant_gets_what_its_file_says_by_the_time_of_the_release(host):
    host.apply()
    edit_unit(host, TENANT, "AllowedCPUs=7")
    edit_unit(host, SLICE, "MemoryMax=3G")
    assert host.apply() == []
    revert(host)
    assert (host.runs_on(TENANT), host.unit(SLICE).memory_max) == ("7", 3 << 30)
    assert drop_ins(host) == []


def test_a_stranger_that_a_lane_took_goes_back_to_its_own_pin(host):
    host.apply()
    shield(host, units=f"{TENANT}, {STRANGER}")
    host.apply()
    assert host.runs_on(STRANGER) == LANE
    revert(host)
    assert (host.runs_on(STRANGER), drop_ins(host)) == ("2-5", [])


def test_a_tenant_that_becomes_a_stranger_keeps_the_open_part_of_its_own_pin(host):
    shield(host, units=f"{TENANT}, {STRANGER}")
    host.apply()
    shield(host)
    host.apply()
    assert (host.runs_on(STRANGER), host.apply()) == ("4-5", [])


def test_an_operators_runtime_pin_comes_back_and_outranks_the_file_again(host):
    host.pin_unit(STRANGER, "3,8")
    host.apply()
    edit_unit(host, STRANGER, "AllowedCPUs=7")
    assert (host.apply(), host.runs_on(STRANGER)) == ([], "8")
    revert(host)
    reload_systemd(host)
    assert host.runs_on(STRANGER) == "3,8"


def test_the_empty_drop_in_of_an_earlier_release_hides_no_pin(host):
    host.pin_unit(STRANGER, ALL)
    host.pin_unit(STRANGER, "")
    host.apply()
    assert host.runs_on(STRANGER) == "4-5"
    revert(host)
    assert (host.runs_on(STRANGER), drop_ins(host)) == ("2-5", [])


def test_an_earlier_releases_entry_that_holds_the_files_value_is_released(host):
    host.apply()
    text = host.recording().files[LEDGER_PATH]
    entry = f'"shield/cpus/{STRANGER}": {{'
    host.put({LEDGER_PATH: text.replace(entry, f'{entry}"found": "2-5", ')})
    assert host.ledger()["entries"][f"shield/cpus/{STRANGER}"]["found"] == "2-5"
    revert(host)
    assert (host.runs_on(STRANGER), drop_ins(host)) == ("2-5", [])


@pytest.mark.parametrize("name", [STRANGER, TENANT])
def test_a_unit_that_was_removed_leaves_no_drop_in_for_the_next_of_its_name(host, name):
    host.apply()
    host.remove_unit(name)
    revert(host)
    assert drop_ins(host) == []


def test_a_drop_in_that_stays_is_named_and_tried_again(host, monkeypatch):
    def refuse(*_):
        raise Incomplete("Read-only file system")

    host.apply()
    with monkeypatch.context() as patch:
        patch.setattr(RecordedUnits, "drop_override", refuse)
        said = host.run("revert", code=3).stderr
    assert all(f"unit {name}" in said for name in (STRANGER, TENANT, SLICE))
    assert all("Read-only" in line for line in said.splitlines() if "failed" in line)
    revert(host)
    assert drop_ins(host) == []


def test_a_lost_ledger_loses_no_pin_that_a_unit_file_or_docker_holds(host):
    host.start("unlisted", cpus="1-6")
    host.apply()
    assert host.runs_on("unlisted") == "4-6"
    host.put({LEDGER_PATH: None})
    revert(host)
    assert [host.runs_on(name) for name in (STRANGER, TENANT, "unlisted")] == ["2-5", "2-5", "1-6"]
    assert drop_ins(host) == []


def test_a_snapshot_holds_a_units_own_pin_and_nothing_else_of_its_file(host):
    edit_unit(host, STRANGER, "Environment=TOKEN=secret", "AllowedCPUs=2-5")
    host.apply()
    host.save(record_machine(host.machine(), (), ())[0])
    assert "secret" not in host.path.read_text()
    host.run("check")
    revert(host)
    assert host.runs_on(STRANGER) == "2-5"


@pytest.mark.parametrize(
    ("text", "cpus"),
    [
        ("[Service]\nAllowedCPUs=1\nAllowedCPUs=3 5-6", "1,3,5-6"),
        ("[Service]\nAllowedCPUs=1\nAllowedCPUs=\n#AllowedCPUs=2", ""),
        ("[Service]\nAllowedCPUs=1\nAllowedCPUs=many", "1"),
        ("[Unit]\nAllowedCPUs=1\n[Service]\n[Install]\nAllowedCPUs=2", ""),
        ("[Service]\nAllowedCPUs=%i", "7"),
    ],
)
def test_a_unit_file_is_read_as_systemd_reads_it(text, cpus):
    files = RecordedFiles({f"{UNITS}/job@.service": text})
    assert str(OwnFiles(files).pin("job@7.service", "cpus")) == cpus


@pytest.mark.parametrize(
    ("value", "size"), [("1.5G", 3 << 29), ("25%", 1 << 30), ("infinity", 0), ("1048576", 1 << 20)]
)
def test_a_slices_own_ceiling_is_read_as_systemd_reads_it(value, size):
    files = RecordedFiles({f"{UNITS}/{SLICE}": f"[Slice]\nMemoryMax=1M\nMemoryMax={value}\n"})
    assert OwnFiles(files).size(SLICE, "memory_max", 4 << 30) == (size or UNLIMITED)


def test_a_released_drop_in_keeps_the_name_and_the_time_that_systemd_knows(tmp_path, monkeypatch):
    monkeypatch.setattr(own_files, "RUNTIME_CONTROL", (str(tmp_path),))
    monkeypatch.setattr(OwnFiles, "hidden_drop_in", lambda *_: None)
    path = tmp_path / f"{STRANGER}.d/50-AllowedCPUs.conf"
    path.parent.mkdir()
    path.write_text("[Service]\nAllowedCPUs=4-5\n")
    os.utime(path, ns=(1, 1_000_000_007))
    systemd.Systemd().drop_override(STRANGER, "cpus")
    assert ([*path.parent.iterdir()], path.stat().st_mtime_ns) == ([path], 1_000_000_007)
    assert all(line.startswith("#") for line in path.read_text().splitlines())


def test_an_interrupt_keeps_its_own_cpus_when_they_become_the_open_ones(host):
    add_interrupt(host, 24, LANE)
    host.apply()
    shield(host, "4-15")
    host.apply()
    assert host.apply() == []
    revert(host)
    assert interrupt(host, 24) == LANE
    assert host.ledger()["entries"].keys().isdisjoint({"shield/irq_affinity/24"})


@pytest.mark.parametrize("is_seen", [False, True])
def test_what_is_born_with_a_narrowed_mask_gets_what_it_would_have_had(host, is_seen):
    add_thread(host, 11, "0-7")
    host.put({"/sys/devices/system/node/node1/cpulist": "0-7"})
    host.apply()
    add_interrupt(host, 30, OPEN)
    add_interrupt(host, 31, "4-7", node=1)
    add_interrupt(host, 32, "9")
    add_thread(host, 20, OPEN, parent=10)
    add_thread(host, 21, "4-7", parent=11)
    add_thread(host, 22, OPEN, parent=99)  # its parent has ended
    add_thread(host, 23, "9", parent=10)
    if is_seen:
        assert host.apply() == []
    revert(host)
    assert [interrupt(host, number) for number in (30, 31, 32)] == [ALL, "0-7", "9"]
    assert [thread(host, number) for number in (20, 21, 22, 23)] == [ALL, "0-7", ALL, "9"]


def test_a_thread_that_has_left_the_root_cgroup_is_released_too(host):
    host.apply()
    host.add_cgroup("/elsewhere")
    add_thread(host, 10, OPEN, cgroup="/elsewhere")
    host.put({ROOT_THREADS: ""})
    revert(host)
    assert thread(host, 10) == ALL


@pytest.mark.parametrize("is_seen", [False, True])
def test_a_mask_that_the_kernel_dropped_at_a_hotplug_is_not_taken_for_an_own_one(host, is_seen):
    add_interrupt(host, 24, "0-4")
    add_thread(host, 11, "0-4")
    host.apply()
    # CPU 4 was offline for a while.
    add_interrupt(host, 24, "0-3,5-31")
    add_thread(host, 11, ALL)
    if is_seen:
        host.apply()
        assert (interrupt(host, 24), thread(host, 11)) == ("4", "4")
    revert(host)
    assert (interrupt(host, 24), thread(host, 11)) == ("0-4", "0-4")


def test_a_thread_that_cannot_be_given_offline_cpus_is_named_until_they_return(host, monkeypatch):
    host.apply()
    host.set_online("0-14,16-30")
    set_affinity = RecordedTasks.set_affinity

    def on_an_older_kernel(tasks, number, cpus):
        set_affinity(tasks, number, cpus - CpuSet.parse("15,31"))

    with monkeypatch.context() as patch:
        patch.setattr(RecordedTasks, "set_affinity", on_an_older_kernel)
        said = host.run("revert", code=3).stderr
    assert "thread 10 (sh)" in said and "CPUs 15,31 are offline" in said
    host.set_online(ALL)
    revert(host)
    assert thread(host, 10) == ALL


def test_a_strangers_container_that_is_recreated_during_a_pause_keeps_its_new_pin(host):
    host.start("unlisted", cpus="1-6")
    host.apply()
    host.run("pause", "1h")
    host.start("unlisted", cpus="4-6")
    revert(host)
    assert host.runs_on("unlisted") == "4-6"


@pytest.mark.parametrize("is_exclusive", [False, True])
def test_the_pass_after_a_resume_brings_threads_back_into_their_cpusets(host, is_exclusive):
    host.edit("exclusive: true", f"exclusive: {str(is_exclusive).lower()}")
    host.apply()
    session = "/user.slice/session-1.scope"
    host.add_cgroup(session)
    add_thread(host, 40, ALL, cgroup=f"/system.slice/{TENANT}")
    add_thread(host, 41, "1", cgroup=f"/system.slice/{TENANT}")
    add_thread(host, 42, ALL, cgroup=session)
    host.put({SUSPENDS: 1})
    host.run("check", code=1)
    assert host.apply() == [
        f"cgroup /system.slice/{TENANT}: threads {ALL} -> {LANE} (hardware)",
        *[f"cgroup {session}: threads {ALL} -> {OPEN} (hardware)"] * is_exclusive,
    ]
    assert [thread(host, n) for n in (40, 41, 42)] == [LANE, "1", OPEN if is_exclusive else ALL]
    assert host.apply() == []

    machine, paths = host.machine(), []
    read = machine.files.read
    machine.files.read = lambda path: paths.append(path) or read(path)
    apply(machine, Request(str(host.config_path)), lambda *_: None)
    assert SUSPENDS in paths and "/proc/40/status" not in paths

    add_thread(host, 40, ALL, cgroup=f"/system.slice/{TENANT}")
    host.put({SUSPENDS: 2})
    host.apply()
    assert thread(host, 40) == LANE
