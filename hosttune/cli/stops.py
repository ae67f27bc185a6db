"""Signals as a request to stop, which long commands honour at a moment of their own choosing."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class StopSignals:
    def __init__(self) -> None:
        self.received: signal.Signals | None = None

    @property
    def exit_code(self) -> int | None:
        """As a shell reports it: 130 after Ctrl-C."""
        return 128 + self.received if self.received else None

    def reason(self) -> str | None:
        return f"interrupted by {self.received.name}" if self.received else None

    @contextmanager
    def listening(self) -> Iterator[None]:
        def remember(number: int, _: object) -> None:
            self.received = self.received or signal.Signals(number)

        before = {number: signal.getsignal(number) for number in (*_STOPS, signal.SIGTSTP)}
        for number in _STOPS:
            if number != signal.SIGHUP or before[number] != signal.SIG_IGN:  # as under nohup
                signal.signal(number, remember)
        # Suspended, it would miss a counter's wrap, or leave a load with no eye on the temperature.
        signal.signal(signal.SIGTSTP, signal.SIG_IGN)
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def ignore(self) -> None:
        """For the rest of `listening`. Children inherit this, so that Ctrl-C spares them too."""
        for number in _STOPS:
            signal.signal(number, signal.SIG_IGN)
