"""A recorded host of eight CPUs: what can happen to it, and what can be read from it."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass, replace

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.data.workstation import container
from hosttune.errors import Incomplete
from hosttune.machine import cgroups, resctrl
from hosttune.machine.ports import BOOT_ID_PATH, STATE_FOLDER, Unit
from hosttune.machine.recorded import RecordedMachine
from hosttune.machine.recorded.format import container_cgroup
from hosttune.machine.sysfs import CPU, CPUFREQ
from tests.fast.machines import machine

ALL = CpuSet(range(8))
PEAK, DEFAULT_WATTS = 5000, 600  # clocks are in MHz
CHIP = "/sys/class/hwmon/hwmon0"

PROD = {"project": "prod"}
CONTAINERS = {
    "web": container("web", "nginx", PROD),
    "db": container("db", "postgres"),
    "ci-1": container("ci-1", "busybox"),
    "ci-web": container("ci-web", "nginx", PROD),  # two lanes match it
    "job": replace(container("job", "busybox"), cgroup_parent="hosttune-ci.slice"),
    "misc": container("misc", "busybox"),
}
UNITS = {
    "system.slice": Unit(),
    "user.slice": Unit(),
    "docker.service": Unit(),
    "api.service": Unit(),
    "cron.service": Unit(),
    "session-1.scope": Unit(cgroup="/user.slice/session-1.scope"),
}
# A stranger with `CPUAffinity=`. It cannot start unless its cgroup has one of these CPUs.
PICKY, AFFINITY = "picky.service", CpuSet([0])
CI_SLICE = "hosttune-ci.slice"
LIMITS = {
    "memory.min": 4 << 30,
    "memory.max": 2 << 30,
    "memory.swap.max": 0,
    "io.max": "8:0 rbps=max wbps=200000000 riops=max wiops=max",
}

WRITES = {
    "files": ["write"],
    "containers": ["pin"],
    "units": ["pin", "limit_memory", "limit_disks", "drop_override"],
    "tasks": ["set_affinity"],
    "resctrl": ["make_group", "remove_group", "write"],
    "gpus": ["write"],
}


@dataclass(frozen=True)
class View:
    """The host at one moment, as the kernel has it."""

    online: CpuSet
    limits: dict  # by a CPU's number its cap, and under "gpu" the first card's watts
    persistence: bool
    cache_limited: CpuSet
    cpus: dict  # where each running container and unit may run
    ci_slice: CpuSet  # where a new job would run; empty while the slice has no pin

    def speed(self, name):
        return max(self.limits[cpu] for cpu in self.cpus[name])


class Clock:
    def __init__(self):
        self.booted = self.time = 1_800_000_000.0

    def now(self):
        return self.time

    def booted_at(self):
        return self.booted

    def monotonic(self):
        return self.time - self.booted

    def sleep(self, seconds):
        self.time += seconds


class Host:
    def __init__(self, on_write, units):
        """`on_write(what, before, after)` hears of each write through a port."""
        self.on_write, self.lock, self.clock = on_write, threading.Lock(), Clock()
        self.containers, self.units = {}, UNITS | units
        self.docker_is_up, self.has_small_card = True, False
        self.broken = None  # every write to this target fails
        self.machine = RecordedMachine(machine())
        self._boot({})

    # What happens to it.

    def reboot(self):
        """Only the disk survives: hosttune's folder, and the pins that Docker has stored."""
        self._note_containers()
        files = self.machine.recording().files
        self.clock.booted, self.docker_is_up = self.clock.time, True
        self._boot({path: text for path, text in files.items() if path.startswith(STATE_FOLDER)})

    def tune_by_hand(self):
        """Until the next reboot."""
        for cpu in (1, 5):
            self.machine.files.put(f"{CPUFREQ}/policy{cpu}/scaling_max_freq", "2600000\n")
        self._change_card(power_limit=280_000)

    def start(self, name, pin=EMPTY):
        """Creates a container, in place of any that has the name."""
        self.remove(name)
        fresh_id = container(f"{name}{self.clock.time}", "").id
        self.containers[name] = replace(CONTAINERS[name], id=fresh_id, cpus=pin)
        self._load(self.machine.recording())

    def remove(self, name):
        self._note_containers()
        if old := self.containers.pop(name, None):
            self.machine.files.remove_tree(cgroups.ROOT + container_cgroup(old))
            self._load(self.machine.recording())

    def set_docker(self, is_up):
        """Its containers run on, as with live-restore."""
        self._note_containers()
        self.docker_is_up = is_up
        self._load(self.machine.recording())

    def set_online(self, cpus):
        self._note_containers()
        self.machine.files.put(f"{CPU}/online", f"{cpus}\n")
        self._load(self.machine.recording())

    def set_celsius(self, device, celsius):
        if device == "cpu":
            self.machine.files.put(f"{CHIP}/temp1_input", f"{celsius}000\n")
        else:
            self._change_card(celsius=celsius)

    @contextmanager
    def all_cpus_busy(self):
        """A CPU is busy whenever its idle time stands still."""
        rows = (f"cpu{cpu} 0 0 0 0 0 0 0" for cpu in ("", *ALL))
        self.machine.files.put("/proc/stat", "\n".join(rows))
        yield
        self.machine.files.remove_tree("/proc/stat")

    # Reading it.

    def view(self):
        files, card = self.machine.files, self.machine.gpus.read()[0]
        caps = {n: int(files.read(f"{CPUFREQ}/policy{n}/scaling_max_freq")) // 1000 for n in ALL}
        groups = {name: container_cgroup(each) for name, each in self.containers.items()}
        units = self.machine.units.show([name for name in self.units if ".slice" not in name])
        groups |= {name: unit.cgroup for name, unit in units.items()}
        online = CpuSet.parse(files.read(f"{CPU}/online"))
        limited = (resctrl.read_cpus(files, group) for group in resctrl.group_names(files))
        return View(
            online=online,
            limits=caps | {"gpu": card.power_limit // 1000},
            persistence=card.persistence,
            cache_limited=CpuSet.union(limited),
            cpus={name: cgroups.effective(files, group, "cpus") for name, group in groups.items()},
            ci_slice=cgroups.requested(files, cgroups.slice_cgroup(CI_SLICE), "cpus") & online,
        )

    def limited(self):
        """By each running container and unit, the files of LIMITS that bind it."""
        files, units = self.machine.files, [name for name in self.units if ".slice" not in name]
        groups = {name: container_cgroup(each) for name, each in self.containers.items()}
        groups |= {name: unit.cgroup for name, unit in self.machine.units.show(units).items()}
        return {
            name: {
                file
                for file, text in LIMITS.items()
                for group in (cgroup, *cgroups.ancestors(cgroup))
                if files.read(f"{cgroups.ROOT}{group}/{file}") == f"{text}\n"
            }
            for name, cgroup in groups.items()
        }

    def drop_ins(self):
        """What `systemctl set-property --runtime` has left, which outranks a unit's own file."""
        paths = self.machine.recording().files
        return [path for path in paths if path.startswith("/run/systemd/system.control/")]

    # The recording behind it.

    def _boot(self, kept):
        fresh = machine(8, 1, peak=PEAK * 1000, gpu_nodes=[0] * (1 + self.has_small_card))
        ranges = [(200_000, DEFAULT_WATTS * 1000), (40_000, 70_000)]
        cards = [
            replace(
                card, min_limit=low, max_limit=top, default_limit=top, power_limit=top, celsius=50
            )
            for card, (low, top) in zip(fresh.gpus, ranges, strict=False)
        ]
        cache = {"cbm_mask": "ffff", "min_cbm_bits": 0, "shareable_bits": 0, "num_closids": 16}
        files = {f"{resctrl.INFO}/L3/{name}": value for name, value in cache.items()} | {
            resctrl.LAST_STATUS: "ok",
            f"{resctrl.ROOT}/schemata": "L3:0=ffff",
            f"{resctrl.ROOT}/cpus_list": ALL,
            f"{resctrl.ROOT}/mode": "shareable",
            resctrl.MOUNTS: f"resctrl {resctrl.ROOT} resctrl rw 0 0",
            f"{CHIP}/name": "k10temp",
            f"{CHIP}/temp1_input": 50_000,
            "/sys/block/sda/dev": "8:0",
            BOOT_ID_PATH: f"boot {self.clock.booted}",
        }
        for name, unit in self.units.items():
            if name.endswith(".service"):
                keys = {"AllowedCPUs": unit.cpus, "CPUAffinity": unit.affinity}
                lines = (f"{key}={value}" for key, value in keys.items() if value)
                files[f"/etc/systemd/system/{name}"] = "\n".join(["[Service]", *lines])
        files = fresh.files | kept | {path: f"{text}\n" for path, text in files.items()}
        self._load(replace(fresh, files=files, units=self.units, gpus=cards))

    def _note_containers(self):
        if self.docker_is_up:
            self.containers = {each.name: each for each in self.machine.recording().containers}

    def _change_card(self, **fields):
        cards = self.machine.gpus.cards
        cards[0] = replace(cards[0], **fields)

    def _load(self, recording):
        containers = [*self.containers.values()] if self.docker_is_up else None
        fresh = RecordedMachine(replace(recording, containers=containers))
        vars(self.machine).update(vars(fresh), clock=self.clock)  # a running daemon holds it
        for port, methods in WRITES.items():
            for method in methods:
                self._wrap(port, method)

    def _wrap(self, port, method):
        write = getattr(getattr(self.machine, port), method)

        def watched(*arguments):
            names = {each.id: name for name, each in self.containers.items()}
            words = (names.get(str(each), str(each)) for each in arguments)
            what = f"{port}.{method}({', '.join(words)})"
            if self.broken and self.broken in what:
                if port == "gpus":
                    return dict.fromkeys(arguments[0], "NVML error 999 (Unknown Error)")
                raise Incomplete("Input/output error")
            with self.lock:  # containers are pinned from several threads
                before = self.view()
                answer = write(*arguments)
                self.on_write(what, before, self.view())
            return answer

        setattr(getattr(self.machine, port), method, watched)
