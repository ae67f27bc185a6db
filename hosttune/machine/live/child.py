"""Child processes, whose answers are awaited only until a deadline."""

import json
import os
import select
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any

# Killed children that have yet to die. One that is stuck in a driver may take days.
_left_behind: list[Popen[bytes]] = []


@dataclass(frozen=True)
class Finished:
    status: int | None  # None if the child missed its deadline
    output: bytes
    errors: bytes


def run(
    command: Sequence[str],
    environment: Mapping[str, str],
    seconds: float,
    message: bytes = b"",
    exit_seconds: float = 0,
) -> Finished:
    """Unlike `subprocess.run`, this never waits for a child that it has killed.

    The message must fit in a pipe. With `exit_seconds`, a child that has closed its pipes gets
    only that long to end. Raises OSError if the program cannot be run.
    """
    _left_behind[:] = [child for child in _left_behind if child.poll() is None]
    deadline = time.monotonic() + seconds
    child = Popen(command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment)
    assert child.stdin and child.stdout and child.stderr
    output, errors = bytearray(), bytearray()
    with child.stdout, child.stderr:
        received = {child.stdout.fileno(): output, child.stderr.fileno(): errors}
        try:
            with child.stdin, suppress(BrokenPipeError):
                child.stdin.write(message)
            if _read_to_the_end(received, deadline):
                with suppress(TimeoutExpired):
                    child.wait(exit_seconds or deadline - time.monotonic())
        finally:
            if (status := child.returncode) is None:
                child.kill()
                _left_behind.append(child)
    return Finished(status, bytes(output), bytes(errors))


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


class Replies:
    """Lines of JSON from a child that stays."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._pending = b""

    def next(self, seconds: float) -> Any:
        """None if no line comes in time. Raises EOFError once none can."""
        deadline = time.monotonic() + seconds
        waiter = select.poll()
        waiter.register(self.descriptor, select.POLLIN)
        while b"\n" not in self._pending:
            if not waiter.poll(max(0, deadline - time.monotonic()) * 1000):
                return None
            if not (data := os.read(self.descriptor, 1 << 16)):
                raise EOFError
            self._pending += data
        line, _, self._pending = self._pending.partition(b"\n")
        return json.loads(line)
