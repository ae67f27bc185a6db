"""Writes that the daemon saw undo a setting, and the file that tells other commands of them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hosttune.change import DRIFT, Change, Plan
from hosttune.errors import Incomplete
from hosttune.ledger import LARGEST_BYTES, Actor, Key
from hosttune.machine.ports import RUN_FOLDER, Machine
from hosttune.records import expect, from_json, parse_json, to_json

VERSION = 1
SIGHTINGS_PATH = f"{RUN_FOLDER}/writers.json"


class Sighting(NamedTuple):
    by: Actor
    path: str
    text: str  # what the write left in that file
    time: float


class Seen(NamedTuple):
    sightings: Mapping[Key, Sighting] = {}
    fault: str = ""  # why the daemon hears of no writes


def name_writers(machine: Machine, plans: Iterable[Plan], seen: Mapping[Key, Sighting]) -> None:
    for plan in plans:
        plan.changes = [
            change._replace(by=seen[change.key].by)
            if change.key in seen and _explains(machine, seen[change.key], change)
            else change
            for change in plan.changes
        ]


def _explains(machine: Machine, sighting: Sighting, change: Change) -> bool:
    """Not if the setting has been healed since, or has changed again unseen."""
    return (
        change.cause == DRIFT
        and sighting.time > change.entry.undone_at
        and machine.files.read(sighting.path) == sighting.text
    )


def dump(seen: Seen) -> bytes:
    rows = [
        {**sighting._asdict(), "key": key, "by": to_json(sighting.by)}
        for key, sighting in seen.sightings.items()
    ]
    return json.dumps({"version": VERSION, "fault": seen.fault, "sightings": rows}).encode()


def load(machine: Machine) -> Seen:
    """A file that cannot be read names nobody, which is no reason to fail a pass."""
    try:
        data = machine.state.read(SIGHTINGS_PATH)
        document = expect(parse_json(data or b"{}", LARGEST_BYTES), dict, "it")
        if document.get("version") != VERSION:
            return Seen()
        rows = expect(document.get("sightings"), list, "it")
        return Seen(dict(map(_row, rows)), expect(document.get("fault"), str, "it"))
    except (Incomplete, ValueError):
        return Seen()


def _row(data: object) -> tuple[Key, Sighting]:
    row = expect(data, dict, "it")
    names: Sequence[object] = expect(row.get("key"), list, "it")
    kind, setting, target = (expect(name, str, "it") for name in names)
    path, text = (expect(row.get(name), str, "it") for name in ("path", "text"))
    by, time = from_json(Actor, row.get("by")), expect(row.get("time"), float, "it")
    if not path.isprintable():
        raise ValueError("it is not a path")
    return Key(kind, setting, target), Sighting(by, path, text, time)
