"""The kept configs: finding one, and how each differs from the one before."""

import difflib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from hosttune.errors import Incomplete, Refused, quoted
from hosttune.machine.live.configs import Kept, LiveConfigs

NAMES = ("current", "previous")  # of the latest two
SHORTEST_HASH, SHOWN_HASH = 4, 12
# The time that difflib takes can grow with the square of the lines.
MOST_COMPARED_LINES = 2000

_SEE_THE_LIST = "`hosttune history --configs` lists those that are kept"


@dataclass(frozen=True)
class ConfigChange:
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
        raise Refused("only one config has been applied", "it is named `current`")
    if not is_hash(wanted):
        fix = f"give previous, current, or at least {SHORTEST_HASH} characters of a hash"
        raise Refused(f"{quoted(typed)} does not name a kept config", fix)
    found = [kept for kept in configs if kept.digest.startswith(wanted)]
    if len(found) != 1:
        count = len(found) or "no"
        raise Refused(f"{count} kept configs have a hash like {quoted(typed)}", _SEE_THE_LIST)
    return found[0]


def is_hash(word: str) -> bool:
    return len(word) >= SHORTEST_HASH and not word.strip("0123456789abcdef")


def listing(store: LiveConfigs) -> Iterator[ConfigChange]:
    """The latest first."""
    configs = store.list()
    for number, kept in enumerate(configs):
        item = ConfigChange(kept, NAMES[number] if number < len(NAMES) else "")
        try:
            source = store.read(kept)
        except Incomplete as error:
            yield replace(item, note="this copy is damaged", damage=str(error))
            continue
        if kept is configs[-1]:
            yield replace(item, note="the oldest that is kept")
            continue
        try:
            diff, note = difference(store.read(configs[number + 1]), source)
            yield replace(item, diff=diff, note=note)
        except Incomplete:  # its own row reports it
            yield replace(item, note="the copy before it is damaged")


def text_of(source: bytes) -> str:
    """YAML allows the same encodings as JSON does."""
    return source.decode(json.detect_encoding(source), "replace")


def difference(before: bytes, after: bytes) -> tuple[list[str], str]:
    """The lines of a unified diff, or else why there are none."""
    old, new = text_of(before).splitlines(), text_of(after).splitlines()
    if old == new:
        return [], "only the line ends or the encoding differ"
    if max(len(old), len(new)) > MOST_COMPARED_LINES:
        return [], "too long to compare here: print both, and use diff"
    # The first two lines would name the files.
    return [*islice(difflib.unified_diff(old, new, lineterm=""), 2, None)], ""
