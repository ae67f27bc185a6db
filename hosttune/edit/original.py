"""The config as it was when the edit began, and its replacement."""

import os
import stat
from dataclasses import dataclass

from hosttune.errors import Incomplete, NeedsRoot, Refused
from hosttune.machine.live.files import make_folder, replace_file


@dataclass(frozen=True)
class Original:
    path: str  # as it was named
    target: str  # behind any links. This file is replaced, so that the links stay
    data: bytes | None  # None while there is no config

    def require_unchanged(self) -> None:
        if read_original(self.path) != self:
            what = f"{self.path} was changed by someone else meanwhile, so it is left as it is"
            raise Refused(what, "edit it again, to see how your text differs from theirs")

    def replace(self, data: bytes) -> None:
        try:
            make_folder(os.path.dirname(self.target))
            replace_file(self.target, data, mode=0o644 if self.data is None else None)
        except OSError as error:
            raise Incomplete(f"{self.path} cannot be replaced: {error.strerror}") from None


def read_original(path: str) -> Original:
    """Also raises if this user could not replace it, which is best known before any typing."""
    target, data = os.path.realpath(path), None
    try:
        status = os.stat(target)
        if not stat.S_ISREG(status.st_mode):
            raise Refused(f"{path} is not a regular file", "name the config with -c")
        if not _may_own(status):
            raise NeedsRoot(f"{path} belongs to another user or group", "run this with sudo")
        with open(target, "rb") as file:
            data = file.read()
    except FileNotFoundError:
        if path.endswith("/") or not path:
            raise Refused(f"'{path}' is not a file's name", "name the config with -c") from None
    except PermissionError:
        raise NeedsRoot(f"{path} cannot be read: Permission denied", "run this with sudo") from None
    except OSError as error:
        what = f"{path} cannot be read: {error.strerror}"
        raise Refused(what, "name the config with -c") from None
    _require_writable(os.path.dirname(target))
    return Original(path, target, data)


def _may_own(status: os.stat_result) -> bool:
    """Only root can give a new file to another user, or to a group that it is not in."""
    user, groups = os.geteuid(), {os.getegid(), *os.getgroups()}
    return user == 0 or (status.st_uid == user and status.st_gid in groups)


def _require_writable(folder: str) -> None:
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not os.access(folder, os.W_OK):
        fix = "run this with sudo" if os.geteuid() else "mount its disk for writing"
        raise Incomplete(f"{folder} cannot be written", fix)
