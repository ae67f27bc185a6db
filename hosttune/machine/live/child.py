"""A child process whose output is collected within a deadline.

`subprocess` can neither fork without a new program, nor be imported cheaply enough for a pass.
"""

import fcntl
import os
import select
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

# Killed children that have yet to die. One that is stuck in a driver may take days.
_left_behind: set[int] = set()


class Child:
    """Its three standard streams are pipes of its own, so it can hold none of hosttune's open."""

    def __init__(self, start: Callable[[Sequence[int]], int]) -> None:
        """`start` is given the child's ends of the pipes, and returns its process id."""
        for pid in [*_left_behind]:
            _collect_if_dead(pid)
        (stdin, self._stdin), (self._stdout, stdout), (self._stderr, stderr) = (
            _pipe() for _ in range(3)
        )
        self._open = [self._stdin, self._stdout, self._stderr]
        self.pid = 0  # 0 once there is nothing to wait for
        self.status: int | None = None  # stays None if the child misses its deadline
        self.output = self.errors = b""
        try:
            self.pid = start([stdin, stdout, stderr])
        except OSError:
            self.abandon()
            raise
        finally:
            for descriptor in (stdin, stdout, stderr):
                os.close(descriptor)

    def finish(self, seconds: float, message: bytes = b"") -> None:
        """Sends the message, which must fit in a pipe, and waits for the child to end."""
        deadline = time.monotonic() + seconds
        received = {self._stdout: bytearray(), self._stderr: bytearray()}
        try:
            with suppress(BrokenPipeError):
                os.write(self._stdin, message)
            self._open.remove(self._stdin)
            os.close(self._stdin)
            if _read_to_the_end(received, deadline):
                self._wait(deadline)
        finally:
            self.abandon()
        self.output, self.errors = map(bytes, received.values())

    def abandon(self) -> None:
        """Kills the child if it still runs, and does not wait for it to die."""
        if self.pid:
            import signal

            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            _left_behind.add(self.pid)
            self.pid = 0
        while self._open:
            os.close(self._open.pop())

    def _wait(self, deadline: float) -> None:
        """A process closes its pipes as it exits, so it is nearly always gone by now."""
        while self.pid and time.monotonic() < deadline:
            try:
                ended, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # whoever started hosttune left SIGCHLD ignored
                ended, status = self.pid, 0
            if ended:
                self.pid, self.status = 0, os.waitstatus_to_exitcode(status)
            else:
                time.sleep(0.001)


def spawn(command: Sequence[str], environment: Mapping[str, str]) -> Child:
    """Raises OSError if the program cannot be run."""

    def start(streams: Sequence[int]) -> int:
        actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
        return os.posix_spawnp(command[0], [*command], environment, file_actions=actions)

    return Child(start)


def fork(work: Callable[[], None]) -> Child:
    """Only for a process that has no threads: the child would inherit their locks, but not them."""
    return Child(partial(_fork, work))


def _fork(work: Callable[[], None], streams: Sequence[int]) -> int:
    if pid := os.fork():
        return pid
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        work()
        os._exit(0)
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)  # it must never return into its parent's code


def _pipe() -> tuple[int, int]:
    reader, writer = map(_above_the_standard_streams, os.pipe())
    return reader, writer


def _above_the_standard_streams(descriptor: int) -> int:
    """A pipe takes the number of a stream that is closed, and the child would overwrite it."""
    if descriptor > 2:
        return descriptor
    copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    os.close(descriptor)
    return copy


def _read_to_the_end(received: Mapping[int, bytearray], deadline: float) -> bool:
    """False if a pipe is still open at the deadline."""
    waiter, unfinished = select.poll(), len(received)
    for descriptor in received:
        waiter.register(descriptor, select.POLLIN)
    while unfinished and (seconds_left := deadline - time.monotonic()) > 0:
        for descriptor, _ in waiter.poll(seconds_left * 1000):
            if data := os.read(descriptor, 1 << 16):
                received[descriptor].extend(data)
            else:
                waiter.unregister(descriptor)
                unfinished -= 1
    return not unfinished


def _collect_if_dead(pid: int) -> None:
    with suppress(ChildProcessError):
        if not os.waitpid(pid, os.WNOHANG)[0]:
            return
    _left_behind.discard(pid)
