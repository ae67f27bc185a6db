"""Tells the daemon when a profile switches. It sleeps up to a time, and polls only for heat."""

import threading
from collections.abc import Callable

from hosttune.config.when import CPU, GPU
from hosttune.profiles.heat import hot_since, read_heat
from hosttune.profiles.moment import Moment

# Asking a GPU's driver takes a process of its own.
POLL_SECONDS = {CPU: 2.0, GPU: 5.0}
_LATE_SECONDS = 0.05  # so that the pass finds the new minute begun


class Alarm:
    """Watches from one pass to the next, and calls back at most once, from a thread of its own."""

    def __init__(self, moment: Moment, on_switch: Callable[[], None]) -> None:
        self.moment, self.on_switch = moment, on_switch
        self.switch_at = moment.next_switch
        self.devices = {s.profile.heat.device for s in moment.standings if s.profile.heat}
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        clock = self.moment.machine.clock
        polls = {device: clock.now() + POLL_SECONDS[device] for device in self.devices}
        while times := [*polls.values(), *filter(None, [self.switch_at])]:
            if self._stopped.wait(max(0, min(times) - clock.now()) + _LATE_SECONDS):
                return
            now = clock.now()
            due = [device for device, at in polls.items() if at <= now]
            if (self.switch_at and now >= self.switch_at) or any(map(self._has_turned, due)):
                self.on_switch()
                return
            polls |= {device: now + POLL_SECONDS[device] for device in due}

    def _has_turned(self, device: str) -> bool:
        machine = self.moment.machine
        reading, now = read_heat(machine, device), machine.clock.now()
        for profile, memory, before in self.moment.standings:
            if profile.heat and profile.heat.device == device:
                since = hot_since(profile.heat, memory.hot_since, reading, now)
                if since != memory.hot_since or bool(reading.trouble) != bool(before.trouble):
                    return True
        return False
