"""The daemon heals an outside write at once, and names its writer or nobody."""

import json
import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest

from hosttune.daemon import loop as daemon
from hosttune.engine import watched_setting as watched
from hosttune.engine import write_watch as watch
from hosttune.engine.fights import FIGHT_HEALS, MOST_PROMPT_HEALS
from hosttune.engine.outside_writes import WRITERS_PATH
from hosttune.ledger import Actor
from hosttune.machine.cgroups import ROOT
from hosttune.machine.recorded import RecordedClock, RecordedMachine
from hosttune.machine.sysfs import CPUFREQ
from hosttune.machine.writers import FOR_ANOTHER, GONE
from hosttune.passes.metrics import METRICS_PATH
from tests.fast.box import PEAK, SHIPPED, Box
from tests.fast.running_daemon import RunningDaemon
from tests.fast.running_watcher import RunningWatcher

CAP, OTHER_CAP = (f"{CPUFREQ}/policy{n}/scaling_max_freq" for n in (4, 5))
SLICE = f"{ROOT}/hosttune.slice/hosttune-ci.slice"
CONFIG = """
metrics: true
lanes:
  ci: {cores: 4-15, max_frequency: 4.5 GHz, energy_preference: power, containers: [forgejo-runner]}
"""
HEALED = "cpus 4: max_frequency uncapped -> 4.5 GHz (lane ci, drift)"
TUNED, TLP = Actor("tuned", 70, "tuned.service"), Actor("tlp", 80, "tlp.service")
BY_TUNED, BY_TLP = "tuned (pid 70, tuned.service)", "tlp (pid 80, tlp.service)"


class StillClock(RecordedClock):
    """Short times pass only when a test says so, however busy the machine that runs it."""

    def monotonic(self):
        self.skipped += 1e-6
        return self.skipped


class Host:
    def __init__(self, box, fault=""):
        box.apply()
        self.box, self.machine = box, RecordedMachine(box.recording())
        self.machine.clock = StillClock()
        self.machine.containers.events = lambda: threading.Event().wait()
        self.watcher = self.machine.watcher = RunningWatcher(self.machine.files)
        self.watcher.fault = fault
        self.running = RunningDaemon(box, self.machine)
        self.watch = self.running.daemon.watch

    def wait(self, seconds):
        self.judge()
        self.machine.clock.sleep(seconds)
        self.judge()

    def judge(self):
        """Returns once the daemon has weighed the writes so far."""
        self.watch.outside_writes()

    def undo(self, path, text, by):
        """Returns the lines of the pass that the write causes."""
        assert self.watcher.write(path, text, by)
        return self.next_pass()

    def next_pass(self):
        self.running.expect("STATUS=")
        return self.news()

    def poll(self):
        self.running.reload()
        return self.news()

    def news(self):
        lines = [line for _, line in self.running.log]
        self.running.log.clear()
        return lines

    @contextmanager
    def busy(self):
        """No pass of the daemon gets the lock meanwhile."""
        free, lock = threading.Event(), self.machine.state.lock
        self.machine.state.lock = lambda: free.wait(30) and lock()
        yield
        self.judge()
        free.set()

    def saved(self):
        """The machine as it is now, for a typed command."""
        self.box.save(self.machine.recording())
        return self.box


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setattr(daemon, "PERIOD_SECONDS", 3600)  # or a poll could stand in for an event
    hosts = []
    yield lambda *values: hosts.append(Host(*values)) or hosts[-1]
    for host in hosts:
        host.running.stop()
        assert host.machine.state.read(WRITERS_PATH) is None


@pytest.fixture
def host(box, start):
    box.config(CONFIG)
    return start(box)


def test_a_lifted_cap_is_healed_with_its_writer_named_and_no_gpu_woken(box, start):
    host, visits = start(box), []
    host.machine.gpus.read = lambda *numbers: visits.append(numbers)
    stamps = host.saved().ledger()["passes"]
    assert host.undo(CAP, PEAK, TUNED) == [f"{HEALED}, undone by {BY_TUNED}"]
    assert (host.machine.files.read(CAP), visits) == ("4500000\n", [])
    assert host.saved().ledger()["passes"] == stamps
    assert box.json("status")["last_drift"]["message"] == f"{HEALED}, undone by {BY_TUNED}"


@pytest.mark.parametrize(
    ("path", "text", "setting"),
    [
        (f"{SLICE}/cpuset.cpus", "0-31", "unit hosttune-ci.slice: cpus"),
        (f"{SLICE}/memory.max", "max", "unit hosttune-ci.slice: memory_max"),
        (f"{ROOT}/stray/cpuset.cpus", "0-31", "cgroup /stray: cpus"),
        ("/proc/irq/default_smp_affinity", "ffffffff", "kernel new interrupts: cpumask"),
        (f"{CPUFREQ}/policy4/scaling_governor", "performance", "cpus 4: governor"),
        (f"{CPUFREQ}/boost", "1", "cpus 0-31: boost"),
    ],
)
def test_each_kind_is_watched(tmp_path, start, path, text, setting):
    more = "memory_max: 8 GiB\n    governor: powersave\n    boost: false\n    max_frequency: 4 GHz"
    box = Box(tmp_path, config=SHIPPED.replace("max_frequency: 4.5 GHz", more))
    box.edit("cores: 0-3", "cores: 0-3\n    boost: false")
    box.start("job", cgroup_parent="hosttune-ci.slice")
    box.put({f"{SLICE}/memory.max": "max\n", "/proc/irq/default_smp_affinity": "ffffffff\n"})
    box.add_cgroup("/stray")
    host = start(box)
    right = host.machine.files.read(path)
    (line,) = host.undo(path, text, TUNED)
    assert line.startswith(setting) and line.endswith(f"drift), undone by {BY_TUNED}")
    assert host.machine.files.read(path) == right


def test_an_engine_gets_time_to_finish_and_is_said_to_act_for_another(host, box):
    path = f"{ROOT}{box.container('forgejo-runner').cgroup}/cpuset.cpus"
    host.watcher.write(path, "0-1", Actor("systemd", 1, "init.scope", note=FOR_ANOTHER))
    host.watcher.write(path, "0-1", Actor("runc", 9, "containerd.service", note=FOR_ANOTHER))
    host.judge()
    assert host.watch.take_due() == {}
    host.wait(watch.ENGINE_SECONDS)
    (line,) = host.next_pass()
    assert line.endswith("drift), undone by systemd (pid 1, init.scope, acting for another)")


def test_a_write_to_another_file_is_named_only_if_it_changes_the_setting(host):
    policy = f"{CPUFREQ}/policy4"
    with host.busy():
        host.machine.files.put(f"{policy}/energy_performance_preference", "balance_power\n")
        host.watcher.write(f"{policy}/scaling_governor", "powersave", TLP)
        host.watcher.write(CAP, PEAK, TUNED)
    preference, cap = host.next_pass()
    assert preference.endswith(BY_TLP) and cap.endswith(BY_TUNED)


def test_a_write_that_changed_nothing_wakes_no_pass_and_is_never_blamed(host):
    host.watcher.write(CAP, 4_500_000, TLP)
    host.wait(1)
    assert host.watch.take_due() == {}
    assert host.undo(CAP, PEAK, TUNED) == [f"{HEALED}, undone by {BY_TUNED}"]

    host.watcher.write(CAP, 4_500_000, TLP)
    host.wait(1)
    host.machine.files.put(CAP, f"{PEAK}\n")
    assert host.poll() == [HEALED]

    with host.busy():
        host.watcher.write(CAP, PEAK, TUNED)
        host.wait(1)
        host.watcher.write(CAP, PEAK, TLP)
    assert host.next_pass() == [f"{HEALED}, undone by {BY_TUNED}"]


def test_a_cap_that_the_kernel_applies_late_is_still_heard(host):
    host.watcher.write(CAP, None, TUNED)
    host.wait(watched.LAG_SECONDS / 2)
    host.machine.files.put(CAP, f"{PEAK}\n")
    assert host.next_pass() == [f"{HEALED}, undone by {BY_TUNED}"]


@pytest.mark.parametrize(
    ("writers", "said"),
    [
        ([TUNED, TLP], f"one of several: {BY_TUNED}, {BY_TLP}"),
        ([TUNED, replace(TUNED, pid=71)], "tuned (tuned.service, one of several such processes)"),
        ([Actor(pid=9, note=GONE)], "a process (pid 9, gone before it could be named)"),
        ([TUNED, Actor(pid=70, note=GONE)], BY_TUNED),
        (
            [Actor(pid=9, note=GONE), TLP],
            f"one of several: {BY_TLP}, a process (pid 9, gone before it could be named)",
        ),
    ],
)
def test_only_what_is_certain_is_said(host, writers, said):
    with host.busy():
        for writer in writers:
            host.watcher.write(CAP, PEAK, writer)
    assert host.next_pass() == [f"{HEALED}, undone by {said}"]


def test_each_writer_gets_its_own_line_and_the_last_to_change_a_value_has_it(host):
    with host.busy():
        host.watcher.write(CAP, 5_000_000, TLP)
        host.wait(1)
        host.watcher.write(CAP, PEAK, TUNED)
        host.watcher.write(OTHER_CAP, PEAK, TLP)
    assert [line.partition("undone by ")[2] for line in host.next_pass()] == [BY_TUNED, BY_TLP]


def test_a_writer_is_not_blamed_for_a_later_change_that_went_unheard(host):
    with host.busy():
        host.watcher.write(CAP, 5_000_000, TLP)
        host.wait(1)
        host.machine.files.put(CAP, f"{PEAK}\n")
    assert host.next_pass() == [HEALED]


def test_a_file_that_was_made_anew_is_watched_again(host):
    host.watcher.paths.clear()
    host.poll()
    assert host.undo(CAP, PEAK, TUNED) == [f"{HEALED}, undone by {BY_TUNED}"]


def test_after_an_edit_the_old_value_is_an_outside_write(host, box):
    box.edit("4.5 GHz", "4 GHz")
    host.poll()
    (line,) = host.undo(CAP, 4_500_000, TUNED)
    assert line == f"cpus 4: max_frequency 4.5 GHz -> 4 GHz (lane ci, drift), undone by {BY_TUNED}"
    box.edit("max_frequency: 4 GHz, ", "")
    host.poll()
    assert CAP not in host.watcher.paths


def test_a_tight_loop_is_a_named_fight_that_waits_for_the_poll(host, box):
    lines = [line for _ in range(FIGHT_HEALS) for line in host.undo(CAP, PEAK, TUNED)]
    assert lines[:-1] == [f"{HEALED}, undone by {BY_TUNED}"] * FIGHT_HEALS
    assert (
        f"a fight: max_frequency was undone 5 times, and its last known writer is {BY_TUNED}"
        in lines[-1]
    )
    assert host.watcher.write(CAP, PEAK, TUNED)
    heard = [host.wait(0.01) or host.watcher.write(CAP, PEAK, TUNED) for _ in range(100)]
    assert sum(heard) < watched.MOST_WRITES
    # That write has caused no pass, so the next one is for another rival, and leaves it alone.
    assert [line[:6] for line in host.undo(OTHER_CAP, PEAK, TLP)] == ["cpus 5"]

    by = {"command": "tuned", "pid": 70, "unit": "tuned.service", "user": None}
    (fight,) = host.saved().json("status")["fights"]
    assert (fight["targets"], fight["undone"], fight["by"]) == (["policy4"], 5, by)
    assert f"last known writer is {BY_TUNED}" in " ".join(box.run("status").stdout.split())
    (finding,) = (f for f in box.json("doctor", code=1)["findings"] if f["check"] == "fight")
    assert BY_TUNED in finding["saw"] and finding["command"].endswith("tuned.service")
    labels = 'command="tuned",kind="frequency",lane="ci",unit="tuned.service"'
    assert f"hosttune_fight_writer_pid{{{labels}}} 70.0" in box.recording().files[METRICS_PATH]

    # Commands learn of the write that waits, but only until it has been healed.
    assert [change["by"] for change in box.json("check", code=1)["changes"]] == [by]
    assert [change["by"] for change in box.json("apply")["changes"]] == [by]
    box.put({CAP: f"{PEAK}\n"})
    assert ["by" in change for change in box.json("apply")["changes"]] == [False]

    assert host.poll() == [f"{HEALED}, undone by {BY_TUNED}"]
    assert CAP in host.watcher.paths


@pytest.mark.parametrize("khz", [PEAK, 1_000_000])
def test_a_loop_that_undoes_each_heal_before_it_is_read_back_is_a_fight_too(host, khz):
    write = host.machine.files.write

    def write_in_vain(path, text):
        write(path, text)
        host.watcher.write(CAP, khz, TUNED)
        host.judge()

    host.machine.files.write = write_in_vain
    lines = host.undo(CAP, khz, TUNED)
    lines += [line for _ in range(FIGHT_HEALS - 1) for line in host.next_pass()]
    assert [BY_TUNED in line for line in lines if "this is a fight" in line] == [True]
    assert host.watch.take_due() == {}
    assert host.saved().json("status")["fights"][0]["undone"] == FIGHT_HEALS


def test_a_rival_that_takes_its_time_is_healed_at_once_but_not_for_ever(box, start):
    box.config("lanes: {ci: {cpus: '4,20', max_frequency: 4.5 GHz}}")
    host, heals = start(box), []
    for _ in range(MOST_PROMPT_HEALS + 1):
        host.wait(1)
        heals.append(bool(host.undo(CAP, PEAK, TUNED)))
    assert heals == [True] * MOST_PROMPT_HEALS + [False]


def test_a_loop_of_writes_that_change_nothing_goes_unheard_until_the_poll(host):
    heard = [host.wait(0.01) or host.watcher.write(CAP, 4_500_000, TLP) for _ in range(100)]
    assert sum(heard) == watched.MOST_WRITES
    host.watcher.write(CAP, PEAK, TUNED)
    assert host.poll() == [HEALED]
    assert CAP in host.watcher.paths


def test_the_last_accepted_config_is_healed_while_the_file_is_refused(host, box):
    box.edit("4.5 GHz", "3")
    host.poll()
    host.watcher.write(CAP, PEAK, TUNED)
    host.judge()
    assert host.poll() == [f"{HEALED}, undone by {BY_TUNED}"]
    assert host.machine.files.read(CAP) == "4500000\n"


def test_without_fanotify_it_polls_and_says_so_once(box, start):
    host = start(box, "fanotify cannot be used")
    assert host.news() == ["polling every 3600 s, since fanotify cannot be used"]
    assert not host.watcher.write(CAP, PEAK, TUNED)
    assert host.poll() == [HEALED]
    notes = host.saved().json("doctor", code=1)["notes"]
    assert [note for note in notes if "only polls" in note and "fanotify cannot be used" in note]

    host.watcher.fault = ""
    host.poll()
    assert not [note for note in host.saved().json("doctor", code=1)["notes"] if "polls" in note]
    assert host.undo(CAP, PEAK, TUNED) == [f"{HEALED}, undone by {BY_TUNED}"]


@pytest.mark.parametrize(
    "text",
    [
        *("", "{", "[]", '{"version": 2}'),
        json.dumps({"version": 1, "fault": "", "sightings": [{"key": ["a"]}]}),
        json.dumps({"version": 1, "fault": "", "sightings": [{"key": [1, 2, 3]}, 5]}),
    ],
)
def test_a_damaged_file_of_writers_names_nobody(box, text):
    box.apply()
    box.put({WRITERS_PATH: text, CAP: PEAK})
    assert box.apply() == [HEALED]
