"""Changes to the kernel's resctrl filesystem."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hosttune.errors import KernelRefusal, NoAnswer
from hosttune.machine.live.files import LiveFiles
from hosttune.machine.resctrl import ROOT

LOCK_WAIT_SECONDS = 5
_RETRY_SECONDS = 0.02


class LiveResctrl:
    def __init__(self, folder: str = ROOT) -> None:
        self.folder = folder

    @contextmanager
    def lock(self) -> Iterator[None]:
        with _naming(f"opening {self.folder}"):
            descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with _naming(f"locking {self.folder}"):
                self._wait_for_lock(descriptor)
            yield
        finally:
            os.close(descriptor)

    def _wait_for_lock(self, descriptor: int) -> None:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    what = f"another program has held {self.folder} for {LOCK_WAIT_SECONDS} s"
                    raise NoAnswer(what, "`lslocks` names its process") from None
                time.sleep(_RETRY_SECONDS)

    def make_group(self, name: str) -> None:
        with _naming("making the group"):
            os.mkdir(f"{self.folder}/{name}")
            os.chmod(f"{self.folder}/{name}", 0o755)  # readers need no root, whatever the umask

    def remove_group(self, name: str) -> None:
        with _naming("removing the group"):
            os.rmdir(f"{self.folder}/{name}")

    def write(self, group: str, file: str, text: str) -> None:
        LiveFiles(self.folder).write(f"/{group}/{file}", text)


@contextmanager
def _naming(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KernelRefusal(f"{action}: {error.strerror}", error.errno) from None
