"""The changes and acts in the journal, who is behind each, and the boots between them."""

import pwd
from collections.abc import Collection, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from hosttune.change import DRIFT
from hosttune.engine.journal_fields import ACT, CHANGE, FIELDS, Event, field, from_fields
from hosttune.ledger import Actor
from hosttune.machine.live.journalctl import Journalctl

# Anyone can send an entry with hosttune's fields. Only journald sets those that begin with _.
_FROM_ROOT = ("_UID=0", "_TRANSPORT=journal")
_JOURNAL_STARTED = "f77379a8490b408bbe5f6940505a777b"  # which every boot logs
_BOOTING_SECONDS = 600  # journald starts later than this only when it is restarted


@dataclass(frozen=True)
class LoggedEvent:
    time: float
    event: Event

    @property
    def by(self) -> Actor:
        """Whoever healed a drift did not cause it, so an unknown writer stays unknown."""
        return self.event.writer if self.event.cause == DRIFT else self.event.runner


class Boot(NamedTuple):
    time: float
    id: str

    @property
    def text(self) -> str:
        return "the host booted"


class Filters(NamedTuple):
    """Where one is empty, any will do."""

    since: str | None = None
    until: str | None = None
    lanes: Collection[str] = ()
    causes: Collection[str] = ()
    kinds: Collection[str] = ()
    tenants: Collection[str] = ()  # globs
    keeps_the_rest: bool = False  # `causes` leave the acts, boots and kills in


def read_events(journal: Journalctl, filters: Filters) -> Generator[LoggedEvent | Boot, None, None]:
    """The oldest first, one at a time."""
    boot, names = None, [*FIELDS, "MESSAGE_ID"]
    with closing(
        journal.entries(_matches(filters), names, filters.since, filters.until)
    ) as entries:
        for fields in entries:
            time, earlier = int(fields["__REALTIME_TIMESTAMP"]) / 1e6, boot
            boot = fields.get("_BOOT_ID", "")
            if fields.get("MESSAGE_ID") == _JOURNAL_STARTED:
                uptime = int(fields["__MONOTONIC_TIMESTAMP"]) / 1e6
                if boot != earlier and (earlier or uptime < _BOOTING_SECONDS):
                    yield Boot(time - uptime, boot)
            elif _is_about(fields, filters):
                event = from_fields(fields)
                runner, writer = _with_name(event.runner), _with_name(event.writer)
                yield LoggedEvent(time, replace(event, runner=runner, writer=writer))


def _matches(filters: Filters) -> list[str]:
    def any_of(name: str, values: Collection[str]) -> list[str]:
        return [f"{field(name)}={value}" for value in values]

    causes = any_of("cause", filters.causes)
    changes = [f"MESSAGE_ID={CHANGE}", *_FROM_ROOT]
    changes += [*any_of("lane", filters.lanes), *any_of("kind", filters.kinds)]
    acts = [f"MESSAGE_ID={ACT}", *_FROM_ROOT]  # A pause or a revert concerns every lane.
    if causes and not filters.keeps_the_rest:
        return [*changes, *causes, "+", *acts, *causes]
    kills = [*changes, *any_of("setting", ["kill"]), "+"] if causes else []
    boots = [f"MESSAGE_ID={_JOURNAL_STARTED}", "_TRANSPORT=driver"]
    return [*changes, *causes, "+", *kills, *acts, "+", *boots]


def _is_about(fields: Mapping[str, str], filters: Filters) -> bool:
    if fields.get("MESSAGE_ID") == ACT:
        return not (filters.tenants or filters.kinds)
    if not filters.tenants:
        return True
    # The shield names a stranger by its cgroup.
    name = fields.get(field("target"), "").rpartition("/")[2]
    names = (name, name.removesuffix(".service"))
    return any(
        each == glob or fnmatchcase(each, glob) for each in names for glob in filters.tenants
    )


def _with_name(actor: Actor) -> Actor:
    return replace(actor, user=_name_of(actor.user)) if actor.user.isdecimal() else actor


@cache  # A name may have to come over the network.
def _name_of(uid: str) -> str:
    try:
        return pwd.getpwuid(int(uid)).pw_name
    except (KeyError, OverflowError, ValueError):
        return uid
