"""What `hosttune measure` costs with 100 containers: `python -m tests.bench.measure`.

The whole process counts, with its start-up and its NVML child. It reads a generated tree in place
of /sys and /proc, and asks stand-ins for Docker and NVML. Exits 1 over 2% of a core.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SECONDS = 60
BUDGET_PERCENT = 2
CONTAINERS, SERVICES, BUSY_CONTAINERS, THREADS = 100, 30, 10, 50
CONTROL_FILES = 70  # about what a cgroup lists
RECREATE_SECONDS = 5

SLICE = "sys/fs/cgroup/system.slice"
CONFIG = """
version: 1
lanes:
  protected: {cores: 0-3, containers: ["prod-*"]}
  ci: {cores: rest, containers: ["job-*"]}
"""
PYNVML = """
from types import SimpleNamespace
class NVMLError(Exception): pass
def nvmlDeviceGetCount(): return 2
def nvmlDeviceGetUtilizationRates(card): return SimpleNamespace(gpu=80)
def nvmlDeviceGetComputeRunningProcesses_v3(card): return [SimpleNamespace(pid=1000)]
nvmlDeviceGetUUID = nvmlDeviceGetName = str
def __getattr__(name): return lambda *_: 50
"""


class Tree:
    """The reference workstation, with counters that move."""

    def __init__(self, root, server):
        from hosttune.data.workstation import workstation

        self.root, self.server, self.born, self.created = root, server, {}, 0
        for path, text in workstation().files.items():
            self.put(path, text)
        for cpu in range(32):
            self.put(f"sys/devices/system/cpu/cpufreq/policy{cpu}/scaling_cur_freq", 4_500_000)
        self.put("sys/fs/cgroup/cgroup.controllers", "cpuset cpu")
        self.put("sys/class/powercap/intel-rapl:0/name", "package-0")
        self.put("sys/class/powercap/intel-rapl:0/max_energy_range_uj", 65_000_000_000)
        self.put("hosttune.yaml", CONFIG)
        self.put("driver/pynvml.py", PYNVML)
        self.started = time.monotonic()
        for number in range(SERVICES):
            self.add_cgroup(f"{SLICE}/service{number}.service", 0.001)
        for number in range(CONTAINERS):
            self.add_container(busy=number < BUSY_CONTAINERS)
        self.advance()

    def put(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = self.root / "draft"
        draft.write_text(f"{text}\n")
        draft.rename(file)

    def add_cgroup(self, folder, cores):
        self.put(f"{folder}/cpu.max", "max 100000")
        self.put(f"{folder}/cpuset.cpus.effective", "0-31")
        self.put(f"{folder}/memory.current", 1 << 28)
        self.put(f"{folder}/memory.events", "low 0\nhigh 0\nmax 0\noom 0\noom_kill 0")
        for number in range(CONTROL_FILES):
            (self.root / folder / f"memory.file{number}").touch()
        self.born[folder] = (time.monotonic(), cores)

    def add_container(self, busy):
        pid, self.created = 1000 + self.created, self.created + 1
        container_id = self.server.add(f"{'prod' if busy else 'job'}-{pid}", pid, running=True)
        folder = f"{SLICE}/docker-{container_id}.scope"
        self.add_cgroup(folder, 0.7 if busy else 0.05)
        self.put(f"{folder}/cgroup.procs", pid)
        self.put(f"proc/{pid}/cgroup", f"0::{folder.removeprefix('sys/fs/cgroup')}")
        self.put(f"proc/{pid}/cmdline", "server\0")
        stat = f"{pid} (server) S" + " 1" * 50
        self.put(f"proc/{pid}/stat", stat)
        for thread in range(THREADS if busy else 1):
            self.put(f"proc/{pid}/task/{pid * 100 + thread}/stat", stat)

    def recreate(self):
        folder = [*self.born][SERVICES + BUSY_CONTAINERS]
        del self.born[folder]
        (self.root / folder).rename(self.root / f"gone-{self.created}")
        self.add_container(busy=False)

    def advance(self):
        now = time.monotonic()
        used = {folder: (now - born) * cores for folder, (born, cores) in self.born.items()}
        total = (now - self.started) * sum(cores for _, cores in self.born.values())
        for folder, seconds in (used | {SLICE: total}).items():
            micro = int(seconds * 1e6)
            stat = f"usage_usec {micro}\nuser_usec {micro}\nsystem_usec 0\nthrottled_usec 0"
            self.put(f"{folder}/cpu.stat", stat)
            line = f"avg10=0.00 avg60=0.00 avg300=0.00 total={micro // 100}"
            for resource in ("cpu", "memory", "io"):
                self.put(f"{folder}/{resource}.pressure", f"some {line}\nfull {line}")
            self.put(f"{folder}/io.stat", f"259:0 rbytes={micro} wbytes={micro} rios=1 wios=1")
        busy, idle = int(total * 100 / 32), int((now - self.started - total / 32) * 100)
        rows = [f"cpu{cpu} {busy} 0 0 {idle} 0 0 0 0" for cpu in ("", *range(32))]
        self.put("proc/stat", "\n".join([*rows, "btime 1"]))
        self.put("sys/class/powercap/intel-rapl:0/energy_uj", int(total * 1e7))


def subject(root):
    """hosttune itself, with every port turned to the tree."""
    import psutil

    from hosttune.cli import measure
    from hosttune.cli.main import cli
    from hosttune.machine.live import LiveMachine
    from hosttune.machine.live.instruments import LiveInstruments
    from hosttune.machine.recorded.devices import RecordedContainers, RecordedUnits

    machine = LiveMachine()
    machine.files.root = machine.state.root = root
    machine.units = RecordedUnits(machine.files, None, RecordedContainers(machine.files, None))
    measure.open_machine = lambda _: machine
    psutil.PROCFS_PATH = f"{root}/proc"
    LiveInstruments.files = machine.files
    sys.path.insert(0, f"{root}/driver")
    cli(["measure", f"--duration={SECONDS}s", "--format=json", "-c", f"{root}/hosttune.yaml"])


def main():
    from hosttune.advice.measure.window import CGROUPS_A_SECOND
    from tests.bench.figures import Figures
    from tests.engine_server import EngineServer

    compileall.compile_dir(Path(__file__).parents[2] / "hosttune", quiet=1)  # as when installed
    # In memory, as the kernel's files are.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, tempfile.TemporaryFile() as output:
        server = EngineServer(f"{folder}/engine.sock")
        tree = Tree(Path(folder), server)
        child = subprocess.Popen(
            [sys.executable, "-m", "tests.bench.measure", folder],
            stdout=output,
            env={**os.environ, "DOCKER_HOST": server.host},
        )
        due = time.monotonic()
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            time.sleep(1)
            if time.monotonic() > due + RECREATE_SECONDS:
                due = time.monotonic()
                tree.recreate()
            tree.advance()
        server.close()
        output.seek(0)
        seen = json.load(output)

    named = [tenant for tenant in seen["tenants"] if tenant["lane"]]
    assert ended[1] == 0 and len(named) >= CONTAINERS and len(seen["gpus"]) == 2, seen
    planned = SECONDS * CGROUPS_A_SECOND / (CONTAINERS + SERVICES)
    assert seen["samples"] >= 0.9 * planned, "the machine is too busy to keep the sampling rate"
    cost = ended[2].ru_utime + ended[2].ru_stime
    figures = Figures()
    figures.add(
        f"measure, {CONTAINERS} containers, % of a core",
        100 * cost / seen["seconds"],
        BUDGET_PERCENT,
        f"{cost:.2f} s of CPU for {seen['samples']} samples over {seen['seconds']:.0f} s",
    )
    figures.exit()


if __name__ == "__main__":
    subject(sys.argv[1]) if sys.argv[1:] else main()
