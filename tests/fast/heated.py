"""The reference workstation with a plant behind its sensors, and a daemon in simulated time."""

import os
import random
from contextlib import ExitStack
from dataclasses import dataclass
from unittest.mock import patch

from hosttune.cpuset import CpuSet
from hosttune.daemon.loop import PERIOD_SECONDS, Daemon, Signal
from hosttune.data.workstation import workstation
from hosttune.machine.instruments import GpuUsage
from hosttune.machine.recorded import RecordedMachine
from hosttune.machine.sensors import POWERCAP
from hosttune.machine.sysfs import CPUFREQ, read_topology
from tests import plant as model
from tests.fast.box import cli

PROD, CI = CpuSet.parse("0-3,16-19"), CpuSet.parse("4-15,20-31")
LANES = "version: 1\nlanes:\n  prod: {cores: 0-3}\n  ci: {cores: rest}\n"
SENSOR, ZONE = "/sys/class/hwmon/hwmon0/temp1_input", f"{POWERCAP}/intel-rapl:0"
WRAP_JOULES = 65_532
COMMANDS = ("apply", "check", "doctor", "pause", "profile", "resume", "revert", "status")


@dataclass
class Card:
    demand: float = 0.0  # the watts that its work would draw with no limit
    watts: float = 15.0  # the mean of the last second, as NVML gives it
    celsius: float = 35.0
    error: str = ""


class Heated(RecordedMachine):
    """It is its own clock and its own watch of NVIDIA's cards."""

    def __init__(self, folder, config, plant=None, recording=None, lanes=LANES):
        super().__init__(recording or workstation())
        self.clock, self.time, self.asleep, self.error = self, 0.0, 0.0, ""
        self.plant = plant or model.Plant()
        self.cooler, self.dice = model.Cooler(self.plant, 30), random.Random(self.plant.seed)
        self.config_path, self.lanes = folder / "hosttune.yaml", lanes
        self.config(config)
        self.policies = read_topology(self.files).policies
        self.load = 0.0  # the share of ci's CPUs that work
        self.hot_spot = 0.0  # the temperature of a core of prod's, which the sensor also follows
        self.has_sensor = True
        self.cards = [Card() for _ in self.gpus.cards or ()]
        self.busy, self.joules, self.cpu_watts = dict.fromkeys(PROD | CI, 0.0), 0.0, 30.0
        self.log, self.daemon, self.next_pass = [], None, 0.0
        self.files.put(f"{ZONE}/name", "package-0\n")
        self.files.put(f"{ZONE}/max_energy_range_uj", f"{WRAP_JOULES * 10**6}\n")
        for pid in (1, os.getpid()):
            self.files.put(f"/proc/{pid}/stat", f"{pid} (any) S" + " 7" * 30)
        self.sleep(0)

    # Driving it.

    def config(self, text):
        self.config_path.write_text(self.lanes + text)

    def start_daemon(self):
        path, log = str(self.config_path), lambda _, line: self.log.append(line)
        self.daemon = Daemon(self, path, log, id, open_nvidia=lambda: self)
        self.periodic_pass()
        self.log.clear()
        return self

    def stop_daemon(self):
        self.daemon.inbox.put(Signal.STOP)
        self.daemon.run()
        self.daemon = None

    def periodic_pass(self):
        self.daemon.next_slow_pass = 0.0  # it goes by the real clock
        self.daemon.periodic_pass()
        self.next_pass = self.time + PERIOD_SECONDS

    def wait(self, seconds, each_second=None):
        """Returns what `each_second` gave."""
        seen = []
        for _ in range(seconds):
            self.sleep(1)
            if self.daemon and self.time >= self.next_pass:
                self.periodic_pass()
            if self.daemon:
                self.daemon.keep_targets()
            seen.append(each_second and each_second())
        return seen

    def run(self, *words, code=0):
        with ExitStack() as stack:
            for name in COMMANDS:
                stack.enter_context(patch(f"hosttune.cli.{name}.open_machine", lambda _: self))
            # With `--machine`, a command that missed the patch still cannot reach the live host.
            result = cli(*words, "-c", self.config_path, "--machine", "no such file")
        assert result.exit_code == code, result.output
        return result

    def suspend(self, seconds):
        """The energy counter starts afresh."""
        self.asleep, self.joules = self.asleep + seconds, 0.0

    # Reading it.

    def cap(self, cpu=CI.lowest):
        policy = next(policy for policy in self.policies if cpu in policy.cpus)
        return int(self.files.read(f"{CPUFREQ}/{policy.name}/scaling_max_freq"))

    def limits(self):
        return [card.power_limit // 1000 for card in self.gpus.cards]

    def celsius(self):
        return max(self.cooler.celsius, self.hot_spot)

    def power(self):
        return self.cpu_watts + sum(card.watts for card in self.cards)

    # The clock.

    def now(self):
        return 1_800_000_000 + self.time + self.asleep

    def booted_at(self):
        return 1_800_000_000

    def monotonic(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds
        clock, working = self.plant.reached(self.cap()), [*CI][: round(self.load * len(CI))]
        self.cpu_watts = model.watts(clock, self.load) * self.dice.gauss(1, 0.005)
        self.cooler.run(self.cpu_watts, seconds)
        self.joules = (self.joules + self.cpu_watts * seconds) % WRAP_JOULES
        self.busy |= {cpu: self.busy[cpu] + seconds for cpu in working}
        rows = (
            f"cpu{cpu} {busy * 100:.0f} 0 0 {(self.time - busy) * 100:.0f} 0 0 0 0"
            for cpu, busy in self.busy.items()
        )
        put = self.files.put
        put("/proc/stat", "\n".join(["cpu  1 2 3 4 5 6 7 8", *rows, "intr 1"]))
        put(f"{ZONE}/energy_uj", f"{self.joules * 1e6:.0f}\n")
        reading = self.cooler.reading() - self.cooler.celsius + self.celsius()
        put(SENSOR, f"{reading * 1000:.0f}\n" if self.has_sensor else "")
        for policy in self.policies:
            khz = clock if policy.cpus.lowest in working else policy.floor
            put(f"{CPUFREQ}/{policy.name}/scaling_cur_freq", f"{khz}\n")
        for card, real in zip(self.cards, self.gpus.cards or (), strict=True):
            demand = card.demand * (self._megahertz(real) / 2700) ** 2
            card.watts = max(15, min(demand, real.power_limit / 1000)) * self.dice.gauss(1, 0.005)
            card.celsius += (30 + card.watts / 12 - card.celsius) * min(1, seconds / 30)

    # The cards.

    def _megahertz(self, real):
        return min(2700, real.clock_lock // 1000 or 2700)

    def sample(self, with_pids=False):
        return [
            GpuUsage(real.number, error=card.error)
            if card.error
            else GpuUsage(
                real.number,
                percent=95 if card.demand else 0,
                watts=card.watts,
                mhz=self._megahertz(real),
                celsius=round(card.celsius),
            )
            for card, real in zip(self.cards, self.gpus.cards or (), strict=True)
        ]

    def close(self):
        pass
