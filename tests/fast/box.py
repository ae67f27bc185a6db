"""A recorded machine and its config, driven through the command line."""

import json
import re
import textwrap
import time
from dataclasses import replace
from pathlib import Path

from click.testing import CliRunner

from hosttune.cli.main import cli as group
from hosttune.cpuset import CpuSet
from hosttune.data.workstation import container, workstation
from hosttune.machine import cgroups
from hosttune.machine.live.docker import Docker
from hosttune.machine.ports import BOOT_ID_PATH, LEDGER_PATH, Unit
from hosttune.machine.recorded import RecordedMachine
from hosttune.machine.recorded.format import load_recording
from hosttune.machine.sysfs import CPU, CPUFREQ

FAST = Path(__file__).parent
ROOT = FAST.parents[1]
CAPTURES = ROOT.parent / "shared" / "machines"
CAPTURE_NAMES = [
    "arm-dgx-gb10",
    "epyc-9354-acpi",
    "epyc-9555-amd-pstate",
    "intel-hybrid-4p8e",
    "vm-no-cpufreq",
    "xeon-2s-cpuless-nodes",
    "xeon-2s-offline-cpu0",
]
SHIPPED = (ROOT / "etc/hosttune/hosttune.yaml").read_text()
# Most tests are about something other than the shield.
REFERENCE = re.sub(r" *exclusive:.*\n", "", SHIPPED)
PEAK = 5_756_452


def cli(*words, **options):
    return CliRunner().invoke(group, [str(word) for word in words], **options)


class Box:
    def __init__(self, folder, recording=None, config=REFERENCE):
        self.config_path, self.path = folder / "hosttune.yaml", folder / "box.json"
        self.config_path.write_text(config)
        is_file = isinstance(recording, Path)
        self.path.write_bytes(
            recording.read_bytes() if is_file else (recording or workstation()).dump()
        )

    def config(self, text):
        """`version: 1` is put in front."""
        self.config_path.write_text("version: 1\n" + textwrap.dedent(text))

    def edit(self, old, new):
        text = self.config_path.read_text()
        assert old in text
        self.config_path.write_text(text.replace(old, new))

    def run(self, *words, code=0):
        result = cli(*words, "-c", self.config_path, "--machine", self.path)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.exit_code == code, result.stdout + result.stderr
        return result

    def apply(self, *words, code=0):
        """The log lines."""
        return self.run("apply", *words, code=code).stderr.splitlines()

    def json(self, *words, code=0):
        return json.loads(self.run(*words, "--format", "json", code=code).stdout)

    def get(self, *words):
        return self.run("get", *words).stdout.removesuffix("\n")

    # Changing the machine behind hosttune's back.

    def recording(self):
        return load_recording(str(self.path))

    def machine(self):
        """What is done to it under its lock, or before `save`, reaches the file."""
        return RecordedMachine(self.recording(), self.save)

    def machine_with_live_engine(self):
        """Its containers are those of the server that DOCKER_HOST names."""
        self.replace(containers=[])
        machine = self.machine()
        machine.containers = Docker(machine.files, machine.units)
        machine.containers.by_id = {}  # so that the recording can still be saved
        return machine

    def save(self, recording):
        self.path.write_bytes(recording.dump())

    def replace(self, **sections):
        self.save(replace(self.recording(), **sections))

    def put(self, files):
        """A text of None removes the file."""
        merged = self.recording().files | files
        self.replace(files={path: f"{text}" for path, text in merged.items() if text is not None})

    def set_policies(self, cpus, file, value):
        self.put({f"{CPUFREQ}/policy{cpu}/{file}": value for cpu in CpuSet.parse(cpus)})

    def set_online(self, cpus):
        self.put({f"{CPU}/online": cpus})

    def start(self, name, image="busybox", labels=None, cpus="", age=None, **fields):
        """Creates a container, in place of any that has the name."""
        if age is not None:
            fields["created"] = time.time() - age
        old = {item.name: item for item in self.recording().containers}
        new = replace(container(name, image, labels), cpus=CpuSet.parse_or_empty(cpus), **fields)
        if name in old:
            new = replace(new, id=container(old[name].id, "").id)
        self.replace(containers=[*(old | {name: new}).values()])

    def remove(self, name):
        self.replace(containers=[c for c in self.recording().containers if c.name != name])

    def update(self, name, cpus):
        """As `docker update` does."""
        machine = self.machine()
        machine.containers.pin(self.container(name).id, "cpus", CpuSet.parse(cpus))
        self.save(machine.recording())

    def pin_unit(self, name, cpus):
        machine = self.machine()
        machine.units.pin(name, "cpus", CpuSet.parse_or_empty(cpus))
        self.save(machine.recording())

    def add_unit(self, name, fields):
        self.replace(units=self.recording().units | {name: Unit(**fields)})

    def mask(self, name):
        """It runs on, in the cgroup that it has."""
        recording = self.recording()
        masked = replace(recording.units[name], load_state="masked")
        self.save(replace(recording, units=recording.units | {name: masked}))

    def remove_unit(self, name):
        self.replace(units={n: unit for n, unit in self.recording().units.items() if n != name})

    def add_cgroup(self, path, cpus=""):
        """One that has processes, and that systemd does not know."""
        files = {"cpuset.cpus": cpus, "cpuset.mems": "", "cgroup.events": "populated 1"}
        self.put({f"{cgroups.ROOT}{path}/{name}": f"{text}\n" for name, text in files.items()})

    def start_vm(self, name, pid):
        scope = f"/machine.slice/machine-qemu\\x2d{pid}\\x2dvm.scope"
        self.add_cgroup(scope)
        emulator = f"0::{scope}/libvirt/emulator\n"
        self.put({f"/run/libvirt/qemu/{name}.pid": pid, f"/proc/{pid}/cgroup": emulator})
        return scope

    def stop_docker(self):
        """Its containers run on, as with live-restore."""
        recording = self.recording()
        self._away = recording.containers
        self.save(replace(recording, files=recording.with_cgroups(), containers=None))

    def start_docker(self):
        self.replace(containers=self._away)

    def new_boot(self):
        self.put({BOOT_ID_PATH: "another boot"})

    # Reading it back.

    def policies(self, file="scaling_max_freq"):
        """Value -> the policies that have it."""
        groups = {}
        for path, text in self.recording().files.items():
            if path.startswith(f"{CPUFREQ}/policy") and path.endswith(f"/{file}"):
                value = text.strip()
                number = int(path.split("/")[-2].removeprefix("policy"))
                groups.setdefault(int(value) if value.isdigit() else value, []).append(number)
        return {value: str(CpuSet(numbers)) for value, numbers in groups.items()}

    def container(self, name):
        machine = self.machine()
        return machine.containers.inspect(
            next(c.id for c in machine.containers.list() if c.name == name)
        )

    def runs_on(self, name, setting="cpus"):
        """The effective cpuset of a container, a unit, or a cgroup that is given by its path."""
        if name.startswith("/"):
            cgroup = name
        elif name.endswith(".slice"):
            cgroup = cgroups.slice_cgroup(name)
        else:
            is_unit = name.endswith((".service", ".scope"))
            cgroup = (self.unit(name) if is_unit else self.container(name)).cgroup
        return str(cgroups.effective(self.machine().files, cgroup, setting))

    def unit(self, name):
        return self.machine().units.show([name])[name]

    def gpus(self):
        return [(card.power_limit // 1000, card.persistence) for card in self.recording().gpus]

    def ledger(self):
        return json.loads(self.recording().files[LEDGER_PATH])

    def settings(self):
        """Everything in the recording but hosttune's own state."""
        recording = self.recording()
        files = {path: text for path, text in recording.files.items() if "/hosttune/" not in path}
        return replace(recording, files=files)
