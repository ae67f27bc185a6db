"""The GPUs' usage over time, from a child that makes the NVML calls."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress

from hosttune.machine.instruments import GpuUsage
from hosttune.machine.live.child import Replies
from hosttune.machine.live.nvml import COMMAND, REPLY_SECONDS, order

SAMPLE_SECONDS = 2

# Killed children that the driver still holds. A new one would only queue up behind them.
_stuck: list[subprocess.Popen[bytes]] = []


class UsageWatch:
    """One child for all the samples. A failure ends the readings, and raises nothing."""

    def __init__(self) -> None:
        _stuck[:] = [child for child in _stuck if child.poll() is None]
        if _stuck:
            raise BlockingIOError("an earlier call to NVML has not returned")
        self.error = ""
        self._child = subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # it ends with its stdin, and not by the terminal's Ctrl-C
        )
        assert self._child.stdin and self._child.stdout
        self._requests, self._pipe = self._child.stdin, self._child.stdout
        self._replies = Replies(self._pipe.fileno())
        self._is_open = True
        with suppress(BrokenPipeError):
            self._requests.write(order({"watch": SAMPLE_SECONDS}, guards=None))
        self._receive(REPLY_SECONDS)

    def sample(self, with_pids: bool = False) -> Sequence[GpuUsage]:
        if not self._is_open:
            return ()
        with suppress(BrokenPipeError):
            self._requests.write(b"pids\n" if with_pids else b"\n")
        return self._receive(2 * SAMPLE_SECONDS)

    def close(self) -> None:
        self._is_open = False
        self._requests.close()
        self._pipe.close()
        try:
            self._child.wait(SAMPLE_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(SAMPLE_SECONDS)
            _stuck.append(self._child)

    def _receive(self, seconds: float) -> Sequence[GpuUsage]:
        try:
            reply = self._replies.next(seconds) or {"error": "NVML failed: it did not answer"}
        except EOFError:
            reply = {"error": "NVML failed: its process ended"}
        if "error" not in reply:
            return [GpuUsage(**card) for card in reply["cards"]]
        self.error = "" if reply.get("no_driver") else reply["error"]
        self._is_open = False
        return ()
