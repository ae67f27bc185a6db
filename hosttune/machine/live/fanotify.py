"""Hears of writes to the kernel's files, and of who made them, through fanotify(7).

The group only notifies, so no writer ever waits for it.
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
import termios
import time
from collections.abc import Collection, Iterator
from contextlib import suppress

from hosttune.errors import Incomplete
from hosttune.ledger import Actor
from hosttune.machine.ports import Files, Write
from hosttune.machine.writers import GONE, UNSEEN, UNSURE, identify

# A mark keeps a deleted file in the kernel's memory, and only a flush of all marks lets it go.
FLUSH_SECONDS = 600
MOST_EVENTS = 1000  # in one take, so that a flood cannot keep its caller from ending it

# From linux/fanotify.h.
_CLOEXEC, _NONBLOCK, _REPORT_PIDFD = 0x1, 0x2, 0x80
_ADD, _REMOVE, _FLUSH = 0x1, 0x2, 0x80
_MODIFY = 0x2
_NO_PIDFD = -1
_AT_FDCWD = -100
_EVENT = struct.Struct("=16xii")  # the file's descriptor and the writer's pid
_PIDFD = struct.Struct("=4xi")

_FIXES = {
    errno.EPERM: "give the daemon CAP_SYS_ADMIN and the fanotify calls, as its shipped unit does",
    errno.ENOSYS: "use a kernel with CONFIG_FANOTIFY",
    errno.EMFILE: "raise the sysctl fs.fanotify.max_user_groups",
    errno.ENOSPC: "raise the sysctl fs.fanotify.max_user_marks",
}


class Fanotify:
    def __init__(self, files: Files) -> None:
        self.files = files
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._group = -1
        self._interrupts = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._has_pidfds = True
        self._inodes: dict[str, tuple[int, int]] = {}
        self._paths: dict[tuple[int, int], str] = {}
        self._flushed_at = time.monotonic()

    def watch(self, paths: Collection[str]) -> None:
        try:
            if self._group < 0:
                self._open()
            if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
                self._mark(_FLUSH, "/")
                paths, self._flushed_at = {*paths, *self._inodes}, time.monotonic()
            for path in paths:
                self._add(path)
        except OSError as error:
            fix = _FIXES.get(error.errno or 0, "")
            raise Incomplete(f"fanotify cannot be used: {error.strerror}", fix) from None

    def unwatch(self, paths: Collection[str]) -> None:
        for path in paths:
            if self._forget(path):
                with suppress(OSError):  # the file is gone, or has been made anew
                    self._mark(_REMOVE, path)

    def wait(self, seconds: float | None) -> None:
        poll = select.poll()
        poll.register(self._group, select.POLLIN)
        poll.register(self._interrupts, select.POLLIN)
        poll.poll(None if seconds is None else seconds * 1000)
        with suppress(BlockingIOError):
            os.eventfd_read(self._interrupts)

    def interrupt(self) -> None:
        os.eventfd_write(self._interrupts, 1)

    def take(self) -> list[Write]:
        writes = []
        for descriptor, pid, pidfd in self._events():
            # An overflow of the queue has no file. The next periodic pass heals what it hid.
            path = self._paths.get(_inode(descriptor)) if descriptor >= 0 else None
            if path and pid != os.getpid():
                writes.append(Write(path, self._writer(pid, pidfd)))
        return writes

    def _open(self) -> None:
        flags, opened_as = _CLOEXEC | _NONBLOCK, os.O_RDONLY | os.O_CLOEXEC
        self._group = self._libc.fanotify_init(flags | _REPORT_PIDFD, opened_as)
        if self._group < 0 and ctypes.get_errno() == errno.EINVAL:  # before Linux 5.15
            self._group, self._has_pidfds = self._libc.fanotify_init(flags, opened_as), False
        _check(self._group)

    def _add(self, path: str) -> None:
        self._forget(path)
        # A cgroup that is being removed answers ENODEV.
        try:
            self._mark(_ADD, path)
            inode = _inode(path)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENODEV):
                raise
        else:
            self._inodes[path], self._paths[inode] = inode, path

    def _forget(self, path: str) -> bool:
        inode = self._inodes.pop(path, None)
        if inode and self._paths.get(inode) == path:
            del self._paths[inode]
        return inode is not None

    def _mark(self, action: int, path: str) -> None:
        mask = ctypes.c_uint64(0 if action == _FLUSH else _MODIFY)
        _check(self._libc.fanotify_mark(self._group, action, mask, _AT_FDCWD, os.fsencode(path)))

    def _events(self) -> Iterator[tuple[int, int, int | None]]:
        """One at a time, since the kernel opens two descriptors for each event that is read."""
        size = _EVENT.size + _PIDFD.size if self._has_pidfds else _EVENT.size
        for _ in range(min(MOST_EVENTS, self._queued())):
            try:
                data = os.read(self._group, size)
            except BlockingIOError:
                return
            except OSError:
                continue  # the file has gone since, and the kernel has dropped its event
            descriptor, pid = _EVENT.unpack_from(data)
            pidfd = _PIDFD.unpack_from(data, _EVENT.size)[0] if len(data) > _EVENT.size else None
            try:
                yield descriptor, pid, pidfd
            finally:
                for opened in (descriptor, pidfd):
                    if opened is not None and opened >= 0:
                        os.close(opened)

    def _queued(self) -> int:
        """A tight loop refills the queue as fast as it is read, so a take ends at this count."""
        if self._group < 0:
            return 0
        (size,) = struct.unpack("i", fcntl.ioctl(self._group, termios.FIONREAD, bytes(4)))
        return int(size // _EVENT.size)

    def _writer(self, pid: int, pidfd: int | None) -> Actor:
        """A pid can pass to another process. The pidfd shows that it had not, up to the reading."""
        if not pid:
            return Actor(note=UNSEEN)
        if pidfd is None or pidfd < _NO_PIDFD:
            return Actor(pid=pid, note=UNSURE)
        if pidfd != _NO_PIDFD:
            writer = identify(self.files, pid)
            if f"\nPid:\t{pid}\n" in (self.files.read(f"/proc/self/fdinfo/{pidfd}") or ""):
                return writer
        return Actor(pid=pid, note=GONE)


def _inode(file: str | int) -> tuple[int, int]:
    """A writer in a container or a sandbox knows the same file by another path."""
    status = os.stat(file)
    return status.st_dev, status.st_ino


def _check(result: int) -> None:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
