"""Writes that the daemon saw undo a setting, and the file that tells other commands of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from hosttune.change import DRIFT, AnyChange, Plan
from hosttune.errors import Incomplete
from hosttune.ledger import LARGEST_BYTES, Actor, Key
from hosttune.machine.ports import RUN_FOLDER, Machine
from hosttune.records import dump_document, expect, from_json, parse_document, to_json

VERSION = 1
WRITERS_PATH = f"{RUN_FOLDER}/writers.json"


@dataclass(frozen=True)
class OutsideWrite:
    by: Actor
    path: str
    text: str  # what the write left in that file
    time: float


@dataclass(frozen=True)
class OutsideWrites:
    outside_writes: Mapping[Key, OutsideWrite] = field(default_factory=dict)
    fault: str = ""  # why the daemon hears of no writes


def name_writers(
    machine: Machine,
    plans: Sequence[Plan],
    heard: Callable[[], Mapping[Key, OutsideWrite]] | None = None,
) -> None:
    """Adds to each drift who caused it, where the daemon saw that. A quiet pass reads nothing."""
    if not any(change.cause == DRIFT for plan in plans for change in plan.changes):
        return
    seen = heard() if heard else load(machine).outside_writes
    for plan in plans:
        plan.changes = [
            replace(change, by=seen[change.key].by)
            if change.key in seen and _explains(machine, seen[change.key], change)
            else change
            for change in plan.changes
        ]


def _explains(machine: Machine, outside_write: OutsideWrite, change: AnyChange) -> bool:
    """Not if the setting has been healed since, or has changed again unseen."""
    return (
        change.cause == DRIFT
        and outside_write.time > change.entry.undone_at
        and machine.files.read(outside_write.path) == outside_write.text
    )


def dump(seen: OutsideWrites) -> bytes:
    rows = [
        {**vars(outside_write), "key": key, "by": to_json(outside_write.by)}
        for key, outside_write in seen.outside_writes.items()
    ]
    return dump_document(VERSION, {"fault": seen.fault, "sightings": rows})


def load(machine: Machine) -> OutsideWrites:
    """A file that cannot be read names nobody, which is no reason to fail a pass."""
    try:
        document = parse_document(machine.state.read(WRITERS_PATH) or b"", VERSION, LARGEST_BYTES)
        rows = expect(document.get("sightings"), list, "it")
        return OutsideWrites(dict(map(_row, rows)), expect(document.get("fault"), str, "it"))
    except (Incomplete, ValueError):
        return OutsideWrites()


def _row(data: object) -> tuple[Key, OutsideWrite]:
    row = expect(data, dict, "it")
    names: Sequence[object] = expect(row.get("key"), list, "it")
    kind, setting, target = (expect(name, str, "it") for name in names)
    path, text = (expect(row.get(name), str, "it") for name in ("path", "text"))
    by, time = from_json(Actor, row.get("by")), expect(row.get("time"), float, "it")
    if not path.isprintable():
        raise ValueError("it is not a path")
    return Key(kind, setting, target), OutsideWrite(by, path, text, time)
