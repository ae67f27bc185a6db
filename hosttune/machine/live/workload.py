"""A command under a supervisor, which times it and leaves none of its processes behind.

The supervisor is a process of its own, and acts when a pipe from hosttune closes. So the load
ends even if hosttune, which watches the temperature, is killed.
"""

import ctypes
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NoReturn

import psutil

from hosttune.errors import HosttuneError, Incomplete
from hosttune.machine.instruments import Ending
from hosttune.machine.live.child import Replies
from hosttune.machine.live.process import replace_with

READY_SECONDS = 60
GRACE_SECONDS = 5  # between SIGTERM and SIGKILL, and then for SIGKILL to work
KEPT_BYTES = 4 << 20

_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


class _Ends(NamedTuple):
    """One side's ends of the four pipes."""

    go: int
    lifeline: int
    replies: int
    output: int


class Supervised:
    def __init__(self, ends: _Ends, echo: Callable[[bytes], None]) -> None:
        self.ends, self.echo = ends, echo
        self.replies = Replies(ends.replies)
        self.kept = bytearray()
        # A thread, so that a slow terminal cannot hold up the watch on the temperature.
        self.reader = threading.Thread(target=self._read_output, daemon=True)
        self.reader.start()

    def start(self) -> None:
        with suppress(BrokenPipeError):  # `wait` says what became of it
            os.write(self.ends.go, b"\n")

    def wait(self, seconds: float) -> Ending | None:
        reply = self.next_reply(seconds)
        return None if reply is None else Ending(**reply)

    def output(self) -> str:
        return self.kept[-KEPT_BYTES:].decode(errors="replace")

    def next_reply(self, seconds: float) -> Any:
        try:
            reply = self.replies.next(seconds)
        except EOFError:
            raise Incomplete("the process that supervises the command was killed") from None
        if reply and "error" in reply:
            raise Incomplete(reply["error"])
        return reply

    def _read_output(self) -> None:
        with open(self.ends.output, "rb", buffering=0) as pipe:
            while data := pipe.read(1 << 16):
                self.kept += data
                if len(self.kept) > 2 * KEPT_BYTES:
                    del self.kept[:-KEPT_BYTES]
                with suppress(OSError):
                    self.echo(data)


@contextmanager
def supervised(
    words: Sequence[str], prepare: Callable[[], None], echo: Callable[[bytes], None]
) -> Iterator[Supervised]:
    go, lifeline, replies, output = (os.pipe() for _ in range(4))
    ours = _Ends(go[1], lifeline[1], replies[0], output[0])
    theirs = _Ends(go[0], lifeline[0], replies[1], output[1])
    supervisor = _fork(lambda: _supervise(words, prepare, theirs, ours), theirs)
    for descriptor in theirs:
        os.close(descriptor)
    workload = Supervised(ours, echo)
    try:
        if workload.next_reply(READY_SECONDS) != {"ready": True}:
            raise Incomplete(f"{words[0]} could not be made ready to start")
        yield workload
    finally:
        os.close(ours.go)
        os.close(ours.lifeline)
        os.waitpid(supervisor, 0)
        os.close(ours.replies)
        workload.reader.join(GRACE_SECONDS)


def _fork(job: Callable[[], None], ends: _Ends) -> int:
    if pid := os.fork():
        return pid
    try:
        job()
    except HosttuneError as error:
        _reply(ends, error=str(error))
    except Exception as error:
        _reply(ends, error=f"the command could not be started: {error!r}")
    finally:
        os._exit(1)  # never back into the caller's code


def _supervise(
    words: Sequence[str], prepare: Callable[[], None], ends: _Ends, unused: _Ends
) -> None:
    for descriptor in unused:
        os.close(descriptor)
    os.setsid()  # Ctrl-C is for hosttune, which then stops things in order
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # Orphans become our children, so that one which daemonizes is still found.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    command = _fork(lambda: _become_command(words, prepare, ends), ends)

    def await_command() -> None:
        with suppress(ChildProcessError):
            while True:  # reaps the orphans too
                pid, status = os.wait()
                if pid == command:
                    _reply(ends, status=os.waitstatus_to_exitcode(status), at=time.monotonic())

    reaper = threading.Thread(target=await_command, daemon=True)
    reaper.start()
    os.read(ends.lifeline, 1)
    # Not waited for past that: a process stuck in a driver does not die.
    _signal_descendants(signal.SIGTERM, reaper)
    reaper.join(GRACE_SECONDS)
    deadline = time.monotonic() + GRACE_SECONDS
    while reaper.is_alive() and time.monotonic() < deadline:
        _signal_descendants(signal.SIGKILL, reaper)
        reaper.join(0.05)


def _signal_descendants(number: int, reaper: threading.Thread) -> None:
    for process in psutil.Process().children(recursive=True) if reaper.is_alive() else ():
        with suppress(psutil.Error):
            process.send_signal(number)


def _become_command(words: Sequence[str], prepare: Callable[[], None], ends: _Ends) -> NoReturn:
    os.setpgid(0, 0)  # a script's `kill 0` must not reach the supervisor
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    os.fchmod(ends.output, 0o666)  # or another user could not open /dev/stdout
    prepare()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(ends.output, 1)
    os.dup2(ends.output, 2)
    _reply(ends, ready=True)
    if not os.read(ends.go, 1):
        os._exit(1)
    try:
        replace_with(words)
    except OSError as error:
        raise Incomplete(f"{words[0]} cannot be run: {error.strerror}") from None


def _reply(ends: _Ends, **fields: object) -> None:
    with suppress(OSError):  # hosttune is gone
        os.write(ends.replies, json.dumps(fields).encode() + b"\n")
