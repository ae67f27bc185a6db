"""The copy that is edited, checked against the machine and saved.

It lies beside the config, where it outlives a reboot. It has a folder of its own that nobody else
can enter, since an editor may save it, or a backup of it, with any mode.
"""

import glob
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace

from hosttune.advice.history.configs import SHOWN_HASH
from hosttune.config.load import digest_of
from hosttune.edit.original import Original
from hosttune.edit.start import Start
from hosttune.engine.history import record_act
from hosttune.errors import Incomplete, Log, Problem, Refused
from hosttune.machine.live.files import make_folder, replace_file
from hosttune.machine.ports import Machine
from hosttune.passes.preview import preview
from hosttune.passes.report import Report
from hosttune.passes.request import Request

_FOLDER_PREFIX = "hosttune-edit-"


class Copy:
    def __init__(self, config_path: str, start: Start) -> None:
        """An edit that starts from a kept copy goes on in that copy."""
        self.start = start
        earlier = {os.path.realpath(path): path for path in _copies_of(config_path)}
        continued = earlier.pop(os.path.realpath(start.path), None) if start.path else None
        self.path = continued or make_copy(config_path, start.data)
        self.others = [*earlier.values()]
        self._is_only_one = start.is_from_pipe or continued is not None

    def read(self) -> bytes:
        try:
            with open(self.path, "rb") as file:
                return file.read()
        except OSError as error:
            what = f"the copy {self.path} cannot be read: {error.strerror}"
            raise Refused(what, "save it under the name that the editor was given") from None

    @property
    def holds_work(self) -> bool:
        """Whether removing it would lose something."""
        return differs(self.path, None if self._is_only_one else self.start.data)

    @property
    def name(self) -> str:
        """For messages. A copy that holds no work will be gone, so they name what it came from."""
        return self.path if self.holds_work else self.start.path or self.path

    def named(self, problem: Problem) -> Problem:
        place = problem.place and replace(problem.place, file=self.name)
        return Problem(self.named_in(problem.what), self.named_in(problem.fix), place)

    def named_in(self, text: str) -> str:
        return text.replace(self.path, self.name)

    def remove(self) -> None:
        shutil.rmtree(os.path.dirname(self.path), ignore_errors=True)


def make_copy(config_path: str, data: bytes) -> str:
    beside, name = os.path.split(os.path.abspath(config_path))
    folder = None
    try:
        make_folder(beside)
        folder = tempfile.mkdtemp(prefix=_FOLDER_PREFIX, dir=beside)
        replace_file(f"{folder}/{name}", data, mode=0o600)
    except OSError as error:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        raise Incomplete(f"no copy can be made in {beside}: {error.strerror}") from None
    return f"{folder}/{name}"


def differs(path: str, data: bytes | None) -> bool:
    """False for a copy that is gone."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read() != data
    return False


def _copies_of(config_path: str) -> list[str]:
    """Those that earlier edits have kept, and those of edits that are still under way."""
    beside, name = map(glob.escape, os.path.split(os.path.abspath(config_path)))
    return sorted(glob.glob(f"{beside}/{_FOLDER_PREFIX}*/{name}"))


def check_copy(machine: Machine, copy: Copy, data: bytes) -> Report:
    """What a pass would do with `data`, which was read from the copy. It refuses as a pass does."""
    try:
        report, _ = preview(machine, Request(copy.path), foresee=True)
    except Refused as error:
        raise Refused(map(copy.named, error.problems)) from None
    if report.config_hash != digest_of(data):
        fix = "use an editor that waits until the file is closed, such as `code --wait`"
        raise Refused(f"{copy.path} was changed after the editor had ended", fix)
    return report


def save(machine: Machine, original: Original, data: bytes, log: Log) -> None:
    """Replaces the config, and puts that in the history even if no setting changes."""
    original.replace(data)
    text = f"saved {original.path} as config {digest_of(data)[:SHOWN_HASH]}"
    if original.data is not None:
        text += f", in place of {digest_of(original.data)[:SHOWN_HASH]}"
    record_act(machine, log, text)
