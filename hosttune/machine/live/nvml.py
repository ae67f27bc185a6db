"""NVML calls cannot be interrupted, so a child makes them and can be left behind."""

import json
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from hosttune.errors import Incomplete, quoted
from hosttune.machine.live.child import run
from hosttune.machine.ports import RUN_FOLDER, NoGpuDriver
from hosttune.records import from_json
from hosttune.topology import Card

INIT_SECONDS = 25  # a cold card takes up to 3 s, and a server has eight
CARD_SECONDS = 8
START_SECONDS = 10
REPLY_SECONDS = START_SECONDS + INIT_SECONDS + CARD_SECONDS
# A child with a thread that is stuck in the driver can answer, but never finishes dying.
EXIT_SECONDS = 1
# Takes the place of the waits for the driver and for a card. The unit that holds the boot sets it.
WAIT_VARIABLE = "HOSTTUNE_GPU_SECONDS"
LONGEST_WAIT_SECONDS = 60

COMMAND = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "nvml_child.py"))


class Nvml:
    def __init__(self, is_writer: Callable[[], bool]) -> None:
        self.is_writer = is_writer

    def read(
        self, numbers: Collection[int] | None = None, with_memory: bool = False
    ) -> Sequence[Card]:
        replies = self._ask(
            {"read": None if numbers is None else [*numbers], "memory": with_memory}
        )
        return [from_json(Card, reply) for reply in replies]

    def write(self, settings: Mapping[int, Sequence[tuple[str, int]]]) -> Mapping[int, str]:
        replies = self._ask({"write": settings})
        return {reply["number"]: reply["error"] for reply in replies if "error" in reply}

    def _ask(self, request: Mapping[str, object]) -> Any:
        message, wait = order(request, RUN_FOLDER if self.is_writer() else None), _chosen_wait()
        seconds = START_SECONDS + 2 * wait if wait else REPLY_SECONDS
        try:
            child = run(COMMAND, os.environ, seconds, message, EXIT_SECONDS)
        except OSError as error:
            raise Incomplete(f"NVML failed: its process cannot start: {error.strerror}") from None
        if not child.output.endswith(b"\n"):
            if child.status is None:
                raise Incomplete("NVML failed: it did not answer")
            reason = child.errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise Incomplete(f"NVML failed: {reason or f'status {child.status}'}")
        reply = json.loads(child.output.splitlines()[-1])
        if "error" in reply:
            raise (NoGpuDriver if reply.get("no_driver") else Incomplete)(reply["error"])
        return reply["cards"]


def order(request: Mapping[str, object], guards: str | None) -> bytes:
    """The first line that a child reads."""
    wait = _chosen_wait()
    limits = {"init_seconds": wait or INIT_SECONDS, "card_seconds": wait or CARD_SECONDS}
    return json.dumps({**request, **limits, "path": sys.path, "guards": guards}).encode() + b"\n"


def _chosen_wait() -> int | None:
    if not (text := os.environ.get(WAIT_VARIABLE)):
        return None
    if text not in map(str, range(1, LONGEST_WAIT_SECONDS + 1)):
        fix = f"give a whole number of seconds from 1 to {LONGEST_WAIT_SECONDS}"
        raise Incomplete(f"{WAIT_VARIABLE} is {quoted(text)}", fix)
    return int(text)
