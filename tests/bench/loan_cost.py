"""How soon the daemon recalls, and what watching costs it, in real time.

It works on a generated tree in place of /sys and /proc, with a recording's Docker and systemd.
"""

import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

from hosttune.daemon import loop
from hosttune.data.workstation import container, workstation
from hosttune.machine.cgroups import ROOT
from hosttune.machine.live import LiveMachine
from hosttune.machine.recorded import NoConfigs, NoJournal, RecordedMachine
from hosttune.machine.recorded.format import container_cgroup
from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from hosttune.policy import lending
from tests.bench.target_cost import PYNVML, cpu_seconds

RECALLS, WATCHED_SECONDS, JOBS = 40, 60, 20
OWN, LENT = "4-15,20-31", "1-15,17-31"
CONFIG = """
version: 1
lanes:
  prod: {cores: 0-3, containers: [sglang, 'prod-*'], lend: {to: ci}}
  ci: {cores: rest, max_frequency: 4.5 GHz, containers: ['job-*']}
"""


def pinned(config_path):
    recording = workstation()
    jobs = [container(f"job-{number}", "busybox") for number in range(JOBS)]
    machine = RecordedMachine(replace(recording, containers=[*recording.containers, *jobs]))
    apply(machine, Request(str(config_path)), lambda *_: None)
    return machine


class Tree:
    """Every CPU is busy, the jobs wait, and production works only when it is told to."""

    def __init__(self, root):
        self.root, self.started, self.used = root, time.monotonic(), 0.0
        self.put("hosttune.yaml", CONFIG)
        self.put(
            "driver/pynvml.py", f"{PYNVML}\nnvmlDeviceGetComputeRunningProcesses = lambda _: []"
        )
        machine = pinned(root / "hosttune.yaml")
        for path, text in machine.files.texts.items():
            self.put(path, text)
        groups = {c.name: ROOT + container_cgroup(c) for c in machine.containers.list()}
        for group in groups.values():
            self.put(f"{group}/cpu.stat", "usage_usec 1")
            self.put(f"{group}/cpu.pressure", "some total=0")
            self.put(f"{group}/cpuset.mems.effective", "0")
        for folder in (path.parent for path in root.glob("sys/fs/cgroup/**/cpuset.cpus")):
            (folder / "cpuset.cpus.effective").symlink_to("cpuset.cpus")
        self.server = groups["sglang"]
        self.jobs = [group for name, group in groups.items() if name.startswith("job-")]

    def put(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        (self.root / "draft").write_text(text)
        (self.root / "draft").rename(file)

    def pins(self):
        return [self.root / f"{job[1:]}/cpuset.cpus" for job in self.jobs]

    def run_until(self, cpus, threads=0, seconds=60):
        """Production's use is counted in ticks of 4 ms, as the kernel counts it."""
        last = end = time.monotonic()
        while {pin.read_text().strip() for pin in self.pins()} != {cpus}:
            time.sleep(0.004 if threads else 0.05)
            now = time.monotonic()
            if now > end + seconds:
                assert not cpus, f"the jobs did not get {cpus}"
                return
            self.used, last = self.used + threads * (now - last), now
            self.put(f"{self.server}/cpu.stat", f"usage_usec {1 + self.used * 1e6:.0f}")
            ticks = int((now - self.started) * 100)
            self.put(
                "proc/stat", "\n".join(["cpu", *(f"cpu{n} {ticks} 0 0 0 0 0 0" for n in range(32))])
            )
            self.put(f"{self.jobs[0]}/cpu.pressure", f"some total={ticks * 10_000}")


def subject(root, is_hurried):
    """The daemon, with every port turned away from this host."""
    if is_hurried:  # so that it soon lends again, and is often in a pass when production rises
        lending.SHORT_SECONDS = lending.SHORTEST_MEMORY = lending.LONGEST_MEMORY = 0.1
        loop.PERIOD_SECONDS = 0
    machine, recorded = LiveMachine(), pinned(f"{root}/hosttune.yaml")
    machine.files.root = machine.state.root = root
    machine.journal, machine.configs = NoJournal(), NoConfigs()
    for port in ("containers", "units", "tasks", "resctrl", "watcher", "gpus"):
        setattr(machine, port, getattr(recorded, port))
    sys.path.insert(0, f"{root}/driver")
    loop.Daemon(machine, f"{root}/hosttune.yaml", lambda _, x: print(x, flush=True), id).run()


def under_the_daemon(task, *words):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        tree = Tree(Path(folder))
        command = [sys.executable, "-m", "tests.bench.loan_cost", folder, *words]
        daemon = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            return task(tree, daemon)
        finally:
            daemon.kill()
            assert not (log := daemon.communicate()[0]), log


def recall_times(tree, _):
    dice = random.Random(1)
    for _ in range(RECALLS):
        tree.run_until(LENT)
        tree.run_until("", seconds=dice.uniform(0.1, 1.1))
        rise = time.time()
        tree.run_until(OWN, threads=1)
        yield max(pin.stat().st_mtime for pin in tree.pins()) - rise


def share_of_a_core(tree, daemon):
    tree.run_until(LENT)
    before = cpu_seconds(daemon)
    tree.run_until("", seconds=WATCHED_SECONDS)
    assert {pin.read_text().strip() for pin in tree.pins()} == {LENT}
    return (cpu_seconds(daemon) - before) / WATCHED_SECONDS


def measure(figures):
    times = under_the_daemon(lambda *both: sorted(recall_times(*both)), "hurried")
    detail = f"median {1000 * times[len(times) // 2]:.0f}, worst {1000 * times[-1]:.0f}"
    p95 = 1000 * times[int(0.95 * len(times))]
    figures.add("ms from the lender's rise to the last cpuset write, p95", p95, 100, detail)
    figures.add("% of a core while it watches a loan", 100 * under_the_daemon(share_of_a_core), 1)


if __name__ == "__main__":
    subject(sys.argv[1], is_hurried=bool(sys.argv[2:]))
