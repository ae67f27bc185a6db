"""The kernel applies a request for a cap or a floor later, from a work queue, with no bound."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from hosttune.change import Change
from hosttune.ledger import Key
from hosttune.machine.ports import Clock

SETTLE_SECONDS = 3.0
HELD_SETTLE_SECONDS = 0.5
POLL_SECONDS = 0.01

Reading = TypeVar("Reading")


def settled_readings(
    clock: Clock,
    changes: Sequence[Change],
    read: Callable[[Change], Reading | None],
    is_off: Callable[[Change, Reading], bool],
) -> dict[Key, Reading | None]:
    """Reads until no value is off any more, or until the time is up."""
    readings: dict[Key, Reading | None] = {}
    all_held = all(change.entry.noted for change in changes)
    deadline = clock.monotonic() + (HELD_SETTLE_SECONDS if all_held else SETTLE_SECONDS)
    pause = POLL_SECONDS
    while changes:
        is_last = clock.monotonic() >= deadline
        readings |= {change.key: read(change) for change in changes}
        changes = [c for c in changes if (r := readings[c.key]) is not None and is_off(c, r)]
        if is_last or not changes:
            break
        clock.sleep(min(pause, max(0, deadline - clock.monotonic())))
        pause *= 1.5  # against a rival in a tight loop, the whole wait is in vain
    return readings
