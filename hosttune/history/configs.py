"""The kept configs: finding one, and how each differs from the one before."""

import difflib
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from hosttune.errors import Incomplete, Refused, quoted
from hosttune.machine.live.configs import Kept, LiveConfigs

NAMES = ("current", "previous")  # of the latest two
SHORTEST_HASH = 4
# The time that difflib takes can grow with the square of the lines.
MOST_COMPARED_LINES = 2000

_SEE_THE_LIST = "`hosttune history --configs` lists those that are kept"


class Listed(NamedTuple):
    kept: Kept
    name: str
    diff: Sequence[str] = ()  # from the config before it, in unified form
    note: str = ""  # why there is no diff
    damage: str = ""


def find(configs: Sequence[Kept], typed: str) -> Kept:
    wanted = typed.strip().lower()
    if not configs:
        raise Refused("no config is kept yet", "the first pass that applies one keeps it")
    if wanted in NAMES:
        if kept := dict(zip(NAMES, configs, strict=False)).get(wanted):
            return kept
        raise Refused("only one config has been applied", "`--config current` prints it")
    if len(wanted) < SHORTEST_HASH or wanted.strip("0123456789abcdef"):
        fix = f"give previous, current, or at least {SHORTEST_HASH} characters of a hash"
        raise Refused(f"{quoted(typed)} does not name a kept config", fix)
    found = [kept for kept in configs if kept.digest.startswith(wanted)]
    if len(found) != 1:
        count = len(found) or "no"
        raise Refused(f"{count} kept configs have a hash like {quoted(typed)}", _SEE_THE_LIST)
    return found[0]


def listing(store: LiveConfigs) -> Iterator[Listed]:
    """The latest first."""
    configs = store.list()
    for number, kept in enumerate(configs):
        item = Listed(kept, NAMES[number] if number < len(NAMES) else "")
        try:
            source = store.read(kept)
        except Incomplete as error:
            yield item._replace(note="this copy is damaged", damage=str(error))
            continue
        if kept is configs[-1]:
            yield item._replace(note="the oldest that is kept")
            continue
        try:
            yield _compared(item, store.read(configs[number + 1]), source)
        except Incomplete:  # its own row reports it
            yield item._replace(note="the copy before it is damaged")


def text_of(source: bytes) -> str:
    """YAML allows the same encodings as JSON does."""
    return source.decode(json.detect_encoding(source), "replace")


def _compared(item: Listed, before: bytes, after: bytes) -> Listed:
    old, new = text_of(before).splitlines(), text_of(after).splitlines()
    if old == new:
        return item._replace(note="only the line ends or the encoding differ")
    if max(len(old), len(new)) > MOST_COMPARED_LINES:
        return item._replace(note="too long to compare here: print both, and use diff")
    # The first two lines would name the files.
    return item._replace(diff=[*islice(difflib.unified_diff(old, new, lineterm=""), 2, None)])
