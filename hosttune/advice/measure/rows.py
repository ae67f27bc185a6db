"""A Load as a row of the week's file, and back."""

import json
from collections.abc import Mapping
from typing import Any

from hosttune.advice.measure.model import Load
from hosttune.machine.disk_stacks import Traffic

KIB = 1024
NO_LANE = ""  # as a lane's name, since a key cannot be NULL


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(max(0.0, seconds) * 1000)


def seconds(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000


def of_tenant(load: Load) -> dict[str, object]:
    read, written = (None if load.disks is None else size // KIB for size in load.traffic)
    return {
        "memory_waited": milliseconds(load.memory_waited),
        "disk_waited": milliseconds(load.disk_waited),
        "memory": load.memory and load.memory // KIB,
        "read": read,
        "written": written,
        "kills": load.kills,
    }


def of_lane(load: Load) -> dict[str, object]:
    disks = {name: [size // KIB for size in each] for name, each in (load.disks or {}).items()}
    return of_tenant(load) | {
        "ceiling_hits": load.ceiling_hits,
        "ceiling_ooms": load.ceiling_ooms,
        "ceiling": load.ceiling // KIB,
        "disks": json.dumps(disks, separators=(",", ":")) if disks else None,
    }


def to_load(row: Mapping[str, Any]) -> Load:
    """Only a lane's row says on which disks."""
    sizes = {"": (row["read"], row["written"])} if row["read"] or row["written"] else {}
    sizes = json.loads(row["disks"]) if row.get("disks") else sizes
    disks = {name: Traffic(read * KIB, written * KIB) for name, (read, written) in sizes.items()}
    return Load(
        memory_waited=seconds(row["memory_waited"]),
        disk_waited=seconds(row["disk_waited"]),
        memory=row["memory"] and row["memory"] * KIB,
        kills=row["kills"],
        ceiling_hits=row.get("ceiling_hits", 0),
        ceiling_ooms=row.get("ceiling_ooms", 0),
        ceiling=row.get("ceiling", 0) * KIB,
        disks=None if row["read"] is None else disks,
    )
