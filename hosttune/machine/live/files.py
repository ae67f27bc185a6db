"""The kernel's files and hosttune's own, on disk."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from hosttune.errors import Incomplete, KernelRefusal, NeedsRoot
from hosttune.ledger import LARGEST_BYTES
from hosttune.machine.ports import RUN_FOLDER
from hosttune.records import parse_json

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
            what = f"writing {os.path.basename(path)}: {error.strerror}"
            raise KernelRefusal(what, error.errno) from None


class LiveState:
    def __init__(self, root: str = "") -> None:
        self.root = root
        self.locked = False

    def read(self, path: str) -> bytes | None:
        try:
            with open(self.root + path, "rb") as file:
                return file.read(LARGEST_BYTES + 1)  # enough to tell that it is too large
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise Incomplete(f"{path} cannot be read: {error.strerror}") from None

    def write(self, path: str, data: bytes, mode: int = 0o644) -> None:
        with _naming(path):
            make_folder(os.path.dirname(self.root + path))
            # A fixed name, so that a pass that is killed here leaves no heap of drafts.
            draft = f"{self.root}{path}.new"
            with suppress(FileNotFoundError):
                os.unlink(draft)
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            _fill_and_rename(descriptor, draft, self.root + path, data, mode)

    def remove(self, path: str) -> None:
        if os.path.lexists(self.root + path):  # a read-only disk refuses even what is not there
            with _naming(path), suppress(FileNotFoundError):
                os.unlink(self.root + path)

    @contextmanager
    def lock(self) -> Iterator[None]:
        try:
            make_folder(self.root + RUN_FOLDER)
            # Root only: anyone who can open a file can hold a flock on it.
            descriptor = os.open(self.root + LOCK_PATH, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            what = f"the lock {LOCK_PATH} cannot be taken: {error.strerror}"
            if isinstance(error, PermissionError):
                raise NeedsRoot(what, "changing the host needs root") from None
            raise Incomplete(what, f"make {RUN_FOLDER} writable, with room for a file") from None
        try:
            _wait_for_lock(descriptor)
            self.locked = True
            yield
        finally:
            self.locked = False
            os.close(descriptor)


def read_json(path: str, largest_bytes: int) -> object:
    """Raises OSError or ValueError."""
    with open(path, "rb") as file:
        return parse_json(file.read(largest_bytes + 1), largest_bytes)


def replace_file(path: str, data: bytes, mode: int = 0o644) -> None:
    """Readers see the old bytes or the new, and no other file in the folder is touched."""
    import tempfile

    descriptor, draft = tempfile.mkstemp(prefix=".hosttune-", dir=os.path.dirname(path))
    _fill_and_rename(descriptor, draft, path, data, mode)


def _fill_and_rename(descriptor: int, draft: str, path: str, data: bytes, mode: int) -> None:
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def make_folder(folder: str) -> None:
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
