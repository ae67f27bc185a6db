"""The installed daemon hears outside writes, heals them and names their writers."""

import json

from hosttune.install.unit_files import DAEMON
from tests.vm import rivals
from tests.vm.guest import CPUFREQ, PEAK_KHZ
from tests.vm.hosts import CAP_KHZ, capped, config, set_online, unit_property
from tests.vm.rivals import cap_path, named

CGROUPS = "/sys/fs/cgroup"
CI = f"{CGROUPS}/hosttune.slice/hosttune-ci.slice"
UNCAPPED = "max_frequency uncapped -> 4.5 GHz (lane ci, drift)"


def drifts(guest):
    guest.sh("flock /run/hosttune/lock true")  # a heal shows in the kernel before it is logged
    return [line for line in guest.journal(DAEMON) if "drift)" in line]


def reload(guest):
    """Returns once a pass that began after this call has ended."""

    def ready_since():
        is_ready = unit_property(guest, DAEMON, "ActiveState") == "active"
        return is_ready and unit_property(guest, DAEMON, "StateChangeTimestampMonotonic")

    before = guest.until(ready_since)
    guest.sh(f"systemctl kill --kill-whom=main --signal=HUP {DAEMON}")
    guest.until(lambda: ready_since() not in (False, before), timeout=120)


def test_caps_and_modes_are_healed_by_event_also_after_hotplug_and_a_new_driver(guest):
    guest.config(config("[0]", containers=False) + "    governor: powersave\n")
    rivals.install_daemon(guest)
    # Only an event can name a writer, so a name also shows that no poll did the healing.
    governor = f"{CPUFREQ}/policy3/scaling_governor"
    script = f"(undo {cap_path(2)} {PEAK_KHZ}); (undo {governor} performance)"
    (first, _), (second, _) = rivals.undo(guest, f"echo {CAP_KHZ} >{cap_path(2)}; sleep 1;{script}")
    assert drifts(guest) == [
        f"cpus 2: {UNCAPPED}, {named(first)}",
        f"cpus 3: governor performance -> powersave (lane ci, drift), {named(second)}",
    ]

    set_online(guest, False, 7)
    reload(guest)
    set_online(guest, True, 7)
    reload(guest)
    ((pid, _),) = rivals.undo(guest, f"undo {cap_path(7)} {PEAK_KHZ}")
    assert drifts(guest)[-1] == f"cpus 7: {UNCAPPED}, {named(pid)}"

    guest.sh("flock /run/hosttune/lock labdriver labfreq")
    reload(guest)
    assert guest.caps() == capped(*range(2, 8))
    ((pid, _),) = rivals.undo(guest, f"undo {cap_path(4)} {PEAK_KHZ}")
    assert drifts(guest)[-1] == f"cpus 4: {UNCAPPED}, {named(pid)}"
    assert named(pid) in " ".join(guest.hosttune("status").stdout.split())


def test_pins_ceilings_and_masks_are_healed_by_event(guest):
    guest.service("lab-build.service", "Slice=hosttune-ci.slice")
    job = guest.container("job")
    guest.config(
        "version: 1\nlanes:\n  protected: {cores: [0], exclusive: true}\n"
        "  ci: {cores: rest, containers: [job], memory_max: 1 GiB, memory_nodes: [1]}\n"
    )
    rivals.install_daemon(guest)
    entries = json.loads(guest.read("/var/lib/hosttune/ledger.json"))["entries"]
    # One that was born on a single node would be healed to other CPUs than it had.
    irq = next(
        k.split("/")[2] for k, e in entries.items() if "/irq_aff" in k and e.get("wanted") == "2-7"
    )
    writes = {
        "unit hosttune-ci.slice: cpus": (f"{CI}/cpuset.cpus", "0-7"),
        "unit hosttune-ci.slice: memory_nodes": (f"{CI}/cpuset.mems", "0-1"),
        "unit hosttune-ci.slice: memory_max": (f"{CI}/memory.max", "max"),
        "container job: cpus": (f"{CGROUPS}/system.slice/docker-{job}.scope/cpuset.cpus", "0-7"),
        "unit init.scope: cpus": (f"{CGROUPS}/init.scope/cpuset.cpus", "0-7"),
        f"interrupt {irq}": (f"/proc/irq/{irq}/smp_affinity", "ff"),
        "kernel new interrupts": ("/proc/irq/default_smp_affinity", "ff"),
        "kernel unbound workqueues": ("/sys/devices/virtual/workqueue/cpumask", "ff"),
    }
    # To heal one file of a unit, systemd writes them all. The next writer must not share the blame.
    script = "\n".join(f"(undo {path} {value}); sleep 2" for path, value in writes.values())
    pids = [pid for pid, _ in rivals.undo(guest, script, timeout=300)]
    lines = drifts(guest)
    assert len(lines) == len(writes), lines
    for line, subject, pid in zip(lines, writes, pids, strict=True):
        assert line.startswith(subject) and line.endswith(named(pid)), lines

    guest.sh("systemctl set-property --runtime hosttune-ci.slice MemoryMax=2G")
    (line,) = guest.until(lambda: drifts(guest)[len(writes) :])
    assert line.endswith("undone by systemd (pid 1, init.scope, acting for another)")


def test_a_tight_loop_is_a_named_fight_that_holds_up_no_other_heal(guest):
    guest.config(config("[0]", containers=False, more="metrics: true\n"))
    rivals.install_daemon(guest)
    pid = rivals.start_tight_loop(guest, policy=2)
    writer = f"lab-loop (pid {pid}, {rivals.LOOP_UNIT})"
    (fight,) = guest.until(lambda: [ln for ln in guest.journal(DAEMON) if "a fight" in ln], 120)
    assert writer in fight

    ((other, _),) = rivals.undo(guest, f"undo {cap_path(5)} {PEAK_KHZ}")
    assert f"cpus 5: {UNCAPPED}, {named(other)}" in drifts(guest)
    labels = f'command="lab-loop",kind="frequency",lane="ci",unit="{rivals.LOOP_UNIT}"'
    metrics = guest.read("/var/lib/hosttune/hosttune.prom")
    assert f"hosttune_fight_writer_pid{{{labels}}} {pid}.0" in metrics
    guest.sh(f"systemctl stop {rivals.LOOP_UNIT}")
    reload(guest)
    assert guest.caps() == capped(*range(2, 8))
    findings = json.loads(guest.hosttune("doctor", "--format=json", code=1).stdout)["findings"]
    assert [writer in each["saw"] for each in findings if each["check"] == "fight"] == [True]


def test_without_fanotify_it_polls_and_doctor_says_so(guest):
    guest.config(config("[0]", containers=False))
    guest.write(
        f"/run/systemd/system/{DAEMON}.d/less.conf",
        "[Service]\nCapabilityBoundingSet=~CAP_SYS_ADMIN\n",
    )
    rivals.install_daemon(guest)
    guest.sh(f"flock /run/hosttune/lock sh -c 'echo {PEAK_KHZ} >{cap_path(2)}; sleep 1'")
    assert guest.until(lambda: drifts(guest), timeout=90) == [f"cpus 2: {UNCAPPED}"]
    assert len([line for line in guest.journal(DAEMON) if "fanotify" in line]) == 1
    notes = json.loads(guest.hosttune("doctor", "--format=json", code=1).stdout)["notes"]
    assert ["CAP_SYS_ADMIN" in note for note in notes if "only polls" in note] == [True]
