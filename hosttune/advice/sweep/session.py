"""A whole sweep: validate, take the host, run the steps from the lowest up, give it back."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from hosttune import __version__
from hosttune.advice.sweep import analysis
from hosttune.advice.sweep.heat import HeatGuard, slows_from
from hosttune.advice.sweep.load import STRESS, Load
from hosttune.advice.sweep.model import Run, Step, Sweep
from hosttune.advice.sweep.swept_host import SweptHost
from hosttune.advice.sweep.targets import Setting, Target
from hosttune.advice.sweep.trial import Trial
from hosttune.errors import HosttuneError, Incomplete, Level, Refused, quoted
from hosttune.machine.instruments import GpuWatch, Instruments, Temperature
from hosttune.machine.live.process import become, find_user
from hosttune.machine.ports import Machine
from hosttune.machine.sensors import host_names
from hosttune.machine.sysfs import read_topology
from hosttune.topology import NVIDIA

UNFINISHED = "it was still running when this was saved"


class Progress(Protocol):
    """Reports to whoever runs the sweep. None of these may raise, or the step stays in force."""

    def log(self, level: Level, line: str) -> None: ...

    def echo(self, output: bytes) -> None: ...

    def run_finished(self, sweep: Sweep) -> None:
        """Called after each run, with all that is finished."""

    def reason_to_stop(self) -> str | None: ...

    def cleaning_up(self) -> None:
        """From here on, nothing should interrupt."""


class Session:
    """Making one validates everything, and writes nothing."""

    def __init__(
        self,
        machine: Machine,
        instruments: Instruments,
        progress: Progress,
        config_path: str,
        target: Target,
        settings: Sequence[Setting],
        load: Load,
        user: str | None,
        max_celsius: float | None,
    ) -> None:
        self.machine, self.instruments, self.progress = machine, instruments, progress
        self.target, self.load = target, load
        self.settings = sorted(settings, key=target.rank)  # the coolest first
        self.account = None if user is None else find_user(user)
        if not load.command and not instruments.can_run(STRESS):
            raise Refused(f"{STRESS} is not installed", "install it, or give a command after --")
        if load.command and not instruments.can_run(load.command[0]):
            what = f"{quoted(load.command[0])} is not a program that can be run"
            raise Refused(what, "give its full path (sudo resets PATH), and each argument apart")
        self.host = SweptHost(machine, config_path, target, progress.log)
        self.host.validate(self.settings)
        self.heat = HeatGuard(max_celsius, progress.log)
        self.topology = read_topology(machine.files)
        self.failures: list[str] = []  # on the way back
        self.sweep = Sweep(
            kind=target.kind,
            target=target.name,
            command=load.command,
            metric=load.metric.pattern if load.metric else None,
            started=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(machine.clock.now())),
            config_hash=self.host.config.digest,
            machine={},
            key=settings[0].key,
            stopped=UNFINISHED,
        )

    def run(self) -> None:
        """Raises only before the first write, or for a crash; `sweep` holds what is finished."""
        instruments = self.instruments
        with instruments.keeping_off([*self.target.cpus]), instruments.watch_gpus() as gpus:
            trial = self._trial(gpus)
            temperatures, _ = trial.check_heat()
            self.sweep = replace(self.sweep, machine=self._describe_machine(gpus, temperatures))
            self._warn(self.target.warnings(self.settings))
            self.host.take()
            try:
                stopped = self._run_steps(trial)
                self.sweep = replace(self.sweep, stopped=stopped)
            finally:
                self.progress.cleaning_up()
                self.failures = self.host.give_back()

    def _run_steps(self, trial: Trial) -> str | None:
        """Returns why it stopped early."""
        for number, setting in enumerate(self.settings, 1):
            done, runs = self.sweep.steps, list[Run]()
            try:
                self._raise_if_stopped()
                self.progress.log(Level.INFO, self._heading(number, setting))
                limit = self.host.set(setting)
                for _ in range(self.load.repeat):
                    runs.append(trial.run())
                    step = Step(setting.text, limit, tuple(runs))
                    self.sweep = replace(self.sweep, steps=(*done, step))
                    self.progress.run_finished(self.sweep)
                self._warn(analysis.warnings(self.sweep, self.sweep.steps[-1]))
            except HosttuneError as error:
                # Ctrl-C also kills a pass's helpers, and that is no failure of theirs.
                return f"step {setting.text}: {self.progress.reason_to_stop() or error}"
        return None

    def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.progress.log(Level.WARNING, f"warning: {warning}")

    def _heading(self, number: int, setting: Setting) -> str:
        heading, load = f"step {number} of {len(self.settings)}: {setting.text}", self.load
        if load.command:
            return heading
        return f"{heading}; {STRESS} warms up for {load.warm_up} s, then counts for {load.window} s"

    def _raise_if_stopped(self) -> None:
        if reason := self.progress.reason_to_stop():
            raise Incomplete(reason)
        self.host.require_undisturbed()

    def _trial(self, gpus: GpuWatch) -> Trial:
        return Trial(
            machine=self.machine,
            instruments=self.instruments,
            gpus=gpus,
            topology=self.topology,
            target=self.target,
            load=self.load,
            heat=self.heat,
            prepare=self._prepare,
            echo=self.progress.echo,
            raise_if_stopped=self._raise_if_stopped,
        )

    def _prepare(self) -> None:
        self.target.enter(self.progress.log)
        if self.account:
            become(self.account)

    def _describe_machine(
        self, gpus: GpuWatch, temperatures: Sequence[Temperature]
    ) -> dict[str, Any]:
        topology, (host, kernel, processor) = self.topology, host_names(self.machine.files)
        return {
            "host": host or None,
            "kernel": kernel or None,
            "processor": processor or None,
            "sockets": len({core.socket for core in topology.cores}),
            "cores": len(topology.cores),
            "cpus": str(topology.online),
            "cpufreq_driver": next((policy.driver for policy in topology.policies), None),
            "peak_khz": max((p.peak for p in topology.policies if p.true_peak), default=None),
            "slows_from_celsius": slows_from(temperatures),
            "gpus": [card.name or None for card in gpus.sample()],
            "swept_cpus": str(self.target.cpus) or None,
            "swept_gpus": [c.number if c.vendor == NVIDIA else c.pci for c in self.target.cards],
            "hosttune": __version__,
        }
