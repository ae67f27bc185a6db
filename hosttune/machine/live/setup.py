"""The host's side of installing: unit files, and who can write the program that they run."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

import hosttune
from hosttune.errors import Incomplete
from hosttune.machine.live.files import replace_file

LOCAL_UNITS = "/etc/systemd/system"
PACKAGED_UNITS = ("/usr/lib/systemd/system", "/lib/systemd/system")
PACKAGED_LIBRARIES = "/usr/lib/hosttune/"


def is_packaged() -> bool:
    """Whether this copy is the deb's or the rpm's."""
    return hosttune.__file__.startswith(PACKAGED_LIBRARIES)


def own_command() -> list[str]:
    """How to start this very copy of hosttune."""
    script = os.path.realpath(sys.argv[0])
    if os.path.basename(script) == "hosttune":
        return [script]
    return [sys.executable, "-I", "-m", "hosttune"]


def writable_by_others() -> str | None:
    """A path through which someone other than root could change what this copy runs."""
    package = os.path.dirname(hosttune.__file__)
    folders = {package, *(folder for folder in sys.path if os.path.isdir(folder))}
    starts = {own_command()[0], sys.executable, sys.prefix, *folders}
    paths = (path for start in sorted(starts) for path in path_and_parents(start))
    libraries = [f for f in sorted(folders) if f == package or f.endswith("-packages")]
    contents = (path for folder in libraries for path in _contents(folder))
    return next(filter(open_to_others, paths), None) or next(filter(open_to_others, contents), None)


def path_and_parents(path: str) -> Iterator[str]:
    for spelling in (os.path.abspath(path), os.path.realpath(path)):
        while spelling != "/":
            yield spelling
            spelling = os.path.dirname(spelling)


def open_to_others(path: str) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    by_group = status.st_gid != 0 and status.st_mode & stat.S_IWGRP
    return bool(status.st_uid != 0 or by_group or status.st_mode & stat.S_IWOTH)


def _contents(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        yield from (os.path.join(parent, name) for name in (*folders, *files))


def write_unit(name: str, text: str) -> None:
    try:
        replace_file(f"{LOCAL_UNITS}/{name}", text.encode(errors="surrogateescape"))
    except OSError as error:
        raise Incomplete(f"{LOCAL_UNITS}/{name} cannot be written: {error.strerror}") from None


def remove_unit(name: str) -> None:
    try:
        with suppress(FileNotFoundError):
            os.unlink(f"{LOCAL_UNITS}/{name}")
    except OSError as error:
        raise Incomplete(f"{LOCAL_UNITS}/{name} cannot be removed: {error.strerror}") from None
