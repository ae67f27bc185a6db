"""Asks the host what has become of each write."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hosttune.change import AnyChange, Outcome, Result
from hosttune.errors import Incomplete, NoAnswer
from hosttune.ledger import Key
from hosttune.settings.base import AnySetting

HELD_SETTLE_SECONDS = 0.5  # for targets that something else held last time
POLL_SECONDS = 0.01


def read_back(
    setting: AnySetting, changes: Sequence[AnyChange], errors: Mapping[Key, Incomplete]
) -> list[Outcome]:
    """Reads until every write shows, or until the setting's time for that is up."""
    clock, seconds = setting.machine.clock, setting.settle_seconds
    if all(change.entry.held for change in changes):
        seconds = min(seconds, HELD_SETTLE_SECONDS)
    deadline, pause = clock.monotonic() + seconds, POLL_SECONDS
    outcomes: dict[Key, Outcome] = {}
    while changes:
        is_last = clock.monotonic() >= deadline
        setting.before_reading(changes)
        outcomes |= {c.key: _outcome(setting, c, errors.get(c.key)) for c in changes}
        is_off = (Result.FAILED, Result.HELD)
        changes = [c for c in changes if outcomes[c.key].result in is_off and c.key not in errors]
        if is_last or not changes:
            break
        clock.sleep(min(pause, max(0, deadline - clock.monotonic())))
        pause *= 1.5  # against a rival in a tight loop, the whole wait is in vain
    return [*outcomes.values()]


def _outcome(setting: AnySetting, change: AnyChange, error: Incomplete | None) -> Outcome:
    try:
        after = setting.read(change)
    except Incomplete as unreadable:
        return _failed(change, unreadable if setting.is_served else error or unreadable)
    if after is None:
        return Outcome(change, Result.GONE)
    mismatch = setting.mismatch(change, after)
    holder = setting.held_by(after, change.goal.value) if mismatch else ""
    if error or (mismatch and not holder):
        return setting.conclude(_failed(change, error or Incomplete(mismatch)), after)
    outcome = Outcome(
        replace(change, entry=replace(change.entry, held=bool(holder))),
        Result.HELD if holder else Result.DONE,
        setting.settled(after, change.goal),
        "" if change.entry.held else holder,
    )
    return setting.conclude(outcome, after)


def _failed(change: AnyChange, error: Incomplete) -> Outcome:
    return Outcome(change, Result.FAILED, detail=str(error), is_late=isinstance(error, NoAnswer))
