"""The shield's work on interrupts and threads, and what status, doctor and init say of it."""

import errno
import json
import time

import pytest

from hosttune.errors import KernelRefusal
from hosttune.kinds import BIRTH_KINDS, EVENT_KINDS, FOLLOWING_KINDS
from hosttune.machine.kernel_work import ROOT_THREADS
from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from tests.fast.box import SHIPPED, Box, cli
from tests.fast.passes.test_metrics import figures
from tests.fast.running_daemon import RunningDaemon

LANE, OPEN, ALL = "0-3,16-19", "4-15,20-31", "0-31"
DEFAULT_MASK = "/proc/irq/default_smp_affinity"
WORKQUEUES = "/sys/devices/virtual/workqueue/cpumask"
SOCKET = "/run/irqbalance/irqbalance77.sock"
FIXED, MOVABLE = 0x04208040, 0x00208040


def interrupt(number, name, cpus=ALL):
    return {
        f"/proc/irq/{number}/smp_affinity_list": cpus,
        f"/sys/kernel/irq/{number}/actions": name,
        f"/sys/kernel/irq/{number}/hwirq": number,
    }


def thread(number, name, flags, cpus=ALL, started=5):
    return {
        f"/proc/{number}/stat": f"{number} ({name}) S 2 0 0 0 -1 {flags} {'0 ' * 12}{started} 0",
        f"/proc/{number}/status": f"Cpus_allowed_list:\t{cpus}\n",
    }


@pytest.fixture
def host(tmp_path):
    box = Box(tmp_path, config=SHIPPED)
    box.put(
        {DEFAULT_MASK: "ffffffff", WORKQUEUES: "ffffffff", "/sys/fs/cgroup/cgroup.threads": "10 11"}
        | interrupt(24, "enp5s0-rx-0")
        | interrupt(25, "ahci", "2-5")
        | interrupt(26, "nvme0q1", "0")
        | thread(10, "kswapd0", MOVABLE)
        | thread(11, "ksoftirqd/0", FIXED, "0")
    )
    return box


def kernel(box):
    paths = [DEFAULT_MASK, WORKQUEUES, "/proc/10/status", "/proc/11/status"]
    paths += (f"/proc/irq/{number}/smp_affinity_list" for number in (24, 25, 26))
    return [box.recording().files[path].split()[-1] for path in paths]


def run_pass(box, refusal=errno.EPERM, irqbalance=None):
    """On a kernel that refuses to move interrupt 26. Returns the log and the errors."""
    machine, log = box.machine(), []
    write = machine.files.write

    def refusing(path, text):
        if path.startswith("/proc/irq/26/"):
            raise KernelRefusal("writing smp_affinity_list: refused", refusal)
        write(path, text)

    machine.files.write = refusing
    machine.tasks.ask = irqbalance
    report = apply(machine, Request(str(box.config_path)), lambda _, line: log.append(line))
    return log, report.errors


def test_the_kernels_work_leaves_and_comes_back(host):
    before = kernel(host)
    log, errors = run_pass(host)
    assert errors == []
    assert f"interrupts (2): irq_affinity -> within {OPEN} (config)" in log
    assert not any("nvme" in line or "ksoftirqd" in line for line in log)
    assert kernel(host) == ["fff0fff0", "fff0fff0", OPEN, "0", OPEN, "4-5", "0"]
    assert run_pass(host) == ([], [])
    host.run("check")
    assert host.json("status")["lanes"][0]["immovable"] == {"interrupts": 1, "threads": 1}
    host.run("revert")
    assert kernel(host) == before
    assert not [key for key in host.ledger()["entries"] if key.startswith("shield")]


def test_like_changes_share_a_line_and_json_keeps_each(host):
    host.put(
        {
            path: text
            for id_ in range(50, 60)
            for path, text in thread(id_, "kworker", MOVABLE).items()
        }
    )
    host.put({ROOT_THREADS: " ".join(map(str, range(50, 60)))})
    folded = f"threads (10): affinity -> {OPEN} (config)"
    for words, code in ((["apply", "--dry-run"], 0), (["check"], 1)):
        lines = host.run(*words, code=code).stdout.splitlines()
        assert [line for line in lines if line.startswith("thread")] == [folded]
    changes = host.json("apply", "--dry-run")["changes"]
    targets = [change["target"] for change in changes if change["setting"] == "affinity"]
    assert targets == [f"{id_} (kworker)" for id_ in range(50, 60)]
    assert folded in host.apply()
    assert "threads (10): affinity -> 0-31 (config)" in host.run("revert").stderr


def test_an_interrupt_that_fails_for_another_reason_is_an_error(host):
    (error,) = run_pass(host, errno.ENOSPC)[1]
    assert "interrupt 26 (nvme0q1)" in error


def test_a_reused_number_is_a_new_thread_or_interrupt(host):
    run_pass(host)
    host.put(thread(10, "jbd2/sda1-8", MOVABLE, started=9) | {"/sys/kernel/irq/26/hwirq": 9})
    host.run("check")
    assert host.apply() == [
        f"interrupt 26 (nvme0q1): irq_affinity 0 -> {OPEN} (new)",
        f"thread 10 (jbd2/sda1-8): affinity {ALL} -> {OPEN} (new)",
    ]
    host.put({WORKQUEUES: "ffffffff"})
    assert host.apply() == [f"kernel unbound workqueues: cpumask {ALL} -> {OPEN} (drift)"]


def test_named_interrupts_stay_on_a_lane_that_need_not_be_exclusive(host):
    host.config("lanes: {net: {cores: 4-5, interrupts: ['enp5s0*', 'nvme*', 'wlan*']}}")
    run_pass(host)
    assert kernel(host) == ["ffffffff", "ffffffff", ALL, "0", "4-5,20-21", "2-5", "0"]
    said = host.run("check").output
    assert "no interrupt matches 'wlan*'" in said
    assert "will not move interrupts nvme0q1 to lane net" in said
    host.config("lanes: {net: {cores: 4-5}}")
    run_pass(host)
    assert kernel(host)[4] == ALL


def start_irqbalance(box, environment="", has_socket=True):
    box.add_unit("irqbalance.service", {})
    box.put(
        {
            "/proc/77/comm": "irqbalance\n",
            "/proc/77/environ": environment,
            "/proc/77/cmdline": "irqbalance\0--banirq=9",
            "/sys/fs/cgroup/system.slice/irqbalance.service/cgroup.procs": "77\n",
            SOCKET: "" if has_socket else None,
        }
    )


def test_irqbalance_is_told_once_and_keeps_its_own_bans(host):
    told = []

    def irqbalance(path, message):
        assert path == SOCKET
        told.extend([message] * (message != "setup"))
        return "SLEEP 10 IRQ 9 LOAD 0 DIFF 0 CLASS 0 BANNED 00000100" * (message == "setup")

    start_irqbalance(host, "IRQBALANCE_BANNED_CPULIST=8\0")
    host.edit("exclusive: true", "interrupts: ['enp*']\n    exclusive: true")
    run_pass(host, irqbalance=irqbalance)
    assert run_pass(host, irqbalance=irqbalance) == ([], [])
    assert told == ["settings cpus 0-3,8,16-19\0", "settings ban irqs 9 24\0"]
    host.config("lanes: {a: {cores: rest}}")
    run_pass(host, irqbalance=irqbalance)
    assert told[2:] == ["settings cpus NULL\0", "settings ban irqs 9\0"]


def test_an_irqbalance_that_cannot_be_told_is_not_fought(host):
    start_irqbalance(host, has_socket=False)
    (error,) = run_pass(host)[1]
    assert f"IRQBALANCE_BANNED_CPULIST={LANE}" in error
    assert kernel(host)[4] == ALL
    start_irqbalance(host, f"IRQBALANCE_BANNED_CPULIST={LANE}", has_socket=False)
    assert run_pass(host)[1] == []
    assert kernel(host)[4] == OPEN


MANAGERS = {
    "Incus": ("/lxc.payload.web", {"/var/lib/incus/x": ""}, "incus config set web limits.cpu=4-15"),
    "LXD": ("/lxc.payload.web", {"/var/snap/lxd/x": ""}, "lxc config set web limits.cpu=4-15"),
    "Proxmox": ("/lxc/101", {"/etc/pve/x": ""}, f"lxc.cgroup2.cpuset.cpus: {OPEN}"),
    "the kubelet": (
        "/kubepods.slice",
        {"/var/lib/kubelet/cpu_manager_state": json.dumps({"policyName": "static"})},
        f'reservedSystemCPUs: "{LANE}"',
    ),
}


@pytest.mark.parametrize("name", MANAGERS)
def test_another_managers_cpuset_is_left_alone_and_doctor_prints_its_setting(host, name):
    cgroup, files, setting = MANAGERS[name]
    host.add_cgroup(cgroup)
    host.put(files)
    host.apply()
    assert host.runs_on(cgroup) == ALL
    assert host.json("status")["lanes"][0]["shield"] == "leaking"
    assert "the host matches it" not in host.run("status").stdout
    said = host.run("doctor", code=1).stdout
    assert f"other-manager: {name} lets" in said and setting in said

    host.add_cgroup(cgroup, OPEN)
    assert host.json("status")["lanes"][0]["shield"] == "guarded"
    assert "other-manager:" not in host.run("doctor", code=1).stdout


@pytest.mark.parametrize("cgroup", ["/lxc.payload.web", "/lxc", "/kubepods.slice"])
def test_without_that_manager_it_is_an_ordinary_stranger(host, cgroup):
    host.add_cgroup(cgroup)
    host.apply()
    assert host.runs_on(cgroup) == OPEN


def test_status_and_doctor_tell_shared_from_guarded_from_sealed(host):
    def states():
        return [lane["shield"] for lane in host.json("status")["lanes"]]

    assert states() == ["leaking", "shared"]
    host.edit("exclusive: true", "units: [nginx.service]\n    exclusive: true")
    host.apply()
    assert states() == ["guarded", "shared"]
    shared, guarded = host.json("doctor", code=1)["notes"]
    assert "strangers may run on lane ci" in shared
    assert "prod-api-1, prod-db-1 with `cgroup_parent: hosttune-protected.slice`" in guarded
    assert "restart nginx.service with `Slice=hosttune-protected.slice`" in guarded

    for name in ("sglang", "prod-api-1", "prod-db-1"):
        host.start(name, cgroup_parent="hosttune-protected.slice")
    host.add_unit("nginx.service", {"slice": "hosttune-protected.slice"})
    host.config("lanes: {protected: {cores: 0-3, exclusive: true, units: [nginx.service]}}")
    host.apply()
    assert states() == ["guarded"]
    (guarded,) = host.json("doctor", code=1)["notes"]
    assert "To seal it: name Docker's service under another lane's `units`" in guarded

    host.edit("]}}", "]}, ci: {cores: rest, units: [docker.service]}}")
    host.apply()
    assert states() == ["sealed", "shared"]
    assert host.json("doctor", code=1)["notes"] == [shared]


def test_a_snapshot_shows_the_same_differences(host, tmp_path):
    host.add_cgroup("/by-hand")
    host.start_vm("builder", 500)
    (tmp_path / "copy").mkdir()
    host.run("snapshot", "-o", tmp_path / "copy.json")
    copy = Box(tmp_path / "copy", tmp_path / "copy.json", SHIPPED)
    assert sorted(copy.apply()) == sorted(host.apply())


def test_the_metrics_say_which_lane_is_exclusive(host):
    host.edit("version: 1", "version: 1\nmetrics: true")
    host.apply()
    shown = figures(host)
    assert [shown["hosttune_lane_exclusive", lane] for lane in ("protected", "ci")] == [1, 0]


def test_init_proposes_it_for_the_protected_lane(host):
    text = cli("init", "--machine", host.path).stdout
    assert text.count("# exclusive: true") == 1
    host.config_path.write_text(text.replace("# exclusive: true", "exclusive: true"))
    host.apply()
    protected = next(ln for ln in host.json("status")["lanes"] if ln["name"] == "protected")
    assert protected["shield"] in ("guarded", "sealed")


def test_init_warns_that_the_shields_pins_are_not_the_operators(host):
    assert "--release shield" not in cli("init", "--machine", host.path).stderr
    host.apply()
    assert "--release shield" in cli("init", "--machine", host.path).stderr


def test_half_a_core_and_an_idle_lane_are_pointed_out(host):
    host.config("lanes: {prod: {cpus: 0-3, exclusive: true, containers: [misspelt]}}")
    assert "no tenant of the exclusive lane prod is running" in host.run("check", code=1).output
    assert "CPUs 16-19, which share their cores" in host.json("doctor", code=1)["notes"][0]


def test_a_stranger_that_runs_outside_its_pin_is_an_error(host):
    host.apply()
    machine = host.machine()
    read = machine.files.read
    escaped = "/sys/fs/cgroup/system.slice/nginx.service/cpuset.cpus.effective"
    machine.files.read = lambda path: ALL if path == escaped else read(path)
    (error,) = apply(machine, Request(str(host.config_path)), print).errors
    assert f"nginx.service has the right pin, but the kernel lets it use CPUs {LANE}" in error


def test_the_daemon_pins_a_newborn_as_soon_as_it_hears_of_it(host):
    machine, watches = host.machine(), []
    machine.tasks.watch_births = lambda cgroups, on_birth: watches.append(({*cgroups}, on_birth))
    running = RunningDaemon(host, machine)
    try:
        cgroups, on_birth = watches[0]
        assert cgroups == {"", "/hosttune.slice", "/system.slice"}
        machine.files.put("/sys/fs/cgroup/by-hand/cpuset.cpus", "")
        on_birth()
        deadline = time.monotonic() + 20  # sooner than its own round
        while not any("by-hand" in line for _, line in running.log):
            assert time.monotonic() < deadline
            time.sleep(0.01)
    finally:
        running.stop()
    assert (host.runs_on("/by-hand"), host.runs_on("prod-db-1")) == (OPEN, LANE)


@pytest.mark.parametrize("ci", ["", "units: [work.slice]"])
def test_a_pass_for_an_event_knows_the_slice_of_a_stopped_tenant(host, ci):
    def event(kinds, *ids):
        request, log = Request(str(host.config_path), kinds, frozenset(ids), "daemon"), []
        assert apply(host.machine(), request, lambda _, line: log.append(line)).errors == []
        return log

    host.add_unit("worker.service", {"slice": "work.slice"})
    production = "{cores: 0-3, exclusive: true, containers: [db]}"
    host.config(f"lanes: {{prod: {production}, ci: {{cores: rest, {ci}}}}}")
    host.apply()
    host.start("db", running=False, cgroup_parent="work.slice")
    event(EVENT_KINDS | FOLLOWING_KINDS, host.container("db").id)
    assert (host.runs_on("work.slice"), host.runs_on("worker.service")) == (ALL, OPEN)
    assert event(BIRTH_KINDS) == host.apply() == []


@pytest.mark.parametrize("is_seen", [True, False])
def test_an_interrupt_that_was_set_up_under_the_shield_is_given_every_cpu(host, is_seen):
    host.apply()
    host.put(interrupt(27, "late", OPEN))
    assert not is_seen or host.apply() == []
    host.run("revert")
    assert host.recording().files["/proc/irq/27/smp_affinity_list"].strip() == ALL


def test_vms_are_tenants_or_strangers(host):
    builder, database, other = (
        host.start_vm(name, pid) for pid, name in enumerate(["build_1", "db", "other"], start=500)
    )
    host.config(
        "lanes: {prod: {cores: 0-3, exclusive: true, vms: [db]},"
        " ci: {cores: 4-7, vms: ['build_*']}}"
    )
    log = host.apply()
    assert f"vm db: cpus {ALL} -> {LANE} (lane prod, config)" in log
    assert f"vm other: cpus {ALL} -> {OPEN} (config)" in log
    assert [*map(host.runs_on, (builder, database, other))] == ["4-7,20-23", LANE, OPEN]
    assert host.apply() == []

    database = host.start_vm("db", 600)
    assert f"vm db: cpus {ALL} -> {LANE} (lane prod, new)" in host.apply()
    host.put(
        {
            "/proc/600/task/601/comm": "CPU 0/KVM",
            "/proc/600/task/601/status": "Cpus_allowed_list: 9",
        }
    )
    assert "the kernel runs it on 0-3,9,16-19" in host.apply(code=3)[-1]
    host.put({"/proc/600/task/601/status": "Cpus_allowed_list: 2"})
    host.apply()
    host.run("revert")
    assert [*map(host.runs_on, (builder, database, other))] == [ALL] * 3


def test_an_own_pin_stays_narrowed_while_its_cpu_in_the_lane_is_offline(host):
    host.add_unit("backup.service", {"cpus": "3-4"})
    host.apply()
    host.set_online("0-2,4-31")
    host.apply()
    host.set_online(ALL)
    assert host.runs_on("backup.service") == "4"


def test_the_cgroup_of_a_unit_that_is_gone_stays_confined_also_once_the_unit_is_back(host):
    host.add_cgroup("/system.slice/old.service")
    for _ in range(3):
        lines = host.apply()
        assert host.runs_on("/system.slice/old.service") == OPEN
    assert lines == []

    host.add_unit("old.service", {})
    host.edit("cores: 0-3", "cores: 0-1")
    assert len([line for line in host.apply() if "old.service" in line]) == 1
    assert (host.runs_on("old.service"), host.apply()) == ("2-15,18-31", [])


def test_a_folder_with_the_name_of_a_lanes_slice_is_not_taken_for_it(host):
    folder = "/system.slice/hosttune-protected.slice"
    host.add_cgroup(folder)
    host.apply()
    assert (host.runs_on(folder), host.runs_on("hosttune-protected.slice")) == (OPEN, LANE)
    assert host.apply() == []
