"""The changes and acts in the journal, and who is behind each."""

import pwd
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache

from hosttune.change import DRIFT
from hosttune.engine.journal_fields import ACT, CHANGE, FIELDS, Event, field, from_fields
from hosttune.ledger import Actor
from hosttune.machine.live.journalctl import Journalctl

# Anyone can send an entry with hosttune's fields. Only journald sets those that begin with _.
_FROM_ROOT = ("_UID=0", "_TRANSPORT=journal")


@dataclass(frozen=True)
class LoggedEvent:
    time: float
    event: Event

    @property
    def by(self) -> Actor:
        """Whoever healed a drift did not cause it, so an unknown writer stays unknown."""
        return self.event.writer if self.event.cause == DRIFT else self.event.runner


def read_events(
    journal: Journalctl, since: str | None, lanes: Collection[str], causes: Collection[str]
) -> Iterator[LoggedEvent]:
    """The oldest first, one at a time. With no lane or no cause, any will do."""
    shared = [*_FROM_ROOT, *(f"{field('cause')}={cause}" for cause in causes)]
    changes = [f"MESSAGE_ID={CHANGE}", *shared, *(f"{field('lane')}={lane}" for lane in lanes)]
    acts = [f"MESSAGE_ID={ACT}", *shared]  # a pause or a revert concerns every lane
    for fields in journal.entries([*changes, "+", *acts], FIELDS, since):
        event = from_fields(fields)
        event = replace(event, runner=_with_name(event.runner), writer=_with_name(event.writer))
        yield LoggedEvent(int(fields["__REALTIME_TIMESTAMP"]) / 1e6, event)


def _with_name(actor: Actor) -> Actor:
    return replace(actor, user=_name_of(actor.user)) if actor.user.isdecimal() else actor


@cache  # A name may have to come over the network.
def _name_of(uid: str) -> str:
    try:
        return pwd.getpwuid(int(uid)).pw_name
    except (KeyError, OverflowError, ValueError):
        return uid
