import signal

import click
from sdnotify import SystemdNotifier

from hosttune.cli.options import config_option, open_machine
from hosttune.cli.output import log
from hosttune.daemon.loop import Daemon, Signal
from hosttune.machine.live.hotplug import watch_cpus
from hosttune.machine.live.week_writer import WeekWriter
from hosttune.usage import Usage


@click.command("daemon")
@config_option
def command(config_path: str) -> None:
    """Heal as containers start or change, every 30 seconds, and on SIGHUP.

    Stopping it undoes nothing.
    """
    machine = open_machine(None)
    with machine.state.lock():
        pass  # without root, fail now and not in every pass
    daemon = Daemon(machine, config_path, log, SystemdNotifier().notify)
    signal.signal(signal.SIGHUP, lambda *_: daemon.inbox.put(Signal.RELOAD))
    signal.signal(signal.SIGTERM, lambda *_: daemon.inbox.put(Signal.STOP))
    watch_cpus(lambda: daemon.inbox.put(Signal.RESYNC))
    with Usage.beside(daemon, WeekWriter()):
        daemon.run()
