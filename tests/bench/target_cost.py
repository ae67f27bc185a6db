"""The CPU time of a daemon that holds all four targets, in real time and with its NVML children.

It works on a generated tree in place of /sys and /proc, and asks a stand-in for NVML.
"""

import compileall
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from hosttune.daemon.loop import Daemon
from hosttune.data.workstation import workstation
from hosttune.machine.live import LiveMachine
from hosttune.machine.live.nvml import Nvml
from hosttune.machine.recorded import NoConfigs, NoJournal, RecordedMachine
from hosttune.machine.sysfs import CPUFREQ
from tests import plant as model

SETTLING_SECONDS, SECONDS = 60, 240  # the second holds two of the daemon's passes over the cards
CI = [*range(4, 16), *range(20, 32)]
ZONE = "/sys/class/powercap/intel-rapl:0"
CONFIG = """
version: 1
lanes:
  prod: {cores: 0-3}
  ci: {cores: rest}
keep_below:
  cpu_temperature: 65 C
  gpu_temperature: 80 C
  cpu_power: 170 W
  power: 1250 W
  by_slowing: [{lane: ci, down_to: 3 GHz}, {gpus: all, down_to: min}]
"""
PYNVML = """
from types import SimpleNamespace as Row
class NVMLError(Exception): pass
nvmlDeviceGetCount = lambda: 2
nvmlDeviceGetHandleByIndex = int
nvmlDeviceGetUUID = nvmlDeviceGetName = lambda card: f"GPU-{card}"
nvmlDeviceGetPciInfo = lambda card: Row(domain=0, bus=2 * card + 1, device=0)
nvmlDeviceGetUtilizationRates = lambda card: Row(gpu=80)
nvmlDeviceGetPowerUsage = lambda card: 500_000
nvmlDeviceGetPowerManagementLimit = nvmlDeviceGetPowerManagementDefaultLimit = lambda card: 600_000
nvmlDeviceGetPowerManagementLimitConstraints = lambda card: (400_000, 600_000)
nvmlDeviceGetSupportedMemoryClocks = lambda card: []
def __getattr__(name): return lambda *_: 60
"""


class Tree:
    """The reference workstation under a steady build, with the plant behind its sensors."""

    def __init__(self, root):
        self.root, self.plant = root, model.Plant(slow_lag=150)
        self.cooler, self.joules = model.Cooler(self.plant, 30), 0.0
        self.started = self.last = time.monotonic()
        files = {f"{ZONE}/max_energy_range_uj": 65 * 10**9, "hosttune.yaml": CONFIG}
        for path, text in (workstation().files | files | {"driver/pynvml.py": PYNVML}).items():
            self.put(path, text)
        self.advance()

    def put(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        (self.root / "draft").write_text(f"{text}\n")
        (self.root / "draft").rename(file)

    def cap(self):
        return int((self.root / f"{CPUFREQ[1:]}/policy4/scaling_max_freq").read_text() or 0)

    def advance(self):
        now, clock = time.monotonic(), self.plant.reached(self.cap() or model.FLOOR)
        seconds, self.last = now - self.last, now
        self.cooler.run(model.watts(clock), seconds)
        self.joules += model.watts(clock) * seconds
        ticks = int((now - self.started) * 100)
        rows = (f"cpu{n} {ticks * (n in CI)} 0 0 {ticks * (n not in CI)} 0 0 0" for n in range(32))
        self.put("proc/stat", "\n".join(["cpu", *rows, "btime 1"]))
        self.put(f"{ZONE}/energy_uj", int(self.joules * 1e6))
        self.put("sys/class/hwmon/hwmon0/temp1_input", int(self.cooler.reading() * 1000))
        if clock != getattr(self, "clock", None):
            self.clock = clock
            for cpu in CI:
                self.put(f"{CPUFREQ}/policy{cpu}/scaling_cur_freq", clock)

    def run(self, seconds):
        """Returns how often the cap moved."""
        end, caps = time.monotonic() + seconds, []
        while time.monotonic() < end:
            time.sleep(0.1)
            self.advance()
            caps.append(self.clock)
        return len({*caps}) - 1


def subject(root):
    """The daemon, with every port turned away from this host."""
    machine, recorded = LiveMachine(), RecordedMachine(workstation())
    machine.files.root = machine.state.root = root
    machine.journal, machine.configs, machine.gpus = NoJournal(), NoConfigs(), Nvml(lambda: False)
    for port in ("containers", "units", "tasks", "resctrl", "watcher"):
        setattr(machine, port, getattr(recorded, port))
    sys.path.insert(0, f"{root}/driver")
    Daemon(machine, f"{root}/hosttune.yaml", lambda _, line: print(line, flush=True), id).run()


def cpu_seconds(process):
    """The children that have ended are in their parent's own figures."""
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


def measure(figures):
    compileall.compile_dir(Path(__file__).parents[2] / "hosttune", quiet=1)  # as when installed
    # In memory, as the kernel's files are.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        tree = Tree(Path(folder))
        command = [sys.executable, "-m", "tests.bench.target_cost", folder]
        daemon = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            tree.run(SETTLING_SECONDS)
            before = cpu_seconds(daemon)
            steps = tree.run(SECONDS)
            cost = cpu_seconds(daemon) - before
        finally:
            daemon.kill()
        log = daemon.communicate()[0]
    assert "slowing begins" in log and "cannot be read" not in log, log
    assert tree.cooler.celsius < model.TARGET + 1, tree.cooler.celsius
    detail = f"{cost:.2f} s over {SECONDS} s, with {steps} steps"
    figures.add("% of a core with all four targets", 100 * cost / SECONDS, 0.5, detail)


if __name__ == "__main__":
    subject(sys.argv[1])
