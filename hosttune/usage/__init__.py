"""The daemon's samples of usage, for the metrics and for the week that it remembers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from hosttune.config.load import load_config
from hosttune.daemon.loop import Daemon
from hosttune.errors import Refused
from hosttune.kinds import GPUS
from hosttune.machine.live.week_writer import WeekWriter
from hosttune.passes.report import Report
from hosttune.usage.period import Period
from hosttune.usage.sampler import Sampler
from hosttune.usage.week import Week
from hosttune.usage.week_rows import sample_of


class Usage:
    """Has a sampler for as long as the config wants either."""

    def __init__(self, daemon: Daemon, writer: WeekWriter) -> None:
        self.machine, self.log, self.config_path = daemon.machine, daemon.log, daemon.config_path
        self.week = Week(writer, self.machine.clock, self.log)
        self.sampler: Sampler | None = None
        self.series: Any = None
        self.remembers = self.names_cards = False

    @classmethod
    @contextmanager
    def beside(cls, daemon: Daemon, writer: WeekWriter) -> Iterator[None]:
        usage = cls(daemon, writer)
        daemon.after_pass, daemon.after_period = usage.follow, usage.sample
        try:
            yield
            usage.remember_the_rest()
        finally:
            usage.stop()

    def follow(self, report: Report) -> None:
        if report.pauses:  # such a pass may not have read the config
            with suppress(Refused):
                self.remembers = load_config(self.config_path).remember_usage
        elif report.context:
            self.remembers = not report.context.ledger.header.forgets_usage
        if not (context := report.context):
            return
        header = context.ledger.header
        if report.inputs:
            self.names_cards = GPUS in report.inputs.config.kinds
        if header.metrics and not self.series:
            # It needs prometheus_client, which a daemon without metrics should not carry.
            self.series = import_module("hosttune.usage.series").Series(self.machine, self.log)
        elif self.series and not header.metrics:
            self.series.stop(leaves_stamp=False)
            self.series = None
        if self.series or self.remembers:
            self.sampler = self.sampler or Sampler(self.machine, context)
            # Each look at the cards opens their driver, which only a config can ask for.
            self.sampler.follow(context, report, with_cards=header.metrics or self.names_cards)
        elif self.sampler:
            self.sampler.stop()
            self.sampler = None

    def sample(self) -> None:
        if period := self.sampler and self.sampler.sample():
            self._remember(period)
            if self.series:
                self.series.add(period)

    def remember_the_rest(self) -> None:
        """The seconds since the last period, so that a restart leaves the least gap."""
        if period := self.sampler and self.sampler.sample():
            self._remember(period)

    def _remember(self, period: Period) -> None:
        if self.remembers and period.load.seconds:
            self.week.add(sample_of(period, self.machine.files))

    def stop(self) -> None:
        if self.sampler:
            self.sampler.stop()
        if self.series:
            self.series.stop(leaves_stamp=True)
        self.week.close()
