"""A setting that is undone again and again is a fight: said once, and healed at a set rate."""

from dataclasses import dataclass, replace

from hosttune.change import DRIFT, AnyChange
from hosttune.errors import listed
from hosttune.ledger import Actor, Entry, Key, Ledger

FIGHT_HEALS = 5
CALM_SECONDS = 600  # without drift for this long, a fight is over
COOLDOWN_SECONDS = 30
MOST_PROMPT_HEALS = 100  # in one fight, against a rival that takes its time


@dataclass(frozen=True)
class Fight:
    """Over one setting in one lane, against one rival."""

    kind: str
    setting: str
    lane: str
    by: Actor | None
    targets: list[str]
    undone: int

    @property
    def subject(self) -> str:
        return f"{self.setting} of {listed(self.targets, 3)}"

    def __str__(self) -> str:
        lane = f" (lane {self.lane})" if self.lane else ""
        return f"{self.subject}{lane} was undone {self.undone} times, and {last_by(self.by)}"


def under_way(ledger: Ledger, now: float) -> list[Fight]:
    """The longest come first."""
    groups: dict[tuple[str, str, str, Actor | None], list[Key]] = {}
    for key, entry in ledger.entries.items():
        if is_fought(entry, now):
            alike = (key.kind, key.setting, entry.lane, ledger.rivals.get(key))
            groups.setdefault(alike, []).append(key)
    fights = (
        Fight(*alike, [key.target for key in keys], max(ledger.entries[k].undone for k in keys))
        for alike, keys in groups.items()
    )
    return sorted(fights, key=lambda fight: -fight.undone)


def rival_pids(ledger: Ledger, now: float) -> dict[tuple[str, str, str, str], int]:
    """By kind, lane, command and unit. Each kind and lane has one at most, to bound the series."""
    longest = {
        (fight.kind, fight.lane): fight.by
        for fight in reversed(under_way(ledger, now))
        if fight.by and fight.by.command
    }
    return {(*where, by.command, by.unit): by.pid for where, by in longest.items()}


def last_by(rival: Actor | None) -> str:
    return f"its last known writer is {rival}" if rival else "its writer is unknown"


def note_rival(ledger: Ledger, change: AnyChange) -> None:
    """Within a fight, a heal that names nobody does not erase a name."""
    before = ledger.rivals.pop(change.key, None)
    known = [by for by in (change.by, before if change.entry.undone > 1 else None) if by]
    if known:
        ledger.rivals[change.key] = next((by for by in known if by.command), known[0])


def counted(change: AnyChange, now: float) -> Entry:
    """The change's entry after one more heal."""
    entry = change.entry
    if not change.contested:
        return replace(entry, undone=0, undone_at=0.0)
    recent = entry.undone if _within(CALM_SECONDS, entry, now) else 0
    return replace(entry, undone=recent + 1, undone_at=now)


def is_fought(entry: Entry, now: float) -> bool:
    return entry.undone >= FIGHT_HEALS and _within(CALM_SECONDS, entry, now)


def was_just_fought(entry: Entry, now: float) -> bool:
    return is_fought(entry, now) and _within(COOLDOWN_SECONDS, entry, now)


def must_cool_down(
    change: AnyChange, before: Entry | None, now: float, is_slow_rival: bool
) -> bool:
    """A recreated container is always healed: making it costs more than pinning it."""
    return (
        change.cause == DRIFT
        and before is not None
        and before.identity == change.entry.identity
        and was_just_fought(before, now)
        and not (is_slow_rival and before.undone < MOST_PROMPT_HEALS)
    )


def _within(seconds: int, entry: Entry, now: float) -> bool:
    """A heal that lies in the future shows only that the clock was set back."""
    return abs(now - entry.undone_at) < seconds
