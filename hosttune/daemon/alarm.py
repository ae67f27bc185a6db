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
        heats = [(s.profile.heat.device, s.reading) for s in moment.states if s.profile.heat]
        # Each question to a hung card would leave a process behind, so only passes ask it.
        self.devices = {device for device, seen in heats if device == CPU or not seen.trouble}
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        clock = self.moment.machine.clock
        # By the monotonic clock, or setting the time back would leave the heat unwatched.
        polls = {device: clock.monotonic() + POLL_SECONDS[device] for device in self.devices}
        while polls or self.switch_at:
            waits = [at - clock.monotonic() for at in polls.values()]
            waits += [self.switch_at - clock.now()] if self.switch_at else []
            if self._stopped.wait(max(0, min(waits)) + _LATE_SECONDS):
                return
            due = [device for device, at in polls.items() if at <= clock.monotonic()]
            is_time = self.switch_at and clock.now() >= self.switch_at
            if is_time or any(map(self._has_turned, due)):
                self.on_switch()
                return
            polls |= {device: clock.monotonic() + POLL_SECONDS[device] for device in due}

    def _has_turned(self, device: str) -> bool:
        machine = self.moment.machine
        reading, now = read_heat(machine, device), machine.clock.now()
        for each in self.moment.states:
            profile, memory, before = each.profile, each.memory, each.reading
            if profile.heat and profile.heat.device == device:
                since = hot_since(profile.heat, memory.hot_since, reading, now)
                if since != memory.hot_since or bool(reading.trouble) != bool(before.trouble):
                    return True
        return False
