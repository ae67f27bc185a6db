"""The configs that were applied, each in a file of its own, byte for byte.

A file's name says all that is known of it, so there is no index that could be damaged.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass

from hosttune.config.load import digest_of
from hosttune.errors import Incomplete, NeedsRoot
from hosttune.machine.live.files import LiveState, make_folder
from hosttune.machine.ports import STATE_FOLDER

FOLDER = f"{STATE_FOLDER}/configs"
MOST_KEPT = 20

_NAME = re.compile(r"([0-9]{6,15})-([0-9]{1,11})-([0-9a-f]{64})\.yaml(\.new)?")


@dataclass(frozen=True, order=True)
class Kept:
    number: int  # gives the order, since the clock may be set back
    time: int  # when it took over from the one before
    digest: str

    @property
    def path(self) -> str:
        return f"{FOLDER}/{self.number:06}-{self.time}-{self.digest}.yaml"


class LiveConfigs:
    """Only root can read them: a config may be made private after its copies were made."""

    def __init__(self, root: str = "") -> None:
        self.root, self.state = root, LiveState(root)

    def list(self) -> list[Kept]:
        """The latest first, and each config once."""
        latest: dict[str, Kept] = {}
        names = (name for name in self._names() if not name[4])
        for kept in sorted((Kept(int(n[1]), int(n[2]), n[3]) for n in names), reverse=True):
            latest.setdefault(kept.digest, kept)
        return [*latest.values()][:MOST_KEPT]

    def read(self, kept: Kept) -> bytes:
        source = self.state.read(kept.path) or b""
        if digest_of(source) != kept.digest:
            raise Incomplete(f"{kept.path} is no longer the config that was applied")
        return source

    def keep(self, source: bytes, now: float) -> None:
        earlier = self.list()
        new = Kept(earlier[0].number + 1 if earlier else 1, max(0, int(now)), digest_of(source))
        if earlier and earlier[0].digest == new.digest:
            new = earlier[0]
        try:
            make_folder(self.root + STATE_FOLDER)
            os.makedirs(self.root + FOLDER, 0o700, exist_ok=True)
        except OSError as error:
            raise Incomplete(f"{FOLDER} cannot be made: {error.strerror}") from None
        self.state.write(new.path, source, mode=0o600)
        staying = {kept.path for kept in self.list()}
        for path in {f"{FOLDER}/{name[0]}" for name in self._names()} - staying:
            with suppress(Incomplete):  # the next config tries again
                self.state.remove(path)

    def _names(self) -> tuple[re.Match[str], ...]:
        """With the drafts that a killed pass has left."""
        try:
            return tuple(filter(None, map(_NAME.fullmatch, os.listdir(self.root + FOLDER))))
        except FileNotFoundError:
            return ()
        except PermissionError:
            raise NeedsRoot("only root can read the kept configs", "run this with sudo") from None
        except OSError as error:
            raise Incomplete(f"{FOLDER} cannot be read: {error.strerror}") from None
