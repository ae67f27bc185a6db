"""A setting that is undone again and again is a fight: said once, and healed at a set rate."""

from hosttune.change import DRIFT, Change
from hosttune.ledger import Entry

FIGHT_HEALS = 5
CALM_SECONDS = 600  # without drift for this long, a fight is over
COOLDOWN_SECONDS = 30


def counted(change: Change, now: float) -> Entry:
    """The change's entry after one more heal."""
    entry = change.entry
    if not change.contested:
        return entry._replace(undone=0, undone_at=0.0)
    recent = entry.undone if _within(CALM_SECONDS, entry, now) else 0
    return entry._replace(undone=recent + 1, undone_at=now)


def is_fought(entry: Entry, now: float) -> bool:
    return entry.undone >= FIGHT_HEALS and _within(CALM_SECONDS, entry, now)


def must_cool_down(change: Change, before: Entry | None, now: float) -> bool:
    """A recreated container is always healed: making it costs more than pinning it."""
    return (
        change.cause == DRIFT
        and before is not None
        and before.identity == change.entry.identity
        and is_fought(before, now)
        and _within(COOLDOWN_SECONDS, before, now)
    )


def _within(seconds: int, entry: Entry, now: float) -> bool:
    """A heal that lies in the future shows only that the clock was set back."""
    return abs(now - entry.undone_at) < seconds
