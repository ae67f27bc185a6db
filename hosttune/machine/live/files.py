"""The kernel's files and hosttune's own, on disk."""

import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from hosttune.errors import Incomplete
from hosttune.machine.ports import RUN_FOLDER

LOCK_PATH = f"{RUN_FOLDER}/lock"
LOCK_WAIT_SECONDS = 45


class LiveFiles:
    def __init__(self, root: str = "") -> None:
        self.root = root

    def read(self, path: str) -> str | None:
        try:
            with open(self.root + path, "rb", buffering=0) as file:
                return file.readall().decode(errors="replace")
        except OSError:
            return None

    def list(self, folder: str) -> Sequence[str]:
        try:
            return os.listdir(self.root + folder)
        except OSError:
            return ()

    def write(self, path: str, text: str) -> None:
        try:
            descriptor = os.open(self.root + path, os.O_WRONLY | os.O_TRUNC)
            with open(descriptor, "wb", buffering=0) as file:
                file.write(f"{text}\n".encode())
        except OSError as error:
            # Without the folder, so that CPUs which fail alike share a line.
            raise Incomplete(f"writing {os.path.basename(path)}: {error.strerror}") from None


class LiveState:
    def __init__(self, root: str = "") -> None:
        self.root = root
        self.locked = False

    def read(self, path: str) -> bytes | None:
        try:
            with open(self.root + path, "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise Incomplete(f"{path} cannot be read: {error.strerror}") from None

    def write(self, path: str, data: bytes) -> None:
        with _naming(path):
            _make_folder(os.path.dirname(self.root + path))
            replace_file(self.root + path, data)

    def remove(self, path: str) -> None:
        with _naming(path), suppress(FileNotFoundError):
            os.unlink(self.root + path)

    @contextmanager
    def lock(self) -> Iterator[None]:
        try:
            _make_folder(self.root + RUN_FOLDER)
            # Root only: anyone who can open a file can hold a flock on it.
            descriptor = os.open(self.root + LOCK_PATH, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            what = f"the lock {LOCK_PATH} cannot be taken: {error.strerror}"
            raise Incomplete(what, "changing the host needs root") from None
        try:
            _wait_for_lock(descriptor)
            self.locked = True
            yield
        finally:
            self.locked = False
            os.close(descriptor)


def read_json(path: str, largest_bytes: int) -> object:
    """Raises OSError, ValueError, or RecursionError for deep nesting."""
    with open(path, "rb") as file:
        data = file.read(largest_bytes + 1)
    if len(data) > largest_bytes:
        raise ValueError(f"it is over {largest_bytes >> 20} MiB")
    return json.loads(data)


def replace_file(path: str, data: bytes, mode: int = 0o644) -> None:
    """Readers see the old bytes or the new. Writers must hold a lock: the draft's name is fixed."""
    draft = f"{path}.new"
    with suppress(FileNotFoundError):
        os.unlink(draft)
    try:
        with open(draft, "xb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            os.unlink(draft)
        raise


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o755)  # readers need no root, whatever the umask


def _wait_for_lock(descriptor: int) -> None:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return
    import signal

    def give_up(*_: object) -> None:
        what = f"another pass has held {LOCK_PATH} for {LOCK_WAIT_SECONDS} s"
        raise Incomplete(what, "`lslocks` names its process")

    # Waiting in the kernel, where polling would starve behind a busy daemon.
    previous = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(LOCK_WAIT_SECONDS)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Incomplete(f"{path} cannot be written: {error.strerror}") from None
