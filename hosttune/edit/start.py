"""What the copy starts from: the config, `init`'s draft, a kept config or a file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from hosttune.advice.history.configs import NAMES, SHOWN_HASH, find, is_hash
from hosttune.advice.init import first_config
from hosttune.config.load import digest_of, read_config
from hosttune.edit.original import Original
from hosttune.errors import Refused, quoted
from hosttune.machine.live.configs import LiveConfigs
from hosttune.machine.ports import Machine


@dataclass(frozen=True)
class Start:
    data: bytes
    path: str = ""  # a file that holds the same bytes
    notes: Sequence[str] = ()
    is_from_pipe: bool = False  # so it cannot be read again


def from_config(machine: Machine, original: Original) -> Start:
    if original.data is not None:
        return Start(original.data, original.path)
    note = f"there is no {original.path} yet, so this starts from the draft of `hosttune init`"
    return Start(first_config(machine).text.encode(), notes=[note])


def from_option(typed: str, original: Original, kept: LiveConfigs | None) -> Start:
    """A recording has no `kept`. A file outranks a hash, and `./previous` names a file."""
    word = typed.strip().lower()
    if word not in NAMES and (os.path.lexists(typed) or not is_hash(word)):
        return _from_file(typed)
    if kept is None:
        raise Refused("a recording keeps no earlier configs", "give --from a file")
    configs, notes = kept.list(), []
    in_file = None if original.data is None else digest_of(original.data)
    if word == "previous" and configs and in_file not in [each.digest for each in configs[:2]]:
        # The config from before this file is the last that worked. `previous` would be one too far.
        word = "current"
        state = "is gone" if in_file is None else "has an edit that was not applied"
        notes = [f"{original.path} {state}, so this goes back to the config that was applied last"]
    chosen = find(configs, word)
    notes.append(f"taking the kept config {chosen.digest[:SHOWN_HASH]}")
    return Start(kept.read(chosen), chosen.path, notes)


def would_lose(original: Original, start: Start, kept: LiveConfigs | None) -> bool:
    """Whether saving would replace text that is neither in the copy nor among the kept configs."""
    if not original.data or original.data == start.data or kept is None:
        return False
    return digest_of(original.data) not in [each.digest for each in kept.list()]


def _from_file(path: str) -> Start:
    try:
        data = read_config(path)
    except Refused as error:
        what = f"--from {quoted(path)}: {error.problems[0].what}"
        raise Refused(what, "give previous, a kept config's hash, or a config file") from None
    return Start(data, path) if os.path.isfile(path) else Start(data, is_from_pipe=True)
