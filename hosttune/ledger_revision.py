"""Brings a ledger of release 0.1.0 up to date.

There, `identity` and `noted` meant something else for each setting. The file's version is still 1,
because a daemon of that release may read it until the upgrade restarts it.
"""

from typing import Any

REVISION = 2

_HELD_SETTINGS = ("max_frequency", "min_frequency", "irq_affinity")
_LANE_FIGURES = {
    "max_frequency": ("frequency", "lane_max_frequency_hertz", 1000),
    "memory_max": ("memory", "lane_memory_max_bytes", 1),
    "exclusive": ("shield", "lane_exclusive", 1),
}


def revise(document: dict[str, Any]) -> None:
    """What is damaged is left for the parser to report."""
    if "revision" in document:
        return
    for name, entry in _rows(document, "entries"):
        kind, _, rest = name.partition("/")
        setting = rest.partition("/")[0]
        if setting == "cpu_quota":  # the largest `--cpus`, which nothing needs any more
            del document["entries"][name]
        else:
            _revise_entry(kind, setting, entry)
    figures: dict[str, Any] = {}
    for name, lane in _rows(document, "lanes"):
        lane["keys"] = [key for key in _LANE_FIGURES if isinstance(lane.get(key), int)]
        for key in lane["keys"]:
            kind, metric, scale = _LANE_FIGURES[key]
            figures.setdefault(kind, {}).setdefault(metric, {})[name] = lane.pop(key) * scale
    document["figures"] = figures


def _revise_entry(kind: str, setting: str, entry: dict[str, Any]) -> None:
    if setting in _HELD_SETTINGS:
        entry["held"] = entry.pop("noted", False)
    if not isinstance(identity := entry.get("identity", ""), str):
        return
    if setting == "max_frequency":
        entry |= {"identity": "", "warned": identity}
    elif setting == "power_limit":
        entry |= {"identity": "", "is_trial": identity == "sweep"}
    elif setting.startswith("banned_"):
        pid, _, time = identity.partition(" ")
        entry |= {
            "identity": pid,
            "written_at": float(time) if time.isascii() and time.isdigit() else 0,
        }
    elif kind == "cache":  # the ceiling stood before the digest
        texts = {key: entry.get(key) for key in ("wanted", "settled")}
        entry |= {k: text.rpartition(" ")[2] for k, text in texts.items() if isinstance(text, str)}


def _rows(document: dict[str, Any], name: str) -> list[tuple[str, dict[str, Any]]]:
    table = document.get(name)
    rows = table.items() if isinstance(table, dict) else ()
    return [(key, row) for key, row in rows if isinstance(row, dict)]
