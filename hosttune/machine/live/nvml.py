"""NVML calls cannot be interrupted, so a child makes them and can be left behind."""

import json
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from hosttune.errors import Incomplete
from hosttune.machine.live.child import Child, fork, spawn
from hosttune.machine.ports import RUN_FOLDER, NoGpuDriver
from hosttune.records import from_json
from hosttune.topology import Card

INIT_SECONDS = 25  # a cold card takes up to 3 s, and a server has eight
CARD_SECONDS = 8
START_SECONDS = 10
REPLY_SECONDS = START_SECONDS + INIT_SECONDS + CARD_SECONDS

COMMAND = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "nvml_child.py"))


class Nvml:
    def __init__(self, is_writer: Callable[[], bool]) -> None:
        self.is_writer = is_writer
        self._waiting: Child | None = None

    def fork_ahead(self) -> None:
        """Spares the next call a start of Python. The caller must have no threads.

        The child only imports pynvml. It leaves the driver alone until it gets its order.
        """
        with suppress(OSError):
            self._waiting = fork(_wait_for_an_order)

    def drop_unused_child(self) -> None:
        if self._waiting:
            self._waiting.abandon()
            self._waiting = None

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
        try:
            child, self._waiting = self._waiting or spawn(COMMAND, os.environ), None
        except OSError as error:
            raise Incomplete(f"NVML failed: its process cannot start: {error.strerror}") from None
        child.finish(REPLY_SECONDS, order(request, RUN_FOLDER if self.is_writer() else None))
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
    limits = {"init_seconds": INIT_SECONDS, "card_seconds": CARD_SECONDS}
    return json.dumps({**request, **limits, "path": sys.path, "guards": guards}).encode() + b"\n"


def _wait_for_an_order() -> None:
    from hosttune.machine.live import nvml_child

    nvml_child.main(has_path=True)
