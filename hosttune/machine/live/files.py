"""The kernel's files and hosttune's own, on disk."""

import fcntl
import os
import signal
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import get_ident

from hosttune.errors import Incomplete, KernelRefusal, NeedsRoot
from hosttune.ledger import LARGEST_BYTES
from hosttune.machine.ports import RUN_FOLDER
from hosttune.records import parse_json

LOCK_PATH = f"{RUN_FOLDER}/lock"
LOCK_WAIT_SECONDS = 45

_CHUNK_BYTES = 1 << 16
_ACL, _SELINUX_LABEL = "system.posix_acl_access", "security.selinux"


class LiveFiles:
    def __init__(self, root: str = "") -> None:
        self.root = root

    def read(self, path: str) -> str | None:
        # Without a file object, which costs more than reading most of these files.
        try:
            descriptor = os.open(self.root + path, os.O_RDONLY)
            try:
                data = b"".join(iter(lambda: os.read(descriptor, _CHUNK_BYTES), b""))
            finally:
                os.close(descriptor)
        except OSError:
            return None
        return data.decode(errors="replace")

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
        self._holder: int | None = None

    @property
    def locked(self) -> bool:
        return self._holder is not None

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
        """The thread that holds it may take it again."""
        if self._holder == get_ident():
            yield
            return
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
            self._holder = get_ident()
            yield
        finally:
            if self._holder == get_ident():  # not so for a thread that waited in vain
                self._holder = None
            os.close(descriptor)


def read_json(path: str, largest_bytes: int) -> object:
    """Raises OSError or ValueError."""
    with open(path, "rb") as file:
        return parse_json(file.read(largest_bytes + 1), largest_bytes)


def replace_file(path: str, data: bytes, mode: int | None = 0o644) -> None:
    """Readers see the old bytes or the new, and no other file in the folder is touched.

    A mode of None keeps the old file's owner, mode, ACL and SELinux label.
    """
    descriptor, draft = tempfile.mkstemp(prefix=".hosttune-", dir=os.path.dirname(path))
    _fill_and_rename(descriptor, draft, path, data, mode)


def _copy_access(path: str, descriptor: int) -> None:
    status = os.stat(path)
    os.fchown(descriptor, status.st_uid, status.st_gid)
    # An ACL that the folder hands down to new files could let more users in.
    with suppress(OSError):
        os.removexattr(descriptor, _ACL)
    names: list[str] = []
    with suppress(OSError):  # not every filesystem has attributes
        names = os.listxattr(path)
    for name in (_ACL, _SELINUX_LABEL):
        if name in names:
            os.setxattr(descriptor, name, os.getxattr(path, name))
    os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


def _fill_and_rename(descriptor: int, draft: str, path: str, data: bytes, mode: int | None) -> None:
    try:
        with open(descriptor, "wb") as file:
            if mode is None:
                _copy_access(path, descriptor)
            else:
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
