"""A recorded machine that runs: as its clock advances, its counters follow its loads."""

import json
import os
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module

from hosttune.cpuset import CpuSet
from hosttune.machine import cgroups
from hosttune.machine.instruments import Ending, GpuUsage, Temperature, ThreadTime
from hosttune.machine.recorded import RecordedMachine
from hosttune.machine.recorded.format import container_cgroup
from hosttune.machine.sensors import POWERCAP
from hosttune.machine.sysfs import CPUFREQ, read_topology
from tests.fast.box import REFERENCE, cli

WRAP_JOULES = 700
EVENTS = "low 0\nhigh 0\nmax {}\noom {}\noom_kill {}\noom_group_kill 0\n"


@dataclass
class Load:
    """`cores` may be a function of the time. Its cgroup exists from `start` until `end`."""

    cgroup: str
    cores: object = 0.0
    on: str = "0"
    waiting: float = 0.0
    throttled: float = 0.0
    start: float = -1000.0
    end: float = float("inf")
    threads: tuple = ()  # the share of a core that each of its threads takes
    command: str = "python3 serve.py --api-key secret"


@dataclass
class Strain:
    """What a cgroup asks of memory and disks from `start` until `end`. Rates are in MB/s."""

    cgroup: str
    start: float = 0.0
    end: float = float("inf")
    memory: int = 0  # in MiB
    memory_waiting: float = 0.0
    disk_waiting: float = 0.0
    reads: float = 0.0
    writes: float = 0.0
    devices: tuple = ("259:0",)  # none where the io controller is off
    ceiling: int = 0  # in MiB, which it keeps hitting


@dataclass
class Card:
    percent: float | None = 90
    celsius: float | None = 60
    critical: float | None = None
    pids: list = field(default_factory=list)
    error: str = ""


class Running(RecordedMachine):
    """It is its own clock, instruments and GPU watch."""

    def __init__(self, recording, folder, monkeypatch, config=REFERENCE):
        super().__init__(recording)
        self.clock, self.time, self.error = self, 0.0, ""
        self.topology = read_topology(self.files)
        self.config_path = folder / "hosttune.yaml"
        self.config_path.write_text(config)
        self.loads, self.totals, self.alarms = [], {}, []
        self.strains, self.strained = [], {}
        self.busy = dict.fromkeys(self.topology.online, 0.0)
        self.joules = [0.0, 0.0]  # by socket
        self.has_pressure = self.has_energy = True
        self.celsius, self.critical = lambda: 35 + 0.2 * self.watts(), 100
        self.cards = [Card() for _ in recording.gpus or ()]
        self.missing_programs, self.commands, self.live_commands = set(), [], 0
        self.behave = lambda: (2.0, 0, "")  # a command's seconds, status and output
        self.files.put(cgroups.CONTROLLERS, "cpuset cpu\n")
        self.files.put(f"/proc/{os.getpid()}/stat", "1 (hosttune) S" + " 7" * 30)
        for module in map(import_module, ("hosttune.cli.measure", "hosttune.cli.sweep")):
            monkeypatch.setattr(module, "LiveInstruments", lambda: self)
        for name in ("measure", "sweep", "apply", "pause", "revert", "resume"):
            monkeypatch.setattr(f"hosttune.cli.{name}.open_machine", lambda _: self)

    # Driving it.

    def run(self, *words, code=0, config=True):
        self.sleep(0)
        head = words[: words.index("--")] if "--" in words else words
        result = cli(*head, *(["-c", self.config_path] if config else []), *words[len(head) :])
        assert "Traceback" not in result.stderr, result.stderr
        assert result.exit_code == code, result.stdout + result.stderr
        return result

    def json(self, *words, **options):
        cut = words.index("--") if "--" in words else len(words)
        return json.loads(self.run(*words[:cut], "--format=json", *words[cut:], **options).stdout)

    def load(self, name, *values, **named):
        """`name` is a container's, or a cgroup."""
        known = {item.name: container_cgroup(item) for item in self.recording().containers or ()}
        self.loads.append(Load(known.get(name, name), *values, **named))
        return len(self.loads)  # its pid

    def strain(self, name, **named):
        """It also needs a load, which makes its cgroup."""
        known = {item.name: container_cgroup(item) for item in self.recording().containers or ()}
        self.strains.append(Strain(known.get(name, name), **named))
        return self.strains[-1].cgroup

    def kill(self, cgroup, at=None):
        """For lack of memory: at the ceiling of the cgroup `at`, or else on the whole host."""
        self._count(cgroup, oom_kill=1)
        if at:
            self._count(at, max=1, oom=1)
            self.files.put(f"{cgroups.ROOT}{at}/memory.events.local", EVENTS.format(1, 1, 0))

    def after(self, seconds, action):
        self.alarms.append((self.time + seconds, action))

    def cap(self, cpu):
        return int(self.files.read(f"{CPUFREQ}/policy{cpu}/scaling_max_freq"))

    def watts(self):
        return 20 + sum(6 * (self.cap(p.cpus.lowest) / p.peak) ** 3 for p in self.topology.policies)

    # The clock.

    def now(self):
        return 1_800_000_000 + self.time

    def booted_at(self):
        return 1_800_000_000

    def monotonic(self):
        return self.time

    def sleep(self, seconds):
        before, self.time = self.time, self.time + seconds
        for pid, load in enumerate(self.loads, 1):
            self._advance(pid, load, before)
        for cgroup, (used, waited, throttled) in self.totals.items():
            stat = f"usage_usec {used * 1e6:.0f}\nthrottled_usec {throttled * 1e6:.0f}\n"
            self.files.put(f"{cgroups.ROOT}{cgroup}/cpu.stat", stat)
            if self.has_pressure:
                pressure = f"some avg10=0.00 total={waited * 1e6:.0f}\nfull avg10=0.00 total=0\n"
                self.files.put(f"{cgroups.ROOT}{cgroup}/cpu.pressure", pressure)
        self._advance_strains(before)
        rows = [
            f"cpu{cpu} {busy * 100:.0f} 0 0 {(1e6 + self.time - busy) * 100:.0f} 9 0 0 0"
            for cpu, busy in self.busy.items()
        ]
        self.files.put("/proc/stat", "\n".join(["cpu  1 2 3 4 5 6 7 8", *rows, "intr 1"]))
        for policy in self.topology.policies:
            khz = self.cap(policy.cpus.lowest)
            self.files.put(f"{CPUFREQ}/{policy.name}/scaling_cur_freq", str(khz))
        self.joules = [joules + self.watts() / 2 * seconds for joules in self.joules]
        zones = {"rapl:0": "package-0", "rapl:1": "package-1", "rapl:0:0": "core"}
        zones |= {"rapl:2": "psys", "rapl-mmio:0": "package-0"}
        for zone, name in zones.items():
            values = {"name": name, "max_energy_range_uj": WRAP_JOULES * 10**6}
            if self.has_energy:
                values["energy_uj"] = int(self.joules[zone == "rapl:1"] % WRAP_JOULES * 1e6)
            for file, value in values.items():
                self.files.put(f"{POWERCAP}/intel-{zone}/{file}", f"{value}\n")
        for alarm in [alarm for alarm in self.alarms if alarm[0] <= self.time]:
            self.alarms.remove(alarm)
            alarm[1]()

    def _advance(self, pid, load, before):
        if self.time < load.start or before >= load.end:
            return
        is_first = load.cgroup not in self.totals
        span = min(self.time, load.end) - (load.start if is_first else before)
        used = span * (load.cores(before) if callable(load.cores) else load.cores)
        for group in (load.cgroup, *cgroups.ancestors(load.cgroup)):
            total = self.totals.setdefault(group, [0.0, 0.0, 0.0])
            total[0] += used
            total[1] += span * load.waiting
        self.totals[load.cgroup][2] += span * load.throttled
        cpus = CpuSet.parse(load.on)
        for cpu in cpus:
            self.busy[cpu] += used / len(cpus)
        self.files.put(f"{cgroups.ROOT}{load.cgroup}/worker/cgroup.procs", f"{pid}\n")
        self.files.put(f"/proc/{pid}/cgroup", f"0::{load.cgroup}/worker\n")
        if self.time >= load.end:
            del self.totals[load.cgroup]
            self.files.texts.pop(f"{cgroups.ROOT}{load.cgroup}/cpu.stat", None)

    def _count(self, cgroup, **amounts):
        for group in (cgroup, *cgroups.ancestors(cgroup)):
            self.strained.setdefault(group, Counter()).update(amounts)

    def _advance_strains(self, before):
        held = Counter()
        for each in self.strains:
            span, folder = min(self.time, each.end) - max(before, each.start), each.cgroup
            span, is_on = max(0, span), each.start <= self.time <= each.end
            amounts = {"memory": span * each.memory_waiting, "io": span * each.disk_waiting}
            for number in each.devices:
                amounts |= {f"{number} r": span * each.reads, f"{number} w": span * each.writes}
            self._count(folder, **amounts, max=bool(span and each.ceiling))
            held.update(dict.fromkeys((folder, *cgroups.ancestors(folder)), each.memory * is_on))
            if each.ceiling:
                self.files.put(f"{cgroups.ROOT}{folder}/memory.max", f"{each.ceiling << 20}\n")
                self.files.put(
                    f"{cgroups.ROOT}{folder}/memory.events.local", EVENTS.format(1, 0, 0)
                )
        for cgroup, total in self.strained.items():
            texts = {
                "memory.current": f"{held[cgroup] << 20}\n",
                "memory.events": EVENTS.format(total["max"], total["oom"], total["oom_kill"]),
            }
            for name in ("memory", "io") if self.has_pressure else ():
                texts[f"{name}.pressure"] = f"some avg10=0.00 total={total[name] * 1e6:.0f}\n"
            if numbers := [key.removesuffix(" r") for key in total if key.endswith(" r")]:
                texts["io.stat"] = "".join(
                    f"{n} rbytes={total[f'{n} r'] * 1e6:.0f} wbytes={total[f'{n} w'] * 1e6:.0f}\n"
                    for n in numbers
                )
            for name, text in texts.items():
                self.files.put(f"{cgroups.ROOT}{cgroup}/{name}", text)

    # The instruments.

    def temperatures(self):
        return [Temperature("coretemp", self.celsius(), self.critical)] if self.celsius else []

    def threads(self, pids):
        return [
            ThreadTime(
                pid, 100 * pid + n, self.loads[pid - 1].command, share * self.time, self.time
            )
            for pid in pids
            for n, share in enumerate(self.loads[pid - 1].threads)
        ]

    def watch_gpus(self):
        return nullcontext(self)

    def sample(self, with_pids=False):
        return [
            GpuUsage(real.number, error=card.error)
            if card.error
            else GpuUsage(
                *(
                    real.number,
                    real.uuid,
                    real.name,
                    card.percent,
                    real.power_limit / 1000 * (0.05 if card.percent == 0 else 0.95),
                ),
                *(2500, card.celsius, card.critical, card.pids if with_pids else ()),
            )
            for card, real in zip(self.cards, self.gpus.cards or (), strict=True)
        ]

    def can_run(self, program):
        return program not in self.missing_programs

    def keeping_off(self, cpus):
        return nullcontext()

    @contextmanager
    def workload(self, words, prepare, echo):
        self.sleep(3)  # getting ready is not part of a run
        self.commands.append([*words])
        self.live_commands += 1
        try:
            yield Command(self)
        finally:
            self.live_commands -= 1


class Command:
    def __init__(self, host):
        self.host = host

    def start(self):
        seconds, self.status, self.text = self.host.behave()
        self.end = self.host.time + seconds

    def wait(self, seconds):
        left = self.end - self.host.time
        self.host.sleep(min(seconds, left))
        return Ending(self.status, self.end) if left <= seconds else None

    def output(self):
        return self.text
