"""The busy workstation with its daemon, and a check of every write."""

from contextlib import ExitStack
from unittest.mock import patch

from hosttune.cpuset import CpuSet
from hosttune.daemon.loop import Signal
from hosttune.daemon.simulation import Simulation
from hosttune.data.busy_workstation import BusyWorkstation
from hosttune.machine import cgroups
from tests.fast.box import PEAK, cli

PROD, CI = CpuSet.parse("0-3,16-19"), CpuSet.parse("4-15,20-31")
LENDABLE, CAP = CpuSet.parse("1-3,17-19"), 4_500_000
BUILDER = "buildx_buildkit_ci0"
CONFIG = """\
version: 1
metrics: true
lanes:
  prod:
    cores: 0-3
    exclusive: true
    lend: {to: ci}
    containers: [sglang, prod-api-1]
  ci:
    cores: rest
    max_frequency: 4.5 GHz
    containers: ["buildx_*"]
"""
COMMANDS = ("apply", "check", "doctor", "get", "pause", "profile", "resume", "revert", "status")


class Host(BusyWorkstation):
    def __init__(self, box, config=CONFIG):
        super().__init__(box.recording())
        self.config_path, self.log, self.uncapped = box.config_path, [], []
        self.config_path.write_text(config)
        self.simulation = Simulation(self, str(self.config_path), lambda _, x: self.log.append(x))
        self.daemon = self.simulation.daemon
        self.log.clear()
        write = self.files.write

        def checked(path, text):
            write(path, text)
            borrowed = (
                (self.runs_on(BUILDER) - CI) if self.runs_on(BUILDER) <= CI | LENDABLE else ()
            )
            self.uncapped += ((path, cpu) for cpu in borrowed if self.cap(cpu) == PEAK)

        self.files.write = checked

    def wait(self, seconds, **threads):
        self.threads |= {{"ci": BUILDER, "prod": "sglang"}[name]: n for name, n in threads.items()}
        self.simulation.run(seconds)
        return self.lent

    def lend(self):
        assert self.wait(12, ci=48, prod=0) == LENDABLE, self.log
        return self

    def stop_daemon(self):
        """As SIGTERM does."""
        self.daemon.lending.start()
        self.daemon.inbox.put(Signal.STOP)
        self.daemon.run()

    def edit(self, old, new):
        text = self.config_path.read_text()
        assert old in text
        self.config_path.write_text(text.replace(old, new))

    def run(self, *words, code=0):
        with ExitStack() as stack:
            for name in (*COMMANDS, "recall"):
                stack.enter_context(patch(f"hosttune.cli.{name}.open_machine", lambda _: self))
            stack.enter_context(patch("hosttune.machine.live.LiveMachine", None))
            recording = () if words[0] == "recall" else ("--machine", "no such file")
            result = cli(*words, "-c", self.config_path, *recording)
        assert result.exit_code == code, result.output
        return result

    def runs_on(self, name):
        return cgroups.effective(self.files, self.cgroup(name), "cpus")

    @property
    def lent(self):
        return self.runs_on(BUILDER) - CI

    @property
    def capped(self):
        return CpuSet(cpu for cpu in self.topology.online if self.cap(cpu) < PEAK)
