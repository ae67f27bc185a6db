"""A program of its own: reads one JSON order, gives each card a thread, prints one JSON reply.

Ordered to watch, it also prints the cards' usage once at the start and for each further line.
"""

import fcntl
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

Reply = dict[str, Any]

_NOT_SUPPORTED = 3
_NO_LIBRARY = 12
_LOST = 15
_REASONS = {
    4: "permission denied",
    9: "the NVIDIA driver is not loaded",
    _NO_LIBRARY: "the NVIDIA driver is not installed (no libnvidia-ml.so.1)",
    _LOST: "the GPU is lost (it has fallen off the bus)",
    18: "the NVIDIA library and kernel module differ in version; reload the module or reboot",
}


class Session:
    def __init__(self, order: Mapping[str, Any], requests: Iterator[str]) -> None:
        sys.path[:] = order["path"]
        import pynvml  # noqa: PLC0415 (only the order says where it lies)

        self.nvml = pynvml
        self.order = order
        self.requests = requests
        self.stuck = False
        self.threads: dict[str, threading.Thread] = {}

    def run(self) -> Reply:
        started = self.within(self.order["init_seconds"], {"driver": self.start})["driver"]
        if "error" in started:
            no_driver = started["error"] == _REASONS[_NO_LIBRARY]
            return {"error": f"GPUs cannot be reached: {started['error']}", "no_driver": no_driver}
        jobs: dict[str, Callable[[], Reply]] = {}
        if "watch" in self.order:
            self.watch(started["count"])
        elif "write" in self.order:
            jobs = {n: partial(self.write, int(n), s) for n, s in self.order["write"].items()}
        else:
            numbers = range(started["count"]) if self.order["read"] is None else self.order["read"]
            jobs = {str(number): partial(self.read, number) for number in numbers}
        replies = self.within(self.order["card_seconds"], jobs)
        if not self.stuck:
            self.within(self.order["card_seconds"], {"driver": self.stop})
        return _by_card(replies)

    def watch(self, count: int) -> None:
        seconds, request = self.order["card_seconds"], "\n"  # the first look may wake a card
        while request:
            jobs = {str(n): partial(self.usage, n, "pids" in request) for n in range(count)}
            _send(_by_card(self.within(seconds, jobs)))
            seconds, request = self.order["watch"], next(self.requests, "")

    def start(self) -> Reply:
        self.nvml.nvmlInit()
        return {"count": self.nvml.nvmlDeviceGetCount()}

    def stop(self) -> Reply:
        self.nvml.nvmlShutdown()
        return {}

    def read(self, number: int) -> Reply:
        nvml = self.nvml
        handle = nvml.nvmlDeviceGetHandleByIndex(number)
        place = nvml.nvmlDeviceGetPciInfo(handle)
        card: Reply = {
            "uuid": nvml.nvmlDeviceGetUUID(handle),
            "name": nvml.nvmlDeviceGetName(handle),
            "pci": f"{place.domain:04x}:{place.bus:02x}:{place.device:02x}.0",
            "unsupported": [],
        }
        with self.optional(card, "persistence"):
            card["persistence"] = bool(nvml.nvmlDeviceGetPersistenceMode(handle))
        with self.optional(card, "power_limit"):
            card["power_limit"] = nvml.nvmlDeviceGetPowerManagementLimit(handle)
            card["default_limit"] = nvml.nvmlDeviceGetPowerManagementDefaultLimit(handle)
            limits = nvml.nvmlDeviceGetPowerManagementLimitConstraints(handle)
            card["min_limit"], card["max_limit"] = limits
        with suppress(nvml.NVMLError):  # a failed sensor must not cost the card its limit
            card["celsius"] = nvml.nvmlDeviceGetTemperature(handle, nvml.NVML_TEMPERATURE_GPU)
        with suppress(nvml.NVMLError):
            card["clock"] = nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_GRAPHICS) * 1000
        with suppress(nvml.NVMLError):
            highest = nvml.nvmlDeviceGetMaxClockInfo(handle, nvml.NVML_CLOCK_GRAPHICS)
            card["highest_clock"] = highest * 1000
        card["lowest_clock"] = self.lowest_megahertz(handle) * 1000
        if self.order["memory"]:
            with suppress(nvml.NVMLError):  # a card that shares the host's RAM reports none
                card["memory"] = nvml.nvmlDeviceGetMemoryInfo(handle).total
        return card

    def lowest_megahertz(self, handle: object) -> int:
        """0 where the driver does not say. It lists the core's clocks for each memory clock."""
        with suppress(self.nvml.NVMLError):
            if of_memory := self.nvml.nvmlDeviceGetSupportedMemoryClocks(handle):
                of_core = self.nvml.nvmlDeviceGetSupportedGraphicsClocks(handle, min(of_memory))
                return int(min(of_core, default=0))
        return 0

    def usage(self, number: int, with_pids: bool) -> Reply:
        nvml = self.nvml
        handle = nvml.nvmlDeviceGetHandleByIndex(number)
        card = {"uuid": nvml.nvmlDeviceGetUUID(handle), "name": nvml.nvmlDeviceGetName(handle)}
        slowdown = nvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
        readings: dict[str, Callable[[], object]] = {
            "percent": lambda: nvml.nvmlDeviceGetUtilizationRates(handle).gpu,
            "watts": lambda: nvml.nvmlDeviceGetPowerUsage(handle) / 1000,
            "limit_watts": lambda: nvml.nvmlDeviceGetPowerManagementLimit(handle) / 1000,
            "mhz": lambda: nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM),
            "celsius": lambda: nvml.nvmlDeviceGetTemperature(handle, nvml.NVML_TEMPERATURE_GPU),
            "critical": lambda: nvml.nvmlDeviceGetTemperatureThreshold(handle, slowdown),
        }
        if with_pids:
            readings["pids"] = lambda: [
                process.pid for process in nvml.nvmlDeviceGetComputeRunningProcesses_v3(handle)
            ]
        for name, read in readings.items():
            try:
                card[name] = read()
            except nvml.NVMLError as error:  # any other failure costs only its own reading
                if error.value == _LOST:
                    raise
        return card

    def write(self, number: int, settings: list[tuple[str, int]]) -> Reply:
        handle = self.nvml.nvmlDeviceGetHandleByIndex(number)
        for setting, value in settings:
            if setting == "persistence":
                self.nvml.nvmlDeviceSetPersistenceMode(handle, value)
            elif setting == "power_limit":
                self.nvml.nvmlDeviceSetPowerManagementLimit(handle, value)
            elif setting == "max_clock" and value:
                # A higher minimum would keep an idle card fast and hungry.
                lowest = self.lowest_megahertz(handle)
                self.nvml.nvmlDeviceSetGpuLockedClocks(handle, lowest, value // 1000)
            elif setting == "max_clock":
                self.nvml.nvmlDeviceResetGpuLockedClocks(handle)
            else:
                raise ValueError(f"a card has no setting {setting}")
        return {}

    @contextmanager
    def optional(self, card: Reply, setting: str) -> Iterator[None]:
        try:
            yield
        except self.nvml.NVMLError as error:
            if error.value != _NOT_SUPPORTED:
                raise
            card["unsupported"].append(setting)

    def within(self, seconds: float, jobs: Mapping[str, Callable[[], Reply]]) -> dict[str, Reply]:
        replies = {name: {"error": f"it hangs (no answer within {seconds} s)"} for name in jobs}

        def attempt(name: str) -> None:
            try:
                with self.guard(name):
                    replies[name] = jobs[name]()
            except BlockingIOError:
                replies[name] = {"error": "it hangs (an earlier call has not returned)"}
            except self.nvml.NVMLError as error:
                reason = _REASONS.get(error.value) or f"NVML error {error.value} ({error})"
                replies[name] = {"error": reason}
            except Exception as error:
                replies[name] = {"error": repr(error)}

        threads = []
        for name in jobs:
            # A watch asks again and again, and must not queue up behind a call that hangs.
            if name not in self.threads or not self.threads[name].is_alive():
                self.threads[name] = threading.Thread(target=attempt, args=[name], daemon=True)
                self.threads[name].start()
                threads.append(self.threads[name])
        deadline = time.monotonic() + seconds
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        self.stuck = any(thread.is_alive() for thread in self.threads.values())
        return dict(replies)

    @contextmanager
    def guard(self, name: str) -> Iterator[None]:
        """A child stuck in the driver keeps this lock, so that no other queues up behind it."""
        if not self.order["guards"]:
            yield
            return
        descriptor = os.open(f"{self.order['guards']}/gpu-{name}", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
        finally:
            os.close(descriptor)


def _by_card(replies: Mapping[str, Reply]) -> Reply:
    return {"cards": [{**reply, "number": int(n)} for n, reply in replies.items()]}


def _send(reply: Reply) -> None:
    with open(1, "w", encoding="ascii", closefd=False) as output:
        print(json.dumps(reply), file=output)


def main() -> NoReturn:
    # Nobody listens to the end of a watch.
    with open(0, encoding="ascii") as requests, suppress(BrokenPipeError):
        if order := next(requests, ""):
            _send(Session(json.loads(order), requests).run())
    os.closerange(1, 3)  # a thread that is stuck in the driver would keep the pipes open
    os._exit(0)  # without running the library's destructors beside a hung call


if __name__ == "__main__":
    main()
