"""The daemon's metrics of usage."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from hosttune.daemon.loop import Daemon
from hosttune.passes.report import Report


class Usage:
    """Has a sampler for as long as the config asks for metrics."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.sampler: Any = None

    @classmethod
    @contextmanager
    def beside(cls, daemon: Daemon) -> Iterator[None]:
        usage = cls(daemon)
        daemon.after_pass, daemon.after_period = usage.follow, usage.sample
        try:
            yield
        finally:
            if usage.sampler:
                usage.sampler.stop(leaves_stamp=True)

    def follow(self, report: Report) -> None:
        context = report.context
        if context and context.ledger.header.metrics:
            if not self.sampler:
                # It needs prometheus_client, which a daemon without metrics should not carry.
                sampler = import_module("hosttune.usage.sampler")
                self.sampler = sampler.Sampler(self.daemon.machine, self.daemon.log, context)
            self.sampler.follow(context, report.kinds, report.tenants)
        elif context and self.sampler:
            self.sampler.stop(leaves_stamp=False)
            self.sampler = None

    def sample(self) -> None:
        if self.sampler:
            self.sampler.sample()
